"""The passes that run before the CPU's kernels are chosen."""

from secant.backends.cpu import expansion as own
from secant.compiler import expansion, layout, simplify
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph
from secant.core.registry import cpu_stand_ins


def optimize(graph: Graph) -> Graph:
    return rewrite(graph, cpu_stand_ins, simplify.rules, layout.rules, expansion.rules, own.rules)
