"""Passing values across a graph break. The compiled stages on either side take and give only tensors."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import ALL, EXACT, DType, bool_
from secant.base.sizes import Symbolic
from secant.base.trees import map_leaves
from secant.core.backend import DEFAULT_DEVICE
from secant.core.value import ArrayType
from secant.interpreters.staging import from_sizes, known_elements
from secant.ops._support.conversion import value_of
from secant.primitives.movement import on_device
from secant.tensor import Buffer, Parameter, Tensor, placeholder, wrap

MOST_SIZES = 16  # in one tensor
LARGEST_SIZE = 2**31 - 2  # anything more is a marker, such as "to the end"


@dataclasses.dataclass(frozen=True, slots=True)  # with no attributes that could change, jit need not watch it
class _Pattern:
    dtype: DType
    shape: tuple[int, ...]
    elements: tuple[int | str, ...]  # "+" or "-" where the element is a size of the carrier, with that sign


class AsSizes(NamedTuple):
    """Integers that decide a shape. They travel as the shape of a tensor that nothing reads, so that the stage knows
    them while it is traced, and makes them symbolic once they vary."""

    pattern: _Pattern
    carrier: Tensor

    def tensor(self) -> Tensor:
        sizes = iter(self.carrier.shape)
        signed = [x if isinstance(x, int) else next(sizes) * (-1 if x == "-" else 1) for x in self.pattern.elements]
        elements = np.array(signed, dtype=object)
        return wrap(from_sizes(elements.reshape(self.pattern.shape), self.pattern.dtype))


def as_sizes(x: Tensor | np.ndarray) -> AsSizes | None:
    if x.dtype not in EXACT or x.size > MOST_SIZES:
        return None
    known = known_elements(x.value) if isinstance(x, Tensor) else x
    if known is None:
        return None
    pattern, sizes, may_be_dynamic = [], [], x.dtype.itemsize >= 4
    for element in known.ravel().tolist():
        if may_be_dynamic and 2 <= abs(element) <= LARGEST_SIZE:
            pattern.append("-" if element < 0 else "+")
            sizes.append(abs(element))
        else:
            pattern.append(element)
    return AsSizes(_Pattern(x.dtype, known.shape, tuple(pattern)), placeholder(ArrayType(tuple(sizes), bool_)))


def is_numeric(value: Any) -> bool:
    return value.dtype in ALL if isinstance(value, np.ndarray) else isinstance(value, Tensor)


class StandIn(ABC):
    """A dataclass that represents, in a trace, a value that cannot be traced, such as a list. Sizes may be symbolic."""

    @abstractmethod
    def built(self) -> Any:
        """The value itself, as it is needed once the stage has ended."""


class HostResult(StandIn):
    """Strings or dicts that are made from a stage's tensors. An op that reads one ends the stage.

    Each field is a NumPy array, or a tensor that `built` reads only through `np.asarray`.
    """


class Map(dict[Any, Any]):
    """A model's input that is a map. It knows the dtype of its values even if it has none."""

    dtype: DType


class _Opaque:
    """A result that jit must pass on as it is."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _Record(NamedTuple):
    kind: _Opaque
    fields: dict[str, Any]


def packed(value: Any) -> Any:
    """A stage's result as a tree whose tensors jit finds. A weight stays the cell that it is."""

    def leaf(x: Any) -> Any:
        if isinstance(x, Tensor | Symbolic) and not isinstance(x, Parameter | Buffer):
            return x
        if dataclasses.is_dataclass(x) and not isinstance(x, type):
            return _Record(_Opaque(type(x)), packed(vars(x)))
        return _Opaque(x)

    return map_leaves(leaf, value)


def is_record(packed_value: Any) -> bool:
    return isinstance(packed_value, _Record)


def host_builder(record: _Record) -> Callable[[Sequence[np.ndarray]], Any] | None:
    """For a packed HostResult with an index in place of each tensor: a function that builds it from arrays."""
    kind, fields = record.kind.content, list(record.fields.values())
    if not issubclass(kind, HostResult):
        return None
    return lambda arrays: kind(*[arrays[x] if type(x) is int else x.content for x in fields]).built()


def unpacked(value: Any) -> Any:
    if isinstance(value, Tensor | int) or value is None:
        return value
    if isinstance(value, _Opaque):
        return value.content
    if isinstance(value, _Record):
        record = object.__new__(value.kind.content)
        vars(record).update(unpacked(value.fields))
        if isinstance(record, StandIn):
            vars(record).update({name: moved(x, DEFAULT_DEVICE) for name, x in vars(record).items()})
            return record.built()
        return record
    if isinstance(value, dict):
        return {key: item if type(item) is Tensor else unpacked(item) for key, item in value.items()}
    items = list(map(unpacked, value))
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def moved(value: Any, device: str) -> Any:
    """The value with its tensors on a device."""
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if not is_numeric(value) or (isinstance(value, Tensor) and value.device == device):
        return value
    return wrap(on_device(value_of(value, "a value"), device))
