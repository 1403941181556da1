"""The StableHLO ops that LiteRT runs, which models from PyTorch and JAX hold, and the rotation of its quantizer.

In place of a reducer's subgraph, an op gets the name of the one op in it, or "" if there is none.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import ops
from secant.base.dtypes import int64
from secant.base.errors import ModelError
from secant.base.sizes import Shape, product
from secant.interop.common.checks import one_each
from secant.interop.formats.tensorflow.ops.common import pairs, size_tensor
from secant.interop.formats.tflite.ops.common import as_in_tensorflow, lite_op
from secant.interop.formats.tflite.ops.shapes import dilated
from secant.interop.graph.op_table import Integers, Ints, Weight
from secant.tensor import Tensor

# The op in a reducer -> its function of two tensors, of an axis, and of segments
REDUCERS: dict[str, tuple[Callable[..., Tensor], ...]] = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], (ops.add, ops.sum, ops.segment_sum)),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], (ops.multiply, ops.prod, ops.segment_prod)),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], (ops.maximum, ops.max, ops.segment_max)),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], (ops.minimum, ops.min, ops.segment_min)),
    **dict.fromkeys(["LOGICAL_AND", "STABLEHLO_AND"], (ops.logical_and, ops.all)),
    **dict.fromkeys(["LOGICAL_OR", "STABLEHLO_OR"], (ops.logical_or, ops.any)),
}
WindowReducer = Literal[
    "ADD", "MUL", "MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR",
    "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "STABLEHLO_AND", "STABLEHLO_OR",
]  # fmt: skip
ScatterReducer = Literal["", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]

as_in_tensorflow("STABLEHLO_ADD=AddV2 STABLEHLO_MULTIPLY=Mul STABLEHLO_MAXIMUM=Maximum STABLEHLO_MINIMUM=Minimum")
lite_op("STABLEHLO_AND")(lambda x, y: x & y)
lite_op("STABLEHLO_SHIFT_LEFT")(lambda x, y: x << y)


@lite_op("STABLEHLO_PAD")
def pad(
    x: Tensor, filler: Tensor, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Tensor:
    steps = [gap + 1 for gap in one_each(interior_padding, x.ndim, "interior_padding")]
    return _padded(x, filler, list(zip(edge_padding_low, edge_padding_high, strict=True)), steps)


def _padded(x: Tensor, filler: Tensor, widths: Sequence[tuple[int, int]], steps: Sequence[int]) -> Tensor:
    """A negative width crops."""
    filler = ops.reshape(filler, ())
    y = ops.pad(
        dilated(x, steps, filler), [(max(low, 0), max(high, 0)) for low, high in widths], constant_values=filler
    )
    return y[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in widths)]


@lite_op("STABLEHLO_REDUCE_WINDOW")
def reduce_window(
    x: Tensor,
    initial: Tensor,
    *,
    window_dimensions: Ints,
    reducer: WindowReducer,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Ints = (),
) -> Tensor:
    """One axis at a time, which each of the reducers allows."""
    combine, reduce = REDUCERS[reducer][:2]
    ones = (1,) * x.ndim
    y = _padded(x, initial, pairs(padding or (0, 0) * x.ndim, x.ndim, "padding"), base_dilations or ones)
    settings = zip(window_dimensions, window_strides or ones, window_dilations or ones, strict=True)
    for axis, (taps, stride, gap) in enumerate(one_each(settings, x.ndim, "window_dimensions")):
        if (taps, stride) != (1, 1):
            count = max((y.shape[axis] - (taps - 1) * gap - 1) // stride + 1, 0)
            places = ops.arange(count)[:, None] * stride + ops.arange(taps) * gap
            y = ops.astype(reduce(ops.take(y, places, axis=axis), axis=axis + 1), x.dtype)
    return combine(y, ops.reshape(initial, ()))


@lite_op("REDUCE_WINDOW")
def reduce_window_by_inputs(
    x: Tensor, initial: Tensor, sizes: Integers, strides: Integers, dilations: Integers, *, function: WindowReducer
) -> Tensor:
    window: dict[str, Any] = {"window_dimensions": sizes, "window_strides": strides, "window_dilations": dilations}
    return reduce_window(x, initial, reducer=function, **window)


def _starts(indices: Tensor, vector_axis: int, axes: Ints) -> tuple[Shape, dict[int, Tensor]]:
    """The shape of the batch of slices, and where each starts along these axes of the operand."""
    vectors = indices[..., None] if vector_axis == indices.ndim else ops.moveaxis(indices, vector_axis, -1)
    return vectors.shape[:-1], dict(zip(axes, ops.unstack(ops.astype(vectors, int64), axis=-1), strict=True))


def _coordinates(batch: Shape, starts: dict[int, Tensor], sizes: Sequence[Any]) -> list[Tensor]:
    """For each axis of the operand, the index of each element of each slice. They broadcast to (*batch, *sizes)."""
    rank, coordinates = len(sizes), []
    for axis, size in enumerate(sizes):
        steps = ops.reshape(ops.arange(size), (size, *[1] * (rank - axis - 1)))
        coordinates.append(ops.reshape(starts[axis], (*batch, *[1] * rank)) + steps if axis in starts else steps)
    return coordinates


def _flat(coordinates: list[Tensor], operand: Shape, shape: Shape) -> Tensor:
    terms = (index * size_tensor(product(operand[axis + 1 :])) for axis, index in enumerate(coordinates))
    return ops.broadcast_to(sum(terms, ops.zeros((), dtype=int64)), shape)


@lite_op("STABLEHLO_GATHER")
def gather(
    x: Weight,
    indices: Tensor,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
) -> Tensor:
    """A start is moved so that its slice lies inside x."""
    batch, starts = _starts(indices, index_vector_dim, start_index_map)
    sizes = one_each(slice_sizes, x.ndim, "slice_sizes")
    starts = {axis: ops.clip(start, 0, size_tensor(x.shape[axis] - sizes[axis])) for axis, start in starts.items()}
    slices = ops.take(ops.reshape(x, (-1,)), _flat(_coordinates(batch, starts, sizes), x.shape, (*batch, *sizes)))
    y = ops.reshape(slices, (*batch, *(size for axis, size in enumerate(sizes) if axis not in collapsed_slice_dims)))
    return ops.moveaxis(y, tuple(range(len(batch), y.ndim)), offset_dims)


@lite_op("STABLEHLO_SCATTER")
def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    reducer: ScatterReducer,
) -> Tensor:
    """An element that falls outside x is dropped: it goes to a spare place at the end."""
    batch, starts = _starts(indices, index_vector_dim, scatter_dims_to_operand_dims)
    windows = ops.moveaxis(updates, update_window_dims, tuple(range(len(batch), updates.ndim)))
    lengths = iter(windows.shape[len(batch) :])
    sizes = [1 if axis in inserted_window_dims else next(lengths, 1) for axis in range(x.ndim)]
    coordinates = _coordinates(batch, starts, sizes)
    places = _flat(coordinates, x.shape, (*batch, *sizes))
    for index, size in zip(coordinates, x.shape):
        places = ops.where((index >= 0) & (index < size_tensor(size)), places, size_tensor(x.size))
    flat, places, values = ops.pad(ops.reshape(x, (-1,)), [(0, 1)]), *(ops.reshape(y, (-1,)) for y in (places, windows))
    if reducer:
        combine, _, fold = REDUCERS[reducer]
        flat = combine(flat, fold(values, places, x.size + 1))
    else:
        flat = ops.scatter(flat, places, values)
    return ops.reshape(flat[:-1], x.shape)


@lite_op("aeq.hadamard_rotation")
def hadamard_rotation(x: Tensor, *, hadamard_size: int, random_binary_vector: Any = ()) -> Tensor:
    """The orthonormal Walsh-Hadamard transform of each block of the last axis. LiteRT ignores the vector too."""
    if hadamard_size < 1 or hadamard_size.bit_count() != 1:
        raise ModelError(f"hadamard_size must be a power of 2, not {hadamard_size}.")
    y = x
    for level in range(hadamard_size.bit_length() - 1):
        first, second = ops.unstack(ops.reshape(y, (-1, 2, 2**level)), axis=1)
        y = ops.stack([first + second, first - second], axis=1)
    return ops.reshape(y, x.shape) / math.sqrt(hadamard_size)
