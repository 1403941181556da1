"""The passes that run before the CPU's kernels are chosen."""

from secant.backends.cpu.passes import (
    attention,
    depthwise,
    fourier,
    linalg,
    quantized,
    requantization,
    searching,
    short_axes,
    sparse_gradients,
    stored_weights,
    winograd,
)
from secant.backends.cpu.passes import expansion as own
from secant.backends.cpu.passes.int16_activations import without_bytes
from secant.compiler.passes import accumulation, expansion, indexed_writes, layout, scans, simplify
from secant.compiler.passes.quantized import backward_rules, with_quantized_ops
from secant.compiler.passes.unused_state import without_unused_state
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph
from secant.core.registry import cpu_overrides

# Each node goes to the first rule that takes it. A matmul or convolution that none takes goes to `lowering/gemm.py`.
RULES = (
    cpu_overrides,  # what users have registered
    stored_weights.in_int8,  # quantized weights by activations that may be rounded
    requantization.from_composites,  # 8-bit activations
    depthwise.in_integers,
    winograd.in_integers,
    quantized.rules,  # integer, weight-only and bfloat16 GEMMs
    stored_weights.in_floats,  # the other matmuls by quantized weights or by experts
    backward_rules,  # quantized backward passes that have no kernel
    attention.rules,
    searching.rules,
    linalg.rules,
    fourier.rules,
    simplify.rules,
    layout.rules,
    requantization.rules,
    accumulation.rules_for(own.operand_dtypes),
    depthwise.rules,  # convolutions with a filter for each channel
    short_axes.rules,
    expansion.rules,  # what has no kernel on any target
    scans.rules,
    winograd.rules,  # 3×3 convolutions
    own.rules,  # padding for the other convolutions, and tall sums
)


def optimize(graph: Graph) -> Graph:
    graph = with_quantized_ops(graph, quantized.grouped)
    rewritten = rewrite(graph, *RULES, sparse_gradients.rules if graph.updates else {})
    return without_unused_state(without_bytes(rewritten))


def optimize_body(graph: Graph) -> Graph:
    """Of a loop or a branch, where an indexed write must cost only what it touches."""
    rewritten = rewrite(with_quantized_ops(graph, quantized.grouped), *RULES, indexed_writes.rules)
    return indexed_writes.reads_first(without_unused_state(without_bytes(rewritten)))
