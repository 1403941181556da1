"""Linear systems, inverses and determinants of stacks of matrices, each beside its derivative."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import COMPLEX, real_part
from secant.core.primitive import Primitive
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Linear, Typed, Value
from secant.primitives.elementwise import imag, real, scale, scale_singular
from secant.primitives.matmul import swap_last
from secant.primitives.matrices import adjoint, broadcast_type, total, triangle
from secant.primitives.movement import replaced
from secant.primitives.rules import Tangents, add_tangents, lane_by_lane, over_leading_axes, sum_to

# The x of a @ x = b, where the stacks of a and b broadcast. `part` is what is read of a: "all", "lower" or "upper".
solve = Primitive("solve", broadcast_type, family="cpu")
lane_by_lane(solve)  # a matrix that every lane shares is factorised once

TRANSPOSED_PART = {"all": "all", "lower": "upper", "upper": "lower"}


@gradients.register("solve")
def _solve_derivative(primals: Sequence[Value], tangents: Tangents, part: str) -> tuple[Value, Value]:
    (a, b), (da, db) = primals, tangents
    x = solve(a, b, part=part)
    if da and part != "all":
        da = triangle(da, lower=part == "lower")
    change: Any = add_tangents([db, da and da @ -x])
    return x, solve(a, change, part=part)


@transposes.register("solve")
def _solve_transpose(ct: Value, a: Value, b: Typed, part: str) -> Tangents:
    return [None, sum_to(solve(swap_last(a), ct, part=TRANSPOSED_PART[part]), b.shape)]


inv = Primitive("inv", lambda x: x, family="cpu")
over_leading_axes(inv)


@gradients.register("inv")
def _inv_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    y = inv(*primals)
    return y, -(y @ tangents[0] @ y)


# The pseudo-inverse. Singular values up to `rtol` times the largest count as 0; there is an rtol for each matrix.
pinv = Primitive("pinv", lambda x, rtol: ArrayType((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype), family="host")
over_leading_axes(pinv)


@gradients.register("pinv")
def _pinv_derivative(primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value | None]:
    """Golub and Pereyra's formula, for a rank that stays as it is. It holds where singular values repeat."""
    x, y, dx = primals[0], pinv(*primals), tangents[0]
    if dx is None:
        return y, None
    # Grouped so that no product is a square of the longer side, if that is the rows.
    left, right = y @ adjoint(y) @ adjoint(dx), adjoint(dx) @ adjoint(y)
    return y, left + (right - y @ x @ right - left @ x - y @ dx) @ y


det = Primitive("det", lambda x: ArrayType(x.shape[:-2], x.dtype), family="cpu")
gradients["det"] = lambda primals, tangents: (det(*primals), total(scale(tangents[0], cofactors(*primals))))
over_leading_axes(det)

# cofactors(x) is the gradient of det, and cofactors(x, *directions) is its derivative along each direction in turn.
# No inverse is among these rules, so det has derivatives of every order at singular matrices too.
cofactors: Primitive = Primitive("cofactors", broadcast_type, family="host")
lane_by_lane(cofactors)


@gradients.register("cofactors")
def _cofactors_derivative(primals: Sequence[Value], tangents: Tangents) -> tuple[Value, Value | None]:
    terms = [
        cofactors(*replaced(primals, i, tangent)) if i else cofactors(*primals, tangent)
        for i, tangent in enumerate(tangents)
        if tangent
    ]
    return cofactors(*primals), add_tangents(terms)


@transposes.register("cofactors")
def _cofactors_transpose(ct: Value, *operands: Any) -> Tangents:
    """Derivatives commute, so the cotangent simply takes the place of the direction."""
    return [
        sum_to(cofactors(*replaced(operands, i, ct)), operand.shape) if isinstance(operand, Linear) else None
        for i, operand in enumerate(operands)
    ]


def _slogdet_type(x: ArrayType) -> list[ArrayType]:
    return [ArrayType(x.shape[:-2], x.dtype), ArrayType(x.shape[:-2], real_part(x.dtype))]


slogdet = Primitive("slogdet", _slogdet_type, family="cpu", many_results=True)
over_leading_axes(slogdet)


@gradients.register("slogdet")
def _slogdet_derivative(primals: Sequence[Value], tangents: Any) -> tuple[list[Value], Tangents]:
    (x,), (dx,) = primals, tangents
    sign, logarithm = slogdet(x)
    change = total(scale_singular(dx, swap_last(inv(x))))  # of the complex logarithm
    if x.dtype not in COMPLEX:
        return [sign, logarithm], [None, change]
    return [sign, logarithm], [scale(imag(change).astype(x.dtype), 1j * sign), real(change)]
