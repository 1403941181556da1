"""The error bounds of real functions, against NumPy in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

from secant.backends.llvm import scalar_renderer
from secant.base.dtypes import bfloat16, float16, float32, float64
from tests.compiler.scalar_kernels import TARGETS, assert_none, assert_same, in_float64, run, samples, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# name -> the most ULP by which float32 may be off
BOUNDS = {
    **dict.fromkeys(["exp", "log", "acos", "pow"], 1.5),
    **dict.fromkeys(["expm1", "log1p", "sin", "cos", "atan", "sinh", "cosh", "rsqrt", "hypot"], 2),
    **dict.fromkeys(["log2", "log10", "asin", "atan2", "tanh", "asinh", "acosh", "atanh", "sigmoid"], 3),
    "tan": 4,
    "erf": 7,
}


def assert_within(bound, name, *operands, **options):
    found, exact = run(name, *operands, **options), in_float64(name, *operands)
    assert_none(ulps(found, exact) > bound, found, exact, *operands)


def operands_of(name, dtype, count):
    operands = samples(dtype, 2 if name in ("pow", "hypot", "atan2") else 1, count)
    return [np.where(np.isnan(x), dtype.type(math.nan), x) for x in operands]  # C leaves signalling NaNs open


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BOUNDS)
def test_float32_keeps_its_bound_over_the_whole_range(name, target):
    assert_within(BOUNDS[name], name, *operands_of(name, float32, 100_000), target=target)


@pytest.mark.parametrize("name", BOUNDS)
def test_other_floats_keep_their_bounds(name):
    assert_within(4, name, *operands_of(name, float64, 2000))  # here the oracle has errors of its own
    for half in (float16, bfloat16):
        assert_within(0.501, name, *operands_of(name, half, 5000))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_beside_a_quarter_turn_lose_no_bits(name, target):
    multiples = (np.arange(1, 200_000) * (math.pi / 2)).astype(np.float32)
    closest_of_all = np.float32([16367173 * 2.0**72, 10741887 * 2.0**11])
    assert_within(BOUNDS[name], name, np.concatenate([multiples, closest_of_all]), target=target)


@pytest.mark.parametrize("name", ["exp", "expm1", "sigmoid", "sinh", "cosh"])
def test_exponentials_overflow_and_underflow_gradually(name):
    sizes = np.linspace(85, 185, 100_000, dtype=np.float32)
    assert_within(BOUNDS[name], name, np.concatenate([sizes, -sizes]))


@pytest.mark.parametrize("target", TARGETS)
def test_pow_keeps_its_bound_under_large_exponents(target):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=100_000) * 10 ** rng.uniform(-6, 1, 100_000)).astype(np.float32)
    y = (rng.uniform(-105, 89, len(x)) / np.log(x)).astype(np.float32)
    assert_within(BOUNDS["pow"], "pow", x, y, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_powers_and_logarithms_that_float32_can_hold_are_exact(target):
    cases = [(x, y, x**y) for x in range(-4096, 4097) for y in range(25) if abs(x**y) <= 1 << 24]
    cases += [(2, y, 2.0**y) for y in range(-149, 128)] + [(x * x, 0.5, x) for x in range(4096)]
    x, y, power = np.ascontiguousarray(np.float32(cases).T)
    assert_same(run("pow", x, y, target=target), power, x, y)
    for name, base, exponents in ("log2", 2.0, np.arange(-149, 128)), ("log10", 10.0, np.arange(11)):
        assert_same(run(name, np.float32(base**exponents), target=target), np.float32(exponents), exponents)


@pytest.mark.parametrize(("name", "lowest"), [("erf", -1), ("tanh", -1), ("sigmoid", 0)])
def test_activations_reach_their_limits_and_never_pass_them(name, lowest):
    y = run(name, np.linspace(-20, 20, 400_001, dtype=np.float32))
    assert lowest <= y.min() and y.max() <= 1
    assert run(name, np.float32([-np.inf, -1e4, 20, 3e38])).tolist() == [lowest, lowest, 1, 1]


@pytest.mark.parametrize("dtype", [float32, float64, float16, bfloat16], ids=str)
def test_logaddexp_is_close(dtype):
    x, y = samples(dtype, 2)
    found, exact = run("logaddexp", x, y), in_float64("logaddexp", x, y)
    # Where the result is near 0 its two terms cancel, in any formula: there the error is measured against 1.
    is_right = (ulps(found, exact) <= 4) | (abs(found - exact) <= float(ml_dtypes.finfo(dtype).eps))
    assert_none(~is_right, found, exact, x, y)


def test_portable_forms_need_no_replacement(monkeypatch):
    monkeypatch.setattr(scalar_renderer, "REPLACEMENTS", {})
    for name in ("sin", "cos", "tan", "pow", "atan2"):
        assert_within(BOUNDS[name], name, *operands_of(name, float32, 50_000))
    assert_within(BOUNDS["tan"], "tan", (np.arange(1, 90_000) * (math.pi / 2)).astype(np.float32))
    assert_within(0, "fmod", *samples(float32, 2, 50_000))
    assert_within(0.501, "tanh", np.arange(1 << 16, dtype=np.uint16).view(float16))
