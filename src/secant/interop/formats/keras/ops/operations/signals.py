"""Fourier transforms in `keras.ops`, where a complex tensor is the pair of its parts."""

from collections.abc import Callable
from typing import Any

from secant import fft, nn, ops, signal
from secant.base.sizes import ceil_divide, product
from secant.interop.formats.keras.ops.operations.common import operations, tensor
from secant.tensor import Tensor

WINDOWS = {"hann": signal.hann_window, "hamming": signal.hamming_window}


def _parts(z: Tensor) -> list[Tensor]:
    return [ops.real(z), ops.imag(z)]


def _on_pairs(transform: Callable[[Tensor], Tensor]) -> Callable[..., list[Tensor]]:
    return lambda x: _parts(transform(ops.complex(*x)))


def taper(window: Any, length: int, fft_length: int, dtype: Any) -> Tensor:
    """The window, in the middle of a frame. In TensorFlow only one of an even length is periodic."""
    taps = WINDOWS[window](length, length % 2 == 0, dtype=dtype) if isinstance(window, str) else tensor(window, dtype)
    before = (fft_length - length) // 2
    return ops.pad(taps, [(before, fft_length - length - before)])


def stft(
    x: Tensor, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> list[Tensor]:
    if center:
        x = ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    frames = signal.frame(x, fft_length, sequence_stride)
    return _parts(fft.rfft(frames if window is None else frames * taper(window, sequence_length, fft_length, x.dtype)))


def _istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    frames = fft.irfft(ops.complex(*x), n=fft_length)
    if window is not None:  # each tap is divided by the energy of the taps that overlap it
        taps, overlaps = (
            taper(window, sequence_length, fft_length, frames.dtype),
            ceil_divide(fft_length, sequence_stride),
        )
        energy = ops.pad(taps * taps, [(0, overlaps * sequence_stride - fft_length)]).reshape([overlaps, -1]).sum(0)
        frames = frames * (taps / ops.tile(energy, (overlaps,))[:fft_length])
    *batch, count, _ = frames.shape
    total, start = fft_length + sequence_stride * (count - 1), fft_length // 2 if center else 0
    columns = frames.reshape([product(batch), count, fft_length]).mT
    y = nn.fold(columns, [total], [fft_length], stride=[sequence_stride])
    return y.reshape([*batch, total])[..., start : total - start if length is None else start + length]


operations(
    {
        "ops.ExtractSequences": lambda x, sequence_length, sequence_stride: signal.frame(
            x, sequence_length, sequence_stride
        ),
        "ops.FFT": _on_pairs(fft.fft),
        "ops.FFT2": _on_pairs(fft.fft2),
        "ops.IFFT2": _on_pairs(fft.ifft2),
        "ops.IRFFT": lambda x, fft_length=None: fft.irfft(ops.complex(*x), n=fft_length),
        "ops.ISTFT": _istft,
        "ops.RFFT": lambda x, fft_length=None: _parts(fft.rfft(x, n=fft_length)),
        "ops.STFT": stft,
    }
)
