"""Factorisations and linear systems as launches. Complex matrices go to NumPy's LAPACK.

Small matrices have kernels of their own, which round differently. So where a size is dynamic, both kinds are launched,
and the one that does not fit the actual size gets no matrices.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import inner_stride
from secant.backends.cpu.kernels.linalg import bisection, condensing, lu, panels, qr, small, triangular
from secant.backends.cpu.kernels.linalg.matrices import NOT_FINITE, Matrices
from secant.backends.cpu.kernels.linalg.panels import SCRATCH_ELEMENTS, Panels, Progress, Sides, Tiling
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.runtime.launch import Computed, Generator, Launch
from secant.base.dtypes import COMPLEX, float64, int64
from secant.base.errors import LinAlgError
from secant.base.sizes import Size, ceil_divide, hint, is_static, product, rounded_up, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels
from secant.primitives import matrices as messages

TASK_WORK = 1 << 16  # multiply-adds
MOST_CONDENSING_TASKS = 64  # each has a copy of a matrix
MANY_MATRICES = 16  # from here on a task has whole matrices, and waits for no other


class _Job:
    """The launches of one node, on a stack of matrices."""

    def __init__(self, lowering: Lowering, name: str, a: View) -> None:
        self.lowering, self.name, self.tiling = lowering, name, Tiling.of(lowering.target)
        self.count, self.size = product(a.shape[:-2]), a.shape[-2]

    def matrices(self, view: View, *reversed_axes: int) -> Matrices:
        view = self.lowering.reshaped(view, (self.count, *view.shape[-2:]))
        steps = [-1 if axis - 3 in reversed_axes else 1 for axis in range(3)]
        view = view.sliced(
            tuple(size - 1 if step < 0 else 0 for size, step in zip(view.shape, steps)), view.shape, steps
        )
        return Matrices(view.buffer, view.offset, view.strides[0], *map(inner_stride, view.strides[1:]))

    def kinds(self, columns: Size = 0) -> Iterator[bool]:
        """Whether the matrices are small, for each answer that is possible. Meanwhile only such launches get tasks."""
        sizes = self.size, columns
        is_surely_large = any(isinstance(size, int) and size > small.LARGEST for size in sizes)
        for is_small in [False] if is_surely_large else [True] if is_static(sizes) else [True, False]:
            self._only_if = int(is_small), *sizes
            yield is_small

    _only_if: tuple[Size, ...] = ()

    def launch(self, kernel: Generator, arguments: Any, tasks: Size, *written: Any, may_fail: bool = False) -> None:
        on_failure = functools.partial(_failure, self.name) if may_fail else None
        count = Computed(_tasks_if_small, tasks, *self._only_if) if self._only_if else tasks
        self.lowering.steps.append(Launch(kernel, arguments, count, list(written), on_failure))

    def stack(self, a: Matrices) -> tuple[small.Stack, Size]:
        task_count = rounded_up(ceil_divide(TASK_WORK, hint(self.size) ** 3 + 64), self.tiling.lanes)
        return small.Stack(a, self.count, self.size, task_count), ceil_divide(self.count, task_count)

    def panels(self, rows: Size, columns: Size) -> Panels:
        rows, count = rounded_up(rows, self.tiling.width), ceil_divide(columns, self.tiling.width)
        return Panels(self.tiling, Buffer(float64, self.count * count * rows * self.tiling.width), rows, count)

    def share(self, count: Size, is_in_order: bool = False) -> tuple[Size, Size]:
        """How many panels make a task if each matrix has `count`, and the number of tasks."""
        task_panels: Size = ceil_divide(TASK_WORK, hint(self.size) ** 2 * self.tiling.width + 1)
        if is_in_order and (hint(task_panels) > 1 or hint(self.count) >= MANY_MATRICES):
            task_panels = count * ceil_divide(task_panels, max(hint(count), 1))
        return task_panels, ceil_divide(self.count * count, task_panels)

    def progress(self, factor: Panels) -> tuple[Progress, Size]:
        task_panels, tasks = self.share(factor.count, is_in_order=True)
        progress = Progress(Buffer(int64, self.count + 1), self.count, task_panels)
        self.launch(panels.reset_kernel, progress, 1, progress.counters)
        return progress, tasks

    def sides(self, b: Matrices | None, out: Matrices, columns: Size, factor: Panels) -> tuple[Sides, Size]:
        tiling = replace(self.tiling, vectors=1) if hint(columns) <= self.tiling.lanes else self.tiling
        (task_panels, tasks), elements = self.share(ceil_divide(columns, tiling.width)), factor.rows * tiling.width
        spare = Buffer(float64, 0 if is_static([elements]) and hint(elements) <= SCRATCH_ELEMENTS else tasks * elements)
        return Sides(tiling, b, out, self.count, self.size, columns, task_panels, spare), tasks

    def lu(self, a: Matrices, must_be_finite: bool, must_invert: bool) -> lu.Lu:
        factor = self.panels(self.size, self.size)
        found, (progress, tasks) = (
            lu.Lu(factor, Buffer(int64, self.count * factor.rows), self.size),
            self.progress(factor),
        )
        written = factor.memory, found.pivots, progress.counters
        arguments = lu.Factorise(a, found, progress, must_be_finite, must_invert)
        self.launch(lu.lu_kernel, arguments, tasks, *written, may_fail=must_be_finite)
        return found


def _tasks_if_small(tasks: int, wanted: int, size: int, columns: int) -> int:
    return tasks if wanted == (max(size, columns) <= small.LARGEST) else 0


def _failure(name: str, reason: int, size_of: Callable[[Size], int]) -> Exception:
    bad_pivot = messages.INDEFINITE if name == "cholesky" else messages.SINGULAR
    error = LinAlgError(messages.NOT_FINITE if reason == NOT_FINITE else bad_pivot)
    error.op = f"linalg.{'svdvals' if name == 'qr_triangle' else name}"
    return error


def _lowers(*names: str) -> Callable[[Callable[..., None]], None]:
    """Register `lower(job, results, *operands, **params)` for real matrices that are not empty."""

    def register(lower: Callable[..., None]) -> None:
        def lower_node(lowering: Lowering, group: Group, a: View, *others: View, **params: Any) -> None:
            node = group.anchor
            assert node is not None
            has_kernel = a.dtype not in COMPLEX and (node.primitive.name != "lu" or same(*a.shape[-2:]))
            if not has_kernel or not all(hint(var.size) for var in node.inputs):
                return lowering.on_host(node)
            results = list(map(lowering.destination, node.outputs))
            lower(_Job(lowering, node.primitive.name, a), results, a, *others, **params)

        kernels.update({("cpu", name): lower_node for name in names})

    return register


@_lowers("solve", "inv")
def _solve(job: _Job, results: list[View], a: View, b: View | None = None, part: str = "all") -> None:
    """The stacks of a and b are the same. With its equations and unknowns reversed, a triangle is the other kind."""
    (result,), columns = results, (b or a).shape[-1]
    for is_small in job.kinds(columns):
        flips = (-2,) if part == ("lower" if is_small else "upper") else ()
        matrix = job.matrices(a, *flips, *[-1] * len(flips))
        sides, out = None if b is None else job.matrices(b, *flips), job.matrices(result, *flips)
        if is_small:
            stack, tasks = job.stack(matrix)
            arguments = small.Solve(stack, sides, out, columns, part != "all")
            job.launch(small.solve_kernel, arguments, tasks, out.memory, may_fail=True)
        elif part == "all":
            factors = job.lu(matrix, must_be_finite=True, must_invert=True)
            right, tasks = job.sides(sides, out, columns, factors.panels)
            job.launch(lu.solve_kernel, lu.Solve(factors, right), tasks, out.memory, right.spare)
        else:
            factor = job.panels(job.size, job.size)
            task_panels, tasks = job.share(factor.count)
            triangles = triangular.Triangles(matrix, factor, job.count, job.size, task_panels)
            job.launch(triangular.pack_kernel, triangles, tasks, factor.memory, may_fail=True)
            right, tasks = job.sides(sides, out, columns, factor)
            job.launch(triangular.solve_kernel, triangular.Solve(factor, right), tasks, out.memory, right.spare)


@_lowers("det", "slogdet")
def _determinant(job: _Job, results: list[View], a: View) -> None:
    matrix, out = job.matrices(a), tuple(view.buffer for view in results)
    for is_small in job.kinds():
        if is_small:
            stack, tasks = job.stack(matrix)
            job.launch(small.determinant_kernel, small.Determinants(stack, out), tasks, *out)
        else:
            factors = job.lu(matrix, must_be_finite=False, must_invert=False)
            job.launch(lu.determinant_kernel, lu.Determinants(factors, out), job.count, *out)


@_lowers("lu")
def _lu(job: _Job, results: list[View], a: View, inner: Size) -> None:
    factors = job.lu(job.matrices(a), must_be_finite=True, must_invert=False)
    arguments = lu.Unpack(factors, job.matrices(results[0]), results[1].buffer)
    written = arguments.out.memory, arguments.order, factors.panels.memory
    job.launch(lu.unpack_kernel, arguments, job.count * factors.panels.count, *written)


@_lowers("cholesky")
def _cholesky(job: _Job, results: list[View], a: View) -> None:
    matrix, out = job.matrices(a), job.matrices(results[0])
    for is_small in job.kinds():
        if is_small:
            stack, tasks = job.stack(matrix)
            job.launch(small.cholesky_kernel, small.Cholesky(stack, out), tasks, out.memory, may_fail=True)
        else:
            factor = job.panels(job.size, job.size)
            progress, tasks = job.progress(factor)
            arguments = triangular.Cholesky(matrix, factor, progress, job.size, out)
            written = out.memory, factor.memory, progress.counters
            job.launch(triangular.cholesky_kernel, arguments, tasks, *written, may_fail=True)


@_lowers("qr", "qr_triangle")
def _qr(job: _Job, results: list[View], a: View, **params: Any) -> None:
    r, inner, columns = job.matrices(results[-1]), results[-1].shape[-2], a.shape[-1]
    vectors, products = job.panels(job.size, columns), job.panels(job.tiling.width, columns)
    reflections, (progress, tasks) = qr.Reflections(vectors, products, job.size), job.progress(vectors)
    arguments = qr.Factorise(job.matrices(a), reflections, progress, columns, r, inner)
    job.launch(
        qr.qr_kernel, arguments, tasks, r.memory, vectors.memory, products.memory, progress.counters, may_fail=True
    )
    for q in map(job.matrices, results[:-1]):
        sides, tasks = job.sides(None, q, inner, vectors)
        job.launch(qr.q_kernel, qr.Orthogonal(reflections, sides), tasks, q.memory, sides.spare)


@kernels.register(("cpu", "svd"))
@kernels.register(("cpu", "pinv"))
def _on_lapack(lowering: Lowering, group: Group, a: View, *others: View, **params: Any) -> None:
    """The rules choose by a matrix's shape. Where that is dynamic, the eager op applies them to the actual one."""
    assert group.anchor is not None
    lowering.on_host(group.anchor, "reference" if is_static(a.shape[-2:]) else "cpu")


@kernels.register(("cpu", "least_squares"))
def _at_dynamic_sizes(lowering: Lowering, group: Group, *operands: View, **params: Any) -> None:
    assert group.anchor is not None
    lowering.on_host(group.anchor, "cpu")


@kernels.register(("cpu", "eigvalsh"))
@kernels.register(("cpu", "svdvals"))
def _spectrum(lowering: Lowering, group: Group, a: View, **params: Any) -> None:
    """One thread reduces a matrix, which is the quicker way while it fits in the caches."""
    size, rows = sorted(map(hint, a.shape[-2:]))
    fits = 0 < size <= bisection.LARGEST and rows <= condensing.MOST_ROWS and hint(product(a.shape)) > 0
    if a.dtype in COMPLEX or not is_static(a.shape[-2:]) or not fits:
        return _on_lapack(lowering, group, a)
    assert group.anchor is not None
    job = _Job(lowering, group.anchor.primitive.name, a)
    is_svd, is_wide = job.name == "svdvals", hint(job.size) < rows
    matrix, task_count = job.matrices(a), ceil_divide(TASK_WORK, rows * size**2 + 256)
    task_count = max(task_count, hint(job.count) // MOST_CONDENSING_TASKS)
    tasks, stride = ceil_divide(job.count, task_count), condensing.row_stride(size)
    work = Buffer(float64, tasks * rounded_up(rows, condensing.BLOCK) * stride)
    forms, matrix = Buffer(float64, job.count * (2 * size + 1)), matrix.transposed if is_wide else matrix
    matrices = condensing.Condense(matrix, job.count, rows, size, task_count, stride, work, forms)
    kernel = condensing.bidiagonal_kernel if is_svd else condensing.tridiagonal_kernel
    job.launch(kernel, matrices, tasks, work, forms, may_fail=True)
    task_values = rounded_up(ceil_divide(TASK_WORK // 64, size), bisection.LANES)
    values = bisection.Bisect(forms, lowering.result(group).buffer, job.count, size, task_values, is_svd)
    job.launch(bisection.bisection_kernel, values, ceil_divide(job.count * size, task_values), values.out)
