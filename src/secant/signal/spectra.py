"""Frames, windows, and the short-time Fourier transform with its inverse."""

import math
from typing import Any

from secant import fft, ops
from secant.base.config import config
from secant.base.dtypes import FLOATS, float64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import (
    Size,
    ceil_divide,
    hints,
    is_one,
    larger,
    may_specialise,
    must_equal,
    must_reach,
    product,
    same,
    settled,
)
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_device, as_flag, as_int, as_shape, as_size, dtype_or, number_as, possible
from secant.ops._support.borders import padded
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import filled, positions, size_value
from secant.primitives.convolution import overlap_add, windows
from secant.primitives.elementwise import cos, select
from secant.primitives.movement import slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["frame", "hamming_window", "hann_window", "istft", "stft"]


@op(namespace="signal")
def frame(x: TensorLike, /, frame_length: int, frame_step: int, pad_end: bool = False, pad_value: Any = 0) -> Tensor:
    """The last axis cut into (frames, frame_length), with a frame every `frame_step` elements.

    Frames that run past the end are dropped, or with `pad_end` filled up with `pad_value`.

    >>> sc.signal.frame([1, 2, 3, 4, 5], 3, 2)
    Tensor([[1, 2, 3],
            [3, 4, 5]], dtype=int64)
    """
    value, length, step = value_of(x, "x"), as_int(frame_length, "frame_length", 1), as_int(frame_step, "frame_step", 1)
    if not value.ndim:
        raise ShapeError("x must have an axis along which the signal lies, but is a single number.")
    *batch, size = value.shape
    filler, pads = number_as(pad_value, "pad_value", value.dtype), as_flag(pad_end, "pad_end")
    count = settled(ceil_divide(size, step) if pads else larger((size - length) // step + 1, 0))
    shape = possible((*batch, count, length))
    if may_specialise(count) and count == 0:
        return wrap(slice_axis(filled((*batch, 1, length), 0, value.dtype, value.device), len(batch), 0, 0))
    lines = reshape_to(value, (product(batch), size, 1))
    lines = padded(lines, ((0, 0), (0, length - 1 if pads else larger(length - size, 0)), (0, 0)), filler)
    stride = lines.shape[1] if is_one(count) and step > 2**31 else step  # no offset may overflow
    found = windows(lines, window=(length,), strides=(int(stride),), dilations=(1,))
    return wrap(reshape_to(found if same(found.shape[1], count) else slice_axis(found, 1, 0, count), shape))


@op(namespace="signal")
def hann_window(length: int, /, periodic: bool = True, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """A raised cosine that starts at 0. A periodic one, for spectra, is a symmetric one without its last element.

    >>> sc.signal.hann_window(4)
    Tensor([0. , 0.5, 1. , 0.5], dtype=float32)
    """
    return _raised_cosine(length, 0.5, periodic, dtype, device)


@op(namespace="signal")
def hamming_window(length: int, /, periodic: bool = True, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """Like `hann_window`, but it starts at 0.08, which cancels the nearest side lobe.

    >>> sc.signal.hamming_window(3, periodic=False)
    Tensor([0.08, 1.  , 0.08], dtype=float32)
    """
    return _raised_cosine(length, 0.54, periodic, dtype, device)


def _raised_cosine(length: Size, mean: float, periodic: bool, dtype: Any, device: str | None) -> Tensor:
    shape, dtype = as_shape(as_size(length, "length", 0)), dtype_or(dtype, config.default_float)
    if dtype not in FLOATS:
        raise DTypeError(f"dtype must be a float, not {dtype}.")
    period = shape[0] - (not as_flag(periodic, "periodic"))
    turns = positions(shape, 0, as_device(device)).astype(float64) / size_value(period, float64)
    return wrap(select(size_value(shape[0]).equals(1), 1, mean - (1 - mean) * cos(2 * math.pi * turns)).astype(dtype))


@op(namespace="signal")
def stft(
    x: TensorLike,
    /,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window: TensorLike = None,
    pad_end: bool = False,
    *,
    center: bool = False,
) -> Tensor:
    """The spectrum of each windowed `frame` of a real signal, as (…, frames, fft_length // 2 + 1).

    By default `fft_length` is the first power of two that holds a frame, and the window is a periodic Hann window.
    With `center` the signal is mirrored by half a frame at both ends, so that the first frame is centred on its start.

    >>> sc.signal.stft(sc.ones(1000), 200, 100).shape
    (9, 129)
    """
    value, length = widened(*promoted({"x": x}, FLOATS)), as_int(frame_length, "frame_length", 1)
    if as_flag(center, "center") and value.ndim:
        value = ops.pad(value, [(0, 0)] * (value.ndim - 1) + [(length // 2,) * 2], "reflect").value
    frames = frame(value, length, frame_step, pad_end).value
    return fft.rfft(frames * _window(window, length, value), n=_points(fft_length, length))


def _points(fft_length: int | None, frame_length: int) -> int:
    return 1 << (frame_length - 1).bit_length() if fft_length is None else as_int(fft_length, "fft_length", 1)


def _window(window: TensorLike, length: int, like: Value) -> Value:
    if window is None:
        window = hann_window(length, dtype=like.dtype, device=like.device)
    weights = promoted({"window": window}, FLOATS)[0].astype(like.dtype)
    if weights.ndim != 1 or not must_equal(weights.size, length):
        raise ShapeError(f"window must have the shape ({length},) of a frame, not {hints(weights.shape)}.")
    return weights


@op(namespace="signal")
def istft(
    spectra: TensorLike,
    /,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window: TensorLike = None,
    *,
    center: bool = False,
    length: int | None = None,
) -> Tensor:
    """The signal whose `stft` with these settings is nearest to the spectra, cut or padded to `length`.

    A sample that every window misses is 0. Unless both calls have `center`, that is the first one of a Hann window.

    >>> spectra = sc.signal.stft(sc.arange(8.0), 4, 2, center=True)
    >>> sc.signal.istft(spectra, 4, 2, center=True).round().abs()
    Tensor([0., 1., 2., 3., 4., 5., 6., 7.], dtype=float32)
    """
    value, size = value_of(spectra, "spectra"), as_int(frame_length, "frame_length", 1)
    step, points = as_int(frame_step, "frame_step", 1), _points(fft_length, size)
    if points < size:
        raise ArgumentError(f"an fft_length of {points} has lost the end of each frame of {size}.")
    if value.ndim < 2 or not must_equal(value.shape[-1], points // 2 + 1) or not must_reach(value.shape[-2], 1):
        raise ShapeError(f"spectra must be (…, frames, {points // 2 + 1}) and not empty, not {hints(value.shape)}.")
    frames = fft.irfft(value, n=points)[..., :size].value
    weights = _window(window, size, frames)
    total = _overlapped(frames * weights, step)
    coverage = _overlapped(broadcast_to(weights * weights, frames.shape[-2:]), step)
    signal = wrap(select(coverage > 0, total / select(coverage > 0, coverage, 1), 0))
    margin = size // 2 * as_flag(center, "center")
    wanted = signal.shape[-1] - 2 * margin if length is None else as_size(length, "length", 0)
    missing = larger(margin + wanted - signal.shape[-1], 0)
    return ops.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, missing)])[..., margin : margin + wanted].copy()


def _overlapped(frames: Value, step: int) -> Value:
    *batch, count, size = frames.shape
    length = possible(((count - 1) * step + size,))
    lines = reshape_to(frames, (product(batch), count, size, 1))
    return reshape_to(overlap_add(lines, spatial=length, strides=(step,), dilations=(1,)), (*batch, *length))
