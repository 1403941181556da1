"""A compiled graph: stages on the device and on the host, and the loops and branches that Python steers."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from secant.backends.webgpu import lower_data, lower_products  # noqa: F401  (they register the kernels)
from secant.backends.webgpu.attention import with_attention
from secant.backends.webgpu.placement import DEVICE, HOST, Cut, cut, host_nodes
from secant.backends.webgpu.residence import Residence, is_on_host
from secant.backends.webgpu.stages import DeviceStage, HostStage
from secant.base.caching import Cache
from secant.base.config import config
from secant.compiler.passes import accumulation, expansion, layout, scans, simplify
from secant.compiler.rewriting import rewrite
from secant.core.backend import Executable, to_host
from secant.core.graph import Graph, Node, Var
from secant.core.primitive import Composite
from secant.core.registry import cpu_overrides, kernels
from secant.core.value import Concrete, Value, from_host
from secant.interpreters.staging import stage


def _decomposed_unless_own(composite: Composite, *operands: Value, **params: Any) -> Any:
    return None if ("webgpu", composite.name) in kernels else simplify.decompose(composite, *operands, **params)


def optimize(graph: Graph) -> Graph:
    """The CPU's stand-ins count here too, or a user's kernel would serve small tensors and not large ones."""
    simplifying = simplify.rules | {"composite": [_decomposed_unless_own]}
    return rewrite(
        with_attention(graph),
        cpu_overrides,
        simplifying,
        layout.rules,
        accumulation.rules_for(),
        expansion.rules,
        scans.rules,
    )


class _Stage(NamedTuple):
    run: Executable
    inputs: Sequence[Var]
    outputs: Sequence[Var]
    finished: list[Var]  # the values that nothing later needs


class Program:
    """Of an optimised graph. It may write over the `donated` inputs."""

    reports_its_work = True

    def __init__(self, graph: Graph, residence: Residence, donated: Collection[Var] = ()) -> None:
        self.graph, self._residence, self._donated = graph, residence, donated
        steered = [node for node in graph.nodes if node.primitive.family == "control"]
        read = [*graph.outputs, *(var for node in steered for var in node.inputs)]
        self._constants = {var: from_host(var.constant) for var in read if var.constant is not None}
        self._by_call: Cache[list[_Stage]] = Cache(256)
        self._by_placement: Cache[list[_Stage]] = Cache(8)

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        on_host = tuple(map(is_on_host, inputs))
        stages = self._by_call.get((sizes, on_host, config.gpu_threshold), self._placed, on_host, sizes)
        values = self._constants | dict(zip(self.graph.inputs, inputs))
        for run, operands, results, finished in stages:
            values.update(zip(results, run([values[var] for var in operands], sizes, device)))
            for var in finished:
                del values[var]
        outputs = [values[var] for var in self.graph.outputs]
        return [x if x.device == device else type(x)(x.type, x.buffer, device) for x in outputs]

    def _placed(self, on_host: Sequence[bool], sizes: tuple[int, ...]) -> list[_Stage]:
        nodes = host_nodes(self.graph, on_host, self.graph.scope.assign(sizes))
        return self._by_placement.get(nodes, lambda: self._stages(cut(self.graph, nodes)))

    def _stages(self, cuts: Sequence[Cut]) -> list[_Stage]:
        stages, needed = [], set(self.graph.outputs)
        for kind, graph in reversed(cuts):
            inputs, outputs = graph.inputs, graph.outputs
            run: Executable
            if kind == HOST:
                run = HostStage(graph, self._residence)
            elif kind == DEVICE:
                run = DeviceStage(graph, self._residence, [i for i, var in enumerate(inputs) if var in self._donated])
            else:
                (node,) = graph.nodes
                run, inputs, outputs = _CONTROL[node.primitive.name](self, node), [*node.inputs], [*node.outputs]
            stages.append(_Stage(run, inputs, outputs, [var for var in dict.fromkeys(inputs) if var not in needed]))
            needed.update(inputs)
        return stages[::-1]

    def _inner(self, subgraph: Graph, invariant: Sequence[bool]) -> Graph:
        inputs = [Var(var.type, invariant=flag) for var, flag in zip(subgraph.inputs, invariant, strict=True)]
        return optimize(stage(lambda *xs: subgraph.evaluate(xs), inputs, like=self.graph))

    def _branch(self, node: Node) -> Executable:
        invariant = [var.invariant or var.constant is not None for var in node.inputs[1:]]
        branches = [Program(self._inner(branch, invariant), self._residence) for branch in node.params["branches"]]

        def run(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            return branches[0 if len(branches) == 1 or to_host(inputs[0]) else -1](inputs[1:], sizes, device)

        return run

    def _loop(self, node: Node) -> Executable:
        """A counter stays on the host, so a loop of a known length never waits for the device."""
        fixed = node.params["fixed"]
        invariant = [place < fixed for place in range(len(node.inputs))]
        condition, body = (self._inner(node.params[name], invariant) for name in ("condition", "body"))
        goes_on, first_turn = Program(condition, self._residence), Program(body, self._residence)
        collected = _collected(body, fixed)  # after the first turn their memory is the loop's own
        later_turn = Program(body, self._residence, collected) if collected else first_turn

        def run(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            values, turn = list(inputs), first_turn
            while to_host(goes_on(values, sizes, device)[0]):
                values[fixed:], turn = turn(values, sizes, device), later_turn
            return values[fixed:]

        return run


_CONTROL: dict[str, Callable[[Any, Node], Executable]] = {"cond": Program._branch, "while_loop": Program._loop}


def _collected(body: Graph, fixed: int) -> list[Var]:
    """The parts of a loop's state that each turn only writes some elements into."""
    uses = Counter([*body.outputs, *(var for node in body.nodes for var in node.inputs)])
    return [
        old
        for old, new in zip(body.inputs[fixed:], body.outputs)
        if new.node
        and new.node.primitive.name == "scatter"
        and new.node.inputs[0] is old
        and uses[old] == uses[new] == 1
    ]
