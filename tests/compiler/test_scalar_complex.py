"""Complex functions: their errors against mpmath, and their special values and branch cuts against NumPy."""

import mpmath
import numpy as np
import pytest

from secant.base.dtypes import complex64, complex128, real_part
from tests.compiler.scalar_kernels import assert_none, assert_same, edges, run, samples

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [complex64, complex128], ids=str),
]

CIRCULAR = ["sin", "cos", "tan", "asin", "acos", "atan"]
IN_C99 = ["sqrt", "exp", "log", *CIRCULAR, *(name + "h" for name in CIRCULAR)]
ORACLES = {name: getattr(mpmath, name) for name in [*IN_C99, "expm1", "log1p", "log10", "sign"]} | {
    "log2": lambda z: mpmath.log(z, 2),
    "reciprocal": lambda z: 1 / z,
    "rsqrt": lambda z: 1 / mpmath.sqrt(z),
    "abs": abs,
}


def assert_close(found, exact, epsilons, *operands):
    """Within so many epsilons of the larger part, wherever the result is finite."""
    info = np.finfo(found.dtype)
    size = np.maximum(np.maximum(abs(exact.real), abs(exact.imag)), info.smallest_normal)
    is_close = abs(found - exact) <= epsilons * float(info.eps) * size
    assert_none(~is_close & (size < info.max), found, exact, *operands)


def by_mpmath(function, *operands):
    with mpmath.workprec(200):
        return np.array([complex(function(*map(mpmath.mpc, row))) for row in zip(*(x.tolist() for x in operands))])


def scattered(dtype, count, lowest, highest, seed=0):
    """Numbers whose parts have independent sizes, between these powers of ten."""
    rng = np.random.default_rng(seed)
    parts = rng.choice([-1, 1], 2 * count) * 10 ** rng.uniform(lowest, highest, 2 * count)
    return parts.astype(real_part(dtype)).view(dtype)


@pytest.mark.parametrize("name", ORACLES)
def test_is_within_a_few_epsilons(name, dtype):
    beside_branch_points = scattered(dtype, 60, -6, -1) + np.resize([1, -1, 1j, -1j], 60).astype(dtype)
    z = np.concatenate([scattered(dtype, 150, -1, 1), scattered(dtype, 90, -12, 2), beside_branch_points])
    assert_close(run(name, z), by_mpmath(ORACLES[name], z), 5, z)


@pytest.mark.parametrize("name", [*IN_C99, "abs"])
def test_neither_overflows_nor_underflows_needlessly(name, dtype):
    limit = np.log(np.finfo(dtype).max)
    brink = (limit + np.linspace(-1, 1.5, 50) + 1j * np.linspace(0.1, 3, 50)).astype(dtype)
    z = np.concatenate([*samples(dtype), brink, 1j * brink])
    z = z[np.isfinite(z)]
    assert_close(run(name, z), getattr(np, name)(z.astype(np.complex128)), 8, z)


@pytest.mark.parametrize("name", IN_C99)
def test_special_values_and_branch_cuts_follow_c99(name, dtype):
    z = edges(dtype)
    found, expected = run(name, z), getattr(np, name)(z)
    if name == "acosh":  # C17 gives this case an angle, which older versions of NumPy lack
        expected[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    # Where an operand has a NaN, or an infinite angle, C99 leaves the signs of zeros and infinities open.
    is_angle = {"exp": z.imag, "sinh": z.imag, "cosh": z.imag, "tanh": z.imag, "sin": z.real, "cos": z.real}
    is_open = np.isnan(z) | np.isinf(is_angle.get(name, z.real if name == "tan" else 0))
    for a, b in (found.real, expected.real), (found.imag, expected.imag):
        is_right = np.isclose(abs(a), abs(b), rtol=1e-6, atol=0, equal_nan=True)
        is_right &= (np.signbit(a) == np.signbit(b)) | is_open | np.isnan(b)
        assert_none(~is_right, found, expected, z)


def test_products_and_quotients_hold_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    reach = np.log10(info.smallest_subnormal) + 1, np.log10(info.max) - 0.001
    z, w = (
        np.concatenate([scattered(dtype, 200, *sizes, seed) for sizes in (reach, (-2, 2), (reach[1] - 1, reach[1]))])
        for seed in (0, 1)
    )
    assert_close(run("divide", z, w), by_mpmath(lambda z, w: z / w, z, w), 4, z, w)
    for name in ("multiply", "chain"):
        assert_close(run(name, z, w), by_mpmath(lambda z, w: z * w, z, w), 2, z, w)


def test_zero_is_special(dtype):
    z = edges(dtype)
    zero = np.zeros_like(z)
    assert_same(run("divide", z, zero), z / zero, z)
    assert_same(run("chain", z, zero), zero, z)
    assert_same(run("pow", z, zero), zero + 1, z)
    assert_same(run("sign", zero), zero, z)
    exponents = np.array([2, 0.5, 1 + 1j, -1, 1j], dtype)
    assert_same(run("pow", zero[:5], exponents), np.array([0, 0, 0, *[complex(np.nan, np.nan)] * 2], dtype), exponents)


def test_pow_is_close_and_small_whole_powers_are_exact(dtype):
    z, w = scattered(dtype, 200, -1, 1), scattered(dtype, 200, -2, 0, seed=1)
    w[::2] = np.arange(100) % 11 - 5
    assert_close(run("pow", z, w), by_mpmath(mpmath.power, z, w), 10, z, w)
    assert run("pow", np.array([1j, 1 + 2j, 2j], dtype), np.array([2, 3, -2], dtype)).tolist() == [-1, -11 - 2j, -0.25]
