"""From a graph to steps. It imports every kernel, so a process whose programs all come from disk never imports it."""

from secant.backends.cpu.lowering import (
    attention,  # noqa: F401  (they register the kernels)
    control_flow,  # noqa: F401  (they register the kernels)
    copies,  # noqa: F401  (they register the kernels)
    data,  # noqa: F401  (they register the kernels)
    depthwise,  # noqa: F401  (they register the kernels)
    dynamic_slices,  # noqa: F401  (they register the kernels)
    eager,  # noqa: F401  (they register the kernels)
    fourier,  # noqa: F401  (they register the kernels)
    gemm,  # noqa: F401  (they register the kernels)
    linalg,  # noqa: F401  (they register the kernels)
    loops,  # noqa: F401  (they register the kernels)
    quantized,  # noqa: F401  (they register the kernels)
    recurrence,  # noqa: F401  (they register the kernels)
    resizing,  # noqa: F401  (they register the kernels)
    scatter,  # noqa: F401  (they register the kernels)
    searching,  # noqa: F401  (they register the kernels)
    sorting,  # noqa: F401  (they register the kernels)
    stored_weights,  # noqa: F401  (they register the kernels)
    trees,  # noqa: F401  (they register the kernels)
    winograd,  # noqa: F401  (they register the kernels)
)
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.in_place import InPlace, write_over_inputs
from secant.backends.cpu.lowering.joining import join_separable
from secant.backends.cpu.lowering.merging import merge_matmuls
from secant.backends.cpu.passes.optimize import optimize
from secant.backends.llvm.targets import Target
from secant.compiler.interrupting import heavy_nodes
from secant.core.graph import Graph


def lower(graph: Graph, target: Target) -> tuple[Graph, Lowering, InPlace]:
    """The graph after the passes, its steps, and how they update state."""
    optimized = optimize(graph)
    lowered = Lowering(optimized, target, graph.donated)
    join_separable(lowered)
    in_place = write_over_inputs(lowered, graph, heavy_nodes(optimized)) if graph.updates else InPlace()
    merge_matmuls(lowered)
    return optimized, lowered, in_place
