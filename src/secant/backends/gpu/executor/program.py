"""A compiled graph: stages on the device and on the host, and the loops and branches that Python drives.

State is updated in place by the last stage, if that is on the device, since nothing after it can fail.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from secant.backends.gpu.executor.stages import DeviceStage, HostStage
from secant.backends.gpu.memory.residence import Residence, Stored, is_on_host
from secant.backends.gpu.partition import DEVICE, HOST, Part, host_nodes, partition
from secant.backends.gpu.passes import optimize
from secant.base.caching import Cache
from secant.base.config import config
from secant.base.interrupts import uninterrupted
from secant.core.backend import Executable, to_host
from secant.core.graph import Graph, Node, Var
from secant.core.value import Concrete, from_host
from secant.interpreters.staging import stage

WRITERS = ("update_slice", "dynamic_update_slice", "scatter")  # they give their first operand, with some elements new


class _Stage(NamedTuple):
    run: Executable
    inputs: Sequence[Var]
    outputs: Sequence[Var]
    finished: list[Var]  # the values that nothing later needs
    maybe_aliased: list[Var]  # inputs that it overwrites, and whose memory a result of an earlier stage may share


class Program:
    """Of an optimized graph. It may overwrite the `donated` inputs."""

    reports_its_work = True

    def __init__(
        self, graph: Graph, residence: Residence, copy: Callable[[Stored], Stored], donated: Collection[int] = ()
    ) -> None:
        self.graph, self._residence, self._copy = graph, residence, copy
        self._donated = {graph.inputs[place] for place in donated}
        control = [node for node in graph.nodes if node.primitive.family == "control"]
        read = [*graph.outputs, *(var for node in control for var in node.inputs)]
        self._constants = {var: from_host(var.constant) for var in read if var.constant is not None}
        self._by_call: Cache[list[_Stage]] = Cache(256)
        self._by_placement: Cache[list[_Stage]] = Cache(8)

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        on_host, commit = tuple(map(is_on_host, inputs)), None
        stages = self._by_call.get((sizes, on_host, config.gpu_threshold), self._placed, on_host, sizes)
        values = self._constants | dict(zip(self.graph.inputs, inputs))
        for run, operands, results, finished, maybe_aliased in stages:
            for var in maybe_aliased:
                values[var] = self._unshared(values[var], values.values())
            given = [values[var] for var in operands]
            if type(run) is DeviceStage:
                found, commit = run.begin(given, sizes, device)
            else:
                found = run(given, sizes, device)
            values.update(zip(results, found))
            for var in finished:
                del values[var]
            del given, found  # so that the next stage can reuse their memory
        outputs = [values[var] for var in self.graph.outputs]
        # An input that is also an output needs another Value if the commit may rebind it.
        outputs = [x if x.device == device and not commit else type(x)(x.type, x.buffer, device) for x in outputs]
        if commit:
            self._commit(commit, inputs, outputs)
        return outputs

    @uninterrupted
    def _commit(self, write: Callable[[], None], inputs: Sequence[Concrete], outputs: Sequence[Concrete]) -> None:
        """The state that is not written in place changes at the same moment, so that Ctrl-C cannot part the two."""
        write()
        for place, number in self.graph.updates.items():
            old, new = inputs[number], outputs[place]
            if old.device == new.device or is_on_host(new):
                old.buffer = new.buffer.copy() if new.borrowed else new.buffer

    def _unshared(self, value: Concrete, live: Collection[Concrete]) -> Concrete:
        if is_on_host(value) or sum(not is_on_host(x) and x.buffer.memory is value.buffer.memory for x in live) == 1:
            return value
        return Concrete(value.type, self._copy(value.buffer), value.device)

    def _placed(self, on_host: Sequence[bool], sizes: tuple[int, ...]) -> list[_Stage]:
        nodes = host_nodes(self.graph, self._residence.device.target, on_host, self.graph.scope.assign(sizes))
        return self._by_placement.get(nodes, lambda: self._stages(partition(self.graph, nodes)))

    def _stages(self, parts: Sequence[Part]) -> list[_Stage]:
        stages, needed = list[_Stage](), set(self.graph.outputs)
        for number, (kind, graph) in reversed(list(enumerate(parts))):
            inputs, outputs, overwritten = graph.inputs, graph.outputs, set[Var]()
            run: Executable
            if kind == HOST:
                run = HostStage(graph, self._residence)
            elif kind == DEVICE:
                donated = [place for place, var in enumerate(inputs) if var in self._donated and var not in needed]
                updates = {} if stages else self._updates_in(graph)
                run = DeviceStage(replace(graph, updates=updates), self._residence, donated)
                overwritten = {inputs[place] for place in (*donated, *updates.values())}
            else:
                (node,) = graph.nodes
                run = self._branch(node) if node.primitive.name == "cond" else self._loop(node)
                inputs, outputs = [*node.inputs], [*node.outputs]
            earlier = [var for part in parts[:number] if overwritten and part.kind != HOST for var in part.graph.inputs]
            finished = [var for var in dict.fromkeys(inputs) if var not in needed]
            stages.append(_Stage(run, inputs, outputs, finished, list(overwritten.intersection(earlier))))
            needed.update(inputs)
        return stages[::-1]

    def _updates_in(self, last: Graph) -> dict[int, int]:
        """Those whose old value the last stage reads and whose new one it computes."""
        inputs, outputs = ({var: place for place, var in enumerate(own)} for own in (last.inputs, last.outputs))
        pairs = [(self.graph.outputs[new], self.graph.inputs[old]) for new, old in self.graph.updates.items()]
        returned = set(self.graph.outputs)
        return {outputs[new]: inputs[old] for new, old in pairs if new in outputs and old in inputs.keys() - returned}

    def _inner(self, subgraph: Graph, invariant: Sequence[bool]) -> Graph:
        inputs = [Var(var.type, invariant=flag) for var, flag in zip(subgraph.inputs, invariant, strict=True)]
        graph = stage(lambda *xs: subgraph.evaluate(xs), inputs, like=self.graph)
        return optimize(graph, self._residence.device.target)

    def _program(self, graph: Graph, donated: Collection[int] = ()) -> "Program":
        return Program(graph, self._residence, self._copy, donated)

    def _branch(self, node: Node) -> Executable:
        invariant = [var.invariant or var.constant is not None for var in node.inputs[1:]]
        branches = [self._program(self._inner(branch, invariant)) for branch in node.params["branches"]]

        def run(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            return branches[0 if len(branches) == 1 or to_host(inputs[0]) else -1](inputs[1:], sizes, device)

        return run

    def _loop(self, node: Node) -> Executable:
        """A counter stays on the host, so a loop of a known length never waits for the device."""
        fixed = node.params["fixed"]
        invariant = [place < fixed for place in range(len(node.inputs))]
        condition, body = (self._inner(node.params[name], invariant) for name in ("condition", "body"))
        goes_on, first = self._program(condition), self._program(body)
        written = _written_in_part(body, fixed)  # after the first iteration their memory is the loop's own
        later = self._program(body, written) if written else first

        def run(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            values, iterate = list(inputs), first
            while to_host(goes_on(values, sizes, device)[0]):
                values[fixed:], iterate = iterate(values, sizes, device), later
            return values[fixed:]

        return run


def _written_in_part(body: Graph, fixed: int) -> list[int]:
    """The places of the carried values that each iteration writes some elements into, and that nothing can alias."""
    aliasing = [node for node in body.nodes if node.primitive.family in ("view", "control") or node.has_effect]
    aliases = Counter([*body.outputs, *(var for node in aliasing for var in node.inputs)])
    writers = [(node.inputs[0], node.outputs[0]) for node in body.nodes if node.primitive.name in WRITERS]
    carried = enumerate(zip(body.inputs[fixed:], body.outputs), fixed)
    return [place for place, (old, new) in carried if (old, new) in writers and aliases[new] == 1 and not aliases[old]]
