"""The two matmuls of decoding attention: a few rows by a slab of keys or of values, which is read in place.

    for four keys:  for vector along d:  total[row, key] += query[row, :] * keys[key, :];  then the lanes are summed
    for a strip of the features:  for key:  total[row, :] += weights[row, key] * values[key, :]

The totals stay in registers, and a 16-bit key or value is widened once for all the rows of a tile. Each matmul
prefetches the slab that comes after it, so memory is never idle.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Lanes, same_fixed, vectors
from secant.backends.cpu.kernels.loops import converted
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE, Target
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide

QUAD = 4  # keys in a tile: as many as there are floats in 128 bits, within which shuffles are cheapest
MOST_TOTALS = {16: 12, 32: 24}  # vectors of a tile, by how many vector registers there are
WIDEST_STRIP = 8  # vectors
MOST_UNROLLED = 8
KEYS_AHEAD = 16
FRACTION_BITS = 12  # of the position that is being prefetched


class Slab(NamedTuple):
    """Some keys, or their values, each of which is a line of memory."""

    first: Pointer
    stride: Index
    lines: Reg
    length: Index

    def at(self, key: Index) -> Pointer:
        return self.first + key * self.stride


def tile_height(target: Target, rows: int) -> int:
    """The rows of a tile, so that the fewest equal tiles cover so many."""
    return _even_share(rows, MOST_TOTALS[target.registers] // QUAD)


def _even_share(total: int, most: int) -> int:
    return ceil_divide(total, ceil_divide(total, most))


def _prefetch_quad(fn: Function, slab: Slab, first: Reg) -> None:
    for i in _unrolled(fn, slab.length, CACHE_LINE // slab.first.dtype.itemsize):
        for key in range(QUAD):
            (slab.at(first + key) + i).prefetch(level=1)


class _Prefetcher:
    """Asks for a slab at an even pace, over so many passes through the slab before it, with a step for each quad."""

    def __init__(self, upcoming: Slab, passes: Reg, current: Slab) -> None:
        self._upcoming, self._place = upcoming, Variable(passes.like(0))
        self._pace = (upcoming.lines << FRACTION_BITS) // (passes * ceil_divide(current.lines, QUAD))

    def step(self) -> None:
        place = self._place.value
        self._place.value = place + self._pace
        _prefetch_quad(place.fn, self._upcoming, place >> FRACTION_BITS)


def _unrolled(fn: Function, stop: Index, step: int) -> Iterator[Index]:
    """A loop, which is written out if it is known to be short."""
    if isinstance(stop, int) and stop <= MOST_UNROLLED * step:
        yield from range(0, stop, step)
    else:
        with fn.loop(0, stop, step) as i:
            yield i


def dot_products(
    query_at: Callable[[Reg], Pointer], rows: Reg, height: int, keys: Slab, out: tuple[Pointer, int], upcoming: Slab
) -> None:
    """out[row, key] = query_at(row) · keys[key]. It fills whole tiles of rows and whole vectors of keys."""
    fn, (scores, stride) = rows.fn, out
    lanes = fn.module.target.lanes(float32)
    quads = lanes // QUAD
    partial = fn.scratch(float32, quads * height * lanes)
    prefetcher = _Prefetcher(upcoming, ceil_divide(rows, height), keys)
    with fn.loop(0, rows, height) as row:
        queries = [query_at(row + i) for i in range(height)]
        with fn.loop(0, keys.lines, lanes) as first:
            with fn.loop(0, quads) as quad:
                prefetcher.step()
                _prefetch_quad(fn, keys, first + quad * QUAD + KEYS_AHEAD)  # nothing came before the first slab
                lines = [keys.at(fn.min(first + quad * QUAD + j, keys.lines - 1)) for j in range(QUAD)]
                for i, totals in enumerate(_lane_products(fn, queries, lines, keys.length)):
                    (partial + (quad + i * quads) * lanes).store(_summed(totals, run=1, block=QUAD))
            for i in range(height):
                parts = [(partial + (quad + i * quads) * lanes).load(lanes) for quad in range(quads)]
                (scores + ((row + i) * stride + first)).store(_summed(parts, run=QUAD, block=lanes))


def _lane_products(fn: Function, queries: list[Pointer], lines: list[Pointer], length: Index) -> list[list[Reg]]:
    """For each query and each line, a vector whose lanes add up to their dot product."""
    width = fn.module.target.lanes(float32)
    totals = [[Variable(fn.constant(0, float32, width)) for _ in lines] for _ in queries]
    for k, lanes in _vectors(fn, length, width):
        factors = [(query + k).load(*lanes) for query in queries]
        for j, line in enumerate(lines):
            key = converted((line + k).load(*lanes), float32)
            for factor, own in zip(factors, totals):
                own[j].value = factor.intrinsic("fmuladd", key, own[j].value)
    return [[total.value for total in own] for own in totals]


def _vectors(fn: Function, length: Index, width: int) -> Iterator[tuple[Index, Lanes]]:
    if isinstance(length, int) and length % width == 0:
        return ((k, Lanes(width)) for k in _unrolled(fn, length, width))
    return vectors(fn, 0, length, width)


def _summed(parts: list[Reg], run: int, block: int) -> Reg:
    """Within each block of lanes: the sum of the first part's runs, then that of the second part's, and so on."""
    lanes = parts[0].lanes
    evens = [
        side + start + offset + i
        for start in range(0, lanes, block)
        for side in (0, lanes)
        for offset in range(0, block, 2 * run)
        for i in range(run)
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2])
        parts = [x.shuffle(evens, y) + x.shuffle([lane + run for lane in evens], y) for x, y in pairs]
    return parts[0]


def weighted_sums(
    weights: tuple[Pointer, int], rows: Reg, height: int, values: Slab, out: tuple[Pointer, Index], upcoming: Slab
) -> None:
    """out[row, :] = the sum over the keys of weights[row, key] * values[key, :], in whole tiles and vectors."""
    fn, (factors, stride), (sums, width) = rows.fn, weights, out
    target = fn.module.target
    lanes, across = target.lanes(float32), 1
    if isinstance(values.length, int) and values.length >= lanes:
        across = _even_share(values.length // lanes, min(MOST_TOTALS[target.registers] // height, WIDEST_STRIP))
    passes = ceil_divide(rows, height) * ceil_divide(values.length, across * lanes)
    prefetcher = _Prefetcher(upcoming, passes, values)
    with fn.loop(0, rows, height) as row:
        for strip in _strips(fn, values.length, lanes, across):
            totals = [[Variable(fn.constant(0, float32, lanes)) for _ in range(height)] for _ in strip]
            with fn.loop(0, values.lines) as key:
                with fn.when((key & (QUAD - 1)).equals(0)):
                    prefetcher.step()
                splats = [factors[(row + i) * stride + key].splat(lanes) for i in range(height)]
                for (feature, present), own in zip(strip, totals):
                    value = converted((values.at(key) + feature).load(*present), float32)
                    for splat, total in zip(splats, own):
                        total.value = splat.intrinsic("fmuladd", value, total.value)
            for (feature, _), own in zip(strip, totals):
                for i, total in enumerate(own):
                    (sums + ((row + i) * width + feature)).store(total.value)


def _strips(fn: Function, length: Index, lanes: int, across: int) -> Iterator[list[tuple[Reg, Lanes]]]:
    """A loop over a line, in strips of so many vectors and then vector by vector."""
    whole = length - length % (across * lanes)
    with fn.loop(0, whole, across * lanes) as first:
        yield [(first + i * lanes, Lanes(lanes)) for i in range(across)]
    if not same_fixed(length - whole, 0):
        yield from ([vector] for vector in vectors(fn, whole, length, lanes))
