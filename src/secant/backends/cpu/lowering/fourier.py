"""Fourier transforms as launches."""

import math
from typing import Any

import numpy as np

from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.fft import butterflies, chirp, real, tables
from secant.backends.cpu.kernels.fft.lines import Lines, Transform, transform_kernel
from secant.backends.cpu.kernels.fft.numbers import lanes_for
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.data import around
from secant.backends.cpu.runtime.launch import Callee, Launch
from secant.base.dtypes import COMPLEX, DType, complex_of, float64, int64, real_part
from secant.base.sizes import Size, ceil_divide, hint, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels
from secant.core.value import ArrayType

TASK_POINTS = 1 << 14


@kernels.register(("cpu", "fft"))
@kernels.register(("cpu", "ifft"))
@kernels.register(("cpu", "rfft"))
@kernels.register(("cpu", "irfft"))
def lower_on_host(lowering: Lowering, group: Group, x: View, axis: int, **params: Any) -> None:
    """What the rules have left. A dynamic length is transformed by the eager op, which has the tables for it."""
    assert group.anchor is not None
    is_dynamic = not isinstance(params.get("length", x.shape[axis]), int)
    lowering.on_host(group.anchor, "cpu" if is_dynamic else "reference")


@kernels.register(("cpu", "fourier_transform"))
def lower_transform(
    lowering: Lowering, group: Group, x: View, axis: int, steps: tuple[int, ...], halved: str, **params: Any
) -> None:
    job, result = _Job(lowering, real_part(x.dtype), **params), lowering.result(group)
    (outer, _, inner), length = around(x.shape, axis), math.prod(steps)
    x, out = (lowering.reshaped(view, around(view.shape, axis)) for view in (x, result))
    if len(steps) == 1 and not halved and hint(inner) >= job.lanes:
        source = x if same(x.strides[2], 1) else lowering.copied(x)
        columns, found_columns = (_lines(view, view.strides[0], view.strides[1], False) for view in (source, out))
        job.launch(columns, found_columns, outer, inner, length, job.scale)
        return
    x, out = x.transposed((0, 2, 1)), out.transposed((0, 2, 1))
    rows = out if out.is_dense else View.new(out.type)
    source, found = (lowering.reshaped(view, (outer * inner, view.shape[2])) for view in (x, rows))
    job.rows(source if same(source.strides[1], 1) else lowering.copied(source), found, steps, halved)
    if rows is not out:
        lowering.copy(rows, out)


@kernels.register(("cpu", "chirp"))
def lower_chirp(lowering: Lowering, group: Group, x: View, length: int, size: int) -> None:
    roots = _table(lowering, tables.two_level_roots(2 * length), float64)
    job = chirp.Chirp(lowering.result(group).buffer, length, size, roots)
    launch = Launch(chirp.chirp_kernel, job, ceil_divide(size, chirp.TASK_TAPS), [job.out])
    launch.is_pure = size <= tables.LONGEST_LINE  # or else it would be hoisted, and each length's program would hold it
    lowering.steps.append(launch)


def _table(lowering: Lowering, numbers: Any, dtype: DType) -> Buffer:
    """Complex numbers become pairs of real ones."""
    array = np.ravel(numbers)
    array = (array.view(float64) if array.dtype in COMPLEX else array).astype(dtype)
    lowering.constants[buffer := Buffer(dtype, array.size)] = array
    return buffer


def _lines(view: View, matrix_stride: Size, row_stride: Size, are_rows: bool) -> Lines:
    parts = 1 + (view.dtype in COMPLEX)
    return Lines(Dense(view.buffer, view.offset), parts * matrix_stride, parts * row_stride, are_rows, parts == 2)


class _Job:
    """The launches of one transform."""

    def __init__(self, lowering: Lowering, dtype: DType, inverse: bool, scale: float) -> None:
        self.lowering, self.dtype, self.inverse, self.scale = lowering, dtype, inverse, scale
        self.lanes = lanes_for(lowering.target, dtype)

    def table(self, numbers: Any, dtype: DType | None = None) -> Buffer:
        return _table(self.lowering, numbers, dtype or self.dtype)

    def launch(
        self, source: Lines, out: Lines, matrices: Size, lines: Size, length: int, scale: float, **options: Any
    ) -> None:
        radices = tables.radices_of(length) or []
        twiddles, order = self.table(tables.twiddles(radices)), np.append(tables.input_order(radices), length)
        passes = butterflies.Passes(self.table(radices, int64), twiddles, len(radices), length)
        callee, groups = (
            Callee(butterflies.passes_kernel, passes, butterflies.PARAMETERS),
            ceil_divide(lines, self.lanes),
        )
        task_groups = ceil_divide(TASK_POINTS if source.are_rows else 2 * TASK_POINTS, length * self.lanes)
        numbers = self.table(order, int64), self.table(scale), int(self.inverse)
        job = Transform(source, out, matrices, lines, length, task_groups, callee, *numbers, **options)
        tasks = ceil_divide(matrices * groups, task_groups)
        self.lowering.steps.append(Launch(transform_kernel, job, tasks, [out.elements.memory]))

    def rows(self, x: View, out: View, steps: tuple[int, ...], halved: str) -> None:
        count, length = x.shape[0], math.prod(steps)
        if len(steps) == 1:
            source, found = (_lines(view, 0, view.strides[0], True) for view in (x, out))
            source, found = (lines._replace(are_complex=True) if halved else lines for lines in (source, found))
            roots = self.table(tables.roots(np.arange(length // 2 + 1), 2 * length)) if halved else None
            self.launch(source, found, 1, count, length, self.scale, halved=halved, roots=roots)
            return
        if halved == "to_real":
            x = self._mirrored(x, View.new(ArrayType((count, length), complex_of(self.dtype))), length)
        height, width = steps

        def matrices(view: View, columns: int, are_rows: bool) -> Lines:
            lines = _lines(view, view.strides[0], columns, are_rows)
            return lines._replace(are_complex=True, row_stride=2 * columns) if halved else lines

        roots = self.table(tables.lane_roots(np.arange(height), self.lanes, length))
        twiddles = {"roots": roots, "two_level_roots": self.table(tables.two_level_roots(length), float64)}
        self.launch(matrices(x, width, False), matrices(out, height, True), count, width, height, 1, **twiddles)
        self.launch(matrices(out, height, False), matrices(out, height, False), count, height, width, self.scale)
        if halved == "from_real":
            self._mirrored(out, out, length)

    def _mirrored(self, x: View, out: View, half: int) -> View:
        roots = self.table(tables.two_level_roots(2 * half), float64)
        lane_roots = self.table(tables.lane_roots(np.ones(1, int), self.lanes, 2 * half))
        strides, tasks = (2 * x.strides[0], 2 * out.strides[0]), x.shape[0] * ceil_divide(half // 2, real.TASK_BINS)
        job = real.Mirror(Dense(x.buffer, x.offset), out.buffer, strides, half, roots, lane_roots, self.inverse)
        self.lowering.steps.append(Launch(real.mirror_kernel, job, tasks, [job.out]))
        return out
