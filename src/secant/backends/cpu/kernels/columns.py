"""Reductions down the columns of a large matrix, which is read row by row while the totals wait in the cache:

    for a few rows:  for vector in the task's columns:  total = totals[vector];  for row:  total += body;  store it

Each column is summed in the order that `loops.reduce_kernel` has. For a transposed operand that is the order of a row:
its terms go to `interleaving` totals in turn, which are then folded in halves.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import located, moved, task_range, vectors
from secant.backends.cpu.kernels.loops import Accumulator, Loop, Point, converted
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Fixed
from secant.backends.llvm.builder import Function, Reg
from secant.base.sizes import ceil_divide

ROWS = 8  # read side by side
MOST_COLUMNS = 1024  # of a task
MOST_REDUCTIONS = 3  # so that their totals fit in the workspace


class Columns(NamedTuple):
    loop: Loop  # it has one reduced axis, and one pass over it
    interleaving: Fixed


def columns_kernel(fn: Function, job: Columns, task: Reg) -> None:
    loop, parts = job
    (axis,), steps, width = loop.reduced, loop.body.steps, loop.width
    across = ceil_divide(loop.inner.size, loop.block_columns)
    first, stop = task_range(fn, task % across, loop.block_columns, loop.inner.size)
    offsets, count = moved(located(loop.offsets, loop.rows, task // across), loop.inner, first), stop - first
    accumulators = {i: Accumulator(fn, steps, i, width, False) for i, step in enumerate(steps) if step.is_reduction}
    totals = {each: fn.scratch(each.identity.dtype, parts * MOST_COLUMNS) for each in accumulators.values()}

    with fn.loop(0, parts) as part, fn.loop(0, count, width) as column:
        for accumulator, own in totals.items():
            (own + (part * MOST_COLUMNS + column)).store(accumulator.identity)
    with fn.loop(0, axis.size, ROWS * parts) as top, fn.loop(0, parts) as part:
        leave_if_interrupted(fn, (top & 1023).equals(0))
        for column, lanes in vectors(fn, 0, count, width):
            for accumulator, own in totals.items():
                accumulator.totals[0].value = (own + (part * MOST_COLUMNS + column)).load(width)
            with fn.loop(top + part, fn.min(top + ROWS * parts, axis.size), parts) as row:
                point = Point(fn, loop, moved(moved(offsets, axis, row), loop.inner, column), lanes, lambda _: None)
                for accumulator in totals:
                    accumulator.include(point)
                point.store_all([(i, to) for i, to in loop.body.stores if not steps[i].per_row])
            for accumulator, own in totals.items():
                (own + (part * MOST_COLUMNS + column)).store(accumulator.result())

    half = int(parts)
    while half := half // 2:
        with fn.loop(0, half) as part, fn.loop(0, count, width) as column:
            for accumulator, own in totals.items():
                near = own + (part * MOST_COLUMNS + column)
                near.store(accumulator.combined(near.load(width), (near + half * MOST_COLUMNS).load(width)))
    for column, lanes in vectors(fn, 0, count, width):
        point = Point(fn, loop, moved(offsets, loop.inner, column), lanes, lambda _: None)
        for i, accumulator in accumulators.items():
            point.values[i] = converted((totals[accumulator] + column).load(width), steps[i].dtype)
        point.store_all([(i, to) for i, to in loop.body.stores if steps[i].per_row])
