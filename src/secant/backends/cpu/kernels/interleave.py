"""A copy that interleaves a few planes into one, as when an image's colours become its last axis.

for vector in a stretch of the line:  load it from each plane, shuffle, and store as many whole vectors
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, first_lanes, located, vectors
from secant.backends.cpu.kernels.instructions import joined
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.sizes import ceil_divide

MOST_PLANES = 4
MOST_LANES = 16  # few CPUs shuffle more bytes than this at once
STRETCH = 4096  # pixels in a task


class Interleave(NamedTuple):
    source: Memory
    destination: Memory
    offsets: tuple[Index, Index]
    outer: tuple[Axis, ...]
    pixels: Index  # in a line, which is dense in both
    planes: int
    plane_stride: Index


def interleave_kernel(fn: Function, copy: Interleave, task: Reg) -> None:
    width, across = min(fn.module.target.lanes(copy.source.dtype), MOST_LANES), ceil_divide(copy.pixels, STRETCH)
    source, destination = located(copy.offsets, copy.outer, task // across)
    first = task % across * STRETCH
    stop = fn.min(first + STRETCH, copy.pixels)
    order = [plane * width + pixel for pixel in range(width) for plane in range(copy.planes)]
    for pixel, lanes in vectors(fn, first, stop, width):
        planes = [(copy.source + (source + pixel + i * copy.plane_stride)).load(*lanes) for i in range(copy.planes)]
        a, b, c, d = (planes * 2)[:MOST_PLANES]
        for start in range(0, len(order), width):
            mask = None if lanes.mask is None else first_lanes(fn, (stop - pixel) * copy.planes - start, width).mask
            woven = joined(a, b).shuffle(order[start : start + width], joined(c, d))
            (copy.destination + (destination + pixel * copy.planes + start)).store(woven, mask)
