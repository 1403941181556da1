"""Proving that two traced integers are a fixed distance apart, as the bounds of `x[at : at + n]` are.

Their difference is a sum of multiples of the graph's values. Additions and multiplications by sizes are expanded, the
latest first, until every value has cancelled and only a size is left.
"""

from collections import defaultdict

import numpy as np

from secant.base.dtypes import INTEGERS
from secant.base.sizes import Size, is_one, same, same_shape, structural_key
from secant.core.graph import Node, Var
from secant.core.value import Value
from secant.interpreters.batching import Batched
from secant.interpreters.staging import Staged, known_elements

DEEPEST_COMPARISON = 8  # nodes


def fixed_difference(first: Value, second: Value) -> Size | None:
    """`first - second` of two integer scalars, if it is the same in every call and lane, overflow aside. Else None."""
    while isinstance(first, Batched) and isinstance(second, Batched) and first.interpreter is second.interpreter:
        first, second = first.stacked, second.stacked
    if isinstance(first, Staged) and isinstance(second, Staged) and first.interpreter is second.interpreter:
        recorder = first.interpreter
        return _expanded(recorder.var_of(first), recorder.var_of(second), recorder.nodes)
    left, right = known_elements(first), known_elements(second)  # the lanes of a vmap outside jit
    if left is None or right is None:
        return None
    distances = np.unique(left.astype(np.int64) - right.astype(np.int64)).tolist()
    return distances[0] if len(distances) == 1 else None


def _expanded(first: Var, second: Var, nodes: list[Node]) -> Size | None:
    factors: dict[Var, Size] = defaultdict(int)
    constant: Size = 0

    def add(var: Var, factor: Size) -> None:
        nonlocal constant
        if (size := _size_in(var)) is not None:
            constant += factor * size
            return
        var = next((other for other in factors if _are_equal(var, other, DEEPEST_COMPARISON)), var)
        factors[var] += factor
        if same(factors[var], 0):
            del factors[var]

    add(first, 1)
    add(second, -1)
    for node in reversed(nodes):
        if not factors:
            break
        if node.outputs and node.outputs[0] in factors and (terms := _linear_terms(node)):
            outer = factors.pop(node.outputs[0])
            for var, factor in terms:
                add(var, outer * factor)
    return None if factors else constant


def _linear_terms(node: Node) -> list[tuple[Var, Size]]:
    """The node's result as a sum of multiples of its operands. Empty if it is none."""
    name, operands = node.primitive.name, node.inputs
    if not all(var.dtype in INTEGERS for var in operands):
        return []
    if name in ("convert", "checked"):
        return [(operands[0], 1)]
    if name == "negative":
        return [(operands[0], -1)]
    if name in ("add", "subtract"):
        return [(operands[0], 1), (operands[1], 1 if name == "add" else -1)]
    if name == "multiply":
        return [(x, size) for x, y in (operands, operands[::-1]) if (size := _size_in(y)) is not None][:1]
    return []


def _size_in(var: Var) -> Size | None:
    """The number or symbolic size that a scalar holds in every call."""
    while var.node and var.node.primitive.name in ("convert", "checked") and var.node.inputs[0].dtype in INTEGERS:
        var = var.node.inputs[0]
    if not is_one(var.size):
        return None
    if var.constant is not None:
        return int(var.constant.item())
    return var.node.params["start"] if var.node and var.node.primitive.name == "iota" else None


def _are_equal(first: Var, second: Var, depth: int) -> bool:
    """Whether both are computed in the same way, as when `i // 2` or `positions[0]` is written twice."""
    if first is second:
        return True
    if first.dtype != second.dtype or not same_shape(first.shape, second.shape):
        return False
    if first.constant is not None and second.constant is not None:
        return np.array_equal(first.constant, second.constant)
    one, other = first.node, second.node
    if not depth or not one or not other or one.primitive is not other.primitive or one.primitive.many_results:
        return False
    if one.primitive.effect and one.primitive.name != "checked":
        return False
    return (
        structural_key(tuple(one.params.items())) == structural_key(tuple(other.params.items()))
        and len(one.inputs) == len(other.inputs)
        and all(_are_equal(x, y, depth - 1) for x, y in zip(one.inputs, other.inputs))
    )
