"""Ops that move elements without looking at them. Which of them are views is for `functionalization.py` to know."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ShapeError
from secant.base.sizes import Size, Symbolic, ceil_divide, hints, must_equal, product, same
from secant.interop.common.bitcast import reinterpreted
from secant.interop.common.checks import axis_of
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import along, aten, axis, converted, promoted
from secant.interop.graph.op_table import Carried, Measured
from secant.ops._support.borders import padded
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

Sizes = Sequence[Size]
FAR = 2**62  # a bound beyond this means "to the end", whatever a symbolic size turns out to be
MOST_PARTS = 2**16  # of a split. Each is a value of the graph, so no real file has more
PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy", "alias_copy")
def identity(x: Carried) -> Tensor:
    return x


@aten("detach", "detach_copy")
def detach(x: Tensor) -> Tensor:
    return stop_gradient(x)


@aten("to", "_to_copy", "type_as")
def to(x: Carried, dtype: DType | None = None, other: Measured | None = None, copy: bool = False) -> Tensor:
    dtype = dtype if other is None else other.dtype
    return converted(ops.real(x) if x.dtype in dtypes.COMPLEX and dtype in dtypes.REAL else x, dtype)


@aten("prims.convert_element_type")  # torch.compile adds it after its decompositions, for a float argument that varies
def convert_element_type(a: Carried, dtype: DType) -> Tensor:
    return to(a, dtype)


@aten("copy")
def overwritten(x: Measured, src: Operand) -> Tensor:
    return ops.broadcast_to(converted(src, x.dtype), x.shape)


@aten("view", "view_copy", "_unsafe_view")
def view(x: Carried, size: Sizes = (), dtype: DType | None = None) -> Tensor:
    if dtype is None:
        return ops.reshape(x, tuple(size))
    if dtype.itemsize == x.dtype.itemsize:
        return reinterpreted(x, dtype)
    grouped = unflatten(x, -1, [-1, dtype.itemsize // x.dtype.itemsize]) if dtype.itemsize > x.dtype.itemsize else x
    return ops.reshape(reinterpreted(grouped, dtype), (*x.shape[:-1], -1))


@aten("reshape")
def reshape(x: Carried, shape: Sizes) -> Tensor:
    return ops.reshape(x, tuple(shape))


@aten("view_as", "reshape_as")
def reshape_as(x: Carried, other: Measured) -> Tensor:
    return ops.reshape(x, other.shape)


@aten("resize")
def resize(x: Tensor, size: Sizes) -> Tensor:
    kept = ops.ravel(x)[: product(size)]
    return ops.reshape(ops.pad(kept, [(0, product(size) - kept.size)]), tuple(size))


@aten("flatten", "ravel")
def flatten(x: Carried, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return ops.flatten(ops.atleast_1d(x), start_dim, end_dim)


@aten("unflatten")
def unflatten(x: Carried, dim: int, sizes: Sizes) -> Tensor:
    given = product(size for size in sizes if not same(size, -1))
    parts = [x.shape[dim] // given if same(size, -1) else size for size in sizes]
    return ops.reshape(x, replaced(x.shape, axis(x, dim), *parts))


@aten("squeeze", "squeeze_copy")
def squeeze(x: Carried, dim: int | Sequence[int] | None = None) -> Tensor:
    chosen = range(x.ndim) if dim is None else [axis(x, one) for one in ([dim] if isinstance(dim, int) else dim)]
    return ops.reshape(x, [size for one, size in enumerate(x.shape) if one not in chosen or not same(size, 1)])


@aten("unsqueeze", "unsqueeze_copy")
def unsqueeze(x: Carried, dim: int) -> Tensor:
    return ops.expand_dims(x, dim)


for _rank in (1, 2, 3):
    aten(f"atleast_{_rank}d")((lambda function: lambda x: function(x))(getattr(ops, f"atleast_{_rank}d")))


@aten("permute", "permute_copy")
def permute(x: Carried, dims: Sequence[int]) -> Tensor:
    return ops.permute_dims(x, tuple(dims))


@aten("transpose", "transpose_copy", "swapdims", "mT")
def transpose(x: Carried, dim0: int = -2, dim1: int = -1) -> Tensor:
    return ops.swapaxes(x, dim0, dim1) if x.ndim else x


@aten("swapaxes")
def swap_axes(x: Carried, axis0: int, axis1: int) -> Tensor:
    return transpose(x, axis0, axis1)


@aten("t", "t_copy", "numpy_T")
def reversed_axes(x: Carried) -> Tensor:
    return ops.transpose(x)


@aten("mH", "adjoint", "matrix_H")
def adjoint(x: Tensor) -> Tensor:
    return ops.conj(x.mT)


@aten("movedim", "moveaxis")
def move_axes(x: Carried, source: Any, destination: Any) -> Tensor:
    return ops.moveaxis(x, source, destination)


@aten("expand", "expand_copy", "broadcast_to")
def expand(x: Carried, size: Sizes, implicit: bool = False) -> Tensor:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return ops.broadcast_to(x, tuple(old if same(new, -1) else new for old, new in zip(own, size, strict=True)))


@aten("expand_as")
def expand_as(x: Carried, other: Measured) -> Tensor:
    return ops.broadcast_to(x, other.shape)


@aten("broadcast_tensors")
def broadcast_together(tensors: list[Tensor]) -> list[Tensor]:
    return list(ops.broadcast_arrays(*tensors))


@aten("meshgrid")
def meshgrid(tensors: list[Tensor], indexing: Literal["ij", "xy"] = "ij") -> list[Tensor]:
    return list(ops.meshgrid(*map(ops.atleast_1d, tensors), indexing=indexing))


def span(start: Size | None, end: Size | None, step: Size) -> slice:
    return slice(start, None if end is None or (not isinstance(end, Symbolic) and end > FAR) else end, int(step))


@aten("slice", "slice_copy")
def sliced(x: Carried, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1) -> Tensor:
    return x[along(x, dim, span(start, end, step))]


@aten("narrow", "narrow_copy")
def narrow(x: Carried, dim: int, start: Size, length: Size) -> Tensor:
    start = start + x.shape[dim] if start < 0 else start
    return sliced(x, dim, start, start + length)


@aten("select", "select_copy")
def select(x: Carried, dim: int, index: Size) -> Tensor:
    return x[along(x, dim, index)]


@aten("split_with_sizes", "split_with_sizes_copy", "unsafe_split_with_sizes")
def split_into(x: Carried, split_sizes: Sizes, dim: int = 0) -> list[Tensor]:
    bounds = [0, *itertools.accumulate(split_sizes)]
    if not must_equal(bounds[-1], x.shape[dim]):
        raise ShapeError(f"the parts {hints(split_sizes)} do not add up to dimension {dim} of {hints(x.shape)}.")
    return [sliced(x, dim, start, end) for start, end in itertools.pairwise(bounds)]


def _count(parts: Size) -> int:
    if parts > MOST_PARTS:
        raise ShapeError(f"a split can have at most {MOST_PARTS} parts, not {parts}.")
    return int(parts)


@aten("split", "split_copy", "unsafe_split")
def split(x: Carried, split_size: Size | Sizes, dim: int = 0, *, output_count: int) -> list[Tensor]:
    if isinstance(split_size, Sequence):
        return split_into(x, split_size, dim)
    last = x.shape[dim] - split_size * (output_count - 1)
    return split_into(x, [*[split_size] * (output_count - 1), last], dim)


@aten("chunk", "unsafe_chunk")
def chunk(x: Carried, chunks: int, dim: int = 0, *, output_count: int) -> list[Tensor]:
    return split(x, ceil_divide(x.shape[dim], chunks), dim, output_count=output_count)


@aten("tensor_split")
def split_evenly(x: Carried, dim: int = 0, indices: Sizes = (), sections: Size | None = None) -> list[Tensor]:
    if sections is not None:
        return list(ops.array_split(x, _count(sections), dim))
    return [sliced(x, dim, start, end) for start, end in itertools.pairwise([None, *indices, None])]


@aten("unbind", "unbind_copy")
def unbind(x: Carried, dim: int = 0, *, output_count: int) -> list[Tensor]:
    return [ops.squeeze(part, dim) for part in split_into(x, [1] * output_count, dim)]


@aten("cat", "concat", "concatenate")
def concat(tensors: list[Tensor], dim: int = 0) -> Tensor:
    """An empty vector can be joined to a tensor of any shape."""
    parts = promoted(*tensors)
    return ops.concat([x for x in parts if x.ndim != 1 or not same(x.size, 0)] or parts[:1], dim)


@aten("stack")
def stack(tensors: list[Tensor], dim: int = 0) -> Tensor:
    return ops.stack(promoted(*tensors), dim)


for _name in ("hstack", "vstack", "dstack", "column_stack"):
    aten(_name)((lambda function: lambda tensors: function(tensors))(getattr(ops, _name)))


@aten("repeat")
def repeat(x: Carried, repeats: Sizes) -> Tensor:
    return ops.tile(x, tuple(repeats))


@aten("tile")
def tile(x: Carried, dims: Sizes) -> Tensor:
    return ops.tile(x, tuple(dims))


@aten("repeat_interleave")
def repeat_each(
    repeats: Any, x: Tensor | None = None, dim: int | None = None, output_size: Size | None = None
) -> Tensor:
    x = ops.arange(repeats.shape[0]) if x is None else x
    x, dim = (ops.ravel(x), 0) if dim is None else (x, axis(x, dim))
    if not isinstance(repeats, Tensor):
        copies = ops.broadcast_to(ops.expand_dims(x, dim + 1), replaced(x.shape, dim, x.shape[dim], repeats))
        return ops.reshape(copies, replaced(x.shape, dim, x.shape[dim] * repeats))
    if output_size is None:
        return ops.repeat(x, repeats, dim)
    ends = ops.cumsum(ops.broadcast_to(repeats, (x.shape[dim],)))
    return ops.take(x, ops.searchsorted(ends, ops.arange(output_size), "right"), dim)


@aten("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.flip(x, tuple(dims)) if x.ndim else x


aten("flipud")(lambda x: ops.flipud(x))
aten("fliplr")(lambda x: ops.fliplr(x))


@aten("roll")
def roll(x: Tensor, shifts: Any, dims: Sequence[int] = ()) -> Tensor:
    return ops.roll(x, tuple(shifts), tuple(dims)) if dims else ops.roll(x, shifts[0])


@aten("rot90")
def rotate(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    return ops.rot90(x, k, (dims[0], dims[1]))


@aten("pad", "constant_pad_nd")
def pad(
    x: Tensor,
    pad: Sizes,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Operand = None,
) -> Tensor:
    """`pad` holds a pair for each dimension, from the last. A negative width crops."""
    pairs = [*[(0, 0)] * (x.ndim - len(pad) // 2), *zip(pad[-2::-2], pad[::-2], strict=True)]
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    crop = tuple(slice(-before if before < 0 else None, after if after < 0 else None) for before, after in pairs)
    if mode == "circular":  # it wraps what is left, where the other modes read the whole
        return ops.pad(x[crop], widths, PAD_MODES[mode])
    if mode == "constant":
        y = wrap(padded(x.value, widths, converted(0 if value is None else value, x.dtype).value))
    else:
        y = ops.pad(x, widths, PAD_MODES[mode])
    return y[crop]


def _pad_by(mode: Any, x: Tensor, padding: Sizes) -> Tensor:
    return pad(x, padding, mode)


for _rank in (1, 2, 3):
    aten(f"reflection_pad{_rank}d")(functools.partial(_pad_by, "reflect"))
    aten(f"replication_pad{_rank}d")(functools.partial(_pad_by, "replicate"))


@aten("unfold", "unfold_copy")
def unfold(x: Tensor, dimension: int, size: Size, step: int) -> Tensor:
    dim = axis(x, dimension)
    count = (x.shape[dim] - size) // step + 1
    if same(size, step):
        windows = unflatten(sliced(x, dim, 0, count * size), dim, [count, size])
    else:
        windows = ops.take(x, ops.arange(count)[:, None] * step + ops.arange(size), dim)
    return ops.moveaxis(windows, dim + 1, -1)


@aten("diagonal", "diagonal_copy")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return ops.diagonal(x, offset, dim1, dim2)


@aten("diag")
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    return ops.diag(x, diagonal)


@aten("diag_embed")
def on_diagonal(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    rows = pad(x, [max(-offset, 0), max(offset, 0)])
    matrices = ops.where(
        ops.arange(rows.shape[-1]) - ops.arange(rows.shape[-1])[:, None] == offset,
        rows[..., None],
        converted(0, x.dtype),
    )
    return ops.moveaxis(matrices, (-2, -1), (axis_of(dim1, x.ndim + 1), axis_of(dim2, x.ndim + 1)))


def _triangle(keeps: Any, x: Tensor, diagonal: Size = 0) -> Tensor:
    distances = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    return ops.where(keeps(distances, diagonal), x, converted(0, x.dtype))


aten("tril")(functools.partial(_triangle, ops.less_equal))
aten("triu")(functools.partial(_triangle, ops.greater_equal))


@aten("view_as_real", "view_as_real_copy")
def as_pairs(x: Tensor) -> Tensor:
    return ops.stack([ops.real(x), ops.imag(x)], -1)


@aten("view_as_complex", "view_as_complex_copy")
def as_complex(x: Tensor) -> Tensor:
    return ops.complex(x[..., 0], x[..., 1])
