"""A copy to or from a slice whose position is read from memory.

for entry of the batch:  offset = starts[entry] · strides;  the plain copy, with one operand moved by that offset
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, located
from secant.backends.cpu.kernels.loops import Loop, map_kernel
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg


class SliceCopy(NamedTuple):
    copy: Loop  # of one entry of the batch, from operand 0 to operand 1
    tasks_each: Index
    batch: tuple[Axis, ...]  # with the strides of both operands and of the starts
    starts: Memory
    first_start: Index
    start_stride: Index
    strides: tuple[Index, ...]  # of the sliced axes
    is_write: bool


def slice_copy_kernel(fn: Function, job: SliceCopy, task: Reg) -> None:
    *offsets, place = located([*job.copy.offsets, job.first_start], job.batch, task // job.tasks_each)
    for number, stride in enumerate(job.strides):
        offsets[job.is_write] += job.starts[place + number * job.start_stride] * stride
    map_kernel(fn, job.copy._replace(offsets=tuple(offsets)), task % job.tasks_each)
