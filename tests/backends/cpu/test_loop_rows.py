"""Loops that are too large to fuse read their sequences and write their results in place."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.lowering import loop_rows
from secant.backends.cpu.lowering.pipeline import lower
from secant.backends.cpu.runtime.launch import Launch
from secant.backends.llvm.targets import current_target
from tests.backends.cpu.test_fused_loops import assert_agrees_with_reference, gradient, normal, results, written

STEPS, ROWS, WIDTH = 4, 3, 301


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)  # no axis can then be a batch of a fused loop


def nested(h, x):
    total, inner = sc.scan(lambda total, row: (centred(total) + row, row * total), h[0], x)
    return h + total, inner


BODIES = {
    "carried and collected": lambda h, x: (h := sc.tanh(centred(h) + x), h),
    "collected twice": lambda h, x: (centred(h) + x, (y := h * x, y, y.reshape(-1))),
    "passed through": lambda h, x: (centred(h) * x, (x, h)),
    "concatenated": lambda h, x: (centred(h), sc.concat([h + x, h * x], axis=1)),
    "overwritten after it is collected": lambda h, x: (written(y := centred(h) + x, 0, 1.0), y),
    "overwritten concat": lambda h, x: (written(y := sc.concat([centred(h)[1:] + 1, x[:1] * 2]), 0, 1.0), y),
    "element overwritten": lambda h, x: (centred(h) + written(x, 1, 2.0), x[1] * 2),
    "the same in every step": lambda h, x: (centred(h) + x, sc.sin(sc.arange(WIDTH) / 9)),
    "in a branch": lambda h, x: (y := sc.cond(x[0, 0] > 0, lambda: x, lambda: centred(h) + x), y + 1),
    "nested": nested,
}


@pytest.mark.parametrize("name", BODIES)
def test_rows_in_place_give_the_same_results(name):
    def loop(h, xs):
        return sc.scan(BODIES[name], h, xs, reverse=len(name) % 2 == 0)

    arrays = normal(ROWS, WIDTH) / 4, normal(STEPS, ROWS, WIDTH, seed=1) / 4
    assert_agrees_with_reference(loop, arrays)
    if name in ("carried and collected", "concatenated"):
        assert_agrees_with_reference(gradient(loop), arrays)


def recurrent(h, xs):
    return sc.scan(BODIES["carried and collected"], h, xs)


def test_a_step_copies_no_row():
    graph = sc.trace(recurrent, normal(ROWS, WIDTH), normal(STEPS, ROWS, WIDTH)).graph
    kernels = [step.generator.__name__ for step in lower(graph, current_target())[1].steps if isinstance(step, Launch)]
    assert not [name for name in kernels if name.startswith(("take", "scatter"))]


def test_rows_beyond_the_limit_are_copied(monkeypatch):
    monkeypatch.setattr(loop_rows, "MOST_ROWS", 1)
    assert_agrees_with_reference(lambda h, xs: recurrent(h, xs), [normal(2, WIDTH), normal(5, 2, WIDTH)])


def test_state_gets_the_rows_whatever_the_sizes():
    total = sc.zeros(())

    @sc.jit
    def add_up(h, xs):
        total[...] = recurrent(h, xs)[1].sum()

    for steps, rows, width in [(4, 3, 301), (7, 2, 333), (2, 5, 290), (0, 2, 300)]:
        arrays = normal(rows, width), normal(steps, rows, width)
        add_up(*arrays)
        np.testing.assert_allclose(total, results(recurrent, arrays, "reference")[1].sum(), rtol=1e-4, atol=1e-4)


def test_a_negative_index_counts_from_the_end():
    def pick(table, places):
        return sc.scan(lambda total, i: (centred(total) + table[i], None), table[0], places)[0]

    assert_agrees_with_reference(pick, [normal(5, WIDTH), np.array([-1, 4, -5, 2])])
