"""Products of vectors, matrices and tensors."""

from typing import Any

from secant.base.dtypes import COMPLEX, NUMERIC
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_equal, product
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_axes, as_axis, as_int, listed, possible
from secant.ops._support.conversion import TensorLike, deliver, matmul_operands, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened, moved_last, summed, without_axes
from secant.primitives import matmul as primitive
from secant.primitives.accumulation import accumulated_in
from secant.primitives.elementwise import conj
from secant.primitives.movement import permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["dot", "inner", "kron", "matmul", "outer", "tensordot", "vdot", "vecdot"]


@op(onnx="MatMul", tensorflow="BatchMatMulV2")
def matmul(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 @ x2: matrix multiplication (GEMM) in the last two axes, while the others broadcast. Either may be 1-D.

    >>> sc.matmul([[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34], dtype=int64)
    """
    (left, right), dtype = matmul_operands({"x1": x1, "x2": x2})
    params = accumulated_in(dtype, left, right)
    if left.ndim > 1 and right.ndim > 1:
        return deliver(primitive.matmul(left, right, **params), out)
    if not left.ndim or not right.ndim:
        raise ShapeError(f"x1 {hints(left.shape)} and x2 {hints(right.shape)} each need an axis. To scale, use *.")
    _require_equal(left, [left.ndim - 1], right, [max(right.ndim - 2, 0)])
    rows = left if left.ndim > 1 else reshape_to(left, (1, *left.shape))
    result = primitive.matmul(rows, right if right.ndim > 1 else reshape_to(right, (*right.shape, 1)), **params)
    added = [result.ndim - 2] * (left.ndim == 1) + [result.ndim - 1] * (right.ndim == 1)
    return deliver(without_axes(result, added), out)


@op()
def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis, with x1 conjugated. The other axes broadcast.

    >>> sc.vecdot([[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34], dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    left_axis, right_axis = [as_axis(axis, left.ndim)], [as_axis(axis, right.ndim)]
    _require_equal(left, left_axis, right, right_axis)
    left = conj(left) if left.dtype in COMPLEX else left
    terms = widened(moved_last(left, left_axis)) * widened(moved_last(right, right_axis))
    last = (terms.ndim - 1,)
    return wrap(without_axes(summed(terms, last).astype(left.dtype), last))


@op()
def tensordot(x1: TensorLike, x2: TensorLike, /, axes: Any = 2) -> Tensor:
    """The sum of products over so many last axes of x1 and first axes of x2, or over a pair of lists of axes.

    >>> sc.tensordot(sc.ones((2, 3, 4)), sc.ones((4, 3, 5)), axes=([1, 2], [1, 0])).shape
    (2, 5)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    if not isinstance(axes, tuple | list):
        count = as_int(axes, "axes", least=0)
        if count > min(left.ndim, right.ndim):
            raise ShapeError(f"x1 {hints(left.shape)} and x2 {hints(right.shape)} must each have {count} axes or more.")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"axes must be a number, or a pair of x1's axes and x2's, not {axes!r:.60}")
    left_axes, right_axes = as_axes(listed(axes[0]), left.ndim), as_axes(listed(axes[1]), right.ndim)
    _require_equal(left, left_axes, right, right_axes)
    right_kept = [axis for axis in range(right.ndim) if axis not in right_axes]
    left, right = moved_last(left, left_axes), permuted(right, [*right_axes, *right_kept])
    rows, columns = left.shape[: left.ndim - len(left_axes)], right.shape[len(right_axes) :]
    k_size, shape = product(left.shape[len(rows) :]), possible(rows + columns)
    result = reshape_to(left, (product(rows), k_size)) @ reshape_to(right, (k_size, product(columns)))
    return wrap(reshape_to(result, shape))


@op()
def dot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The sum of products over the last axis of x1 and the last but one of x2, or its only one. A scalar scales.

    >>> sc.dot([1, 2], [10, 1])
    Tensor(12, dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    return tensordot(left, right, (-1, max(right.ndim - 2, 0))) if left.ndim and right.ndim else wrap(left * right)


@op()
def inner(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The sum of products over the last axis of each. A scalar scales.

    >>> sc.inner([[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34], dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    return tensordot(left, right, (-1, -1)) if left.ndim and right.ndim else wrap(left * right)


@op()
def vdot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The dot product of both flattened, with x1 conjugated.

    >>> sc.vdot([1j, 2], [1j, 3])
    Tensor(7.+0.j, dtype=complex64)
    """
    return vecdot(*map(flattened, promoted({"x1": x1, "x2": x2}, NUMERIC)))


@op()
def kron(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The Kronecker product: a block for each element of x1, which is x2 times that element.

    >>> sc.kron([1, 10], [1, 2])
    Tensor([ 1,  2, 10, 20], dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    pairs = list(zip((1,) * (right.ndim - left.ndim) + left.shape, (1,) * (left.ndim - right.ndim) + right.shape))
    possible(tuple(size for pair in pairs for size in pair))
    left = reshape_to(left, [size for blocks, _ in pairs for size in (blocks, 1)])
    right = reshape_to(right, [size for _, within in pairs for size in (1, within)])
    return wrap(reshape_to(left * right, [blocks * within for blocks, within in pairs]))


@op()
def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix of each element of x1 times each of x2. Both are flattened first.

    >>> sc.outer([1, 2], [1, 10])
    Tensor([[ 1, 10],
            [ 2, 20]], dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    return wrap(reshape_to(left, (left.size, 1)) * reshape_to(right, (1, right.size)))


def _require_equal(left: Value, left_axes: Any, right: Value, right_axes: Any) -> None:
    sizes = [left.shape[axis] for axis in left_axes], [right.shape[axis] for axis in right_axes]
    if len(left_axes) != len(right_axes) or not all(map(must_equal, *sizes)):
        raise ShapeError(
            f"the axes that are summed over must match, but {list(left_axes)} of x1 {hints(left.shape)} "
            f"meet {list(right_axes)} of x2 {hints(right.shape)}."
        )
