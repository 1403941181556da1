"""Transforms of lines that fit in scratch memory.

    for a vector's worth of lines:  read them in digit-reversed order;  run the passes;  write them

A longer one is a matrix. Its columns are transformed, twiddled and written as rows, and then the columns of that
are transformed (Bailey, "FFTs in external or hierarchical memory", 1990).
"""

from collections.abc import Callable
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, first_lanes, task_range
from secant.backends.cpu.kernels.fft import real
from secant.backends.cpu.kernels.fft.butterflies import SPARE_ELEMENTS
from secant.backends.cpu.kernels.fft.numbers import Complex, Line, lanes_for, root_of
from secant.backends.cpu.kernels.fft.tables import LONGEST_LINE
from secant.backends.cpu.kernels.packing import QUAD, transposed_in_quads, transposed_quads
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import real_part
from secant.base.sizes import ceil_divide

ROWS_AHEAD = 8  # the CPU's own prefetching does not follow a column


class Lines(NamedTuple):
    """The rows or the columns of a stack of matrices. Strides count numbers, of which a complex element has two."""

    elements: Dense
    matrix_stride: Index
    row_stride: Index
    are_rows: bool
    are_complex: bool = True


class Transform(NamedTuple):
    source: Lines
    out: Lines
    matrices: Index
    lines: Index  # of a matrix
    length: Index
    task_groups: Index
    passes: Routine
    order: Memory
    scale: Memory
    is_inverse: Index
    halved: str = ""  # "from_real" or "to_real" if the line stands for a real signal of twice its length
    roots: Memory = None  # of that signal's length, or for the first of two steps `lane_roots`
    two_level_roots: Memory | None = None  # for that step


def transform_kernel(fn: Function, job: Transform, task: Reg) -> None:
    dtype = job.scale.dtype
    lanes = lanes_for(fn.module.target, dtype)
    memory, spare = (fn.scratch(dtype, 2 * lanes * count) for count in (LONGEST_LINE + 1, SPARE_ELEMENTS))
    line, groups = Line.at(memory, lanes, job.is_inverse), ceil_divide(job.lines, lanes)
    with fn.loop(*task_range(fn, task, job.task_groups, job.matrices * groups)) as item:
        first = item % groups * lanes
        source, out = (_Group(x, item // groups, first, job.lines - first, lanes) for x in (job.source, job.out))
        source.read(job.length + int(job.halved == "to_real"), lambda i, value: line.store(job.order[i], value))
        if job.halved == "to_real":
            line.store(0, real.from_end_bins(line.load(0), line.load(job.length)))
            _mirror(fn, job, line, job.order.__getitem__)
        job.passes(memory, spare)
        if job.halved == "from_real":
            for place, end in zip((0, job.length), real.end_bins(line.load(0))):
                line.store(place, end)
            _mirror(fn, job, line, lambda k: k)
        scale, zero = job.scale[0].splat(lanes), fn.constant(0, dtype, lanes)

        def result(k: Reg) -> Complex:
            if job.two_level_roots is None:
                return Complex(zero, zero).plus_scaled(line.load(k), scale)  # which turns -0 into 0
            # The inverse's twiddle factors are the same ones, while the parts are swapped.
            root = root_of(job.two_level_roots, k * first, dtype, lanes) * Line.at(job.roots, lanes).load(k)
            Line.at(memory, lanes).store(k, Line.at(memory, lanes).load(k) * root)
            return line.load(k)

        out.write(job.length + int(job.halved == "from_real"), result)


def _mirror(fn: Function, job: Transform, line: Line, place_of: Callable[[Reg], Reg]) -> None:
    with fn.loop(1, (job.length >> 1) + 1) as k:
        low, high, root = place_of(k), place_of(job.length - k), Complex.read(job.roots, k, line.lanes)
        found = real.mirrored_bins(line.load(low), line.load(high), root, job.halved == "to_real")
        for place, bins in zip((low, high), found):
            line.store(place, bins)


class _Group:
    """The lines from `first` on, one in each lane. Only `count` of them exist."""

    def __init__(self, lines: Lines, matrix: Reg, first: Reg, count: Reg, lanes: int) -> None:
        self.fn, self.lines, self.count, self.lanes = matrix.fn, lines, count, lanes
        self.parts, start = 1 + lines.are_complex, lines.elements.start
        self.start = start.to(real_part(start.dtype)) + matrix * lines.matrix_stride
        self.start += first * (lines.row_stride if lines.are_rows else self.parts)

    def _rows(self) -> list[Pointer]:
        """The missing ones repeat the last."""
        return [self.start + self.fn.min(i, self.count - 1) * self.lines.row_stride for i in range(self.lanes)]

    def _down_columns(self, length: Index, visit: Callable[[Reg, Pointer, Reg | None], None], writes: bool) -> None:
        fn, numbers, stride = self.fn, self.parts * self.lanes, self.lines.row_stride
        with fn.when(self.count >= self.lanes), fn.loop(0, length) as i:
            (self.start + ((i + ROWS_AHEAD) * stride + (numbers - 1))).prefetch(level=1, write=writes)
            visit(i, self.start + i * stride, None)
        with fn.when(self.count < self.lanes), fn.loop(0, length) as i:
            visit(i, self.start + i * stride, first_lanes(fn, self.parts * self.count, numbers).mask)

    def read(self, length: Index, take: Callable[[Reg, Complex], None]) -> None:
        fn, parts, zero = self.fn, self.parts, self.fn.constant(0, self.start.dtype, self.lanes)

        def take_columns(i: Reg, place: Pointer, mask: Reg | None) -> None:
            numbers = place.load(parts * self.lanes, mask)
            take(i, Complex.from_pairs(numbers) if parts == 2 else Complex(numbers, zero))

        if not self.lines.are_rows:
            return self._down_columns(length, take_columns, writes=False)
        rows, together = self._rows(), QUAD // parts
        with fn.loop(0, whole := length & -together, together) as i:
            numbers = transposed_quads([row + i * parts for row in rows])
            for j in range(together):
                take(i + j, Complex(numbers[j * parts], numbers[j * parts + 1] if parts == 2 else zero))
        with fn.loop(whole, length) as i:
            found = [zero, zero]
            for part in range(parts):
                for lane, row in enumerate(rows):
                    found[part] = found[part].with_lane(lane, row[i * parts + part])
            take(i, Complex(*found))

    def write(self, length: Index, give: Callable[[Reg], Complex]) -> None:
        if not self.lines.are_rows:
            return self._down_columns(length, lambda i, place, mask: place.store(give(i).pairs(), mask), writes=True)
        fn, rows = self.fn, list(enumerate(self._rows()))[::-1]  # so the last row overwrites its repeats
        with fn.loop(0, whole := length & -2, 2) as i:
            low, high = give(i), give(i + 1)
            quads = transposed_in_quads(low.real, low.imag, high.real, high.imag)
            for lane, row in rows:
                (row + 2 * i).store(quads[lane % QUAD].shuffle(range(lane & -QUAD, (lane & -QUAD) + QUAD)))
        with fn.when(whole < length):
            pairs = give(whole).pairs()
            for lane, row in rows:
                (row + 2 * whole).store(pairs.shuffle([2 * lane, 2 * lane + 1]))
