"""Slices at a traced position, as launches."""

import operator
from dataclasses import replace

from secant.backends.cpu.kernels.access import axes_of
from secant.backends.cpu.kernels.dynamic_slices import SliceCopy, slice_copy_kernel
from secant.backends.cpu.lowering.context import Lowering, SliceWrite
from secant.backends.cpu.lowering.loops import flat_loop
from secant.backends.cpu.runtime.launch import Computed, Launch
from secant.base.sizes import Shape, product
from secant.compiler.bodies import Body, Step
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels


@kernels.register(("cpu", "dynamic_slice"))
def lower_read(lowering: Lowering, group: Group, x: View, starts: View, axes: tuple[int, ...], shape: Shape) -> None:
    lowering.steps.append(slice_copy(x, lowering.result(group), lowering.in_memory(starts), axes, is_write=False))


@kernels.register(("cpu", "dynamic_update_slice"))
def lower_write(lowering: Lowering, group: Group, x: View, update: View, starts: View, axes: tuple[int, ...]) -> None:
    if update.buffer is x.buffer:  # copying the slice first lets x be written in place
        update = lowering.copied(update)
    starts, whole = lowering.in_memory(starts), lowering.in_place(group)
    lowering.steps.append(slice_copy(whole, update, starts, axes, is_write=True))
    lowering.slice_writes[lowering.steps[-1]] = SliceWrite(whole, starts, axes, update.type)


def slice_copy(whole: View, part: View, starts: View, axes: tuple[int, ...], is_write: bool) -> Launch:
    """Between `part` and the slice of `whole` that has its shape."""
    rank, region = len(starts.shape) - 1, replace(whole, shape=part.shape)
    views = [part, region] if is_write else [region, part]
    entries = [replace(view, shape=view.shape[rank:], strides=view.strides[rank:]) for view in views]
    body = Body(steps=(Step("load", (0,), whole.dtype),), stores=((0, 1),))
    loop, tasks_each = flat_loop(body, entries, part.shape[rank:])
    batch = axes_of(part.shape, [view.strides for view in (*views, starts)], range(rank))
    strides = tuple(whole.strides[axis] for axis in axes)
    job = SliceCopy(loop, tasks_each, batch, starts.buffer, starts.offset, starts.strides[-1], strides, is_write)
    tasks = Computed(operator.mul, tasks_each, product(part.shape[:rank]))
    return Launch(slice_copy_kernel, job, tasks, [loop.memory[1]])
