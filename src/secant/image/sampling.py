"""Reading images between their pixels and beyond their edges.

The pixel in row i and column j lies at the position (i, j). Positions are float64, so that those of float32
arguments keep exact the ties that rounding decides and the edges that they must not cross.
"""

from secant.base import dtypes
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, is_one, must_equal, must_reach
from secant.composites.precision import wide_dtype
from secant.core.value import Value
from secant.ops._support.borders import SOURCES
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.interpolation import Tap, interpolated, linear_taps, per_pixel, tap_at
from secant.ops._support.steps import size_value
from secant.primitives.elementwise import floor, isfinite, select
from secant.primitives.rules import reshape_to

METHODS = ("nearest", "bilinear")

# How the image goes on past its edges -> the mode of `pad` that does the same
FILL_MODES = {"constant": None, "nearest": "edge", "reflect": "symmetric", "wrap": "wrap"}


def as_images(images: TensorLike, method: str = "nearest") -> Value:
    """Images that have pixels. Unless those are only picked, integers become the default float."""
    (value,) = promoted({"images": images}, dtypes.ALL if method == "nearest" else dtypes.FLOATS)
    if value.ndim not in (3, 4) or not all(must_reach(size, 1) for size in value.shape[-3:-1]):
        raise ShapeError(
            "images must be (batch, height, width, channels) or one such image, and have at least one pixel, but the "
            f"shape is {hints(value.shape)}. For gray images, add an axis of channels with images[..., None]."
        )
    return value


def batch_of(images: Value) -> Value:
    return reshape_to(images, (1,) * (4 - images.ndim) + images.shape)


def as_fill(fill: TensorLike, name: str, images: Value) -> Value:
    value = value_of(fill, name, images.dtype)
    if value.ndim > 1 or not (is_one(value.size) or must_equal(value.size, images.shape[-1])):
        raise ShapeError(f"{name} {hints(value.shape)} must be a number, or one a channel of {hints(images.shape)}.")
    return value


def sampled(images: Value, which: Value, y: Value, x: Value, method: str, fill_mode: str, fill: Value) -> Value:
    """The batch of images read at these positions, each in the image `which`. The three broadcast to one shape."""
    border = FILL_MODES[fill_mode]

    def taps(position: Value, size: Size) -> list[Tap]:
        position = select(isfinite(position), position, 0)
        position = SOURCES[border](position, size_value(size, position.dtype)) if border else position
        if method == "nearest":
            return [tap_at(floor(position + 0.5), None, size, border)]
        return linear_taps(position, size, border)

    result = interpolated(images, which, list(map(taps, (y, x), images.shape[1:3])), fill, wide_dtype(images.dtype))
    return select(per_pixel(isfinite(y) & isfinite(x)), result.astype(images.dtype), fill)
