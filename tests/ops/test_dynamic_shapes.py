"""A trace made at one size is either right at another, or is not used for it."""

import numpy as np
import pytest

import secant as sc
from secant.transforms.jit import Jitted
from tests.ops import oracle
from tests.ops.checks import assert_close

SIZES = (12, 7, 384, 8, 9, 6, 511, 10)

# Each of a vector -> whether one trace serves all of SIZES
FUNCTIONS = {
    "a clamp that never acts": (lambda xp, x: x[:512], True),
    "a table cut to the length": (lambda xp, x: x + xp.arange(512, device=x.device)[: x.size], True),
    "halves": (lambda xp, x: x[: x.size // 2] + x[-(x.size // 2) :], True),
    "differences": (lambda xp, x: x[1:] - x[:-1], True),
    "a causal mask": (lambda xp, x: xp.tril(xp.outer(x, x)).reshape(-1, x.size).mean(0), True),
    "a roll by as much as one length": (lambda xp, x: xp.roll(x, 12), True),
    "a wide mirror": (lambda xp, x: xp.pad(x, 20, mode="reflect"), True),
    "padding to a multiple": (lambda xp, x: xp.pad(x, (0, -x.size % 4)).reshape(-1, 4), True),
    "ceil_mode": (lambda xp, x: xp.nn.avg_pool1d(x[None], 3, 3, 1, ceil_mode=True), True),
    "same padding": (lambda xp, x: xp.nn.max_pool1d(x[None], 3, 2, [(x.size % 2, 1)]), True),
    "a clamp that sometimes acts": (lambda xp, x: x[:9], False),
    "an axis that is sometimes 1": (lambda xp, x: xp.squeeze(x[5:]), False),
    "a range that is sometimes empty": (lambda xp, x: xp.arange(9, x.size, device=x.device), False),
    "a truth that is sometimes empty": (lambda xp, x: xp.all(x[6:] > 1e9), False),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_other_sizes(tensor, name):
    function, one_trace = FUNCTIONS[name]
    jitted = Jitted(lambda x: function(sc, x), dynamic_dims=lambda shapes: [["n"]])
    for size in SIZES:
        x = np.random.default_rng(size).standard_normal(size)
        assert_close(jitted(tensor(x)), function(oracle, x), 1e-13)
    assert (jitted.trace_count == 1) == one_trace


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[8],
        lambda x: x.reshape(-1, 4),
        lambda x: x.split(4),
        lambda x: x[6:].max(),
        lambda x: x.take([8]),
        lambda x: sc.zeros(x.size - 7),
        lambda x: sc.pad(x, x.size - 7),
        lambda x: sc.nn.max_pool1d(x[None], 7),
    ],
)
def test_a_size_that_does_not_fit_raises_after_one_that_did(tensor, function):
    jitted = Jitted(function, dynamic_dims=lambda shapes: [["n"]])
    jitted(tensor(np.ones(12)))
    with pytest.raises(sc.SecantError):
        jitted(tensor(np.ones(6)))


def test_arithmetic_on_a_shape_held_in_a_tensor_stays_symbolic(tensor):
    def function(x):
        shape = sc.asarray(x.shape)
        return x.reshape(sc.concat([shape[:1] * 2, [-1]]))[:, : shape[1]] + sc.arange(shape[1] * 2)[-1]

    jitted = Jitted(function, dynamic_dims=lambda shapes: [["m", "n", None]])
    for m, n in [(2, 3), (5, 4)]:
        x = np.arange(m * n * 4).reshape(m, n, 4)
        assert jitted(tensor(x)).tolist() == (x.reshape(2 * m, -1)[:, :n] + 2 * n - 1).tolist()
    assert jitted.trace_count == 1


def test_comparing_a_size_held_in_a_tensor_does_not_fix_it(tensor):
    def function(x):
        size = sc.asarray(x.size, device=x.device)
        return sc.where(size == -1, 0, x) * sc.maximum(size, 1)

    jitted = Jitted(function, dynamic_dims=lambda shapes: [["n"]])
    assert [jitted(tensor(np.ones(size))).tolist() for size in (2, 3)] == [[2, 2], [3, 3, 3]]
    assert jitted.trace_count == 1
