"""TensorFlow's ops whose results have sizes that depend on data, written as the ONNX ops that have such results."""

import math
from typing import Any

from secant import ops
from secant.base.dtypes import INTEGERS, DType, float32, float64, int32, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import same
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export import data_dependent, dynamic_control
from secant.interop.formats.onnx.export.data_dependent import onnx_op
from secant.interop.formats.onnx.export.nodes import onnx_node, operator_of
from secant.interop.formats.tensorflow.ops.control import Routine, truth
from secant.interop.graph.op_table import OpTable
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap

ALWAYS = OpTable()
WHEN_NEEDED = OpTable()  # for a node that cannot be traced as it is

# The ops that can be traced once these inputs, which hold counts, are data-dependent sizes
COUNTS = {
    **dict.fromkeys(["Fill", "Empty", "Zeros", "Ones"], (0,)),
    **dict.fromkeys(["RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"], (0,)),
    **dict.fromkeys(
        ["Tile", "BroadcastTo", "Pad", "PadV2", "TopKV2", "OneHot", "Bincount", "DenseBincount", "SparseToDense"], (1,)
    ),
    **dict.fromkeys(["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"], (1,)),
    **dict.fromkeys([f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Min", "Max")], (2,)),
}
TO_THE_END = 2**62


def tf_form(*names: str, table: OpTable = ALWAYS) -> Any:
    def register(function: Any) -> Any:
        for name in names:
            table.register(name, since=1, outputs=None)(function)
        return function

    return register


def _vector(x: Any, dtype: DType = int64) -> Tensor:
    return ops.reshape(ops.astype(ops.asarray(x), dtype), (-1,))


def _is(size: Any, number: int) -> bool:
    return size is not None and same(size, number)


def count_of(size: Any) -> Any:
    """An element of a shape, unless it is -1."""
    return None if isinstance(size, int) and size < 0 else size


# Branches and loops


@tf_form("If", "StatelessIf")
def if_(predicate: Tensor, *, then_branch: Routine, else_branch: Routine) -> list[Any]:
    return dynamic_control.branch(truth(predicate), then_branch, else_branch)


@tf_form("While", "StatelessWhile")
def while_(*state: Any, cond: Routine, body: Routine) -> list[Any]:
    return dynamic_control.loop(lambda *values: truth(cond(*values)[0]), body, state)


# Selecting by data


@tf_form("Where")
def where(condition: Tensor) -> Tensor:
    return onnx_op("NonZero", condition != 0, outline=[condition.ndim, None], of=int64).T


@tf_form("Unique", "UniqueWithCounts", table=WHEN_NEEDED)
def unique(x: Tensor, *, out_idx: DType = int32) -> list[Tensor]:
    """ONNX Runtime has no kernel for most dtypes. It gives each first place, from which the values are read."""

    def make(types: list[ArrayType]) -> Any:
        keys = ops.astype(x, int64 if x.dtype in INTEGERS else float64)
        kinds = (ArrayType(types[0].shape, keys.dtype), types[0], ArrayType(x.shape, int64), types[0])
        found.extend(onnx_node(keys.value, operator=operator_of("Unique", {"sorted": 0}), results=kinds))
        return found[1:2]

    found: list[Value] = []
    data_dependent.typed(make, [[None]], [int64])
    _, firsts, inverse, counts = map(wrap, found)
    return [ops.take(x, firsts, axis=0), ops.astype(inverse, out_idx), ops.astype(counts, out_idx)]


@tf_form("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, floor: Any = -math.inf) -> Tensor:
    candidates = [ops.astype(x, float32) for x in (boxes[None], scores[None, None])]
    settings = _vector(most), _vector(overlap, float32), _vector(floor, float32)
    return ops.astype(onnx_op("NonMaxSuppression", *candidates, *settings, outline=[None, 3], of=int64)[:, 2], int32)


@tf_form("NonMaxSuppression")
def suppress_by_attribute(boxes: Tensor, scores: Tensor, most: Tensor, *, iou_threshold: Any = 0.5) -> Tensor:
    return suppress(boxes, scores, most, iou_threshold)


@tf_form("NonMaxSuppressionV4")
def suppress_and_count(*inputs: Tensor, pad_to_max_output_size: bool = False) -> list[Tensor]:
    return suppress_softly(*inputs, ops.asarray(0.0), pad_to_max_output_size=pad_to_max_output_size)[::2]


@tf_form("NonMaxSuppressionV5")
def suppress_softly(*inputs: Tensor, pad_to_max_output_size: bool = False) -> list[Tensor]:
    boxes, scores, most, overlap, floor, sigma = inputs
    if data_dependent.known(sigma) != [0]:
        raise UnsupportedError("ONNX has no soft non-max suppression. Save the part before it, with outputs=.")
    indices = suppress(boxes, scores, most, overlap, floor)
    results = [indices, ops.take(scores, indices, axis=0)]
    if pad_to_max_output_size:
        (length,) = data_dependent.known(data_dependent.as_sizes(most))
        results = [ops.pad(x, [(0, length - x.shape[0])]) for x in results]
    return [*results, ops.asarray(indices.shape[0], dtype=int32)]


@tf_form("Reshape", table=WHEN_NEEDED)
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    return onnx_op(
        "Reshape", x, _vector(shape), outline=list(map(count_of, data_dependent.known(shape))), of=x.dtype, allowzero=1
    )


@tf_form("Range", table=WHEN_NEEDED)
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype in INTEGERS:
        return onnx_op("Range", start, limit, delta, outline=[None], of=start.dtype)
    # ONNX Runtime would count in float64, and may find room for one more.
    count = ops.astype(ops.ceil((limit - start) / delta), int64)
    steps = onnx_op("Range", ops.zeros_like(count), count, ops.ones_like(count), outline=[None], of=int64)
    return ops.astype(steps, start.dtype) * delta + start


@tf_form("Slice", table=WHEN_NEEDED)
def slice_by_sizes(x: Tensor, begin: Tensor, sizes: Tensor) -> Tensor:
    bounds = zip(x.shape, data_dependent.known(begin), data_dependent.known(sizes), strict=True)
    outline = [whole if _is(start, 0) and _is(size, -1) else count_of(size) for whole, start, size in bounds]
    ends = ops.where(sizes < 0, TO_THE_END, _vector(begin) + _vector(sizes))
    return onnx_op("Slice", x, _vector(begin), ends, outline=outline, of=x.dtype)


@tf_form("StridedSlice", table=WHEN_NEEDED)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    steps, axis = data_dependent.known(strides), 0
    if not all(isinstance(step, int) for step in steps):
        raise UnsupportedError("its strides depend on data.")
    for i, (first, last, step) in enumerate(zip(data_dependent.known(begin), data_dependent.known(end), steps)):
        if ellipsis_mask >> i & 1:
            axis = x.ndim - sum(not new_axis_mask >> later & 1 for later in range(i + 1, len(steps)))
        elif new_axis_mask >> i & 1:
            x, axis = ops.expand_dims(x, axis=axis), axis + 1
        elif shrink_axis_mask >> i & 1:
            outline = [*x.shape[:axis], *x.shape[axis + 1 :]]
            x = onnx_op("Gather", x, ops.astype(begin[i], int64), outline=outline, of=x.dtype, axis=axis)
        else:
            starts, stops = begin_mask >> i & 1, end_mask >> i & 1
            if isinstance(x.shape[axis], int) and (starts or type(first) is int) and (stops or type(last) is int):
                x = x[(slice(None),) * axis + (slice(None if starts else first, None if stops else last, step),)]
            elif not (starts and stops and step == 1):
                edge = TO_THE_END if step > 0 else -TO_THE_END
                bounds = [-edge if starts else begin[i], edge if stops else end[i], axis, step]
                x = onnx_op("Slice", x, *map(_vector, bounds), outline=replaced(x.shape, axis, None), of=x.dtype)
            axis += 1
    return x
