"""A 3×3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), with a quarter of the multiplications.

The result is cut into square patches of 4×4 pixels, each made from 6×6 pixels of the input. Both those and the filters
are evaluated at 6×6 points. There the convolution is one matmul over the channels for each point, and the
patch is interpolated from the products. A task takes a few patches and a block of the output channels:

    for a slab of the input channels:
        for patch:  evaluated[point, patch, channel] = the input's 6×6 pixels, with zeros outside the image
        for point:  products[point, patch, :] += evaluated[point, patch, :] @ filters[point]     by the microkernel
    for patch:  interpolate, and hand its rows to the epilogue

The points are 0, pairs ±p, and infinity. One pair instead of two gives patches of 2×2 pixels and smaller filters.

A pixel's rounding error follows the largest inputs of its patch, not those of its own window. So a pixel whose window
is far fainter than another of the patch is computed again directly, and so is a channel with an infinity or a NaN.

Whole numbers would not stay whole, so a flag that is computed with the filters can ask for the direct sum. Then the
pixels and taps stand for themselves, and each pixel of the patch takes one matmul for each tap.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import first_lanes, folded, load
from secant.backends.cpu.kernels.microkernel import Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.winograd_patches import (
    POINT_ELEMENTS,
    POINT_STRIDE,
    SLAB_WORDS,
    WIDEST_BLOCK,
    WINDOW,
    Block,
    Patch,
    Patches,
    Transform,
    both_ways,
    input_pixel,
)
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import bool_, float32
from secant.base.sizes import rounded_up

MOST_PATCHES = POINT_ELEMENTS // 16
MOST_CONTRAST = 128  # between the sums of magnitudes in two windows of a patch


@dataclass(frozen=True)
class Points:
    """The positive one of each pair."""

    positive: tuple[float, ...]

    @property
    def count(self) -> int:
        return 2 * len(self.positive) + 2

    @property
    def patch(self) -> int:
        return self.count - WINDOW + 1

    def filter_matrix(self) -> np.ndarray:
        """From a filter's taps to its value at each point, divided as Lagrange's interpolation asks."""
        finite = [0.0, *(sign * p for p in self.positive for sign in (1, -1))]
        rows = [t ** np.arange(WINDOW) / np.prod([t - other for other in finite if other != t]) for t in finite]
        return np.array([*rows, np.arange(WINDOW) == WINDOW - 1])

    def evaluate(self, pixels: Sequence[Reg]) -> list[Reg]:
        def without(terms: Sequence[Reg], roots: Sequence[float]) -> Sequence[Reg]:
            for root in roots:  # a factor x² - root²
                terms = [_add_times(high, -root * root, low) for low, high in zip(terms, terms[2:])]
            return terms

        pairs = []
        for p in self.positive:
            low, high = without(pixels[1:-1], [other for other in self.positive if other != p])
            pairs += [_add_times(high, p, low), _add_times(high, -p, low)]
        return [*without(pixels[:-1], self.positive), *pairs, *without(pixels[1:], self.positive)]

    def interpolate(self, values: Sequence[Reg]) -> list[Reg]:
        at_zero, *pairs, at_infinity = values
        parts = [(plus + minus, plus - minus) for plus, minus in zip(pairs[::2], pairs[1::2])]
        pixels = []
        for power, total in enumerate([at_zero, *[None] * (self.patch - 2), at_infinity]):
            for p, part in zip(self.positive, parts):
                total = part[power % 2] * p**power if total is None else _add_times(total, p**power, part[power % 2])
            assert total is not None
            pixels.append(total)
        return pixels


def _add_times(total: Reg, factor: float, x: Reg) -> Reg:
    return total + x if factor == 1 else total - x if factor == -1 else x.intrinsic("fmuladd", factor, total)


class Winograd(NamedTuple):
    points: Points
    tile: Tile
    is_ragged: bool  # whether the input channels end inside a vector
    patches: Patches
    skips_padding: Index  # if not 0, the padding is a transposed convolution's margins, which no tap multiplies
    channels: Index
    slab_channels: Index
    packed: Memory  # (points, panels, channels, a tile's width)
    is_direct: Memory  # if this number is not 0, the first points of `packed` are the taps
    filters: Memory
    filter_offset: Index
    filter_strides: tuple[Index, ...]


def winograd_kernel(fn: Function, conv: Winograd, task: Reg) -> None:
    points, tile, block = conv.points, conv.tile, Block(fn, conv.patches, task)
    first_column, columns, all_columns = block.first_column, block.columns, conv.patches.result[-1]
    evaluated, products = (fn.scratch(float32, points.count**2 * POINT_STRIDE) for _ in range(2))
    magnitudes, zeros = fn.scratch(float32, MOST_PATCHES * points.count**2), fn.scratch(float32, SLAB_WORDS)
    zeros.store(fn.constant(0, float32, SLAB_WORDS))
    is_direct = conv.is_direct[0] > 0
    point_stride = rounded_up(all_columns, tile.columns) * conv.channels
    with fn.loop(0, conv.channels, conv.slab_channels) as first_channel:
        k_size = fn.min(conv.slab_channels, conv.channels - first_channel)
        for i, patch in block.each_patch():
            sources = block.sources(patch, first_channel, zeros)
            _measure(fn, conv, sources, k_size, first_channel.equals(0), magnitudes + i * points.count**2)
            with fn.when(~is_direct):
                _evaluate(fn, conv, sources, k_size, evaluated + i * conv.slab_channels)
            with fn.when(is_direct, rarely=True), fn.loop(0, points.count**2) as point:
                for channel, (vector,) in _each_vector(fn, conv, sources + point, 1, k_size):
                    (evaluated + (point * POINT_STRIDE + i * conv.slab_channels + channel)).store(vector)
        slab = Slab(1, 0, k_size, 1, tile.columns, is_first=first_channel.equals(0), has_tail=conv.is_ragged)
        filters = conv.packed + (first_column * conv.channels + first_channel * tile.columns), point_stride
        _multiply(fn, conv, evaluated, filters, slab, (block.count, columns), products, is_direct)

    pixels, poisons = (fn.scratch(float32, rows * WIDEST_BLOCK) for rows in (points.patch**2, 1))
    for i, patch in block.each_patch():
        is_finite = Variable(fn.constant(True, bool_))
        for is_chosen, transform in (~is_direct, points.interpolate), (is_direct, lambda line: line[: points.patch]):
            with fn.when(is_chosen, rarely=is_chosen is is_direct):
                own_products = products + i * conv.patches.block_columns
                is_finite.value = _interpolate(fn, conv, transform, own_products, columns, pixels, poisons)
        windows = _window_sums(points, magnitudes + i * points.count**2)
        is_faint = windows * MOST_CONTRAST < fn.select(is_direct, 0, folded(windows, _larger)).splat(windows.lanes)
        with fn.when(~is_finite.value | is_faint.any(), rarely=True):
            faint_sums = fn.scratch(float32, windows.lanes)  # negative where the pixel is not faint
            faint_sums.store(fn.select(is_faint, windows, -1))
            with fn.loop(0, windows.lanes) as place, fn.loop(0, columns, tile.lanes) as column:
                out, own = pixels + (place * WIDEST_BLOCK + column), faint_sums[place]
                is_wrong = (poisons + column).load(tile.lanes).differs(0) | (own > 0).splat(tile.lanes)
                with fn.when(own.equals(0)):
                    out.store(fn.constant(0, float32, tile.lanes))
                with fn.when(is_wrong.any()):
                    out.store(_direct_sum(fn, conv, patch, place, first_column + column), is_wrong)
        block.finish(patch, pixels)


def _multiply(
    fn: Function,
    conv: Winograd,
    evaluated: Pointer,
    filters: tuple[Pointer, Reg],
    slab: Slab,
    block: tuple[Reg, Reg],
    products: Pointer,
    is_direct: Reg,
) -> None:
    """One slab of the matmul at every point. `filters` is the first point's first panel, and the stride to the next."""
    tile, (first_panel, point_stride), (patches, columns) = conv.tile, filters, block
    side, patch = conv.points.count, conv.points.patch
    steps = fn.select(is_direct, fn.index((patch * WINDOW) ** 2), side**2)
    with fn.loop(0, steps) as step:
        places, is_first = [Variable(step) for _ in range(3)], Variable(slab.is_first)
        with fn.when(is_direct, rarely=True):
            pixel, tap = step % patch**2, step // patch**2
            corner = pixel // patch * side + pixel % patch
            for place, point in zip(places, (corner + tap // WINDOW * side + tap % WINDOW, tap, corner)):
                place.value = point
            is_first.value &= tap.equals(0)
        left, out = evaluated + places[0].value * POINT_STRIDE, products + places[2].value * POINT_STRIDE
        right = first_panel + places[1].value * point_stride
        with fn.loop(0, columns, tile.columns) as column:
            has_next_panel = column + tile.columns < columns
            following = fn.select(has_next_panel, (column + tile.columns) * conv.channels, point_stride)
            multiply_panel(
                fn,
                tile,
                row_at=lambda i: left + i * conv.slab_channels,
                rows=patches,
                panel=right + column * conv.channels,
                slab=slab._replace(is_first=is_first.value),
                out=(out + column, conv.patches.block_columns),
                upcoming=right + following,
            )


def _each_vector(
    fn: Function, conv: Winograd, sources: Pointer, count: int, k_size: Reg
) -> Iterator[tuple[Reg, list[Reg]]]:
    """A loop along the channels of so many pixels."""
    with fn.loop(0, k_size, conv.tile.lanes) as channel:
        mask = first_lanes(fn, k_size - channel, conv.tile.lanes).mask if conv.is_ragged else None
        yield channel, [(fn.pointer(sources[i], float32) + channel).load(conv.tile.lanes, mask) for i in range(count)]


def _evaluate(fn: Function, conv: Winograd, sources: Pointer, k_size: Reg, out: Pointer) -> None:
    points, side = conv.points, conv.points.count
    for channel, flat in _each_vector(fn, conv, sources, side * side, k_size):
        for i, j, value in both_ways(points.evaluate, [flat[i * side : (i + 1) * side] for i in range(side)]):
            (out + channel + (i * side + j) * POINT_STRIDE).store(value)


def _measure(fn: Function, conv: Winograd, sources: Pointer, k_size: Reg, is_first: Reg, magnitudes: Pointer) -> None:
    """Add this slab to each input pixel's sum of magnitudes."""
    side = conv.points.count
    with fn.loop(0, side * side, side) as row:
        totals = [Variable(fn.constant(0, float32, conv.tile.lanes)) for _ in range(side)]
        for _, vectors in _each_vector(fn, conv, sources + row, side, k_size):
            for total, vector in zip(totals, vectors):
                total.value += vector.intrinsic("fabs")
        for j, total in enumerate(totals):
            magnitudes[row + j] = fn.select(is_first, 0, magnitudes[row + j]) + folded(total.value, operator.add)


def _window_sums(points: Points, magnitudes: Pointer) -> Reg:
    """Those sums over the window of each pixel of the patch, as one vector."""
    side, square = points.count, magnitudes.load(points.count**2)
    corners = [i * side + j for i in range(points.patch) for j in range(points.patch)]
    taps = [square.shuffle([corner + i * side + j for corner in corners]) for i in range(WINDOW) for j in range(WINDOW)]
    return functools.reduce(operator.add, taps)


def _larger(x: Reg, y: Reg) -> Reg:
    return x.fn.select(x > y, x, y)


def _interpolate(
    fn: Function,
    conv: Winograd,
    transform: Transform,
    products: Pointer,
    columns: Reg,
    pixels: Pointer,
    poisons: Pointer,
) -> Reg:
    """Fill the patch's pixels, and say whether all are finite. `poison` gets 0 for a finite column, else NaN."""
    points, lanes = conv.points, conv.tile.lanes
    side, poison = range(points.count), Variable(fn.constant(0, float32, lanes))
    with fn.loop(0, columns, lanes) as column:
        square = [[(products + column + (i * points.count + j) * POINT_STRIDE).load(lanes) for j in side] for i in side]
        totals: dict[int, Reg] = {}
        for i, j, value in both_ways(transform, square):
            (pixels + column + (i * points.patch + j) * WIDEST_BLOCK).store(value)
            totals[j] = totals[j] + value if j in totals else value
        own = sum(totals.values(), fn.constant(0, float32, lanes)) * 0
        (poisons + column).store(own)
        poison.value += own
    return ~poison.value.differs(0).any()


def _direct_sum(fn: Function, conv: Winograd, patch: Patch, place: Reg, column: Reg) -> Reg:
    """A vector of the channels of one pixel of the patch."""
    side, lanes, strides = conv.points.patch, conv.tile.lanes, conv.filter_strides
    total, present = Variable(fn.constant(0, float32, lanes)), first_lanes(fn, conv.patches.result[-1] - column, lanes)
    with fn.loop(0, WINDOW) as i, fn.loop(0, WINDOW) as j:
        pixel, is_inside = input_pixel(conv.patches, patch, place // side + i, place % side + j)
        with fn.when(is_inside | conv.skips_padding.equals(0)), fn.loop(0, conv.channels) as channel:
            factor = Variable(fn.constant(0, float32))
            with fn.when(is_inside):
                factor.value = pixel[channel]
            tap = sum(index * stride for index, stride in zip((i, j, channel, column), strides))
            weights = load(fn, conv.filters, conv.filter_offset + tap, strides[-1], present)
            total.value = factor.value.splat(lanes).intrinsic("fmuladd", weights, total.value)
    return total.value
