"""The passes that run before the CPU's kernels are chosen."""

from secant.backends.cpu import expansion
from secant.compiler import layout, simplify
from secant.compiler.rewriting import rewrite
from secant.core.graph import Graph


def optimize(graph: Graph) -> Graph:
    return rewrite(graph, simplify.rules, layout.rules, expansion.rules)
