"""Carrying the masks of structural zeros into and out of calls, branches and loops.

Each rule binds its primitive again, on graphs that also take their tangents' masks. It gives either the results or,
`for_masks`, their masks, and leaves out whatever only the other needs.
"""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import INEXACT, bool_
from secant.base.trees import flatten
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Typed, Value, from_host
from secant.interpreters.staging import stage
from secant.interpreters.subgraphs import Flags, chosen, cut, either, fixed_point, spread, subgraph
from secant.interpreters.zero_masks import Live, dense, nonzeros
from secant.primitives.bounds import is_finite
from secant.primitives.elementwise import scale_singular

Lives = Sequence[Live | None]  # None for a value that is no tangent
Run = Callable[[Any, Sequence[Value], Lives], tuple[list[Value], list[Live | None]]]  # as `tracking._run`


def holds_singular(params: dict[str, Any]) -> bool:
    def holds(graph: Graph) -> list[bool]:
        return [any(map(is_singular, graph.nodes))]

    def is_singular(node: Node) -> bool:
        if node.primitive is scale_singular:  # the transpose of each division is one, even of a mean's by its count
            factor = node.inputs[1].constant
            return factor is None or not is_finite(from_host(factor))
        return node.primitive.name in RULES and holds_singular(node.params)

    graphs = [leaf for leaf in flatten(params)[0] if isinstance(leaf, Graph)]
    return any(graph.derived.get("holds singular", holds, graph)[0] for graph in graphs)


def flows(primitive: Primitive, flags: Flags, params: dict[str, Any], results: Sequence[Typed]) -> list[bool]:
    """Which of an op's results are tangents, when these operands are."""
    if not any(flags) or primitive.name not in RULES:
        return [any(flags) and x.dtype in INEXACT for x in results]
    if primitive.name == "call":
        return _graph_flows(params["graph"], flags)
    if primitive.name == "cond":
        return either(*(_graph_flows(branch, flags[1:]) for branch in params["branches"]))
    body, carried = params["body"], params.get("carried", len(results))
    outer, first, along = cut(flags, params["fixed"], carried)
    inner = fixed_point(first, lambda now: _graph_flows(body, outer + now + along)[:carried])
    return inner + _graph_flows(body, outer + inner + along)[carried:]


def _graph_flows(graph: Graph, flags: Flags) -> list[bool]:
    def find() -> list[bool]:
        reached = set(chosen(graph.inputs, flags))
        for node in graph.nodes:
            if not reached.isdisjoint(node.inputs):
                found = flows(node.primitive, [var in reached for var in node.inputs], node.params, node.outputs)
                reached.update(chosen(node.outputs, found))
        return [var in reached for var in graph.outputs]

    return list(graph.derived.get(("flows", *flags), find))


def _has_mask(lives: Lives) -> list[bool]:
    return [isinstance(live, Value) for live in lives]


def _masks(values: Sequence[Value], lives: Lives, wanted: Flags | None = None) -> list[Value]:
    """The masks to pass into or out of a graph, in their values' shapes."""
    pairs = chosen(zip(values, lives), _has_mask(lives) if wanted is None else wanted)
    return [dense(nonzeros(x) if live is None else live, x.shape) for x, live in pairs]


def _inside(lives: Lives, masks: Sequence[Value], has_mask: Flags | None = None) -> list[Live | None]:
    """The same lives, with the masks that a graph took as inputs."""
    return [
        mask or live for mask, live in zip(spread(masks, _has_mask(lives) if has_mask is None else has_mask), lives)
    ]


def _needed(graph: Graph, outputs: Sequence[Var], with_effects: bool) -> tuple[list[Node], set[Var]]:
    """The nodes and the variables behind these outputs. An effect belongs to the results, and must not happen twice."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if (with_effects and node.has_effect) or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return nodes[::-1], needed


def _without_effects(graph: Graph) -> Any:
    return type(graph)(graph.inputs, _needed(graph, graph.outputs, False)[0], graph.outputs, graph.scope, graph.device)


def _call(
    call: Primitive, values: list[Value], lives: Lives, run: Run, for_masks: bool, graph: Graph, sizes: Any
) -> Any:
    def derive() -> tuple[Graph, list[bool | None], list[bool]]:
        found: list[Live | None] = []

        def function(*inputs: Value) -> list[Value]:
            xs, masks = cut(inputs, len(values))
            results, after = run(graph.evaluate, xs, _inside(lives, masks))
            found.extend(after)
            return _masks(results, after) if for_masks else results

        masks = [Var(ArrayType(var.shape, bool_)) for var in chosen(graph.inputs, _has_mask(lives))]
        staged = stage(function, [*graph.inputs, *masks], like=graph)
        return (
            _without_effects(staged) if for_masks else staged,
            [None if live is None else True for live in found],
            _has_mask(found),
        )

    kinds = [live if live is None else live is True for live in lives]
    derived, static, has_mask = graph.derived.get(("tracked", for_masks, *kinds), derive)
    results = call(*values, *_masks(values, lives), graph=derived, sizes=sizes) if derived.outputs else []
    return _inside(static, results, has_mask) if for_masks else results


def _cond(cond: Primitive, values: list[Value], lives: Lives, run: Run, for_masks: bool, branches: Any) -> Any:
    flags = flows(cond, [live is not None for live in lives], {"branches": branches}, branches[0].outputs)
    masks = _masks(values, lives)

    def derived(branch: Subgraph) -> Subgraph:
        def function(xs: list[Value], given: list[Value]) -> list[Value]:
            results, after = run(branch.evaluate, xs, _inside(lives[1:], given))
            return _masks(results, after, flags) if for_masks else results

        staged = subgraph(function, branch.inputs, masks)
        return _without_effects(staged) if for_masks else staged

    results = cond(*values, *masks, branches=tuple(map(derived, branches)))
    return spread(results, flags) if for_masks else results


def _loop(
    loop: Primitive,
    values: list[Value],
    lives: Lives,
    run: Run,
    for_masks: bool,
    body: Subgraph,
    fixed: int,
    **rest: Any,
) -> Any:
    """Both `scan` and `while_loop`. Each group of operands is followed by its masks."""
    carried = rest.get("carried", len(body.outputs))
    flags = flows(loop, [live is not None for live in lives], {"body": body, "fixed": fixed, **rest}, body.outputs)
    (constants, start, sequences), (outer, first, along) = cut(values, fixed, carried), cut(lives, fixed, carried)
    fixed_masks, sequence_masks = _masks(constants, outer), _masks(sequences, along)
    elements = [ArrayType(x.shape[1:], x.dtype) for x in (*sequences, *sequence_masks)]
    masked = [flag and live is not True for flag, live in zip(flags, first)]
    while True:  # find the carried values that need a mask, as a fixed point
        state, found = [*start, *_masks(start, first, masked)], list[Live | None]()

        def step(cs: list[Value], now: list[Value], xs: list[Value], masked: Any = masked, found: Any = found) -> Any:
            before = _inside(outer, cs[fixed:]) + _inside(first, now[carried:], masked)
            before += _inside(along, xs[len(sequences) :])
            results, after = run(body.evaluate, cs[:fixed] + now[:carried] + xs[: len(sequences)], before)
            found.extend(after)
            following, collected = cut(results, carried)
            masks = _masks(following, after[:carried], masked), _masks(collected, after[carried:])
            return [*following, *masks[0], *(masks[1] if for_masks else collected)]

        joint = subgraph(step, [*constants, *fixed_masks], state, elements)
        if (more := [was or (flag and live is not True) for was, flag, live in zip(masked, flags, found)]) == masked:
            break
        masked = more

    # Carry only what the wanted results depend on.
    inputs, (state_out, collected) = (
        cut(joint.inputs, fixed + len(fixed_masks), len(state)),
        cut(joint.outputs, len(state)),
    )
    is_wanted = [(i >= carried) == for_masks for i in range(len(state))]
    if condition := rest.get("condition"):
        tested = _needed(condition, condition.outputs, True)[1]
        is_wanted = either(is_wanted, [var in tested for var in condition.inputs[fixed:]] + [False] * sum(masked))

    def behind(kept: Flags) -> tuple[list[Node], set[Var]]:
        return _needed(joint, [*chosen(state_out, kept), *collected], not for_masks)

    kept = fixed_point(is_wanted, lambda now: list(map(behind(now)[1].__contains__, inputs[1])))
    taken = [*inputs[0], *chosen(inputs[1], kept), *inputs[2]]
    pruned = Subgraph(taken, behind(kept)[0], [*chosen(state_out, kept), *collected], joint.scope)
    if condition:
        unused = [Var(var.type) for var in inputs[1][carried:]]
        taken = [*condition.inputs[:fixed], *(Var(var.type) for var in inputs[0][fixed:])]
        taken += chosen([*condition.inputs[fixed:], *unused], kept)
        rest["condition"] = Subgraph(taken, condition.nodes, condition.outputs, condition.scope)
    else:
        rest["carried"] = sum(kept)
    operands = [*constants, *fixed_masks, *chosen(state, kept), *sequences, *sequence_masks]
    results = loop(*operands, body=pruned, fixed=len(inputs[0]), **rest) if pruned.outputs else []
    last: list[Any] = spread(results[: sum(kept)], kept)
    stacked = results[sum(kept) :]
    if not for_masks:
        return [*last[:carried], *stacked]
    return _inside(first, last[carried:], masked) + _inside(found[carried:], stacked)


RULES: dict[str, Callable[..., Any]] = {"call": _call, "cond": _cond, "scan": _loop, "while_loop": _loop}
