"""Knowing the output of a softmax, so that a loss that takes logits can refuse it."""

from typing import Any, NamedTuple

from secant.base.errors import ArgumentError
from secant.core.value import Value
from secant.tensor import Tensor

OWN_ADVICE = "Pass the value before the softmax: leave nn.Softmax out of the model while it trains."


class _Mark(NamedTuple):
    value: Value  # a tensor that was written since holds another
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
