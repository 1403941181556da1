"""What the tests of the scalar program share: a kernel that maps one primitive over arrays, samples and oracles."""

import ctypes
import functools
import itertools
import math

import ml_dtypes
import numpy as np

from secant.backends.cpu.runtime.linker import Library
from secant.backends.llvm import scalar_renderer
from secant.backends.llvm.builder import Module
from secant.backends.llvm.targets import runnable_targets
from secant.base.dtypes import COMPLEX, INTEGERS, bool_, real_part

# The host covers the widest set that it can run.
TARGETS = ["host", *list(runnable_targets())[2:]]


def add_map(module, symbol, name, dtypes, lanes, **params):
    """Add the function symbol(count, out, *operands), and give the dtype of `out`."""
    fn = module.function(symbol, ["i64", "ptr", *["ptr"] * len(dtypes)])
    count, out, *operands = fn.parameters
    with fn.loop(0, count, lanes) as i:
        result = scalar_renderer.apply(
            name, [(x.to(dtype) + i).load(lanes) for x, dtype in zip(operands, dtypes)], **params
        )
        (out.to(result.dtype) + i).store(result)
    return result.dtype


@functools.cache
def _compiled(name, dtypes, target, lanes, replacements, **params):
    module = Module(runnable_targets()[target])
    return add_map(module, "map", name, dtypes, lanes, **params), Library(module, ["map"])


def run(name, *arrays, target="host", lanes=4, **params):
    dtypes = tuple(array.dtype for array in arrays)
    dtype, library = _compiled(name, dtypes, target, lanes, tuple(scalar_renderer.REPLACEMENTS), **params)
    count = len(arrays[0])
    padded = [np.concatenate([array, np.zeros(-count % lanes, array.dtype)]) for array in arrays]
    out = np.empty(len(padded[0]), dtype)
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + len(arrays)))(library.addresses["map"])
    kernel(len(out), *(array.ctypes.data for array in (out, *padded)))
    return out[:count]


def random_bits(dtype, count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def edges(dtype):
    if dtype == bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = [*range(-3, 4), 7, -7, info.bits - 1, info.bits, info.bits + 1, info.min, info.min + 1, info.max]
        return np.array([number for number in numbers if info.min <= number <= info.max], dtype)
    if dtype in COMPLEX:
        parts = [0.0, 0.5, 1.0, 2.0, math.inf, math.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts + [-x for x in parts], repeat=2)], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100, info.smallest_subnormal, info.smallest_normal, info.max, math.inf]
    return np.array([*map(float, sizes), *(-float(size) for size in sizes), math.nan], dtype)


def samples(dtype, operands=1, count=4000):
    """Every combination of edge values, then random bits, then numbers of ordinary size."""
    rng = np.random.default_rng(1)
    grids = np.meshgrid(*[edges(dtype)] * operands)
    if dtype == bool_:
        return [grid.ravel() for grid in grids]

    def ordinary():
        if dtype in INTEGERS:
            return rng.integers(-70, 70, count).astype(dtype)
        size = count * (2 if dtype in COMPLEX else 1)
        return (rng.normal(size=size) * 10 ** rng.uniform(-2, 1.5, size)).astype(real_part(dtype)).view(dtype)

    return [np.concatenate([grid.ravel(), random_bits(dtype, count, i), ordinary()]) for i, grid in enumerate(grids)]


ORACLES = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "pow": np.float_power,
}


def in_float64(name, *operands):
    with np.errstate(all="ignore"):
        return (ORACLES.get(name) or getattr(np, name))(*(x.astype(np.float64) for x in operands))


def ulps(found, exact):
    """The error in units of the last place of found's dtype. A wrong NaN, infinity or sign of zero is infinite."""
    info = ml_dtypes.finfo(found.dtype)
    with np.errstate(all="ignore"):
        rounded, found = exact.astype(found.dtype).astype(np.float64), found.astype(np.float64)
        unit = np.ldexp(float(info.eps), np.frexp(np.maximum(abs(exact), float(info.smallest_normal)))[1] - 1)
        error = np.nan_to_num(abs(found - exact) / unit, nan=np.inf, posinf=np.inf)
    error[(np.isinf(rounded) & (found == rounded)) | (np.isnan(found) & np.isnan(exact))] = 0
    error[(found == 0) & (rounded == 0) & (np.signbit(found) != np.signbit(rounded))] = np.inf
    return error


def assert_none(is_wrong, found, expected, *operands):
    cases = [([x[i] for x in operands], found[i], expected[i]) for i in np.flatnonzero(is_wrong)[:6]]
    assert not cases, f"{is_wrong.sum()} wrong, such as (operands, found, expected): {cases}"


def assert_same(found, expected, *operands):
    """Equal, with zeros of the same sign. Any NaN matches any other."""
    assert found.dtype == expected.dtype
    a, b = (np.ascontiguousarray(x).view(real_part(x.dtype)) for x in (found, expected))
    with np.errstate(invalid="ignore"):
        is_same = (a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")) | ((a != a) & (b != b))
    assert_none(~is_same.reshape(len(found), -1).all(axis=1), found, expected, *operands)
