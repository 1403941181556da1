"""The Fourier transforms in NumPy."""

import numpy as np

from secant.core.registry import kernels

kernels["reference", "fft"] = lambda x, axis, norm: np.fft.fft(x, axis=axis, norm=norm)
kernels["reference", "ifft"] = lambda x, axis, norm: np.fft.ifft(x, axis=axis, norm=norm)
kernels["reference", "rfft"] = lambda x, axis, norm, bins: np.fft.rfft(x, axis=axis, norm=norm)
kernels["reference", "irfft"] = lambda x, axis, norm, length: np.fft.irfft(x, length, axis=axis, norm=norm)
