"""What convolution and pooling share: settings for each spatial axis, and the place of the channels.

Users have channels first and the primitives have them last. The compiler cancels the transposes between layers.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Size, hint, hints
from secant.core.value import Value
from secant.ops._support.arguments import as_size, listed
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.steps import moved_last, without_axes
from secant.primitives.movement import Widths, permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

PerAxis: TypeAlias = Any  # an integer, or one for each spatial axis
Padding: TypeAlias = Any  # the same, or a pair (before, after) for each spatial axis

LARGEST_SETTING = 2**31 - 1  # so that no product of a stride, a dilation or a padding with a size overflows


def spatial_rank(x: Value) -> int:
    if x.ndim < 3:
        raise ShapeError(f"x must be (batch, channels, *spatial), but has the shape {hints(x.shape)}.")
    return x.ndim - 2


def channels_last(x: Value) -> Value:
    return moved_last(x, [1])


def channels_first(x: Value) -> Value:
    return permuted(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def per_axis(setting: PerAxis, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    return tuple(int(_bounded(item, name, least)) for item in spread(setting, rank, name))


def as_widths(padding: Padding, rank: int, least: int = 0) -> Widths:
    pairs = [spread(item, 2, "each axis's padding") for item in spread(padding, rank, "padding")]
    return tuple((_bounded(before, "padding", least), _bounded(after, "padding", least)) for before, after in pairs)


def extent(taps: Size, dilation: int) -> Size:
    """How many elements a window spans."""
    return (taps - 1) * dilation + 1


def spread(setting: Any, count: int, name: str) -> list[Any]:
    items = listed(setting)
    if len(items) not in (1, count):
        raise ArgumentError(f"{name} must have one entry or {count}, not {len(items)}: {setting!r:.60}")
    return items * (count // len(items))


def _bounded(setting: Any, name: str, least: int) -> Size:
    size = as_size(setting, name, least)
    if hint(size) > LARGEST_SETTING:
        raise ArgumentError(f"{name} must be at most {LARGEST_SETTING}, not {hint(size)}.")
    return size


def with_rank(rank: int, function: Callable[..., Tensor], x: TensorLike, *arguments: Any) -> Tensor:
    """Apply a function of any number of spatial axes to an x that must have so many, and may lack the batch axis."""
    value = value_of(x, "x")
    if value.ndim == rank + 2:
        return function(value, *arguments)
    if value.ndim != rank + 1:
        raise ShapeError(
            f"x must have a batch axis (or none), channels and {rank} more, but has the shape {hints(value.shape)}."
        )
    return wrap(without_axes(function(reshape_to(value, (1, *value.shape)), *arguments).value, [0]))
