"""A call like an earlier one takes a shortcut, and nothing shows that it has."""

import threading

import numpy as np
import pytest

import secant as sc
from tests.interop.building import build, floats, node, save
from tests.interop.formats.tflite.building import File, const

ROWS = sc.Spec(("rows", 3))


@pytest.fixture
def difference(tmp_path):
    model = sc.load(save(build([node("Sub", "a,b")], {"a": ROWS, "b": ROWS}), tmp_path))
    for _ in range(2):
        model(floats(2, 3), floats(2, 3))
    return model


def test_each_call_has_its_own_inputs_and_results(difference):
    a, b = floats(2, 3, seed=1), floats(2, 3, seed=2)
    found = [difference(a, b), difference({"b": a, "a": b}), difference(b=b, a=a), difference(b, b=a)]
    found += [difference(a.astype(float), b), difference(np.asfortranarray(b), a)]
    for outputs, sign in zip(found, [1, -1] * 3):
        np.testing.assert_array_equal(outputs["y"], sign * (a - b))
    np.testing.assert_array_equal(sc.grad(lambda x: difference(x, b)["y"].sum())(sc.asarray(a)), np.ones((2, 3)))


def test_inputs_are_still_checked(difference):
    x = floats(2, 3)
    for given in ({"a": x}, {"a": x, "c": x}, {"a": x, "b": x, "c": x}):
        with pytest.raises(sc.ArgumentError):
            difference(given)


def test_an_output_never_shares_memory_with_an_input(tmp_path):
    model, x = sc.load(save(build([node("Flatten", "x")], {"x": ROWS}), tmp_path)), np.ones((2, 3), np.float32)
    outputs = [model(x)["y"] for _ in range(3)]
    x[:] = 0
    np.testing.assert_array_equal(outputs, np.ones((3, 2, 3)))


X, W = floats(2, 3), floats(3, 3)
CALLS = 40  # enough that the fast path is learnt again


@pytest.fixture
def layer(tmp_path):
    graph = File().graph()
    y = graph.op("FULLY_CONNECTED", X, graph.add(const(W), "w"), None, name="y")
    return sc.load(graph.returning(y).file.save(tmp_path / "layer.tflite"))


@pytest.fixture
def counter(tmp_path):
    """It adds its input to a variable, and gives the new total."""
    graph = File().graph()
    handle = graph.op("VAR_HANDLE", out="resource", sharedName="total")
    total = graph.op("ADD", graph.op("READ_VARIABLE", handle), X, name="y")
    graph.subgraph.tensors[total].shape = [2, 3]
    graph.op("ASSIGN_VARIABLE", handle, total, out=[])
    return sc.load(graph.returning(total).file.save(tmp_path / "counter.tflite"))


def assert_multiplies_by(model, weights):
    for _ in range(CALLS):
        np.testing.assert_allclose(model(X)["y"], X @ np.asarray(weights).T, atol=1e-5)
    assert model._specializations.repeats.run(False, (X,), {})


def test_a_changed_weight_is_seen(layer):
    assert_multiplies_by(layer, W)
    layer.parameters()["w"][0] = 0
    assert_multiplies_by(layer, W * [[0], [1], [1]])
    layer.load_state_dict({"w": 2 * W})
    assert_multiplies_by(layer, 2 * W)
    optimizer = sc.optim.SGD(layer, lr=1.0)
    sc.jit(optimizer.step)({"w": sc.asarray(W)})
    assert_multiplies_by(layer, W)


def test_a_new_adapter_is_seen(layer):
    assert_multiplies_by(layer, W)
    sc.nn.lora(layer, rank=1, alpha=1)
    for factor in layer.parameters().values():
        factor[...] = 1
    assert_multiplies_by(layer, W + 1)


def test_state_is_updated_and_earlier_values_stay(counter):
    ones = np.ones_like(X)
    seen = [(counter(ones)["y"], sc.asarray(counter.state_dict()["total"], copy=True)) for _ in range(5)]
    assert [(float(y[0, 0]), float(total[0, 0])) for y, total in seen] == [(n, n) for n in range(1, 6)]
    counter.load_state_dict({"total": 10 * ones})
    assert counter._specializations.repeats.run(False, (ones,), {})["y"][0, 0] == 11
    assert sc.jit(counter)(ones)["y"][0, 0] == 12
    assert counter(ones)["y"][0, 0] == 13


def test_no_threads_update_is_lost(counter):
    ones = np.ones_like(X)
    threads = [threading.Thread(target=lambda: [counter(ones) for _ in range(500)]) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert counter(ones)["y"][0, 0] == 2001
