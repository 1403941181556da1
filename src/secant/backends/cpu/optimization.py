"""The passes that run before the CPU's kernels are chosen."""

from secant.backends.cpu import expansion as own
from secant.backends.cpu import lower_depthwise, lower_winograd, quantizing
from secant.backends.cpu.finding_attention import with_attention
from secant.compiler import expansion, layout, simplify
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph
from secant.core.registry import cpu_stand_ins


def optimize(graph: Graph) -> Graph:
    graph = with_attention(quantizing.with_quantized_products(graph))
    return rewrite(
        graph,
        cpu_stand_ins,
        quantizing.rules,
        simplify.rules,
        layout.rules,
        lower_depthwise.rules,
        expansion.rules,
        lower_winograd.rules,
        own.rules,
    )
