"""Rules that expand ops without a kernel of their own into the few that every target has."""

from typing import Any

from secant.base.dtypes import DType
from secant.base.sizes import Shape, is_one, product, same, same_shape
from secant.compiler.passes.transposed_convolution import as_convolutions
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.convolution import Geometry, windows
from secant.primitives.indexing import scatter
from secant.primitives.matmul import swap_last
from secant.primitives.movement import Widths, iota, pad, permuted
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import full, reshape_to

rules = Rules()


@rules.on("matmul")
def by_one_column(_: Primitive, x: Value, y: Value, dtype: DType | None = None) -> Value | None:
    """A matmul by one column would fill its tiles with padding, so it becomes a fused multiply and sum."""
    if not is_one(y.shape[-1]):
        return None
    terms = x.astype(dtype or x.dtype) * swap_last(y).astype(dtype or y.dtype)
    return reduce_sum(terms, axes=(terms.ndim - 1,))


def zero_padded(x: Value, widths: Widths) -> Value:
    return pad(x, x.like(0), widths=((0, 0), *widths, (0, 0)))


@rules.on("conv_filter_gradient")
def depthwise_filter_gradient(
    _: Primitive, x: Value, dy: Value, geometry: Geometry, window: Shape, dtype: DType | None = None
) -> Value | None:
    if geometry.groups == 1 or not same(x.shape[-1], geometry.groups) or not same(dy.shape[-1], geometry.groups):
        return None
    padded, dy = zero_padded(x.astype(dtype or x.dtype), geometry.padding), dy.astype(dtype or dy.dtype)
    patches = windows(padded, window=window, strides=geometry.strides, dilations=geometry.dilations)
    terms = patches * reshape_to(dy, (*dy.shape[:-1], *(1,) * len(window), dy.shape[-1]))
    return reshape_to(reduce_sum(terms, axes=tuple(range(x.ndim - 1))), (*window, 1, x.shape[-1]))


rules.on("conv_input_gradient")(as_convolutions)


@rules.on("overlap_add")
def side_by_side(_: Primitive, x: Value, spatial: Shape, strides: Shape, dilations: Shape) -> Value | None:
    """Windows that touch and do not overlap, as in most pooling, are only rearranged."""
    rank = len(spatial)
    counts, window = x.shape[1 : 1 + rank], x.shape[1 + rank : -1]
    covered = [count * taps for count, taps in zip(counts, window)]
    if not same_shape(window, strides) or set(dilations) != {1} or not all(map(same, covered, spatial)):
        return None
    interleaved = [axis for place in range(1, 1 + rank) for axis in (place, place + rank)]
    return reshape_to(permuted(x + 0, (0, *interleaved, x.ndim - 1)), (x.shape[0], *spatial, x.shape[-1]))


@rules.on("overlap_add")
def as_scatter(_: Primitive, x: Value, **params: Any) -> Value:
    return scattered_windows(x, **params)


def scattered_windows(x: Value, spatial: Shape, **steps: Any) -> Value:
    """What `overlap_add` gives: each window's elements, added at the places that they were read from."""
    batch, channels, count = x.shape[0], x.shape[-1], product(x.shape[1:-1])
    places = windows(iota(shape=(1, *spatial, 1), start=0), window=x.shape[1 + len(spatial) : -1], **steps)
    zeros, updates = full((batch, product(spatial), channels), 0, x.dtype), reshape_to(x, (batch, count, channels))
    summed = scatter(zeros, reshape_to(places, (count,)), updates, axis=1, add=True)
    return reshape_to(summed, (batch, *spatial, channels))
