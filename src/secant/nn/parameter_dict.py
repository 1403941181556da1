"""The dict that `Module.parameters` gives. PyTorch's gives the tensors, so a name that is used as one says so."""

from collections.abc import Iterator
from typing import Any

from secant.base.equivalents import PARAMETER_NAME
from secant.tensor import Parameter


class Name(str):
    __slots__ = ()

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"{self!r} has no attribute {attribute!r}: {PARAMETER_NAME}")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Parameters(dict[str, Parameter]):
    def __iter__(self) -> Iterator[str]:
        return map(Name, super().__iter__())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self.items()),)
