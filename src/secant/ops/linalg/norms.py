"""Norms of vectors and matrices. At a vector of zeros, the gradient of each is 0."""

import math
from collections.abc import Callable
from typing import Any

from secant.base.dtypes import COMPLEX, INEXACT, real_part
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, same
from secant.composites.norms import norm_root
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_flag, plain
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.matrices import matrices, rounded_like, shorter_side
from secant.ops._support.reducing import Fold
from secant.ops._support.steps import moved_last, summed, without_axes
from secant.primitives.elementwise import abs, imag, not_equal, pow, real
from secant.primitives.factorisations import svdvals
from secant.primitives.reductions import reduce_max, reduce_min
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor

__all__ = ["matrix_norm", "norm", "vector_norm"]


def _largest(x: Value, axes: tuple[int, ...]) -> Value:
    is_of_nothing = not axes or any(same(x.shape[axis], 0) for axis in axes)
    return summed(x, axes) if is_of_nothing else reduce_max(x, axes=axes)


def _smallest(x: Value, axes: tuple[int, ...]) -> Value:
    return reduce_min(x, axes=axes) if axes else x


def _euclidean(x: Value, axes: tuple[int, ...]) -> Value:
    return norm_root(summed(real(x) * real(x) + imag(x) * imag(x) if x.dtype in COMPLEX else x * x, axes), order=2)


VECTOR_NORMS: dict[float, Fold] = {
    2: _euclidean,
    1: lambda x, axes: summed(abs(x), axes),
    0: lambda x, axes: summed(not_equal(x, x.like(0)).astype(real_part(x.dtype)), axes),
    math.inf: lambda x, axes: _largest(abs(x), axes),
    -math.inf: lambda x, axes: _smallest(abs(x), axes),
}

# The other matrix norms than "fro": what each folds, and how.
MATRIX_NORMS: dict[Any, tuple[str, Fold]] = {
    "nuc": ("singular values", summed),
    2: ("singular values", _largest),
    -2: ("singular values", _smallest),
    1: ("column sums", _largest),
    -1: ("column sums", _smallest),
    math.inf: ("row sums", _largest),
    -math.inf: ("row sums", _smallest),
}


def _vector_norm(x: Value, axes: tuple[int, ...], ord: Any) -> Value:
    ord, axes = plain(ord), tuple(sorted(axes))
    if not isinstance(ord, int | float) or math.isnan(ord):
        raise ArgumentError(f"the ord of a vector norm must be a number, not {ord!r:.60}")
    if ord in VECTOR_NORMS:
        return VECTOR_NORMS[ord](x, axes)
    magnitudes = abs(x)
    return norm_root(summed(pow(magnitudes, magnitudes.like(ord)), axes), order=ord)


def _matrix_norm(x: Value, axes: tuple[int, ...], ord: Any) -> Value:
    ord, (down, across) = plain(ord), axes
    if ord in (None, "fro"):
        return _vector_norm(x, axes, 2)
    if ord not in list(MATRIX_NORMS):
        raise ArgumentError(f"the ord of a matrix norm must be 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r:.60}")
    folded, fold = MATRIX_NORMS[ord]
    if folded != "singular values":
        inner, outer = (down, across) if folded == "column sums" else (across, down)
        return fold(summed(abs(x), (inner,)), (outer,))
    stack = moved_last(x, axes)
    result = fold(svdvals(stack, inner=shorter_side(stack)), (x.ndim - 2,))
    return reshape_to(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _measured(measure: Callable[..., Value], x: Value, axes: tuple[int, ...], ord: Any, keepdims: bool) -> Tensor:
    result = measure(widened(x), axes, ord)
    return rounded_like(x, result if as_flag(keepdims, "keepdims") else without_axes(result, axes))


@op(namespace="linalg")
def vector_norm(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over these axes, or all. ±inf gives the extremes of |x|, and 0 counts what is not 0.

    >>> sc.linalg.vector_norm([[3, 4], [0, -2]], axis=1)
    Tensor([5., 2.], dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    return _measured(_vector_norm, value, as_axes(axis, value.ndim), ord, keepdims)


@op(namespace="linalg")
def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """A norm of each matrix. "fro" is that of its elements as a vector, and "nuc" is the sum of its singular values.

    2 is the largest singular value, 1 the largest sum of |x| down a column, and inf the largest along a row. Their
    negatives give the smallest.

    >>> sc.linalg.matrix_norm([[1, -2], [3, 4]], ord=1)
    Tensor(6., dtype=float32)
    """
    value = matrices(x)
    return _measured(_matrix_norm, value, (value.ndim - 2, value.ndim - 1), ord, keepdims)


@op(namespace="linalg")
def norm(x: TensorLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's norm: `vector_norm` over one axis and `matrix_norm` over two. By default, the length of x as a vector.

    >>> sc.linalg.norm([3, 4])
    Tensor(5., dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    axes = as_axes(axis, value.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _measured(_vector_norm, value, axes, 2 if ord is None else ord, keepdims)
    if len(axes) != 2:
        raise ShapeError(f"axis must name one or two axes of x {hints(value.shape)}. For more, use vector_norm.")
    return _measured(_matrix_norm, value, axes, ord, keepdims)
