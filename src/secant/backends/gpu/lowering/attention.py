"""Attention and its backward pass, as launches."""

from secant.backends.gpu.kernels.attention.backward import run_attention_backward
from secant.backends.gpu.kernels.attention.forward import run_attention
from secant.backends.gpu.lowering.context import Launch, Lowering, buffers_of, lowerings
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.composites.attention import Options


def _results(lowering: Lowering, group: Group) -> list[View]:
    assert group.anchor
    return list(map(lowering.destination, group.anchor.outputs))


@lowerings.register("attention")
def lower_attention(lowering: Lowering, group: Group, *operands: View, options: Options) -> None:
    results = _results(lowering, group)
    lowering.steps.append(Launch(run_attention, (options.named(operands), results, options), buffers_of(*results)))


@lowerings.register("attention_backward")
def lower_backward(
    lowering: Lowering, group: Group, d_output: View, *operands: View, options: Options, varying: tuple[str, ...]
) -> None:
    results = _results(lowering, group)
    arguments = options.named(operands[3:]), d_output, operands[:3], dict(zip(varying, results)), options
    lowering.steps.append(Launch(run_attention_backward, arguments, buffers_of(*results)))
