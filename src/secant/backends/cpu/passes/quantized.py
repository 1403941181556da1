"""Rules that hand quantized and bfloat16 matmuls to the CPU's kernels, and the primitives that stand for those."""

from secant.backends.cpu.kernels.direct import fills_vectors
from secant.backends.cpu.kernels.instructions import dot_for
from secant.backends.cpu.kernels.weight_only_gemm import SLAB, STEP
from secant.backends.cpu.passes.int16_activations import int16_steps, prefers_int16
from secant.backends.cpu.passes.requantization import as_native_bytes, known_numbers
from secant.backends.cpu.passes.stored_weights import has_kernel, packed_rows
from secant.backends.llvm.targets import current_target
from secant.base.dtypes import DType, bfloat16, float32, int16, int32, uint8
from secant.base.sizes import Shape, ceil_divide, hint, is_one, is_static, product, rounded_up, same
from secant.compiler.passes.quantized import integer_conv_of, is_affine
from secant.compiler.placement import viewed
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value, constant
from secant.interpreters.staging import Staged
from secant.primitives.convolution import Geometry
from secant.primitives.matmul import swap_last
from secant.primitives.movement import pad, permuted
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.quantization.products import BYTES
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme

LONGEST_WIDENED_K = 128

rules = Rules()  # these come before the composites are decomposed
grouped = Rules()  # and these join those of `with_quantized_ops`


def _int8_type(x: ArrayType, y: ArrayType, *zeros: ArrayType, geometry: Geometry | None, **_: bool) -> ArrayType:
    rows = (x.shape[0], *geometry.positions(x.shape[1:-1], y.shape[:-2])) if geometry else x.shape[:-1]
    return ArrayType((*rows, y.shape[-1]), int32)


def _weight_only_type(x: ArrayType, *weights: ArrayType, columns: int, bits: int, group_size: int) -> ArrayType:
    return ArrayType((*x.shape[:-1], columns), float32)


# A matmul or, with a geometry, a convolution without padding. Then one zero point, and int32 ones for the columns.
# A left operand in int16 has had its zero point taken off.
int8_gemm = Primitive("int8_gemm", _int8_type, family="product")
# (*rows, K) by (K * bits / 8, columns), with a scale and a zero point for each group along K.
weight_only_gemm = Primitive("weight_only_gemm", _weight_only_type, family="product")
# (*rows, K) by (K / 2, 2 * columns), in which two neighbours along K lie side by side.
bfloat16_gemm = Primitive(
    "bfloat16_gemm", lambda x, y: ArrayType((*x.shape[:-1], y.shape[-1] // 2), float32), family="product"
)
float32_range = Primitive("float32_range", lambda x: ArrayType((2,), float32))


@rules.on("quantized_matmul")
def by_packed_weights(
    _: Primitive, x: Value, *arrays: Value, scheme: Scheme, transposed: bool, **params: bool
) -> Value | None:
    matrix = Quantized(scheme, arrays)
    if len(matrix.shape) != 2 or not has_kernel(x, matrix) or not is_affine(scheme):
        return None
    weights = packed_rows(matrix, not transposed)
    if not weights or not SLAB % weights.scheme.group_size == 0 == weights.scheme.group_size % STEP:
        return None
    left, bits, zero_points = _padded(x, x.ndim - 1).astype(float32), weights.scheme.bits, weights.zero_point
    zero_points = zero_points if zero_points.dtype == weights.values.dtype else zero_points.astype(float32)
    scales = weights.scale.astype(float32)
    values, *parameters = map(swap_last, (weights.values, scales, broadcast_to(zero_points, scales.shape)))
    missing = left.shape[-1] * bits // 8 - values.shape[0]  # negative if the last group was padded further
    values = pad(values, values.like(0), widths=((0, missing), (0, 0)))
    sizes = {"columns": scales.shape[0], "bits": bits, "group_size": weights.scheme.group_size}
    return weight_only_gemm(left, values, *parameters, **sizes).astype(x.dtype)


def _padded(x: Value, axis: int, step: int = STEP) -> Value:
    """With zeros, to whole steps of K."""
    missing = rounded_up(x.shape[axis], step) - x.shape[axis]
    return pad(x, x.like(0), widths=tuple((0, missing if own == axis else 0) for own in range(x.ndim)))


def _as_int8_gemm(left: Value, right: Value, left_zero: Value, right_zero: Value, geometry: Geometry | None) -> Value:
    left, left_zero = as_native_bytes(left), as_native_bytes(reshape_to(left_zero, ()))
    if _is_for_int16(right, geometry):
        left, left_zero = int16_steps(left, left_zero), constant(0, int16)
        if is_one(left.shape[-1]):  # a word holds two channels
            left, right = _padded(left, left.ndim - 1, 2), _padded(right, right.ndim - 2, 2)
    if geometry:
        left, geometry = pad(left, left_zero, widths=((0, 0), *geometry.padding, (0, 0))), geometry.unpadded
    middle = 128 if right.dtype == uint8 else 0
    is_symmetric = _is_all(right_zero, middle)
    packed_zero = constant(0, int32) if is_symmetric else right_zero.astype(int32) - middle
    return int8_gemm(left, right, left_zero, packed_zero, geometry=geometry, is_symmetric=is_symmetric)


def _is_for_int16(right: Value, geometry: Geometry | None) -> bool:
    """The weights are widened too. Those of a long matmul stay bytes, since reading them is much of its time."""
    if not prefers_int16() or not is_static(right.shape) or not all(right.shape):
        return False
    return bool(geometry) or (right.ndim == 2 and hint(right.shape[0]) <= LONGEST_WIDENED_K)


def _is_all(x: Value, number: int) -> bool:
    """Whether it is a constant, or a view of one, that holds only this number."""
    known = viewed(x.var).constant if isinstance(x, Staged) and x.var else known_numbers(x)
    return known is not None and bool((known == number).all())


@rules.on("integer_matmul")
def matmul_of_bytes(_: Primitive, x: Value, y: Value, x_zero: Value, y_zero: Value) -> Value | None:
    if not is_one(x_zero.size) or (y_zero.ndim > 1 and not is_one(y_zero.shape[-2])):
        return None
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if is_one(product(y.shape[:-2])):
        y, y_zero = reshape_to(y, y.shape[-2:]), reshape_to(y_zero, y_zero.shape[-1:])
    else:
        y = broadcast_to(y, (*batch, *y.shape[-2:]))
    return _as_int8_gemm(broadcast_to(x, (*batch, *x.shape[-2:])), y, x_zero, y_zero, None)


def _has_wide_groups(filters: Shape, geometry: Geometry) -> bool:
    """Whether the direct kernel takes them."""
    if not prefers_int16() or not is_static(filters) or not all(filters) or is_one(filters[-2]):
        return False
    return fills_vectors(current_target(), hint(filters[-1]) // geometry.groups)


@grouped.on("quantized_conv")
def groups_in_integers(
    _: Primitive, x: Value, *arrays: Value, scheme: Scheme, geometry: Geometry, spatial: Shape | None
) -> Value | None:
    filters = Quantized(scheme, arrays)
    return (
        integer_conv_of(x, filters, geometry) if spatial is None and _has_wide_groups(filters.shape, geometry) else None
    )


@rules.on("integer_conv")
def conv_of_bytes(
    _: Primitive, x: Value, filters: Value, x_zero: Value, filter_zero: Value, geometry: Geometry
) -> Value | None:
    if not is_one(x_zero.size) or not is_one(product(filter_zero.shape[:-1])):
        return None
    if geometry.groups > 1 and not _has_wide_groups(filters.shape, geometry):
        return None
    return _as_int8_gemm(x, filters, x_zero, reshape_to(filter_zero, filter_zero.shape[-1:]), geometry)


@rules.on("matmul")
def matmul_of_narrow_operands(primitive: Primitive, x: Value, y: Value, dtype: DType | None = None) -> Value | None:
    if dtype == int32 and {x.dtype, y.dtype} <= BYTES:
        return matmul_of_bytes(primitive, x, y, x.like(0), y.like(0))
    if (x.dtype, y.dtype, dtype) != (bfloat16, bfloat16, float32) or y.ndim > 2:
        return None
    if not dot_for(current_target(), bfloat16) or is_one(y.shape[-1]):
        return None
    left, right = _padded(x, x.ndim - 1), _padded(y, 0)
    words, columns = ceil_divide(y.shape[0], STEP) * (STEP // 2), y.shape[1]
    pairs = permuted(reshape_to(right, (words, 2, columns)), (0, 2, 1))
    return bfloat16_gemm(left, reshape_to(pairs, (words, 2 * columns)))


@rules.on("value_range")
def range_of_float32(_: Primitive, x: Value) -> Value | None:
    return float32_range(x) if x.dtype == float32 and not same(x.size, 0) else None
