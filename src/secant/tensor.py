"""The Tensor that users hold: a cell with an immutable Value in it, and operators that call the public ops."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from copy import deepcopy
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from secant.base import dlpack, dtypes
from secant.base.callers import is_called_by_secant
from secant.base.dtypes import DType
from secant.base.equivalents import Count
from secant.base.errors import ArgumentError, DTypeError, ExchangeError, ShapeError, TraceError
from secant.base.ranks import launch
from secant.base.sizes import Shape, Size, hints
from secant.core.backend import DEFAULT_DEVICE, backend_of, check_device, deferred, to_host
from secant.core.cells import Cell, Watched, open_frames
from secant.core.observing import observers
from secant.core.registry import Registry, overridden
from secant.core.strided import Strided, view_of
from secant.core.tracing import running, this_thread
from secant.core.value import ArrayType, Concrete, Value, from_host, owned
from secant.interpreters.forward import Dual
from secant.interpreters.staging import known_elements
from secant.primitives.movement import on_device

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")  # of the Array API

# The ops fill it, and the operators below read it. So this module need not import them.
functions: Registry[str, Callable[..., Any]] = Registry("public op")
new_tensor = object.__new__
_new_tuple, _ref, _Array = tuple.__new__, weakref.ref, np.ndarray

# The items of an index that NumPy reads as secant does, and without a copy.
BASIC_ITEMS = frozenset({int, slice, NoneType, EllipsisType, np.int64})


def _operators(name: str) -> tuple[Any, Any, Any]:
    """An operator, its reflection and its in-place form. `ops/_support/operators.py` replaces some."""
    target = f"the target of the in-place {name}"

    def forward(self: Tensor, other: Any) -> Any:
        return functions[name](self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        return functions[name](other, self)

    def in_place(self: Tensor, other: Any) -> Any:
        if self._viewed and self.stands_for_array:
            raise lost_array_write()
        result = functions[name](self, other)
        new, old = result._value, self._value
        if running or deferred.settle or new.type != old.type or new.device != old.device:
            self.assign(result.value, target)
        else:
            self._value = new
        return self

    return forward, reflected, in_place


def lost_array_write() -> ArgumentError:
    return ArgumentError(
        "this tensor stands for a NumPy array among a transform's arguments, and writing to it would not change that "
        "array. Pass a tensor, made with sc.asarray, or return a new one, made with x = x + 1 or x.copy()."
    )


def _unary(name: str) -> Callable[[Tensor], Any]:
    return lambda self: functions[name](self)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: functions[name](self, *arguments)


class Tensor(Cell):
    """An array of numbers on a device. Make one with `sc.asarray`.

    Tensors never alias: writing to one changes no other. Every op whose first argument is a tensor is also a method.

    >>> x = sc.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x.T + 1).sum()
    Tensor(56., dtype=float32)
    """

    __array_priority__ = 1000  # so that `ndarray * tensor` gives a Tensor

    _viewed: tuple[weakref.ref[Any], ...] = ()  # the tensors and arrays that this would be a view of, in NumPy
    adapter: Any = None  # what nn.lora has added to a weight
    provenance: Any = None  # of a weight from a model file: why it trains or does not, and its names in the source

    def __init__(self, data: Any, dtype: Any = None, device: str | None = None) -> None:
        self._value = wrap(functions["asarray"](data, dtype=dtype, device=device).value)._value
        self._made_in = open_frames()

    @property
    def shape(self) -> Shape:
        return self._value.type.shape

    @property
    def dtype(self) -> DType:
        return self._value.type.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Size:
        size = self._value.size
        return Count(size) if type(size) is int and not is_called_by_secant() else size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return self._value.device or DEFAULT_DEVICE

    @property
    def T(self) -> Tensor:
        return functions["transpose"](self)

    @property
    def mT(self) -> Tensor:
        return functions["matrix_transpose"](self)

    real = property(_method("real"))
    imag = property(_method("imag"))

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = (
        _operators(name)[0] for name in ("less", "less_equal", "greater", "greater_equal")
    )
    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "abs", "bitwise_invert"))
    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any, /) -> Any:
        # A loop's index is another each time, so the dispatch cache would not help. NumPy works the view out instead.
        x: Any = self._value
        is_basic = type(key) in BASIC_ITEMS or (type(key) is tuple and BASIC_ITEMS.issuperset(map(type, key)))
        is_plain = (type(x) is Concrete or type(x) is Strided) and x.device == DEFAULT_DEVICE
        if is_basic and is_plain and not (running or observers or overridden):
            try:
                part = x.array[key]
            except (IndexError, TypeError, ValueError):  # the op says what is wrong
                pass
            else:
                return _cut(self, x, part if type(part) is _Array else np.asarray(part))
        return functions["getitem"](self, key)

    def __round__(self, decimals: int = 0) -> Any:
        return functions["round"](self, decimals)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else functions["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else functions["not_equal"](self, other)

    if TYPE_CHECKING:

        def __getattr__(self, op: str) -> Any: ...

    # Writing

    def __setitem__(self, key: Any, value: Any, /) -> None:
        functions["setitem"](self, key, value)

    def assign(self, new: Value, target: str) -> None:
        """Rebind the cell. `target` names it in errors."""
        if not running and type(new) is Concrete and new.type == self._value.type and new.device == self._value.device:
            if deferred.settle:
                deferred.settle()
            self._value = new
            return
        if len(new.shape) != self.ndim or new.shape != self.shape:
            raise ShapeError(f"{target} has the shape {hints(self.shape)}, but the result has {hints(new.shape)}.")
        if new.dtype != self.dtype:
            raise DTypeError(f"{target} is {self.dtype}, but the result is {new.dtype}. Convert it with astype.")
        self.value = on_device(owned(new), self._value.device)

    def viewing(self, source: Any) -> Self:
        """Note that NumPy would have returned this as a view of `source`."""
        if isinstance(source, Tensor):
            self._viewed = source.lineage()
        return self

    def lineage(self) -> tuple[weakref.ref[Any], ...]:
        """What a tensor that is cut from this one would be a view of, in NumPy."""
        return (*[ref for ref in self._viewed if ref() is not None], _ref(self))

    def standing_for(self, argument: Any) -> Self:
        """Mark this as a transform's stand-in for an argument, so it refuses writes if that is a view or an array."""
        if isinstance(argument, Tensor):
            self._viewed = argument._viewed
        elif isinstance(argument, np.ndarray):
            self._viewed = (weakref.ref(argument),)
        return self

    @property
    def is_view(self) -> bool:
        return any(ref() is not None for ref in self._viewed)

    @property
    def stands_for_array(self) -> bool:
        for ref in self._viewed:  # noqa: SIM110  (`x[1:] += y` asks, and a generator takes four times as long)
            if isinstance(ref(), np.ndarray):
                return True
        return False

    def refuse_if_view(self) -> None:
        if not self._viewed:
            return
        if self.stands_for_array:
            raise lost_array_write()
        if self.is_view:
            raise ArgumentError(
                "this tensor was cut from another, and writing to it would not change that one, as it would in NumPy. "
                "Write to the original, as in x[0, 1] = v, or call .copy() first."
            )

    # Reading

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self._numbers("np.asarray")
        if copy or (dtype is not None and dtype != self.dtype):
            return np.array(array, dtype=dtype, copy=copy)
        array = array.view()
        array.setflags(write=False)
        return array

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}.")
        return sys.modules["secant"]

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        value, own = self.value, self.__dlpack_device__()
        if own != dlpack.HOST and isinstance(value, Concrete) and (dl_device is None or tuple(dl_device) == own):
            return backend_of[value.device].to_dlpack(value, stream, max_version, copy)
        if own != dlpack.HOST and copy is False:
            raise ExchangeError(f"copy=False shares memory, which is on the device {own}, not {dl_device}.")
        return dlpack.export(self._numbers("DLPack"), stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return backend_of[self.device].dlpack_device

    def tolist(self) -> Any:
        return self._numbers("tolist").tolist()

    def item(self) -> Any:
        try:
            return self._number("item") if running else self._value.array.item()  # type: ignore[attr-defined]
        except (AttributeError, ValueError):  # it is not on the host, or not one element
            pass
        return self._number("item")

    def __float__(self) -> float:
        return float(self._number("float"))

    def __int__(self) -> int:
        return int(self._number("int"))

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __bool__(self) -> bool:
        return bool(self._number("a Python `if`, `while`, `and` or `or`"))

    def __index__(self) -> int:
        if self.dtype not in dtypes.INTEGERS or self.ndim:
            raise DTypeError(f"only an integer scalar can be an index or a size, not {self._value.type}.")
        return self._number("using it as an index or a size")

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("a tensor with no axes has no length.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, element: Any) -> bool:
        return bool((self == element).any())

    def _number(self, use: str) -> Any:
        value = self._value
        if not running and type(value) is Concrete and type(value.buffer) is np.ndarray and value.buffer.size == 1:
            return value.buffer.item()
        if self.size != 1:
            raise ShapeError(
                f"{use} needs one element, but the shape is {hints(self.shape)}. Index it, or reduce it with "
                "sum, any or all."
            )
        return self._numbers(use).item()

    def _numbers(self, use: str) -> np.ndarray:
        value = self.value
        if isinstance(value, Concrete):
            return to_host(value)
        elements = known_elements(value)
        if elements is not None:
            return elements.astype(value.dtype) if elements.dtype == object else elements
        if value.interpreter is not None:
            value.interpreter.require_running()
        if isinstance(value, Dual):
            raise TraceError(
                f"{use} would cut a value off from its gradient. Keep it a tensor and use secant's ops, or write "
                "sc.stop_gradient(x) if that is meant."
            )
        raise TraceError(
            f"{use} needs the numbers of a {value.type}, which is being traced and has none yet. Use sc.cond or "
            "sc.where for `if` and sc.while_loop for `while`, return the value from the function, or list the argument "
            "in jit's static_argnums."
        )

    def __repr__(self) -> str:
        kind, value = type(self).__name__, self._value if not running else self.value
        if not isinstance(value, Concrete):
            return f"{kind}(traced {value.type})"
        shown = _printable(value)
        details = [np.array2string(shown, separator=", ", prefix=f"{kind}(")]
        details += [f"shape={self.shape}"] * (not 0 < shown.size <= np.get_printoptions()["threshold"])
        details += [f"dtype={self.dtype}"] + [f"device={self.device!r}"] * (self.device != DEFAULT_DEVICE)
        return f"{kind}({', '.join(details)})"

    def __str__(self) -> str:
        """Just the numbers, by NumPy's print options. They can be seen under `grad` too."""
        value = self._value if not running else self.value
        while isinstance(value, Dual):
            value = value.primal
        return str(_printable(value)) if isinstance(value, Concrete) else repr(self)

    def __format__(self, spec: str) -> str:
        return format(self._number("a format"), spec) if spec else str(self)

    def __copy__(self) -> Self:
        duplicate = wrap(self.value, type(self))  # a Value never changes, so it can be shared
        if self.is_host_state:
            duplicate._value = self._value
        vars(duplicate).update(self._attributes())
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = self.__copy__()
        vars(duplicate).update(deepcopy(self._attributes(), memo))
        return duplicate

    def _attributes(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name not in ("_value", "_viewed", "_made_in")}

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_host_state:
            return host_cell, (np.array(self._numbers("pickling")),)
        state = self._attributes()
        return _restored, (type(self), self._numbers("pickling"), self._value.device), state or None


def _cut(source: Tensor, base: Concrete, part: np.ndarray) -> Tensor:
    """A tensor for `part`, which is NumPy's view of the source's Value."""
    result = new_tensor(Tensor)
    result._value = view_of(base, part, _new_tuple(ArrayType, (part.shape, part.dtype)))
    result._viewed = source.lineage() if source._viewed else (_ref(source),)
    return result


def _printable(value: Concrete) -> np.ndarray:
    """A view is not copied out, since a later sum over it could then round differently."""
    numbers = value.array if type(value) is Strided else to_host(value)
    return numbers.astype(np.float32) if value.dtype == dtypes.bfloat16 else numbers


class Parameter(Tensor, Watched):
    """A Module's weight. It trains unless it is frozen."""

    # Whether it has 16 bits only to save memory, and is computed with as float32, as a language model's weights are.
    # Its Module widens it before it trains, since rounding would lose most updates.
    compact = False

    @property
    def frozen(self) -> bool:
        self.watch()
        return bool(self._version)

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._version = bool(frozen)


class Buffer(Tensor):
    """A Module's state that does not train, such as a running mean."""


def wrap(value: Value, kind: type[Tensor] = Tensor, share: bool = False) -> Any:
    """A new Tensor that holds a Value. Borrowed bytes are copied, unless the user asked to share them."""
    if value.interpreter is None:
        if running and this_thread.staging is not None:
            value = this_thread.staging.lift(value)
        elif value.borrowed or value.device is None:
            value = on_device(value if share else owned(value), value.device or DEFAULT_DEVICE)
    tensor = new_tensor(kind)
    tensor._value = value
    if running:
        tensor._made_in = open_frames()
    return tensor


def placeholder(type: ArrayType) -> Tensor:
    """A tensor with a type and no numbers, for a trace that reads only its shape and dtype."""
    tensor = new_tensor(Tensor)
    tensor._value = Concrete(type, np.empty(0), None)
    return tensor


def host_cell(array: np.ndarray, kind: type[Tensor] = Tensor) -> Any:
    """State that belongs to no trace and no device, so it combines with operands on any device."""
    tensor = new_tensor(kind)
    tensor._value, tensor.is_host_state = from_host(array), True
    return tensor


# A number that differs for each rank, and for each batch element under vmap. Random draws hash it into their key.
lane = host_cell(np.array(launch.rank << 32, np.int64))


def _restored(kind: type[Tensor], numbers: np.ndarray, device: str | None) -> Tensor:
    numbers, device = np.array(numbers, order="C"), device and check_device(device)
    return wrap(Concrete(ArrayType(numbers.shape, numbers.dtype), backend_of[device].upload(numbers), device), kind)
