"""Rules that restate, in terms of the few kernels that every target has, what has no kernel of its own."""

import itertools
import math
from typing import Any

from secant.base import dtypes
from secant.base.sizes import Shape, Size, ceil_divide, is_one, is_static, product, same
from secant.compiler.rewriting import Rules
from secant.core.graph import Graph, Subgraph
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.interpreters.loops import while_loop
from secant.interpreters.subgraphs import cut, subgraph
from secant.primitives import elementwise, movement
from secant.primitives.convolution import Geometry, conv, fixed_filters, windows
from secant.primitives.indexing import scatter, take
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import Widths, concat, iota, pad, permuted
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import full, reshape_to

rules = Rules()

FEW_CHANNELS = 16  # too few to fill a tile, so the phases of a stride are better computed side by side
MOST_WIDENING = 16  # of a sequence, by a product that is taken out of its loop
PRODUCT_DTYPES = frozenset({dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64})


@rules.on("matmul", "conv", "conv_input_gradient", "conv_filter_gradient")
def in_a_wider_dtype(primitive: Primitive, x: Value, y: Value, **params: Any) -> Value | None:
    if x.dtype in PRODUCT_DTYPES:
        return None
    if x.dtype in dtypes.COMPLEX:
        (a, b), (c, d) = ((elementwise.real(z), elementwise.imag(z)) for z in (x, y))
        ac, bd, ad, bc = (primitive(*pair, **params) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return elementwise.complex(ac - bd, ad + bc)
    wide = dtypes.float32 if x.dtype in dtypes.FLOATS else dtypes.int64 if x.dtype.itemsize == 8 else dtypes.int32
    return primitive(x.astype(wide), y.astype(wide), **params).astype(x.dtype)


@rules.on("matmul")
def by_one_column(_: Primitive, x: Value, y: Value) -> Value | None:
    """A tile would be nearly all padding, so this is a fused multiply and sum."""
    if not is_one(y.shape[-1]):
        return None
    terms = x * swap_last(y)
    return reduce_sum(terms, axes=(terms.ndim - 1,))


def zero_padded(x: Value, widths: Widths) -> Value:
    return pad(x, x.like(0), widths=((0, 0), *widths, (0, 0)))


@rules.on("conv_filter_gradient")
def depthwise_filter_gradient(_: Primitive, x: Value, dy: Value, geometry: Geometry, window: Shape) -> Value | None:
    if geometry.groups == 1 or not same(x.shape[-1], geometry.groups) or not same(dy.shape[-1], geometry.groups):
        return None
    padded = zero_padded(x, geometry.padding)
    patches = windows(padded, window=window, strides=geometry.strides, dilations=geometry.dilations)
    terms = patches * reshape_to(dy, (*dy.shape[:-1], *(1,) * len(window), dy.shape[-1]))
    return reshape_to(reduce_sum(terms, axes=tuple(range(x.ndim - 1))), (*window, 1, x.shape[-1]))


@rules.on("conv_input_gradient")
def as_convolutions(_: Primitive, dy: Value, filters: Value, geometry: Geometry, spatial: Shape) -> Value:
    """A convolution of dy with the mirrored filters, for each phase of the stride. No zeros are multiplied.

    Along an axis, place `q * stride + phase` of the padded input receives `dy[q + (phase - tap * dilation) / stride]`
    from each tap for which that divides. The phases are interleaved, and the padding is cut off.
    """
    rank, groups, strides = len(spatial), geometry.groups, geometry.strides
    *window, width, out_channels = fixed_filters(filters.shape)
    if any(same(size, 0) for size in spatial):
        return full((dy.shape[0], *spatial, width * groups), 0, dy.dtype)
    swapped = permuted(
        reshape_to(filters, (*window, width, groups, out_channels // groups)), (*range(rank), rank + 2, rank + 1, rank)
    )
    # Only the stretch of q that reaches the unpadded input is computed.
    firsts = [before // stride for (before, _), stride in zip(geometry.padding, strides)]
    skipped = [before % stride for (before, _), stride in zip(geometry.padding, strides)]
    counts = [ceil_divide(size + skip, stride) for size, skip, stride in zip(spatial, skipped, strides)]
    channels = width * groups
    parts: list[Any] = []  # for each phase its zeros, or its filters and their geometry
    for phases in itertools.product(*map(range, strides)):
        found = list(map(_taps_of_phase, phases, window, strides, geometry.dilations))
        if any(same(count, 0) for _, count, *_ in found):
            parts.append(full((dy.shape[0], *counts, channels), 0, dy.dtype))
            continue
        lasts, taps, steps, dilations, shifts = zip(*found)
        mirrored = movement.slice(
            swapped,
            starts=(*lasts, 0, 0, 0),
            shape=(*taps, *swapped.shape[rank:]),
            steps=(*(-step for step in steps), 1, 1, 1),
        )
        padding = tuple(
            (-first - shift, first + shift + count + (tap_count - 1) * dilation - size)
            for first, shift, count, tap_count, dilation, size in zip(
                firsts, shifts, counts, taps, dilations, dy.shape[1:]
            )
        )
        mirrored = reshape_to(mirrored, (*taps, out_channels // groups, channels))
        parts.append((mirrored, Geometry((1,) * rank, dilations, padding, groups)))
    is_alike = all(same(size % stride, 0) for size, stride in zip(window, strides)) and set(geometry.dilations) == {1}
    if is_alike and len(parts) > 1 and groups == 1 and channels < FEW_CHANNELS:
        together = conv(dy, concat(*(mirrored for mirrored, _ in parts), axis=rank + 1), geometry=parts[0][1])
        whole = _spread(together, strides)
    else:
        images = [part if isinstance(part, Value) else conv(dy, part[0], geometry=part[1]) for part in parts]
        whole = _interleaved(images, strides)
    return movement.slice(whole, starts=(0, *skipped, 0), shape=(dy.shape[0], *spatial, channels), steps=(1,) * dy.ndim)


def _taps_of_phase(phase: int, window: Any, stride: int, dilation: int) -> tuple[Size, Size, int, int, Size]:
    """The last tap that reaches this phase, how many do, how far apart they are among the taps and in dy, and how far
    from q the last one reads."""
    step = stride // math.gcd(stride, dilation)
    first = next((tap for tap in range(step) if (phase - tap * dilation) % stride == 0), None)
    count = 0 if first is None else ceil_divide(window - first, step)
    last = (first or 0) + (count - 1) * step
    return last, count, step, step * dilation // stride, (phase - last * dilation) // stride


def _spread(x: Value, strides: tuple[int, ...]) -> Value:
    """An image whose channels are (*phases, channels), as one that is `strides` times as large."""
    (batch, *counts, all_channels), rank = x.shape, len(strides)
    channels = all_channels // math.prod(strides)
    order = (0, *(axis for i in range(1, rank + 1) for axis in (i, rank + i)), 2 * rank + 1)
    x = permuted(reshape_to(x, (batch, *counts, *strides, channels)), order)
    return reshape_to(x, (batch, *(count * stride for count, stride in zip(counts, strides)), channels))


def _interleaved(parts: list[Value], strides: tuple[int, ...]) -> Value:
    """Images, one for each phase in row-major order, as one that is `strides` times as large."""
    batch, *counts, channels = parts[0].shape
    spread = (batch, *(size for count in counts for size in (count, 1)), channels)
    parts = [reshape_to(part, spread) for part in parts]
    for axis, stride in reversed(list(enumerate(strides))):
        parts = [concat(*parts[i : i + stride], axis=2 * axis + 2) for i in range(0, len(parts), stride)]
    return reshape_to(parts[0], (batch, *(count * stride for count, stride in zip(counts, strides)), channels))


@rules.on("overlap_add")
def as_scatter(_: Primitive, x: Value, spatial: Shape, **steps: Any) -> Value:
    batch, channels, count = x.shape[0], x.shape[-1], product(x.shape[1:-1])
    places = windows(iota(shape=(1, *spatial, 1), start=0), window=x.shape[1 + len(spatial) : -1], **steps)
    zeros, updates = full((batch, product(spatial), channels), 0, x.dtype), reshape_to(x, (batch, count, channels))
    summed = scatter(zeros, reshape_to(places, (count,)), updates, axis=1, add=True)
    return reshape_to(summed, (batch, *spatial, channels))


@rules.on("scan")
def products_first(
    scan: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, **params: Any
) -> list[Value] | None:
    """A product of each step's element with a fixed matrix, as of a recurrent layer's input, becomes one large product
    before the loop, unless all its results at once would take far more memory than the sequence does."""
    constants, _, sequences = cut(operands, fixed, carried)
    sequence_of = dict(zip(body.inputs[fixed + carried :], sequences))
    steady, ahead, products = set(body.inputs[:fixed]), [], []
    for node in body.nodes:
        is_steady = [var in steady or var.constant is not None for var in node.inputs]
        if all(is_steady) and not node.has_effect:
            steady.update(node.outputs)
            ahead.append(node)
        elif node.primitive is matmul and node.inputs[0] in sequence_of and is_steady[1]:
            shape: Any = node.inputs[1].shape
            if len(shape) == 2 and is_static(shape) and 1 < shape[1] <= MOST_WIDENING * shape[0]:
                products.append(node)
    if not products:
        return None
    matrices = Graph(body.inputs[:fixed], ahead, [node.inputs[1] for node in products], body.scope).evaluate(constants)
    projected = [matmul(sequence_of[node.inputs[0]], matrix) for node, matrix in zip(products, matrices)]

    def step(inputs: list[Value], given: list[Value]) -> list[Value]:
        found = dict(zip(products, given))
        return body.evaluate(inputs, apply=lambda node, xs, own: found.get(node) or node.primitive(*xs, **own))

    rest = subgraph(step, body.inputs, [node.outputs[0] for node in products])
    return scan(*operands, *projected, body=rest, fixed=fixed, carried=carried, **params)


@rules.on("scan")
def as_while_loop(
    scan: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool
) -> list[Value]:
    """The loop also carries its step's number, and the results that it has collected, which are written in place."""
    constants, start, sequences = cut(operands, fixed, carried)
    collected = [full((length, *var.shape), 0, var.dtype) for var in body.outputs[carried:]]
    groups = constants, sequences, [iota(shape=(), start=length - 1 if reverse else 0)], start, collected

    def step(
        cs: list[Value], xs: list[Value], counter: list[Value], state: list[Value], ys: list[Value]
    ) -> list[Value]:
        (i,) = counter
        following, elements = cut(body.evaluate([*cs, *state, *(take(x, i, axis=0) for x in xs)]), carried)
        return [
            i + (-1 if reverse else 1),
            *following,
            *(scatter(y, i, e, axis=0, add=False) for y, e in zip(ys, elements)),
        ]

    def goes_on(_: Any, __: Any, counter: list[Value], *rest: Any) -> list[Value]:
        return [counter[0] >= 0 if reverse else counter[0] < iota(shape=(), start=length)]

    graphs = {"condition": subgraph(goes_on, *groups), "body": subgraph(step, *groups)}
    return while_loop(*(x for group in groups for x in group), **graphs, fixed=fixed + len(sequences))[1:]
