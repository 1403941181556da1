"""A jitted call's arguments, taken apart into the inputs of a program and what selects that program."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from secant.base.config import config
from secant.base.dtypes import EXACT, DType
from secant.base.errors import DTypeError
from secant.base.trees import Structure, flatten
from secant.core.backend import DEFAULT_DEVICE, to_host
from secant.core.cells import Cell, Watched, holding
from secant.core.ownership import make_exclusive
from secant.core.value import Concrete, Value
from secant.ops._support.conversion import is_scalar, scalar_as, value_of, widest_dtype
from secant.tensor import Tensor

MOST_GUARDED = 16  # elements of an argument whose value selects a program

_ARRAYS = frozenset({Tensor, np.ndarray})
_FROM_NUMPY = np.ndarray | np.generic


class Static:
    """An argument that is part of the recording. Modules are told apart by identity, the rest by type and value."""

    def __init__(self, content: Any) -> None:
        self.content = content
        leaves, structure = flatten(content)
        self._key = (structure, *map(_identity, leaves))

    def __repr__(self) -> str:
        return f"Static({self.content!r})"

    def __hash__(self) -> int:
        try:
            return hash(self._key)
        except TypeError:
            raise DTypeError(
                f"jit: an argument of type {type(self.content).__name__} is neither a tensor nor hashable. "
                "Pass tensors in tuples, lists and dicts, and other settings as hashable values."
            ) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


def _identity(leaf: Any) -> Any:
    if isinstance(leaf, Watched | Cell):
        return id(leaf)
    return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf  # -0.0 is not 0.0, and NaN is NaN


class Guarded(Static):
    """An array or a number among the arguments whose value selects the program. It stays the input `number`, so that
    a write reaches it."""

    def __init__(self, source: Any, value: Concrete, number: int) -> None:
        numbers = to_host(value).copy()
        self.content, self.number = source if is_scalar(source) else numbers, number
        self._key = (is_scalar(source), value.type, numbers.tobytes(), number)


class Kind(NamedTuple):
    """Everything about a call's arguments but their sizes and numbers."""

    structure: Structure
    slots: tuple[int | Static, ...]
    inputs: tuple[tuple[DType, int, str | None, bool], ...]  # dtype, rank, device, and whether it is a Python number
    views: tuple[int, ...]
    default_float: DType

    def on_host(self) -> "Kind":
        """With host data, such as NumPy arrays, in the place of tensors on the default device."""
        inputs = [(*x[:2], None if x[2] == DEFAULT_DEVICE else x[2], x[3]) for x in self.inputs]
        return self._replace(inputs=tuple(inputs))


class Arguments:
    """One call's arguments, taken apart into the inputs and their hashable `kind`."""

    __slots__ = ("kind", "shapes", "slots", "sources", "structure", "values")

    def __init__(
        self, tree: Any, by_identity: Collection[int] = (), distinct: bool = False, guarded: Collection[int] = ()
    ) -> None:
        leaves, self.structure = flatten(tree)
        self.sources: list[Any] = []  # what each input came from
        self.values: list[Value] = []
        self.slots: list[int | Static] = []  # for each leaf, its input's number or its content
        numbers: dict[int, int] = {}
        inputs: list[tuple[DType, int, str | None, bool]] = []
        shapes, views = [], []
        for leaf in leaves:
            is_tensor, number = isinstance(leaf, Tensor), len(inputs)
            value = None if by_identity and id(leaf) in by_identity else leaf.value if is_tensor else _input_value(leaf)
            if value is None:
                self.slots.append(leaf if isinstance(leaf, Static) else Static(leaf))
            elif is_tensor and not distinct and numbers.setdefault(id(leaf), number) != number:
                # One tensor passed twice is one cell, so that a write through either name is seen through both.
                self.slots.append(numbers[id(leaf)])
            else:
                shape, dtype = value.type
                self.slots.append(number)
                self.sources.append(leaf)
                self.values.append(value)
                shapes.append(shape)
                inputs.append((dtype, len(shape), value.device, type(leaf) not in _ARRAYS and is_scalar(leaf)))
                if is_tensor and leaf._viewed and leaf.is_view:
                    views.append(number)
        for place in guarded:
            slot = self.slots[place] if place < len(leaves) else None
            if isinstance(slot, int) and isinstance(value := self.values[slot], Concrete) and is_guardable(value):
                self.slots[place] = Guarded(self.sources[slot], value, slot)
        self.kind = Kind(self.structure, tuple(self.slots), tuple(inputs), tuple(views), config.default_float)
        self.shapes = tuple(shapes)

    @property
    def statics(self) -> list[Any]:
        return [slot.content for slot in self.slots if isinstance(slot, Static) and not isinstance(slot, Guarded)]

    def make_exclusive(self, number: int) -> None:
        """See that only this call, and the tensor that it came from, can reach an input's memory."""
        source = self.sources[number]
        cell = source if isinstance(source, Cell) else holding(self.values[number])
        del self.values[number]  # which would count as another holder
        make_exclusive([cell])
        self.values.insert(number, cell.value)


def is_guardable(value: Value) -> bool:
    return isinstance(value, Concrete) and value.dtype in EXACT and value.size <= MOST_GUARDED


def _input_value(leaf: Any) -> Value | None:
    if isinstance(leaf, _FROM_NUMPY) and not isinstance(leaf, str):
        return value_of(leaf, "jit: an array argument")
    if is_scalar(leaf) and not isinstance(leaf, bool):
        return scalar_as(leaf, widest_dtype(leaf), "jit: an argument")
    return None
