"""The registry of what each elementwise primitive computes, by name and dtype."""

from collections.abc import Callable, Iterable

from secant.base.dtypes import DType, float32, float64
from secant.base.errors import Function
from secant.compiler.scalar.doubles import in_float64
from secant.compiler.scalar.program import Scalar
from secant.core.registry import Registry

# (name, dtype of the last operand) -> function of Scalars. A half with no form of its own computes in float32.
forms: Registry[tuple[str, DType], Callable[..., Scalar]] = Registry("scalar form")
transcendentals: dict[str, Callable[..., Scalar]] = {}  # secant's own forms of the C library's functions


def form(name: str, dtypes: Iterable[DType]) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        forms.update({(name, dtype): function for dtype in dtypes})
        return function

    return add


def define(dtypes: Iterable[DType], **functions: Callable[..., object]) -> None:
    """Register the forms that fit on a line."""
    for name, function in functions.items():
        form(name, dtypes)(function)


def transcendental(own: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Register a function under its own name, for float32. In float64 it is the C library's, sped up by `doubles.py`.

    A target with no such library uses this function for float64 too, unless `freestanding.py` has another.
    """
    name = own.__name__
    transcendentals[name] = own

    @form(name, (float32, float64))
    def function(*operands: Scalar) -> Scalar:
        return own(*operands) if operands[0].dtype == float32 else in_float64(name, *operands)

    return function
