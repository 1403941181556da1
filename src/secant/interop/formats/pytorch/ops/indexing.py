"""Reading and writing elements at indices."""

from collections.abc import Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.sizes import Size, product
from secant.interop.common.checks import require
from secant.interop.common.gather import gathered_elements
from secant.interop.common.scattering import numbered, written
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import along, also_for_scalars, aten, axis, converted, scaled
from secant.interop.formats.pytorch.ops.shapes import Sizes, span
from secant.interop.graph.op_table import Measured, Weight
from secant.primitives.indexing import checked_indices
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

Indices = Sequence[Tensor | None]
Reduction = Literal["sum", "prod", "mean", "amax", "amin"]
REDUCTIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
SUM, MEAN, MAX = range(3)  # the modes of an embedding bag


def _key(indices: Indices) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else x != 0 if x.dtype == dtypes.uint8 else x for x in indices)


def _from_zero(index: Tensor, x: Tensor, dim: int) -> Tensor:
    """These indices do not count from the end."""
    return wrap(checked_indices(index.value, ops.atleast_1d(x).shape[dim], axis(x, dim), "", from_end=False))


def _assigned(x: Tensor, key: tuple[Any, ...], values: Any) -> Tensor:
    y = ops.copy(x)
    y[key] = converted(values, x.dtype)
    return y


@aten("index", "_unsafe_index")
def index(x: Tensor, indices: Indices) -> Tensor:
    return x[_key(indices)]


@aten("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    key, values = _key(indices), converted(values, x.dtype)
    is_mask = [isinstance(item, Tensor) and item.dtype == dtypes.bool_ for item in key]
    covered = sum(item.ndim if flag else 1 for item, flag in zip(key, is_mask))
    rest = x.shape[covered:]
    if is_mask == [True] and values.ndim <= len(rest):  # no shape depends on the mask
        return ops.where(
            ops.reshape(key[0], (*key[0].shape, *[1] * len(rest))), x + values if accumulate else values, x
        )
    if not accumulate:
        return _assigned(x, key, values)
    if not any(is_mask) and sum(item is not None for item in indices) == 1 and indices[-1] is not None:
        return ops.scatter_add(x, indices[-1], values, covered - 1)
    table = ops.reshape(x, (product(x.shape[:covered]), *rest))
    return ops.reshape(ops.scatter_add(table, numbered(x.shape[:covered])[key], values), x.shape)


@aten("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    y = ops.take(ops.atleast_1d(x), _from_zero(ops.ravel(index), x, dim), dim)
    return y if x.ndim else ops.reshape(y, ())


@aten("index_add")
@also_for_scalars
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand = 1) -> Tensor:
    return ops.scatter_add(x, _from_zero(ops.ravel(index), x, dim), scaled(source, alpha), dim)


@aten("index_copy")
@also_for_scalars
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return ops.scatter(x, _from_zero(ops.ravel(index), x, dim), source, dim)


@aten("index_fill")
@also_for_scalars
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return ops.scatter(x, ops.ravel(index), converted(value, x.dtype), dim)


@aten("index_reduce")
@also_for_scalars
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: Reduction, include_self: bool = True
) -> Any:
    rows, updates = ops.moveaxis(x, dim, 0), ops.moveaxis(source, dim, 0)
    return ops.moveaxis(_combined(rows, _from_zero(index, x, dim), updates, reduce, include_self), 0, dim)


@aten("take", "take_along_dim")
def take(x: Tensor, index: Tensor | None = None, indices: Tensor | None = None, dim: int | None = None) -> Tensor:
    if dim is not None:
        return ops.take_along_axis(x, indices, dim)
    return ops.take(ops.ravel(x), ops.ravel(indices) if index is None else index, 0)


@aten("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = written(ops.ravel(x), ops.ravel(index), ops.ravel(source), "add" if accumulate else "none")
    return ops.reshape(flat, x.shape)


@aten("gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    places = _from_zero(ops.atleast_1d(index), x, dim)
    return ops.reshape(gathered_elements(ops.atleast_1d(x), places, dim), index.shape)


def _scatter_places(x: Tensor, dim: int, index: Tensor, src: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, the places in it and what goes there, all flat."""
    covered = src[tuple(map(slice, index.shape))] if src.ndim else ops.broadcast_to(src, index.shape)
    return ops.ravel(x), ops.ravel(gather(numbered(x.shape), dim, index)), ops.ravel(covered)


@aten("scatter")
def scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | None = None,
    value: Operand = None,
    reduce: Literal[None, "add", "multiply"] = None,
) -> Tensor:
    flat = _scatter_places(x, dim, index, converted(value if src is None else src, x.dtype))
    return ops.reshape(written(*flat, REDUCTIONS[reduce] if reduce else "none"), x.shape)


@aten("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(x, dim, index, src, reduce="add")


@aten("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: Reduction, include_self: bool = True
) -> Any:
    return ops.reshape(_combined(*_scatter_places(x, dim, index, src), reduce, include_self), x.shape)


def _combined(x: Tensor, rows: Tensor, updates: Tensor, reduce: str, include_self: bool) -> Tensor:
    if include_self:
        return written(x, rows, updates, REDUCTIONS.get(reduce, reduce))
    if reduce == "mean":
        totals = _combined(x, rows, updates, "sum", include_self)
        counts = _combined(ops.ones_like(x), rows, ops.ones_like(updates), "sum", include_self)
        return totals / counts if x.dtype in dtypes.INEXACT else totals // counts
    neutral = {"sum": 0, "prod": 1, **dict(zip(("amax", "amin"), dtypes.extremes(x.dtype)))}[reduce]
    return written(ops.scatter(x, rows, converted(neutral, x.dtype)), rows, updates, REDUCTIONS[reduce])


@aten("slice_scatter")
def slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    return _assigned(x, along(x, dim, span(start, end, step)), src)


@aten("select_scatter")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    return _assigned(x, along(x, dim, index), src)


@aten("diagonal_scatter")
def diagonal_scatter(x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return put(x, ops.diagonal(numbered(x.shape), offset, dim1, dim2), src)


def _strided_places(size: Sizes, stride: Sizes, storage_offset: Size | None) -> Tensor:
    places = converted(storage_offset or 0, dtypes.int64)
    for count, step in zip(size, stride, strict=True):
        places = places[..., None] + ops.arange(count) * step
    return places


@aten("secant.strided", "secant.strided_copy")
def as_strided(x: Tensor, size: Sizes, stride: Sizes, storage_offset: Size | None = None) -> Tensor:
    """x is the whole storage, in the order in which PyTorch had it in memory."""
    return ops.take(ops.ravel(x), _strided_places(size, stride, storage_offset), 0)


@aten("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = ops.broadcast_arrays(ops.atleast_1d(x), mask)
    return x[mask]


@aten("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = ops.broadcast_arrays(x, mask)
    taken = ops.cumsum(converted(ops.ravel(mask), dtypes.int64))
    require(taken[-1:] <= source.size, "masked_scatter: the mask selects more elements than the source has.")
    supply = ops.pad(ops.ravel(source), [(1, 0)])  # the first is read before any element is selected
    return ops.where(mask, ops.reshape(ops.take(supply, taken, 0), x.shape), x)


@aten("embedding")
def embedding(
    weight: Weight,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: Literal[False] = False,
    sparse: bool = False,
) -> Tensor:
    rows = nn.embedding(indices, weight)
    return rows if padding_idx < 0 else ops.where(indices[..., None] == padding_idx, stop_gradient(rows), rows)


def bags_of(indices: Tensor, offsets: Tensor, count: Size, padding_idx: int | None) -> Tensor:
    """The bag of each index. One more than `count` takes what belongs to none."""
    bags = ops.searchsorted(converted(offsets, dtypes.int64), ops.arange(indices.size), "right") - 1
    return bags if padding_idx is None or padding_idx < 0 else ops.where(indices == padding_idx, count, bags)


@aten("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Weight,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: Literal[False] = False,
    mode: Literal[0, 1, 2] = SUM,  # type: ignore[assignment]
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> list[Tensor]:
    """The bags, then what the backward op needs: each index's bag, each bag's size, and the rows of its maxima."""
    count, indices = offsets.shape[0] - include_last_offset, converted(indices, dtypes.int64)
    bags = bags_of(indices, offsets, count, padding_idx)
    rows = nn.embedding(indices, weight)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    sizes = ops.scatter_add(ops.zeros(count + 1, dtypes.int64), bags, 1)
    totals = _combined(
        ops.zeros((count + 1, rows.shape[1]), rows.dtype), bags, rows, ("sum", "mean", "amax")[mode], False
    )
    winners = ops.where(rows == totals[bags], indices[:, None], -1)
    maxima = written(ops.full(totals.shape, -1), bags, winners, "max") if mode == MAX else sizes
    return [totals[:count], bags, sizes[:count], maxima[:count]]


@aten("one_hot")
def one_hot(x: Tensor, num_classes: Size = -1) -> Tensor:
    count = int(ops.max(x)) + 1 if num_classes == -1 else num_classes
    return wrap(checked_indices(x.value, count, 0, "one_hot", from_end=False))[..., None] == ops.arange(count)


@aten("secant.positions")
def positions(x: Measured) -> Tensor:
    """A view of these tells which elements of x a write to the same view of x changes."""
    return numbered(x.shape)
