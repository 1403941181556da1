"""Interpolation against the reference."""

import numpy as np
import pytest

import secant as sc
from tests.backends.cpu.comparing import on_any_threads, results_on
from tests.backends.cpu.guard_pages import guard_programs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 41, 67, 1), (1, 23, 37, 3), (2, 9, 11, 37), (0, 5, 5, 3)])
def test_each_number_of_taps_and_channels(monkeypatch, shape, dtype):
    def function(x):
        flipped = sc.nn.interpolate(x[:, ::-1], scale_factor=1.5, mode="bicubic")
        return sc.image.resize(x, (101, 131)), sc.image.resize(x, (4, 3), antialias=True), flipped

    guard_programs(monkeypatch)
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    x.flat[5:6] = np.nan
    for ours, theirs in zip(on_any_threads(sc.jit(function), x), results_on("reference", function, x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=4 * np.finfo(dtype).eps, rtol=0)
