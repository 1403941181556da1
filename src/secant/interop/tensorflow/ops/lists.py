"""Lists of tensors: TensorFlow 2's TensorList, and TensorFlow 1's TensorArray.

Both are one immutable value. A TensorArray has a handle and a "flow", a dummy number that orders its reads and
writes. Here the flow is the list itself, and the handle is the dummy.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

import secant as sc
from secant.base.errors import OutOfRangeError, ShapeError
from secant.interop import flow
from secant.interop.table import elements
from secant.interop.tensorflow.ops.common import tf_op
from secant.tensor import Tensor

LONGEST = 2**24

PartialShape: TypeAlias = tuple[Any, ...] | None  # -1 is an unknown size, and None an unknown rank


@dataclass(frozen=True, eq=False)
class TensorList:
    items: tuple[Any, ...]  # None where nothing was written, which reads as zeros
    dtype: Any
    shape: PartialShape
    grows: bool = False  # by a write past its end

    def __post_init__(self) -> None:
        flow.require_eager()

    def resized(self, length: int) -> Self:
        if not 0 <= length <= LONGEST:
            raise OutOfRangeError(f"a list may have from 0 to {LONGEST:,} tensors, not {length:,}.")
        return replace(self, items=self.items[:length] + (None,) * (length - len(self.items)))

    def written(self, indices: Sequence[int], values: Iterable[Any], grow: bool = False) -> Self:
        length = max(len(self.items), max(indices, default=-1) + 1)
        target = self.resized(length) if grow or self.grows else self
        items = list(target.items)
        for index, value in zip(indices, values, strict=True):
            items[target._checked(index)] = value
        return replace(self, items=tuple(items))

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
        return whole, sc.asarray([item.shape[0] for item in items], dtype=sc.int64)

    @property
    def _library(self) -> Any:
        return np if self.dtype is str else sc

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
        return sc.zeros((*leading, *shape), dtype=self.dtype)


def _numbers(x: Tensor) -> list[int]:
    return [int(number) for number in elements(x)]


def _number(x: Tensor) -> int:
    (number,) = _numbers(x)
    return number


def _shape(x: Tensor) -> PartialShape:
    return tuple(_numbers(x)) if x.ndim else None


def _rows(x: Any) -> list[Any]:
    return [x[index, ...] for index in range(len(x))] if isinstance(x, np.ndarray) else list(sc.unstack(x))


def _pieces(x: Any, lengths: Tensor) -> list[Any]:
    bounds = [0, *itertools.accumulate(_numbers(lengths))]
    if bounds[-1] != x.shape[0]:
        raise ShapeError(f"the lengths add up to {bounds[-1]}, but the tensor has {x.shape[0]} rows.")
    return [x[start:stop] for start, stop in itertools.pairwise(bounds)]


@tf_op("EmptyTensorList")
def empty(shape: Tensor, most: Tensor, *, element_dtype: Any) -> list[TensorList]:
    return [TensorList((), element_dtype, _shape(shape))]


@tf_op("TensorListReserve")
def reserve(shape: Tensor, length: Tensor, *, element_dtype: Any) -> list[TensorList]:
    return [TensorList((), element_dtype, _shape(shape)).resized(_number(length))]


@tf_op("TensorListFromTensor")
def from_tensor(x: Tensor, shape: Tensor, *, element_dtype: Any) -> list[TensorList]:
    flow.require_eager()
    return [TensorList(tuple(_rows(x)), element_dtype, x.shape[1:])]


@tf_op("TensorListSplit")
def split(x: Tensor, shape: Tensor, lengths: Tensor, *, element_dtype: Any) -> list[TensorList]:
    return [TensorList(tuple(_pieces(x, lengths)), element_dtype, _shape(shape))]


@tf_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Tensor,
    indices: Tensor,
    shape: Tensor,
    length: Tensor | None = None,
    *,
    element_dtype: Any,
) -> list[TensorList]:
    blank = TensorList((), element_dtype, _shape(shape)).resized(0 if length is None else max(_number(length), 0))
    return [blank.written(_numbers(indices), _rows(x), grow=True)]


@tf_op("TensorListScatterIntoExistingList")
def scatter_into(items: TensorList, x: Tensor, indices: Tensor, *, element_dtype: Any) -> list[TensorList]:
    return [items.written(_numbers(indices), _rows(x), grow=True)]


@tf_op("TensorListSetItem")
def set_item(
    items: TensorList, index: Tensor, x: Tensor, *, element_dtype: Any, resize_if_index_out_of_bounds: bool = False
) -> list[TensorList]:
    return [items.written([_number(index)], [x], grow=resize_if_index_out_of_bounds)]


@tf_op("TensorListPushBack")
def push_back(items: TensorList, x: Tensor, *, element_dtype: Any) -> list[TensorList]:
    return [replace(items, items=(*items.items, x))]


@tf_op("TensorListPopBack", outputs=2)
def pop_back(items: TensorList, shape: Tensor, *, element_dtype: Any) -> list[Any]:
    (last,) = items.read([len(items.items) - 1], _shape(shape))
    return [replace(items, items=items.items[:-1]), last]


@tf_op("TensorListResize")
def resize(items: TensorList, length: Tensor) -> list[TensorList]:
    return [items.resized(_number(length))]


@tf_op("TensorListGetItem")
def get_item(items: TensorList, index: Tensor, shape: Tensor, *, element_dtype: Any) -> list[Any]:
    return items.read([_number(index)], _shape(shape))


@tf_op("TensorListGather")
def gather(items: TensorList, indices: Tensor, shape: Tensor, *, element_dtype: Any) -> Any:
    return items.stacked(_numbers(indices), _shape(shape))


@tf_op("TensorListStack")
def stack(items: TensorList, shape: Tensor, *, element_dtype: Any, num_elements: int = -1) -> Any:
    if num_elements not in (-1, len(items.items)):
        raise ShapeError(f"the list should have {num_elements} tensors, but has {len(items.items)}.")
    return items.stacked(range(len(items.items)), _shape(shape))


@tf_op("TensorListConcat", outputs=2)
def concat(items: TensorList, *, element_dtype: Any, element_shape: PartialShape = None) -> tuple[Any, Tensor]:
    return items.joined(element_shape[1:] if element_shape else None)


@tf_op("TensorListConcatV2", outputs=2)
def concat_v2(items: TensorList, shape: Tensor, lengths: Tensor, *, element_dtype: Any) -> tuple[Any, Tensor]:
    row = (_shape(shape) or ())[1:] if shape.ndim else None
    if row is not None and (unwritten := [i for i, x in enumerate(items.items[: lengths.size]) if x is None]):
        sizes = _numbers(lengths)
        items = items.written(unwritten, [items.read([i], (sizes[i], *row))[0] for i in unwritten])
    return items.joined(row)


@tf_op("TensorListLength")
def length(items: TensorList) -> Tensor:
    return sc.asarray(len(items.items), dtype=sc.int32)


@tf_op("TensorListElementShape")
def element_shape(items: TensorList, *, shape_type: Any = sc.int32) -> Tensor:
    return sc.asarray(-1 if items.shape is None else items.shape, dtype=shape_type)


@tf_op("TensorArrayV3", outputs=2)
def array(
    length: Tensor,
    *,
    dtype: Any,
    element_shape: PartialShape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> list[Any]:
    return [sc.asarray(0), TensorList((), dtype, element_shape, dynamic_size).resized(_number(length))]


@tf_op("TensorArrayWriteV3")
def array_write(handle: Tensor, index: Tensor, x: Tensor, items: TensorList) -> list[TensorList]:
    return [items.written([_number(index)], [x])]


@tf_op("TensorArrayScatterV3")
def array_scatter(handle: Tensor, indices: Tensor, x: Tensor, items: TensorList) -> list[TensorList]:
    return [replace(items, shape=x.shape[1:]).written(_numbers(indices), _rows(x))]


@tf_op("TensorArraySplitV3")
def array_split(handle: Tensor, x: Tensor, lengths: Tensor, items: TensorList) -> list[TensorList]:
    return [items.written(range(int(lengths.size)), _pieces(x, lengths))]


@tf_op("TensorArrayReadV3")
def array_read(handle: Tensor, index: Tensor, items: TensorList, *, dtype: Any) -> list[Any]:
    return items.read([_number(index)])


@tf_op("TensorArrayGatherV3")
def array_gather(
    handle: Tensor, indices: Tensor, items: TensorList, *, dtype: Any, element_shape: PartialShape = None
) -> Any:
    return items.stacked(_numbers(indices), element_shape)


@tf_op("TensorArrayConcatV3", outputs=2)
def array_concat(
    handle: Tensor, items: TensorList, *, dtype: Any, element_shape_except0: PartialShape = None
) -> tuple[Any, Tensor]:
    return items.joined(element_shape_except0)


@tf_op("TensorArraySizeV3")
def array_size(handle: Tensor, items: TensorList) -> Tensor:
    return length(items)


@tf_op("TensorArrayCloseV3")
def array_close(handle: Tensor) -> Tensor:
    return handle
