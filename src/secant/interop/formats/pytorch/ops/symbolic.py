"""Python's arithmetic on SymInts, SymFloats and SymBools, which are tensors without axes here.

A trace works out those that follow from shapes as symbolic sizes. Those that follow from data stay in the program.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from secant import ops
from secant.base import dtypes
from secant.interop.formats.pytorch.expressions import FUNCTIONS
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import aten, converted
from secant.interop.graph.op_table import Measured
from secant.ops._support.conversion import is_scalar, widest_dtype
from secant.tensor import Tensor


def number(x: Any) -> Tensor:
    """In 64 bits, as Python has it."""
    return converted(x, widest_dtype(x))


def _whole(rounding: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return ops.astype(rounding(x) if x.dtype in dtypes.FLOATS else x, dtypes.int64)


def _float(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.float64)


UNARY: dict[str, Callable[..., Tensor]] = {
    "operator.neg": operator.neg,
    "operator.pos": operator.pos,
    "operator.abs": operator.abs,
    "torch.sym_not": operator.invert,
    "torch.sym_float": _float,
    "torch._sym_sqrt": lambda x: ops.sqrt(_float(x)),
    "torch.sym_int": functools.partial(_whole, ops.trunc),
    **{f"math.{name}": functools.partial(_whole, getattr(ops, name)) for name in ("trunc", "floor", "ceil")},
    "builtins.round": functools.partial(_whole, ops.round),
}
BINARY: dict[str, Callable[..., Tensor]] = {
    **{
        f"operator.{name}": getattr(operator, name)
        for name in ["add", "sub", "mul", "floordiv", "mod", "lshift", "rshift"]
    },
    **{f"operator.{name}": getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge", "and_", "or_"]},
    "operator.truediv": lambda a, b: _float(a) / _float(b),
    "torch.sym_max": ops.maximum,
    "torch.sym_min": ops.minimum,
}


def _folded(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: functools.reduce(function, [number(x) if is_scalar(x) else x for x in operands])


# The functions of a guard, for sizes that are tensors
ON_TENSORS: dict[str, Any] = FUNCTIONS | {
    "Div": _folded(BINARY["operator.truediv"]),
    "Not": ops.logical_not,
    "And": _folded(ops.logical_and),
    "Or": _folded(ops.logical_or),
    **dict.fromkeys(("min", "sym_min"), _folded(ops.minimum)),
    **dict.fromkeys(("max", "sym_max"), _folded(ops.maximum)),
    **dict.fromkeys(("float", "sym_float"), _float),
    **{name: UNARY[f"math.{name}"] for name in ("trunc", "floor", "ceil")},
    "round": UNARY["builtins.round"],
    "_sym_sqrt": UNARY["torch._sym_sqrt"],
}


def _unary(function: Callable[..., Tensor], a: Operand) -> Tensor:
    return function(number(a))


def _binary(function: Callable[..., Tensor], a: Operand, b: Operand) -> Tensor:
    return function(number(a), number(b))


for _name, _function in UNARY.items():
    aten(_name)(functools.partial(_unary, _function))
for _name, _function in BINARY.items():
    aten(_name)(functools.partial(_binary, _function))


@aten("operator.pow")
def power(a: Operand, b: Operand) -> Tensor:
    if type(b) is int and b in (2, 3):  # so that an area or a volume stays symbolic
        return functools.reduce(operator.mul, [number(a)] * b)
    return ops.pow(_float(number(a)) if type(b) is int and b < 0 else number(a), number(b))


@aten("torch.sym_ite")
def if_then_else(a: Operand, b: Operand, c: Operand) -> Tensor:
    return ops.where(number(a), number(b), number(c))


@aten("torch.sym_sum")
def total(a: Operand) -> Tensor:
    return functools.reduce(operator.add, map(number, a))


@aten("sym_size", "size")
def size(x: Measured, dim: int) -> Tensor:
    return number(x.shape[dim])


@aten("sym_numel", "numel")
def element_count(x: Measured) -> Tensor:
    return number(x.size)


@aten("item", "_local_scalar_dense")
def item(x: Tensor) -> Tensor:
    wide = dtypes.int64 if x.dtype in dtypes.INTEGERS else dtypes.promote(x.dtype, dtypes.float64)
    return ops.astype(ops.reshape(x, ()), x.dtype if x.dtype == dtypes.bool_ else wide)


@aten("is_nonzero")
def truth(x: Tensor) -> Tensor:
    return ops.reshape(x != 0, ())


@aten("equal")
def are_equal(x: Tensor, other: Tensor) -> Tensor:
    return ops.all(x == other) if x.shape == other.shape else number(False)
