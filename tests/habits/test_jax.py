"""JAX's updates, loops and trees, against the Python that they stand for."""

import itertools

import numpy as np
import pytest

import secant as sc

MATRIX = np.arange(1.0, 13, dtype=np.float32).reshape(3, 4)
KEYS = [1, (slice(None), slice(1, 3)), np.array([2, 0, 2]), ([0, 0, -1], [1, 1, 3]), MATRIX > 6, (..., [3, 3])]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "max", "min"])
def test_an_update_counts_each_occurrence_of_an_index(name, key):
    updates = np.random.default_rng(0).uniform(1, 12, MATRIX[key].shape[-1:]).astype(np.float32)
    expected, x = MATRIX.copy(), sc.asarray(MATRIX)
    getattr(np, {"max": "maximum", "min": "minimum"}.get(name, name)).at(expected, key, updates)
    for run in (lambda f: f, sc.jit):
        np.testing.assert_allclose(run(lambda x, new: getattr(x.at[key], name)(new))(x, updates), expected, rtol=1e-6)
    assert np.array_equal(x, MATRIX)


def test_an_update_at_a_traced_index_has_a_gradient():
    def total(x, i):
        return x.at[i].set(0).at[i + 1].multiply(x[0]).sum()

    assert sc.jit(sc.grad(total))(sc.asarray([2.0, 3, 5]), 1).tolist() == [6, 0, 2]
    assert sc.vmap(lambda i: sc.zeros(2).at[i].add(1))(sc.arange(2)).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("start, first", [(1, 1), (3, 2), (-3, 1), (-9, 0)])
def test_a_dynamic_slice_is_moved_inside(start, first):
    x, expected = sc.asarray(MATRIX), MATRIX.copy()
    expected[1:2, first : first + 2] = 0
    for run in (lambda f: f, sc.jit):
        assert np.array_equal(
            run(lambda at: sc.dynamic_slice(x, (1, at), (1, 2)))(start), MATRIX[1:2, first : first + 2]
        )
        assert np.array_equal(run(lambda at: sc.dynamic_update_slice(x, sc.zeros((1, 2)), (1, at)))(start), expected)


def test_fori_loop_takes_fixed_traced_and_dynamic_bounds():
    def weighted(x, upper):
        return sc.fori_loop(1, upper, lambda i, total: total + i * x[i], 0.0)

    x = sc.asarray([5.0, 1, 10, 100])
    assert [float(sc.jit(weighted)(x, upper)) for upper in (0, 3, 4)] == [0, 21, 321]
    assert float(weighted(x, -2)) == 0
    slope = sc.jit(sc.grad(lambda x: weighted(x, x.shape[0])))
    assert [slope(sc.ones(n)).tolist() for n in (3, 5, 6)] == [list(range(n)) for n in (3, 5, 6)]


def test_switch_runs_one_branch():
    branches = [lambda x, n=n: x * n for n in range(1, 6)]
    slope = sc.jit(sc.grad(lambda x, i: sc.switch(i, branches, x)))
    assert [float(slope(sc.asarray(1.0), i)) for i in range(-1, 7)] == [1, 1, 2, 3, 4, 5, 5, 5]
    with pytest.raises(sc.ShapeError, match=r"switch: one branch gives .* where another gives"):
        sc.switch(0, [sc.sum, sc.sin], sc.ones(2))


@pytest.mark.parametrize("length", [0, 1, 2, 7, 12])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order_of_its_operands(length, reverse):
    def compose(first, then):
        return first[0] * then[0], first[1] * then[0] + then[1]

    gains, inputs = np.random.default_rng(0).normal(size=(2, 3, length))
    step = -1 if reverse else 1
    expected = [y for _, y in itertools.accumulate(zip(gains.T[::step], inputs.T[::step]), compose)][::step]
    found = sc.associative_scan(compose, (gains, inputs), reverse, axis=-1)[1]
    np.testing.assert_allclose(found.T, np.reshape(expected, (length, 3)), rtol=1e-12)


def test_trees_that_differ_are_refused():
    with pytest.raises(sc.ArgumentError, match="nested as the first"):
        sc.tree_map(sc.add, {"a": 1}, {"b": 1})
    with pytest.raises(sc.ArgumentError, match="has 2 leaves, not 3"):
        sc.tree_unflatten(sc.tree_flatten([1, (2,)])[1], "abc")


def test_debug_print_shows_each_run_of_compiled_code(capsys, device):
    def body(i, x):
        sc.debug.print("{word} {}: {x}", i, x=x, word="step")
        return x * 2

    doubled = sc.jit(lambda x: sc.fori_loop(0, 2, body, x))
    doubled(sc.ones(2, device=device)), doubled(sc.zeros(2, device=device))
    assert capsys.readouterr().out == "step 0: [1. 1.]\nstep 1: [2. 2.]\nstep 0: [0. 0.]\nstep 1: [0. 0.]\n"


def test_debug_print_under_transforms(capsys):
    def square(x):
        sc.debug.print("here")
        sc.debug.print("{}", x)
        return x * x

    assert sc.jit(sc.vmap(sc.vmap(sc.grad(square))))(sc.asarray([[1.0, 2], [3, 4]])).tolist() == [[2, 4], [6, 8]]
    assert capsys.readouterr().out.split() == ["here", "1.0", "2.0", "3.0", "4.0"]
    with pytest.raises(sc.ArgumentError, match="no format for these arguments"):
        sc.debug.print("{} {}", 1)


def test_a_narrow_start_reaches_into_a_long_axis():
    for run in (sc.dynamic_slice, sc.jit(sc.dynamic_slice, static_argnums=2)):
        assert run(sc.arange(300), [np.uint8(200)], (2,)).tolist() == [200, 201]


def test_a_format_may_index_what_it_prints(capsys):
    sc.jit(lambda x: sc.debug.print("{x[2]}", x=x))(sc.arange(3))
    assert capsys.readouterr().out == "2\n"
