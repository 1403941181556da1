"""The passes that run before a GPU's kernels are chosen."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from secant.backends.gpu.kernels.attention.backward import BINDINGS
from secant.backends.gpu.kernels.attention.forward import THINNEST
from secant.backends.gpu.lowering.pipeline import has_lowering
from secant.backends.gpu.target import Target
from secant.base.dtypes import FLOATS, DType, float32, float64
from secant.base.sizes import hint, hints, is_static, same
from secant.compiler.passes import accumulation, expansion, layout, scans, simplify
from secant.compiler.passes.quantized import dequantize_in_backward_pass, dequantize_on_each_call, with_quantized_ops
from secant.compiler.rewriting import Rules, rewrite, uniform_number
from secant.composites.attention import Operands, attention_backward
from secant.core.graph import Graph
from secant.core.primitive import Composite, Primitive
from secant.core.registry import cpu_overrides
from secant.core.value import Value
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Plain, Scheme

FEW = 8  # experts

weight_only = Rules(quantized_conv=[dequantize_in_backward_pass])


def optimize(graph: Graph, target: Target) -> Graph:
    """The CPU's overrides count here too, or a user's kernel would serve small tensors and not large ones."""
    simplifying = Rules(simplify.rules, composite=[functools.partial(_decomposed_unless_fused, target)])
    accumulating = accumulation.rules_for(_operand_dtypes)
    rules = weight_only, simplifying, layout.rules, accumulating, expansion.rules, scans.rules
    return rewrite(with_quantized_ops(graph, multiplies_integers=False), cpu_overrides, *rules)


@weight_only.on("quantized_matmul")
def without_float_weights(
    composite: Composite, x: Value, *arrays: Value, scheme: Scheme, transposed: bool, **params: bool
) -> Value | None:
    """The GEMM dequantizes a matrix as it reads it. Any other tensor is dequantized into a temporary."""
    matrix = Quantized(scheme, arrays)
    if not _suits_gemm(x, matrix):
        return dequantize_on_each_call(composite, x, *arrays, scheme=scheme, transposed=transposed, **params)
    return None if x.dtype == float32 else matrix.times(x.astype(float32), transposed).astype(x.dtype)


@weight_only.on("expert_matmul")
def with_chosen_experts(
    composite: Composite, x: Value, experts: Value, *arrays: Value, scheme: Scheme | None, **params: bool
) -> Value | None:
    """The kernel reads a matrix for each row. Many rows do better to meet all of a few float matrices in a GEMM."""
    stack = Quantized(scheme, arrays) if scheme else arrays[0]
    if isinstance(stack, Quantized):
        if not (_suits_gemm(x, stack, rank=3) and _is_one_matrix(stack)):
            return dequantize_on_each_call(composite, x, experts, *arrays, scheme=scheme, **params)
    elif x.dtype not in FLOATS or not hint(stack.size) or (hint(stack.shape[0]) < FEW and hint(x.shape[0]) > FEW**2):
        return composite.decomposition(x, experts, *arrays, scheme=scheme, **params)
    if x.dtype == float32 or (x.dtype == float64 and not scheme):
        return None
    return composite(x.astype(float32), experts, *arrays, scheme=scheme, **params).astype(x.dtype)


def _is_one_matrix(stack: Quantized) -> bool:
    """Whether its rows are those of one quantized matrix, with at most one number more for each of them."""
    if isinstance(stack.scheme.layout, Plain) and stack.scheme.layout != Plain(-1):
        return False
    return all(hints(x.shape[-1:]) in ((), (1,)) or hints(x.shape[:-1]) == stack.shape[:-1] for x in stack.arrays)


def _suits_gemm(x: Value, matrix: Quantized, rank: int = 2) -> bool:
    if len(matrix.shape) != rank or not is_static(matrix.shape) or not all(matrix.shape) or same(x.size, 0):
        return False
    *rows, length = hints(matrix.shape)
    is_addressable = math.prod(rows) << length.bit_length() < 2**32
    return is_addressable and all(each.dtype != float64 for each in (x, *matrix.arrays))


def _operand_dtypes(primitive: Primitive, x: Value, y: Value, dtype: DType) -> tuple[DType, DType]:
    """The GEMM widens its operands in registers."""
    return x.dtype, y.dtype


def _decomposed_unless_fused(
    target: Target, composite: Composite, *operands: Value, **params: Any
) -> Value | Sequence[Value] | None:
    is_fused = has_lowering(composite)
    if composite is attention_backward:
        is_fused = _suits_backward_kernels(params["options"].named(operands[4:]), params["varying"], target)
    return None if is_fused else simplify.decompose(composite, *operands, **params)


def _suits_backward_kernels(x: Operands, varying: Sequence[str], target: Target) -> bool:
    """The gradient of a bias needs all the scores anyway, and a few rows or columns of them take little memory."""
    is_thin = any(isinstance(size, int) and size < THINNEST for size in x.scores_shape[2:])
    optional = [x.mask, x.bias, x.kv_lengths, x.query_start]
    bound = [operand for operand in optional if operand is not None and not _is_scalar_constant(operand)]
    return "bias" not in varying and not is_thin and BINDINGS + len(bound) <= target.bindings


def _is_scalar_constant(value: Value) -> bool:
    return hints(value.shape) == (1, 1, 1, 1) and uniform_number(value) is not None
