"""Changing the spatial sizes of channels-first tensors: interpolation, and pooling to a given size."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from secant import ops
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Size, ceil_divide, hints, larger, may_specialise, must_reach
from secant.nn.checks import floats, named_in_errors
from secant.nn.spatial import PerAxis, spatial_rank, spread, with_rank
from secant.ops._support.arguments import as_choice, as_size
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.resampling import Resampling, Stretch
from secant.tensor import Tensor, wrap

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "interpolate",
]

SMALL_IMAGE = 128  # up to this height plus width of the result, PyTorch's "nearest" has another kernel

# mode -> the filter, and where the new elements lie among the old
MODES = {
    "nearest": ("nearest", "asymmetric"),
    "nearest-exact": ("nearest", "tf_half_pixel_for_nn"),
    "linear": ("linear", "half_pixel"),
    "bilinear": ("linear", "half_pixel"),
    "trilinear": ("linear", "half_pixel"),
    "bicubic": ("cubic", "half_pixel"),
}


@named_in_errors
def interpolate(
    x: TensorLike,
    size: PerAxis = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """x (batch, channels, *spatial) at a new size, or with its sizes times a factor and rounded down.

    The mode is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area". The sizes and the
    elements that are read are PyTorch's, rounding included: 90 times 0.7 is just below 63, and gives 62.

    >>> sc.nn.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear")
    Tensor([[[0., 1., 3., 4.]]], dtype=float32)
    """
    x = wrap(value_of(x, "x"))
    rank, mode = spatial_rank(x.value), as_choice(mode, "mode", [*MODES, "area"])
    if (size is None) == (scale_factor is None):
        raise ArgumentError("give one of size and scale_factor.")
    if align_corners and (mode == "area" or MODES[mode][0] == "nearest"):
        raise ArgumentError(f"align_corners has no meaning for the mode {mode!r}.")
    if size is None:
        stretches = list(_scaled(x.shape[2:], spread(scale_factor, rank, "scale_factor"), mode))
    else:
        sizes = [as_size(new, "size", 1) for new in spread(size, rank, "size")]
        stretches = [Stretch(old, new, new, old) for old, new in zip(x.shape[2:], sizes)]
    if not all(must_reach(length, 1) for stretch in stretches for length in stretch[:2]):
        raise ShapeError(f"neither x {hints(x.shape)} nor the result may be empty along a spatial axis.")
    if mode == "area":
        return adaptive_pool(x, [stretch.new for stretch in stretches], ops.mean)
    kind, coordinates = MODES[mode]
    resampling = Resampling(kind, "align_corners" if align_corners else coordinates, runtime="pytorch")
    return resampling.resize(x, dict(enumerate(stretches, 2)))


def _scaled(sizes: Sequence[Size], factors: Sequence[Any], mode: str) -> Iterator[Stretch]:
    for factor in factors:
        if not isinstance(factor, int | float) or not 0 < factor < math.inf:
            raise ArgumentError(f"scale_factor must be a number more than 0, not {factor!r:.60}")
    stretches = [Stretch.by_factor(size, float(factor)) for size, factor in zip(sizes, factors)]
    # Some of PyTorch's kernels ignore a factor's fractional part where it is too small to change the size.
    for stretch, factor in zip(stretches, factors):
        growth, is_slight = stretch.new - stretch.old * int(factor), 0 < factor % 1 < 0.5
        if is_slight and mode.endswith("linear") and int(factor) == 1:
            yield stretch.repeating_unless(growth)
        elif is_slight and mode == "nearest" and len(sizes) == 2 and int(factor) in (1, 2):
            yield stretch.repeating_unless(growth + larger(sum(each.new for each in stretches) - SMALL_IMAGE, 0))
        else:
            yield stretch


def adaptive_pool(x: TensorLike, output_size: PerAxis, reduce: Callable[..., Tensor]) -> Tensor:
    """Output i of n covers the elements from floor(i * size / n) up to ceil((i + 1) * size / n)."""
    x = floats(x)
    sizes = spread(output_size, x.ndim - 2, "output_size")
    counts = {axis: int(as_size(n, "output_size", 1)) for axis, n in enumerate(sizes, 2) if n is not None}
    if not all(must_reach(size, 1) for size in x.shape[2:]):
        raise ShapeError(f"x {hints(x.shape)} must not be empty along a spatial axis.")
    if whole := tuple(axis for axis, count in counts.items() if count == 1):
        x = reduce(x, axis=whole, keepdims=True)
    for axis, count in counts.items():
        size, before = x.shape[axis], (slice(None),) * axis
        if count > 1 and may_specialise(size) and size % count == 0:
            x = reduce(ops.reshape(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])), axis=axis + 1)
        elif count > 1:
            size = int(size) if may_specialise(size) else size
            windows = [slice(i * size // count, ceil_divide((i + 1) * size, count)) for i in range(count)]
            x = ops.stack([reduce(x[(*before, window)], axis=axis) for window in windows], axis=axis)
    return x


@named_in_errors
def adaptive_avg_pool1d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The mean of each of so many windows over x (batch, channels, length). None keeps a size.

    >>> sc.nn.adaptive_avg_pool1d(sc.ones((1, 3, 8)), 2).shape
    (1, 3, 2)
    """
    return with_rank(1, adaptive_pool, x, output_size, ops.mean)


@named_in_errors
def adaptive_avg_pool2d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The mean of each of so many windows over x (batch, channels, height, width). None keeps a size.

    >>> sc.nn.adaptive_avg_pool2d(sc.ones((1, 3, 8, 6)), 1).shape
    (1, 3, 1, 1)
    """
    return with_rank(2, adaptive_pool, x, output_size, ops.mean)


@named_in_errors
def adaptive_avg_pool3d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The mean of each of so many windows over x (batch, channels, depth, height, width). None keeps a size.

    >>> sc.nn.adaptive_avg_pool3d(sc.ones((1, 3, 8, 6, 4)), (2, None, 1)).shape
    (1, 3, 2, 6, 1)
    """
    return with_rank(3, adaptive_pool, x, output_size, ops.mean)


@named_in_errors
def adaptive_max_pool1d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The maximum of each of so many windows over x (batch, channels, length). None keeps a size.

    >>> sc.nn.adaptive_max_pool1d(sc.ones((1, 3, 8)), 2).shape
    (1, 3, 2)
    """
    return with_rank(1, adaptive_pool, x, output_size, ops.max)


@named_in_errors
def adaptive_max_pool2d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The maximum of each of so many windows over x (batch, channels, height, width). None keeps a size.

    >>> sc.nn.adaptive_max_pool2d(sc.ones((1, 3, 8, 6)), 1).shape
    (1, 3, 1, 1)
    """
    return with_rank(2, adaptive_pool, x, output_size, ops.max)


@named_in_errors
def adaptive_max_pool3d(x: TensorLike, output_size: PerAxis) -> Tensor:
    """The maximum of each of so many windows over x (batch, channels, depth, height, width). None keeps a size.

    >>> sc.nn.adaptive_max_pool3d(sc.ones((1, 3, 8, 6, 4)), (2, None, 1)).shape
    (1, 3, 2, 6, 1)
    """
    return with_rank(3, adaptive_pool, x, output_size, ops.max)
