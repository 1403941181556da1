"""The scalar program: what an elementwise op does to one element, as a DAG of steps that any target can render.

A target renders these steps. None is ever given operands for which C would leave it undefined.

    input, constant                           leaves; `detail` is the operand's position, or the number
    add, subtract, multiply, divide, negate   integers wrap around, and their division truncates
    remainder, and, or, xor, shift_left, shift_right
    less, less_equal, equal, not_equal        only not_equal holds for NaN
    abs, sqrt, floor, ceil, trunc, round      of floats, as in IEEE 754
    multiply_add                              a * b + c, which a target may or may not fuse
    cast, view                                the same number, or the same bits, in another dtype
    select, rare                              a choice; the first side of `rare` need not run unless it is chosen
    real, imag, complex                       the parts of a complex number
    carried, repeat                           a variable of a loop, and what it holds once the Loop in `detail` ends
    library                                   the C function that `detail` names, for float64: see freestanding.py
    fast_path                                 a `library` step, a condition, and an inline form for where it holds

Any other step is a named one, whose `detail` is its portable form: a target renders that, unless it has a faster way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from secant.base.dtypes import DType, bool_
from secant.base.weak import WeakValues


def _operator(step: str, gives: DType | None = None) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def apply(left: Any, right: Any) -> Scalar:
        left, right = _alike(left, right)
        return make(step, gives or left.dtype, left, right)

    return apply, lambda right, left: apply(left, right)


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """One step and its operands. Equal steps are one object, so shared work is done once.

    A Python number may stand wherever a Scalar can, and takes the dtype of the Scalar that it meets.
    """

    step: str
    dtype: DType
    operands: tuple[Scalar, ...]
    detail: Any

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __mod__, __rmod__ = _operator("remainder")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shift_left")
    __rshift__, __rrshift__ = _operator("shift_right")
    __lt__, __gt__ = _operator("less", bool_)
    __le__, __ge__ = _operator("less_equal", bool_)
    equals, _ = _operator("equal", bool_)
    differs, _ = _operator("not_equal", bool_)

    def __neg__(self) -> Scalar:
        return self.unary("negate")

    def __abs__(self) -> Scalar:
        return self.unary("abs")

    def __invert__(self) -> Scalar:
        return self ^ self.like(~self.dtype.type(0))

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value until its kernel runs: use select")

    def __repr__(self) -> str:
        return f"Scalar({self.step}, {self.dtype})"

    def unary(self, step: str) -> Scalar:
        return make(step, self.dtype, self)

    def like(self, other: Any) -> Scalar:
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    def cast(self, dtype: DType) -> Scalar:
        """The same number. An integer wraps around; a float is truncated, and must fit."""
        return self if dtype == self.dtype else make("cast", dtype, self)

    def view(self, dtype: DType) -> Scalar:
        return self if dtype == self.dtype else make("view", dtype, self)


class Loop(NamedTuple):
    first: tuple[Scalar, ...]
    carried: tuple[Scalar, ...]
    condition: Scalar
    updates: tuple[Scalar, ...]

    def results(self) -> list[Scalar]:
        return [make("repeat", value.dtype, value, detail=self) for value in self.carried]


_made: WeakValues[Scalar] = WeakValues()


def make(step: str, dtype: DType, *operands: Scalar, detail: Any = None) -> Scalar:
    # Constants are told apart by their bits: 0.0 is not -0.0, and NaN is NaN.
    key = (step, dtype, operands, detail.tobytes() if step == "constant" else detail)
    if (scalar := _made.get(key)) is None:
        scalar = _made[key] = Scalar(step, dtype, operands, detail)
    return scalar


def constant(number: Any, dtype: DType) -> Scalar:
    return make("constant", dtype, detail=dtype.type(number))


def _alike(*operands: Any) -> list[Scalar]:
    model = next(operand for operand in operands if isinstance(operand, Scalar))
    scalars = [model.like(operand) for operand in operands]
    if any(scalar.dtype != model.dtype for scalar in scalars):
        raise TypeError(f"the operands of a step must share a dtype: {scalars}")
    return scalars


def select(condition: Scalar, if_true: Any, if_false: Any) -> Scalar:
    sides = _alike(if_true, if_false)
    return make("select", sides[0].dtype, condition, *sides)


def rare(condition: Scalar, slow: Scalar, usual: Scalar) -> Scalar:
    """A select whose first side is long and seldom chosen, so that a target should branch around it. Not in loops."""
    return make("rare", usual.dtype, condition, *_alike(slow, usual))


def multiply_add(a: Any, b: Any, c: Any) -> Scalar:
    operands = _alike(a, b, c)
    return make("multiply_add", operands[0].dtype, *operands)


def library(function: str, *operands: Scalar) -> Scalar:
    return make("library", operands[0].dtype, *operands, detail=function)


def fast_path(call: Scalar, is_ordinary: Scalar, inline: Scalar) -> Scalar:
    """A library call that a target may replace with the `inline` form wherever `is_ordinary` holds."""
    return make("fast_path", call.dtype, call, is_ordinary, inline)


def repeat(
    first: Sequence[Scalar], condition: Callable[..., Scalar], body: Callable[..., Sequence[Scalar]]
) -> list[Scalar]:
    """`while condition(*values): values = body(*values)`, starting from `first`. Loops do not nest."""
    carried = tuple(make("carried", value.dtype, detail=position) for position, value in enumerate(first))
    return Loop(tuple(first), carried, condition(*carried), tuple(body(*carried))).results()


def named(portable_form: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Make a function a step of its own, under its name, so that a target may replace it."""

    @functools.wraps(portable_form)
    def step(*arguments: Any) -> Scalar:
        operands = _alike(*arguments)
        portable = portable_form(*operands)
        return make(portable_form.__name__, portable.dtype, *operands, detail=portable)

    return step
