"""Fused elementwise ops and reductions. One Body is run by one of four loop nests:

    map        for row in a block:  for vector in the block's columns:  body
    epilogue   the same, over a block of a GEMM that its kernel has just left in scratch memory
    split      a map that also reduces its block to one partial result
    reduce     for row:  for each pass:  for the reduced axes:  body

In `reduce` the vectors lie along the innermost axis. If that is reduced, their lanes are folded at the end of a pass;
if it is kept, each lane is a reduction of its own. Float sums and products accumulate in 64 bits, so they do not drift.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import (
    ONE_LANE,
    Axis,
    Dense,
    Lanes,
    count_of,
    folded,
    load,
    moved,
    nested_loops,
    positions,
    same_fixed,
    store,
    vectors,
)
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Fixed, Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.backends.llvm.targets import CACHE_LINE, Target
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide
from secant.compiler.bodies import Body, Step
from secant.primitives.reductions import reduction_named

# A later pass computes these again. Anything costlier is kept in the memory of a result that is not yet written.
CHEAP = frozenset(
    {"add", "subtract", "multiply", "negative", "scale", "chain", "where", "convert", "equal", "less", "abs"}
)
LONG_RUN = 1 << 12  # elements


class Lookup(NamedTuple):
    """An operand that is a table, of which each row of the loop reads the row that an index names."""

    operand: Fixed
    indices: Dense
    size: Index
    stride: Index


class Loop(NamedTuple):
    body: Body
    memory: tuple[Memory, ...]  # for each operand a buffer, or None for an iota
    offsets: tuple[Index, ...]
    rows: tuple[Axis, ...]
    inner: Axis
    block_rows: Index = 0
    block_columns: Index = 0
    reduced: tuple[Axis, ...] = ()  # besides the inner axis
    reduces_inner: bool = False
    width: Index = Fixed(0)  # of a reduction's vectors, or of the several that the others take at a time
    lookups: tuple[Lookup, ...] = ()


def width_for(target: Target) -> int:
    """Lanes in a vector. It is the same for every body that rounds a sum, so fusion does not change its order."""
    return target.lanes(dtypes.float32)


def is_rounded(reduction: str, dtype: DType) -> bool:
    return dtype in dtypes.INEXACT and reduction not in ("reduce_max", "reduce_min")


def totals_for(reduction: str, dtype: DType) -> int:
    """Vectors along a row go to so many totals in turn, so that an addition need not wait for the one before it."""
    return 2 if reduction == "reduce_sum" and is_rounded(reduction, dtype) else 1


def rounds_a_sum(body: Body) -> bool:
    return any(is_rounded(step.name, step.dtype) for step in body.steps if step.is_reduction)


def accumulator_dtype(reduction: str, dtype: DType) -> DType:
    if is_rounded(reduction, dtype):
        return dtypes.promote(dtype, dtypes.float64)
    return dtypes.float32 if dtype in dtypes.HALVES else dtype  # in which they are compared


def converted(value: Reg, dtype: DType) -> Reg:
    return value if value.dtype == dtype else apply("convert", [value], dtype=dtype)


class Point:
    """The body's values at one place in the loop nest, each emitted when it is first asked for."""

    def __init__(
        self, fn: Function, loop: Loop, offsets: Sequence[Index], lanes: Lanes, given: Callable[[int], Reg | None]
    ) -> None:
        self.fn, self.loop, self.offsets, self.lanes, self._given = fn, loop, offsets, lanes, given
        self.values: dict[int, Reg] = {}

    def __getitem__(self, number: int) -> Reg:
        if number not in self.values:
            given = self._given(number)
            self.values[number] = self._computed(self.loop.body.steps[number]) if given is None else given
        return self.values[number]

    def _computed(self, step: Step) -> Reg:
        if step.name == "load":
            return self.load(step.operands[0])
        operands = [self[operand] for operand in step.operands]
        return converted(operands[0], step.dtype) if step.name == "convert" else apply(step.name, operands)

    def load(self, operand: int) -> Reg:
        return load(
            self.fn, self.loop.memory[operand], self.offsets[operand], self.loop.inner.strides[operand], self.lanes
        )

    def store_all(self, stores: Sequence[tuple[int, int]]) -> None:
        values = [self[number] for number, _ in stores]  # every load comes before the first store
        for value, (_, operand) in zip(values, stores):
            store(self.loop.memory[operand], self.offsets[operand], self.loop.inner.strides[operand], self.lanes, value)


class Accumulator:
    """With `folds`, its lanes are combined at the end."""

    def __init__(self, fn: Function, steps: Sequence[Step], number: int, width: int, folds: bool) -> None:
        self._step = step = steps[number]
        reduction, term = reduction_named(step.name), steps[step.operands[0]]
        self._combine, self._dtype, self._folds = reduction.combine, accumulator_dtype(step.name, step.dtype), folds
        identity = reduction.identity
        if identity is None:
            identity = dtypes.extremes(step.dtype)[step.name == "reduce_min"]
        is_count = (step.name, step.dtype, term.name) == ("reduce_sum", dtypes.int64, "convert") and folds
        self._flags = term.operands[0] if is_count and steps[term.operands[0]].dtype == dtypes.bool_ else None
        self.identity = fn.constant(identity, self._dtype, width if self._flags is None else 1)
        self.totals = [Variable(self.identity) for _ in range(totals_for(step.name, step.dtype) if folds else 1)]

    def include(self, point: Point) -> None:
        if self._flags is not None:
            self.totals[0].value += point.lanes.only(point[self._flags]).lane_bits().intrinsic("ctpop")
            return
        terms, mask = point[self._step.operands[0]], point.lanes.mask
        width = self.totals[0].value.lanes
        for start in range(0, terms.lanes, width):  # a wider point adds as its vectors would, one by one
            before, *waiting = (total.value for total in self.totals)
            part = terms if terms.lanes == width else terms.shuffle(range(start, start + width))
            after = self.combined(before, converted(part, self._dtype))
            after = after if mask is None else point.fn.select(mask, after, before)
            for total, value in zip(self.totals, [*waiting, after]):
                total.value = value

    def result(self) -> Reg:
        total = functools.reduce(self.combined, (total.value for total in self.totals))
        return folded(total, self.combined) if self._folds else total

    def combined(self, x: Reg, y: Reg) -> Reg:
        return apply(self._combine, [x, y])


def _block(fn: Function, loop: Loop, task: Reg, columns: Index) -> tuple[Reg, Reg, Reg, Reg]:
    """A task's first and last row and column."""
    across = ceil_divide(columns, loop.block_columns)
    row, column = task // across * loop.block_rows, task % across * loop.block_columns
    row_stop = fn.min(row + loop.block_rows, count_of(fn, loop.rows))
    return row, row_stop, column, fn.min(column + loop.block_columns, columns)


def _uniform_values(fn: Function, loop: Loop) -> dict[int, Reg]:
    """The operands that are one number for the whole loop, loaded before it."""
    values = {}
    for number, step in enumerate(loop.body.steps):
        if step.name == "load" and step.operands:
            (operand,) = step.operands
            if all(same_fixed(axis.strides[operand], 0) for axis in (*loop.rows, loop.inner)):
                values[number] = load(fn, loop.memory[operand], loop.offsets[operand], 0, ONE_LANE)
    return values


def _row_points(
    fn: Function, loop: Loop, offsets: Sequence[Index], start: Index, stop: Index, uniform: dict[int, Reg], width: int
) -> Iterator[tuple[Reg, Point]]:
    """Along a row, in vectors of at least this width. Several at a time give the processor independent work while each
    waits for its last step."""

    def point(column: Reg, lanes: Lanes) -> tuple[Reg, Point]:
        here = moved(offsets, loop.inner, column)
        return column, Point(fn, loop, here, lanes, lambda i: uniform[i].splat(lanes.width) if i in uniform else None)

    if loop.width > width:
        whole = stop - ((fn.index(stop) - start) & (loop.width - 1))
        with fn.loop(start, whole, loop.width) as column:
            yield point(column, Lanes(loop.width))
        start = whole
    for column, lanes in vectors(fn, start, stop, width):
        yield point(column, lanes)


def _points(fn: Function, loop: Loop, task: Reg, width: int) -> Iterator[Point]:
    first_row, row_stop, first_column, column_stop = _block(fn, loop, task, loop.inner.size)
    uniform = _uniform_values(fn, loop)
    for row, offsets in positions(fn, loop.offsets, loop.rows, first_row, row_stop - first_row):
        for operand, indices, size, stride in loop.lookups:
            index = indices.start[first_row + row]
            offsets[operand] += fn.select(index < 0, index + size, index) * stride
        for _, point in _row_points(fn, loop, offsets, first_column, column_stop, uniform, width):
            yield point


def map_kernel(fn: Function, loop: Loop, task: Reg) -> None:
    for point in _points(fn, loop, task, width_for(fn.module.target)):
        point.store_all(loop.body.stores)


def copy_kernel(fn: Function, loop: Loop, task: Reg) -> None:
    """Copy a whole buffer, unless it is state that was updated in place and so is already there."""
    source, destination = map(fn.address, loop.memory)
    with fn.when(source.differs(destination)):
        map_kernel(fn, loop, task)


def subtracting_kernel(fn: Function, loop: Loop, task: Reg) -> None:
    """Subtract a number from a whole buffer, unless that is state in its own place and the number is +0."""
    source, number, destination = loop.memory
    is_zero = number[loop.offsets[1]].cast("bitcast", np.dtype(f"i{number.dtype.itemsize}")).equals(0)
    with fn.when(fn.address(source).differs(fn.address(destination)) | ~is_zero):
        map_kernel(fn, loop, task)


def epilogue_kernel(
    fn: Function, loop: Loop, block: Pointer, block_stride: Reg, row: Reg, rows: Reg, column: Reg, columns: Reg
) -> None:
    """Step 0 of the body is the GEMM's result, which is read from the block."""
    block = block.to(loop.body.steps[0].dtype)
    if isinstance(loop.inner.size, Fixed):
        with fn.when(columns.equals(loop.inner.size)):
            _short_rows(fn, loop, block, block_stride, row, rows)
            fn.leave()
    uniform = _uniform_values(fn, loop)
    for i, offsets in positions(fn, moved(loop.offsets, loop.inner, column), loop.rows, row, rows):
        for j, point in _row_points(fn, loop, offsets, 0, columns, uniform, width_for(fn.module.target)):
            point.values[0] = (block + (i * block_stride + j)).load(*point.lanes)
            point.store_all(loop.body.stores)


def _short_rows(fn: Function, loop: Loop, block: Pointer, block_stride: Reg, row: Reg, rows: Reg) -> None:
    """An epilogue over whole rows of a known length, unrolled, with what all rows share kept in registers."""
    shared = [
        number
        for number, step in enumerate(loop.body.steps)
        if step.name == "load" and step.operands and all(same_fixed(a.strides[step.operands[0]], 0) for a in loop.rows)
    ]
    pieces, column = [], 0
    while left := loop.inner.size - column:
        lanes = Lanes(min(width_for(fn.module.target), 1 << left.bit_length() - 1))
        first = Point(fn, loop, moved(loop.offsets, loop.inner, column), lanes, lambda _: None)
        pieces.append((column, lanes, {number: first[number] for number in shared}))
        column += lanes.width
    for i, offsets in positions(fn, loop.offsets, loop.rows, row, rows):
        for column, lanes, known in pieces:
            point = Point(fn, loop, moved(offsets, loop.inner, column), lanes, known.get)
            point.values[0] = (block + (i * block_stride + column)).load(*lanes)
            point.store_all(loop.body.stores)


def prefetch_kernel(fn: Function, loop: Loop, row: Reg, rows: Reg, column: Reg, columns: Reg) -> None:
    """Ask for the memory that an epilogue will read or write for one tile, while the tile is still being summed."""
    for _, offsets in positions(fn, moved(loop.offsets, loop.inner, column), loop.rows, row, rows):
        with fn.loop(0, columns, CACHE_LINE // dtypes.float32.itemsize) as j:
            for operand, (memory, offset) in reversed(list(enumerate(zip(loop.memory, offsets)))):
                (memory + (offset + j)).prefetch(level=2, write=(0, operand) in loop.body.stores)


def split_kernel(fn: Function, loop: Loop, task: Reg) -> None:
    """The memory operand of each reduction has an element for each task, in the accumulator's dtype."""
    steps = loop.body.steps
    width = width_for(fn.module.target) if rounds_a_sum(loop.body) else loop.width
    partials = [
        (Accumulator(fn, steps, i, width, True), operand) for i, operand in loop.body.stores if steps[i].is_reduction
    ]
    for point in _points(fn, loop, task, width):
        for accumulator, _ in partials:
            accumulator.include(point)
        point.store_all([(i, operand) for i, operand in loop.body.stores if not steps[i].is_reduction])
    for accumulator, operand in partials:
        loop.memory[operand][task] = accumulator.result()


def reduce_kernel(fn: Function, loop: Loop, task: Reg) -> None:
    columns = 1 if loop.reduces_inner else loop.inner.size
    first_row, row_stop, first_column, column_stop = _block(fn, loop, task, columns)
    for _, offsets in positions(fn, loop.offsets, loop.rows, first_row, row_stop - first_row):
        if loop.reduces_inner:
            _passes(fn, loop, offsets, ONE_LANE)
        else:
            for column, lanes in vectors(fn, first_column, column_stop, loop.width):
                _passes(fn, loop, moved(offsets, loop.inner, column), lanes)


def _passes(fn: Function, loop: Loop, offsets: Sequence[Index], row_lanes: Lanes) -> None:
    steps, stores, width = loop.body.steps, loop.body.stores, loop.width
    parked = _kept_values(loop.body)
    row = Point(fn, loop, offsets, row_lanes, lambda _: None)

    def sweep(level: int) -> Iterator[Point]:
        def given(number: int) -> Reg | None:
            if steps[number].per_row:
                return row[number].splat(width)
            return point.load(parked[number]) if number in parked and steps[number].level < level else None

        with nested_loops(fn, offsets, loop.reduced) as start:
            if loop.reduced and loop.reduces_inner:  # a broadcast can make a row far larger than any memory
                leave_if_interrupted(fn, fn.index(loop.inner.size) >= LONG_RUN)
            for column, lanes in vectors(fn, 0, loop.inner.size, width) if loop.reduces_inner else [(0, row_lanes)]:
                point = Point(fn, loop, moved(start, loop.inner, column), lanes, given)
                yield point

    for level in range(max(step.level for step in steps) + 1):
        for number, step in enumerate(steps):  # outside the sweep, so that later passes can use them
            if step.per_row and step.level == level:
                row[number]
        reductions = [i for i, step in enumerate(steps) if step.is_reduction and step.level == level + 1]
        written = [(i, to) for i, to in dict.fromkeys((*stores, *parked.items())) if steps[i].level == level]
        written = [(i, to) for i, to in written if not steps[i].per_row]
        accumulators = {number: Accumulator(fn, steps, number, width, loop.reduces_inner) for number in reductions}
        for point in sweep(level) if reductions or written else ():
            for accumulator in accumulators.values():
                accumulator.include(point)
            point.store_all(written)
        for number, accumulator in accumulators.items():
            row.values[number] = converted(accumulator.result(), steps[number].dtype)
    row.store_all([(i, to) for i, to in stores if steps[i].per_row])


def _kept_values(body: Body) -> dict[int, int]:
    """For values that a later pass needs and that are costly to recompute, the memory operand that keeps each."""
    steps = body.steps
    is_dear: list[bool] = []
    for step in steps:
        is_own = step.name != "load" and not step.per_row
        is_dear.append(is_own and (step.name not in CHEAP or any(is_dear[operand] for operand in step.operands)))
    last_pass = max(step.level - step.is_reduction for step in steps if step.is_reduction or not step.per_row)
    needed_later = [
        operand
        for step in steps
        if step.name != "load"
        for operand in step.operands
        if is_dear[operand] and steps[operand].level < step.level - step.is_reduction
    ]
    spare = [(i, to) for i, to in body.stores if steps[i].level == last_pass and not steps[i].per_row]
    parked = {i: to for i, to in body.stores if i in needed_later}
    for number in needed_later:
        fitting = [(i, to) for i, to in spare if steps[i].dtype == steps[number].dtype]
        if number not in parked and fitting:
            parked[number] = fitting[0][1]
            spare.remove(fitting[0])
    return parked
