"""The diagonals of matrices."""

from secant.base.errors import ShapeError
from secant.base.sizes import hints, larger, settled, smaller
from secant.ops._support.arguments import as_axes, as_int, as_size, possible
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import moved_last, positions, size_value
from secant.primitives import indexing as primitive
from secant.primitives.elementwise import select
from secant.primitives.movement import pad
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["diag", "diagonal"]


@op()
def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal that lies `offset` above the main one in two axes. It replaces them, as the last axis.

    >>> sc.diagonal([[1, 2], [3, 4]])
    Tensor([1, 4], dtype=int64)
    """
    value, k = value_of(x, "x"), as_size(offset, "offset")
    if value.ndim < 2:
        raise ShapeError(f"x must have two axes or more, but has the shape {hints(value.shape)}.")
    matrices = moved_last(value, as_axes((axis1, axis2), value.ndim, "(axis1, axis2)"))
    *stack, rows, columns = matrices.shape
    row, column = smaller(larger(-k, 0), rows), smaller(larger(k, 0), columns)
    steps = positions((settled(smaller(rows - row, columns - column)),), 0, value.device)
    places = steps * size_value(columns + 1) + size_value(row * columns + column)
    return wrap(primitive.take(reshape_to(matrices, (*stack, rows * columns)), places, axis=len(stack))).viewing(x)


@op()
def diag(x: TensorLike, /, k: int = 0) -> Tensor:
    """The matrix with a vector on the diagonal that lies k above the main one, or that diagonal of a matrix.

    >>> sc.diag([1, 2])
    Tensor([[1, 0],
            [0, 2]], dtype=int64)
    """
    value, k = value_of(x, "x"), as_int(k, "k")
    if value.ndim == 2:
        return diagonal(x, k)
    if value.ndim != 1:
        raise ShapeError(f"x must be a vector or a matrix, but has the shape {hints(value.shape)}.")
    possible((value.size + abs(k),) * 2)
    square = (value.size,) * 2
    main = select(positions(square, 0, value.device).equals(positions(square, 1, value.device)), value, 0)
    above, below = max(k, 0), max(-k, 0)
    return wrap(pad(main, main.like(0), widths=((below, above), (above, below))) if k else main)
