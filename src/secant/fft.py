"""Discrete Fourier transforms: the Array API's `fft` extension, and NumPy's two-dimensional forms."""

from secant.ops.fft import *  # noqa: F403
from secant.ops.fft import __all__ as __all__
