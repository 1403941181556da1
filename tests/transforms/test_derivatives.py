import itertools
import math

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.program import Program


def function(x):
    return sc.sum(sc.tan(x) * sc.rsqrt(1 + x * x))


def slope(x):
    return (1 + np.tan(x) ** 2) / np.sqrt(1 + x * x) - np.tan(x) * x / (1 + x * x) ** 1.5


def test_grad_goes_to_any_order():
    derivative = sc.sin
    for order in range(1, 7):
        derivative = sc.grad(derivative)
        assert derivative(np.float64(0.3)).item() == pytest.approx(math.sin(0.3 + order * math.pi / 2), abs=1e-12)


@pytest.mark.parametrize("jitted", list(itertools.product([False, True], repeat=3)))
def test_jit_and_derivatives_nest_in_any_order(jitted, device):
    inner, middle, outer = (sc.jit if flag else lambda f: f for flag in jitted)
    gradient = middle(sc.grad(inner(function)))
    by_reverse = outer(sc.grad(lambda x: gradient(x).sum()))
    by_forward = outer(lambda x: sc.jvp(gradient, (x,), (sc.ones_like(x),))[1])
    for n in (3, 4, 5):
        x = np.linspace(-1, 1.2, n)
        curvature = (slope(x + 1e-6) - slope(x - 1e-6)) / 2e-6
        tensor = sc.asarray(x, device=device)
        np.testing.assert_allclose(gradient(tensor), slope(x), rtol=1e-12)
        np.testing.assert_allclose(by_reverse(tensor), curvature, rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(by_forward(tensor), curvature, rtol=1e-6, atol=1e-8)
        assert by_reverse(tensor).device == device


def test_nested_derivatives_do_not_confuse_their_variables():
    assert sc.grad(lambda x: x * sc.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert sc.grad(lambda x: sc.jit(lambda y: x * y)(3.0))(2.0).item() == 3


def test_the_gradient_of_a_jitted_function_is_two_programs(monkeypatch):
    gradient, x = sc.grad(sc.jit(function)), sc.ones(4)
    gradient(x)
    calls, run = [], Program.__call__
    monkeypatch.setattr(Program, "__init__", None)
    monkeypatch.setattr(Program, "__call__", lambda *arguments: calls.append(1) or run(*arguments))
    np.testing.assert_allclose(gradient(x), slope(np.ones(4)), rtol=1e-6)
    assert len(calls) == 2


def test_trees_argnums_and_aux():
    def loss(scale, weights, unused):
        return scale * sc.sum(weights["a"] * weights["b"][0]), {"twice": scale * 2, "label": "kept"}

    weights = {"a": sc.asarray([1.0, 2.0]), "b": [sc.asarray([3.0, 4.0])]}
    (value, aux), (by_weights, by_unused) = sc.value_and_grad(loss, (1, -1), has_aux=True)(2.0, weights, np.ones(2))
    assert (value.item(), aux) == (22, {"twice": 4.0, "label": "kept"})
    assert (by_weights["a"].tolist(), by_weights["b"][0].tolist(), by_unused.tolist()) == ([6, 8], [2, 4], [0, 0])


def test_python_control_flow_works_under_grad():
    def piecewise(x):
        while x < 10:
            x = x * x
        return x

    assert sc.grad(piecewise)(2.0).item() == 32


def test_pull_can_be_used_again_after_its_inputs_have_changed():
    array, factor = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    _, pull = sc.vjp(lambda x: {"y": x * x * factor, "n": x > 1}, array)
    array[:], factor[:] = 0, 0
    for _ in range(2):
        assert pull({"n": None, "y": [1.0, 1.0]})[0].tolist() == [6, 16]


@pytest.mark.parametrize("wrap", [lambda f: f, sc.jit])
def test_state_written_under_grad_keeps_its_value_and_no_trace(wrap):
    mean = sc.zeros(())

    def loss(x):
        mean[...] = 0.5 * mean + x.mean()
        return mean * 2

    gradient = sc.grad(wrap(loss))
    assert [gradient(sc.asarray([1.0, 3.0])).tolist() for _ in range(2)] == [[1, 1]] * 2
    assert mean.item() == 3


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: sc.grad(sc.tan)(sc.ones(2)), ValueError, "sc.sum"),
        (lambda: sc.grad(sc.tan)(2), TypeError, r"2\.0, not 2"),
        (lambda: sc.grad(sc.tan)("2"), TypeError, "not text"),
        (lambda: sc.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: sc.grad(lambda x: None)(1.0), TypeError, "one scalar"),
        (lambda: sc.grad(lambda x: x > 0)(1.0), TypeError, "real float"),
        (lambda: sc.grad(sc.tan, argnums=1)(1.0), ValueError, "argnums"),
        (lambda: sc.grad(sc.tan, has_aux=True)(1.0), ValueError, "pair"),
        (lambda: sc.grad(sc.tan(1.0)), TypeError, r"grad\(f\)\(x\)"),
        (lambda: sc.grad(lambda x: x * float(x))(1.0), TypeError, "stop_gradient"),
        (lambda: sc.jvp(sc.tan, sc.ones(2), sc.ones(2)), ValueError, "tuples"),
        (lambda: sc.jvp(sc.tan, (sc.ones(2),), (sc.ones(3),)), ValueError, r"\(3,\)"),
        (lambda: sc.vjp(lambda x: (x, x), 1.0)[1](1.0), ValueError, "nested"),
    ],
)
def test_misuse_says_what_to_do(call, error, advice):
    with pytest.raises(sc.SecantError, match=advice) as caught:
        call()
    assert isinstance(caught.value, error)


@pytest.mark.parametrize("wrap", [lambda f: f, sc.jit])
def test_an_array_that_is_filled_again_keeps_each_of_its_values(wrap):
    batch = np.ones(3)

    def loss(x):
        total = 0
        for number in (1, 2):
            batch[:] = number
            total = total + sc.sum(x * batch)
        return total

    assert wrap(sc.grad(loss))(np.ones(3)).tolist() == [3, 3, 3]


def test_writes_to_one_tensor_under_two_names_are_refused():
    x = sc.zeros((2, 2))

    def write_both(a, b=x):
        a += 1
        b += 10
        return a.sum()

    for call in (lambda: sc.grad(write_both)(x), lambda: sc.vmap(write_both)(x, x)):
        with pytest.raises(sc.TraceError, match="two names"):
            call()
    assert not x.any()


def test_argnums_may_be_a_numpy_integer():
    assert sc.grad(sc.multiply, argnums=np.int64(1))(2.0, 3.0).item() == 2
    with pytest.raises(sc.DTypeError, match="argnums must be an int"):
        sc.grad(sc.sin, argnums=None)
