"""Rules for `scan`: matmuls that do not depend on the carry are hoisted out, and the rest becomes a while loop."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from secant.base.sizes import Size, is_static, product, same
from secant.compiler.rewriting import Rules, made_by
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.interpreters.loops import while_loop
from secant.interpreters.subgraphs import chosen, cut, spread, subgraph
from secant.primitives.elementwise import add
from secant.primitives.indexing import scatter, take
from secant.primitives.matmul import MATMULS, matmul, summed_over_rows, swap_last
from secant.primitives.movement import iota, transpose
from secant.primitives.rules import full

rules = Rules()

MOST_WIDENING = 16  # of a sequence, by a matmul that is hoisted out of its loop
MOST_COLLECTED = 2  # size of the operands saved for a deferred matmul, relative to the sequences
ADDITIVE = frozenset({"add", "broadcast", "reshape", "transpose", "update_slice"})  # f(x) + f(y) is f(x + y)


@rules.on("scan")
def hoist_matmuls(
    scan: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, **params: Any
) -> list[Value] | None:
    """A matmul of each step's element by a fixed matrix, such as an RNN's input projection, becomes one large matmul
    before the loop, unless all its results at once would take far more memory than the sequence does."""
    constants, _, sequences = cut(operands, fixed, carried)
    sequence_of = dict(zip(body.inputs[fixed + carried :], sequences))
    invariant, ahead, matmuls = set(body.inputs[:fixed]), [], []
    for node in body.nodes:
        is_invariant = [var in invariant or var.constant is not None for var in node.inputs]
        if all(is_invariant) and not node.has_effect:
            invariant.update(node.outputs)
            ahead.append(node)
        elif node.primitive in MATMULS and node.inputs[0] in sequence_of and is_invariant[1]:
            shape = node.inputs[1].shape
            if len(shape) == 2 and is_static(shape) and 1 < shape[1] <= MOST_WIDENING * shape[0]:
                matmuls.append(node)
    if not matmuls:
        return None
    matrices = Graph(body.inputs[:fixed], ahead, [node.inputs[1] for node in matmuls], body.scope).evaluate(constants)
    projected = [matmul(sequence_of[node.inputs[0]], matrix, **node.params) for node, matrix in zip(matmuls, matrices)]

    def step(inputs: list[Value], given: list[Value]) -> list[Value]:
        found = dict(zip(matmuls, given))
        return body.evaluate(inputs, apply=lambda node, xs, own: found.get(node) or node.primitive(*xs, **own))

    rest = subgraph(step, body.inputs, [node.outputs[0] for node in matmuls])
    return scan(*operands, *projected, body=rest, fixed=fixed, carried=carried, **params)


class _Sum(NamedTuple):
    """What each step adds to a carried total, as an additive function of some matmuls."""

    term: Graph
    matmuls: list[Node]


def _sum_of_matmuls(body: Subgraph, before: Var, after: Var) -> _Sum | None:
    """None unless the total serves nothing else in the loop."""
    addition = after.node
    if not addition or addition.primitive is not add or before not in addition.inputs:
        return None
    reads = [*(var for node in body.nodes for var in node.inputs), *body.outputs]
    if reads.count(before) > 1 or reads.count(after) > 1:
        return None
    (term,) = (var for var in addition.inputs if var is not before)
    needed, matmuls, others = {term}, list[Node](), list[Node]()
    for node in reversed(body.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        if node.primitive in MATMULS and node.outputs[0].ndim == 2 and is_static(node.outputs[0].shape):
            matmuls.append(node)
        elif node.primitive.name in ADDITIVE:
            others.append(node)
            needed.update(node.inputs)
        else:
            return None
    if not matmuls or not all(var.node or (var.constant is not None and not var.constant.any()) for var in needed):
        return None
    return _Sum(Graph([node.outputs[0] for node in matmuls], others[::-1], [term], body.scope), matmuls)


def _is_affordable(node: Node, matmuls: Iterable[Node], elements: Iterable[Var]) -> bool:
    """Whether the operands of the matmuls with this one's K are small beside the sequences' elements with K rows.
    Comparing only their widths makes the choice the same whether or not the batch is dynamic."""
    k_size = node.inputs[1].shape[0]
    needed = sum(sum(other.outputs[0].shape) for other in matmuls if same(other.inputs[1].shape[0], k_size))
    widths = [var.shape[-1:] for var in elements if var.ndim and same(product(var.shape[:-1]), k_size)]
    return needed <= MOST_COLLECTED * sum(width[0] for width in widths if is_static(width))


def _swapped(x: Value) -> Value:
    made = made_by(x, transpose)
    return made.operands[0] if made and made.params["axes"] == (1, 0) else swap_last(x)


def _matmuls_in(sums: Iterable[_Sum | None]) -> list[Node]:
    return list(dict.fromkeys(node for each in sums if each for node in each.matmuls))


@rules.on("scan")
def defer_matmuls(
    scan: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, **params: Any
) -> list[Value] | None:
    """A sum of each step's matmul, such as a recurrent weight's gradient, becomes one long matmul after the loop,
    unless the operands of all the steps would take far more memory than the sequences do."""
    constants, start, sequences = cut(operands, fixed, carried)
    fixed_inputs, state, elements = cut(body.inputs, fixed, carried)
    sums = [_sum_of_matmuls(body, *pair) for pair in zip(state, body.outputs)]
    candidates = _matmuls_in(sums)
    affordable = {node for node in candidates if _is_affordable(node, candidates, elements)}
    sums = [each if each and affordable.issuperset(each.matmuls) else None for each in sums]
    if not (matmuls := _matmuls_in(sums)):
        return None
    stays = [each is None for each in sums]
    following, collected = cut(body.outputs, carried)
    inputs = [*fixed_inputs, *chosen(state, stays), *elements]
    outputs = [*chosen(following, stays), *collected, *(var for node in matmuls for var in node.inputs)]
    rest = Graph(inputs, body.nodes, outputs, body.scope).pruned()

    def step(given: list[Value]) -> list[Value]:
        results, factors = cut(rest.evaluate(given), sum(stays) + len(collected))
        return [*results, *map(_swapped, factors[::2]), *factors[1::2]]

    kept = *constants, *chosen(start, stays), *sequences
    found = scan(*kept, body=subgraph(step, inputs), fixed=fixed, carried=sum(stays), **params)
    last, stacked, lefts, rights = cut(found, sum(stays), len(collected), len(matmuls))
    totals = {node: summed_over_rows(x, y, **node.params) for node, x, y in zip(matmuls, lefts, rights)}
    ends = [
        first + each.term.evaluate([totals[node] for node in each.matmuls])[0] if each else end
        for each, first, end in zip(sums, start, spread(last, stays))
    ]
    return [*filter(None, ends), *stacked]


@rules.on("scan")
def collect_once(
    scan: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, **params: Any
) -> list[Value] | None:
    """A result that repeats another result, or a sequence, is not collected again."""
    known = dict(zip(body.inputs[fixed + carried :], operands[fixed + carried :]))
    following, collected = cut(body.outputs, carried)
    distinct = [var for var in dict.fromkeys(collected) if var not in known]
    if len(distinct) == len(collected):
        return None
    rest = Subgraph(body.inputs, body.nodes, [*following, *distinct], body.scope)
    last, stacked = cut(scan(*operands, body=rest, fixed=fixed, carried=carried, **params), carried)
    return [*last, *map((known | dict(zip(distinct, stacked))).__getitem__, collected)]


@rules.on("scan")
def as_while_loop(
    _: Primitive, *operands: Value, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool
) -> list[Value]:
    """The loop also carries its step's number, and the results that it has collected, which are written in place."""
    constants, start, sequences = cut(operands, fixed, carried)
    collected = [full((length, *var.shape), 0, var.dtype) for var in body.outputs[carried:]]
    groups = constants, sequences, [iota(shape=(), start=length - 1 if reverse else 0)], start, collected

    def step(
        cs: list[Value], xs: list[Value], counter: list[Value], state: list[Value], ys: list[Value]
    ) -> list[Value]:
        (i,) = counter
        following, elements = cut(body.evaluate([*cs, *state, *(take(x, i, axis=0) for x in xs)]), carried)
        return [
            i + (-1 if reverse else 1),
            *following,
            *(scatter(y, i, e, axis=0, add=False) for y, e in zip(ys, elements)),
        ]

    def goes_on(_: Any, __: Any, counter: list[Value], *rest: Any) -> list[Value]:
        return [counter[0] >= 0 if reverse else counter[0] < iota(shape=(), start=length)]

    graphs = {"condition": subgraph(goes_on, *groups), "body": subgraph(step, *groups)}
    return while_loop(*(x for group in groups for x in group), **graphs, fixed=fixed + len(sequences))[1:]
