"""The padding that formats leave for the runtime to work out. Sizes may be symbolic, and none is fixed here."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from secant.base.sizes import Size, ceil_divide

Padding: TypeAlias = list[tuple[Size, Size]]  # (before, after) for each spatial axis


class Window(NamedTuple):
    """A window's attributes for the spatial axes, under the names that sc.nn gives them."""

    stride: list[int]
    padding: Padding
    dilation: list[int]


def extents(window: Sequence[Size], dilations: Sequence[int]) -> list[Size]:
    """How far a dilated window reaches along each axis."""
    return [(taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations, strict=True)]


def same_padding(sizes: Sequence[Size], reach: Sequence[Size], strides: Sequence[int], odd_after: bool) -> Padding:
    """The padding with which a window takes ceil(size / stride) places."""
    padding = []
    for size, extent, stride in zip(sizes, reach, strides, strict=True):
        if extent == 1:
            total: Size = 0
        else:
            total = (ceil_divide(size, stride) - 1) * stride + extent - size
            total = total if extent >= stride else max(total, 0)  # the first spares a symbolic size its guard
        padding.append(_halves(total, odd_after))
    return padding


def transposed_padding(full: Sequence[Size], wanted: Sequence[Size], odd_after: bool) -> Padding:
    """What to crop from a transposed convolution's full result. One that is too short grows at its end."""
    totals = [size - target for size, target in zip(full, wanted, strict=True)]
    return [_halves(total, odd_after) if total >= 0 else (0, total) for total in totals]


def _halves(total: Size, odd_after: bool) -> tuple[Size, Size]:
    half = total // 2
    return (half, total - half) if odd_after else (total - half, half)
