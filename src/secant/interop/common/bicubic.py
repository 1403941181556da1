"""TensorFlow's bicubic resizing, which Keras models apply too, and the float32 positions of its other resizing ops."""

from collections.abc import Sequence
from typing import Any

from secant import ops
from secant.base.dtypes import float32, int32
from secant.interpreters.staging import from_sizes
from secant.tensor import Tensor, wrap

TABLE_STEPS = 1024  # per pixel in TensorFlow's table of weights. That rounding shows in the third digit


def ramp(size: Any) -> Tensor:
    return ops.astype(ops.arange(size), float32)


def pixel_scale(old: Any, new: Any, align_corners: bool) -> Tensor:
    """The old pixels for each new one, rounded as TensorFlow rounds it."""
    less = int(align_corners and new > 1)
    return ops.astype(wrap(from_sizes(old - less)), float32) / ops.astype(wrap(from_sizes(new - less)), float32)


def keys_cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return ops.where(distance <= 1, near, ops.where(distance < 2, far, 0))


def resized_bicubic(x: Tensor, size: Sequence[Any], align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """x is (…, height, width, channels). The result is float32."""
    y, shift = ops.astype(x, float32), 0.5 if half_pixel_centers else 0.0
    for axis, new in enumerate(size, x.ndim - 3):
        old = x.shape[axis]
        centres = ((ramp(new) + shift) * pixel_scale(old, new, align_corners) - shift)[:, None]
        taps = ops.floor(centres) + ramp(4) - 1
        distances = ops.abs(ops.round((centres - taps) * TABLE_STEPS) / TABLE_STEPS)
        weights = keys_cubic(distances, -0.5 if half_pixel_centers else -0.75)
        places = ops.astype(taps, int32)
        inside = ops.clip(places, 0, wrap(from_sizes(old - 1, int32)))
        if half_pixel_centers:
            weights = ops.where(places == inside, weights, 0)
            weights = weights / ops.sum(weights, axis=1, keepdims=True)
        weights = ops.reshape(weights, (new, 4, *[1] * (x.ndim - 1 - axis)))
        y = ops.sum(ops.take(y, inside, axis=axis) * weights, axis=axis + 1)
    return y
