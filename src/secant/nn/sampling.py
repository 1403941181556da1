"""Reading images (batch, channels, *spatial) at computed places."""

import math
from collections.abc import Sequence

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import Size, hints, must_equal
from secant.composites.precision import widened
from secant.nn.checks import floats, has_shape, named_in_errors
from secant.nn.spatial import channels_first, channels_last, spatial_rank
from secant.ops._support.arguments import as_choice, as_flag, as_shape
from secant.ops._support.conversion import TensorLike
from secant.ops._support.interpolation import Tap, interpolated, linear_taps, tap_at
from secant.ops._support.resampling import cubic_weight
from secant.ops._support.steps import positions
from secant.tensor import Tensor, wrap

__all__ = ["affine_grid", "grid_sample"]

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
    if grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2 or not must_equal(grid.shape[0], x.shape[0]):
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
        steps = ops.astype(ops.arange(count, device=theta.device), theta.dtype)
        return 2 * steps / max(count - 1, 1) - 1 if align_corners else (2 * steps + 1) / count - 1

    axes = ops.meshgrid(*map(centres, size[2:]), indexing="ij")
    points = ops.stack([*reversed(axes), ops.ones_like(axes[0])], axis=-1)
    return ops.reshape(ops.reshape(points, (-1, len(axes) + 1)) @ theta.mT, (size[0], *size[2:], len(axes)))


@named_in_errors
def grid_sample(
    x: TensorLike, grid: TensorLike, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
) -> Tensor:
    """x (batch, channels, *spatial) read at the places in grid (batch, *new, coordinates), the last dimension's first.

    The image spans -1 to 1: its outer edges, or with `align_corners` the centres of its outer pixels. The mode is
    "bilinear", "nearest" or "bicubic", and what lies outside is "zeros", the "border" or a "reflection".

    >>> sc.nn.grid_sample([[[[0.0, 4.0]]]], [[[[0.0, 0.0], [0.5, 0.0]]]])
    Tensor([[[[2., 4.]]]], dtype=float32)
    """
    images = floats(x)
    spatial_rank(images.value)
    return sampled_on_grid(
        images,
        floats(grid, "grid", images),
        as_choice(mode, "mode", ("bilinear", "nearest", "bicubic")).removeprefix("bi"),
        as_choice(padding_mode, "padding_mode", ("zeros", "border", "reflection")),
        as_flag(align_corners or False, "align_corners"),
    )


@named_in_errors
def affine_grid(theta: TensorLike, size: Sequence[Size], align_corners: bool = False) -> Tensor:
    """The grid by which `grid_sample` applies affine maps theta (batch, rank, rank + 1), for a result of this size.

    >>> sc.nn.affine_grid([[[1.0, 0, 0], [0, 1, 0]]], (1, 3, 1, 2)).tolist()
    [[[[-0.5, 0.0], [0.5, 0.0]]]]
    """
    maps, shape = floats(theta, "theta"), as_shape(size, "size")
    if len(shape) < 3 or not has_shape(maps, (shape[0], len(shape) - 2, len(shape) - 1)):
        raise ShapeError(f"theta {hints(maps.shape)} must be (batch, rank, rank + 1) for the size {hints(shape)}.")
    points = affine_points(wrap(widened(maps.value)), shape, as_flag(align_corners or False, "align_corners"))
    return ops.astype(points, maps.dtype)
