"""Rules that hand matmuls to the kernels that read weights as they are stored, and the primitives for those kernels."""

from collections.abc import Sequence
from typing import Any

from secant.backends.cpu.kernels.int8_activations import Record
from secant.backends.cpu.kernels.span_dots import record_for
from secant.backends.cpu.kernels.stored_weights import SPAN, Format, blocks_of
from secant.backends.llvm.targets import current_target
from secant.base.dtypes import HALVES, float32, int32, int64
from secant.base.sizes import ceil_divide, hint, hints, is_static, rounded_up
from secant.compiler.passes.quantized import varies_only_along
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.movement import pad
from secant.primitives.rules import broadcast_to
from secant.quantization.blocks import Blocks
from secant.quantization.packing import Packed
from secant.quantization.products import BYTES
from secant.quantization.quantized import LARGEST_GROUP, Quantized
from secant.quantization.scheme import Plain, Scheme, scheme_of

in_int8, in_floats = Rules(), Rules()

FLOATS = frozenset({float32, *HALVES})
SMALLEST_INT8_GROUP = 16


def _rounded_type(x: ArrayType, record: Record) -> ArrayType:
    return ArrayType((*x.shape[:-1], hint(x.shape[-1]) // SPAN * record.words), int32)


def _gemm_type(x: ArrayType, *_: ArrayType, columns: int, **__: Any) -> ArrayType:
    return ArrayType((*x.shape[:-1], columns), float32)


# A node of its own, so that the matmuls of one input share it.
round_to_int8 = Primitive("round_to_int8", _rounded_type)
# Their operands are the rows, each row's expert if they are `by_experts`, and the weights' arrays.
block_gemm = Primitive("block_gemm", _gemm_type, family="product")
widening_gemm = Primitive("widening_gemm", _gemm_type, family="product")


def has_kernel(x: Value, weights: Quantized | Value) -> bool:
    return x.dtype in FLOATS and is_static(weights.shape) and all(weights.shape)


def packed_rows(matrix: Quantized, transposed: bool = False) -> Quantized | None:
    """The matrix or its transpose as `Packed`, with parameters for every group, if each group lies within a row."""
    scheme = matrix.scheme
    if isinstance(scheme.layout, Plain) and matrix.values.dtype in BYTES and len(matrix.shape) == 2:
        matrix = matrix.permuted((1, 0)) if transposed else matrix
        if not (matrix.scheme.layout == Plain(-1) if scheme.group_size else varies_only_along(matrix, -2)):
            return None
        kind, size = scheme_of(matrix.values.dtype).kind, scheme.group_size or LARGEST_GROUP
        scheme = scheme._replace(bits=8, kind=kind, group_size=size, layout=Packed(hint(matrix.shape[-1])))
    elif transposed or not isinstance(scheme.layout, Packed):
        return None
    else:
        scheme = scheme._replace(kind="unsigned")
    *rows, length = matrix.shape
    parameters = (broadcast_to(x, (*rows, ceil_divide(length, scheme.group_size))) for x in matrix.arrays[1:])
    return Quantized(scheme, (broadcast_to(matrix.values, (*rows, matrix.values.shape[-1])), *parameters))


def _padded(x: Value, *lengths: int) -> Value:
    """With zeros, so that its last axes have these lengths. Usually they have them already. A dynamic one equals a
    length of the weights, so its hint is its size."""
    widths = [(0, length - size) for length, size in zip(lengths, hints(x.shape[-len(lengths) :]))]
    if not any(after for _, after in widths):
        return x
    return pad(x, x.like(0), widths=(*[(0, 0)] * (x.ndim - len(lengths)), *widths))


def _stored(matrix: Quantized, transposed: bool = False) -> tuple[Format, list[Value]] | None:
    """The matrix or its transpose in whole blocks, and with at least a vector of rows."""
    in_blocks = isinstance(matrix.scheme.layout, Blocks) and not transposed
    weights = matrix if in_blocks else packed_rows(matrix, transposed)
    if not weights or (weights.scheme.codebook and not in_blocks):
        return None
    scheme, blocks, (*_, rows, length) = weights.scheme, blocks_of(weights.scheme), hints(matrix.shape)
    rows, length = (length, rows) if transposed else (rows, length)
    if scheme.group_size % blocks.values.length and blocks.values.length % scheme.group_size:
        return None
    rows, count = max(rows, current_target().lanes(float32)), ceil_divide(length, blocks.values.length)
    groups = ceil_divide(count * blocks.values.length, scheme.group_size)
    arrays = [
        _padded(weights.values, rows, count * blocks.size),
        *(_padded(x, rows, groups) for x in weights.arrays[1:]),
    ]
    return Format(scheme, count * blocks.size), arrays


def _operands(primitive: Primitive, operands: Sequence[Value]) -> tuple[list[Value], tuple[Value, ...]]:
    """The rows' experts, if there are any, and the weights' arrays."""
    by_experts = primitive.name == "expert_matmul"
    return [x.astype(int64) for x in operands[:by_experts]], tuple(operands[by_experts:])


@in_int8.on("quantized_matmul", "expert_matmul")
def with_rounded_activations(
    primitive: Primitive, x: Value, *operands: Value, scheme: Scheme | None, transposed: bool, **params: bool
) -> Value | None:
    if not scheme or not params.get("int8_activations"):
        return None
    experts, arrays = _operands(primitive, operands)
    matrix = Quantized(scheme, arrays)
    found = _stored(matrix, not transposed) if len(matrix.shape) == 2 + len(experts) and has_kernel(x, matrix) else None
    if not found or found[0].scheme.group_size < SMALLEST_INT8_GROUP:
        return None
    (form, weights), columns = found, matrix.shape[-2 if transposed else -1]
    left = _padded(x.astype(float32), form.row_blocks * form.length)
    records = round_to_int8(left, record=record_for(current_target(), form))
    return block_gemm(records, *experts, *weights, form=form, columns=columns, by_experts=bool(experts)).astype(x.dtype)


@in_floats.on("quantized_matmul", "expert_matmul")
def piece_by_piece(
    primitive: Primitive, x: Value, *operands: Value, scheme: Scheme | None, transposed: bool, **params: bool
) -> Value | None:
    experts, arrays = _operands(primitive, operands)
    matrix = Quantized(scheme, arrays) if scheme else arrays[0]
    if len(matrix.shape) != 2 + len(experts) or not has_kernel(x, matrix):
        return None
    form, weights, columns = None, list(arrays), matrix.shape[-2 if transposed else -1]
    if isinstance(matrix, Quantized):
        is_plain = isinstance(matrix.scheme.layout, Plain)
        if is_plain and not params.get("is_backward"):  # dequantized once and prepacked, these are quicker
            return None
        if found := _stored(matrix):
            form, weights = found
        elif found := _stored(matrix, transposed=True):
            (form, weights), transposed = found, not transposed
        else:
            return None
    elif matrix.dtype not in FLOATS:
        return None
    k_size = hint(weights[0].shape[-2] if form and not transposed else x.shape[-1])  # with any rows of padding
    left = _padded(x.astype(float32), rounded_up(k_size, form.length if form and transposed else 2))
    settings = {"form": form, "columns": columns, "by_experts": bool(experts), "transposed": transposed}
    return widening_gemm(left, *experts, *weights, **settings).astype(x.dtype)
