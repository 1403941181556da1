"""Ops that have one right answer: integers, comparisons, IEEE arithmetic and conversions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from secant.base import dtypes
from secant.base.dtypes import ALL, COMPLEX, EXACT, FLOATS, HALVES, INEXACT, INTEGERS, NUMERIC, ORDERED, REAL
from tests.compiler.scalar_kernels import TARGETS, assert_same, random_bits, run, samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def in_order(kinds):
    return sorted(kinds, key=str)


def integer_pow(x, y):
    modulus = 1 << 8 * x.itemsize
    powers = [pow(a, abs(b), modulus) if b >= 0 or abs(a) == 1 else 0 for a, b in zip(x.tolist(), y.tolist())]
    return np.array(powers, np.uint64).astype(x.dtype)


# name -> the dtypes in which it is exact, the number of operands, and the oracle
ORACLES = {
    **{name: (NUMERIC, 2, getattr(np, name)) for name in ("add", "subtract")},
    **{name: (REAL, 2, getattr(np, name)) for name in ("multiply", "remainder", "fmod")},
    "floor_divide": (REAL, 2, lambda x, y: np.where(np.isinf(x) | np.isinf(y), (x / y).astype(x.dtype), x // y)),
    **{name: (REAL, 1, getattr(np, name)) for name in ("abs", "sign")},
    **{name: (FLOATS, 1, getattr(np, name)) for name in ("reciprocal", "sqrt", "floor", "ceil", "trunc", "signbit")},
    **{name: (FLOATS, 2, getattr(np, name)) for name in ("divide", "copysign")},
    **{name: (INEXACT, 1, getattr(np, name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: (COMPLEX, 1, getattr(np, name)) for name in ("real", "imag", "conj")},
    **{name: (ALL, 2, getattr(np, name)) for name in ("equal", "not_equal")},
    **{name: (ORDERED, 2, getattr(np, name)) for name in ("less", "less_equal")},
    **{name: (EXACT, 2, getattr(np, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: (INTEGERS, 2, getattr(np, name)) for name in ("bitwise_left_shift", "bitwise_right_shift")},
    "bitwise_invert": (EXACT, 1, np.invert),
    "negative": (NUMERIC, 1, np.negative),
    "round": (INEXACT, 1, np.rint),
    "pow": (INTEGERS, 2, integer_pow),
    # Between zeros of opposite sign NumPy's own choice depends on the dtype and the machine.
    "maximum": (ORDERED, 2, lambda x, y: np.where(x == y, x, np.maximum(x, y))),
    "minimum": (ORDERED, 2, lambda x, y: np.where(x == y, x, np.minimum(x, y))),
    "nextafter": (FLOATS, 2, lambda x, y: np.where(x == y, y, np.nextafter(x, y))),
    "chain": (FLOATS, 2, lambda x, y: np.where((x == 0) | (y == 0), np.zeros_like(x), x * y)),
    "complex": (FLOATS - HALVES, 2, lambda x, y: np.stack([x, y], 1).view(dtypes.complex_of(x.dtype))[:, 0]),
}


@pytest.mark.parametrize("name", ORACLES)
def test_equals_numpy(name):
    kinds, count, oracle = ORACLES[name]
    for dtype in in_order(kinds):
        operands = samples(dtype, count)
        if dtype in HALVES and name not in ("nextafter", "copysign"):
            expected = oracle(*(x.astype(np.float32) for x in operands))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        else:
            expected = oracle(*operands)
        for target in TARGETS if dtype.itemsize == 4 else ["host"]:
            assert_same(run(name, *operands, target=target), expected, *operands)


@pytest.mark.parametrize("dtype", in_order(INEXACT), ids=str)
def test_moving_a_number_keeps_its_bits(dtype):
    x, y, condition = random_bits(dtype, 5000, 0), random_bits(dtype, 5000, 1), np.arange(5000) % 3 == 0
    assert run("where", condition, x, y).tobytes() == np.where(condition, x, y).tobytes()
    assert run("negative", run("negative", x)).tobytes() == x.tobytes()
    if dtype in FLOATS:
        assert run("copysign", run("abs", x), x).tobytes() == x.tobytes()


def nearest(number, dtype):
    """A Python int or float, rounded once to a float dtype, in exact arithmetic."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    info = ml_dtypes.finfo(dtype)
    exponent = number.bit_length() if isinstance(number, int) else math.frexp(number)[1]
    unit = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    size = round(abs(Fraction(number)) / unit) * unit
    return math.copysign(math.inf if size > float(info.max) else size, number)


def converted(x, dtype):
    if dtype == dtypes.bool_:
        return x != 0
    if dtype in COMPLEX and x.dtype in COMPLEX:
        return x.astype(dtype)
    numbers = (x.real.astype(np.float64) if x.dtype in INEXACT else x).tolist()
    if dtype in INEXACT:
        return np.array([nearest(number, dtypes.real_part(dtype)) for number in numbers]).astype(dtype)
    if x.dtype in EXACT:
        return x.astype(dtype)
    lowest, highest = dtypes.extremes(dtype)
    return np.array([0 if math.isnan(n) else int(min(max(n, lowest), highest)) for n in numbers], dtype)


@pytest.mark.parametrize("source", in_order(ALL), ids=str)
def test_converts_between_any_two_dtypes(source):
    (x,) = samples(source, count=100)
    if source in FLOATS:
        limits = np.array([sign * 2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], source)
        x = np.concatenate([x, limits, np.nextafter(limits, np.zeros_like(limits))])
    for dtype in in_order(ALL):
        assert_same(run("convert", x, dtype=dtype), converted(x, dtype), x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("half", in_order(HALVES), ids=str)
def test_every_half_widens_exactly_and_every_tie_rounds_once(half, target):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    assert_same(run("convert", every, dtype=dtypes.float32, target=target), every.astype(np.float32), every)

    below = every[np.isfinite(every)]
    above = (below.view(np.uint16) + 1).view(half)
    even = np.where(below.view(np.uint16) % 2 == 0, below, above)
    past_the_largest = np.copysign(2.0 ** ml_dtypes.finfo(half).maxexp, below.astype(np.float64))
    middle = (below.astype(np.float64) + np.where(np.isinf(above), past_the_largest, above.astype(np.float64))) / 2
    for tie in (middle, middle.astype(np.float32)):
        for x, expected in (tie, even), (np.nextafter(tie, 0), below), (np.nextafter(tie, tie * np.inf), above):
            assert_same(run("convert", x, dtype=half, target=target), expected, x)


@pytest.mark.parametrize("dtype", [dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64], ids=str)
def test_integers_beside_a_tie_round_once_to_bfloat16(dtype):
    lowest, highest = dtypes.extremes(dtype)
    near = [
        sign * ((tie << n) + off) for tie in (257, 259) for n in range(56) for off in (-1, 0, 1) for sign in (1, -1)
    ]
    x = np.array([number for number in near if lowest <= number <= highest], dtype)
    assert_same(run("convert", x, dtype=dtypes.bfloat16), converted(x, dtypes.bfloat16), x)
