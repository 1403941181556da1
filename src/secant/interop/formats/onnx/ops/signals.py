"""Fourier transforms, windows and the mel scale. A last axis of two holds a real and an imaginary part."""

import math

import numpy as np

from secant import fft, ops, signal
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints
from secant.interop.common.checks import axis_of, only
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Flag, Integers, Numbers
from secant.tensor import Tensor


def _joined(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"the last axis of a signal must have 1 or 2 elements, but its shape is {hints(x.shape)}.")
    wide = ops.astype(x, dtypes.promote(x.dtype, dtypes.float32))
    return wide[..., 0] if x.shape[-1] == 1 else ops.complex(wide[..., 0], wide[..., 1])


def _parts(y: Tensor, like: Tensor) -> Tensor:
    return ops.astype(ops.stack([ops.real(y), ops.imag(y)] if y.dtype in dtypes.COMPLEX else [y], axis=-1), like.dtype)


@onnx_op("DFT", since=17)
def dft_by_attribute(
    x: Tensor, length: Integers | None = None, *, axis: int = 1, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    return dft(x, length, [axis], inverse=inverse, onesided=onesided)


@onnx_op("DFT", since=20)
def dft(
    x: Tensor, length: Integers | None = None, axis: Integers | None = None, *, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    transform = [[fft.fft, fft.rfft], [fft.ifft, fft.irfft]][inverse][onesided]
    along = axis_of(only(axis, "axis") if axis else -2, x.ndim)
    return _parts(transform(_joined(x), only(length, "dft_length") if length else None, along), x)


@onnx_op("STFT", since=17)
def stft(
    x: Tensor, step: Integers, window: Tensor | None = None, length: Integers | None = None, *, onesided: Flag = 1
) -> Tensor:
    samples = x if x.ndim == 2 else _joined(x)
    size = only(length, "frame_length") if length else int(x.shape[1] if window is None else window.shape[0])
    # Vocoders divide one part of a bin by the other, and in float32 both may cancel to exactly 0.
    samples = ops.astype(samples, dtypes.promote(samples.dtype, dtypes.float64))
    frames = signal.frame(samples, size, only(step, "frame_step"))
    bins = (fft.rfft if onesided else fft.fft)(frames if window is None else frames * window)
    return _with_phase_of_pi(_parts(bins, x))


def _with_phase_of_pi(bins: Tensor) -> Tensor:
    """A negative real bin gets the least positive imaginary part, so that its phase is +pi, as in PyTorch.

    ONNX has no atan2. What exporters write for it takes an imaginary part of 0 for a negative one, and gives -pi.
    """
    least = 2.0**-24 if bins.dtype == dtypes.float16 else ops.finfo(bins.dtype).smallest_normal
    is_negative_real = (bins[..., :1] < 0) & (bins == 0) & ~ops.signbit(bins)
    return ops.where(is_negative_real, bins + float(least), bins)


def _cosine_window(size: list[int], periodic: int, code: int, *weights: float) -> Tensor:
    count = int(only(size, "size"))
    angles = np.arange(count) * (2 * math.pi / max(count if periodic else count - 1, 1))
    return ops.astype(sum(weight * np.cos(order * angles) for order, weight in enumerate(weights)), dtype_of(code))


@onnx_op("HannWindow", since=17)
def hann_window(size: Integers, *, output_datatype: int = FLOAT, periodic: Flag = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@onnx_op("HammingWindow", since=17)
def exact_hamming_window(size: Integers, *, output_datatype: int = FLOAT, periodic: Flag = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 25 / 46, -21 / 46)


@onnx_op("HammingWindow", since=29)
def hamming_window(
    size: Integers, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = FLOAT, periodic: Flag = 1
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@onnx_op("BlackmanWindow", since=17)
def blackman_window(size: Integers, *, output_datatype: int = FLOAT, periodic: Flag = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Integers, length: Integers, rate: Integers, low: Numbers, high: Numbers, *, output_datatype: int = FLOAT
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to bins."""
    count, size, per_second = (int(only(number, "each input")) for number in (bands, length, rate))
    if min(count, size, per_second) < 1:
        raise ModelError("num_mel_bins, dft_length and sample_rate must be positive.")
    first, last = (math.log1p(only(edge, "each edge") / 700) for edge in (low, high))
    corners = (size + 1) * 700 * np.expm1(np.linspace(first, last, count + 2, endpoint=False)) // per_second
    left, centre, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(size // 2 + 1)[:, None]
    drop = np.where(
        bins < centre, (centre - bins) / np.maximum(centre - left, 1), (bins - centre) / np.maximum(right - centre, 1)
    )
    return ops.astype(np.maximum(1 - drop, 0), dtype_of(output_datatype))
