"""Lists of tensors: TensorFlow 2's TensorList, and TensorFlow 1's TensorArray.

Both are one immutable value. A TensorArray has a handle and a "flow", a dummy number that orders its reads and
writes. Here the flow is the list itself, and the handle is the dummy.
"""

import itertools
from dataclasses import replace
from typing import Any, TypeAlias

from secant import ops
from secant.base.dtypes import int32
from secant.base.errors import ShapeError
from secant.core.tracing import this_thread
from secant.interop.common import control_flow
from secant.interop.formats.tensorflow.ops.common import size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.list_values import (
    LONGEST,
    UNLIMITED,
    Blank,
    Filling,
    PartialShape,
    Rows,
    TensorList,
    rows_of,
)
from secant.interop.graph.op_table import elements
from secant.interop.runtime.stage_values import StandIn
from secant.primitives.indexing import checked_indices
from secant.tensor import Tensor, wrap

AnyList: TypeAlias = TensorList | StandIn


def _built(items: AnyList) -> TensorList:
    return items.built() if isinstance(items, StandIn) else items


def _blank(length: Tensor, dtype: Any, shape: PartialShape, grows: bool = False, most: Any = UNLIMITED) -> AnyList:
    (count,) = elements(length)
    blank = Blank(count, dtype, shape, grows, most)
    return blank if _is_traced(dtype) and 0 <= count <= LONGEST else blank.built()


def _is_traced(dtype: Any) -> bool:
    return this_thread.staging is not None and dtype is not str


def _length(items: AnyList) -> Any:
    if isinstance(items, Rows):
        return items.rows.shape[0]
    return items.length if isinstance(items, Blank) else len(_built(items).items)


def _item(items: AnyList, index: Tensor, shape: Tensor | None = None) -> Any:
    if isinstance(items, Rows) and not index.ndim:
        return items.at(index)
    return _built(items).read([_number(index)], None if shape is None else _shape(shape))[0]


def _with_item(items: AnyList, index: Tensor, x: Tensor, grow: bool = False) -> AnyList:
    if isinstance(items, Filling):
        return items.written(index, x, grow)
    return _built(items).written([_number(index)], [x], grow)


def _gathered(items: AnyList, indices: Tensor, shape: PartialShape) -> Any:
    if isinstance(items, Rows) and indices.ndim == 1:
        return items.at(indices)
    return _built(items).stacked(_numbers(indices), shape)


def _numbers(x: Tensor) -> list[int]:
    return [int(number) for number in elements(x)]


def _number(x: Tensor) -> int:
    (number,) = _numbers(x)
    return number


def _shape(x: Tensor) -> PartialShape:
    return tuple(elements(x)) if x.ndim else None


def _pieces(x: Any, lengths: Tensor) -> list[Any]:
    bounds = [0, *itertools.accumulate(_numbers(lengths))]
    if bounds[-1] != x.shape[0]:
        raise ShapeError(f"the lengths add up to {bounds[-1]}, but the tensor has {x.shape[0]} rows.")
    return [x[start:stop] for start, stop in itertools.pairwise(bounds)]


@tf_op("EmptyTensorList")
def empty(shape: Tensor, most: Tensor, *, element_dtype: Any) -> list[AnyList]:
    return [_blank(ops.asarray(0), element_dtype, _shape(shape), most=elements(most)[0])]


@tf_op("TensorListReserve")
def reserve(shape: Tensor, length: Tensor, *, element_dtype: Any) -> list[AnyList]:
    return [_blank(length, element_dtype, _shape(shape))]


@tf_op("TensorListFromTensor")
def from_tensor(x: Tensor, shape: Tensor, *, element_dtype: Any) -> list[AnyList]:
    if _is_traced(element_dtype) and x.ndim:
        return [Rows(x)]
    control_flow.require_eager()
    return [TensorList(tuple(rows_of(x)), element_dtype, x.shape[1:])]


@tf_op("TensorListSplit")
def split(x: Tensor, shape: Tensor, lengths: Tensor, *, element_dtype: Any) -> list[AnyList]:
    return [TensorList(tuple(_pieces(x, lengths)), element_dtype, _shape(shape))]


@tf_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Tensor,
    indices: Tensor,
    shape: Tensor,
    length: Tensor | None = None,
    *,
    element_dtype: Any,
) -> list[AnyList]:
    blank = TensorList((), element_dtype, _shape(shape)).resized(0 if length is None else max(_number(length), 0))
    return [blank.written(_numbers(indices), rows_of(x), grow=True)]


@tf_op("TensorListScatterIntoExistingList")
def scatter_into(items: AnyList, x: Tensor, indices: Tensor, *, element_dtype: Any) -> list[AnyList]:
    return [_built(items).written(_numbers(indices), rows_of(x), grow=True)]


@tf_op("TensorListSetItem")
def set_item(
    items: AnyList, index: Tensor, x: Tensor, *, element_dtype: Any, resize_if_index_out_of_bounds: bool = False
) -> list[AnyList]:
    return [_with_item(items, index, x, resize_if_index_out_of_bounds)]


@tf_op("TensorListPushBack")
def push_back(items: AnyList, x: Tensor, *, element_dtype: Any) -> list[AnyList]:
    if isinstance(items, Filling):
        return [items.written(None, x)]
    return [_built(items).pushed(x)]


@tf_op("TensorListPopBack", outputs=2)
def pop_back(items: AnyList, shape: Tensor, *, element_dtype: Any) -> list[Any]:
    whole = _built(items)
    (last,) = whole.read([len(whole.items) - 1], _shape(shape))
    return [replace(whole, items=whole.items[:-1]), last]


@tf_op("TensorListResize")
def resize(items: AnyList, length: Tensor) -> list[AnyList]:
    return [_built(items).resized(_number(length))]


@tf_op("TensorListGetItem")
def get_item(items: AnyList, index: Tensor, shape: Tensor, *, element_dtype: Any) -> list[Any]:
    return [_item(items, index, shape)]


@tf_op("TensorListGather")
def gather(items: AnyList, indices: Tensor, shape: Tensor, *, element_dtype: Any) -> Any:
    return _gathered(items, indices, _shape(shape))


@tf_op("TensorListStack")
def stack(items: AnyList, shape: Tensor, *, element_dtype: Any, num_elements: int = -1) -> Any:
    count = _length(items)
    if num_elements != -1 and num_elements != count:
        raise ShapeError(f"the list should have {num_elements} tensors, but has {int(count)}.")
    return items.rows if isinstance(items, Rows) else _built(items).stacked(range(count), _shape(shape))


@tf_op("TensorListConcat", outputs=2)
def concat(items: AnyList, *, element_dtype: Any, element_shape: PartialShape = None) -> tuple[Any, Tensor]:
    return _built(items).joined(element_shape[1:] if element_shape else None)


@tf_op("TensorListConcatV2", outputs=2)
def concat_v2(items: AnyList, shape: Tensor, lengths: Tensor, *, element_dtype: Any) -> tuple[Any, Tensor]:
    items = _built(items)
    row = (_shape(shape) or ())[1:] if shape.ndim else None
    if row is not None and (unwritten := [i for i, x in enumerate(items.items[: lengths.size]) if x is None]):
        sizes = _numbers(lengths)
        items = items.written(unwritten, [items.read([i], (sizes[i], *row))[0] for i in unwritten])
    return items.joined(row)


@tf_op("TensorListLength")
def length(items: AnyList) -> Tensor:
    return size_tensor(_length(items), int32)


@tf_op("TensorListElementShape")
def element_shape(items: AnyList, *, shape_type: Any = int32) -> Tensor:
    shape = _built(items).shape
    return ops.asarray(-1 if shape is None else shape, dtype=shape_type)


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
    return [ops.asarray(0), _blank(length, dtype, element_shape, dynamic_size)]


@tf_op("TensorArrayWriteV3")
def array_write(handle: Tensor, index: Tensor, x: Tensor, items: AnyList) -> list[AnyList]:
    return [_with_item(items, index, x)]


@tf_op("TensorArrayScatterV3")
def array_scatter(handle: Tensor, indices: Tensor, x: Tensor, items: AnyList) -> list[AnyList]:
    if isinstance(items, Blank) and not items.grows and x.shape[:1] == indices.shape == (items.length,):
        places = wrap(checked_indices(indices.value, items.length, 0, "a list", from_end=False))
        return [Rows(ops.scatter(ops.zeros_like(x), places, x))]
    return [replace(_built(items), shape=x.shape[1:]).written(_numbers(indices), rows_of(x))]


@tf_op("TensorArraySplitV3")
def array_split(handle: Tensor, x: Tensor, lengths: Tensor, items: AnyList) -> list[AnyList]:
    return [_built(items).written(range(int(lengths.size)), _pieces(x, lengths))]


@tf_op("TensorArrayReadV3")
def array_read(handle: Tensor, index: Tensor, items: AnyList, *, dtype: Any) -> list[Any]:
    return [_item(items, index)]


@tf_op("TensorArrayGatherV3")
def array_gather(
    handle: Tensor, indices: Tensor, items: AnyList, *, dtype: Any, element_shape: PartialShape = None
) -> Any:
    return _gathered(items, indices, element_shape)


@tf_op("TensorArrayConcatV3", outputs=2)
def array_concat(
    handle: Tensor, items: AnyList, *, dtype: Any, element_shape_except0: PartialShape = None
) -> tuple[Any, Tensor]:
    return _built(items).joined(element_shape_except0)


@tf_op("TensorArraySizeV3")
def array_size(handle: Tensor, items: AnyList) -> Tensor:
    return length(items)


@tf_op("TensorArrayCloseV3")
def array_close(handle: Tensor) -> Tensor:
    return handle
