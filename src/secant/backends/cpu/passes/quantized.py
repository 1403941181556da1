"""Rules that hand quantized and bfloat16 products to their own kernels, and the primitives that stand for those."""

from typing import Any

from secant.backends.cpu.kernels.instructions import dot_for
from secant.backends.cpu.kernels.weight_only_gemm import SLAB, STEP
from secant.backends.llvm.targets import current_target
from secant.base.dtypes import HALVES, DType, bfloat16, float32, int32, uint8
from secant.base.sizes import Shape, ceil_divide, is_one, product, rounded_up, same
from secant.compiler.passes import simplify
from secant.compiler.rewriting import Rules, made_by, rewrite
from secant.composites.quantized import dequantize, integer_conv, integer_matmul, unpack
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.convolution import Geometry
from secant.primitives.matmul import swap_last
from secant.primitives.movement import pad, permuted, transpose
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to

DEEPEST = 2**31 // 255**2  # int32 holds a sum of this many products

rules = Rules()  # these come before the composites are decomposed
# A pass of their own, as they look for composites among the operands of a product.
fusing = Rules(call=[simplify.inline])


def _byte_type(x: ArrayType, y: ArrayType, *zeros: ArrayType, geometry: Geometry | None) -> ArrayType:
    rows = (x.shape[0], *geometry.positions(x.shape[1:-1], y.shape[:-2])) if geometry else x.shape[:-1]
    return ArrayType((*rows, y.shape[-1]), int32)


# A matmul or, with a geometry, a convolution without padding. Then one zero point, and int32 ones for the columns.
byte_product = Primitive("byte_product", _byte_type, family="product")
# (*rows, depth) by codes, scales and zero points that have the result's columns.
code_product = Primitive(
    "code_product", lambda x, codes, *_, **__: ArrayType((*x.shape[:-1], codes.shape[-1]), float32), family="product"
)
# (*rows, depth) by (depth / 2, 2 * columns), in which two neighbours of the depth lie side by side.
bfloat16_product = Primitive(
    "bfloat16_product", lambda x, y: ArrayType((*x.shape[:-1], y.shape[-1] // 2), float32), family="product"
)
float32_range = Primitive("float32_range", lambda x: ArrayType((2,), float32))


def with_quantized_products(graph: Graph) -> Graph:
    """Products of dequantized values become products of their levels."""
    return rewrite(graph, fusing) if _dequantizes(graph) else graph


def _dequantizes(graph: Graph) -> bool:
    return any(
        node.primitive in (dequantize, unpack) or (node.primitive.name == "call" and _dequantizes(node.params["graph"]))
        for node in graph.nodes
    )


def _in_rank(x: Value, rank: int) -> Value:
    return reshape_to(x, (1,) * (rank - x.ndim) + x.shape)


@fusing.on("transpose")
def transpose_levels(_: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    made = made_by(x, dequantize)
    return made and dequantize(*(permuted(_in_rank(operand, x.ndim), axes) for operand in made.operands))


@fusing.on("reshape")
def reshape_levels(_: Primitive, x: Value, shape: Shape) -> Value | None:
    found = _levels(x, ())
    return dequantize(reshape_to(found[0], shape), *found[1:]) if found else None


def _levels(x: Value, varying: tuple[int, ...]) -> list[Value] | None:
    """The levels, scale and zero point of a dequantized value, if those vary only along these axes from the end."""
    if not (made := made_by(x, dequantize)):
        return None
    levels, *parameters = made.operands
    if not all(is_one(y.shape[axis]) or axis in varying for y in parameters for axis in range(-y.ndim, 0)):
        return None
    return [levels, *(reshape_to(y, y.shape[-1:] if varying else ()) for y in parameters)]


@fusing.on("matmul", "conv")
def in_integers(_: Primitive, x: Value, y: Value, **params: Any) -> Value | None:
    """Batches of matrices and groups of channels are too small to repay their packing."""
    left, right, depth = _levels(x, ()), _levels(y, (-1,)), product(y.shape[:-1])
    is_one_matrix = params["geometry"].groups == 1 if params else y.ndim == 2
    if not (left and right and "dtype" not in params and is_one_matrix and isinstance(depth, int) and depth <= DEEPEST):
        return None
    total = (integer_conv if params else integer_matmul)(left[0], right[0], left[2], right[2], **params)
    return total.astype(float32) * (left[1] * right[1])


@fusing.on("matmul", "matmul_by_constant")
def by_levels(_: Primitive, x: Value, y: Value, **params: Any) -> Value | None:
    """Only the weights are quantized, to 8 bits."""
    right = _levels(y, (-1,)) if y.ndim == 2 and isinstance(y.shape[0], int) else None
    if not right or params:
        return None
    scales, zeros = (broadcast_to(own, (ceil_divide(y.shape[0], SLAB), y.shape[1])) for own in right[1:])
    return _as_code_product(x, right[0], scales, zeros, bits=8, span=SLAB)


@fusing.on("matmul", "matmul_by_constant")
def by_codes(_: Primitive, x: Value, y: Value, **params: Any) -> Value | None:
    swapped = made_by(y, transpose)
    made = swapped and swapped.params["axes"] == (1, 0) and made_by(swapped.operands[0], unpack)
    if (
        not made
        or params
        or x.dtype not in {float32, *HALVES}
        or SLAB % made.params["span"]
        or made.params["span"] % STEP
    ):
        return None
    codes, scales, zeros = map(swap_last, made.operands)
    return _as_code_product(x, codes, scales, zeros, made.params["bits"], made.params["span"])


def _filled_up(x: Value, axis: int) -> Value:
    """With zeros, to whole steps of the depth."""
    missing = rounded_up(x.shape[axis], STEP) - x.shape[axis]
    return pad(x, x.like(0), widths=tuple((0, missing if own == axis else 0) for own in range(x.ndim)))


def _as_code_product(x: Value, codes: Value, scales: Value, zeros: Value, bits: int, span: int) -> Value:
    left = _filled_up(x, x.ndim - 1).astype(float32)
    codes = pad(codes, codes.like(0), widths=((0, left.shape[-1] * bits // 8 - codes.shape[0]), (0, 0)))  # or cut
    zeros = zeros if zeros.dtype == codes.dtype else zeros.astype(float32)
    return code_product(left, codes, scales.astype(float32), zeros, bits=bits, span=span).astype(x.dtype)


def _as_byte_product(
    left: Value, right: Value, left_zero: Value, right_zero: Value, geometry: Geometry | None
) -> Value:
    packed_zero = right_zero.astype(int32) - (128 if right.dtype == uint8 else 0)
    return byte_product(left, right, reshape_to(left_zero, ()), packed_zero, geometry=geometry)


@rules.on("integer_matmul")
def matmul_of_bytes(_: Primitive, x: Value, y: Value, x_zero: Value, y_zero: Value) -> Value | None:
    if not is_one(x_zero.size) or (y_zero.ndim > 1 and not is_one(y_zero.shape[-2])):
        return None
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if is_one(product(y.shape[:-2])):
        y, y_zero = reshape_to(y, y.shape[-2:]), reshape_to(y_zero, y_zero.shape[-1:])
    else:
        y = broadcast_to(y, (*batch, *y.shape[-2:]))
    return _as_byte_product(broadcast_to(x, (*batch, *x.shape[-2:])), y, x_zero, y_zero, None)


@rules.on("integer_conv")
def conv_of_bytes(
    _: Primitive, x: Value, filters: Value, x_zero: Value, filter_zero: Value, geometry: Geometry
) -> Value | None:
    if geometry.groups > 1 or not is_one(x_zero.size) or not is_one(product(filter_zero.shape[:-1])):
        return None
    padded = pad(x, reshape_to(x_zero, ()), widths=((0, 0), *geometry.padding, (0, 0)))
    return _as_byte_product(padded, filters, x_zero, reshape_to(filter_zero, filter_zero.shape[-1:]), geometry.unpadded)


@rules.on("matmul")
def matmul_of_bfloat16(_: Primitive, x: Value, y: Value, dtype: DType | None = None) -> Value | None:
    if (x.dtype, y.dtype, dtype) != (bfloat16, bfloat16, float32) or y.ndim > 2:
        return None
    if not dot_for(current_target(), bfloat16) or is_one(y.shape[-1]):
        return None
    left, right = _filled_up(x, x.ndim - 1), _filled_up(y, 0)
    words, columns = ceil_divide(y.shape[0], STEP) * (STEP // 2), y.shape[1]
    pairs = permuted(reshape_to(right, (words, 2, columns)), (0, 2, 1))
    return bfloat16_product(left, reshape_to(pairs, (words, 2 * columns)))


@rules.on("value_range")
def range_of_float32(_: Primitive, x: Value) -> Value | None:
    return float32_range(x) if x.dtype == float32 and not same(x.size, 0) else None
