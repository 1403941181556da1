"""Spectrograms on the mel scale, which speech and sound models take."""

from typing import Any

import numpy as np

from secant import ops
from secant.base.config import config
from secant.base.errors import ArgumentError
from secant.ops._support.arguments import as_choice, as_flag, as_int, dtype_or, plain, possible
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.signal.spectra import stft
from secant.tensor import Tensor

__all__ = ["log_mel_spectrogram", "mel_filters"]

KNEE, MELS_TO_KNEE = 1000, 15  # Slaney's scale is linear up to this many hertz, and logarithmic above
LOG_STEP = np.log(6.4) / 27


def _corners(low: float, high: float, count: int, scale: str) -> np.ndarray:
    """Frequencies that are evenly spaced in mels."""
    ends = np.array([low, high], float)
    if scale == "htk":
        first, last = np.log1p(ends / 700)
        return 700 * np.expm1(np.linspace(first, last, count))
    above = MELS_TO_KNEE + np.log(np.maximum(ends, KNEE) / KNEE) / LOG_STEP
    first, last = np.where(ends < KNEE, ends / KNEE * MELS_TO_KNEE, above)
    mels = np.linspace(first, last, count)
    return KNEE * np.where(mels < MELS_TO_KNEE, mels / MELS_TO_KNEE, np.exp((mels - MELS_TO_KNEE) * LOG_STEP))


@op(namespace="signal")
def mel_filters(
    sample_rate: float,
    fft_length: int,
    num_mels: int,
    /,
    *,
    low: float = 0,
    high: float | None = None,
    scale: str = "slaney",
    normalize: bool | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Triangular filters from `low` to `high` hertz, as a matrix (fft_length // 2 + 1, num_mels).

    The scale "slaney" is that of librosa and Whisper, and "htk" that of torchaudio. With `normalize`, which is the
    default for "slaney", each triangle has an area of 1, and otherwise a height of 1.

    >>> sc.signal.mel_filters(16000, 400, 80).shape
    (201, 80)
    """
    rate, low, scale = plain(sample_rate), plain(low), as_choice(scale, "scale", ("slaney", "htk"))
    high = rate / 2 if high is None else plain(high)
    if not 0 <= low < high <= rate / 2:
        raise ArgumentError(f"low {low} and high {high} must rise from 0 to at most half of the sample rate {rate}.")
    points, count = as_int(fft_length, "fft_length", 1), as_int(num_mels, "num_mels", 1)
    possible((points, count))
    corners, bins = _corners(low, high, count + 2, scale), np.fft.rfftfreq(points, 1 / rate)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    filters = np.maximum(0, np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)))
    if scale == "slaney" if normalize is None else as_flag(normalize, "normalize"):
        filters *= 2 / (right - left)
    return ops.asarray(filters, dtype=dtype_or(dtype, config.default_float), device=device)


@op(namespace="signal")
def log_mel_spectrogram(
    x: TensorLike,
    /,
    sample_rate: float,
    frame_length: int = 400,
    frame_step: int = 160,
    num_mels: int = 80,
    *,
    fft_length: int | None = None,
    window: TensorLike = None,
    center: bool = True,
    power: float = 2,
    floor: float = 1e-10,
    **filters: Any,
) -> Tensor:
    """The natural logarithm of the energy in each mel band of each frame, as (…, frames, num_mels).

    `fft_length` is by default the frame's. The magnitudes of `stft` are raised to `power`, and an energy counts as at
    least `floor`. Other keywords go to `mel_filters`. The defaults are Whisper's.

    >>> sc.signal.log_mel_spectrogram(sc.zeros(16000), 16000).shape
    (101, 80)
    """
    points = frame_length if fft_length is None else fft_length
    spectra = stft(x, frame_length, frame_step, points, window, center=center)
    energy = spectra.real**2 + spectra.imag**2 if plain(power) == 2 else abs(spectra) ** power
    bands = mel_filters(sample_rate, points, num_mels, dtype=energy.dtype, device=energy.device, **filters)
    return ops.log(ops.maximum(energy @ bands, floor))
