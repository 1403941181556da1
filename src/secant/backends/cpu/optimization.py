"""The passes that run before the CPU's kernels are chosen."""

from secant.backends.cpu import expansion as own
from secant.backends.cpu import lower_depthwise, lower_winograd, quantizing
from secant.backends.cpu.finding_attention import with_attention
from secant.compiler import expansion, layout, scans, simplify
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph
from secant.core.registry import cpu_stand_ins

# Each node goes to the first rule that takes it. A product that none takes is left to `lower_products.py`.
RULES = (
    cpu_stand_ins,  # what users have registered
    quantizing.rules,  # integer and bfloat16 products
    simplify.rules,
    layout.rules,
    lower_depthwise.rules,  # convolutions with a filter for each channel
    expansion.rules,  # what has no kernel on any target
    scans.rules,
    lower_winograd.rules,  # 3×3 convolutions
    own.rules,  # padding for the other convolutions, and tall sums
)


def optimize(graph: Graph) -> Graph:
    graph = with_attention(quantizing.with_quantized_products(graph))
    return rewrite(graph, *RULES)
