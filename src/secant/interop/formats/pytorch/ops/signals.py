"""Fourier transforms and windows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from secant import fft, ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.sizes import Size
from secant.interop.formats.pytorch.ops.common import aten
from secant.interop.formats.pytorch.ops.shapes import as_pairs, pad, unfold
from secant.tensor import Tensor

# The `normalization` of the low-level ops divides by 1, by the root of n, or by n.
FORWARD_NORMS = ("backward", "ortho", "forward")
INVERSE_NORMS = FORWARD_NORMS[::-1]


def _along_one(
    function: Callable[..., Tensor], x: Tensor, n: Any = None, dim: int = -1, norm: str | None = None
) -> Any:
    return function(x, n, dim, norm or "backward")


def _along_many(function: Callable[..., Tensor], x: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
    return function(x, s, norm=norm or "backward", **({} if dim is None else {"axes": dim}))


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    aten(f"fft_{_name}")(functools.partial(_along_one, getattr(fft, _name)))
for _name in (f"{kind}{rank}" for kind in ("fft", "ifft", "rfft", "irfft") for rank in "2n"):
    aten(f"fft_{_name}")(functools.partial(_along_many, getattr(fft, _name)))
aten("fft_fftshift")(lambda x, dim=None: fft.fftshift(x, dim))
aten("fft_ifftshift")(lambda x, dim=None: fft.ifftshift(x, dim))
aten("fft_fftfreq")(lambda n, d=1.0, dtype=None: fft.fftfreq(n, d, dtype=dtype))
aten("fft_rfftfreq")(lambda n, d=1.0, dtype=None: fft.rfftfreq(n, d, dtype=dtype))


@aten("_fft_r2c")
def real_to_complex(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(x, None, dim, FORWARD_NORMS[normalization])


@aten("_fft_c2r")
def complex_to_real(x: Tensor, dim: Sequence[int], normalization: int, last_dim_size: Size) -> Tensor:
    sizes: Any = [*(x.shape[one] for one in dim[:-1]), last_dim_size]
    return fft.irfftn(x, sizes, dim, INVERSE_NORMS[normalization])


@aten("_fft_c2c")
def complex_to_complex(x: Tensor, dim: Sequence[int], normalization: int, forward: bool) -> Tensor:
    transform, norms = (fft.fftn, FORWARD_NORMS) if forward else (fft.ifftn, INVERSE_NORMS)
    return transform(x, None, dim, norms[normalization])


@aten("hamming_window")
def hamming_window(
    window_length: Size, dtype: DType, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Any:
    if window_length == 1:
        return ops.ones(1, dtype)
    turns = ops.arange(window_length, dtype=dtypes.float64) / (window_length - (not periodic))
    return alpha - beta * ops.cos(2 * math.pi * turns)


@aten("hann_window")
def hann_window(window_length: Size, dtype: DType, periodic: bool = True) -> Tensor:
    return hamming_window(window_length, dtype, periodic, 0.5, 0.5)


@aten("stft")
def short_time_transform(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: None = None,
) -> Tensor:
    """`torch.stft` has padded x already, if it centres the frames."""
    window = ops.ones(win_length or n_fft, x.dtype) if window is None else window
    spare = n_fft - window.shape[0]
    frames = unfold(x, -1, n_fft, hop_length or n_fft // 4) * pad(window, [spare // 2, spare - spare // 2])
    is_complex = frames.dtype in dtypes.COMPLEX
    transform = fft.fft if is_complex or onesided is False else fft.rfft
    spectra = transform(frames, norm=FORWARD_NORMS[normalized]).mT
    return spectra if (is_complex if return_complex is None else return_complex) else as_pairs(spectra)
