"""The body of a fused kernel: the steps of its innermost loop, without sizes. Also its caption in the profiler."""

from dataclasses import dataclass
from typing import NamedTuple

from secant.base.dtypes import DType
from secant.base.sizes import same_shape
from secant.compiler.fusion import Group
from secant.compiler.lowering import BaseLowering
from secant.compiler.views import View
from secant.core.graph import Var
from secant.core.registry import primitives
from secant.core.value import ArrayType


class Step(NamedTuple):
    name: str  # a primitive's, or "load"
    operands: tuple[int, ...]  # earlier steps; for a load, the number of the memory operand
    dtype: DType
    level: int = 0  # the first pass over a row in which it is available
    per_row: bool = False  # whether it has one value for all of the reduced axes

    @property
    def is_reduction(self) -> bool:
        return self.name != "load" and primitives[self.name].family == "reduction"


@dataclass(frozen=True)
class Body:
    steps: tuple[Step, ...]
    stores: tuple[tuple[int, int], ...]  # (step, memory operand)


def body_of(lowering: BaseLowering, group: Group) -> tuple[Body, list[View]]:
    """The group's steps, and the views of its memory operands: first those that it loads, then those that it stores."""
    steps: list[Step] = []
    numbers: dict[Var, int] = {}
    views: list[View] = []

    def add(var: Var, step: Step) -> None:
        numbers[var] = len(steps)
        steps.append(step)

    if group.anchor:
        add(group.anchor.outputs[0], Step("load", (), group.anchor.outputs[0].dtype))
    for node in group.nodes:
        for var in node.inputs:
            if var not in numbers:
                add(var, Step("load", (len(views),), var.dtype))
                views.append(lowering.view(var))
        (result,) = node.outputs
        operands, per_row = tuple(numbers[var] for var in node.inputs), not same_shape(result.shape, group.shape)
        add(result, Step(node.primitive.name, operands, result.dtype, group.passes[result], per_row))
    outputs = sorted(group.outputs, key=numbers.__getitem__)
    stores = tuple((numbers[var], len(views) + i) for i, var in enumerate(outputs))
    return Body(tuple(steps), stores), [*views, *map(lowering.destination, outputs)]


class Caption(NamedTuple):
    name: str  # the ops that are fused in the step
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]


def caption_of(group: Group) -> Caption:
    nodes = [*filter(None, [group.anchor]), *group.nodes]
    name = ", ".join(node.primitive.name for node in nodes)
    made = {var for node in nodes for var in node.outputs}
    operands = [var for var in dict.fromkeys(group.inputs) if var not in made and (var.ndim or var.constant is None)]
    return Caption(name, tuple(var.type for var in operands), tuple(var.type for var in group.outputs))
