"""Ops that read shapes, make tensors of a shape, or give the same elements another one."""

import itertools
import math
from typing import Any, Literal, NoReturn

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType, float32, int32
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Symbolic, hint, hints, must_equal, must_reach, same
from secant.interop.common.checks import axis_of, one_each, only, require
from secant.interop.formats.tensorflow.ops.common import along, on_strings_too, pairs, size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.list_values import require_fit
from secant.interop.graph.op_table import Carried, Integers, Ints, Known, Measured, Sizes, elements
from secant.primitives.rules import broadcast_shapes
from secant.sparse.rows import TEXT
from secant.tensor import Tensor
from secant.transforms.custom import custom_vjp
from secant.transforms.derivatives import stop_gradient

# Values that pass through. They may be lists or tables too.


@tf_op("Identity", "Snapshot", "DeepCopy", "GuaranteeConst")
def identity(x: Carried) -> list[Any]:
    return [x]


@tf_op("StopGradient")
def without_gradient(x: Tensor) -> list[Any]:
    return [stop_gradient(x) if isinstance(x, Tensor) else x]


@tf_op("PreventGradient")
def refusing_gradient(x: Tensor, *, message: str = "") -> Tensor:
    def refuse(*_: Any) -> NoReturn:
        raise ModelError(f"the model forbids a gradient through its PreventGradient node. {message}".strip())

    guarded = custom_vjp(lambda x: x)
    guarded.defvjp(lambda x: (x, None), refuse)
    return guarded(x) if isinstance(x, Tensor) else x


@tf_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Carried, *, message: str = "") -> Tensor:
    require(ops.isfinite(x), f"the model's check {message!r} found a NaN or an infinity.")
    return x


@tf_op("Print")
def unprinted(x: Carried, *data: Measured, message: str = "", first_n: int = -1, summarize: int = 3) -> list[Any]:
    return [x]


@tf_op("EnsureShape")
def ensure_shape(x: Carried, *, shape: Ints | None) -> Tensor:
    require_fit(x, shape)
    return x


# Reading shapes


@tf_op("Shape")
def shape_of(x: Measured, *, out_type: DType = int32) -> Tensor:
    return size_tensor(x.shape, out_type)


@tf_op("ShapeN", outputs=None)
def shapes_of(*values: Measured, out_type: DType = int32) -> list[Tensor]:
    return [size_tensor(x.shape, out_type) for x in values]


@tf_op("Size")
def size_of(x: Measured, *, out_type: DType = int32) -> Tensor:
    return size_tensor(x.size, out_type)


@tf_op("Rank")
def rank_of(x: Measured) -> Tensor:
    return size_tensor(x.ndim, int32)


@tf_op("BroadcastArgs")
def broadcast_shape(first: Known, second: Known) -> Tensor:
    return size_tensor(broadcast_shapes(tuple(elements(first)), tuple(elements(second))), first.dtype)


@tf_op("ConcatOffset", outputs=None)
def concat_offsets(axis: Integers, *shapes: Known) -> list[Tensor]:
    rank = int(shapes[0].size)
    joined = axis_of(only(axis, "concat_dim"), rank)
    starts = itertools.accumulate((elements(shape)[joined] for shape in shapes[:-1]), initial=0)
    return [size_tensor([start if i == joined else 0 for i in range(rank)], shapes[0].dtype) for start in starts]


# Creating tensors


@tf_op("Fill")
@on_strings_too()
def fill(shape: Sizes, value: Tensor, *, index_type: Any = None) -> Tensor:
    return ops.broadcast_to(ops.reshape(value, ()), shape)


@tf_op("Empty")
def empty(shape: Sizes, *, dtype: Any, init: bool = False) -> Any:
    return np.zeros(list(map(int, shape)), TEXT) if dtype is str else ops.zeros(shape, dtype=dtype)


@tf_op("Zeros")
def zeros(shape: Sizes, *, T: DType = float32) -> Tensor:
    return ops.zeros(shape, dtype=T)


@tf_op("Ones")
def ones(shape: Sizes, *, T: DType = float32) -> Tensor:
    return ops.ones(shape, dtype=T)


@tf_op("ZerosLike")
@on_strings_too()
def zeros_like(x: Measured) -> Tensor:
    return ops.zeros_like(x)


@tf_op("OnesLike")
def ones_like(x: Measured) -> Tensor:
    return ops.ones_like(x)


@tf_op("Range")
def arange(start: Known, limit: Known, delta: Known) -> Tensor:
    first, end, step = (only(elements(x), "each bound") for x in (start, limit, delta))
    if step == 0:
        raise ModelError("delta must not be 0.")
    if not (must_reach(end, first) if step > 0 else must_reach(first, end)):
        raise ModelError(f"steps of {hint(step)} do not lead from {hint(first)} to {hint(end)}.")
    if start.dtype in dtypes.INTEGERS:
        return ops.arange(first, end, step, dtype=start.dtype)
    count = math.ceil(start.dtype.type(end - first) / start.dtype.type(step))
    return ops.astype(ops.arange(max(count, 0)), start.dtype) * step + first


@tf_op("LinSpace")
def linspace(start: Tensor, stop: Tensor, count: Sizes) -> Tensor:
    number: Any = only(count, "num")
    return ops.linspace(start, stop, number)


# Reshaping


@tf_op("Reshape")
@on_strings_too()
def reshape(x: Carried, shape: Sizes) -> Tensor:
    plain = [size for size in shape if not isinstance(size, Symbolic)]
    if -1 in plain and 0 in plain and x.size == 0:  # the axes that are empty are left out of the count
        known, present = math.prod(size for size in shape if size > 0), math.prod(size for size in x.shape if size)
        shape = [present // known if size == -1 else size for size in shape]
    return ops.reshape(x, shape)


@tf_op("ExpandDims")
@on_strings_too()
def expand_dims(x: Carried, axis: Integers) -> Tensor:
    return ops.expand_dims(x, axis=only(axis, "dim"))


@tf_op("Squeeze")
@on_strings_too()
def squeeze(x: Carried, *, squeeze_dims: Ints = ()) -> Tensor:
    axes = squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1]
    return ops.squeeze(x, axis=tuple({axis_of(axis, x.ndim) for axis in axes}))


@tf_op("Transpose")
@on_strings_too()
def transpose(x: Carried, perm: Integers) -> Tensor:
    return ops.permute_dims(x, tuple(perm))


@tf_op("ConjugateTranspose")
def conjugate_transpose(x: Carried, perm: Integers) -> Tensor:
    return ops.conj(transpose(x, perm))


@tf_op("BroadcastTo")
@on_strings_too()
def broadcast_to(x: Carried, shape: Sizes) -> Tensor:
    return ops.broadcast_to(x, shape)


@tf_op("Tile")
@on_strings_too()
def tile(x: Tensor, multiples: Sizes) -> Tensor:
    return ops.tile(x, tuple(one_each(multiples, x.ndim, "multiples")))


# Joining and splitting


@tf_op("Concat")
@on_strings_too()
def concat(axis: Integers, *parts: Tensor) -> Tensor:
    # An empty part may have any shape.
    filled = [x for x in parts if isinstance(x.size, Symbolic) or x.size]
    return ops.concat(filled or parts, axis=only(axis, "the axis"))


@tf_op("ConcatV2")
def concat_with_axis_last(*inputs: Tensor) -> Tensor:
    return concat(elements(inputs[-1]), *inputs[:-1])


@tf_op("Pack")
@on_strings_too()
def stack(*parts: Tensor, axis: int = 0) -> Tensor:
    return ops.stack(parts, axis=axis)


@tf_op("Unpack", outputs=None)
@on_strings_too()
def unstack(x: Carried, *, num: int, axis: int = 0) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    if not must_equal(x.shape[axis], num):
        raise ShapeError(f"axis {axis} of {hints(x.shape)} does not have {num} parts.")
    return [x[(*[slice(None)] * axis, i)] for i in range(num)]


@tf_op("Split", outputs=None)
def split_evenly(axis: Integers, x: Carried, *, num_split: int) -> list[Tensor]:
    size = x.shape[axis_of(only(axis, "the axis"), x.ndim)]
    if num_split < 1 or not must_equal(size % num_split, 0):
        raise ShapeError(f"axis {axis[0]} of {hints(x.shape)} does not split into {num_split} equal parts.")
    return split(x, [size // num_split] * num_split, axis, num_split=num_split)


@tf_op("SplitV", outputs=None)
@on_strings_too()
def split(x: Carried, sizes: Sizes, axis: Integers, *, num_split: int) -> list[Tensor]:
    cut = axis_of(only(axis, "the axis"), x.ndim)
    rest = x.shape[cut] - sum(one_each(sizes, num_split, "size_splits")) - 1
    parts = [rest if size == -1 else size for size in sizes]
    if not must_equal(sum(parts), x.shape[cut]) or any(part < 0 for part in parts):
        raise ShapeError(f"axis {cut} of {hints(x.shape)} does not split into {hints(sizes)}.")
    return [along(x, cut, *bounds) for bounds in itertools.pairwise(itertools.accumulate(parts, initial=0))]


# Padding, reversing and rolling


@tf_op("Pad", "PadV2")
@on_strings_too()
def pad(x: Tensor, paddings: Sizes, filler: Tensor | None = None) -> Tensor:
    number = ops.zeros((), dtype=x.dtype) if filler is None else ops.reshape(filler, ())
    return ops.pad(x, pairs(paddings, x.ndim, "paddings"), constant_values=number)


@tf_op("MirrorPad")
@on_strings_too()
def mirror_pad(x: Tensor, paddings: Sizes, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Tensor:
    widths, edge = pairs(paddings, x.ndim, "paddings"), int(mode == "REFLECT")
    if not all(
        same(width, 0) or must_reach(size - edge, width) for size, pair in zip(x.shape, widths) for width in pair
    ):
        raise ShapeError(f"{hints(x.shape)} is too small to be mirrored by {hints(paddings)}.")
    return ops.pad(x, widths, mode=mode.lower())


@tf_op("ReverseV2")
@on_strings_too()
def reverse(x: Carried, axes: Integers) -> Tensor:
    return ops.flip(x, axis=tuple(axes))


@tf_op("Reverse")
def reverse_by_flags(x: Carried, flags: Integers) -> Tensor:
    return reverse(x, [axis for axis, flag in enumerate(one_each(flags, x.ndim, "dims")) if flag])


@tf_op("Roll")
@on_strings_too()
def roll(x: Tensor, shifts: Integers, axes: Integers) -> Tensor:
    for shift, axis in zip(one_each(shifts, len(axes), "shift"), axes):
        x = ops.roll(x, shift, axis)
    return x


# Blocks


@tf_op("SpaceToBatchND")
def space_to_batch(x: Tensor, block: Integers, paddings: Sizes) -> Tensor:
    return ops.space_to_batch(x, block, pairs(paddings, len(block), "paddings"))


@tf_op("BatchToSpaceND")
def batch_to_space(x: Tensor, block: Integers, crops: Sizes) -> Tensor:
    return ops.batch_to_space(x, block, pairs(crops, len(block), "crops"))


@tf_op("SpaceToBatch")
def squares_to_batch(x: Tensor, paddings: Sizes, *, block_size: int) -> Tensor:
    return space_to_batch(x, [block_size] * 2, paddings)


@tf_op("BatchToSpace")
def batch_to_squares(x: Tensor, crops: Sizes, *, block_size: int) -> Tensor:
    return batch_to_space(x, [block_size] * 2, crops)


@tf_op("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Tensor:
    return ops.depth_to_space(x, block_size, channels_first=data_format == "NCHW")


@tf_op("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Tensor:
    return ops.space_to_depth(x, block_size, channels_first=data_format == "NCHW")
