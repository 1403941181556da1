"""The two matmuls of a block of scores. The attention kernels are written against `Tiles`, which says how the threads
of a workgroup share a block.

A block's rows are what the workgroup computes results for, and its columns are what it loops over. In the portable
tiles, heads of any width are taken in slabs of 32 elements.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from secant.backends.gpu.builder import VECTOR, Array, Builder, Index, Value, Variable
from secant.backends.gpu.kernels.attention.scores import Line, Lines, exact_exp
from secant.backends.gpu.target import MOST_ITERATIONS, Target
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide

SLAB = 32
SIDE = SLAB // VECTOR  # threads along each side of the portable tiles
PITCH = SIDE + 1  # vectors in a line of shared memory. The spare one avoids bank conflicts
MOST_SLABS = 4  # of a result that one workgroup keeps in registers. For a wider head, several repeat the scores
GPU_GROUPS, SOFTWARE_GROUPS = 256, 4  # workgroups that a device runs at once

Grid: TypeAlias = Sequence[Sequence[Value]]  # for each of a thread's rows, a number for each of its columns
Sums: TypeAlias = Sequence[Sequence[Variable]]  # for each of a thread's rows, its vectors of a result
Operand = TypeVar("Operand")


class Tiles(ABC, Generic[Operand]):
    """All the threads of a workgroup call each method."""

    rows: list[Value]  # this thread's, in the block
    columns: list[Value]
    is_first: Value  # of the threads that share its rows
    exp = staticmethod(exact_exp)

    @abstractmethod
    def hold(self, rows: Lines) -> Operand:
        """An operand that serves every block."""

    @abstractmethod
    def fetch(self, *columns: Lines) -> list[Operand]:
        """All the operands of one block."""

    @abstractmethod
    def dots(self, rows: Operand, columns: Operand) -> Grid:
        """Of each row with each column."""

    @abstractmethod
    def across_rows(self, name: str, own: Sequence[Value]) -> list[Value]:
        """For each of the thread's rows, the values of all the threads that share it, combined by a primitive."""

    @abstractmethod
    def zeros(self, slabs: range) -> Sums:
        """For so many slabs of a result."""

    @abstractmethod
    def accumulate(self, sums: Sums, weights: Grid, columns: Operand, count: Value, chunk: Value) -> None:
        """sums += weights @ columns, of which only the first `count` can be real."""

    @abstractmethod
    def store(self, out: Line, chunk: Value, vectors: Sequence[Value]) -> None:
        """One row of sums."""


@dataclass(frozen=True)
class Block:
    """The shape of a block, and its tiles."""

    rows: int
    columns: int
    threads: int
    shortest_part: int  # of the columns, where they are shared out to occupy more workgroups
    tiles: Callable[[Builder, DType], Tiles[Any]]
    holds_two_results: bool = True  # in its registers: the gradients of keys and of values


class Tiling(NamedTuple):
    """How the work is divided among workgroups."""

    parts: int  # of the columns. Another dispatch combines their results
    heads: int
    blocks: int  # of rows
    chunks: int  # of the result's width

    @classmethod
    def of(
        cls, target: Target, block: Block, heads: int, rows: int, columns: int, dot_width: int, result_width: int
    ) -> Self:
        blocks, chunks = ceil_divide(rows, block.rows), ceil_divide(result_width, SLAB * MOST_SLABS) or 1
        iterations = ceil_divide(columns, block.columns) * (dot_width // 3 + (MOST_SLABS + 1) * SLAB)
        at_once = SOFTWARE_GROUPS if target.is_software else GPU_GROUPS
        useful = min(at_once // (heads * blocks * chunks), columns // block.shortest_part)
        return cls(max(ceil_divide(iterations, MOST_ITERATIONS), useful, 1), heads, blocks, chunks)


def slabs_for(width: int) -> range:
    """As a range, which is compiled in where an int would be a uniform."""
    return range(min(ceil_divide(width, SLAB), MOST_SLABS))


def combined(name: str, values: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(values[0].fn.apply, name), values)


class _PortableTiles(Tiles[list[Line]]):
    """Threads form a square. An operand is the lines that a thread reads, four columns of each slab."""

    def __init__(self, fn: Builder, dtype: DType) -> None:
        self.fn, self.dtype = fn, dtype
        self.down, self.across = fn.thread // SIDE % SIDE, fn.thread % SIDE

    def hold(self, rows: Lines) -> list[Line]:
        return list(map(rows, self.rows))

    def zeros(self, slabs: range) -> Sums:
        return [[Variable(self.fn.constant(0, self.dtype, VECTOR)) for _ in slabs] for _ in self.rows]

    def _result_column(self, chunk: Value, slab: int) -> Value:
        return (chunk * MOST_SLABS + slab) * SLAB + self.across * VECTOR

    def _lanewise(self, name: str, vectors: Sequence[Value]) -> list[Value]:
        return [combined(name, lane) for lane in zip(*(vector.split() for vector in vectors))]


class SquareTiles(_PortableTiles):
    """Each thread has 4 × 4 of 32 × 32 scores, and the operands go through shared memory."""

    def __init__(self, fn: Builder, dtype: DType) -> None:
        super().__init__(fn, dtype)
        self.rows = [self.down + i * SIDE for i in range(VECTOR)]  # also the lines that the thread fetches
        self.columns, self.is_first = [self.across + j * SIDE for j in range(VECTOR)], self.across.equals(0)
        self._left, self._right, self._weights = (fn.shared(dtype, SLAB * PITCH, VECTOR) for _ in range(3))

    def fetch(self, *columns: Lines) -> list[list[Line]]:
        return list(map(self.hold, columns))

    def _fill(self, slab: Array, lines: Sequence[Line], first: Index) -> None:
        for row, line in zip(self.rows, lines):
            slab[row * PITCH + self.across] = line.load(first + self.across * VECTOR, self.dtype)

    def dots(self, rows: list[Line], columns: list[Line]) -> Grid:
        fn, width = self.fn, rows[0].width
        totals = [[Variable(fn.constant(0, self.dtype)) for _ in self.columns] for _ in self.rows]
        with fn.loop(0, width, SLAB) as first:
            fn.barrier()
            self._fill(self._left, rows, first)
            self._fill(self._right, columns, first)
            fn.barrier()
            with fn.loop(0, (fn.min(width - first, SLAB) + (VECTOR - 1)) // VECTOR) as k:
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
        self.fn.barrier()
        self._weights[self.down * PITCH + self.across] = self.fn.vector(own)
        self.fn.barrier()
        return self._lanewise(name, [self._weights[self.down * PITCH + other] for other in range(SIDE)])

    def accumulate(self, sums: Sums, weights: Grid, columns: list[Line], count: Value, chunk: Value) -> None:
        fn, by_slab = self.fn, list(zip(*sums))
        for first in range(0, len(by_slab), 2):
            pair = list(zip((self._left, self._right), by_slab[first:]))
            fn.barrier()
            for j, column in enumerate(self.columns if not first else ()):
                self._weights[column * PITCH + self.down] = fn.vector([line[j] for line in weights])
            for number, (slab, _) in enumerate(pair, first):
                self._fill(slab, columns, (chunk * MOST_SLABS + number) * SLAB)
            fn.barrier()
            with fn.loop(0, fn.min(count, SLAB)) as k:
                for slab, totals in pair:
                    _add_outer(totals, self._weights[k * PITCH + self.down], slab[k * PITCH + self.across])

    def store(self, out: Line, chunk: Value, vectors: Sequence[Value]) -> None:
        for slab, four in enumerate(vectors):
            out.store(self._result_column(chunk, slab), four)


class DecodingTiles(_PortableTiles):
    """4 × 64 scores, with a column for each thread. Eight threads read a key or a value straight from device memory,
    and only their partial sums go through shared memory."""

    def __init__(self, fn: Builder, dtype: DType) -> None:
        super().__init__(fn, dtype)
        self.rows, self.columns, self.is_first = list(map(fn.index, range(VECTOR))), [fn.thread], fn.thread.equals(0)
        self._read = [self.down + j * SIDE for j in range(SIDE)]  # the columns whose lines the thread reads
        self._memory = fn.shared(dtype, SIDE * SIDE * PITCH, VECTOR)

    def fetch(self, *columns: Lines) -> list[list[Line]]:
        return [list(map(lines, self._read)) for lines in columns]

    def _shared_down(self, own: Value) -> list[Value]:
        """The vectors of the threads that have this one's place across."""
        self.fn.barrier()
        self._memory[self.fn.thread] = own
        self.fn.barrier()
        return [self._memory[self.across + i * SIDE] for i in range(SIDE)]

    def dots(self, rows: list[Line], columns: list[Line]) -> Grid:
        fn = self.fn
        totals = [Variable(fn.constant(0, self.dtype, VECTOR)) for _ in columns]  # a lane for each row
        with fn.loop(self.across * VECTOR, rows[0].width, SLAB) as first:
            lefts = [fn.vector(lanes) for lanes in zip(*(row.load(first, self.dtype).split() for row in rows))]
            for total, column in zip(totals, columns):
                for left, x in zip(lefts, column.load(first, self.dtype).split()):
                    total.value = total.value.plus_product(left, x.splat())
        fn.barrier()
        for number, total in zip(self._read, totals):
            self._memory[number * PITCH + self.across] = total.value
        fn.barrier()
        return [[dot] for dot in self._lanewise("add", [self._memory[fn.thread * PITCH + i] for i in range(SIDE)])]

    def across_rows(self, name: str, own: Sequence[Value]) -> list[Value]:
        fn, second = self.fn, SIDE * SIDE + self.down * SIDE
        self._memory[second + self.across] = fn.vector(self._lanewise(name, self._shared_down(fn.vector(own))))
        fn.barrier()
        return self._lanewise(name, [self._memory[second + i] for i in range(SIDE)])

    def accumulate(self, sums: Sums, weights: Grid, columns: list[Line], count: Value, chunk: Value) -> None:
        self.fn.barrier()
        self._memory[self.fn.thread] = self.fn.vector([weight for (weight,) in weights])
        self.fn.barrier()
        for slab, totals in enumerate(zip(*sums)):
            for column, line in zip(self._read, columns):
                _add_outer(totals, self._memory[column], line.load(self._result_column(chunk, slab), self.dtype))

    def store(self, out: Line, chunk: Value, vectors: Sequence[Value]) -> None:
        out = out._replace(is_real=out.is_real & self.down.equals(0))
        for slab, four in enumerate(vectors):
            first, *others = self._shared_down(four)
            out.store(self._result_column(chunk, slab), sum(others, first))


def _add_outer(totals: Sequence[Variable], weights: Value, four: Value) -> None:
    for total, weight in zip(totals, weights.split()):
        total.value = total.value.plus_product(weight.splat(), four)


SQUARE = Block(SLAB, SLAB, SIDE * SIDE, 256, SquareTiles)
DECODING = Block(VECTOR, SIDE * SIDE, SIDE * SIDE, 64, DecodingTiles)
