"""The ways of a GEMM's operands into shared memory, a slab of 128 bytes of K at a time.

An operand that lies in aligned chunks is copied by `cp.async`, several slabs ahead. Any other goes through registers,
one slab ahead, where it is also transposed, widened, dequantized or split.
"""

import enum
from collections.abc import Iterator, Sequence

from secant.backends.cuda.kernels.precisions import Precision, packed
from secant.backends.cuda.kernels.shared_memory import CHUNK_BYTES, LINE_BYTES, LINE_CHUNKS, SharedMatrix, start_copy
from secant.backends.gpu.builder import VECTOR, Value
from secant.backends.gpu.kernels.gemm import Gemm, Problem
from secant.backends.gpu.kernels.nest import LEFT, RIGHT, Position, all_of


class Way(enum.Enum):
    COPIED = enum.auto()
    COPIED_TRANSPOSED = enum.auto()
    THROUGH_REGISTERS = enum.auto()


def way_of(gemm: Gemm, operand: int, precision: Precision) -> Way:
    dtype = precision.left if operand == LEFT else precision.right
    if gemm.nest.views[operand].dtype != dtype or (operand == RIGHT and precision.is_split):
        return Way.THROUGH_REGISTERS
    is_across, is_along = gemm.has_vectors(operand, CHUNK_BYTES // dtype.itemsize)
    if is_across and dtype.itemsize == 2:
        return Way.COPIED_TRANSPOSED
    return Way.COPIED if is_along else Way.THROUGH_REGISTERS


Fetched = dict[tuple[int, int], tuple[Value, Value]]  # (line, k) of a thread's own -> the number, and if it is real


class Slabs:
    """A ring of one operand's slabs. Eight neighbouring threads fill a line of a slab."""

    def __init__(
        self, x: Problem, operand: int, precision: Precision, way: Way, extent: int, batch: Value, first: Value
    ) -> None:
        """A slab has `extent` rows or columns, from `first` on. Its memory comes later, from `place`."""
        self.fn = fn = batch.fn
        self.nest, self.operand, self.precision, self.way, self.extent = x.nest, operand, precision, way, extent
        self.side, self.dtype = (x.left, precision.left) if operand == LEFT else (x.right, precision.right)
        self.tracked = [operand, *(x.nest.form.coordinates if operand == LEFT else ())]
        self.is_split = precision.is_split and operand == RIGHT  # the left one is split when it leaves shared memory
        self.nbytes = extent * LINE_BYTES * (1 + self.is_split)
        self.per_chunk, self.per_line = CHUNK_BYTES // self.dtype.itemsize, LINE_BYTES // self.dtype.itemsize
        self.chunk, octet, octets = fn.thread % LINE_CHUNKS, fn.thread // LINE_CHUNKS, fn.kernel.threads // LINE_CHUNKS

        if way is Way.COPIED_TRANSPOSED:
            self.first_line, self.lines = octet, range(0, self.per_line, octets)
            outers, run = [self.chunk * self.per_chunk + i for i in range(0, extent, self.per_line)], self.per_chunk
        else:
            self.first_line, self.lines = octet, range(0, extent, octets)
            if not self.side.is_k_contiguous:  # its lines are neighbours in memory
                self.first_line, self.lines = octet * len(self.lines), range(len(self.lines))
            if len(self.lines) % VECTOR:
                self.side = self.side._replace(has_outer_vectors=False)
            run = VECTOR if way is Way.THROUGH_REGISTERS and self.side.has_outer_vectors else 1
            outers = [self.first_line + line for line in self.lines[::run]]
        in_batch = Position.of(self.side.batch, batch)
        self.starts = []  # past the edge a slab repeats the last elements, whose results are never stored
        for outer in outers:
            position = in_batch.then(Position.of(self.side.outer, fn.min(first + outer, self.side.size - run)))
            self.starts.append([position.offset(fn, own, x.nest.offsets[own]) for own in self.tracked])

    def place(self, address: Value, count: int) -> None:
        self.address, self.count = address, count

    def __getitem__(self, number: Value) -> SharedMatrix:
        address, is_transposed = self.address + number % self.count * self.nbytes, self.way is Way.COPIED_TRANSPOSED
        lines = self.per_line if is_transposed else self.extent
        return SharedMatrix(address, lines, is_transposed, self.nbytes // 2 * self.is_split)

    def _elements(self, ks: Sequence[Value], stop: Value) -> Iterator[tuple[int, int, Value, Value]]:
        """For each of the thread's starts and each k: their numbers, an offset that can be read, and whether that is
        the element's. It is not in the padding or beyond `stop`."""
        for j, k in enumerate(ks):
            position = Position.of(self.side.k, k)
            moves = [position.offset(self.fn, operand, 0) for operand in self.tracked]
            for i, starts in enumerate(self.starts):
                offset, *coordinates = (first + move for first, move in zip(starts, moves))
                is_real = all_of([k < stop, *(at < limit for at, limit in zip(coordinates, self.nest.limits))])
                yield i, j, self.fn.select(is_real, offset, 0), is_real

    def start_copies(self, number: Value, first: Value, stop: Value) -> None:
        matrix, start, buffer = self[number], first + number * self.per_line, self.nest.buffers[self.operand]
        assert buffer
        ks = [start + self.chunk * self.per_chunk]
        if matrix.is_transposed:
            ks = [start + self.first_line + line for line in self.lines]
        for i, j, offset, is_real in self._elements(ks, stop):
            line, panel = (j, i) if matrix.is_transposed else (i, 0)
            address = matrix.at(self.first_line, self.chunk, self.lines[line], panel * LINE_CHUNKS)
            start_copy(address, self.fn.address(buffer, offset), is_real)

    def fetch(self, number: Value, first: Value, stop: Value) -> Fetched:
        """It only starts the loads. `stash` needs their results."""
        side, start = self.side, first + number * self.per_line + self.chunk * self.per_chunk
        lanes, fetched = VECTOR if side.has_outer_vectors or side.has_k_vectors else 1, {}
        ks = [start + k for k in range(0, self.per_chunk, VECTOR if side.has_k_vectors else 1)]
        for i, j, offset, is_real in self._elements(ks, stop):
            for lane, x in enumerate(self.nest.load(self.operand, offset, lanes)):
                fetched[(i, j * lanes + lane) if side.has_k_vectors else (i * lanes + lane, j)] = x, is_real
        return fetched

    def stash(self, number: Value, fetched: Fetched) -> None:
        for i, line in enumerate(self.lines):
            numbers = [self.fn.select(is_real, x, 0) for x, is_real in (fetched[i, k] for k in range(self.per_chunk))]
            words = packed(numbers, self.dtype)
            parts = self.precision.right_parts(words) if self.is_split else [words]
            self[number].store(parts, self.first_line, self.chunk, line)
