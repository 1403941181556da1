"""A pass that makes one node of softmax(scoring(queries @ keys)) @ values, where nothing else reads the scores.

The scoring is a chain of elementwise ops, whose other operands are called masks here. After the softmax, weights may be
set to zero, and NaNs replaced. Reshapes may regroup the leading axes anywhere, so each operand has a frame: the leading
axes that it broadcasts against. The pass runs before transposes are moved, which could turn the scores.
"""

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any

from secant.base.dtypes import float32
from secant.base.sizes import Shape, Size, hint, is_one, product, same, same_shape
from secant.compiler.bodies import Body, Step
from secant.compiler.passes import simplify
from secant.compiler.placement import viewed
from secant.compiler.rewriting import Rules, rewrite
from secant.core.graph import Graph, Node, Var
from secant.core.primitive import Primitive
from secant.core.registry import cpu_overrides
from secant.core.value import ArrayType

LONGEST_CHAIN = 12  # of nodes, in the scoring or in a mask

# Of queries, keys, values and masks. `frames` has the result's after the first three. It is transposed by `order`.
attention = Primitive("attention", lambda *_, shape, **__: ArrayType(shape, float32))

Readers = dict[Var, list[Node | None]]  # None stands for the graph's caller


def with_attention(graph: Graph) -> Graph:
    if cpu_overrides or not _has_softmax(graph):
        return graph
    if any(node.primitive.name == "call" for node in graph.nodes):
        graph = rewrite(graph, Rules(call=[simplify.inline]))
    readers: Readers = defaultdict(list, {var: [None] for var in graph.outputs})
    for node in graph.nodes:
        for var in node.inputs:
            readers[var].append(node)
    found = (_attention_ending_in(node, readers) for node in graph.nodes if node.primitive.name == "matmul")
    fused = {node.outputs: node for node in found if node}
    nodes = [fused.get(node.outputs, node) for node in graph.nodes]
    return replace(Graph(graph.inputs, nodes, graph.outputs, graph.scope, graph.device).pruned(), updates=graph.updates)


def _has_softmax(graph: Graph) -> bool:
    return any(
        node.primitive.name == "softmax" or (node.primitive.name == "call" and _has_softmax(node.params["graph"]))
        for node in graph.nodes
    )


def _attention_ending_in(last: Node, readers: Readers) -> Node | None:
    (weights, values), (result,) = last.inputs, last.outputs
    chain = _chain(weights, readers, LONGEST_CHAIN, is_scores=False)
    if (
        not chain
        or last.params
        or result.dtype != float32
        or not hint(result.size * weights.size * chain[-1].inputs[0].size)
    ):
        return None

    frame, frames = result.shape[:-1], {}
    for node in chain:
        frames[node] = frame
        if node.primitive.name == "reshape":
            if not same(product(frame), product(node.outputs[0].shape[:-1])):
                return None
            frame = node.inputs[0].shape[:-1]
    scoring = _Scoring(chain[::-1], frames)
    written, unturned, order = _as_read(result, readers)
    all_frames = (frame, frame, result.shape[:-1], unturned, *(own for _, own in scoring.masks))
    operands = (*chain[-1].inputs, values, *(var for var, _ in scoring.masks))
    params = {"scoring": scoring.body, "frames": all_frames, "order": order, "shape": written.shape}
    return Node(attention, operands, (written,), params, last.origin)


def _chain(var: Var, readers: Readers, most: int, is_scores: bool) -> list[Node] | None:
    """The nodes from this value back through the softmax to the first product."""
    node = var.node
    if node is None or not most or not _has_one_use(var, readers):
        return None
    name, sources = node.primitive.name, []
    if name == "matmul":
        return [node] if is_scores and var.dtype == float32 and not node.params else None
    if name == "softmax":
        fits = not is_scores and var.dtype == float32 and node.params["axis"] == var.ndim - 1
        sources, is_scores = [*node.inputs] if fits else [], True
    elif name == "reshape" or (is_scores and node.primitive.family == "elementwise"):
        sources = [*node.inputs]
    elif name == "where":
        condition, *sides = node.inputs
        sources = [x for x, other in (sides, sides[::-1]) if _is_zero(other)]
        sources += [sides[1]] if _tested_for_nan(condition) is sides[1] else []
    for source in sources:
        keeps_keys = source.ndim > 1 and var.ndim > 1 and same(source.shape[-1], var.shape[-1])
        if keeps_keys and (rest := _chain(source, readers, most - 1, is_scores)):
            return [node, *rest]
    return None


def _tested_for_nan(var: Var) -> Var | None:
    return var.node.inputs[0] if var.node and var.node.primitive.name == "isnan" else None


def _has_one_use(var: Var, readers: Readers) -> bool:
    """where(isnan(x), …, x), by which PyTorch clears rows that are all masked, counts as one."""
    *tests, last = readers[var]
    return all(test and test.primitive.name == "isnan" and readers[test.outputs[0]] == [last] for test in tests)


def _is_zero(var: Var) -> bool:
    constant = viewed(var).constant
    return constant is not None and not constant.any()


def _as_read(result: Var, readers: Readers) -> tuple[Var, Shape, tuple[int, ...]]:
    """The result as a transpose reads it, if one does, then its frame before that and the transpose's axes."""
    var = result
    while len(readers[var]) == 1 and (node := readers[var][0]) and node.primitive.name in ("reshape", "transpose"):
        (following,), order = node.outputs, node.params.get("axes")
        if order and order[-1] == var.ndim - 1:
            return following, var.shape[:-1], order
        if order or not same_shape(following.shape[-1:], var.shape[-1:]):
            break
        var = following
    return result, result.shape[:-1], tuple(range(result.ndim))


class _Scoring:
    """A chain as the steps of a kernel, and the masks that those load."""

    def __init__(self, chain: list[Node], frames: dict[Node, Shape]) -> None:
        self.masks: list[tuple[Var, Shape]] = []
        self._steps = [Step("load", (), float32)]
        latest = 0
        for before, node in itertools.pairwise(chain):
            if node.primitive.name != "reshape":
                known = {before.outputs[0]: latest}
                latest = self._add(node, [self._mask(var, frames[node], known) for var in node.inputs])
        self.body = Body(tuple(self._steps), ())

    def _add(self, node: Node, operands: list[int]) -> int:
        self._steps.append(Step(node.primitive.name, tuple(operands), node.outputs[0].dtype))
        return len(self._steps) - 1

    def _mask(self, var: Var, frame: Shape, known: dict[Var, int]) -> int:
        """A square mask that is made from rows and columns, such as a causal one, is computed and never stored."""
        var = _unbroadcast(var) if var not in known else var
        is_test = _tested_for_nan(var) in known
        if var not in known and var.node and (is_test or _thin_axes(var, LONGEST_CHAIN // 2) == {-2, -1}):
            known[var] = self._add(var.node, [self._mask(operand, frame, known) for operand in var.node.inputs])
        elif var not in known:
            known[var] = len(self._steps)
            self._steps.append(Step("load", (len(self.masks),), var.dtype))
            self.masks.append((var, frame))
        return known[var]


def _unbroadcast(var: Var) -> Var:
    while (node := var.node) and node.primitive.name in ("broadcast", "reshape"):
        (source,) = node.inputs
        padded: tuple[Size, ...] = (1,) * (var.ndim - source.ndim) + source.shape
        if node.primitive.name == "reshape" and not same_shape(padded, var.shape):
            break
        var = source
    return var


def _thin_axes(var: Var, most: int) -> set[int] | None:
    """Along which of the last two axes a value varies. None unless all that it is made of varies along one at most."""
    var = _unbroadcast(var)
    axes = {axis for axis in (-2, -1)[2 - min(var.ndim, 2) :] if not is_one(var.shape[axis])}
    if len(axes) < 2:
        return axes
    if not most or not var.node or var.node.primitive.family != "elementwise":
        return None
    parts: list[Any] = [_thin_axes(operand, most - 1) for operand in var.node.inputs]
    return None if None in parts else set().union(*parts)
