"""Ops that read shapes, make tensors of a shape, or give the same elements another one."""

import itertools
import math
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.base.sizes import ceil_divide, hints, product
from secant.interop.common.checks import axis_of, one_each, only
from secant.interop.formats.onnx.ops.common import also_arrays, axes_of, distinct_axes, onnx_op, pairs
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Carried, Flag, Integers, Ints, Known, Measured, Sizes, elements
from secant.interpreters.staging import from_sizes
from secant.primitives.rules import broadcast_shapes
from secant.tensor import Tensor, wrap

PadMode = Literal["constant", "reflect", "edge", "wrap"]


@onnx_op("Shape", since=1)
def shape_of(x: Measured, *, start: int = 0, end: int | None = None) -> Tensor:
    return wrap(from_sizes(x.shape[start:end]))


@onnx_op("Size", since=1)
def size_of(x: Measured) -> Tensor:
    return wrap(from_sizes(x.size))


@onnx_op("ConstantOfShape", since=9)
def constant_of_shape(shape: Sizes, *, value: np.ndarray | str | None = None) -> Tensor | np.ndarray:
    if isinstance(value, str):
        raise UnsupportedError(f"secant has no dtype for the ONNX type {value}.")
    if value is not None and value.dtype not in dtypes.ALL:
        return np.full([int(size) for size in shape], value.reshape(()))
    return ops.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@onnx_op("EyeLike", since=9)
def eye_like(x: Measured, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = one_each(map(int, x.shape), 2, "the input's shape")
    return ops.eye(rows, columns, k=k, dtype=x.dtype if dtype is None else dtype_of(dtype))


@onnx_op("Range", since=11)
def arange(start: Known, limit: Known, delta: Known, *, stash_type: int = FLOAT) -> Tensor:
    first, end, step = (only(elements(x), "each bound") for x in (start, limit, delta))
    if step == 0:
        raise ModelError("delta must not be 0.")
    if start.dtype in dtypes.INTEGERS:
        return ops.astype(ops.arange(max(-((first - end) // step), 0)) * step + first, start.dtype)
    wide = dtype_of(stash_type) if start.dtype in dtypes.HALVES else start.dtype
    count = math.ceil(wide.type(end - first) / wide.type(step))
    return ops.astype(ops.astype(ops.arange(max(count, 0)), wide) * step + first, start.dtype)


@onnx_op("Identity", since=1)
def identity(x: Carried) -> list[Tensor]:
    return [x]  # which may be a sequence


@onnx_op("Reshape", since=5)
@also_arrays(0)
def reshape(x: Carried, shape: Sizes, *, allowzero: Flag = 0) -> Tensor:
    if not allowzero:
        if any(size == 0 for size in shape[x.ndim :]):
            raise ShapeError(f"a 0 in {hints(shape)} copies the size of an axis that {hints(x.shape)} does not have.")
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return ops.reshape(x, shape)


@onnx_op("Flatten", since=1)
@also_arrays(0)
def flatten(x: Carried, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return ops.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@onnx_op("Squeeze", since=1)
def squeeze_by_attribute(x: Carried, *, axes: Ints = ()) -> Tensor:
    return squeeze(x, list(axes))


@onnx_op("Squeeze", since=13)
@also_arrays(0)
def squeeze(x: Carried, axes: Integers | None = None) -> Tensor:
    ones = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return ops.squeeze(x, axis=tuple(set(axes_of(ones, x.ndim))))


@onnx_op("Unsqueeze", since=1)
def unsqueeze_by_attribute(x: Carried, *, axes: Ints) -> Tensor:
    return unsqueeze(x, list(axes))


@onnx_op("Unsqueeze", since=13)
@also_arrays(0)
def unsqueeze(x: Carried, axes: Integers) -> Tensor:
    return ops.expand_dims(x, axis=axes_of(axes, x.ndim + len(axes)))


@onnx_op("Transpose", since=1)
@also_arrays(0)
def transpose(x: Carried, *, perm: Ints | None = None) -> Tensor:
    return x.T if perm is None else ops.permute_dims(x, perm)


@onnx_op("Expand", since=8)
@also_arrays(0)
def expand(x: Carried, shape: Sizes) -> Tensor:
    return ops.broadcast_to(x, broadcast_shapes(x.shape, tuple(shape)))


@onnx_op("Tile", since=6)
@also_arrays(0)
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return ops.tile(x, tuple(one_each(repeats, x.ndim, "repeats")))


@onnx_op("Concat", since=4)
@also_arrays()
def concat(*parts: Tensor, axis: int) -> Tensor:
    return ops.concat(parts, axis=axis)


@onnx_op("Split", since=2, outputs=None)
def split_by_attribute(x: Carried, *, axis: int = 0, split: Ints = (), output_count: int) -> list[Tensor]:
    return split_by_input(x, list(split), axis=axis, output_count=output_count)


@onnx_op("Split", since=13, outputs=None)
@also_arrays(0)
def split_by_input(
    x: Carried, split: Sizes | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if num_outputs not in (None, output_count):
        raise ModelError(f"num_outputs is {num_outputs}, but the node has {output_count} outputs.")
    if not split:  # only with num_outputs may the last part be smaller
        share = ceil_divide(size, output_count)
        split = [share] * (output_count - 1) + [size - share * (output_count - 1) if num_outputs else share]
    if sum(one_each(split, output_count, "split")) != size or any(part < 0 for part in split):
        raise ShapeError(f"axis {axis} of {hints(x.shape)} does not split into {hints(split)}.")
    return parts_of(x, split, axis)


def parts_of(x: Tensor, sizes: Sizes, axis: int) -> list[Tensor]:
    return [x[(*[slice(None)] * axis, slice(end - size, end))] for end, size in zip(itertools.accumulate(sizes), sizes)]


@onnx_op("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: Ints, mode: PadMode = "constant", value: float = 0.0) -> Tensor:
    return pad(x, list(pads), ops.astype(np.float64(value), x.dtype), mode=mode)


@onnx_op("Pad", since=11)
def pad(
    x: Tensor, pads: Sizes, filler: Tensor | None = None, axes: Integers | None = None, *, mode: PadMode = "constant"
) -> Tensor:
    padded = distinct_axes(axes, x.ndim)
    by_axis = dict(zip(padded, pairs(pads, len(padded), "pads")))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":  # what is cropped is not there to be mirrored
        return ops.pad(_cropped(x, widths), added, mode=mode)
    number = 0 if filler is None or filler.size == 0 else ops.reshape(filler, ())
    return _cropped(ops.pad(x, added, constant_values=number), widths)


@onnx_op("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Sizes, *, axes: Ints | None = None) -> Tensor:
    changed = axes_of(axes, x.ndim)
    growth = [new - x.shape[axis] for axis, new in zip(changed, one_each(shape, len(changed), "shape"))]
    before = [total // 2 if total >= 0 else -(-total // 2) for total in growth]
    return pad(x, [*before, *(total - first for total, first in zip(growth, before))], None, list(changed))


def _cropped(x: Tensor, widths: list[tuple[Any, Any]]) -> Tensor:
    """x without what negative widths take off."""
    return x[tuple(slice(-before if before < 0 else None, after if after < 0 else None) for before, after in widths)]
