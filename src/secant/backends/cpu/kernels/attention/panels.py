"""The steps that the forward and the backward kernel share. Both hold scores as (keys of a slab, a panel of queries).

The vectors lie along the queries. So the keys need no packing, the softmax never folds lanes, and the weights are a
panel for the microkernel as they stand.
"""

from collections.abc import Callable, Iterator

from secant.backends.cpu.kernels.access import first_lanes, same_fixed, vectors
from secant.backends.cpu.kernels.attention.rows import MOST_ROWS, Array, Rows, Scored, hidden_unless, is_below
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.microkernel import Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.packing import QUAD, transposed_quads
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import bool_, float32, int32, int64, uint8
from secant.base.sizes import rounded_up

SLAB_KEYS, SLAB_K = 128, 128
KEPT_K = 2 * SLAB_K
OVERHANG = 8  # rows that the microkernel may read and write past the last


class Panel:
    """As many rows as the tile has columns, and the part of a slab of keys that they see."""

    def __init__(self, rows: Rows, tile: Tile, row: Reg, first: Reg, count: Reg) -> None:
        self.fn, self.rows, self.tile, self.row, self.first, self.count = rows.fn, rows, tile, row, first, count

    def scratch(self) -> Pointer:
        return self.fn.scratch(float32, (SLAB_KEYS + OVERHANG) * self.tile.columns)

    def weighted_sums(
        self, lines: Pointer, stride: Index, features: Reg, weights: Pointer, out: Pointer, *, adds: bool = False
    ) -> None:
        """out[feature, query] = the sum over the keys of lines[key, feature] * weights[key, query]"""
        fn, columns = self.fn, self.tile.columns
        multiply_panel(
            fn,
            self.tile,
            row_at=lambda feature: lines + feature,
            rows=features,
            panel=weights,
            slab=Slab(fn.index(1), 0, self.count, stride, columns, is_first=fn.constant(not adds, bool_)),
            out=(out, columns),
            upcoming=weights,
        )

    def scores(self, products: Pointer) -> Iterator[tuple[Reg, Scored]]:
        """Loop over the keys, giving each one's place in a scratch panel, and its scores."""
        fn, columns, inputs = self.fn, self.tile.columns, self.rows.attention.inputs
        readers = {name: self.reader(getattr(inputs, name)) for name in ("mask", "bias") if getattr(inputs, name)}
        window = self._window() if self.rows.attention.options.has_window else None
        with fn.loop(0, self.count) as key:
            scored = self.rows.scored((products + key * columns).load(columns), lambda name: readers[name](key))
            if window:
                distance = key.cast("trunc", int32).splat(columns) - window[0]
                scored = scored._replace(scores=hidden_unless(is_below(distance, window[1]), scored.scores))
            yield key * columns, scored

    def reader(self, array: Array) -> Callable[[Reg], Reg]:
        """What gives each key's vector of a mask or a bias."""
        columns, stride = self.tile.columns, array.strides[3]
        if array.is_shared:
            line = self.rows.at(array, 0, self.first)
            return lambda key: line[key * stride].splat(columns)
        length, step = (1, 0) if same_fixed(stride, 0) else (self.count, columns)
        packed = self.fn.scratch(array.memory.dtype, max(SLAB_KEYS * step, columns))
        self.pack(lambda row: self.rows.at(array, row, self.first), length, stride, packed)
        return lambda key: (packed + key * step).load(columns)

    def _window(self) -> tuple[Reg, Reg]:
        """For each query, the first of these keys that it sees, and how many."""
        fn, columns = self.fn, self.tile.columns
        starts, counts = (fn.scratch(int32, columns) for _ in range(2))
        with fn.loop(0, columns) as i:
            start, count = self.rows.visible_in(self.row + i, self.row + i, self.first, self.count)
            starts[i], counts[i] = (x.cast("trunc", int32) for x in (start - self.first, fn.max(count, 0)))
        return starts.load(columns), counts.load(columns)

    def pack(self, line_at: Callable[[Reg], Pointer], length: Index, stride: Index, out: Pointer) -> None:
        """out[k, query] = line_at(the query's row)[k * stride]"""
        fn, tile, stored = self.fn, self.tile, uint8 if out.dtype == bool_ else out.dtype
        out, whole = out.to(stored), fn.index(length) & -QUAD if same_fixed(stride, 1) else 0
        if same_fixed(stride, 1):
            with fn.loop(0, tile.columns, tile.lanes) as v:
                lines = _pointers(fn, lambda i: line_at(self.row + v + i).to(stored), tile.lanes)
                with fn.loop(0, whole, QUAD) as k:
                    for step, vector in enumerate(transposed_quads([line + k for line in lines])):
                        (out + ((k + step) * tile.columns + v)).store(vector)
        with fn.loop(whole, length) as k, fn.loop(0, tile.columns) as i:
            out[k * tile.columns + i] = line_at(self.row + i).to(stored)[k * stride]


class DotProducts:
    """out[key, query] = by_key[key, :] · by_query[query, :], for each panel of a block and each slab.

    A panel's queries are packed once, and a slab's 16-bit keys are widened once, unless they are too long to keep.
    """

    def __init__(self, rows: Rows, tile: Tile, by_key: Array, by_query: Array, k_size: Index) -> None:
        fn = rows.fn
        self._by_key, self._by_query, self._k_size, self._is_long = by_key, by_query, k_size, fn.index(k_size) > KEPT_K
        self._packed = fn.scratch(float32, (MOST_ROWS + tile.columns) * KEPT_K)
        self._is_packed = fn.scratch(bool_, MOST_ROWS)
        with fn.loop(0, rows.count, tile.columns) as row:
            self._is_packed[row] = False
        self._widened_slab = Variable(fn.index(-1))

    def write(self, panel: Panel, slab: tuple[Reg, Reg], out: Pointer) -> None:
        fn, tile, rows, (first, count) = panel.fn, panel.tile, panel.rows, slab
        with fn.loop(0, self._k_size, SLAB_K) as k:
            length, place = fn.min(SLAB_K, self._k_size - k), k % KEPT_K
            lines, stride = rows.at_key(self._by_key, first) + k, self._by_key.strides[2]
            if lines.dtype != float32:
                wide, width = (
                    fn.scratch(float32, SLAB_KEYS * KEPT_K) + place * SLAB_KEYS,
                    rounded_up(length, tile.lanes),
                )
                with fn.when(self._is_long | self._widened_slab.value.differs(first)):
                    copy_lines(fn, lambda key: lines + key * stride, count, length, wide, width)
                lines, stride = wide, width
            packed = self._packed + (panel.row * fn.min(self._k_size, KEPT_K) + place * tile.columns)
            with fn.when(self._is_long | ~self._is_packed[panel.row]):
                panel.pack(lambda row: rows.at(self._by_query, row) + k, length, 1, packed)
            multiply_panel(
                fn,
                tile,
                row_at=lambda key: (lines + (panel.first - first + fn.min(key, panel.count - 1)) * stride).opaque(),
                rows=panel.count,
                panel=packed,
                slab=Slab(fn.index(1), 0, length, 1, tile.columns, is_first=k.equals(0)),
                out=(out, tile.columns),
                upcoming=packed,
            )
        self._is_packed[panel.row], self._widened_slab.value = True, first


def panels_of(rows: Rows, tile: Tile, first: Reg, count: Reg) -> Iterator[Panel]:
    """Loop over the block's panels that see some of a slab."""
    with rows.fn.loop(0, rows.count, tile.columns) as row:
        start, seen = rows.visible_in(row, row + (tile.columns - 1), first, count)
        with rows.fn.when(seen > 0):
            yield Panel(rows, tile, row, start, seen)


def _pointers(fn: Function, pointer_at: Callable[[Reg], Pointer], count: int) -> list[Pointer]:
    """They are computed in a loop, which compiles far quicker than so many copies of the arithmetic."""
    table = fn.scratch(int64, count)
    with fn.loop(0, count) as i:
        pointer = pointer_at(i)
        table[i] = fn.address(pointer)
    return [fn.pointer(table[i], pointer.dtype) for i in range(count)]


def copy_lines(
    fn: Function, line_at: Callable[[Reg], Pointer], count: Reg, length: Reg, out: Pointer, stride: Index
) -> Reg:
    """Copy lines as float32, with zeros up to the next whole vector. In place, they may be so far apart that they share
    a set of the cache. Says whether they are finite."""
    width = fn.module.target.lanes(float32)
    total = Variable(fn.constant(0, float32, width))
    with fn.loop(0, count) as number:
        line = line_at(number)
        for i, lanes in vectors(fn, 0, length, width):
            vector = converted((line + i).load(*lanes), float32)
            (out + (number * stride + i)).store(vector)
            total.value += vector
    return ~(total.value * 0).differs(0).any()


def prefetch_keys(rows: Rows, array: Array, first: Reg, count: Reg, length: Index) -> None:
    fn, step = rows.fn, CACHE_LINE // array.memory.dtype.itemsize
    with fn.loop(first, first + count) as key, fn.loop(0, fn.min(length, SLAB_K), step) as i:
        (rows.at_key(array, key) + i).prefetch(level=2)


def transposed_back(rows: Rows, tile: Tile, row: Reg, length: Reg, panel: Pointer) -> Iterator[tuple[Reg, Reg, Reg]]:
    """Loop over a panel that is (length, queries), giving a row, a place in it, and the vector that goes there."""
    fn, queries = rows.fn, rows.fn.min(tile.columns, rows.count - row)
    vectors = fn.scratch(float32, QUAD * tile.lanes)
    with fn.loop(0, queries, QUAD) as quad, fn.loop(0, length, tile.lanes) as i:
        lines = [panel + ((i + line) * tile.columns + quad) for line in range(tile.lanes)]
        for number, vector in enumerate(transposed_quads(lines)):
            (vectors + number * tile.lanes).store(vector)
        with fn.loop(0, fn.min(QUAD, queries - quad)) as place:
            yield row + quad + place, i, (vectors + place * tile.lanes).load(tile.lanes)


def store_first(place: Pointer, vector: Reg, count: Reg) -> None:
    """Store at most `count` lanes. On some CPUs a masked store is slow."""
    fn = place.fn
    with fn.when(count >= vector.lanes):
        place.store(vector)
    with fn.when(count < vector.lanes):
        place.store(vector, first_lanes(fn, count, vector.lanes).mask)
