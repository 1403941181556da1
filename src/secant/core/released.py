"""Weights whose own memory has been released, because a prepacked copy holds the same numbers in another order.

Programs that read only that copy never notice. Whatever else asks for the `buffer` makes it an ordinary Value again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from secant.base.caching import compiling
from secant.core.value import ArrayType, Concrete

_slot = vars(Concrete)["buffer"]  # it holds the function that unpacks


class Released(Concrete):
    __slots__ = ()

    def __new__(cls, type: ArrayType, buffer: Any, device: str | None) -> Any:
        return Concrete(type, buffer, device)  # so that `type(x)(x.type, x.buffer, device)` serves for any Concrete

    def _restored(self) -> np.ndarray:
        with compiling:
            _slot.__set__(self, array := unpacked(self))
            self.__class__ = Concrete  # type: ignore[assignment]
        return array

    buffer = array = property(_restored)


def release(value: Concrete, unpack: Callable[[], np.ndarray]) -> None:
    """`unpack` gives the value's bytes in new memory. Another thread finds a valid Value between any two steps."""
    with compiling:
        value.__class__ = Released
        _slot.__set__(value, unpack)


def unpacked(value: Concrete) -> np.ndarray:
    """Its buffer. A released value stays so, and the array is a temporary copy."""
    held = _slot.__get__(value) if type(value) is Released else value.buffer
    return held().reshape(-1).view(value.dtype).reshape(value.shape) if callable(held) else held
