"""Gradients where finite differences cannot go: at kinks, at ties and at the edges of domains."""

import numpy as np
import pytest

import secant as sc
from tests.ops.checks import assert_close, assert_exact


def slopes(function):
    return sc.grad(lambda x, *rest: sc.sum(function(x, *rest)))


def test_a_branch_that_is_not_selected_adds_nothing(tensor, run):
    assert run(slopes(lambda x: sc.where(x > 0, sc.sqrt(x), 0)), tensor([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.25]


def test_that_holds_for_second_derivatives(tensor, run):
    second = slopes(slopes(lambda x: sc.where(x > 0, sc.sqrt(x), 0)))
    assert run(second, tensor([-1.0, 0.0, 4.0])).tolist() == [0, 0, -1 / 32]


@pytest.mark.parametrize("square", [sc.square, lambda x: x**2, lambda x: x ** sc.full_like(x, 2)])
def test_a_zero_first_derivative_does_not_hide_the_second(tensor, run, square):
    assert_exact(run(sc.grad(sc.grad(lambda x: square(x + 0))), tensor(0.0)), 2)


def test_pow_at_the_edge_of_its_domain(tensor, run):
    assert run(slopes(sc.pow), tensor([0.0, 0.0, 0.0, -3.0]), tensor([0.0, 1.0, 2.0, 2.0])).tolist() == [0, 1, 0, -6]
    assert run(slopes(lambda b, a: a**b), tensor([1.0, 2.0]), tensor([0.0, 0.0])).tolist() == [0, 0]


def test_writing_never_corrupts_a_saved_value(tensor, run):
    def in_place(x):
        y = sc.tan(x)
        sc.sqrt(y, out=y)
        y *= 2
        return y

    x = tensor([0.3, 1.0])
    assert_exact(run(slopes(in_place), x), run(slopes(lambda x: sc.sqrt(sc.tan(x)) * 2), x))


KINKS = {
    "relu": (sc.nn.relu, [0.0], [0]),
    "leaky_relu": (lambda x: sc.nn.leaky_relu(x, 0.25), [0.0], [0.25]),
    "elu": (lambda x: sc.nn.elu(x, 0.5), [0.0, 1000.0], [0.5, 1]),
    "abs": (sc.abs, [0.0], [0]),
    "clip": (lambda x: sc.clip(x, 0, 6), [-1.0, 0.0, 6.0, 7.0], [0, 1, 1, 0]),
    "hardsigmoid": (sc.nn.hardsigmoid, [-3.0, 3.0], [0, 0]),
    "hardswish": (sc.nn.hardswish, [-3.0, 3.0], [0, 1]),
    "softplus": (sc.nn.softplus, [-1000.0, 0.0, 1000.0], [0, 0.5, 1]),
    "maximum": (lambda x: sc.maximum(x, 1), [0.0, 1.0, 2.0], [0, 0.5, 1]),
    "max": (sc.max, [2.0, 1.0, 2.0], [0.5, 0, 0.5]),
    "prod with a zero": (sc.prod, [2.0, 0.0, 3.0], [0, 6, 0]),
    "prod with two": (sc.prod, [0.0, 0.0, 3.0], [0, 0, 0]),
    "cumulative_prod": (sc.cumulative_prod, [2.0, 0.0, 3.0], [1, 8, 0]),
    "std": (sc.std, [1.0, 1.0], [0, 0]),
    "hypot": (lambda x: sc.hypot(x, 0), [0.0], [0]),
    "logsumexp": (sc.logsumexp, [-sc.inf, 1000.0, 1000.0], [0, 0.5, 0.5]),
    "repeated reads": (lambda x: x[[0, 0, -1]], [1.0, 2.0, 3.0], [2, 0, 1]),
}


@pytest.mark.parametrize("name", KINKS)
def test_the_gradient_at_a_kink(tensor, run, name):
    function, x, expected = KINKS[name]
    assert_close(run(slopes(function), tensor(x)), expected, 2e-7)


def test_a_mask_can_be_read_under_grad(tensor):
    assert slopes(lambda x: x[x > 0] ** 2)(tensor([-1.0, 3.0])).tolist() == [0, 6]


FACTORS = [
    [1e-30, 1e-30, 2],
    [1e-30, -1e-12, 1e-3],
    [1e30, -1e20, 2],
    [1e-30, 1e20, 1e5],
    [1e30, 0, 1e30],
    [sc.inf, 2, -3],
    [-sc.inf, sc.inf, 3],
    [sc.inf, 0, 3],
    [sc.nan, 2, 3],
    [sc.nan, -sc.inf, 3],
    [0, 0, 5],
]


@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 1), (np.float64, 9)])
def test_a_segments_product_may_be_out_of_range(tensor, run, dtype, power):
    x = (np.array(FACTORS) ** power).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.roll(x, 1, axis=1) * np.roll(x, 2, axis=1)
    ids = np.tile(np.arange(len(x)), 3)
    found = run(slopes(lambda x: sc.segment_prod(x, ids, len(FACTORS))), tensor(x.T.ravel()))
    np.testing.assert_allclose(found, expected.T.ravel(), rtol=4 * np.finfo(dtype).eps)
