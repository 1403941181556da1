"""Factorisations of stacks of matrices, each beside its derivative.

A complex eigenvector of `eigh` or singular vector of `svd` is known only up to a phase. Its tangent holds for
whatever does not depend on that phase. That of a repeated eigenvalue's or singular value's vector is not finite.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.dtypes import COMPLEX, complex_of, int64, real_part
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size, hints, product, same, smaller
from secant.core.primitive import Primitive
from secant.core.registry import gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import abs, chain, complex, imag, real, scale, scale_singular, select
from secant.primitives.indexing import take
from secant.primitives.linear_systems import inv, solve
from secant.primitives.matmul import swap_last
from secant.primitives.matrices import (
    adjoint,
    as_column,
    as_row,
    column_sums,
    conjugate,
    first_columns,
    heights,
    hermitian_part,
    real_of,
    triangle,
)
from secant.primitives.movement import concat, iota, pad, slice_axis, stop_gradient
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import over_leading_axes, reshape_to

Results = tuple[list[Value], list[Value]]  # and their tangents

NOISE = 8  # how far apart rounding puts values that are equal, in units in the last place of the largest


def _factorisation(name: str, type_rule: Any, many_results: bool = False, family: str = "host") -> Primitive:
    primitive = Primitive(name, type_rule, family=family, many_results=many_results)
    over_leading_axes(primitive)
    return primitive


def _lower_half(x: Value) -> Value:
    """The lower triangle, with the diagonal halved."""
    height = heights(x.shape)
    return chain(x, select(height.equals(0), 0.5, (height < 0).astype(x.dtype)))


def _largest(x: Value, axis: int) -> Value:
    """The largest magnitude, or 0 if there is none."""
    widths = tuple((0, int(a == axis)) for a in range(x.ndim))
    return reduce_max(pad(x, x.like(0), widths=widths), axes=(axis,))


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _undefined_where(condition: Value, dx: Value) -> Value:
    return scale_singular(dx, select(condition, math.nan, dx.like(1)))


def _over(dx: Value, divisors: Value, values: Value) -> Value:
    """A tangent divided by sums or differences of the values. A divisor below their rounding error counts as 0,
    since the quotient would be finite and yet all noise."""
    noise = as_row(_largest(abs(stop_gradient(values)), values.ndim - 1)) * (NOISE * _epsilon(dx))
    is_lost = abs(divisors) <= noise
    inverses = 1 / select(is_lost, 1, divisors)
    return scale_singular(dx, select(is_lost, math.inf, inverses).astype(dx.dtype))


def _over_gaps(dx: Value, values: Value) -> Value:
    """dx / (values[j] - values[i]) in row i and column j, and 0 on the diagonal."""
    on_diagonal = heights(dx.shape).equals(0)
    gaps = select(on_diagonal, math.inf, as_row(values) - as_column(values))
    return _over(select(on_diagonal, 0, dx), gaps, values)


def _column_products(dx: Value, y: Value) -> Value:
    """The diagonal of adjoint(y) @ dx."""
    return column_sums(scale(dx, conjugate(y)))


def _diagonal(x: Value) -> Value:
    return column_sums(select(heights(x.shape).equals(0), x, 0))


# The lower factor of the Hermitian part of x.
cholesky = _factorisation("cholesky", lambda x: x, family="cpu")


@gradients.register("cholesky")
def _cholesky_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    factor = cholesky(*primals)
    halfway = solve(factor, hermitian_part(tangents[0]), part="lower")
    return factor, factor @ _lower_half(solve(factor, adjoint(halfway), part="lower"))


def _qr_type(x: ArrayType, inner: Size, complete: bool) -> list[ArrayType]:
    return [ArrayType((*x.shape[:-1], inner), x.dtype), ArrayType((*x.shape[:-2], inner, x.shape[-1]), x.dtype)]


# Q has `inner` columns. It is `complete` if those are more than x has.
qr = _factorisation("qr", _qr_type, many_results=True, family="cpu")


@gradients.register("qr")
def _qr_derivative(primals: Sequence[Value], tangents: Any, inner: Size, complete: bool) -> Results:
    (x,), (dx,) = primals, tangents
    if complete:
        raise UnsupportedError(
            f'the further columns that mode="complete" gives to Q of {hints(x.shape)} are arbitrary, so they have no '
            'derivative. Use mode="reduced".'
        )
    q, r = qr(x, inner=inner, complete=False)
    square = first_columns(r, inner)
    moved = swap_last(solve(swap_last(square), swap_last(first_columns(dx, inner)), part="lower"))
    # A column that depends on those before it, to within rounding, leaves its column of Q arbitrary.
    sizes = abs(stop_gradient(square))
    moved = _undefined_where(as_row(_diagonal(sizes)) <= _largest(sizes, x.ndim - 2) * (NOISE * _epsilon(x)), moved)
    within = adjoint(q) @ moved
    rotation = _lower_half(within) - adjoint(_lower_half(within))  # of Q within its own span
    return [q, r], [moved + q @ (rotation - within), triangle(adjoint(q) @ dx - rotation @ r, lower=False)]


# L below the diagonal, without its ones, and U on and above it; and the order of x's rows that they multiply to.
# `inner` is the shorter side.
lu = _factorisation("lu", lambda x, inner: [x, ArrayType(x.shape[:-1], int64)], many_results=True, family="cpu")


@gradients.register("lu")
def _lu_derivative(primals: Sequence[Value], tangents: Any, inner: Size) -> tuple[list[Value], list[Value | None]]:
    packed, order = lu(*primals, inner=inner)
    *stack, rows, columns = packed.shape
    starts = slice_axis(reshape_to(iota(shape=(order.size,), start=0), (product(stack), rows)), 1, 0, smaller(rows, 1))
    places = reshape_to(reshape_to(order, (product(stack), rows)) + starts, order.shape)
    dx = take(reshape_to(tangents[0], (order.size, columns)), places, axis=0)

    def square(x: Value) -> Value:
        return first_columns(slice_axis(x, x.ndim - 2, 0, inner), inner)

    def over_upper(x: Value) -> Value:
        return swap_last(solve(swap_last(upper), swap_last(x), part="lower"))

    height = heights(square(packed).shape)
    lower, upper = (
        select(height < 0, square(packed), height.equals(0).astype(dx.dtype)),
        triangle(square(packed), False),
    )
    within = over_upper(solve(lower, square(dx), part="lower"))
    d_lower, d_upper = lower @ select(height < 0, within, 0), triangle(within, lower=False) @ upper
    if same(rows, columns):
        return [packed, order], [d_lower + d_upper, None]
    axis = packed.ndim - (1 if same(rows, inner) else 2)
    rest, d_rest = (slice_axis(x, axis, inner, x.shape[axis] - inner) for x in (packed, dx))
    moved = (
        solve(lower, d_rest - d_lower @ rest, part="lower")
        if same(rows, inner)
        else over_upper(d_rest - rest @ d_upper)
    )
    return [packed, order], [concat(d_lower + d_upper, moved, axis=axis), None]


def _eigvalsh_type(x: ArrayType) -> ArrayType:
    return ArrayType(x.shape[:-1], real_part(x.dtype))


# The eigenvalues, in ascending order, and the eigenvectors of the Hermitian part of x.
eigvalsh = _factorisation("eigvalsh", _eigvalsh_type, family="cpu")
eigh = _factorisation("eigh", lambda x: [_eigvalsh_type(x), x], many_results=True)


@gradients.register("eigvalsh")
def _eigvalsh_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    values, vectors = eigh(*primals)
    return values, real_of(_column_products(tangents[0] @ vectors, vectors))


@gradients.register("eigh")
def _eigh_derivative(primals: Sequence[Value], tangents: Any) -> Results:
    values, vectors = eigh(*primals)
    within = hermitian_part(adjoint(vectors) @ tangents[0] @ vectors)
    rotation = _over_gaps(within, values)
    return [values, vectors], [real_of(_diagonal(within)), vectors @ rotation]


def _eig_type(x: ArrayType) -> list[ArrayType]:
    return [ArrayType(x.shape[:-1], complex_of(x.dtype)), ArrayType(x.shape, complex_of(x.dtype))]


# Each eigenvector has length 1, and its largest element is real.
eigvals = _factorisation("eigvals", lambda x: _eig_type(x)[0])
eig = _factorisation("eig", _eig_type, many_results=True)


def _in_eigenbasis(dx: Value, vectors: Value) -> Value:
    """The row of an eigenvalue is NaN if its condition number costs most of the digits, as in a Jordan block."""
    condition = _largest(abs(inv(stop_gradient(vectors))), vectors.ndim - 1)
    within = solve(vectors, dx.astype(vectors.dtype) @ vectors, part="all")
    return _undefined_where(condition > _epsilon(vectors) ** (-2 / 3), within)


@gradients.register("eigvals")
def _eigvals_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    values, vectors = eig(*primals)
    return values, _diagonal(_in_eigenbasis(tangents[0], vectors))


@gradients.register("eig")
def _eig_derivative(primals: Sequence[Value], tangents: Any) -> Results:
    values, vectors = eig(*primals)
    within = _in_eigenbasis(tangents[0], vectors)
    moved = vectors @ _over_gaps(within, values)
    # Take away what would change a vector's length, or rotate its largest element off the real axis.
    stretch, pivots = real(_column_products(moved, vectors)), _real_pivots(vectors)
    rotation = chain(column_sums(chain(imag(moved), pivots)), 1 / column_sums(pivots * pivots))
    return [values, vectors], [_diagonal(within), moved - chain(as_row(complex(stretch, rotation)), vectors)]


def _real_pivots(vectors: Value) -> Value:
    """The largest real element of each column, with zeros for the others."""
    candidates = select(imag(vectors).equals(0), real(vectors), 0)
    return select(abs(candidates).equals(_largest(abs(candidates), vectors.ndim - 2)), candidates, 0)


def _svdvals_type(x: ArrayType, inner: Size) -> ArrayType:
    return ArrayType((*x.shape[:-2], inner), real_part(x.dtype))


def _svd_type(x: ArrayType, inner: Size, full: bool) -> list[ArrayType]:
    *stack, rows, columns = x.shape
    u, vh = (*stack, rows, rows if full else inner), (*stack, columns if full else inner, columns)
    return [ArrayType(u, x.dtype), _svdvals_type(x, inner), ArrayType(vh, x.dtype)]


# There are `inner` singular values. The factors are `full` if one of them has more vectors than that.
svdvals = _factorisation("svdvals", _svdvals_type, family="cpu")
svd = _factorisation("svd", _svd_type, many_results=True)


@gradients.register("svdvals")
def _svdvals_derivative(primals: Sequence[Value], tangents: Any, inner: Size) -> tuple[Value, Value]:
    u, values, vh = svd(*primals, inner=inner, full=False)
    return values, real_of(_column_products(tangents[0] @ adjoint(vh), u))


@gradients.register("svd")
def _svd_derivative(primals: Sequence[Value], tangents: Any, inner: Size, full: bool) -> Results:
    (x,), (dx,) = primals, tangents
    if full:
        raise UnsupportedError(
            f"the further singular vectors that full_matrices=True gives for {hints(x.shape)} are arbitrary, so they "
            "have no derivative. Pass full_matrices=False, or use svdvals."
        )
    u, values, vh = svd(x, inner=inner, full=False)
    along_v = dx @ adjoint(vh)
    within = adjoint(u) @ along_v
    # The Hermitian part rotates U and V the same way, and the rest rotates them against each other.
    hermitian = hermitian_part(within)
    together = _over_gaps(hermitian, values)
    skew, sums = within - hermitian, as_row(values) + as_column(values)
    if x.dtype not in COMPLEX:  # the diagonal is 0, even for a singular value of 0
        on_diagonal = heights(skew.shape).equals(0)
        skew, sums = select(on_diagonal, 0, skew), select(on_diagonal, math.inf, sums)
    apart = _over(skew, sums, values)
    du, dvh = u @ (together + apart), (apart - together) @ vh
    # The factor on the longer side also moves out of its own span.
    if not same(x.shape[-2], inner):
        du = du + _over(along_v - u @ within, as_row(values), values)
    if not same(x.shape[-1], inner):
        dvh = dvh + _over(adjoint(u) @ dx - within @ vh, as_column(values), values)
    return [u, values, vh], [du, real_of(_diagonal(within)), dvh]
