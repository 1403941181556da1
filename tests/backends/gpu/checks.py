"""Random operands, and a comparison with the reference back end in float64."""

import numpy as np

import secant as sc
from tests.ops.checks import as_list, assert_close, assert_exact, is_inexact, widest

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def integers(high, *shape):
    return RNG.integers(-high, high, shape)


def check(function, *arrays, device="webgpu", tolerance=3e-6):
    """It also checks that no work but the check of indices went to the CPU."""
    with sc.profile() as profile:
        found = sc.jit(function)(*(sc.asarray(x, device=device) for x in arrays))
    assert {kernel.name for kernel in profile.kernels if kernel.where == "cpu"} <= {"checked"}
    expected = function(*(sc.asarray(widest(x), device="reference") for x in arrays))
    for actual, wanted in zip(as_list(found), map(np.asarray, as_list(expected)), strict=True):
        assert_close(actual, wanted, tolerance) if is_inexact(wanted) else assert_exact(actual, wanted)


def with_gradients(function, count=2):
    def both(*arguments):
        y, pull = sc.vjp(lambda *xs: function(*xs, *arguments[count:]), *arguments[:count])
        return y, *pull(y)

    return both


def on_gpu(array, device="webgpu"):
    """A tensor that is on the device alone, with nothing left to submit."""
    tensor = sc.asarray(np.stack([array, array]), device=device)
    tensor = sc.sum(tensor * 0.5, axis=0).astype(array.dtype)
    sc.synchronize(device)
    return tensor
