"""A program as a person reads it: a name for each step, and the code of its kernels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from secant.backends.cpu.lowering.pipeline import lower
from secant.backends.cpu.runtime.launch import TASK_PARAMETERS, Callee, Generated, Generator, Launch, generate
from secant.backends.cpu.runtime.steps import HostStep, Step
from secant.backends.llvm.codegen import compile_ir
from secant.backends.llvm.targets import Target, current_target
from secant.base.trees import flatten
from secant.compiler.bodies import Caption, caption_of
from secant.compiler.fusion import Group
from secant.core.graph import Graph


def captions(steps: Sequence[Step], groups: Mapping[Step, Group]) -> list[Caption]:
    """Where a group takes several steps, each but the last also says what it does, as in "matmul (packing)"."""
    last = {groups[step]: step for step in steps if step in groups}
    return [_caption(step, groups.get(step), last) for step in steps]


def _caption(step: Step, group: Group | None, last: Mapping[Group, Step]) -> Caption:
    if group is None:
        return Caption("copy", (), ())
    caption = caption_of(group)
    if isinstance(step, Launch) and last[group] is not step:
        role = "fused" if isinstance(step.generator, Generated) else step.generator.__name__.removesuffix("_kernel")
        return caption._replace(name=f"{caption.name} ({role})")
    return caption


def listing(graph: Graph, assembly: bool) -> str:
    target = current_target()
    _, lowered, _ = lower(graph, target)
    first_use: dict[str, int] = {}
    parts = []
    titled = zip(lowered.steps, captions(lowered.steps, lowered.groups))
    for number, (step, caption) in enumerate((pair for pair in titled if isinstance(pair[0], Launch | HostStep)), 1):
        operands, results = (" ".join(map(str, types)) for types in caption[1:])
        parts.append(f"; Step {number}: {caption.name}  {operands} -> {results}")
        if not isinstance(step, Launch):
            parts.append("; It runs in NumPy.\n")
            continue
        for ir in _modules(step.generator, step.arguments, TASK_PARAMETERS, target):
            if first_use.setdefault(ir, number) != number:
                parts.append(f"; The same code as in step {first_use[ir]}.\n")
            else:
                parts.append(compile_ir(ir, target, assembly=True).decode() if assembly else ir)
    return "\n".join(parts)


def _modules(generator: Generator, arguments: Any, parameters: Sequence[str], target: Target) -> Iterator[str]:
    yield f"{generate(generator, arguments, parameters, target)}\n"
    for leaf in flatten(arguments)[0]:
        if isinstance(leaf, Callee):
            yield from _modules(leaf.generator, leaf.arguments, leaf.parameters, target)
