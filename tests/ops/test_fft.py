"""Fourier transforms at every parity of length and every norm, and with bad arguments."""

import numpy as np
import pytest

import secant as sc
from secant.fft import fft, fftfreq, fftn, irfft, rfft, rfftn
from tests.ops.checks import assert_close

rng = np.random.default_rng(0)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_values_and_transposes_at_every_length(name, norm):
    x = rng.normal(size=(4, 2)) + (0 if name in ("rfft", "ihfft") else 1j * rng.normal(size=(4, 2)))
    for n in (None, *range(1, 9)):
        y, pull = sc.vjp(lambda x, n=n: getattr(sc.fft, name)(x, n, 0, norm), sc.asarray(x, device="reference"))
        assert_close(y, getattr(np.fft, name)(x, n, 0, norm), 1e-14)
        weights = rng.normal(size=y.shape) + (1j * rng.normal(size=y.shape) if y.dtype.kind == "c" else 0)
        assert_close(np.sum(np.asarray(pull(weights)[0]) * x).real, np.sum(weights * np.asarray(y)).real, 1e-13)


@pytest.mark.parametrize(
    ("dtype", "expected"), [(sc.int32, sc.complex64), (sc.bfloat16, sc.complex64), (sc.float64, sc.complex128)]
)
def test_the_precision_of_a_spectrum(dtype, expected):
    assert fft(sc.ones(4, dtype)).dtype == rfft(sc.ones(4, dtype)).dtype == expected


def test_a_size_of_minus_one_keeps_the_axis():
    assert fftn(sc.ones((2, 3, 4)), s=(-1, 5)).shape == (2, 3, 5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fft([1, 2], n=0), sc.ArgumentError, "fft.fft: n must be 1 or more"),
        (lambda: fft([1, 2], n=2**60), sc.OutOfMemoryError, "too large"),
        (lambda: fft([]), sc.ShapeError, "empty"),
        (lambda: fft(1.0), sc.AxisError, "axis"),
        (lambda: fft([1, 2], norm="none"), sc.ArgumentError, "norm"),
        (lambda: rfft([1j]), sc.DTypeError, "complex64"),
        (lambda: irfft([1j]), sc.ShapeError, "length"),
        (lambda: rfftn([1.0], axes=()), sc.ArgumentError, "one axis or more"),
        (lambda: fftn([[1]], s=(1, 1), axes=(0,)), sc.ArgumentError, "one size for each axis"),
        (lambda: fftfreq(3, dtype=sc.int32), sc.DTypeError, "dtype"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
