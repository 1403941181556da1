"""What takes the place of an outside NumPy array or float while a function is traced.

A stand-in that reaches an op becomes an input of the program. If Python itself reads its numbers, it hands over the
real ones and notes that, so that the program is guarded on them. To other threads it acts as the value itself.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from secant.base import dtypes
from secant.base.callers import apparent_class
from secant.base.errors import TraceError
from secant.base.trees import map_leaves
from secant.core.cells import Cell
from secant.core.tracing import this_thread
from secant.core.value import Value, from_host
from secant.ops._support.conversion import Proxy, TracedScalar, value_of
from secant.tensor import Tensor

MOST_PARTS = 64  # of one array that are guarded one by one, since each costs a Python call


class Contents:
    """An array's numbers as they were at one moment."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self._layout, self._bytes = array, (array.shape, array.dtype), bytearray(array.tobytes())

    def is_current(self) -> bool:
        array = self._array
        if (array.shape, array.dtype) != self._layout:
            return False
        is_equal = self._bytes.__eq__(array)  # compares a dense array where it lies
        return self._bytes == array.tobytes() if is_equal is NotImplemented else is_equal

    def as_array(self) -> np.ndarray:
        shape, dtype = self._layout
        return np.frombuffer(self._bytes, dtype).reshape(shape)


class Selection(Contents):
    """The numbers that an index picked from an array, where NumPy gives no view of them."""

    def __init__(self, source: np.ndarray, key: Any) -> None:
        self._source, self._shape, self._key = source, source.shape, copy.deepcopy(key)
        super().__init__(np.asarray(source[key]))

    def is_current(self) -> bool:
        if self._source.shape != self._shape:
            return False
        self._array = np.asarray(self._source[self._key])
        return super().is_current()


class ArrayStandIn(Proxy):
    __slots__ = ("__weakref__", "cell", "original", "reads", "whole")

    def __init__(self, array: np.ndarray) -> None:
        self.original = array
        self.cell: Cell | None = None  # through which ops have read it
        self.whole: Contents | None = None  # once Python has read it
        self.reads: list[Contents] = []  # of the whole, and of slices

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.original)

    shape = property(operator.attrgetter("original.shape"))
    dtype = property(operator.attrgetter("original.dtype"))
    ndim = property(operator.attrgetter("original.ndim"))
    size = property(operator.attrgetter("original.size"))
    __hash__ = None  # type: ignore[assignment]

    def operand(self) -> Any:
        """Python may write to what it has read, so from then on an op takes the numbers as they are at that moment."""
        if this_thread.staging is None:
            return self.original
        if self.reads or type(self.original) is not np.ndarray or self.dtype not in dtypes.ALL:
            return self._read()
        if self.cell is None:
            self.cell = Cell()
            self.cell._value, self.cell.pin = value_of(self.original, "an array"), self._pinned
        return self.cell.value

    def _read(self) -> np.ndarray:
        if self.whole is None:
            self.whole = Contents(self.original)
            self.reads.append(self.whole)
        return self.original

    def _pinned(self) -> Value:
        self._read()
        assert self.whole is not None
        return value_of(self.whole.as_array(), "an array")

    def __len__(self) -> int:
        return len(self.original)

    def __getitem__(self, key: Any) -> Any:
        """A few rows of a large array are all that has to be guarded."""
        key = _read_all(key)
        part = self.original[key]
        if self.cell is not None or self.whole or len(self.reads) >= MOST_PARTS:
            self._read()
        elif isinstance(part, np.ndarray) and np.may_share_memory(part, self.original):
            self.reads.append(Contents(part))
        elif self.dtype in dtypes.ALL and _is_plain(key):
            self.reads.append(Selection(self.original, key))
        else:
            self._read()
        return part

    def __getattr__(self, name: str) -> Any:
        getattr(self.original, name)  # looking for an attribute that arrays lack reads nothing
        return getattr(self._read(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_read_all(inputs), **_read_all(options))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_read_all(arguments), **_read_all(options))


def _is_plain(key: Any) -> bool:
    """Whether an index holds nothing traced, and so can be used again once the trace is over."""
    if type(key) is slice:
        key = key.start, key.stop, key.step
    if type(key) in (tuple, list):
        return all(map(_is_plain, key))
    return key is None or key is ... or issubclass(type(key), int | np.integer | np.ndarray)


def _read_all(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf._read() if type(leaf) is ArrayStandIn else leaf, tree)


def _delegated(name: str, yields_to_tensor: bool) -> Callable[..., Any]:
    def method(self: ArrayStandIn, *others: Any, **options: Any) -> Any:
        if yields_to_tensor and isinstance(others[0], Tensor):
            return NotImplemented
        return getattr(self._read(), name)(*_read_all(others), **options)

    return method


_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
for _name in (*_ARITHMETIC, "divmod", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(ArrayStandIn, f"__{_name}__", _delegated(f"__{_name}__", yields_to_tensor=True))
for _name in (
    *(prefix + name for prefix in "ri" for name in _ARITHMETIC),
    *("neg", "pos", "abs", "invert", "bool", "int", "float", "complex", "index", "iter", "contains", "setitem"),
    *("repr", "str", "format", "array", "copy", "deepcopy", "reduce_ex"),
):
    setattr(ArrayStandIn, f"__{_name}__", _delegated(f"__{_name}__", yields_to_tensor=False))


class NumberStandIn(Tensor):
    """For one of NumPy's floats, which has a dtype of its own."""

    is_host_state = True

    def __init__(self, number: float | np.floating) -> None:
        self.original, self.is_pinned = number, False
        self._value, self.pin = from_host(np.array(number)), self._pinned

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return apparent_class(self, type(self.original))

    def _pinned(self) -> Value:
        self.is_pinned = True
        return self._value

    def _read(self) -> Any:
        self.is_pinned = True
        return self.original

    def assign(self, new: Value, target: str) -> None:
        raise TraceError(f"{target} is a number, which cannot be written to.")

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._read())

    def __repr__(self) -> str:
        return repr(self._read())

    def __str__(self) -> str:
        return str(self._read())

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class FloatStandIn(NumberStandIn, TracedScalar):
    """For a Python float, which takes the dtype of the tensor that it meets."""


def stand_in_for(number: float | np.floating) -> NumberStandIn:
    return FloatStandIn(number) if type(number) is float else NumberStandIn(number)


def original(value: Any) -> Any:
    """The value itself, or the one that it stands in for."""
    return value.original if issubclass(type(value), ArrayStandIn | NumberStandIn) else value
