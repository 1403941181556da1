"""A graph's kernels as a person reads them. They are generated for a target, so no GPU is needed."""

from collections.abc import Callable

from secant.backends.gpu.ir import Kernel
from secant.backends.gpu.lowering.pipeline import Lowered
from secant.backends.gpu.partition import DEVICE, HOST, host_nodes, partition
from secant.backends.gpu.passes import optimize
from secant.backends.gpu.target import Target
from secant.base.sizes import hint
from secant.core.graph import Graph


def listing(graph: Graph, target: Target, render: Callable[[Kernel], str]) -> str:
    graph, sections = optimize(graph, target), []
    for kind, stage in partition(graph, host_nodes(graph, target, [False] * len(graph.inputs), hint)):
        if kind != DEVICE:
            names = ", ".join(node.primitive.name for node in stage.nodes)
            sections.append(f"// {'On the CPU' if kind == HOST else 'Driven from Python'}: {names}")
            continue
        lowered = Lowered(stage, target)
        dispatches, origins, _ = lowered.sized(launches := lowered.lowering.steps, hint)
        for dispatch, origin in zip(dispatches, origins):
            caption = lowered.lowering.caption(launches[origin])
            operands, results = (" ".join(map(str, types)) for types in caption[1:])
            sections.append(f"// {caption.name}  {operands} -> {results}\n{render(dispatch.kernel)}")
    return "\n\n".join(sections)
