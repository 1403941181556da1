"""Converting between colour and gray."""

import numpy as np

from secant.base import dtypes
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.core.value import Value, from_host
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import summed
from secant.primitives.rules import broadcast_to
from secant.tensor import Tensor, wrap

__all__ = ["grayscale_to_rgb", "rgb_to_grayscale"]

LUMA = (0.2989, 0.5870, 0.1140)  # the weights of ITU-R BT.601, as TensorFlow rounds them


def _with_channels(images: TensorLike, count: int) -> Value:
    (value,) = promoted({"images": images}, dtypes.REAL)
    if not value.ndim or not must_equal(value.shape[-1], count):
        raise ShapeError(
            f"the last axis of images {hints(value.shape)} holds the channels, and must have size {count}."
        )
    return value


@op(namespace="image")
def rgb_to_grayscale(images: TensorLike, /) -> Tensor:
    """The brightness of each pixel, as one channel. Integers become the default float.

    >>> sc.image.rgb_to_grayscale([[0.0, 1.0, 0.0]])
    Tensor([[0.587]], dtype=float32)
    """
    (value,) = promoted({"images": _with_channels(images, 3)}, dtypes.FLOATS)
    wide = dtypes.promote(value.dtype, dtypes.float32)
    return wrap(summed(value.astype(wide) * from_host(np.array(LUMA, wide)), (value.ndim - 1,)).astype(value.dtype))


@op(namespace="image")
def grayscale_to_rgb(images: TensorLike, /) -> Tensor:
    """The one channel, three times.

    >>> sc.image.grayscale_to_rgb([[7]])
    Tensor([[7, 7, 7]], dtype=int64)
    """
    value = _with_channels(images, 1)
    return wrap(broadcast_to(value, (*value.shape[:-1], 3)))
