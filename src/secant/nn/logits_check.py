"""Recognizing the output of a softmax, so that a loss that takes logits can refuse it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from secant.base.errors import ArgumentError, Function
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
    tensor._softmax = _Mark(tensor._value, advice)  # type: ignore[attr-defined]
    return tensor


def refusing_softmax(
    why: str = "This loss applies its own, and a model hardly learns through two.",
) -> Callable[[Function], Function]:
    """For a loss whose first argument must not be a softmax's output. A cached call would not see the mark."""

    def decorate(loss: Function) -> Any:
        first = next(iter(inspect.signature(loss).parameters))

        @functools.wraps(loss)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            logits = arguments[0] if arguments else keywords.get(first)
            if isinstance(logits, Tensor) and (advice := _advice_if_softmax(logits)):
                error = ArgumentError(f"the input is the output of a softmax. {why} {advice}")
                error.op = loss.__name__
                raise error
            return loss(*arguments, **keywords)

        return checked

    return decorate


def _advice_if_softmax(logits: Tensor) -> str | None:
    mark = getattr(logits, "_softmax", None)
    if mark is not None and mark.value is logits._value:
        return mark.advice
    return OWN_ADVICE if logits._value.interpreter and _was_traced_from_softmax(logits._value) else None


def _was_traced_from_softmax(value: Value) -> bool:
    """Under `jit` the graph shows it, even where the marked tensor has been rearranged since."""
    while isinstance(value, Dual):
        value = value.primal
    node = value.var.node if isinstance(value, Staged) and value.var else None
    while node and node.primitive.name in REARRANGING:
        node = node.inputs[0].node
    return node is not None and node.primitive.name == "softmax"
