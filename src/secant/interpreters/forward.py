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

# Ops that create structural zeros, by putting a constant in some elements.
SELECTING = frozenset(
    {"where", "maximum", "minimum", "pad", "concat", "update_slice", "dynamic_update_slice", "scatter"}
)
# Ops that create them when their constant operand is a mask.
MASKING = frozenset({"multiply", "chain", "scale"})
# Ops that preserve the zeros of their operands.
KEEPING = SELECTING | MASKING | {"reshape", "transpose", "broadcast", "slice", "dynamic_slice", "take"}
KEEPING |= {"negative", "convert", "place"}

# The rules that take `zeros`. A user's rule in the place of one does not.
READS_ZEROS = {name: gradients[name] for name in ("multiply", "divide")}

_COMPUTED, _UNKNOWN = Zeros.COMPUTED, Zeros.UNKNOWN  # looking up a member of an enum is slow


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
        return self._unpacked(values)[:2]

    def _unpacked(self, values: Sequence[Any]) -> tuple[list[Value], list[Value | None], list[Zeros]]:
        primals, tangents, zeros = [], [], []
        for x in values:  # one plain loop, since every eager op under grad comes here
            is_own = x.interpreter is self
            primals.append(x.primal if is_own else x)
            tangents.append(x.tangent if is_own else None)
            zeros.append(x.zeros if is_own else _COMPUTED)
        return primals, tangents, zeros

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        if isinstance(primitive, Composite) and primitive.name not in gradients:
            primitive.type_rule(*(operand.type for operand in operands), **params)
            return primitive.decomposition(*operands, **params)
        name, rule, (primals, tangents, zeros) = primitive.name, gradients[primitive.name], self._unpacked(operands)
        if name in READS_ZEROS and rule is READS_ZEROS[name]:
            result, tangent = rule(primals, tangents, zeros)
        else:
            found = rule(primals, tangents, **params)
            if found is NotImplemented and isinstance(primitive, Composite):  # its rule covers only some operands
                return primitive.decomposition(*operands, **params)
            result, tangent = found
        if primitive.many_results:
            return list(map(self.pair, result, tangent))
        if tangent is None:
            return result
        after = _zeros_after(name, primals, tangents, max(zeros)) if name in KEEPING else min(max(zeros), _UNKNOWN)
        return Dual(self, result, tangent, after)


NewMode = Callable[[], ForwardMode]


def _zeros_after(name: str, primals: Sequence[Value], tangents: Tangents, before: Zeros) -> Zeros:
    constants = [x for x, tangent in zip(primals, tangents) if tangent is None and x.dtype in INEXACT]
    return Zeros.SELECTED if any(name in SELECTING or x.ndim for x in constants) else before


def jvp(
    function: FlatFunction, primals: Sequence[Value], tangents: Tangents, new_mode: NewMode = ForwardMode
) -> tuple[list[Value], list[Value | None]]:
    """The results and their tangents, as a part of a larger derivative. `tracking.jvp` takes a whole one."""
    with new_mode() as mode:
        return mode.split(function(list(map(mode.pair, primals, tangents))))
