"""Interpolation along the middle of (outer, size, inner).

for a few outer rows:  for new element:  for vector of inner:  add up its taps
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, task_range
from secant.backends.cpu.kernels.data import along_row
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.sizes import ceil_divide

UNROLLED_TAPS = 4


class Resize(NamedTuple):
    x: Dense
    indices: Dense  # (taps, count)
    weights: Dense
    out: Memory
    outer: Index
    size: Index
    count: Index
    inner: Index
    taps: Index
    together: int  # outer rows that share each load of an index and a weight
    task_items: Index


def resize_kernel(fn: Function, job: Resize, task: Reg) -> None:
    start, stop = task_range(fn, task, job.task_items, ceil_divide(job.outer, job.together) * job.count)
    with fn.loop(start // job.count, ceil_divide(stop, job.count)) as block:
        rows = [fn.min(block * job.together + i, job.outer - 1) for i in range(job.together)]
        sources = [(job.x.start + row * job.size * job.inner).opaque() for row in rows]
        results = [(job.out + row * job.count * job.inner).opaque() for row in rows]
        with fn.loop(fn.max(start - block * job.count, 0), fn.min(stop - block * job.count, job.count)) as new:

            def tap(number: Index) -> tuple[Reg, Reg]:
                place = number * job.count + new
                return job.indices.start[place] * job.inner, job.weights.start[place]

            first, *others = map(tap, range(job.taps if isinstance(job.taps, int) else 1))
            for column, lanes in along_row(fn, job.inner):

                def terms(offset: Reg, weight: Reg) -> list[Reg]:
                    return [(x + (offset + column)).load(*lanes) * weight.splat(lanes.width) for x in sources]  # noqa: B023

                def add(totals: list[Variable], offset: Reg, weight: Reg) -> None:
                    for total, term in zip(totals, terms(offset, weight)):
                        total.value += term

                totals = list(map(Variable, terms(*first)))
                for other in others:
                    add(totals, *other)
                if not isinstance(job.taps, int):
                    with fn.loop(1, job.taps) as number:
                        add(totals, *tap(number))
                for result, total in zip(results, totals):
                    (result + (new * job.inner + column)).store(total.value, lanes.mask)
