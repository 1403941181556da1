"""Rules for quantized models, on every target.

A file usually dequantizes its weights and then multiplies. `lifting` turns that into `quantized_matmul` and
`quantized_conv`, which changes no derivative. `with_quantized_ops` also multiplies in integers where both operands
have 8 bits. A target then gives those composites kernels. `backward_rules` decompose the backward passes that are left.
"""

from typing import Any

from secant.base.dtypes import DType, float32
from secant.base.sizes import Shape, hint, is_one, product, same
from secant.compiler.passes import simplify
from secant.compiler.placement import viewed
from secant.compiler.rewriting import Rules, made_by, rewrite
from secant.core.graph import Graph
from secant.core.primitive import Composite, Primitive
from secant.core.value import Value
from secant.primitives import movement
from secant.primitives.convolution import Geometry
from secant.primitives.elementwise import where
from secant.primitives.matmul import by_constant
from secant.primitives.rules import reshape_to
from secant.quantization.conversion import dequantize
from secant.quantization.products import BYTES, EXACT_K, quantized_conv, quantized_matmul
from secant.quantization.quantized import Quantized, conv_sums, matmul_sums
from secant.quantization.scheme import Plain, Scheme

LONGEST_K = 2**31 // 255**2  # int32 holds a sum of this many 8-bit products

lifting = Rules()
in_integers = Rules()
backward_rules = Rules()  # these go after a target's own, and before composites are decomposed

# Derivatives have been taken by the time a graph is compiled, so nothing needs the estimator's smooth operand.
_unwrapping = Rules(call=[simplify.inline], straight_through=[simplify.decompose], stop_gradient=[simplify.drop])


def with_quantized_ops(graph: Graph, *own_rules: Rules, multiplies_integers: bool = True) -> Graph:
    """A pass of its own, since its rules look for composites among an op's operands."""
    if not _is_quantized(graph):
        return graph
    return rewrite(graph, _unwrapping, lifting, in_integers if multiplies_integers else {}, *own_rules)


def lifted(graph: Graph) -> Graph:
    """For a trace that may yet be differentiated, whose backward pass would otherwise save the dequantized weights."""
    weights = (viewed(node.inputs[1]).node for node in graph.nodes if node.primitive.name in ("matmul", "conv"))
    return rewrite(graph, lifting) if any(node and node.primitive is dequantize for node in weights) else graph


def _is_quantized(graph: Graph) -> bool:
    return any(
        node.primitive is dequantize or (node.primitive.name == "call" and _is_quantized(node.params["graph"]))
        for node in graph.nodes
    )


def _source(x: Value) -> Quantized | None:
    """The tensor of at most 8 bits that x was dequantized from."""
    made = made_by(x, dequantize)
    if not made or made.params["scheme"].bits > 8 or made.operands[0].dtype not in BYTES:
        return None
    return Quantized(made.params["scheme"], tuple(made.operands))


def _matrix_source(x: Value) -> tuple[Quantized, bool] | None:
    """The same for a matrix, and whether x is its transpose."""
    made = made_by(x, movement.transpose) if x.ndim == 2 else None
    if made and (found := _matrix_source(made.operands[0])):
        return found[0], found[1] != (made.params["axes"] == (1, 0))
    source = _source(x) if x.ndim == 2 else None
    return (source, False) if source else None


def varies_only_along(tensor: Quantized, *axes: int) -> bool:
    """Whether it is `Plain`, with a scale and a zero point that are constant except along these negative axes."""
    if not isinstance(tensor.scheme.layout, Plain) or tensor.scheme.group_size:
        return False
    return all(is_one(x.shape[axis]) or axis in axes for x in tensor.arrays[1:] for axis in range(-x.ndim, 0))


def is_affine(scheme: Scheme) -> bool:
    """Whether a number is just (value - zero point) * scale."""
    return not scheme.has_minimum and not scheme.codebook


@lifting.on("transpose")
def transpose_first(_: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    """The transpose of a matrix stays, since `quantized_matmul` takes it as a param."""
    source = _source(x) if x.ndim > 2 else None
    return source.permuted(axes).dequantized(x.dtype) if source and isinstance(source.scheme.layout, Plain) else None


@lifting.on("reshape")
def reshape_first(_: Primitive, x: Value, shape: Shape) -> Value | None:
    source = _source(x)
    if not source or not varies_only_along(source):
        return None
    arrays = reshape_to(source.values, shape), *(reshape_to(parameter, ()) for parameter in source.arrays[1:])
    return Quantized(source.scheme, arrays).dequantized(x.dtype)


@lifting.on("take")
def gather_first(_: Primitive, table: Value, indices: Value, axis: int) -> Value | None:
    """An embedding dequantizes only the rows that it reads."""
    source = _source(table) if table.ndim == 2 and axis == 0 else None
    if not source or (source.scheme.group_size and source.scheme.layout == Plain(-2)):
        return None
    rows = source.rows(reshape_to(indices, (indices.size,))).dequantized(table.dtype)
    return reshape_to(rows, (*indices.shape, table.shape[1]))


@lifting.on("matmul", "matmul_by_constant")
def as_quantized_matmul(primitive: Primitive, x: Value, y: Value, dtype: DType | None = None) -> Value | None:
    found = _matrix_source(y) if dtype is None else None
    return found and found[0].times(x, transposed=found[1], is_backward=primitive is by_constant)


@lifting.on("conv")
def as_quantized_conv(_: Primitive, x: Value, filters: Value, geometry: Geometry, **params: Any) -> Value | None:
    source = None if params else _source(filters)
    if not source:
        return None
    return quantized_conv(x, *source.arrays, scheme=source.scheme, geometry=geometry, spatial=None)


def _are_8_bit(x: Quantized, weights: Quantized, dtype: DType) -> bool:
    """Whether x has one scale and the weights one for each output, and their sums fit int32."""
    k_size = product(weights.shape[:-1])
    if dtype != float32 or not isinstance(k_size, int) or k_size > LONGEST_K:
        return False
    are_plain = varies_only_along(x) and varies_only_along(weights, -1)
    return are_plain and all(is_affine(y.scheme) and y.zero_point.dtype == y.values.dtype for y in (x, weights))


@in_integers.on("quantized_matmul")
def matmul_in_integers(
    _: Primitive, x: Value, *arrays: Value, scheme: Scheme, transposed: bool, **params: bool
) -> Value | None:
    """Batches of matrices are left in floats: they are too small to repay their packing."""
    left, is_transposed = _matrix_source(x) or (_source(x), False)
    weights = Quantized(scheme, arrays)
    if not left or len(weights.shape) != 2 or not all(isinstance(y.scheme.layout, Plain) for y in (left, weights)):
        return None
    left, weights = (
        left.permuted((1, 0)) if is_transposed else left,
        weights.permuted((1, 0)) if transposed else weights,
    )
    return matmul_sums(left, weights).dequantized(float32) if _are_8_bit(left, weights, x.dtype) else None


@in_integers.on("quantized_conv")
def conv_in_integers(
    _: Primitive, x: Value, *arrays: Value, scheme: Scheme, geometry: Geometry, spatial: Shape | None
) -> Value | None:
    """So are grouped convolutions, unless they are depthwise."""
    filters = Quantized(scheme, arrays)
    is_depthwise = is_one(filters.shape[-2]) and hint(product(filters.shape[:-1])) <= EXACT_K
    return integer_conv_of(x, filters, geometry) if spatial is None and (geometry.groups == 1 or is_depthwise) else None


def integer_conv_of(x: Value, filters: Quantized, geometry: Geometry) -> Value | None:
    """None unless x was dequantized, and both have 8 bits."""
    image = _source(x)
    if not image or not _are_8_bit(image, filters, x.dtype):
        return None
    return conv_sums(image, filters, geometry).dequantized(float32)


@backward_rules.on(quantized_matmul.name, quantized_conv.name)
def dequantize_in_backward_pass(composite: Composite, x: Value, *arrays: Value, **params: Any) -> Value | None:
    is_backward = params.get("is_backward") or params.get("spatial") is not None
    return dequantize_on_each_call(composite, x, *arrays, **params) if is_backward else None


def dequantize_on_each_call(composite: Composite, x: Value, *arrays: Value, **params: Any) -> Value:
    """Work on weights alone is done ahead and kept, which here would be a float copy of the model. Made to depend on x,
    the floats are a temporary instead, whose memory the next layer reuses."""
    if same(x.size, 0):
        return composite.decomposition(x, *arrays, **params)
    first = reshape_to(movement.slice(x, starts=(0,) * x.ndim, shape=(1,) * x.ndim, steps=(1,) * x.ndim), ())
    return composite.decomposition(x, *(where(first.equals(0), array, array) for array in arrays), **params)
