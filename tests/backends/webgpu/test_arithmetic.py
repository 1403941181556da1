"""An adapter whose own arithmetic differs."""

import numpy as np
import pytest

from secant.backends.webgpu import wgsl_scalars
from secant.backends.webgpu.wgsl_scalars import Arithmetic
from secant.base.dtypes import float32
from tests.backends.gpu.test_arithmetic import assert_equal, assert_within, run
from tests.compiler.scalar_kernels import assert_same
from tests.compiler.test_scalar_functions import BOUNDS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def test_rough_division_and_roots_are_corrected(variant, monkeypatch):
    """These are as rough as a GPU's."""
    monkeypatch.setitem(wgsl_scalars.FLOATS, "own_divide", "{0} * 1.0000001f / {1}")
    monkeypatch.setitem(wgsl_scalars.FLOATS, "own_sqrt", "sqrt({0}) * 0.9999998f")
    device = variant(arithmetic=Arithmetic(is_fused=False, is_rounded=False))
    whole = np.arange(1, 3000, dtype=np.float32)
    assert_same(run("divide", whole * whole[::-1], whole, device=device), whole[::-1], whole)
    assert_same(run("sqrt", whole * whole, device=device), whole, whole)
    x, y = np.random.default_rng(0).lognormal(0, 10, (2, 5000)).astype(float32)
    assert_within(0.501, "divide", x, y, device=device)
    assert_within(0.501, "sqrt", x, device=device)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.float32([0, -0.0, 3, -1, 3e38, np.inf, -np.inf, np.nan])] * 2))
    assert_equal(run("divide", x, y, device=device), x / y, x, y)
    assert_equal(run("sqrt", x, device=device), np.sqrt(x), x)


def test_a_fused_adapter_uses_its_own_fma(variant):
    """Small angles come out well even if this adapter's is not fused after all."""
    angles = np.linspace(-0.7, 0.7, 1000, dtype=np.float32)
    assert_within(BOUNDS["tan"], "tan", angles, device=variant(arithmetic=Arithmetic(is_fused=True)))
