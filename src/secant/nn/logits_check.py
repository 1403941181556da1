"""Recognizing the output of a softmax, so that a loss that takes logits can refuse it."""

from typing import Any, NamedTuple

from secant.base.errors import ArgumentError
from secant.core.value import Value
from secant.interpreters.forward import Dual
from secant.interpreters.staging import Staged
from secant.tensor import Tensor

OWN_ADVICE = "Pass the value before the softmax: leave nn.Softmax out while training, or cut a loaded model there."
REARRANGING = frozenset({"reshape", "transpose", "slice", "convert"})


class _Mark(NamedTuple):
    value: Value  # the mark is stale once the tensor holds another Value
    advice: str

    def __reduce__(self) -> Any:
        return type(None), ()  # a copy is not marked


def mark_softmax(tensor: Tensor, advice: str = OWN_ADVICE) -> Tensor:
    """Note that the tensor holds a softmax's output. `advice` says how to get its logits."""
    vars(tensor)["_softmax"] = _Mark(tensor._value, advice)
    return tensor


def refuse_softmax(logits: Any, why: str = "This loss applies its own, and a model hardly learns through two.") -> None:
    mark = vars(logits).get("_softmax") if isinstance(logits, Tensor) else None
    if mark is not None and mark.value is logits._value:
        raise ArgumentError(f"the input is the output of a softmax. {why} {mark.advice}")
    if isinstance(logits, Tensor) and _was_traced_from_softmax(logits._value):
        raise ArgumentError(f"the input is the output of a softmax. {why} {OWN_ADVICE}")


def _was_traced_from_softmax(value: Value) -> bool:
    """Under `jit` the graph shows it, even where the marked tensor has been rearranged since."""
    while isinstance(value, Dual):
        value = value.primal
    node = value.var.node if isinstance(value, Staged) and value.var else None
    while node and node.primitive.name in REARRANGING:
        node = node.inputs[0].node
    return node is not None and node.primitive.name == "softmax"
