"""The table itself, and PyTorch's rules for dtypes and dimensions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.trees import map_leaves
from secant.interop.common.checks import axis_of
from secant.interop.formats.pytorch.nodes import AtenOp
from secant.interop.graph.op_table import Function, OpTable
from secant.ops._support.conversion import is_scalar, scalar_as, widest_dtype
from secant.tensor import Tensor, wrap

TABLE = OpTable()

Dims: TypeAlias = int | Sequence[int] | None

KINDS = (dtypes.BOOL, dtypes.INTEGERS, dtypes.FLOATS, dtypes.COMPLEX)  # each promotes to those after it
SCALAR_DTYPES = (dtypes.bool_, dtypes.int64, dtypes.float32, dtypes.complex64)  # of a Python number of each kind
COMPUTED_IN = {dtypes.bool_: dtypes.int32, dtypes.float16: dtypes.float32, dtypes.bfloat16: dtypes.float32}


def aten(*names: str, autocasts: bool = False) -> Callable[[Function], Function]:
    """Register a function for these ops. A name without a namespace is ATen's."""

    def add(function: Function) -> Function:
        TABLE.update({name if "." in name else f"aten.{name}": [AtenOp(function, autocasts)] for name in names})
        return function

    return add


def _kind(dtype: DType) -> int:
    return next(number for number, kind in enumerate(KINDS) if dtype in kind)


def result_type(*operands: Any) -> DType:
    """Tensors without axes count only if they are of a higher kind than the others, and numbers count after those."""
    tensors = [x for x in operands if not is_scalar(x)]
    groups = (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [SCALAR_DTYPES[_kind(widest_dtype(x))] for x in operands if is_scalar(x)],
    )
    result, *others = (functools.reduce(dtypes.promote, group) for group in groups if group)
    for dtype in others:
        if _kind(dtype) > _kind(result):
            result = dtypes.complex_of(result) if result in dtypes.FLOATS else dtype
    return result


def converted(x: Any, dtype: DType | None) -> Tensor:
    """A tensor or a number as a tensor of this dtype. With None, a tensor keeps its own."""
    if dtype is None:
        return x
    return wrap(scalar_as(x, dtype, "a number")) if is_scalar(x) else ops.astype(x, dtype)


def promoted(*operands: Any) -> list[Tensor]:
    dtype = result_type(*operands)
    return [converted(x, dtype) for x in operands]


def widened(*operands: Any, to_float: bool = False) -> list[Tensor]:
    """The operands of arithmetic, in the dtype that PyTorch computes in: no narrower than 32 bits for floats."""
    dtype = result_type(*operands)
    dtype = dtypes.float32 if to_float and dtype in dtypes.EXACT else COMPUTED_IN.get(dtype, dtype)
    return [converted(x, dtype) for x in operands]


def scaled(x: Tensor, factor: Any) -> Tensor:
    return x if type(factor) in (int, float, bool) and factor == 1 else x * converted(factor, x.dtype)


def axis(x: Tensor, dim: int) -> int:
    """A tensor without axes takes the dimensions 0 and -1."""
    return axis_of(dim, max(x.ndim, 1))


def axes(x: Tensor, dim: Dims) -> tuple[int, ...]:
    """Those that a reduction covers: all, if none is named."""
    listed = [dim] if isinstance(dim, int) else dim
    return tuple(axis(x, one) for one in listed) if listed and x.ndim else tuple(range(x.ndim))


def along(x: Tensor, dim: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one dimension."""
    return (*[slice(None)] * axis(x, dim), item)


def also_for_scalars(function: Function) -> Function:
    """For an op along a dimension whose results are like x. PyTorch takes an x without axes as a vector of one."""

    @functools.wraps(function)
    def op(x: Tensor, **arguments: Any) -> Any:
        if x.ndim:
            return function(x=x, **arguments)
        vectors = {name: ops.atleast_1d(y) if type(y) is Tensor else y for name, y in arguments.items()}
        return map_leaves(lambda y: ops.reshape(y, ()), function(x=x[None], **vectors))

    return cast(Function, op)
