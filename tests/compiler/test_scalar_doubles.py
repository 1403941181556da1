"""The quick forms of float64 functions, against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest

from secant.base.dtypes import float64
from secant.compiler.scalar.doubles import FAST_PATHS, LARGEST_ANGLE
from tests.compiler.scalar_kernels import TARGETS, assert_none, assert_same, edges, in_float64, run, samples

BOUNDS = dict.fromkeys(FAST_PATHS, 1) | {"sinh": 2, "cosh": 2}
IN_MPMATH = {"log2": lambda x: mp.log(x, 2)}


def arguments(count=150):
    """From each region where a method changes or its terms cancel."""
    rng = np.random.default_rng(0)

    def small():
        return rng.normal(size=count) * 10 ** rng.uniform(-17, 0, count)

    quarter_turns = rng.integers(0, 2 ** rng.integers(1, 21, count)) * (math.pi / 2)
    spread = [rng.uniform(-limit, limit, count) for limit in (0.5, 2, 45, 700, 1.1 * LARGEST_ANGLE)]
    return np.concatenate([*spread, small(), 1 + small(), small() - 1, quarter_turns + small(), 1 / small() ** 15])


@pytest.mark.parametrize("name", FAST_PATHS)
def test_error_bound(name):
    x = arguments()
    x = x[abs(x) < 700] if name in ("exp", "expm1", "sinh", "cosh") else x[np.isfinite(in_float64(name, x))]
    with mp.workprec(120):
        exact = [(IN_MPMATH.get(name) or getattr(mp, name))(mp.mpf(number)) for number in x]
        for target in TARGETS:
            found = run(name, x, target=target)
            errors = np.array([float(abs(y - right)) / math.ulp(right) for y, right in zip(found.tolist(), exact)])
            assert_none(~(errors < BOUNDS[name]), found, errors, x)


@pytest.mark.parametrize("name", FAST_PATHS)
def test_an_unusual_neighbour_changes_nothing(name):
    x = np.random.default_rng(0).permutation(np.concatenate([*samples(float64, count=300), *[edges(float64)] * 20]))
    assert_same(run(name, x, lanes=8), run(name, x, lanes=1), x)


def test_results_that_float64_holds_are_exact():
    assert run("log2", np.ldexp(1.0, np.arange(-1074, 1024))).tolist() == list(range(-1074, 1024))
    assert run("log10", np.array([float(10**n) for n in range(23)])).tolist() == list(range(23))
    assert run("exp", np.array([0, 1, -746, -1e9, -math.inf])).tolist() == [1, math.e, 0, 0, 0]
    assert run("log", np.array([1, math.e])).tolist() == [0, 1]
    assert run("tanh", np.array([19.1, 1e300, -math.inf])).tolist() == [1, 1, -1]


def test_powers_of_ten_are_the_literals():
    exponents = np.arange(-22.0, 23)
    assert run("pow", np.full(45, 10.0), exponents).tolist() == [float(f"1e{n:.0f}") for n in exponents]
