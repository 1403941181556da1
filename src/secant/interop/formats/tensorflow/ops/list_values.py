"""A list of tensors, and its symbolic forms, which a counted loop reads and fills while it is traced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from secant import ops
from secant.base.dtypes import int64
from secant.base.errors import OutOfRangeError, ShapeError, TraceError
from secant.base.sizes import Size, hints, must_equal, same
from secant.interop.common import control_flow
from secant.interop.graph.op_table import elements
from secant.interop.runtime.stage_values import StandIn
from secant.primitives.indexing import checked_indices, take
from secant.tensor import Tensor, wrap

LONGEST = 2**24
UNLIMITED = -1

PartialShape: TypeAlias = tuple[Any, ...] | None  # -1 is an unknown size, and None an unknown rank


@dataclass(frozen=True, eq=False)
class TensorList:
    items: tuple[Any, ...]  # None where nothing was written, which reads as zeros
    dtype: Any
    shape: PartialShape
    grows: bool = False  # by a write past its end
    most: Size = UNLIMITED  # the length at which nothing more may be pushed
    declared: PartialShape = None  # the shape that each tensor must fit

    def __post_init__(self) -> None:
        control_flow.require_eager()

    def resized(self, length: int) -> Self:
        if not 0 <= length <= LONGEST:
            raise OutOfRangeError(f"a list may have from 0 to {LONGEST:,} tensors, not {length:,}.")
        return replace(self, items=self.items[:length] + (None,) * (length - len(self.items)))

    def written(self, indices: Sequence[int], values: Iterable[Any], grow: bool = False) -> Self:
        length = max(len(self.items), max(indices, default=-1) + 1)
        target = self.resized(length) if grow or self.grows else self
        items = list(target.items)
        for index, value in zip(indices, values, strict=True):
            require_fit(value, self.declared)
            items[target._checked(index)] = value
        return replace(self, items=tuple(items))

    def pushed(self, x: Any) -> Self:
        if not has_room(self.most, len(self.items) + 1):
            raise OutOfRangeError(f"the list is full: its max_num_elements is {self.most}.")
        return self.written([len(self.items)], [x], grow=True)

    def read(self, indices: Iterable[int], hint: PartialShape = None) -> list[Any]:
        items = [self.items[self._checked(index)] for index in indices]
        zeros = self._zeros((), hint) if any(item is None for item in items) else None
        return [zeros if item is None else item for item in items]

    def stacked(self, indices: Iterable[int], hint: PartialShape) -> Any:
        items = self.read(indices, hint)
        return self._library.stack(items) if items else self._zeros((0,), hint)

    def joined(self, hint: PartialShape) -> tuple[Any, Tensor]:
        """The tensors end to end, and the length of each. `hint` is the shape of a row."""
        items = self.read(range(len(self.items)), None if hint is None else (-1, *hint))
        rows = replace(self, shape=self.shape and self.shape[1:])
        whole = self._library.concat(items) if items else rows._zeros((0,), hint)
        return whole, ops.asarray([item.shape[0] for item in items], dtype=int64)

    @property
    def _library(self) -> Any:
        return np if self.dtype is str else ops

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.items):
            raise OutOfRangeError(f"the index {index} is out of range for a list of {len(self.items)} tensors.")
        return index

    def _zeros(self, leading: tuple[int, ...], hint: PartialShape) -> Any:
        written = next((item.shape for item in self.items if item is not None), None)
        known = [shape for shape in (self.shape, hint, written) if shape is not None]
        shape = [next((size for size in sizes if size >= 0), -1) for sizes in zip(*known, strict=True)]
        if not known or -1 in shape:
            raise ShapeError("a tensor that was never written is read from a list, and its shape is not known.")
        if self.dtype is str:
            return np.full((*leading, *shape), "", object)
        return ops.zeros((*leading, *shape), dtype=self.dtype)


def has_room(most: Size, length: Size) -> bool:
    return same(most, UNLIMITED) or most >= length


def require_fit(x: Any, shape: PartialShape) -> None:
    if shape is None:
        return
    if len(shape) != x.ndim or not all(wanted < 0 or must_equal(size, wanted) for size, wanted in zip(x.shape, shape)):
        raise ShapeError(f"the model requires the shape {hints(shape)} here, not {hints(x.shape)}.")


def rows_of(x: Any) -> list[Any]:
    return [x[index, ...] for index in range(len(x))] if isinstance(x, np.ndarray) else list(ops.unstack(x))


@dataclass(frozen=True, eq=False)
class Blank(StandIn):
    """Nothing has been written yet."""

    length: Size
    dtype: Any
    shape: PartialShape
    grows: bool = False
    most: Size = UNLIMITED

    def built(self) -> TensorList:
        control_flow.require_eager()  # before a size is fixed
        shape = self.shape and tuple(map(int, self.shape))
        return TensorList((), self.dtype, shape, self.grows, int(self.most), shape).resized(int(self.length))


@dataclass(frozen=True, eq=False)
class Rows(StandIn):
    """Every item, in one tensor."""

    rows: Tensor
    grows: bool = False
    most: Size = UNLIMITED

    def built(self) -> TensorList:
        control_flow.require_eager()
        return TensorList(tuple(rows_of(self.rows)), self.rows.dtype, self.rows.shape[1:], self.grows, int(self.most))

    def at(self, indices: Tensor) -> Tensor:
        places = checked_indices(indices.value, self.rows.shape[0], 0, "a list", from_end=False)
        return wrap(take(self.rows.value, places, axis=0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Reading(Rows):
    """A list of which each iteration reads its own row. The scan supplies that row, which keeps gradients cheap."""

    counters: tuple[Tensor, ...]  # each is the iteration's number
    row: Tensor

    def at(self, indices: Tensor) -> Tensor:
        return self.row if any(indices is counter for counter in self.counters) else super().at(indices)


@dataclass(frozen=True, eq=False)
class Filling(StandIn):
    """A list to which each iteration writes one item, which the scan collects."""

    blank: Blank
    counters: tuple[Tensor, ...]
    iterations: Size
    item: Tensor | None = None

    def written(self, index: Tensor | None, x: Tensor, grow: bool = False) -> Self:
        """Write at the iteration's own index, or append if there is no index, or overwrite the only item."""
        length = self.blank.length
        if index is None:
            fits = same(length, 0) and has_room(self.blank.most, self.iterations)
        elif any(index is counter for counter in self.counters):
            fits = ((grow or self.blank.grows) and same(length, 0)) or length == self.iterations
        else:
            fits = same(length, 1) and elements(index) == [0]
        require_fit(x, self.blank.shape)
        return replace(self, item=x) if fits and self.item is None else self.built()

    def built(self) -> NoReturn:
        raise TraceError("the loop does more with a list than to fill it in order.")
