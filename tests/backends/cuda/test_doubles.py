"""Float64 functions on a GPU, which has no C library."""

import math

import mpmath as mp
import numpy as np
import pytest

import secant as sc
from secant.base.dtypes import float64
from secant.compiler.scalar.forms import transcendentals
from secant.core.backend import to_host
from secant.core.registry import primitives
from secant.core.value import from_host
from tests.compiler.scalar_kernels import assert_none, edges
from tests.compiler.test_scalar_doubles import arguments

BINARY = {"pow": mp.power, "atan2": mp.atan2, "hypot": mp.hypot, "fmod": math.fmod}
IN_MPMATH = BINARY | {"log2": lambda x: mp.log(x, 2), "exp2": lambda x: 2**x, "tgamma": mp.gamma}
IN_MPMATH["lgamma"] = lambda x: mp.log(abs(mp.gamma(x)))
BOUNDS = {"fmod": 1e-9, "erf": 2, "erfc": 5, "lgamma": 6, "tgamma": 20}  # in ULP
BOUNDS |= dict.fromkeys(["sinh", "cosh", "acos", "atan", "atan2", "hypot"], 2)
BOUNDS |= dict.fromkeys(["asin", "asinh", "acosh", "atanh"], 3)
NAMES = sorted([*transcendentals, "tgamma"])


def run(name, operands, device):
    return to_host(primitives[name](*(from_host(np.ascontiguousarray(x), device) for x in operands)))


def operands_for(name, count=40):
    rng = np.random.default_rng(0)
    octaves = np.ldexp(rng.uniform(-1, 1, 4 * count), rng.integers(-1074, 1024, 4 * count))
    ends = [rng.uniform(*interval, count) for interval in [(-746, -700), (700, 711), (-180, 180), (-1080, -1020)]]
    nearest_to_a_quarter_turn = 6381956970095103 * 2.0**797
    x = np.concatenate([arguments(count), octaves, octaves[:count] % 2.0**-1022, *ends, [nearest_to_a_quarter_turn]])
    if name not in BINARY:
        return [x]
    with np.errstate(all="ignore"):  # powers all over the range of float64
        y = rng.uniform(-740, 700, x.size) / np.log(abs(x)) if name == "pow" else x * rng.normal(size=x.size)
    return np.concatenate([x, x]), np.concatenate([y, rng.permutation(x)])


@pytest.mark.parametrize("name", NAMES)
def test_error_bound(name):
    operands = operands_for(name)
    on_cpu = run(name, operands, "cpu")
    kept = np.isfinite([on_cpu, *operands]).all(0) & np.all([on_cpu, *operands], axis=0)
    kept &= (abs(operands[0]) < 1e6) | (name != "lgamma")
    operands = [x[kept] for x in operands]
    found, function = run(name, operands, "cuda"), IN_MPMATH.get(name) or getattr(mp, name)
    with mp.workprec(160):
        exact = [function(*map(mp.mpf, numbers)).real for numbers in zip(*operands)]
        floors = np.where((operands[0] < 0) & (name == "lgamma"), 8, 0)  # its terms cancel there
        units = [math.ulp(max(abs(right), floor)) for right, floor in zip(exact, floors)]
        errors = np.array([float(abs(y - right) / unit) for y, right, unit in zip(found.tolist(), exact, units)])
    assert len(errors) > 100
    assert_none(~(errors < BOUNDS.get(name, 1.1)), found, errors, *operands)


@pytest.mark.parametrize("name", NAMES)
def test_zeros_infinities_and_nan_are_the_c_librarys(name):
    x = edges(float64)
    operands = [grid.ravel() for grid in np.meshgrid(x, x)] if name in BINARY else [np.append(x, operands_for(name))]
    found, expected = (run(name, operands, device) for device in ("cuda", "cpu"))
    with np.errstate(all="ignore"):
        is_near = (found == expected) | np.isclose(found, expected, rtol=1e-13, atol=1e-322)
    is_same = np.where(np.isnan(expected), np.isnan(found), is_near & (np.signbit(found) == np.signbit(expected)))
    assert_none(~is_same, found, expected, *operands)


def test_results_that_float64_holds_are_exact():
    def on_gpu(*numbers):
        return sc.asarray(np.array(numbers, float), device="cuda")

    exponents = range(-1074, 1024)
    assert sc.log2(sc.special.exp2(on_gpu(*exponents))).tolist() == list(exponents)
    assert (on_gpu(2, 10, -3, 9) ** on_gpu(-1074, 22, 33, 0.5)).tolist() == [5e-324, 1e22, -(3**33), 3]
    assert sc.special.gamma(on_gpu(*range(1, 24))).tolist() == list(map(math.factorial, range(23)))
