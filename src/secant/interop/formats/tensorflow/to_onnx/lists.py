"""TensorFlow's lists of tensors as ONNX sequences. As in the importer, a TensorArray's "flow" is the list itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from onnx import helper

from secant import ops
from secant.base.dtypes import DType, int32, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import same
from secant.interop.common.checks import require
from secant.interop.formats.onnx.export import data_dependent, dynamic_control
from secant.interop.formats.onnx.export.data_dependent import Outline, onnx_op
from secant.interop.formats.onnx.export.dynamic_control import Items
from secant.interop.formats.onnx.export.nodes import SEQUENCE, WIDER, opset
from secant.interop.formats.onnx.export.sizes import can_be_zero
from secant.interop.formats.tensorflow.to_onnx.forms import count_of, tf_form
from secant.tensor import Tensor

FIRST_OPSET = 14  # in which Identity hands a sequence on


def _sequence(name: str, *inputs: Tensor, **attributes: Any) -> Tensor:
    if opset.get() < FIRST_OPSET:
        raise UnsupportedError(f"lists of tensors need opset {FIRST_OPSET}. Pass opset={FIRST_OPSET} or more.")
    return onnx_op(name, *inputs, outline=SEQUENCE.shape, of=SEQUENCE.dtype, **attributes)


def _held(dtype: DType) -> DType:
    """Runtimes have sequences of few dtypes."""
    return WIDER.get(dtype, dtype)


def _of_rows(x: Tensor) -> Items:
    handle = _sequence("SplitToSequence", x.astype(_held(x.dtype)), axis=0, keepdims=0)
    return Items(handle, x.dtype, x.shape[0], x.shape[1:], x)


def _blank(length: Tensor, dtype: Any, shape: Sequence[Any] | None) -> Items:
    """What was never written reads as zeros, if its shape is known."""
    if dtype is str:
        raise UnsupportedError("it makes a list of strings, which cannot be traced.")
    (count,) = data_dependent.known(data_dependent.as_sizes(length))
    outline = shape if shape is not None and all(count_of(size) is not None for size in shape) else None
    if same(count, 0):
        return Items(_sequence("SequenceEmpty", dtype=helper.np_dtype_to_tensor_dtype(_held(dtype))), dtype, 0, outline)
    if outline is not None:
        return _of_rows(ops.zeros((count, *outline), dtype=dtype))
    # Adding an item of another rank, and removing it, keeps ONNX's shape inference from believing the blanks' shape.
    blanks = _of_rows(ops.zeros((count, 1), dtype=dtype))
    mixed = _sequence("SequenceInsert", blanks.handle, ops.zeros((), dtype=_held(dtype)))
    return Items(_sequence("SequenceErase", mixed), dtype, count, None)


def _outline(items: Items) -> Outline:
    if items.outline is None:
        raise UnsupportedError("it reads a list before anything tells the shape of its tensors.")
    return items.outline


def _inserted(items: Items, x: Tensor, *place: Tensor) -> Items:
    if items.outline is not None and len(items.outline) != x.ndim:
        raise UnsupportedError("it makes a list of tensors with different numbers of axes.")
    outline = x.shape if items.outline is None else data_dependent.common(items.outline, x.shape)
    handle = _sequence("SequenceInsert", items.handle, x.astype(_held(x.dtype)), *place)
    length = None if items.length is None else items.length + 1
    return replace(items, handle=handle, length=length, outline=outline, rows=None)


def _erased(items: Items, *place: Tensor) -> Items:
    length = None if items.length is None else items.length - 1
    return replace(items, handle=_sequence("SequenceErase", items.handle, *place), length=length, rows=None)


def _counted(items: Items) -> Tensor:
    """The length as the running file finds it, so that comparing it decides nothing now."""
    return onnx_op("SequenceLength", items.handle, outline=(), of=int64)


def _joined(items: Items, outline: Outline, new_axis: int) -> Tensor:
    """ONNX cannot join no tensors."""

    def some() -> list[Tensor]:
        held = _held(items.dtype)
        return [onnx_op("ConcatFromSequence", items.handle, outline=outline, of=held, axis=0, new_axis=new_axis)]

    def none() -> list[Tensor]:
        return [ops.zeros([0 if size is None else size for size in outline], dtype=_held(items.dtype))]

    may_be_empty = items.length is None or can_be_zero(items.length)
    (whole,) = dynamic_control.branch(_counted(items) > 0, some, none) if may_be_empty else some()
    return whole.astype(items.dtype)


@tf_form("EmptyTensorList")
def empty(shape: Tensor, most: Tensor, *, element_dtype: Any) -> list[Items]:
    (items,), (limit,) = reserve(shape, ops.asarray(0), element_dtype=element_dtype), data_dependent.known(most)
    return [replace(items, most=limit) if isinstance(limit, int) and limit >= 0 else items]


@tf_form("TensorListReserve")
def reserve(shape: Tensor, length: Tensor, *, element_dtype: Any) -> list[Items]:
    return [_blank(length, element_dtype, data_dependent.known(shape) if shape.ndim else None)]


@tf_form("TensorListFromTensor")
def from_tensor(x: Tensor, shape: Tensor, **_: Any) -> list[Items]:
    return [_of_rows(x)]


@tf_form("TensorListPushBack")
def push_back(items: Items, x: Tensor, **_: Any) -> list[Items]:
    if items.most is not None:
        require(_counted(items) < items.most, f"the list is full: its max_num_elements is {items.most}.")
    return [_inserted(items, x)]


@tf_form("TensorListPopBack")
def pop_back(items: Items, shape: Tensor, **_: Any) -> list[Any]:
    return [_erased(items), get_item(items, ops.asarray(-1))]


@tf_form("TensorListSetItem")
def set_item(items: Items, index: Tensor, x: Tensor, *, resize_if_index_out_of_bounds: bool = False, **_: Any) -> Any:
    place = ops.astype(index, int64)

    def replaced() -> list[Items]:
        return [_erased(_inserted(items, x, place), place + 1)]

    if resize_if_index_out_of_bounds or items.grows:
        return dynamic_control.branch(place == _counted(items), lambda: [_inserted(items, x)], replaced)
    return replaced()


@tf_form("TensorListGetItem")
def get_item(items: Items, index: Tensor, *shape: Tensor, **_: Any) -> Tensor:
    if items.rows is not None:
        return onnx_op("Gather", items.rows, index, outline=_outline(items), of=items.dtype, axis=0)
    item = onnx_op("SequenceAt", items.handle, index, outline=_outline(items), of=_held(items.dtype))
    return item.astype(items.dtype)


@tf_form("TensorListStack")
def stack(items: Items, *shape: Tensor, **_: Any) -> Tensor:
    return _joined(items, [items.length, *_outline(items)], new_axis=1)


@tf_form("TensorListGather")
def gather(items: Items, indices: Tensor, *shape: Tensor, **_: Any) -> Tensor:
    return ops.take(stack(items), indices, axis=0)


@tf_form("TensorListLength")
def length(items: Items) -> Tensor:
    return _counted(items).astype(int32) if items.length is None else ops.asarray(items.length, dtype=int32)


@tf_form("TensorListConcat", "TensorListConcatV2")
def concat(items: Items, *shapes: Tensor, **_: Any) -> list[Any]:
    """The second result, the length of each item, has no form."""
    return [_joined(items, [None, *_outline(items)[1:]], new_axis=0), None]


@tf_form("TensorArrayV3")
def array(size: Tensor, *, dtype: Any, element_shape: Any = None, dynamic_size: bool = False, **_: Any) -> list[Any]:
    return [ops.asarray(0), replace(_blank(size, dtype, element_shape), grows=dynamic_size)]


@tf_form("TensorArrayWriteV3")
def array_write(handle: Tensor, index: Tensor, x: Tensor, items: Items) -> list[Items]:
    return set_item(items, index, x)


@tf_form("TensorArrayScatterV3")
def array_scatter(handle: Tensor, indices: Tensor, x: Tensor, items: Items) -> list[Items]:
    """No item may be written twice, so as many indices as items name each one."""
    if items.length is None or not same(items.length, x.shape[0]):
        raise UnsupportedError("it may fill only a part of its list, which has no form in ONNX.")
    return [replace(_of_rows(ops.take(x, ops.argsort(indices), axis=0)), grows=items.grows)]


@tf_form("TensorArrayReadV3")
def array_read(handle: Tensor, index: Tensor, items: Items, **_: Any) -> Tensor:
    return get_item(items, index)


@tf_form("TensorArrayGatherV3")
def array_gather(handle: Tensor, indices: Tensor, items: Items, **_: Any) -> Tensor:
    return gather(items, indices)


@tf_form("TensorArrayConcatV3")
def array_concat(handle: Tensor, items: Items, **_: Any) -> list[Any]:
    return concat(items)


@tf_form("TensorArraySizeV3")
def array_size(handle: Tensor, items: Items) -> Tensor:
    return length(items)


@tf_form("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList", "TensorListSplit")
@tf_form("TensorListResize", "TensorListElementShape", "TensorArraySplitV3")
def refused(*inputs: Any, **_: Any) -> NoReturn:
    raise UnsupportedError("secant has no ONNX form for this op. Save the part before it, with outputs=.")
