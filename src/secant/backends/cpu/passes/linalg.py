"""Rules that give the kernels of linear systems one matrix for each right side, and make oblong matrices square."""

from typing import Any

from secant.base.dtypes import float64
from secant.base.sizes import hint, is_one, is_static, product, same_shape
from secant.compiler.rewriting import KEEP, Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import isfinite, select
from secant.primitives.factorisations import qr
from secant.primitives.matmul import swap_last
from secant.primitives.matrices import as_row, column_sums, is_oblong
from secant.primitives.movement import concat, permuted, slice_axis
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to

rules = Rules()


@rules.on("solve")
def with_equal_stacks(solve: Primitive, a: Value, b: Value, part: str) -> Value | None:
    """A single matrix is factorised once, with every right side among the columns."""
    if same_shape(a.shape[:-2], b.shape[:-2]):
        return None
    stack, (rows, columns) = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    if not is_one(product(a.shape[:-2])):
        return solve(broadcast_to(a, (*stack, rows, rows)), broadcast_to(b, (*stack, rows, columns)), part=part)
    count = product(stack)
    sides = reshape_to(permuted(reshape_to(b, (count, rows, columns)), (1, 0, 2)), (rows, count * columns))
    found = reshape_to(solve(reshape_to(a, (rows, rows)), sides, part=part), (rows, count, columns))
    return reshape_to(permuted(found, (1, 0, 2)), (*stack, rows, columns))


# The R of a tall matrix's QR factorisation, in float64.
qr_triangle = Primitive("qr_triangle", lambda x: ArrayType((*x.shape[:-2], x.shape[-1], x.shape[-1]), float64))


def _as_tall(x: Value) -> tuple[Value, bool]:
    is_wide = hint(x.shape[-2]) < hint(x.shape[-1])
    return swap_last(x) if is_wide else x, is_wide


def _thin_qr(x: Value) -> list[Value]:
    return qr(x.astype(float64), inner=x.shape[-1], complete=False)


@rules.on("svdvals")
def values_of_triangle(svdvals: Primitive, x: Value, inner: Any) -> Value | None:
    return svdvals(qr_triangle(_as_tall(x)[0]), inner=inner).astype(x.dtype) if is_oblong(x) else None


@rules.on("svd")
def svd_of_triangle(svd: Primitive, x: Value, inner: Any, full: bool) -> list[Value] | None:
    if full or not is_oblong(x):
        return None
    tall, is_wide = _as_tall(x)
    q, r = _thin_qr(tall)
    u, values, vh = svd(swap_last(r) if is_wide else r, inner=inner, full=False)
    return [part.astype(x.dtype) for part in ([u, values, vh @ swap_last(q)] if is_wide else [q @ u, values, vh])]


@rules.on("pinv")
def pinv_of_triangle(pinv: Primitive, x: Value, rtol: Value) -> Value | None:
    if not is_oblong(x):
        return None
    tall, is_wide = _as_tall(x)
    q, r = _thin_qr(tall)
    inverse = pinv(r, rtol)
    return (q @ swap_last(inverse) if is_wide else inverse @ swap_last(q)).astype(x.dtype)


@rules.on("least_squares")
def with_sides_in_triangle(least_squares: Primitive, a: Value, b: Value, rtol: Value, inner: Any) -> object:
    """The R of [a, b] holds that of a, and beside it Qᵀb."""
    if not is_static([*a.shape[-2:], b.shape[-1]]):
        return KEEP
    (rows, columns), sides, last = map(hint, a.shape[-2:]), hint(b.shape[-1]), a.ndim - 1
    if not (is_oblong(a) and 0 < sides <= columns < rows and same_shape(a.shape[:-2], b.shape[:-2])):
        return None
    top = slice_axis(qr_triangle(concat(a, select(isfinite(b), b, 0), axis=last)), last - 1, 0, columns)
    r, projected = slice_axis(top, last, 0, columns), slice_axis(top, last, columns, sides)
    solution, values = (part.astype(a.dtype) for part in least_squares(r, projected, rtol, inner=inner))
    return [solution + as_row(column_sums(b * 0)), values]  # a side that is not finite gives NaN
