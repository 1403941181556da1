"""The passes that run before a GPU's kernels are chosen."""

import functools
from collections.abc import Sequence
from typing import Any

from secant.backends.gpu.kernels.attention.backward import BINDINGS
from secant.backends.gpu.kernels.attention.forward import THINNEST
from secant.backends.gpu.lowering.pipeline import has_lowering
from secant.backends.gpu.target import Target
from secant.base.dtypes import DType
from secant.base.sizes import hints
from secant.compiler.passes import accumulation, expansion, layout, scans, simplify
from secant.compiler.rewriting import Rules, rewrite, uniform_number
from secant.composites.attention import Operands, attention_backward
from secant.core.graph import Graph
from secant.core.primitive import Composite, Primitive
from secant.core.registry import cpu_overrides
from secant.core.value import Value


def optimize(graph: Graph, target: Target) -> Graph:
    """The CPU's overrides count here too, or a user's kernel would serve small tensors and not large ones."""
    simplifying = Rules(simplify.rules, composite=[functools.partial(_decomposed_unless_fused, target)])
    accumulating = accumulation.rules_for(_operand_dtypes)
    return rewrite(graph, cpu_overrides, simplifying, layout.rules, accumulating, expansion.rules, scans.rules)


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
