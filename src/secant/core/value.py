"""Values: immutable arrays, concrete or traced. Rules and decompositions are written on them.

A Value converts and promotes nothing: operands of its operators have its dtype, or are Python scalars that take it.
It is always true, so `tangent and f(tangent)` lets a missing tangent through.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from secant.base.casting import cast
from secant.base.dtypes import DType
from secant.base.sizes import Shape, Size, product
from secant.core.registry import primitives

if TYPE_CHECKING:
    from secant.core.tracing import Interpreter


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(repr, self.shape))}]"


class Typed:
    """Anything that has an ArrayType."""

    __slots__ = ("type",)
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Size:
        return product(self.type.shape)


class Linear(Typed):
    """In a transpose rule, an operand whose cotangent is wanted."""

    def __init__(self, type: ArrayType) -> None:
        self.type = type


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        other = self.like(other)
        return primitives[name](other, self) if reflected else primitives[name](self, other)

    return method


class Value(Typed):
    __slots__ = ()
    __array_ufunc__ = None

    interpreter: Interpreter | None = None  # who traces this value
    device: str | None  # None for host data that goes wherever its fellow operands are
    borrowed = False  # whether the bytes belong to the caller, who may change them later

    def like(self, other: Any) -> Value:
        """A Python scalar as a Value of this one's dtype. A Value stays as it is."""
        return other if isinstance(other, Value) else constant(other, self.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __matmul__ = _operator("matmul")
    equals = _operator("equal")  # `==` stays identity, so that Values can key a dict

    def __neg__(self) -> Value:
        return primitives["negative"](self)

    def __invert__(self) -> Value:
        return primitives["bitwise_invert"](self)

    def astype(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else primitives["convert"](self, dtype=dtype)


class Concrete(Value):
    """A value whose numbers exist. They lie dense and row-major in a buffer that nobody writes to."""

    __slots__ = ("__weakref__", "buffer", "claim", "device", "views")
    array: Any  # the slot of `buffer` under another name, which reads a lazy view without copying it out
    views: Any  # this and `claim` are set once its memory has lazy views (core/strided.py)
    claim: Any

    def __init__(self, type: ArrayType, buffer: Any, device: str | None) -> None:
        self.type, self.buffer, self.device = type, buffer, device

    def __reduce__(self) -> tuple[Any, ...]:
        return Borrowed if self.borrowed else Concrete, (self.type, self.buffer, self.device)


Concrete.array = vars(Concrete)["buffer"]


class Borrowed(Concrete):
    """A caller's NumPy array, read in place."""

    __slots__ = ()
    borrowed = True


def from_host(array: np.ndarray, device: str | None = None) -> Concrete:
    """A Value that takes over a dense array, which nothing else may hold."""
    return Concrete(ArrayType(array.shape, array.dtype), array, device)


def constant(number: Any, dtype: DType) -> Concrete:
    return from_host(cast(np.array(number), dtype))


def owned(value: Value) -> Value:
    """The value, copied if its bytes are borrowed, so that it may outlive the call."""
    return Concrete(value.type, value.buffer.copy(), value.device) if isinstance(value, Borrowed) else value
