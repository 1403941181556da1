"""A while loop under `vmap` whose lanes stop at different times. It carries a mask of those that are still active."""

from typing import Any

from secant.base.dtypes import bool_
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Composite
from secant.core.registry import primitives
from secant.core.value import ArrayType, Value
from secant.interpreters.branches import any_lane
from secant.interpreters.calls import call
from secant.interpreters.staging import decomposed, from_sizes
from secant.interpreters.subgraphs import ops_in, subgraph
from secant.primitives.elementwise import where
from secant.primitives.indexing import checked
from secant.primitives.movement import reshape
from secant.primitives.rules import reshape_to


def is_harmless(graph: Graph) -> bool:
    """Whether only its range checks could fail or hang on the values of a lane that has finished."""
    families = {"elementwise", "view", "reduction", "product", "composite"}
    others = ops_in(graph) - {"call", "checked", "take", "concat", "pad", "update_slice"}
    is_plain = all(name in primitives and primitives[name].family in families for name in others)
    return is_plain and not any(primitives[name].effect for name in others)


def with_mask(condition: Subgraph, body: Subgraph, fixed: int) -> Subgraph:
    """The body of one lane, which also carries whether it is active. If not, it checks and changes nothing."""

    def step(constants: list[Value], state: list[Value]) -> list[Value]:
        active, *now = state

        def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
            if node.primitive is call:
                return params["graph"].evaluate(operands, params["sizes"], apply)
            if node.primitive is checked:
                operands = [where(active, operands[0], from_sizes(params["low"]))]
            if isinstance(node.primitive, Composite) and "checked" in ops_in(inner := decomposed(node.primitive, node)):
                results = inner.evaluate(operands, apply=apply)
                return results if node.primitive.many_results else results[0]
            return node.primitive(*operands, **params)

        following = body.evaluate(constants + now, apply=apply)
        goes_on = condition.evaluate(constants + following, apply=apply)
        return [where(active, new, old) for new, old in zip(goes_on + following, state)]

    return subgraph(step, body.inputs[:fixed], [ArrayType((), bool_), *body.inputs[fixed:]])


def _any_active(mask: Value) -> Value:
    return any_lane(reshape_to(mask, (mask.size,)))


any_active = Composite(_any_active, lambda mask: ArrayType((), bool_), name="any_active")


def is_masked(condition: Subgraph, body: Subgraph, fixed: int) -> bool:
    """Whether the first carried value says which lanes are active, and the other lanes stay as they are. Each lane of
    such a loop may stop by itself."""
    test, state = condition.outputs[0].node, body.inputs[fixed:]
    if not test or test.primitive is not any_active or test.inputs[0] is not condition.inputs[fixed]:
        return False

    def keeps(old: Var, new: Var) -> bool:
        if not new.node or new.node.primitive is not where or new.node.inputs[2] is not old:
            return False
        mask = new.node.inputs[0]
        while mask.node and mask.node.primitive is reshape:
            mask = mask.node.inputs[0]
        return mask is state[0]

    return all(map(keeps, state, body.outputs))
