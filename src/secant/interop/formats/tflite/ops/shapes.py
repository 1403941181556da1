"""Ops that read shapes, make tensors, or move elements."""

from collections.abc import Sequence
from typing import Any

from secant import ops
from secant.base.dtypes import DType, int32, int64
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, hints, must_reach, same
from secant.core.value import Value
from secant.interop.common.checks import one_each, require_shape
from secant.interop.formats.tensorflow.ops import indexing, shapes
from secant.interop.formats.tensorflow.ops.common import along, size_tensor
from secant.interop.formats.tflite.names import IDENTITY, SET_ITEM, SPARSE
from secant.interop.formats.tflite.ops.common import ACTIVATIONS, Activation, as_in_tensorflow, lite_op
from secant.interop.graph.op_table import OWN_OPS, Carried, Integers, Ints, Known, Measured, Sizes, Weight, elements
from secant.interpreters.staging import known_elements
from secant.primitives.dynamic_slices import checked_start, dynamic_slice, dynamic_update_slice
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap

as_in_tensorflow("""
    BATCH_TO_SPACE_ND=BatchToSpaceND BROADCAST_ARGS=BroadcastArgs BROADCAST_TO=BroadcastTo DEPTH_TO_SPACE=DepthToSpace
    EXPAND_DIMS=ExpandDims FILL=Fill GATHER_ND=GatherNd MATRIX_DIAG=MatrixDiag MATRIX_SET_DIAG=MatrixSetDiag
    MIRROR_PAD=MirrorPad ONE_HOT=OneHot PACK=Pack PAD=Pad PADV2=PadV2 RANGE=Range RANK=Rank
    REVERSE_SEQUENCE=ReverseSequence REVERSE_V2=ReverseV2 SCATTER_ND=ScatterNd SPACE_TO_BATCH_ND=SpaceToBatchND
    SPACE_TO_DEPTH=SpaceToDepth SQUEEZE=Squeeze TILE=Tile TRANSPOSE=Transpose UNPACK=Unpack WHERE=Where
    ZEROS_LIKE=ZerosLike

    DENSIFY=Identity
""")  # a sparse tensor is dense from when it is read

OWN_OPS.register(IDENTITY, since=1)(shapes.identity)


@OWN_OPS.register(SPARSE, since=1)
def _stored_elements(x: Carried, *, mask: Any) -> Tensor:
    """A sparse weight keeps its zeros as it trains, since the file has no room for anything else."""
    return ops.where(mask, x, 0)


@OWN_OPS.register(SET_ITEM, since=1)
def _set_item(rows: Tensor, index: Tensor, item: Tensor) -> Tensor:
    """The item has a first axis, as a rule of one row."""
    if same(item.shape[0], 1):
        return indexing.scatter_update(rows, ops.reshape(index, (1, 1)), item)
    return ops.concat([rows[: int(index)], item, rows[int(index) + 1 :]])


@lite_op("SHAPE")
def shape_of(x: Measured, *, dtype: DType) -> Tensor:
    return shapes.shape_of(x, out_type=dtype)


def target_shape(shape: Tensor | None, new_shape: Ints) -> Tensor:
    """The input wins if it is a vector. As an option, old files write a scalar's shape as [0]."""
    if shape is not None and shape.ndim == 1:
        return shape
    return size_tensor(() if new_shape == (0,) else new_shape, int32)


@lite_op("RESHAPE")
def reshape(x: Carried, shape: Known | None = None, *, new_shape: Ints = ()) -> Tensor:
    return shapes.reshape(x, elements(target_shape(shape, new_shape)))


@lite_op("CONCATENATION")
def concat(*parts: Tensor, axis: int = 0, activation: Activation = "NONE") -> Tensor:
    return ACTIVATIONS[activation](shapes.concat([axis], *parts))


@lite_op("SPLIT", outputs=None)
def split_evenly(axis: Integers, x: Carried, *, output_count: int) -> list[Tensor]:
    return shapes.split_evenly(axis, x, num_split=output_count)


@lite_op("SPLIT_V", outputs=None)
def split(x: Carried, sizes: Sizes, axis: Integers, *, output_count: int) -> list[Tensor]:
    return shapes.split(x, sizes, axis, num_split=output_count)


@lite_op("GATHER")
def gather(x: Weight, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    return indexing.gather(x, indices, [axis], batch_dims=batch_dims)


@lite_op("SLICE")
def slice_by_sizes(x: Carried, begin: Known, sizes: Sizes) -> Tensor:
    """A start that depends on data, such as a loop's counter, is no graph break if the sizes are given."""
    if known_elements(begin.value) is not None or not all(must_reach(size, 0) for size in sizes):
        return indexing.slice_by_sizes(x, elements(begin), sizes)
    shape = tuple(one_each(sizes, x.ndim, "size"))
    _require_inside(shape, x)
    firsts = enumerate(zip(ops.unstack(ops.astype(begin, int64)), shape, x.shape, strict=True))
    starts = ops.stack([wrap(checked_start(first.value, size, whole, n, "")) for n, (first, size, whole) in firsts])
    axes = _partial_axes(shape, x)
    return wrap(dynamic_slice(x.value, _along(starts, axes), axes=axes, shape=shape)) if axes else x


@lite_op("DYNAMIC_UPDATE_SLICE")
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """A start is moved so that the update lies inside x."""
    require_shape(starts, (x.ndim,), "the start indices")
    _require_inside(update.shape, x)
    room = size_tensor([whole - size for whole, size in zip(x.shape, update.shape)])
    inside, axes = ops.minimum(ops.maximum(ops.astype(starts, int64), 0), room), _partial_axes(update.shape, x)
    update = ops.astype(update, x.dtype)
    return wrap(dynamic_update_slice(x.value, update.value, _along(inside, axes), axes=axes)) if axes else update


def _require_inside(shape: Shape, x: Tensor) -> None:
    if len(shape) != x.ndim or not all(map(must_reach, x.shape, shape)):
        raise ShapeError(f"a slice of {hints(shape)} does not fit into {hints(x.shape)}.")


def _partial_axes(shape: Shape, x: Tensor) -> tuple[int, ...]:
    return tuple(axis for axis, sizes in enumerate(zip(shape, x.shape)) if not same(*sizes))


def _along(starts: Tensor, axes: tuple[int, ...]) -> Value:
    return ops.stack([starts[axis] for axis in axes]).value


@lite_op("STRIDED_SLICE")
def strided_slice(
    x: Carried,
    begin: Sizes,
    end: Sizes,
    strides: Integers,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """With `offset`, each end counts from its start."""
    if offset:
        end = [last + (first + size if first < 0 else first) for first, last, size in zip(begin, end, x.shape)]
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    return indexing.strided_slice(x, begin, end, strides, **masks)


@lite_op("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Tensor, shape: Sizes, values: Tensor, default: Tensor) -> Tensor:
    rows = indices if indices.ndim == 2 else ops.reshape(indices, (-1, 1))
    filled = ops.broadcast_to(ops.reshape(default, ()), shape)
    return indexing.scatter_update(filled, rows, ops.broadcast_to(values, rows.shape[:1]))


@lite_op("DILATE")
def dilate(x: Tensor, dilations: Integers, filler: Tensor) -> Tensor:
    return dilated(x, one_each(dilations, x.ndim, "dilations"), ops.reshape(filler, ()))


def dilated(x: Tensor, steps: Sequence[int], filler: Tensor) -> Tensor:
    """x with its elements this many steps apart along each axis."""
    for axis, step in enumerate(steps):
        if step != 1 and x.shape[axis] != 0:
            widths = [(0, step - 1 if own == axis + 1 else 0) for own in range(x.ndim + 1)]
            spread = ops.pad(ops.expand_dims(x, axis=axis + 1), widths, constant_values=filler)
            joined = ops.reshape(spread, replaced(x.shape, axis, x.shape[axis] * step))
            x = along(joined, axis, 0, (x.shape[axis] - 1) * step + 1)
    return x
