"""vmap itself, and the Jacobians. That each op batches rightly is tested by the table of samples."""

import numpy as np
import pytest

import secant as sc

X = np.random.default_rng(0).standard_normal((2, 3, 4))


@pytest.fixture(params=[lambda f: f, sc.jit], ids=["eager", "compiled"])
def run(request):
    return request.param


def test_axes_follow_the_nesting_of_arguments_and_results(run):
    def function(pair, scale, *, shift):
        return {"sum": pair["a"].sum() * scale + shift, "rest": (pair["b"], pair["a"].T)}

    mapped = sc.vmap(function, in_axes=({"b": None, "a": -1}, None), out_axes={"sum": 0, "rest": (None, 1)})
    result = run(mapped)({"a": X, "b": X[0]}, 2.0, shift=np.arange(4.0))
    np.testing.assert_allclose(result["sum"], 2 * X.sum(axis=(0, 1)) + np.arange(4))
    np.testing.assert_array_equal(result["rest"][0], X[0])
    np.testing.assert_array_equal(result["rest"][1], X.transpose(1, 2, 0))


def test_maps_nest_through_jit(run):
    outer = sc.vmap(sc.jit(sc.vmap(sc.jit(lambda a, b: a @ b), (None, 0))), (0, None))
    np.testing.assert_allclose(run(outer)(X[0], X[1]), X[0] @ X[1].T)


def test_a_shared_result_is_repeated(run):
    assert run(sc.vmap(lambda: 3, axis_size=2))().tolist() == [3, 3]


def test_one_program_serves_every_batch_size():
    per_example = sc.jit(sc.vmap(sc.grad(lambda w, x: sc.sum(sc.tanh(x @ w))), in_axes=(None, 0)))
    for n in range(2, 8):
        x = np.ones((n, 3)) * np.arange(n)[:, None] / 9
        np.testing.assert_allclose(per_example(X[0], x), x[:, :, None] / np.cosh(x @ X[0])[:, None] ** 2)
    assert per_example.trace_count == 2


def test_writes_inside_a_map(run):
    calls, x = sc.asarray(0), sc.ones((2, 3))

    def function(column):
        total = sc.zeros(())
        total += column.sum()
        column[0] = total
        calls[...] = calls + 1
        return total

    assert run(sc.vmap(function, in_axes=1))(x).tolist() == [2, 2, 2]
    assert (x.tolist(), calls.item()) == ([[2, 2, 2], [1, 1, 1]], 1)


@pytest.mark.parametrize("jacobian", [sc.jacfwd, sc.jacrev])
def test_a_jacobian_has_the_results_axes_and_then_the_arguments(jacobian, run):
    def function(weights, x):
        return {"y": sc.sin(weights["w"] @ x), "constant": sc.ones(2)}, x.sum()

    found, aux = run(jacobian(function, argnums=(0, 1), has_aux=True))({"w": X[0]}, X[1, 0])
    slope = np.cos(X[0] @ X[1, 0])
    np.testing.assert_allclose(found["y"][0]["w"], np.einsum("i,ij,k->ijk", slope, np.eye(3), X[1, 0]), atol=1e-15)
    np.testing.assert_allclose(found["y"][1], slope[:, None] * X[0])
    np.testing.assert_array_equal(found["constant"][1], np.zeros((2, 4)))
    assert aux.item() == pytest.approx(X[1, 0].sum())


@pytest.mark.parametrize("outer", [sc.jacfwd, sc.jacrev])
@pytest.mark.parametrize("inner", [sc.jacfwd, sc.jacrev])
def test_every_way_to_a_hessian_agrees(outer, inner, run):
    def function(x):
        return sc.sum(sc.exp(X[0] @ x))

    want = X[0].T @ np.diag(np.exp(X[0] @ X[1, 0])) @ X[0]
    np.testing.assert_allclose(run(outer(inner(sc.jit(function))))(X[1, 0]), want)
    np.testing.assert_allclose(run(sc.vmap(sc.hessian(function)))(X[1])[0], want)


def test_a_holomorphic_jacobian():
    z = np.array([1 + 2j, 3j])
    for jacobian in (sc.jacfwd, sc.jacrev):
        np.testing.assert_allclose(jacobian(sc.square, holomorphic=True)(z), np.diag(2 * z))


def write_outside():
    total = sc.zeros(())
    sc.vmap(lambda x: total.__iadd__(x))(sc.ones(2))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: sc.vmap(sc.add)(sc.ones(2), sc.ones(3)), r"\[2, 3\]"),
        (lambda: sc.vmap(sc.add)(sc.ones(2), 1.0), "None for it in in_axes"),
        (lambda: sc.vmap(sc.add, (0,))(sc.ones(2), sc.ones(2)), "one entry for each"),
        (lambda: sc.vmap(sc.tan, 1)(sc.ones(2)), "axis 1"),
        (lambda: sc.vmap(sc.tan, None)(sc.ones(2)), "no argument is mapped"),
        (lambda: sc.vmap(sc.tan, 0, None)(sc.ones(2)), "differs from lane to lane"),
        (lambda: sc.vmap(lambda x: x if x > 0 else -x)(sc.ones(2)), "sc.cond"),
        (lambda: sc.vmap(sc.matmul)(sc.ones((5, 2, 3)), sc.ones((5, 4, 2))), r"\(2, 3\).*\(4, 2\)"),
        (write_outside, "Return the value"),
        (lambda: sc.jacrev(sc.square)(1j), "holomorphic"),
    ],
)
def test_misuse_says_what_to_do(call, advice):
    with pytest.raises(sc.SecantError, match=advice):
        call()
