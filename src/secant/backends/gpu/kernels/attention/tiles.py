"""The two matmuls of a block of scores, through shared memory. Each thread has 4 × 4 of the block's 32 × 32.

A block's rows are what the workgroup computes results for, and its columns are what it loops over. Heads of any width
go through shared memory in slabs of 32 elements.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

from secant.backends.gpu.builder import VECTOR, Array, Builder, Index, Value, Variable
from secant.backends.gpu.kernels.attention.scores import Line
from secant.backends.gpu.target import MOST_ITERATIONS, Target
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide

BLOCK = 32
SIDE = BLOCK // VECTOR  # threads along each side of a block
TILE_THREADS = SIDE * SIDE
PITCH = SIDE + 1  # vectors in a line of shared memory. The spare one avoids bank conflicts
MOST_SLABS = 4  # of a result that one workgroup keeps in registers. For a wider head, several repeat the scores
GPU_GROUPS, SOFTWARE_GROUPS = 256, 4  # workgroups that a device runs at once
SHORTEST_PART = 256  # columns

Block: TypeAlias = Sequence[Sequence[Value]]  # a thread's 4 × 4


class Tiling(NamedTuple):
    """How the work is divided among workgroups."""

    parts: int  # of the columns. Another dispatch combines their results
    heads: int
    blocks: int  # of rows
    chunks: int  # of the result's width

    @classmethod
    def of(cls, target: Target, heads: int, rows: int, columns: int, dot_width: int, result_width: int) -> Self:
        blocks, chunks = ceil_divide(rows, BLOCK), ceil_divide(result_width, BLOCK * MOST_SLABS) or 1
        iterations = ceil_divide(columns, BLOCK) * (dot_width // 3 + (MOST_SLABS + 1) * BLOCK)
        at_once = SOFTWARE_GROUPS if target.is_software else GPU_GROUPS
        useful = min(at_once // (heads * blocks * chunks), columns // SHORTEST_PART)
        return cls(max(ceil_divide(iterations, MOST_ITERATIONS), useful, 1), heads, blocks, chunks)


def slabs_for(width: int) -> range:
    """As a range, which is compiled in where an int would be a uniform."""
    return range(min(ceil_divide(width, BLOCK), MOST_SLABS))


class Tiles:
    def __init__(self, fn: Builder, dtype: DType) -> None:
        self.fn, self.dtype = fn, dtype
        self.down, self.across = fn.thread // SIDE % SIDE, fn.thread % SIDE
        self.rows = [self.down + i * SIDE for i in range(VECTOR)]  # also the lines that the thread fetches
        self.columns = [self.across + j * SIDE for j in range(VECTOR)]
        self._left, self._right, self._weights = (fn.shared(dtype, BLOCK * PITCH, VECTOR) for _ in range(3))

    def _fetch(self, slab: Array, lines: Sequence[Line], first: Index) -> None:
        for row, line in zip(self.rows, lines):
            slab[row * PITCH + self.across] = line.load(first + self.across * VECTOR, self.dtype)

    def dots(self, rows: Sequence[Line], columns: Sequence[Line]) -> Block:
        """Of each row with each column. Both are given as the lines that this thread fetches."""
        fn, width = self.fn, rows[0].width
        totals = [[Variable(fn.constant(0, self.dtype)) for _ in self.columns] for _ in self.rows]
        with fn.loop(0, width, BLOCK) as first:
            fn.barrier()
            self._fetch(self._left, rows, first)
            self._fetch(self._right, columns, first)
            fn.barrier()
            with fn.loop(0, (fn.min(width - first, BLOCK) + (VECTOR - 1)) // VECTOR) as k:
                lefts = [self._left[row * PITCH + k].split() for row in self.rows]
                rights = [self._right[column * PITCH + k].split() for column in self.columns]
                for left, line in zip(lefts, totals):
                    for right, total in zip(rights, line):
                        dot = total.value
                        for pair in zip(left, right):
                            dot = dot.plus_product(*pair)
                        total.value = dot
        return [[total.value for total in line] for line in totals]

    def across_rows(self, name: str, own: Sequence[Value]) -> list[Value]:
        """For each of the thread's rows, the values of all the threads that share it, combined by a primitive."""
        fn = self.fn
        fn.barrier()
        self._weights[self.down * PITCH + self.across] = fn.vector(own)
        fn.barrier()
        totals = self._weights[self.down * PITCH].split()
        for other in range(1, SIDE):
            totals = [fn.apply(name, *pair) for pair in zip(totals, self._weights[self.down * PITCH + other].split())]
        return totals

    def zeros(self, slabs: range) -> list[list[Variable]]:
        """For each slab of a result and each of the thread's rows, its four columns."""
        return [[Variable(self.fn.constant(0, self.dtype, VECTOR)) for _ in self.rows] for _ in slabs]

    def result_column(self, chunk: Value, slab: int) -> Value:
        return (chunk * MOST_SLABS + slab) * BLOCK + self.across * VECTOR

    def accumulate(
        self, totals: Sequence[Sequence[Variable]], weights: Block, columns: Sequence[Line], count: Value, chunk: Value
    ) -> None:
        """totals += weights @ columns, of which only the first `count` can be real."""
        fn = self.fn
        for first in range(0, len(totals), 2):
            pair = list(zip((self._left, self._right), totals[first:]))
            fn.barrier()
            for j, column in enumerate(self.columns if not first else ()):
                self._weights[column * PITCH + self.down] = fn.vector([line[j] for line in weights])
            for number, (slab, _) in enumerate(pair, first):
                self._fetch(slab, columns, (chunk * MOST_SLABS + number) * BLOCK)
            fn.barrier()
            with fn.loop(0, fn.min(count, BLOCK)) as k:
                factors = [weight.splat() for weight in self._weights[k * PITCH + self.down].split()]
                for slab, variables in pair:
                    four = slab[k * PITCH + self.across]
                    for factor, total in zip(factors, variables):
                        total.value = total.value.plus_product(factor, four)
