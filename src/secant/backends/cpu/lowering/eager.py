"""The primitives that only the programs of eager calls hold."""

from typing import Any

from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.passes.optimize import optimize
from secant.base.sizes import hint, product
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.primitive import Primitive
from secant.core.registry import kernels
from secant.core.strided import LARGEST_COPIED
from secant.interpreters.staging import stage_primitive


@kernels.register(("cpu", "alone"))
def lower_alone(
    lowering: Lowering, group: Group, *operands: View, primitive: Primitive, params: tuple[tuple[str, Any], ...]
) -> None:
    """A sum's order can depend on its operand's strides, so those are as they are when primitives run one by one."""
    assert group.anchor is not None
    if primitive.family != "elementwise":
        operands = tuple(lowering.dense(x) if hint(product(x.shape)) <= LARGEST_COPIED else x for x in operands)
    graph = optimize(stage_primitive(primitive, [x.type for x in operands], dict(params)))
    given = {x.buffer for x in operands}
    for var, view in zip(group.anchor.outputs, lowering.inline(graph, operands, [False] * len(operands))):
        lowering.views[var] = view if view.is_whole_buffer and view.buffer not in given else lowering.copied(view)


@kernels.register(("cpu", "overwrite"))
def lower_overwrite(lowering: Lowering, group: Group, destination: View, source: View) -> None:
    lowering.copy(source.broadcast(destination.shape), destination)
