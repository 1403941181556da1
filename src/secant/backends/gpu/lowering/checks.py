"""Range checks of integers that are on the device. No kernel does them: the host looks at the numbers later."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.lowering.context import Launch, Lowering, RangeCheck, lowerings
from secant.base.sizes import Size, hint
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.graph import Graph, Node
from secant.core.value import Value
from secant.interpreters.staging import stage
from secant.primitives.indexing import Complaint, checked
from secant.primitives.movement import concat
from secant.primitives.reductions import reduce_max, reduce_min

LARGEST_CHECKED = 4096  # of more integers than this, the host is shown only the lowest and the highest


def with_checks_as_outputs(graph: Graph) -> Graph:
    """Nothing waits for a check's result any more, and its numbers are further outputs, which keeps them."""
    shown: list[Value] = []

    def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Value | Sequence[Value]:
        if node.primitive is not checked:
            return node.primitive(*operands, **params)
        (x,), axes = operands, tuple(range(operands[0].ndim))
        is_long = hint(x.size) > LARGEST_CHECKED
        shown.append(concat(reduce_min(x, axes=axes), reduce_max(x, axes=axes), axis=0) if is_long else x)
        checked(shown[-1], **params)
        return x

    restaged = stage(lambda *xs: [*graph.evaluate(xs, apply=apply), *shown], graph.inputs, like=graph)
    return replace(restaged, updates=graph.updates)


@lowerings.register("checked")
def lower_check(lowering: Lowering, group: Group, x: View, low: Size, high: Size, complaint: Complaint) -> None:
    """Its launch runs nothing. It marks a place that no write to state may precede."""
    x = lowering.views[group.inputs[0]] = x if x.is_whole_buffer else lowering.copied(x)
    assert x.buffer
    lowering.checks.append(RangeCheck(x.buffer, low, high, complaint))
    lowering.steps.append(Launch(_run_nothing, (x,), [], is_pure=False))


def _run_nothing(dispatches: Dispatches, numbers: View) -> None:
    pass
