"""A convolution's input gradient as plain convolutions, one for each phase of the stride. No zeros are stuffed in.

Along an axis, place `q * stride + phase` of the padded input receives `dy[q + (phase - tap * dilation) / stride]` from
each tap for which that divides. The phases are interleaved, and the padding is cut off.
"""

import itertools
import math
from typing import Any, NamedTuple

from secant.base.dtypes import FLOATS
from secant.base.sizes import Shape, Size, ceil_divide, hint, same
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives import movement
from secant.primitives.convolution import Geometry, conv, fixed_filters
from secant.primitives.movement import concat, permuted
from secant.primitives.rules import full, reshape_to

FEW_CHANNELS = 16  # too few to fill a tile, so the phases of a stride are better computed side by side


class _Taps(NamedTuple):
    """Those of one axis that reach a phase."""

    last: Size
    number: Size
    step: int  # how far apart they are among the taps
    dilation: int  # and in dy
    shift: Size  # how far from q the last one reads


def as_convolutions(
    _: Primitive, dy: Value, filters: Value, geometry: Geometry, spatial: Shape, **params: Any
) -> Value:
    dtype = params.get("dtype", dy.dtype)
    rank, groups, strides = len(spatial), geometry.groups, geometry.strides
    *window, width, out_channels = fixed_filters(filters.shape, geometry)
    if any(same(size, 0) for size in spatial):
        return full((dy.shape[0], *spatial, width * groups), 0, dtype)
    grouped = reshape_to(filters, (*window, width, groups, out_channels // groups))
    swapped = permuted(grouped, (*range(rank), rank + 2, rank + 1, rank))
    # Only the stretch of q that reaches the unpadded input is computed.
    firsts = [before // stride for (before, _), stride in zip(geometry.padding, strides)]
    skipped = [before % stride for (before, _), stride in zip(geometry.padding, strides)]
    counts = [ceil_divide(size + skip, stride) for size, skip, stride in zip(spatial, skipped, strides)]
    channels = width * groups
    parts: list[Any] = []  # for each phase its zeros, or its filters and their geometry
    for phases in itertools.product(*map(range, strides)):
        found = list(map(_taps_of_phase, phases, window, strides, geometry.dilations))
        if any(same(taps.number, 0) for taps in found):
            parts.append(full((dy.shape[0], *counts, channels), 0, dtype))
        else:
            padding = tuple(map(_padding, found, firsts, counts, dy.shape[1:]))
            dilations = tuple(taps.dilation for taps in found)
            may_pad = any(not isinstance(width, int) or width > 0 for pair in padding for width in pair)
            margins = padding if may_pad and dtype in FLOATS else ()
            unstrided = geometry._replace(strides=(1,) * rank, dilations=dilations, padding=padding, margins=margins)
            parts.append((_mirrored(swapped, found), unstrided))
    is_alike = all(same(size % stride, 0) for size, stride in zip(window, strides)) and set(geometry.dilations) == {1}
    if is_alike and len(parts) > 1 and groups == 1 and hint(channels) < FEW_CHANNELS:
        together = conv(dy, concat(*(mirrored for mirrored, _ in parts), axis=rank + 1), geometry=parts[0][1], **params)
        whole = _spread(together, strides)
    else:
        images = [part if isinstance(part, Value) else conv(dy, part[0], geometry=part[1], **params) for part in parts]
        whole = _interleaved(images, strides)
    return movement.slice(whole, starts=(0, *skipped, 0), shape=(dy.shape[0], *spatial, channels), steps=(1,) * dy.ndim)


def _taps_of_phase(phase: int, window: Any, stride: int, dilation: int) -> _Taps:
    step = stride // math.gcd(stride, dilation)
    first = next((tap for tap in range(step) if (phase - tap * dilation) % stride == 0), None)
    count = 0 if first is None else ceil_divide(window - first, step)
    last = (first or 0) + (count - 1) * step
    return _Taps(last, count, step, step * dilation // stride, (phase - last * dilation) // stride)


def _padding(taps: _Taps, first: Size, count: Size, size: Size) -> tuple[Size, Size]:
    """Around an axis of dy of this size, so that the convolution gives `count` places from q = `first` on."""
    start = first + taps.shift
    return -start, start + count + (taps.number - 1) * taps.dilation - size


def _mirrored(swapped: Value, found: list[_Taps]) -> Value:
    """One phase's filters, from those of (*window, a group's outputs, groups, a group's inputs)."""
    window, (outputs, groups, inputs) = [taps.number for taps in found], swapped.shape[-3:]
    picked = movement.slice(
        swapped,
        starts=(*(taps.last for taps in found), 0, 0, 0),
        shape=(*window, outputs, groups, inputs),
        steps=(*(-taps.step for taps in found), 1, 1, 1),
    )
    return reshape_to(picked, (*window, outputs, groups * inputs))


def _spread(x: Value, strides: tuple[int, ...]) -> Value:
    """An image whose channels are (*phases, channels), as one that is `strides` times as large."""
    (batch, *counts, all_channels), rank = x.shape, len(strides)
    channels = all_channels // math.prod(strides)
    order = (0, *(axis for i in range(1, rank + 1) for axis in (i, rank + i)), 2 * rank + 1)
    x = permuted(reshape_to(x, (batch, *counts, *strides, channels)), order)
    return reshape_to(x, (batch, *(count * stride for count, stride in zip(counts, strides)), channels))


def _interleaved(parts: list[Value], strides: tuple[int, ...]) -> Value:
    """Images, one for each phase in row-major order, as one that is `strides` times as large."""
    batch, *counts, channels = parts[0].shape
    spread = (batch, *(size for count in counts for size in (count, 1)), channels)
    parts = [reshape_to(part, spread) for part in parts]
    for axis, stride in reversed(list(enumerate(strides))):
        parts = [concat(*parts[i : i + stride], axis=2 * axis + 2) for i in range(0, len(parts), stride)]
    return reshape_to(parts[0], (batch, *(count * stride for count, stride in zip(counts, strides)), channels))
