"""A graph's shaders as a person reads them. They are those of a GPU with the portable limits, so none is needed."""

from secant.backends.webgpu.lowering import Lowering, generated
from secant.backends.webgpu.placement import DEVICE, HOST, cut, host_nodes
from secant.backends.webgpu.program import optimize
from secant.backends.webgpu.shader import Target
from secant.backends.webgpu.stages import without_checks
from secant.base.sizes import hint
from secant.core.graph import Graph


def wgsl_listing(graph: Graph) -> str:
    graph, parts = optimize(graph), []
    for kind, stage in cut(graph, host_nodes(graph, [False] * len(graph.inputs), hint)):
        if kind != DEVICE:
            names = ", ".join(node.primitive.name for node in stage.nodes)
            parts.append(f"// {'On the CPU' if kind == HOST else 'Steered from Python'}: {names}")
            continue
        lowered = Lowering(without_checks(stage)[0], Target())
        dispatches, launches, _ = generated(lowered.steps, Target(), lowered.scalars, hint)
        for dispatch, launch in zip(dispatches.found, launches):
            caption = lowered.caption(launch)
            operands, results = (" ".join(map(str, types)) for types in caption[1:])
            parts.append(f"// {caption.name}  {operands} -> {results}\n{dispatch.source}")
    return "\n\n".join(parts)
