"""What the GEMMs of narrow dtypes share: a task's block of the result, and the tiles of rows inside it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, located
from secant.backends.cpu.kernels.blocks import BLOCK_BYTES, MOST_BLOCK_ROWS, extent_of
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import DType, bool_, int64, uint8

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


class Block:
    """One task's part of the result, summed in scratch memory from zero."""

    def __init__(self, fn: Function, tiling: Tiling, task: Reg, dtype: DType) -> None:
        self._fn, self._tiling, self.stride = fn, tiling, tiling.block_columns
        all_rows = count_of(fn, tiling.rows)
        extent = extent_of(fn, task, (all_rows, tiling.columns), (tiling.block_rows, tiling.block_columns))
        self.matrix, first_row, self.first_column, self.rows, self.columns = extent
        self.sums = fn.scratch(dtype, BLOCK_BYTES // dtype.itemsize)
        self._result_row, self._row_offsets = self.matrix * all_rows + first_row, fn.scratch(int64, MOST_BLOCK_ROWS)
        start = located([tiling.offset], tiling.batch, self.matrix)
        with fn.loop(0, self.rows) as i:
            (self._row_offsets[i],) = located(start, tiling.rows, first_row + i)
            with fn.loop(0, self.columns, tiling.tile.columns) as column:
                (self.sums + (i * self.stride + column)).store(fn.constant(0, dtype, tiling.tile.columns))

    def _left_row(self, row: Index) -> Pointer:
        return self._tiling.left + self._row_offsets[row]

    def left_from(self, word: Index) -> Callable[[Reg, int], list[Pointer]]:
        """The left operand in place, as words of the sums' dtype: so many rows, from this one on."""
        return lambda row, height: [self._left_row(row + i).to(self.sums.dtype) + word for i in range(height)]

    def copy_left(self, first: Reg, length: Reg, destination: Pointer, stride: int) -> None:
        """Bring a slab of each row together, run by run."""
        fn, (*outer, run), done = self._fn, self._tiling.depth, Variable(self._fn.index(0))
        with fn.repeat_while(lambda: done.value < length):
            place, within = done.value, (first + done.value) % run.size
            (offset,) = located([within], outer, (first + place) // run.size)
            count = fn.min(run.size - within, length - place)
            with fn.loop(0, self.rows) as i:
                ends = [destination + (i * stride + place), self._left_row(i) + offset]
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
        self._tiling.epilogue(self.sums, self.stride, self._result_row, self.rows, self.first_column, self.columns)
