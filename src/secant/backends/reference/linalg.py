"""Linear systems, determinants and factorisations, on the LAPACK that NumPy brings. It works in double precision."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.base.errors import LinAlgError
from secant.core.registry import kernels
from secant.primitives.matrices import INDEFINITE, NOT_FINITE, SINGULAR

Array = np.ndarray

NO_CONVERGENCE = "the iteration did not converge. Scale the matrix so that its elements are nearer 1."

TRIANGULAR_BLOCK = 32  # rows, below which substitution is left to LAPACK


def _register(name: str, kernel: Callable[..., Any], failure: str = NO_CONVERGENCE) -> None:
    """Register a kernel for which `failure` says what it means if LAPACK gives up."""

    def run(*operands: Array, **params: Any) -> Any:
        try:
            return kernel(*operands, **params)
        except np.linalg.LinAlgError as cause:
            error = LinAlgError(str(cause) if isinstance(cause, LinAlgError) else failure)
            error.op = f"linalg.{name}"  # a compiled program has no enclosing op to name the error
            raise error from None

    kernels["reference", name] = run


def _finite(x: Array) -> Array:
    """On an infinity, some of LAPACK's iterations never end."""
    if not np.isfinite(x).all():
        raise LinAlgError(NOT_FINITE)
    return x


def _double(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float64), copy=False)


def _hermitian_part(x: Array) -> Array:
    if np.array_equal(_finite(x), x.conj().mT):
        return _double(x)
    x = _double(x)
    return x + (x.conj().mT / 2 - x / 2)  # which cannot overflow


def _solve(a: Array, b: Array, part: str) -> Array:
    if b.ndim > 2 and math.prod(a.shape[:-2]) == 1:  # factorise once, with every right side among the columns
        stack, (rows, columns) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
        sides = np.moveaxis(b, -2, 0).reshape(rows, math.prod(stack) * columns)
        return np.moveaxis(_solve(a.reshape(rows, rows), sides, part).reshape(rows, *stack, columns), 0, -2)
    if part == "all":
        return np.linalg.solve(_finite(a), b)
    if part == "lower":  # with the equations and the unknowns in reverse order, it is upper
        return _solve(a[..., ::-1, ::-1], b[..., ::-1, :], "upper")[..., ::-1, :]
    return _substituted(_double(_finite(np.triu(a))), _double(b))


def _substituted(upper: Array, b: Array) -> Array:
    """Back substitution by halves. On an upper triangle LAPACK's general solver finds nothing to swap or eliminate."""
    if upper.shape[-1] <= TRIANGULAR_BLOCK:
        return np.linalg.solve(upper, b)
    half = upper.shape[-1] // 2
    last = _substituted(upper[..., half:, half:], b[..., half:, :])
    first = _substituted(upper[..., :half, :half], b[..., :half, :] - upper[..., :half, half:] @ last)
    return np.concatenate([first, last], axis=-2)


def _keeping_nan(x: Array, result: Array) -> Array:
    """LAPACK may take a NaN for a pivot of 0."""
    return np.where(np.isnan(x).any(axis=(-2, -1)), np.nan, result)


def _cofactors(x: Array, *directions: Array) -> Array:
    x = _double(x)
    if not directions:
        # This is accurate however near x is to singular (Stewart, "On the adjugate matrix").
        determinant = np.linalg.det(x)[..., None, None]
        if np.all(np.abs(determinant) >= np.finfo(np.float64).tiny):
            quick = determinant * np.linalg.inv(x).mT
            if np.isfinite(quick).all():
                return quick
    is_finite = np.isfinite(x).all(axis=(-2, -1), keepdims=True)
    u, values, vh = np.linalg.svd(np.where(is_finite, x, 0))
    adjugate = _adjugate_of_diagonal(values, [u.conj().mT @ direction @ vh.conj().mT for direction in directions])
    result = np.linalg.det(u @ vh)[..., None, None] * (u.conj() @ adjugate.mT @ vh.conj())
    return np.where(is_finite, result if np.iscomplexobj(x) else result.real, np.nan)


def _adjugate_of_diagonal(values: Array, directions: list[Array]) -> Array:
    """The derivative of the adjugate along each direction in turn, at a diagonal of falling values that may be 0.

    Adding t to the last few values gives a polynomial in t, whose value at 0 is its mean at evenly spaced points of a
    circle. On a circle as wide as the next value, there is nothing small to divide by.
    """
    size, shifted = values.shape[-1], len(directions) + 1
    next_value = values[..., size - shifted - 1, None] if size > shifted else 1 + values[..., :1]
    survives = (next_value > 0) & (size >= shifted)  # or else a factor of every term is 0
    values, radius = np.where(survives, values, 1), 2 * np.where(survives, next_value, 1)
    shift = radius * (np.arange(size) >= size - shifted)
    circle = np.exp(2j * np.pi * np.arange(shifted + 1) / (shifted + 1))
    mean = sum(_adjugate_of_invertible(values + point * shift, directions) for point in circle) / len(circle)
    return np.where(survives[..., None], mean, 0)


def _adjugate_of_invertible(values: Array, directions: list[Array]) -> Array:
    """By differentiating x @ adjugate(x) = det(x) * identity, where det's derivative is trace(dx @ adjugate(x))."""
    identity = np.eye(values.shape[-1])

    @functools.cache
    def along(chosen: frozenset[int]) -> Array:
        terms = [directions[i] @ along(chosen - {i}) for i in sorted(chosen)]
        determinant = np.linalg.trace(terms[0]) if terms else values.prod(axis=-1)
        return (determinant[..., None, None] * identity - sum(terms)) / values[..., None]

    return along(frozenset(range(len(directions))))


def _lu(x: Array, inner: int) -> list[Array]:
    """NumPy has none, so this is Gaussian elimination with partial pivoting."""
    packed = _double(_finite(x)).reshape(math.prod(x.shape[:-2]), *x.shape[-2:]).copy()
    order, stack = np.tile(np.arange(x.shape[-2]), (len(packed), 1)), np.arange(len(packed))
    for k in range(inner):
        column = packed[:, k:, k]
        best = k + np.argmax(abs(column.real) + abs(column.imag), axis=1)  # LAPACK's measure
        for rows in (packed, order):
            rows[stack, k], rows[stack, best] = rows[stack, best], rows[stack, k]
        column[:, 1:] /= np.where(column[:, :1] == 0, 1, column[:, :1])
        packed[:, k + 1 :, k + 1 :] -= column[:, 1:, None] * packed[:, None, k, k + 1 :]
    return [packed.reshape(x.shape), order.reshape(x.shape[:-1])]


_register("lu", _lu)
_register("solve", _solve, SINGULAR)
_register("inv", lambda x: np.linalg.inv(_finite(x)), SINGULAR)
_register("pinv", lambda x, rtol: np.linalg.pinv(_double(_finite(x)), rtol=rtol))
_register("det", lambda x: _keeping_nan(x, np.linalg.det(x)))
_register("slogdet", lambda x: [_keeping_nan(x, part) for part in np.linalg.slogdet(x)])
_register("cofactors", _cofactors)
_register("cholesky", lambda x: np.linalg.cholesky(_hermitian_part(x)), INDEFINITE)
_register("qr", lambda x, inner, complete: np.linalg.qr(_finite(x), "complete" if complete else "reduced"))
_register("eigh", lambda x: np.linalg.eigh(_hermitian_part(x)))
_register("eigvalsh", lambda x: np.linalg.eigvalsh(_hermitian_part(x)))
_register("eig", lambda x: np.linalg.eig(_finite(x)))
_register("eigvals", lambda x: np.linalg.eigvals(_finite(x)))
_register("svd", lambda x, inner, full: np.linalg.svd(_finite(x), full_matrices=full))
_register("svdvals", lambda x, inner: np.linalg.svdvals(_finite(x)))
