"""Sequences, which are Python lists, and optionals, which are their content or None."""

from typing import Any

from secant import ops
from secant.base.dtypes import int64
from secant.base.errors import ModelError, OutOfRangeError, UnsupportedError
from secant.base.sizes import ceil_divide
from secant.interop.common import control_flow
from secant.interop.common.checks import axis_of, only
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.ops.shapes import parts_of
from secant.interop.graph.op_table import Flag, Integers, Known, elements
from secant.interop.runtime.interpreter import Routine
from secant.tensor import Tensor

Sequence = list[Any]

LONGEST = 2**18  # each tensor of a sequence costs Python's time and memory, however small it is
LONGEST_COMPILED = 256


def _position(given: Integers, places: int, length: int) -> int:
    position = int(only(given, "position"))
    if not -length <= position < places:
        raise OutOfRangeError(f"position {position} is out of range for a sequence of {length}.")
    return position + length if position < 0 else position


@onnx_op("SequenceEmpty", since=11)
def empty(*, dtype: int = 1) -> list[Sequence]:
    return [[]]


@onnx_op("SequenceConstruct", since=11)
def construct(*items: Tensor) -> list[Sequence]:
    return [list(items)]


@onnx_op("SequenceLength", since=11)
def length(sequence: Sequence) -> Tensor:
    return ops.asarray(len(sequence), dtype=int64)


@onnx_op("SequenceAt", since=11)
def at(sequence: Sequence, position: Integers) -> Tensor:
    return sequence[_position(position, len(sequence), len(sequence))]


@onnx_op("SequenceInsert", since=11)
def insert(sequence: Sequence, item: Tensor, position: Integers | None = None) -> list[Sequence]:
    place = len(sequence) if position is None else _position(position, len(sequence) + 1, len(sequence))
    return [[*sequence[:place], item, *sequence[place:]]]


@onnx_op("SequenceErase", since=11)
def erase(sequence: Sequence, position: Integers | None = None) -> list[Sequence]:
    place = _position([-1] if position is None else position, len(sequence), len(sequence))
    return [[*sequence[:place], *sequence[place + 1 :]]]


@onnx_op("SplitToSequence", since=11)
def split(x: Tensor, split: Known | None = None, *, axis: int = 0, keepdims: Flag = 1) -> list[Sequence]:
    axis = axis_of(axis, x.ndim)
    sizes, total = [1] if split is None else list(map(int, elements(split))), int(x.shape[axis])
    is_even = (split is None or not split.ndim) and sizes[0] > 0
    count = ceil_divide(total, sizes[0]) if is_even else len(sizes)
    if count > LONGEST:
        raise UnsupportedError(f"a sequence may have up to {LONGEST:,} tensors, not {count:,}.")
    if count > LONGEST_COMPILED:
        control_flow.require_eager()
    if split is None and not keepdims:
        return [list(ops.unstack(x, axis=axis))]
    sizes = [min(sizes[0], total - start) for start in range(0, total, sizes[0])] if is_even else sizes
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise ModelError(f"the parts {sizes} do not make up an axis of {total}.")
    return [parts_of(x, list(sizes), axis)]


@onnx_op("ConcatFromSequence", since=11)
def concat(sequence: Sequence, *, axis: int, new_axis: Flag = 0) -> Tensor:
    return (ops.stack if new_axis else ops.concat)(sequence, axis=axis)


@onnx_op("SequenceMap", since=17, outputs=None)
def map_(sequence: Sequence, *others: Any, body: Routine) -> list[Sequence]:
    columns = [other if isinstance(other, list) else [other] * len(sequence) for other in others]
    rows = [body(*items) for items in zip(sequence, *columns, strict=True)]
    return [[row[place] for row in rows] for place in range(len(body.graph.outputs))]


@onnx_op("Optional", since=15)
def optional(content: Any = None, *, type: Any = None) -> list[Any]:
    return [content]


@onnx_op("OptionalHasElement", since=15)
def has_element(content: Any = None) -> Tensor:
    return ops.asarray(content is not None)


@onnx_op("OptionalGetElement", since=15)
def get_element(content: Any) -> list[Any]:
    if content is None:
        raise ModelError("the optional is empty.")
    return [content]
