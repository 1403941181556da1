"""Sums of products that leave their loop, against the same steps run one by one in float64."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.passes.optimize import optimize
from secant.transforms.jit import Jitted

UNITS = 5


def plain(w, h, x):
    return sc.tanh(x + h @ w[:, :UNITS])


def turned(w, h, x):
    return sc.tanh(x + h @ w[:, UNITS:].T)


def gated(w, h, x):
    gate = sc.sigmoid(x + h @ w[:, :UNITS])
    return sc.tanh((gate * h) @ w[:, UNITS:])


def also_outside_a_product(w, h, x):
    return sc.tanh(x * w[0, :UNITS] + h @ w[:, UNITS:])


def deep(w, h, x):
    for _ in range(6):
        h = plain(w, h, x)
    return h


def gradient_of(cell, reverse=False):
    def loss(w, xs):
        return sc.scan(lambda h, x: (h := cell(w, h, x), h), sc.ones_like(xs.sum(axis=0)), xs, reverse=reverse)[1].sum()

    return sc.grad(loss)


def arrays_of(*shapes):
    random = np.random.default_rng(0)
    return [random.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]


def carried_shapes(function, *arrays):
    """Of the last loop."""
    nodes = optimize(sc.trace(function, *arrays).graph).nodes
    return [var.shape for var in [node for node in nodes if node.primitive.name == "while_loop"][-1].outputs]


@pytest.mark.parametrize("cell", [plain, turned, gated, also_outside_a_product, deep])
@pytest.mark.parametrize(("steps", "batch", "reverse"), [(7, 3, False), (4, 1, True), (1, 2, False), (0, 2, False)])
def test_the_gradient_of_a_recurrent_weight(cell, steps, batch, reverse, device):
    def unrolled(w):
        h, total = sc.ones((batch, UNITS), dtype=sc.float64), 0 * w.sum()
        for x in xs[::-1] if reverse else xs:
            h = cell(w, h, sc.asarray(x, dtype=sc.float64))
            total = total + h.sum()
        return total

    w, xs = arrays_of((UNITS, 2 * UNITS), (steps, batch, UNITS))
    found = sc.jit(gradient_of(cell, reverse))(sc.asarray(w, device=device), sc.asarray(xs, device=device))
    np.testing.assert_allclose(found, sc.grad(unrolled)(sc.asarray(w, dtype=sc.float64)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("cell", "stays"), [(plain, False), (turned, False), (gated, False), (also_outside_a_product, True), (deep, True)]
)
def test_it_is_summed_after_the_loop_unless_that_would_take_too_much_memory(cell, stays):
    w, xs = arrays_of((UNITS, 2 * UNITS), (7, 3, UNITS))
    assert (w.shape in carried_shapes(gradient_of(cell), w, xs)) == stays


def test_the_gradient_of_an_input_weight_is_summed_after_the_loop():
    w, xs = arrays_of((UNITS, 2 * UNITS), (7, 3, UNITS))
    assert w.shape not in carried_shapes(gradient_of(lambda w, h, x: sc.tanh(h + (x @ w)[:, :UNITS])), w, xs)


def test_a_product_over_far_more_rows_than_the_sequence_has_stays_in_the_loop():
    def loss(weights, memory, xs, scan=sc.scan):
        def step(h, x):
            attended = sc.tanh((memory + h[:, None]) @ weights[0]).mean(axis=1)
            return sc.tanh(x + h @ weights[1] + attended[:, :1]), None

        return scan(step, sc.ones_like(xs[0]), xs)[0].sum()

    def one_by_one(step, h, xs):
        for x in xs:
            h, _ = step(h, x)
        return h, None

    *weights, memory, xs = arrays_of((UNITS, 2), (UNITS, UNITS), (3, 40, UNITS), (7, 3, UNITS))
    shapes = carried_shapes(sc.grad(loss), weights, memory, xs)
    assert (UNITS, 2) in shapes
    assert (UNITS, UNITS) not in shapes
    *precise, precise_memory, precise_xs = (sc.asarray(x, dtype=sc.float64) for x in (*weights, memory, xs))
    wanted = sc.grad(loss)(precise, precise_memory, precise_xs, one_by_one)
    for found, expected in zip(sc.jit(sc.grad(loss))(weights, memory, xs), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_dynamic_dims_give_the_same_bits():
    arrays, function = arrays_of((UNITS, 2 * UNITS), (7, 3, UNITS)), gradient_of(gated)
    free = Jitted(function, dynamic_dims=lambda _: [[None, None], ["steps", "batch", None]])
    np.testing.assert_array_equal(free(*arrays), sc.jit(function)(*arrays))


STEPS = {
    "a sum": lambda total, x: (total + x.T @ x, None),
    "collected": lambda total, x: (total + x.T @ x,) * 2,
    "read": lambda total, x: (total + x.T @ x, 2 * total),
    "fed back": lambda total, x: (total + x.T @ (x @ total), None),
    "with a constant": lambda total, x: (total + (x.T @ x + 1), None),
    "with the element": lambda total, x: (total + (x.T @ x + x[:1]), None),
    "doubled": lambda total, x: (total + total, x.T @ x),
    "product collected": lambda total, x: (total + (square := x.T @ x), square),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_totals_that_a_user_carries(step, device):
    first, xs = arrays_of((UNITS, UNITS), (6, 3, UNITS))
    total, ys = first.astype(np.float64), []
    for x in xs:
        total, y = step(total, x)
        ys.append(y)
    found, collected = sc.jit(lambda *args: sc.scan(step, *args))(*(sc.asarray(x, device=device) for x in (first, xs)))
    np.testing.assert_allclose(found, total, rtol=1e-5, atol=1e-6)
    if collected is not None:
        np.testing.assert_allclose(collected, ys, rtol=1e-5, atol=1e-6)
