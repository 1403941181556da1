"""Forward mode: each value carries its tangent, and each primitive's derivative rule moves both along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients
from secant.core.tracing import Interpreter
from secant.core.value import Value
from secant.primitives.rules import Tangents

FlatFunction = Callable[[list[Value]], Sequence[Value]]


class Dual(Value):
    """A value and its tangent. One whose tangent is zero is not a Dual at all, so it costs nothing."""

    __slots__ = ("interpreter", "primal", "tangent")

    def __init__(self, interpreter: ForwardMode, primal: Value, tangent: Value) -> None:
        self.interpreter, self.type, self.primal, self.tangent = interpreter, primal.type, primal, tangent

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.primal.device


class ForwardMode(Interpreter):
    def pair(self, primal: Value, tangent: Value | None) -> Value:
        return primal if tangent is None else Dual(self, primal, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        own = [value if isinstance(value, Dual) and value.interpreter is self else None for value in values]
        primals = [dual.primal if dual else value for dual, value in zip(own, values)]
        return primals, [dual.tangent if dual else None for dual in own]

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        if isinstance(primitive, Composite) and primitive.name not in gradients:
            primitive.type_rule(*(operand.type for operand in operands), **params)
            return primitive.decomposition(*operands, **params)
        result, tangent = gradients[primitive.name](*self.split(operands), **params)
        return list(map(self.pair, result, tangent)) if primitive.many_results else self.pair(result, tangent)


def jvp(function: FlatFunction, primals: Sequence[Value], tangents: Tangents) -> tuple[list[Value], list[Value | None]]:
    with ForwardMode() as mode:
        return mode.split(function(list(map(mode.pair, primals, tangents))))
