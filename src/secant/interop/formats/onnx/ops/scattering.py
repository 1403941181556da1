"""Ops that write elements to places that indices name."""

import math
from typing import Literal

from secant import ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints, product
from secant.interop.common.checks import axis_of
from secant.interop.common.scattering import numbered, written
from secant.interop.formats.onnx.ops.attention import appended
from secant.interop.formats.onnx.ops.common import from_zero, onnx_op
from secant.interop.formats.onnx.ops.indexing import gather_elements
from secant.interop.graph.op_table import Ints, Sizes
from secant.primitives.dynamic_slices import checked_start
from secant.tensor import Tensor, wrap

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@onnx_op("Scatter", since=9)
@onnx_op("ScatterElements", since=11)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    if indices.shape != updates.shape:
        raise ShapeError(f"the indices {hints(indices.shape)} and the updates {hints(updates.shape)} differ in shape.")
    places = gather_elements(numbered(x.shape), indices, axis=axis)
    return ops.reshape(written(ops.ravel(x), ops.ravel(places), ops.ravel(updates), reduction), x.shape)


@onnx_op("ScatterND", since=11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth = int(indices.shape[-1])
    indexed, rest = x.shape[:depth], x.shape[depth:]
    rows = ops.ravel(ops.gather_nd(numbered(indexed), indices))
    table, updates = ops.reshape(x, (product(indexed), *rest)), ops.reshape(updates, (rows.size, *rest))
    return ops.reshape(written(table, rows, updates, reduction), x.shape)


@onnx_op("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    if axis == 0:
        raise ModelError("axis cannot be 0, which is the batch.")
    size, starts = cache.shape[axis], ops.zeros(1, dtype=dtypes.int64) if starts is None else starts
    if mode == "linear":
        starts = wrap(checked_start(starts.value.astype(dtypes.int64), update.shape[axis], size, axis, "write_indices"))
        return appended(cache, update, starts, size, axis, clears=False)
    steps = (ops.arange(update.shape[axis]) + starts[:, None]) % size
    places = ops.stack(ops.broadcast_arrays(ops.arange(cache.shape[0])[:, None], steps), axis=-1)
    return ops.moveaxis(scatter_nd(ops.moveaxis(cache, axis, 1), places, ops.moveaxis(update, axis, 1)), 1, axis)


@onnx_op("MaxUnpool", since=9)
def max_unpool(
    x: Tensor, indices: Tensor, shape: Sizes | None = None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Tensor:
    rank = len(kernel_shape)
    pads, strides = pads or (0,) * 2 * rank, strides or (1,) * rank
    axes = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    full = shape or [*x.shape[:2], *((n - 1) * step + taps - low - high for n, step, taps, low, high in axes)]
    places = from_zero(ops.ravel(indices), math.prod(full), "indices")
    return ops.reshape(ops.scatter(ops.zeros(math.prod(full), dtype=x.dtype), places, ops.ravel(x)), full)
