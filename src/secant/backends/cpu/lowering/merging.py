"""Neighbouring matmuls of one input, such as a layer's query, key and value, merged into one launch.

A small matrix streams past in about the time that threads take to meet, so each meeting saved shows in decoding. Each
task of the merged launch runs the same share of every part. So a part may also read an earlier one's result, as a gated
MLP's second matmul does, if both are cut alike and it reads element by element.
"""

from dataclasses import replace
from typing import NamedTuple, TypeGuard

from secant.backends.cpu.kernels.block_gemm import BlockGemm
from secant.backends.cpu.kernels.gemv import Gemv
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.runtime.launch import TASK_PARAMETERS, Callee, Computed, Launch, Routine
from secant.backends.cpu.runtime.steps import Step
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.sizes import structural_key
from secant.compiler.views import Buffer

MOST_PARTS = 4


class Merged(NamedTuple):
    parts: tuple[tuple[Routine, Index], ...]  # each kernel, and its number of tasks
    tasks: Index


def merged_kernel(fn: Function, merged: Merged, task: Reg) -> None:
    for kernel, count in merged.parts:
        with fn.loop(task * count // merged.tasks, (task + 1) * count // merged.tasks) as own:
            kernel(own, fn.workspace)


def merge_matmuls(lowering: Lowering) -> None:
    runs: list[list[Launch]] = []
    steps: list[Step | list[Launch]] = []
    for step in lowering.steps:
        if not _may_merge(lowering, step):
            steps.append(step)
        elif runs and steps[-1] is runs[-1] and len(runs[-1]) < MOST_PARTS and all(_fit(x, step) for x in runs[-1]):
            runs[-1].append(step)
        else:
            runs.append([step])
            steps.append(runs[-1])
    lowering.steps = [_merged(lowering, step) if isinstance(step, list) else step for step in steps]


def _may_merge(lowering: Lowering, step: Step) -> TypeGuard[Launch]:
    """Not one that writes over state, which another part might still have to read."""
    is_matmul = isinstance(step, Launch) and isinstance(step.arguments, BlockGemm | Gemv)
    return is_matmul and lowering.rewritten.isdisjoint(step.writes)


def _left(step: Launch) -> Buffer:
    return step.arguments.left if isinstance(step.arguments, Gemv) else step.arguments.tiling.left


def _cut(step: Launch) -> object:
    """What decides which elements of the result each task writes."""
    tasks, experts = step.tasks, getattr(step.arguments, "experts", None)
    assert isinstance(tasks, Computed)
    return tasks.function, structural_key((tasks.sizes, experts and (id(experts.numbers), experts.offset)))


def _fit(earlier: Launch, later: Launch) -> bool:
    if _left(earlier) is not _left(later) or not {*earlier.reads, *earlier.writes}.isdisjoint(later.writes):
        return False
    passed = set(earlier.writes).intersection(later.reads)
    return not passed or (passed.issubset(later.pointwise) and _cut(earlier) == _cut(later))


def _merged(lowering: Lowering, parts: list[Launch]) -> Launch:
    if len(parts) == 1:
        return parts[0]
    tasks = Computed(max, *(part.tasks for part in parts))
    kernels = tuple((Callee(part.generator, part.arguments, TASK_PARAMETERS), part.tasks) for part in parts)
    launch = Launch(merged_kernel, Merged(kernels, tasks), tasks, [x for part in parts for x in part.writes])
    first, *others = groups = [lowering.groups[part] for part in parts]
    nodes = [*first.nodes, *(node for group in others for node in (group.anchor, *group.nodes) if node)]
    lowering.groups[launch] = replace(first, nodes=nodes, outputs=[x for group in groups for x in group.outputs])
    return launch
