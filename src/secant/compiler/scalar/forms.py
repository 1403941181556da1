"""The registry of what each elementwise primitive computes, by name and dtype."""

from collections.abc import Callable, Iterable

from secant.base.dtypes import DType, float32, float64
from secant.base.errors import Function
from secant.compiler.scalar.doubles import in_float64
from secant.compiler.scalar.program import Scalar
from secant.core.registry import Registry

# (name, dtype of the last operand) -> function of Scalars. A half with no form of its own computes in float32.
forms: Registry[tuple[str, DType], Callable[..., Scalar]] = Registry("scalar form")


def form(name: str, dtypes: Iterable[DType]) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        forms.update({(name, dtype): function for dtype in dtypes})
        return function

    return add


def define(dtypes: Iterable[DType], **functions: Callable[..., object]) -> None:
    """Register the forms that fit on a line."""
    for name, function in functions.items():
        form(name, dtypes)(function)


def transcendental(in_float32: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Register a float32 function under its own name. `doubles.py` has the float64 function of that name."""
    name = in_float32.__name__

    @form(name, (float32, float64))
    def function(*operands: Scalar) -> Scalar:
        return in_float32(*operands) if operands[0].dtype == float32 else in_float64(name, *operands)

    return function
