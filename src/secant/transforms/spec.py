"""The description of a tensor without its numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from secant.base.dtypes import DType, as_dtype, float32
from secant.base.errors import ShapeError

TEXT: DType = np.dtype(str)


@dataclass(frozen=True, init=False)
class Spec:
    """A shape and a dtype. A string is a dynamic dimension; a shape of None leaves even the rank open.

    The dtype `str` describes a model's strings.

    >>> sc.Spec(("batch", 3), sc.float32)
    Spec(('batch', 3), float32)
    """

    shape: tuple[int | str, ...] | None
    dtype: DType

    def __init__(self, shape: Iterable[Any] | None, dtype: Any = float32) -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable | None):
            raise ShapeError(f"Spec: shape must be a tuple such as ('batch', 3), not {shape!r}.")
        object.__setattr__(self, "shape", None if shape is None else tuple(map(_size, shape)))
        object.__setattr__(self, "dtype", TEXT if _is_text(dtype) else as_dtype(dtype))

    @property
    def is_tensor(self) -> bool:
        return self.dtype.kind != "U"

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype if self.dtype.kind != 'U' else 'str'})"


def _is_text(dtype: Any) -> bool:
    return dtype is str or (isinstance(dtype, np.dtype) and dtype.kind in "OU")


def _size(size: Any) -> int | str:
    if isinstance(size, str):
        return size
    if not isinstance(size, Integral) or size < 0:
        raise ShapeError(f"Spec: a size must be a count, or a name if it is dynamic, not {size!r}.")
    return int(size)
