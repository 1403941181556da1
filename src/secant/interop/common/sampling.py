"""Reading images (batch, channels, *spatial) at computed places, and adding windows back into an image."""

import math
from collections.abc import Sequence

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import Size, hints, product
from secant.interop.common.padding import Window
from secant.nn.spatial import channels_first, channels_last
from secant.ops._support.interpolation import Tap, interpolated, linear_taps, tap_at
from secant.ops._support.resampling import cubic_weight
from secant.ops._support.steps import positions
from secant.tensor import Tensor, wrap

CUBIC = -0.75
MOST_CORNERS = 4096  # that one sample reads. They multiply with each axis


def sampled(x: Tensor, taps: Sequence[Sequence[Tap]], dtype: DType) -> Tensor:
    """Each image of x (batch, channels, *spatial) at its own samples, computed in `dtype`."""
    if math.prod(map(len, taps)) > MOST_CORNERS:
        raise UnsupportedError(f"sampling along {len(taps)} axes at once is not supported.")
    images = channels_last(x.value)
    which = positions((x.shape[0], *(1,) * (taps[0][0].source.ndim - 1)), 0, images.device)
    return wrap(channels_first(interpolated(images, which, taps, images.like(0), dtype)))


def _reflected(place: Tensor, size: Size, aligned: int) -> Tensor:
    low, span = (0.0, int(size) - 1) if aligned else (-0.5, int(size))
    return span - ops.abs((place - low) % (2 * span) - span) + low if span else ops.zeros_like(place)


def taps_at(place: Tensor, size: Size, mode: str = "linear", padding: str = "zeros", aligned: int = 0) -> list[Tap]:
    border = {"zeros": None, "border": "edge", "reflection": "reflect" if aligned else "symmetric"}[padding]
    if mode == "cubic":
        neighbours = [ops.floor(place) + step for step in range(-1, 3)]
        return [tap_at(at.value, cubic_weight(ops.abs(place - at), CUBIC).value, size, border) for at in neighbours]
    if border:
        place = ops.clip(_reflected(place, size, aligned) if padding == "reflection" else place, 0, size - 1)
    if mode == "nearest":
        return [tap_at(ops.round(place).value, None, size, border)]
    return linear_taps(place.value, size, border)


def sampled_on_grid(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    """The grid holds places from -1 to 1. `mode` is "linear", "nearest" or "cubic"."""
    if grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2:
        raise ShapeError(f"the grid {hints(grid.shape)} does not fit the input {hints(x.shape)}.")
    grid, taps = ops.astype(grid, dtypes.promote(grid.dtype, dtypes.float32)), []
    for axis, size in enumerate(x.shape[2:]):
        unit = grid[..., -1 - axis] + 1  # the grid names the last axis first
        place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        taps.append(taps_at(place, size, mode, padding_mode, align_corners))
    return ops.astype(sampled(x, taps, dtypes.promote(x.dtype, grid.dtype)), x.dtype)


def affine_points(theta: Tensor, size: Sequence[Size], align_corners: int) -> Tensor:
    """The grid that samples an image of this size under each of a batch of affine maps."""

    def centres(count: Size) -> Tensor:
        steps = ops.astype(ops.arange(count), theta.dtype)
        return 2 * steps / max(count - 1, 1) - 1 if align_corners else (2 * steps + 1) / count - 1

    axes = ops.meshgrid(*map(centres, size[2:]), indexing="ij")
    points = ops.stack([*reversed(axes), ops.ones_like(axes[0])], axis=-1)
    return ops.reshape(ops.reshape(points, (-1, len(axes) + 1)) @ theta.mT, (size[0], *size[2:], len(axes)))


def window_places(sizes: Sequence[Size], taps: Sequence[Size], window: Window) -> list[Tensor]:
    """For each axis, where each tap of each window lies: (taps, *windows), and below 0 or past the end in padding."""
    rank, lines = len(taps), []
    for axis, (size, step, (before, after), gap) in enumerate(zip(sizes, *window, strict=True)):
        count = (size + before + after - (taps[axis] - 1) * gap - 1) // step + 1
        line = ops.arange(taps[axis])[:, None] * gap + ops.arange(count) * step - before
        lines.append(ops.expand_dims(line, axis=tuple(one for one in range(2 * rank) if one % rank != axis)))
    return [ops.reshape(line, (product(taps), *line.shape[rank:])) for line in ops.broadcast_arrays(*lines)]


def summed_columns(x: Tensor, sizes: Sequence[Size], block: Sequence[Size], window: Window) -> Tensor:
    """col2im: x is (batch, channels * taps, windows)."""
    flat, inside, area = ops.asarray(0), ops.asarray(True), product(sizes)
    for place, size in zip(window_places(sizes, block, window), sizes):
        flat, inside = flat * size + place, inside & (place >= 0) & (place < size)
    batch, channels = x.shape[0], x.shape[1] // product(block)
    canvas = ops.zeros((batch, channels, area + 1), dtype=x.dtype)  # what falls into the padding goes to the last place
    summed = ops.scatter_add(
        canvas, ops.ravel(ops.where(inside, flat, area)), ops.reshape(x, (batch, channels, flat.size)), axis=2
    )
    return ops.reshape(summed[:, :, :area], (batch, channels, *sizes))
