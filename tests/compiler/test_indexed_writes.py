"""Indexed reads and writes in a loop that is too large to fuse: no step of it may touch the whole table."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.lowering.pipeline import lower
from secant.backends.cpu.passes.optimize import optimize
from secant.backends.cpu.runtime.steps import Jump, Label
from secant.backends.llvm.targets import current_target

ROWS, COLUMNS, STEPS = 67, 300, 5
IN_PLACE = ("scatter", "slice_copy")


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


BODIES = {
    "read": lambda table, x, i: (table, x[i] * x[i + 1]),
    "read an element": lambda table, x, i: (table, x[i] * x[i, 2 * i]),
    "read a window": lambda table, x, i: (table, sc.sin(x[i : i + 2]).sum(axis=0)),
    "read several": lambda table, x, i: (table, sc.sin(x[sc.stack([i, 0, i])]).sum(axis=0)),
    "read under a root": lambda table, x, i: (table, sc.sqrt(sc.where(x[i] > 0.5, x[i], 0) + x[i + 1])),
    "write": lambda table, x, i: (written(table, i, sc.tanh(x[i] + table[i - 1])), x[i]),
    "write under a root": lambda table, x, i: (written(table, i, sc.sqrt(x[i] * table[i - 1])), x[i]),
    "write several": lambda table, x, i: (written(table, sc.stack([i, 0, i]), x[i] * table[i + 1]), x[i]),
    "write a window": lambda table, x, i: (written(table, np.s_[i : i + 2], x[i] * table[i + 1 : i + 3]), x[i]),
    "write, then read the old": lambda table, x, i: (written(table, i, x[i] * 2), table[i] ** 2),
}


def losses(body):
    def scanned(x):
        table, rows = sc.scan(lambda table, i: body(table, x, i), x + 1, sc.arange(STEPS))
        return (table**2).sum() + rows.sum()

    def unrolled(x):
        table, total = x + 1, 0
        for i in sc.arange(STEPS):
            table, row = body(table, x, i)
            total = total + row.sum()
        return (table**2).sum() + total

    return scanned, unrolled


def table_passes(function, x):
    """The kernels inside loops that write a whole table."""
    found, steps = [], lower(sc.trace(function, x).graph, current_target())[1].steps
    for end, jump in enumerate(steps):
        if isinstance(jump, Jump) and (start := steps.index(jump.target)) < end:
            launches = [step for step in steps[start:end] if not isinstance(step, Jump | Label)]
            found += [step.generator.__name__ for step in launches if any(y.size >= x.size for y in step.writes)]
    return [name for name in found if not name.startswith(IN_PLACE)]


@pytest.mark.parametrize("name", BODIES)
def test_a_step_and_its_gradient_cost_what_they_touch(name):
    x = np.random.default_rng(0).uniform(0.1, 1, (ROWS, COLUMNS)).astype(np.float32)
    scanned, unrolled = map(sc.value_and_grad, losses(BODIES[name]))
    assert not table_passes(scanned, x)
    loops = [node for node in optimize(sc.trace(scanned, x).graph).nodes if node.primitive.name == "while_loop"]
    assert all(var.size <= x.size for node in loops for var in node.outputs)
    for found, expected in zip(sc.jit(scanned)(x), unrolled(x)):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
