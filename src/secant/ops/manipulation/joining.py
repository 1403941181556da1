"""Joining tensors, along an axis that they have or along a new one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.base.trees import flatten, unflatten
from secant.core.value import Value
from secant.ops._support.arguments import as_axis, possible
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened
from secant.ops.manipulation.shapes import Lift, at_least_columns, at_least_planes, at_least_rows, at_least_vector
from secant.primitives import movement
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["append", "block", "column_stack", "concat", "dstack", "hstack", "stack", "vstack"]


@op(tensorflow="ConcatV2", method=False)
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have. With None they are flattened first.

    >>> sc.concat([[1, 2], [3]])
    Tensor([1, 2, 3], dtype=int64)
    """
    parts = parts_of(arrays)
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    axis = as_axis(axis, parts[0].ndim)
    return wrap(movement.concat(*parts, axis=axis) if parts[1:] else parts[0])


@op(tensorflow="Pack", method=False)
def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis.

    >>> sc.stack([[1, 2], [3, 4]], axis=1)
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    parts = parts_of(arrays)
    shape = parts[0].shape
    axis = as_axis(axis, len(shape) + 1)
    for part in parts:
        if part.ndim != len(shape) or not all(map(must_equal, part.shape, shape)):
            raise ShapeError(f"arrays must have one shape, not both {hints(shape)} and {hints(part.shape)}.")
    parts = [reshape_to(part, possible((*shape[:axis], 1, *shape[axis:]))) for part in parts]
    return wrap(movement.concat(*parts, axis=axis) if parts[1:] else parts[0])


def parts_of(arrays: Any) -> list[Value]:
    if not isinstance(arrays, tuple | list) and not (isinstance(arrays, Tensor | np.ndarray) and arrays.ndim):
        raise DTypeError(f"arrays must be a list or tuple of tensors, not {type(arrays).__name__}.")
    if not len(arrays):
        raise ArgumentError("arrays is empty. Give at least one tensor.")
    return promoted({f"arrays[{i}]": x for i, x in enumerate(arrays)})


def _joined(arrays: Sequence[TensorLike], lift: Lift, axis: int) -> Tensor:
    parts = [reshape_to(part, lift(part.shape)) for part in parts_of(arrays)]
    return concat(parts, min(axis, parts[0].ndim - 1))


@op(method=False)
def vstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the first axis, with vectors as rows.

    >>> sc.vstack([[1, 2], [3, 4]])
    Tensor([[1, 2],
            [3, 4]], dtype=int64)
    """
    return _joined(arrays, at_least_rows, 0)


@op(method=False)
def hstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the second axis, or vectors along their only one.

    >>> sc.hstack([[1, 2], 3])
    Tensor([1, 2, 3], dtype=int64)
    """
    return _joined(arrays, at_least_vector, 1)


@op(method=False)
def column_stack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the second axis, with vectors as columns.

    >>> sc.column_stack([[1, 2], [3, 4]])
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    return _joined(arrays, at_least_columns, 1)


@op(method=False)
def dstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the third axis, after `atleast_3d`.

    >>> sc.dstack([sc.zeros((2, 3)), sc.ones((2, 3))]).shape
    (2, 3, 2)
    """
    return _joined(arrays, at_least_planes, 2)


@op(method=False)
def append(x: TensorLike, values: TensorLike, /, axis: int | None = None) -> Tensor:
    """A new tensor of x followed by `values` along an axis. With None both are flattened first.

    >>> sc.append([1, 2], 3)
    Tensor([1, 2, 3], dtype=int64)
    """
    return concat(promoted({"x": x, "values": values}), axis)


@op(method=False)
def block(arrays: Any, /) -> Tensor:
    """One tensor from nested lists of blocks. The innermost lists run along the last axis, the next along the one
    before it, and so on.

    >>> sc.block([[sc.eye(2), sc.zeros((2, 1))], [sc.ones(2), 5]])
    Tensor([[1., 0., 0.],
            [0., 1., 0.],
            [1., 1., 5.]], dtype=float32)
    """
    leaves, structure = flatten(arrays)
    parts = parts_of(leaves)
    rank = max(depth := _depth(arrays), *(part.ndim for part in parts))

    def joined(nested: Any, axis: int) -> Value:
        if not axis:
            return reshape_to(nested, (1,) * (rank - nested.ndim) + nested.shape)
        return concat([joined(inner, axis + 1) for inner in nested], axis).value

    return wrap(joined(unflatten(structure, parts), -depth))


def _depth(nested: Any) -> int:
    if isinstance(nested, tuple | dict | None):
        raise DTypeError(f"arrays must hold lists and tensors, not a {type(nested).__name__}.")
    depths = set(map(_depth, nested)) if isinstance(nested, list) else {-1}
    if len(depths) != 1:
        raise ArgumentError("the lists in arrays must be nested equally deep, and none may be empty.")
    return depths.pop() + 1
