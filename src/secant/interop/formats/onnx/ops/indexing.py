"""Ops that pick elements."""

from secant import ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Size, Symbolic, hints
from secant.interop.common.checks import axis_of, one_each, only
from secant.interop.common.gather import gathered_elements
from secant.interop.formats.onnx.ops.common import also_arrays, checked_lengths, distinct_axes, onnx_op
from secant.interop.graph.op_table import Carried, Flag, Integers, Ints, Numbers, Sizes, Weight
from secant.tensor import Tensor

FAR = 2**62  # a bound beyond this means "to the end", whatever a symbolic size turns out to be


@onnx_op("Slice", since=1)
def slice_by_attributes(x: Carried, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Tensor:
    return slice_by_inputs(x, list(starts), list(ends), None if axes is None else list(axes))


@onnx_op("Slice", since=10)
@also_arrays(0)
def slice_by_inputs(
    x: Carried, starts: Sizes, ends: Sizes, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    count = len(starts)
    cut = distinct_axes(one_each(axes or range(count), count, "axes"), x.ndim)
    bounds = zip(starts, one_each(ends, count, "ends"), one_each(steps or [1] * count, count, "steps"))
    slices = {axis: _slice(x.shape[axis], *bound) for axis, bound in zip(cut, bounds)}
    return x[tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))]


def _slice(size: Size, start: Size, end: Size, step: int) -> slice:
    if step == 0:
        raise ModelError("a step must not be 0.")
    if step < 0 and start < 0 and start < -size:
        start = 0  # where Python would give nothing, ONNX stops at the first element
    to_the_end = not isinstance(end, Symbolic) and (end if step > 0 else -end) > FAR
    return slice(start, None if to_the_end else end, int(step))


@onnx_op("Gather", since=1)
@also_arrays(0)
def gather(x: Weight, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis=axis)


@onnx_op("GatherElements", since=11)
@also_arrays(0)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gathered_elements(x, indices, axis)


@onnx_op("GatherND", since=11)
@also_arrays(0)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rank = indices.ndim - 1
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ShapeError(f"{hints(x.shape)} and the indices {hints(indices.shape)} must share {batch_dims} batch axes.")
    batches = [
        ops.reshape(ops.arange(size), (size, *(1,) * (rank - axis - 1)))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    index = (*batches, *(indices[..., axis] for axis in range(indices.shape[-1])))
    return x[index]


@onnx_op("Trilu", since=14)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: Flag = 1) -> Tensor:
    diagonals = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    first = 0 if k is None else ops.reshape(k, ())
    return ops.where(diagonals >= first if upper else diagonals <= first, x, ops.zeros((), dtype=x.dtype))


@onnx_op("OneHot", since=9)
def one_hot(indices: Tensor, depth: Numbers, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = axis_of(axis, indices.ndim + 1), only(depth, "depth")
    if values.shape != (2,):
        raise ShapeError(f"values must be [off_value, on_value], but its shape is {hints(values.shape)}.")
    count = count if isinstance(count, Symbolic) else int(count)
    chosen = ops.expand_dims(ops.astype(indices, dtypes.int64), axis=axis)
    classes = ops.reshape(ops.arange(count), (count, *(1,) * (indices.ndim - axis)))
    return ops.where(ops.where(chosen < 0, chosen + count, chosen) == classes, values[1], values[0])


@onnx_op("ReverseSequence", since=10)
@also_arrays(0)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: Flag = 1, time_axis: Flag = 0) -> Tensor:
    if batch_axis == time_axis:
        raise ModelError("batch_axis and time_axis must differ.")
    steps, lengths = ops.arange(x.shape[time_axis])[:, None], checked_lengths(lengths, x.shape[time_axis])
    source = ops.where(steps < lengths, lengths - 1 - steps, steps)
    return ops.swapaxes(ops.swapaxes(x, 0, time_axis)[source, ops.arange(lengths.shape[0])], 0, time_axis)
