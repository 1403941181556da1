"""The scalar programs on each GPU, against NumPy."""

import math

import numpy as np
import pytest

import secant as sc
from secant.base.dtypes import ALL, FLOATS, HALVES, INEXACT, bfloat16, float16, float32
from secant.core.registry import primitives
from secant.tensor import wrap
from tests.compiler.scalar_kernels import assert_none, assert_same, in_float64, samples, ulps
from tests.compiler.test_scalar_exact import ORACLES, converted, in_order
from tests.compiler.test_scalar_functions import BOUNDS, operands_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def run(name, *arrays, device, **params):
    return np.asarray(wrap(primitives[name](*(sc.asarray(x, device=device).value for x in arrays), **params)))


def is_normal(*arrays):
    """WebGPU lets an adapter take a denormal float32 for 0."""
    parts = [
        part.astype(np.float64) for x in arrays if x.dtype in INEXACT | {np.dtype(float)} for part in (x.real, x.imag)
    ]
    return ~np.any([np.zeros(len(arrays[0]), bool), *((abs(x) > 0) & (abs(x) < 2.0**-126) for x in parts)], axis=0)


def assert_equal(found, expected, *operands):
    kept = is_normal(expected, *operands)
    assert_same(found[kept], expected[kept], *(x[kept] for x in operands))


@pytest.mark.parametrize("dtype", in_order(ALL), ids=str)
def test_exact_ops_equal_numpy(gpu, dtype):
    names = [name for name, (kinds, *_) in ORACLES.items() if dtype in kinds]
    operands = samples(dtype, 2, 1001)
    together = sc.jit(lambda *xs: [wrap(primitives[n](*(x.value for x in xs[: ORACLES[n][1]]))) for n in names])
    for name, found in zip(names, together(*(sc.asarray(x, device=gpu) for x in operands))):
        _, count, oracle = ORACLES[name]
        if dtype in HALVES and name not in ("nextafter", "copysign"):
            expected = oracle(*(x.astype(np.float32) for x in operands[:count]))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        else:
            expected = oracle(*operands[:count])
        assert_equal(np.asarray(found), expected, *operands[:count])


@pytest.mark.parametrize("source", in_order(ALL), ids=str)
def test_converts_between_any_two_dtypes(gpu, source):
    (x,) = samples(source, count=100)
    if source in FLOATS:
        limits = np.array([sign * 2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], source)
        x = np.concatenate([x, limits, np.nextafter(limits, np.zeros_like(limits))])
    targets = in_order(ALL)
    together = sc.jit(lambda x: [wrap(x.value.astype(dtype)) for dtype in targets])
    for dtype, found in zip(targets, together(sc.asarray(x, device=gpu))):
        assert_equal(np.asarray(found), converted(x, dtype), x)


@pytest.mark.parametrize("half", [float16, bfloat16], ids=str)
def test_every_half_goes_there_and_back(gpu, half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    assert_equal(run("convert", every, dtype=float32, device=gpu), every.astype(np.float32), every)
    assert_equal(run("convert", every.astype(np.float32), dtype=np.dtype(half), device=gpu), every, every)


def assert_within(bound, name, *operands, device):
    found, exact = run(name, *operands, device=device), in_float64(name, *operands)
    assert_none((ulps(found, exact) > bound) & is_normal(exact, *operands), found, exact, *operands)


@pytest.mark.parametrize("name", BOUNDS)
def test_functions_keep_the_bounds_that_they_have_on_the_cpu(gpu, name):
    assert_within(BOUNDS[name], name, *operands_of(name, float32, 50_000), device=gpu)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_beside_a_quarter_turn_lose_no_bits(gpu, name):
    multiples = (np.arange(1, 200_000) * (math.pi / 2)).astype(np.float32)
    closest = np.float32([16367173 * 2.0**72, 10741887 * 2.0**11])
    assert_within(BOUNDS[name], name, np.concatenate([multiples, closest]), device=gpu)


def test_the_compiler_neither_regroups_nor_assumes_away_nan(gpu):
    x = np.float32([1, 0.3, np.nan, np.inf, -0.0])
    functions = [lambda x: (x + 1e8) - 1e8, lambda x: x * 0, lambda x: x + 0, lambda x: x - x, lambda x: x / x]
    functions += [lambda x: x != x, lambda x: x <= x, lambda x: x + -x, lambda x: ~(x < 1), lambda x: x * 3 - x * 3]
    found = sc.jit(lambda x: [function(x) for function in functions])(sc.asarray(x, device=gpu))
    for function, result in zip(functions, found):
        assert_same(np.asarray(result), function(x), x)
