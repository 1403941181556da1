"""Rewrites TensorFlow 1's control flow to If and While.

There a branch or a loop is no subgraph. A Switch sends a value to one of two sides, and a Merge takes whichever side
arrives. A loop's values come in by Enter, go round by Merge, Switch and NextIteration, and leave by Exit. So each node
is first marked with the sides and loops that it lies in, and then these are cut out, the innermost first.
See "Dynamic Control Flow in Large-Scale Machine Learning" (Yu et al., 2018).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from secant.interop.formats.tensorflow.nodes import (
    MOST_NESTING,
    Body,
    Node,
    Nodes,
    ancestors,
    in_order,
    maker,
    origin,
    port,
    value_name,
)

LOOP = -1
Mark: TypeAlias = tuple[str, int]  # a predicate and a side of it, or a frame's name and LOOP
Marks: TypeAlias = frozenset[Mark]


def structured(nodes: Nodes, fresh: Callable[[str], str], truth: Callable[[str], bool | None]) -> Nodes:
    """The graph with If and While. `truth` tells the value of a predicate that is constant."""
    if not any(node.op in ("Switch", "Enter", "Merge") for node in nodes.values()):
        return nodes
    return _Rewriter(dict(nodes), fresh, truth).rewritten()


class _Rewriter:
    def __init__(self, nodes: Nodes, fresh: Callable[[str], str], truth: Callable[[str], bool | None]) -> None:
        self._nodes, self._fresh, self._truth = nodes, fresh, truth
        self._marks: dict[str, Marks] = {}
        self._predicates: dict[str, str] = {}  # of the Switches that are not a loop's
        self._dead: set[str] = set()  # the nodes and values on a side that a constant predicate never takes
        self._loops: dict[str, list[Node]] = defaultdict(list)  # the Merges, Switches, LoopCond and Exits of a frame
        self._branches: dict[tuple[str, Marks, int], list[Node]] = defaultdict(list)  # Merges that become one If
        self._merges_before: dict[str, int] = {}

    def rewritten(self) -> Nodes:
        for node in in_order(self._nodes):
            if self._is_alive(node):
                self._mark(node)
        constructs: list[tuple[int, Callable[[str, list[Node]], None], str, list[Node]]] = [
            *((self._depth(parts), self._loop, frame, parts) for frame, parts in self._loops.items()),
            *((len(marks) + 1, self._branch, on, merges) for (on, marks, _), merges in self._branches.items()),
        ]
        for _, rewrite, name, parts in sorted(constructs, key=lambda construct: -construct[0]):
            rewrite(name, parts)
        kept = {name: node for name, node in self._nodes.items() if self._marks.get(name) == frozenset()}
        inner = self._nodes.keys() - kept.keys()
        for node in kept.values():
            node.after = [name for name in node.after if name not in inner]
        return kept

    def _depth(self, parts: list[Node]) -> int:
        return max(len(self._marks[node.name]) for node in parts)

    def _is_alive(self, node: Node) -> bool:
        alive = [value for value in node.inputs if value not in self._dead and f"^{maker(value)}" not in self._dead]
        if node.op == "Merge" and alive:
            node.inputs, node.after = alive, [name for name in node.after if f"^{name}" not in self._dead]
        elif len(alive) < len(node.inputs) or any(f"^{name}" in self._dead for name in node.after):
            self._dead.add(f"^{node.name}")
            return False
        return True

    def _marks_of(self, value: str) -> Marks:
        name = maker(value)
        marks = self._marks.get(name, frozenset())
        return marks | {(self._predicates[name], port(value))} if name in self._predicates else marks

    def _op(self, value: str) -> str:
        return self._nodes[maker(value)].op if maker(value) in self._nodes else ""

    def _mark(self, node: Node) -> None:
        marks = frozenset().union(*map(self._marks_of, node.inputs), *(self._marks.get(n, ()) for n in node.after))
        merges = max((self._merges_before.get(name, 0) for name in node.earlier), default=0)
        if node.op == "Enter":
            marks |= {(node.attributes["frame_name"], LOOP)}
        elif frame := self._frame_of(node):
            self._loops[frame].append(node)
            marks -= {(frame, LOOP)} if node.op == "Exit" else set()
        elif node.op == "Switch":
            predicate = origin(node.inputs[1], self._nodes)
            if (truth := self._truth(predicate)) is None:
                self._predicates[node.name] = predicate
            else:
                self._dead.add(value_name(node.name, int(not truth)))
        elif node.op == "Merge" and len(node.inputs) == 1:
            node.op, node.attributes = "Identity", {}
        elif node.op == "Merge":
            sides = [self._marks_of(value) for value in node.inputs]
            marks, merges = frozenset.intersection(*sides), merges + 1
            differing = sorted(on for on, side in sides[0] - marks if (on, 1 - side) in sides[1] - marks)
            if len(sides) == 2 and differing:  # Merges with equally many before them cannot depend on each other
                self._branches[differing[0], marks, merges].append(node)
            else:
                node.attributes["inputs that are not the two sides of a Switch"] = True  # which no op accepts
        if len(marks) > MOST_NESTING:
            raise ValueError(f"its loops and branches nest more than {MOST_NESTING} deep")
        self._marks[node.name], self._merges_before[node.name] = marks, merges

    def _frame_of(self, node: Node) -> str | None:
        """The loop whose machinery the node is part of."""
        if node.op == "Exit":
            node = self._nodes[maker(origin(node.inputs[0], self._nodes))]
        if node.op == "Switch" and self._op(origin(node.inputs[1], self._nodes)) == "LoopCond":
            node = self._nodes[maker(origin(node.inputs[0], self._nodes))]
        if node.op == "Merge" and any(self._op(value) == "NextIteration" for value in node.inputs):
            return self._nodes[self._input_from(node, "Enter")].attributes["frame_name"]
        return None

    def _input_from(self, merge: Node, op: str) -> str:
        if found := [value for value in merge.inputs if self._op(value) == op]:
            return found[0]
        raise ValueError(f"the node {merge.name!r} of a loop has no {op}")

    def _body(self, mark: Mark, inputs: Sequence[str], outputs: list[str], entrances: Nodes) -> Body:
        """What the outputs need of the nodes with a mark. `entrances` stand in for those through which values come."""

        def inside(name: str) -> Node | None:
            if name in entrances or name in inputs:
                return entrances.get(name)
            return self._nodes[name] if mark in self._marks.get(name, ()) else None

        found = ancestors(map(maker, outputs), lambda name: node.earlier if (node := inside(name)) else ())
        return Body(list(inputs), outputs, {name: node for name in sorted(found) if (node := inside(name))})

    def _branch(self, predicate: str, merges: list[Node]) -> None:
        bodies = {}
        for role, mark in (("then_branch", (predicate, 1)), ("else_branch", (predicate, 0))):
            outputs = [next(v for v in merge.inputs if mark in self._marks_of(v)) for merge in merges]
            bodies[role] = self._body(mark, [], outputs, {})
        node = Node(self._fresh(f"{merges[0].name}/if"), "If", [predicate])
        self._install(node, bodies, {merge.name: index for index, merge in enumerate(merges)})

    def _loop(self, frame: str, parts: list[Node]) -> None:
        merges, switches, exits = ([node for node in parts if node.op == op] for op in ("Merge", "Switch", "Exit"))
        if not exits:
            return
        state = [merge.name for merge in merges]
        carried = {switch.name: origin(switch.inputs[0], self._nodes) for switch in switches}
        entrances = {name: Node(name, "IdentityN", [merge, merge]) for name, merge in carried.items()}
        steps = [self._input_from(merge, "NextIteration") for merge in merges]
        bodies = {
            "cond": self._body((frame, LOOP), state, [switches[0].inputs[1]], {}),
            "body": self._body((frame, LOOP), state, steps, entrances),
        }
        enters = [self._nodes[self._input_from(merge, "Enter")] for merge in merges]
        node = Node(self._fresh(f"{exits[0].name}/loop"), "While", [enter.inputs[0] for enter in enters])
        node.after = [name for enter in enters for name in enter.after]
        leaving = {end.name: state.index(carried[maker(origin(end.inputs[0], self._nodes))]) for end in exits}
        self._install(node, bodies, leaving)

    def _install(self, node: Node, bodies: dict[str, Body], results: dict[str, int]) -> None:
        """Add an If or a While, and make the nodes that gave its results copy them."""
        node.enclose(bodies)
        self._nodes[node.name], self._marks[node.name] = node, self._marks[next(iter(results))]
        for name, index in results.items():
            self._nodes[name] = Node(name, "Identity", [value_name(node.name, index)])
