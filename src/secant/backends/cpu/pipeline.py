"""From a graph to steps. It imports every kernel, so a process whose programs all come from disk never imports it."""

from secant.backends.cpu import (  # noqa: F401  (they register the kernels)
    lower_attention,
    lower_control,
    lower_copies,
    lower_data,
    lower_loops,
    lower_products,
    lower_quantized,
)
from secant.backends.cpu.lower_updates import write_over_inputs
from secant.backends.cpu.lowering import Lowering
from secant.backends.cpu.optimization import optimize
from secant.backends.cpu.targets import Target
from secant.compiler.interrupting import heavy_nodes
from secant.compiler.views import Buffer
from secant.core.graph import Graph


def lower(graph: Graph, target: Target) -> tuple[Graph, Lowering, dict[Buffer, Buffer]]:
    """The graph after the passes, its steps, and the buffers that lie in the memory of an input."""
    optimized = optimize(graph)
    lowered = Lowering(optimized, target)
    return (
        optimized,
        lowered,
        write_over_inputs(lowered, graph.updates, heavy_nodes(optimized)) if graph.updates else {},
    )
