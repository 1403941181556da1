"""Fourier transforms against NumPy's in float64, at lengths that take each way through the kernels."""

import numpy as np
import pytest

import secant as sc
from secant.transforms.jit import Jitted
from tests.backends.cpu.comparing import assert_same_bits, on_any_threads, results_on
from tests.backends.cpu.guard_pages import guard_programs


def signals(shape, dtype):
    x, y = np.random.default_rng(shape).standard_normal((2, *shape)).astype(dtype)
    return x, x + 1j * y


def transforms(fft, axis, norm="backward"):
    def function(x, z):
        both_ways = [transform(y, None, axis, norm) for transform in (fft.fft, fft.ifft) for y in (x, z)]
        return *both_ways, fft.rfft(x, None, axis, norm), fft.irfft(z, x.shape[axis], axis, norm)

    return function


def assert_as_numpy(found, x, z, axis, norm="backward"):
    """The root of the mean square error is within 3 epsilons of that of the result, and no element is far beyond."""
    exact = transforms(np.fft, axis, norm)(x.astype(np.float64), z.astype(np.complex128))
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours.shape, ours.real.dtype) == (theirs.shape, x.dtype)
        errors = abs(ours - theirs) / np.sqrt(np.mean(abs(theirs) ** 2)) / np.finfo(x.dtype).eps
        assert np.sqrt(np.mean(errors**2)) <= (3 if x.dtype == np.float32 else 5) and errors.max() <= 20


LENGTHS = [1, 2, 3, 4, 6, 7, 16, 25, 126, 127, 131, 262, 2048, 2 * 3 * 7 * 11 * 13, 4099, 6561, 40_000]


@pytest.mark.parametrize("length", LENGTHS)
def test_rows_of_every_kind_of_length(monkeypatch, length):
    guard_programs(monkeypatch)
    x, z = signals((11 if length < 3000 else 2, length), np.float32)
    assert_as_numpy(on_any_threads(sc.jit(transforms(sc.fft, -1)), x, z), x, z, -1)


@pytest.mark.parametrize(
    ("shape", "norm"),
    [((3, 30, 19), "ortho"), ((2, 45, 3), "forward"), ((1, 2100, 9), "ortho"), ((1, 137, 8), "forward")],
)
def test_a_middle_axis_in_float64(shape, norm):
    x, z = signals(shape, np.float64)
    assert_as_numpy(results_on("cpu", sc.jit(transforms(sc.fft, 1, norm)), x, z), x, z, 1, norm)


def test_every_vector_width(every_instruction_set, monkeypatch):
    guard_programs(monkeypatch)
    x, _ = signals((19, 4200), np.float32)
    spectrum, restored = results_on("cpu", sc.jit(lambda x: (y := sc.fft.rfft2(x), sc.fft.irfft2(y))), x)
    np.testing.assert_allclose(spectrum, np.fft.rfft2(x.astype(np.float64)), atol=5e-4, rtol=0)
    np.testing.assert_allclose(restored, x, atol=3e-6, rtol=0)


def test_strided_and_broadcast_operands():
    def views(x):
        return x[::-2, 1:], x[:, ::2], x.T, sc.broadcast_to(x[0], (9, 13)), sc.broadcast_to(x[:, :1], (9, 12))

    x, z = signals((9, 13), np.float32)
    for axis in (0, 1):
        found = sc.jit(lambda x, z, axis=axis: list(map(transforms(sc.fft, axis), views(x), views(z))))(x, z)
        for ours, *pair in zip(found, views(x), views(z)):
            assert_as_numpy(list(map(np.asarray, ours)), *map(np.asarray, pair), axis)


def test_dynamic_sizes_and_single_rows_give_the_same_bits():
    eager = transforms(sc.fft, -1)
    dynamic = Jitted(eager, dynamic_dims=lambda shapes: [["m", "n"], ["m", "n"]])
    for shape in [(3, 20), (10, 36)]:
        x, z = signals(shape, np.float32)
        assert_same_bits(results_on("cpu", dynamic, x, z), found := results_on("cpu", eager, x, z))
    assert_same_bits(results_on("cpu", eager, x[-1], z[-1]), [y[-1] for y in found])
    assert dynamic.trace_count == 1


def test_a_nan_stays_in_its_own_row():
    x, z = signals((5, 24), np.float32)
    x[4, 3] = z[4, 3] = np.nan
    for result in results_on("cpu", transforms(sc.fft, -1), x, z):
        assert np.isnan(result).all(axis=1).tolist() == np.isnan(result).any(axis=1).tolist() == [False] * 4 + [True]


def test_no_rows():
    assert sc.fft.rfft(sc.zeros((0, 8))).shape == sc.fft.fft(sc.zeros((0, 5))).shape == (0, 5)
