"""A call like an earlier one takes a shortcut, and nothing shows that it has."""

import numpy as np
import pytest

import secant as sc
from tests.interop.building import build, floats, node, save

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
