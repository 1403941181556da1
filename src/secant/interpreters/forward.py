"""Forward mode: each value carries its tangent, and each primitive's derivative rule moves both along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import INEXACT
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients
from secant.core.tracing import Interpreter
from secant.core.value import Value
from secant.primitives.bounds import source
from secant.primitives.elementwise import Zeros
from secant.primitives.rules import Tangents

FlatFunction = Callable[[list[Value]], Sequence[Value]]

# How structural zeros get into a value: these ops put a constant in some of its elements,
SELECTING = frozenset(
    {"where", "maximum", "minimum", "pad", "concat", "update_slice", "dynamic_update_slice", "scatter"}
)
# these do so if the constant is a mask,
MASKING = frozenset({"multiply", "chain", "scale"})
# and these leave the zeros of their operands as they are.
KEEPING = SELECTING | MASKING | {"reshape", "transpose", "broadcast", "slice", "dynamic_slice", "take"}
KEEPING |= {"negative", "convert", "place"}

# The rules that take `zeros`. A user's rule in the place of one does not.
READS_ZEROS = {name: gradients[name] for name in ("multiply", "divide")}


class Dual(Value):
    """A value and its tangent. One whose tangent is zero is not a Dual at all, so it costs nothing."""

    __slots__ = ("interpreter", "primal", "tangent", "zeros")

    def __init__(self, interpreter: ForwardMode, primal: Value, tangent: Value, zeros: Zeros) -> None:
        self.interpreter, self.type, self.primal, self.tangent = interpreter, primal.type, primal, tangent
        self.zeros = zeros

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.primal.device


source.register(Dual, lambda value: source(value.primal))


class ForwardMode(Interpreter):
    def pair(self, primal: Value, tangent: Value | None, zeros: Zeros = Zeros.UNKNOWN) -> Value:
        return primal if tangent is None else Dual(self, primal, tangent, zeros)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        own = [value if isinstance(value, Dual) and value.interpreter is self else None for value in values]
        primals = [dual.primal if dual else value for dual, value in zip(own, values)]
        return primals, [dual.tangent if dual else None for dual in own]

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        if isinstance(primitive, Composite) and primitive.name not in gradients:
            primitive.type_rule(*(operand.type for operand in operands), **params)
            return primitive.decomposition(*operands, **params)
        name, rule, (primals, tangents) = primitive.name, gradients[primitive.name], self.split(operands)
        zeros = [x.zeros if tangent else Zeros.COMPUTED for x, tangent in zip(operands, tangents)]  # type: ignore[attr-defined]
        if name in READS_ZEROS and rule is READS_ZEROS[name]:
            result, tangent = rule(primals, tangents, zeros)
        else:
            found = rule(primals, tangents, **params)
            if found is NotImplemented and isinstance(primitive, Composite):  # its rule covers only some operands
                return primitive.decomposition(*operands, **params)
            result, tangent = found
        if primitive.many_results:
            return list(map(self.pair, result, tangent))
        return self.pair(result, tangent, _zeros_after(name, primals, tangents, max(zeros)))


def _zeros_after(name: str, primals: Sequence[Value], tangents: Tangents, before: Zeros) -> Zeros:
    if name not in KEEPING:
        return Zeros.UNKNOWN if before else before
    constants = [x for x, tangent in zip(primals, tangents) if tangent is None and x.dtype in INEXACT]
    return Zeros.SELECTED if any(name in SELECTING or x.ndim for x in constants) else before


def jvp(function: FlatFunction, primals: Sequence[Value], tangents: Tangents) -> tuple[list[Value], list[Value | None]]:
    """The results and their tangents, as a part of a larger derivative. `tracking.jvp` takes a whole one."""
    with ForwardMode() as mode:
        return mode.split(function(list(map(mode.pair, primals, tangents))))
