"""Rules that restate, in terms of the few kernels that every target has, what has no kernel of its own."""

from typing import Any

from secant.base import dtypes
from secant.base.sizes import Shape, Size, is_one, is_static, product, same
from secant.compiler.rewriting import Rules
from secant.compiler.transposed_convolution import as_convolutions
from secant.core.graph import Graph, Subgraph
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.interpreters.loops import while_loop
from secant.interpreters.subgraphs import cut, subgraph
from secant.primitives import elementwise
from secant.primitives.convolution import Geometry, windows
from secant.primitives.indexing import scatter, take
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import Widths, iota, pad
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import full, reshape_to

rules = Rules()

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


rules.on("conv_input_gradient")(as_convolutions)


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
            shape = node.inputs[1].shape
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
    _: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool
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
