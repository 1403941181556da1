"""Discrete Fourier transforms, which are `sc.fft`.

`n`, or `s` for several axes, is the length of the signal: the input is cut or filled with zeros to fit it. `norm`
names the direction that divides by that length, "backward" or "forward"; with "ortho" both divide by its square root.
Float16 and bfloat16 are transformed in float32, and give float32 or complex64.
"""

from collections.abc import Sequence
from typing import Any

from secant.base import dtypes
from secant.base.config import config
from secant.base.dtypes import FLOATS, INEXACT, float64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Size, hint, hints, must_reach, must_span, same, settled
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import (
    Axes,
    as_axes,
    as_axis,
    as_choice,
    as_device,
    as_size,
    as_sizes,
    dtype_or,
    number_as,
    possible,
)
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import positions, size_value
from secant.ops.manipulation.rearranging import roll
from secant.primitives import fourier as primitive
from secant.primitives.elementwise import conj, select
from secant.primitives.fourier import OPPOSITE_NORM
from secant.primitives.movement import pad, replaced
from secant.tensor import Tensor, wrap

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Sizes = Sequence[int] | None
Lengths = dict[int, Size | None]  # for each axis that is transformed, the signal's length if the caller gave it


def _complex(x: TensorLike) -> Value:
    (value,) = promoted({"x": x}, INEXACT)
    return value.astype(dtypes.complex_of(value.dtype))


def _real(x: TensorLike) -> Value:
    return widened(promoted({"x": x}, FLOATS)[0])


def _norm(norm: str | None) -> str:
    return "backward" if norm is None else as_choice(norm, "norm", OPPOSITE_NORM)


def _one_axis(x: Value, n: Any, axis: int) -> Lengths:
    return {as_axis(axis, x.ndim): None if n is None else as_size(n, "n", least=1)}


def _many_axes(x: Value, s: Sizes, axes: Axes) -> Lengths:
    """Without axes, s is for the last ones. A size of -1 keeps the whole axis."""
    if s is None:
        return dict.fromkeys(as_axes(axes, x.ndim, "axes"))
    sizes = as_sizes(s, "s")
    chosen = as_axes(range(-len(sizes), 0) if axes is None else axes, x.ndim, "axes")
    if len(chosen) != len(sizes):
        raise ArgumentError(f"s has {len(sizes)} entries and axes has {len(chosen)}. Give one size for each axis.")
    return {a: x.shape[a] if n == -1 else as_size(n, "each size in s", least=1) for a, n in zip(chosen, sizes)}


def _fitted(x: Value, axis: int, length: Size | None) -> Value:
    """x cut or filled with zeros to a length along an axis."""
    if length is None and not must_reach(x.shape[axis], 1):
        raise ShapeError(f"x {hints(x.shape)} is empty along axis {axis}, and a transform needs one element or more.")
    if length is None or same(length, x.shape[axis]):
        return x
    shape = possible(replaced(x.shape, axis, settled(length)))
    return pad(x, x.like(0), widths=tuple((0, new - old) for new, old in zip(shape, x.shape)))


def _transformed(x: Value, lengths: Lengths, norm: str | None, inverse: bool) -> Value:
    transform, norm = primitive.ifft if inverse else primitive.fft, _norm(norm)
    for axis, length in lengths.items():
        x = transform(_fitted(x, axis, length), axis=axis - x.ndim, norm=norm)
    return x


def _last_of(lengths: Lengths) -> tuple[int, Size | None]:
    """Take out the axis along which only half of the spectrum is kept."""
    if not lengths:
        raise ArgumentError("a real transform needs one axis or more.")
    return lengths.popitem()


def _from_real(x: Value, lengths: Lengths, norm: str | None) -> Value:
    axis, length = _last_of(lengths)
    x = _fitted(x, axis, length)
    half = primitive.rfft(x, axis=axis - x.ndim, norm=_norm(norm), bins=settled(x.shape[axis] // 2 + 1))
    return _transformed(half, lengths, norm, inverse=False)


def _to_real(x: Value, lengths: Lengths, norm: str | None) -> Value:
    axis, length = _last_of(lengths)
    if length is None:
        if not must_span(x.shape[axis], 2):
            raise ShapeError(f"{hint(x.shape[axis])} bins along axis {axis} give no samples. Pass the signal's length.")
        length = 2 * (x.shape[axis] - 1)
    else:
        x = _fitted(x, axis, length // 2 + 1)
    half = _transformed(x, lengths, norm, inverse=True)
    return primitive.irfft(half, axis=axis - x.ndim, norm=_norm(norm), length=settled(length))


# Along one axis


@op(namespace="fft", tensorflow="FFT")
def fft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The spectrum of a signal.

    >>> sc.fft.fft([1, 2, 3, 4]).real
    Tensor([10., -2., -2., -2.], dtype=float32)
    """
    value = _complex(x)
    return wrap(_transformed(value, _one_axis(value, n, axis), norm, inverse=False))


@op(namespace="fft", tensorflow="IFFT")
def ifft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The signal that has this spectrum.

    >>> sc.fft.ifft([10, -2 + 2j, -2, -2 - 2j]).real
    Tensor([1., 2., 3., 4.], dtype=float32)
    """
    value = _complex(x)
    return wrap(_transformed(value, _one_axis(value, n, axis), norm, inverse=True))


@op(namespace="fft", tensorflow="RFFT")
def rfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The first n // 2 + 1 bins of a real signal's spectrum. The rest are their conjugates.

    >>> sc.fft.rfft([1, 2, 3, 4]).tolist()
    [(10+0j), (-2+2j), (-2+0j)]
    """
    value = _real(x)
    return wrap(_from_real(value, _one_axis(value, n, axis), norm))


@op(namespace="fft", tensorflow="IRFFT")
def irfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real signal whose `rfft` this is. Its length is even unless n says otherwise.

    >>> sc.fft.irfft([10, -2 + 2j, -2])
    Tensor([1., 2., 3., 4.], dtype=float32)
    """
    value = _complex(x)
    return wrap(_to_real(value, _one_axis(value, n, axis), norm))


@op(namespace="fft")
def hfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, from the first half of that signal.

    >>> sc.fft.hfft([1, 2, 3])
    Tensor([ 8., -2.,  0., -2.], dtype=float32)
    """
    value = _complex(x)
    return wrap(_to_real(conj(value), _one_axis(value, n, axis), OPPOSITE_NORM[_norm(norm)]))


@op(namespace="fft")
def ihfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The first half of the signal that has this real spectrum.

    >>> sc.fft.ihfft([8, -2, 0, -2]).real
    Tensor([1., 2., 3.], dtype=float32)
    """
    value = _real(x)
    return wrap(conj(_from_real(value, _one_axis(value, n, axis), OPPOSITE_NORM[_norm(norm)])))


# Along several axes


@op(namespace="fft")
def fftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """`fft` along these axes, or all.

    >>> sc.fft.fftn([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    value = _complex(x)
    return wrap(_transformed(value, _many_axes(value, s, axes), norm, inverse=False))


@op(namespace="fft")
def ifftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """`ifft` along these axes, or all.

    >>> sc.fft.ifftn([[10, -2], [-4, 0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    value = _complex(x)
    return wrap(_transformed(value, _many_axes(value, s, axes), norm, inverse=True))


@op(namespace="fft")
def rfftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """The spectrum of a real signal along these axes, or all. Half of it is kept along the last of them.

    >>> sc.fft.rfftn(sc.ones((4, 6))).shape
    (4, 4)
    """
    value = _real(x)
    return wrap(_from_real(value, _many_axes(value, s, axes), norm))


@op(namespace="fft")
def irfftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = "backward") -> Tensor:
    """The real signal whose `rfftn` this is.

    >>> sc.fft.irfftn([[10, -2], [-4, 0]]).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    value = _complex(x)
    return wrap(_to_real(value, _many_axes(value, s, axes), norm))


@op(namespace="fft", tensorflow="FFT2D")
def fft2(x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """`fft` along the last two axes.

    >>> sc.fft.fft2([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return fftn(x, s, axes, norm)


@op(namespace="fft", tensorflow="IFFT2D")
def ifft2(x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """`ifft` along the last two axes.

    >>> sc.fft.ifft2([[10, -2], [-4, 0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return ifftn(x, s, axes, norm)


@op(namespace="fft", tensorflow="RFFT2D")
def rfft2(x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """The spectrum of a real signal along the last two axes. Half of it is kept along the last of them.

    >>> sc.fft.rfft2(sc.ones((4, 6))).shape
    (4, 4)
    """
    return rfftn(x, s, axes, norm)


@op(namespace="fft", tensorflow="IRFFT2D")
def irfft2(x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """The real signal whose `rfft2` this is.

    >>> sc.fft.irfft2([[10, -2], [-4, 0]]).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return irfftn(x, s, axes, norm)


# Frequencies


@op(namespace="fft")
def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each bin of `fft`, for n samples that lie d apart.

    >>> sc.fft.fftfreq(4, d=0.5)
    Tensor([ 0. ,  0.5, -1. , -0.5], dtype=float32)
    """
    length = as_size(n, "n", least=1)
    bins, count = _bins(length, device), size_value(length)
    return _frequencies(select(bins * 2 < count, bins, bins - count), length, d, dtype)


@op(namespace="fft")
def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each bin of `rfft`, for n samples that lie d apart.

    >>> sc.fft.rfftfreq(4, d=0.5)
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    length = as_size(n, "n", least=1)
    return _frequencies(_bins(length // 2 + 1, device), length, d, dtype)


def _bins(count: Size, device: str | None) -> Value:
    return positions(possible((settled(count),)), 0, as_device(device))


def _frequencies(cycles: Value, length: Size, d: float, dtype: Any) -> Tensor:
    dtype = dtype_or(dtype, config.default_float)
    if dtype not in FLOATS:
        raise DTypeError(f"dtype cannot be {dtype}. Use one of: {dtypes.names(FLOATS)}.")
    duration = size_value(length, float64) * number_as(d, "d", float64)
    return wrap((cycles.astype(float64) / duration).astype(dtype))


@op(namespace="fft")
def fftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """A spectrum with the frequency 0 moved to the middle of these axes, or of all.

    >>> sc.fft.fftshift([0, 1, 2, -2, -1])
    Tensor([-2, -1,  0,  1,  2], dtype=int64)
    """
    return _rolled_by_half(x, axes, 1)


@op(namespace="fft")
def ifftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs along an axis of odd size.

    >>> sc.fft.ifftshift([-2, -1, 0, 1, 2])
    Tensor([ 0,  1,  2, -2, -1], dtype=int64)
    """
    return _rolled_by_half(x, axes, -1)


def _rolled_by_half(x: TensorLike, axes: Axes, direction: int) -> Tensor:
    value = value_of(x, "x")
    chosen = as_axes(axes, value.ndim, "axes")
    shifts = [direction * (value.shape[axis] // 2) for axis in chosen]
    return roll(value, shifts, chosen)
