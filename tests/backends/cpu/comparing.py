"""Running a function on the CPU's kernels and on the reference back end, with inputs that are hard for both."""

import numpy as np

import secant as sc
from secant.base.trees import flatten
from tests.backends.cpu.guard_pages import guarded_tensor


def awkward(shape, dtype, seed=0):
    """Many ties, the ends of the dtype's range, and for floats both zeros, both infinities and NaNs of both signs."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x, special = rng.integers(limits.min, limits.max, shape, dtype), [limits.min, limits.max, 0, 1, 1]
    else:
        x, special = rng.standard_normal(shape).astype(dtype), [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, 1]
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(special, dtype), shape), x)


def results_on(device, function, *arrays):
    return [np.asarray(x) for x in flatten(function(*(guarded_tensor(x, device) for x in arrays)))[0]]


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_array_equal(*(x.reshape(-1).view(np.uint8) for x in (ours, theirs)))


def assert_as_reference(function, *arrays):
    assert_same_bits(results_on("cpu", function, *arrays), results_on("reference", function, *arrays))


def on_any_threads(function, *arrays):
    """The CPU's results, which must not depend on the number of threads."""
    found, before = [], sc.config.num_threads
    try:
        for sc.config.num_threads in (1, 3):
            found.append(results_on("cpu", function, *arrays))
    finally:
        sc.config.num_threads = before
    assert_same_bits(*found)
    return found[0]
