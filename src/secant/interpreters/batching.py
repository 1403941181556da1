"""Batching: each value stands for one lane of many, and each primitive's rule works on all the lanes at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.base.sizes import Size
from secant.core.primitive import Composite, Primitive
from secant.core.registry import batchers
from secant.core.tracing import Interpreter
from secant.core.value import ArrayType, Value
from secant.interpreters.forward import FlatFunction
from secant.primitives.bounds import source
from secant.primitives.rules import broadcast_to


class Batched(Value):
    """One lane of `stacked`, whose first axis is the batch. A value that is the same in every lane is not Batched."""

    __slots__ = ("interpreter", "stacked")

    def __init__(self, interpreter: Batching, stacked: Value) -> None:
        self.interpreter, self.type, self.stacked = interpreter, ArrayType(stacked.shape[1:], stacked.dtype), stacked

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.stacked.device


source.register(Batched, lambda value: source(value.stacked))


class Lanes(NamedTuple):
    """Values, of which some have the batch axis. A rule may give this if not all of its results are batched."""

    values: list[Value]
    is_batched: list[bool]

    def widened(self, size: Size, wanted: Sequence[bool]) -> list[Value]:
        """The values, with the batch axis added where it is wanted and missing."""
        triples = zip(self.values, self.is_batched, wanted, strict=True)
        return [broadcast_to(x, (size, *x.shape)) if wants and not has else x for x, has, wants in triples]


class Batching(Interpreter):
    def join(self, lanes: Lanes) -> list[Value]:
        return [Batched(self, x) if flag else x for x, flag in zip(*lanes, strict=True)]

    def split(self, values: Sequence[Value]) -> Lanes:
        own = [x if isinstance(x, Batched) and x.interpreter is self else None for x in values]
        return Lanes([lane.stacked if lane else x for lane, x in zip(own, values)], [lane is not None for lane in own])

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        primitive.type_rule(*(operand.type for operand in operands), **params)  # so that errors show one lane's shapes
        if isinstance(primitive, Composite) and primitive.name not in batchers:
            return primitive.decomposition(*operands, **params)
        result = batchers[primitive.name](*self.split(operands), **params)
        if not primitive.many_results:
            return Batched(self, result)
        return self.join(result if isinstance(result, Lanes) else Lanes(result, [True] * len(result)))


def batch(function: FlatFunction, values: Sequence[Value], is_batched: Sequence[bool]) -> Lanes:
    with Batching() as batching:
        return batching.split(function(batching.join(Lanes(list(values), list(is_batched)))))


def batch_size(values: Sequence[Value], is_batched: Sequence[bool]) -> Size:
    return next(x.shape[0] for x, flag in zip(values, is_batched) if flag)
