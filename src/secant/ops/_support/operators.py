"""The quickest forms of Tensor's operators, which replace the plain ones as their ops are defined."""

from collections.abc import Callable
from typing import Any

from secant.core.ownership import can_write_now, exclusive_array, write_atomically
from secant.core.value import Concrete
from secant.ops._support.call_forms import Delivery
from secant.ops._support.dispatch_cache import LARGE, Site, WritingSite
from secant.tensor import Tensor, wrap

_BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "pow": "pow",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}
_OTHERS = {
    "matmul": "matmul",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "negative": "neg",
    "abs": "abs",
    "bitwise_invert": "invert",
    "setitem": "setitem",
}
_PROPERTIES = {"transpose": "T", "matrix_transpose": "mT"}


def bind_operators(name: str, public: Callable[..., Any], takes_numbers: bool) -> None:
    """If the op has an operator, make it that operator itself, with no call in between."""
    if operator := _BINARY.get(name):
        plain = getattr(Tensor, f"__i{operator}__")
        setattr(Tensor, f"__i{operator}__", _UpdatingSite(name, plain, takes_numbers).public)
    if operator := operator or _OTHERS.get(name):
        setattr(Tensor, f"__{operator}__", public)
    if attribute := _PROPERTIES.get(name):
        setattr(Tensor, attribute, property(public))


class _UpdatingSite(Site):
    """An operator such as `+=`. An entry rebinds a small tensor, and a large one is overwritten if it can be."""

    delivery = Delivery.REBIND

    def __init__(self, name: str, plain: Callable[[Tensor, Any], Tensor], takes_numbers: bool) -> None:
        def updated(x: Tensor, other: Any) -> Tensor:
            return plain(wrap(x.value), other)

        super().__init__(name, updated, takes_numbers)
        self._plain, self._overwritten = plain, WritingSite(name, updated, takes_numbers).public

    def uncached(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        x, other = arguments
        is_large = type(x._value) is Concrete and can_write_now(x) and x.size >= LARGE and not x._viewed
        if is_large and write_atomically(x, lambda private: self._wrote_in_place(private, other)):
            return x
        return self._plain(x, other)

    def _wrote_in_place(self, x: Tensor, other: Any) -> bool:
        return (array := exclusive_array(x)) is not None and self._overwritten(array, other) is not None
