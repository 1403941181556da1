"""What the GEMMs of narrow dtypes share: a task's block of the result, and the tiles of rows inside it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, located
from secant.backends.cpu.kernels.blocks import MOST_BLOCK_ROWS, NARROW_BLOCK_BYTES, Extent, extent_of
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import DType, bool_, float32, int64, uint8
from secant.base.sizes import ceil_divide

HEIGHTS = (6, 2, 1)


class Tiling(NamedTuple):
    """A left operand that is read where it lies, and how the result is cut into tasks."""

    tile: Tile
    left: Memory
    offset: Index
    batch: tuple[Axis, ...]  # these three move the left operand
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # the last is a run of neighbouring elements
    columns: Index
    block_rows: Index
    block_columns: Index
    epilogue: Routine


class Experts(NamedTuple):
    """For a stack of matrices: which of them each row meets."""

    numbers: Memory  # int64
    offset: Index
    count: Index


class Block:
    """One task's part of the result, summed in scratch memory from zero. Its rows are neighbours, unless `numbers`
    lists them."""

    def __init__(
        self, fn: Function, tiling: Tiling, extent: Extent, dtype: DType, numbers: Pointer | None = None
    ) -> None:
        self._fn, self._tiling, self.stride, self._numbers = fn, tiling, tiling.block_columns, numbers
        self.matrix, first_row, self.first_column, self.rows, self.columns = extent
        self.sums = fn.scratch(dtype, NARROW_BLOCK_BYTES // dtype.itemsize)
        self._result_row = self.matrix * count_of(fn, tiling.rows) + first_row
        self._row_offsets = fn.scratch(int64, MOST_BLOCK_ROWS)
        start = located([tiling.offset], tiling.batch, self.matrix)
        with fn.loop(0, self.rows) as i:
            (self._row_offsets[i],) = located(start, tiling.rows, first_row + i if numbers is None else numbers[i])
            with fn.loop(0, self.columns, tiling.tile.columns) as column:
                (self.sums + (i * self.stride + column)).store(fn.constant(0, dtype, tiling.tile.columns))

    @classmethod
    def of_task(cls, fn: Function, tiling: Tiling, task: Reg, dtype: DType) -> "Block":
        result = count_of(fn, tiling.rows), tiling.columns
        return cls(fn, tiling, extent_of(fn, task, result, (tiling.block_rows, tiling.block_columns)), dtype)

    def left_row(self, row: Index) -> Pointer:
        return self._tiling.left + self._row_offsets[row]

    def left_from(self, word: Index) -> Callable[[Reg, int], list[Pointer]]:
        """The left operand in place, as words of the sums' dtype: so many rows, from this one on."""
        return lambda row, height: [self.left_row(row + i).to(self.sums.dtype) + word for i in range(height)]

    def copy_left(self, first: Reg, length: Reg, destination: Pointer, stride: int) -> None:
        """Bring a slab of each row together, run by run."""
        fn, (*outer, run), done = self._fn, self._tiling.depth, Variable(self._fn.index(0))
        with fn.repeat_while(lambda: done.value < length):
            place, within = done.value, (first + done.value) % run.size
            (offset,) = located([within], outer, (first + place) // run.size)
            count = fn.min(run.size - within, length - place)
            with fn.loop(0, self.rows) as i:
                ends = [destination + (i * stride + place), self.left_row(i) + offset]
                fn.call("llvm.memcpy.p0.p0.i64", [*ends, count * destination.dtype.itemsize, fn.constant(0, bool_)])
            done.value = place + count

    def row_tiles(self, heights: Sequence[int]) -> Iterator[tuple[Reg, int]]:
        """Loop over the rows in the tallest tiles that fit, giving the first row and the height of each. The body of
        the Python `for` is emitted once for each height."""
        done = self._fn.index(0)
        for height in heights:
            stop = self.rows - (self.rows - done) % height
            with self._fn.loop(done, stop, height) as row:
                yield row, height
            done = stop

    def tiles(self, upcoming: Pointer, count: Reg) -> Iterator[tuple[Reg, int]]:
        """The same, while `count` upcoming elements are prefetched."""
        per_row = count * upcoming.dtype.itemsize // self.rows
        for row, height in self.row_tiles(HEIGHTS):
            if height == HEIGHTS[0]:  # a few rows finish too soon for it to help
                with self._fn.loop(row * per_row, (row + height) * per_row, CACHE_LINE) as byte:
                    (upcoming.to(uint8) + byte).prefetch(level=2)
            yield row, height

    def finish(self) -> None:
        epilogue = self._tiling.epilogue
        if self._numbers is None:
            epilogue(self.sums, self.stride, self._result_row, self.rows, self.first_column, self.columns)
            return
        with self._fn.loop(0, self.rows) as i:
            epilogue(self.sums + i * self.stride, self.stride, self._numbers[i], 1, self.first_column, self.columns)


def blocks_of_task(fn: Function, tiling: Tiling, experts: Experts | None, task: Reg) -> Iterator[tuple[Block, Index]]:
    """A loop that gives each float32 block of a task, and the matrix that it meets, and then finishes the block.

    With experts, a task takes some columns of all the rows that meet one matrix. If there are fewer rows than matrices,
    there are tasks for each row instead, and those of an expert's first row do its work.
    """
    if experts is None:
        block = Block.of_task(fn, tiling, task, float32)
        yield block, 0
        block.finish()
        return
    rows, across = count_of(fn, tiling.rows), ceil_divide(tiling.columns, tiling.block_columns)
    slot, first_column = task // across, task % across * tiling.block_columns
    columns, numbers = fn.min(tiling.block_columns, tiling.columns - first_column), fn.scratch(int64, MOST_BLOCK_ROWS)

    def expert_of(row: Reg) -> Reg:
        return fn.min(fn.max(experts.numbers[experts.offset + row], 0), experts.count - 1)

    is_by_rows, row = rows < experts.count, Variable(fn.index(0))
    expert = fn.select(is_by_rows, expert_of(slot), slot)
    with fn.loop(0, fn.select(is_by_rows, slot, 0)) as earlier:
        row.value = fn.select(expert_of(earlier).equals(expert), rows, row.value)
    with fn.repeat_while(lambda: row.value < rows):
        found = Variable(fn.index(0))
        with fn.repeat_while(lambda: (row.value < rows) & (found.value < tiling.block_rows)):
            numbers[found.value] = row.value
            found.value += expert_of(row.value).equals(expert).cast("zext", int64)
            row.value += 1
        with fn.when(found.value > 0):
            extent = Extent(fn.index(0), fn.index(0), first_column, found.value, columns)
            block = Block(fn, tiling, extent, float32, numbers)
            yield block, expert
            block.finish()
