"""An embedding's gradient in a compiled step, against the same step with a dense gradient."""

import numpy as np
import pytest

import secant as sc

ROWS, WIDTH = 7001, 41
OPTIMIZERS = {
    "descent": lambda table: sc.optim.SGD(table, lr=0.1),
    "momentum": lambda table: sc.optim.SGD(table, lr=0.1, momentum=0.9, weight_decay=0.01),
    "clipped": lambda table: sc.optim.SGD(table, lr=0.1, clip_norm=1.0),
    "adam": lambda table: sc.optim.AdamW(table, lr=0.1),
}


def new_table():
    return sc.asarray(np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32))


def gradient(table, places):
    return sc.grad(lambda table: (table[places] ** 2 * sc.arange(places.shape[0])[:, None, None]).sum())(table)


def batches():
    return [np.random.default_rng(size).choice([0, 3, -1, ROWS - 1, 77, -ROWS, size], (size, 3)) for size in (5, 9, 14)]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_bits_are_those_of_the_dense_update(name):
    table, expected = new_table(), new_table()
    optimizer, dense = OPTIMIZERS[name](table), OPTIMIZERS[name](expected)
    step = sc.jit(lambda places: optimizer.step(gradient(table, places)))
    for places in batches():
        step(places)
        dense.step(sc.jit(gradient)(expected, places))
    assert np.asarray(table).tobytes() == np.asarray(expected).tobytes()


def test_the_gradient_is_never_stored_whole():
    table = new_table()
    optimizer = OPTIMIZERS["adam"](table)
    step = sc.jit(lambda places: optimizer.step(gradient(table, places)))
    step(places := batches()[0])
    with sc.profile() as profile:
        step(places)
    assert len([kernel for kernel in profile.kernels if f"[{ROWS}, {WIDTH}]" in kernel.shapes.split("->")[-1]]) == 1


@pytest.mark.parametrize("rate", [0.5, -0.5, np.inf])
def test_a_handwritten_step_treats_the_other_rows_as_arithmetic_does(rate):
    table, places = new_table(), batches()[0]
    table[100] = -0.0
    with np.errstate(invalid="ignore"):
        expected = np.asarray(table) - np.float32(rate) * np.asarray(gradient(table, sc.asarray(places)))
    before = table.copy()

    @sc.jit
    def step(places, rate):
        table[...] = table - rate * gradient(table, places)

    step(places, np.float32(rate))
    np.testing.assert_array_equal(table, expected)
    assert rate == np.inf or np.asarray(table).tobytes() == expected.tobytes()
    assert np.isfinite(before).all()
    with pytest.raises(sc.OutOfRangeError):
        step(places + ROWS, np.float32(1))
    np.testing.assert_array_equal(table, expected)
