"""The back end of `torch.compile(module, backend="secant")`, which PyTorch finds by its entry point.

AOTAutograd turns what Dynamo captures into functional graphs of ATen ops, a forward one and a backward one. Each is
one secant program. Views at a graph's end stay in PyTorch, since they move no data and must alias as they do there.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Node

from secant.base.errors import ArgumentError
from secant.interop.formats.pytorch.compiled_graph import CompiledGraph
from secant.interop.formats.pytorch.fx import SYMBOLIC, decompositions

VISIBLE = "secant_visible_outputs"  # in a forward graph's meta. The outputs after them are saved for the backward pass


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: Any = None,
) -> Callable[..., Any]:
    """With the option `freezing`, parameters are prepacked for inference, and again after PyTorch counts a write."""
    options = dict(options or {})
    freezes = bool(options.pop("freezing", False))
    if options or mode not in (None, "default"):
        raise ArgumentError(f"the secant back end has no modes, and one option, 'freezing', not {options or mode!r}.")
    compiler = aot_autograd(
        fw_compiler=_compiled,
        inference_compiler=functools.partial(_compiled, freezes=freezes),
        partition_fn=_partition,
        decompositions=decompositions(),
    )
    return compiler(module, example_inputs)


def _partition(joint: torch.fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    forward.meta[VISIBLE] = num_fwd_outputs
    return forward, backward


def _compiled(module: torch.fx.GraphModule, _: Sequence[Any], freezes: bool = False) -> Callable[..., Any]:
    outputs = list(module.graph.output_node().args[0])
    in_torch, computed = _split(outputs)
    visible = set(_split(outputs[: module.meta.get(VISIBLE)])[1])
    viewed = {source for node in in_torch for source in node.all_input_nodes}
    saved = {node for node in computed if node not in visible and node not in viewed}
    program = CompiledGraph(module, computed, saved, freezes)

    graph, copies = torch.fx.Graph(), dict[Node, Node]()
    inputs = module.graph.find_nodes(op="placeholder")
    given, results = graph.placeholder("inputs"), graph.placeholder("results")
    for source, nodes in ((given, inputs), (results, computed)):
        copies |= {node: graph.call_function(operator.getitem, (source, n)) for n, node in enumerate(nodes)}
    for node in module.graph.nodes:
        if node in in_torch:
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
            if (
                copy.target is torch.ops.aten.view.default
            ):  # a saved tensor may have other strides than it was traced with
                copy.target = torch.ops.aten.reshape.default
    graph.output(torch.fx.map_arg(outputs, copies.__getitem__))
    graph.eliminate_dead_code()
    finish = torch.fx.GraphModule(torch.nn.Module(), graph).forward

    def run(arguments: list[Any]) -> Any:
        found = finish(arguments, program(arguments))
        arguments.clear()  # so that the saved activations are freed
        return found

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def _split(outputs: Sequence[Any]) -> tuple[set[Node], list[Node]]:
    """The views and the arithmetic on sizes that lead to the outputs, and the nodes that those start from."""
    in_torch: set[Node] = set()
    computed: dict[Node, None] = {}
    pending = [x for x in reversed(outputs) if isinstance(x, Node)]
    while pending:
        node = pending.pop()
        sources = node.all_input_nodes
        if node.op == "placeholder" or node in in_torch:
            continue
        is_arithmetic = isinstance(node.meta.get("val"), SYMBOLIC) and node.target is not operator.getitem
        if _is_view(node) or (is_arithmetic and all(x.op == "placeholder" or not _is_tensor(x) for x in sources)):
            in_torch.add(node)
            pending += sources
        else:
            computed[node] = None
    return in_torch, list(computed)


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)
