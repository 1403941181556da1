"""Rules that restate Fourier transforms as those that the kernels have: of lengths with small prime factors."""

from typing import Any

from secant.backends.cpu.kernels.fft.tables import LONGEST_LINE, SHORT, steps_of
from secant.base.dtypes import complex_of, real_part
from secant.base.sizes import hint, is_one, product
from secant.compiler.rewriting import Rules, made_by
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import conj, convert, real
from secant.primitives.fourier import OPPOSITE_NORM, fft, ifft
from secant.primitives.movement import concat, pad, replaced, slice_axis
from secant.primitives.rules import reshape_to

rules = Rules()


def _transform_type(x: ArrayType, axis: int, steps: tuple[int, ...], halved: str, **_: Any) -> ArrayType:
    length = product(steps)
    if halved == "to_real":
        return ArrayType(replaced(x.shape, axis, 2 * length), real_part(x.dtype))
    return ArrayType(replaced(x.shape, axis, length + bool(halved)), complex_of(x.dtype))


# In one step or two, whose lengths are given. Unless it is `halved`, a real operand stands for a complex one.
fourier_transform = Primitive("fourier_transform", _transform_type)
# It takes only its dtype from its operand.
chirp = Primitive("chirp", lambda x, length, size: ArrayType((size,), x.dtype))


def _scale(length: int, norm: str, inverse: bool) -> float:
    return 1 / length ** {"backward": 0, "ortho": 0.5, "forward": 1}[OPPOSITE_NORM[norm] if inverse else norm]


@rules.on("fft", "ifft", "rfft", "irfft")
def with_kernel(primitive: Primitive, x: Value, axis: int, norm: str, **sizes: Any) -> Value | None:
    length, place, inverse = sizes.get("length", x.shape[axis]), axis + x.ndim, primitive.name in ("ifft", "irfft")
    if not isinstance(length, int) or not hint(x.size):
        return None
    scale, is_real = _scale(length, norm, inverse), primitive.name in ("rfft", "irfft")
    longest = SHORT if is_one(product(x.shape[place + 1 :])) else LONGEST_LINE
    if is_real and length % 2 == 0 and (steps := steps_of(length // 2, longest)):
        halved, scale = ("to_real", scale) if inverse else ("from_real", scale / 2)
        return fourier_transform(x, axis=place, steps=steps, halved=halved, inverse=inverse, scale=scale)
    if not (steps := steps_of(length, longest)) and not steps_of(_convolution_size(length), longest):
        return None
    if is_real:
        return _to_real(x, axis, norm, length) if inverse else _from_real(x, axis, norm)
    if not steps:
        return _by_chirp(x, axis, length, scale, inverse)
    if (made := made_by(x, convert)) and made.operands[0].dtype == real_part(x.dtype):
        x = made.operands[0]
    return fourier_transform(x, axis=place, steps=steps, halved="", inverse=inverse, scale=scale)


def _with_real_ends(bins: Value, axis: int, length: int) -> list[Value]:
    """Half a spectrum in parts: the first bin, those that have a mirror image, and for an even length the last."""
    first, middle = real(slice_axis(bins, axis, 0, 1)), slice_axis(bins, axis, 1, (length - 1) // 2)
    last = [real(slice_axis(bins, axis, length // 2, 1))] if length % 2 == 0 else []
    return [part.astype(bins.dtype) for part in (first, middle, *last)]


def _from_real(x: Value, axis: int, norm: str) -> Value:
    bins, place = fft(x.astype(complex_of(x.dtype)), axis=axis, norm=norm), axis + x.ndim
    return concat(*_with_real_ends(bins, place, hint(x.shape[axis])), axis=place)


def _to_real(bins: Value, axis: int, norm: str, length: int) -> Value:
    place, count = axis + bins.ndim, (length - 1) // 2
    parts = [*_with_real_ends(bins, place, length), conj(slice_axis(bins, place, count, count, -1))]
    return real(ifft(concat(*parts, axis=place), axis=axis, norm=norm))


def _convolution_size(length: int) -> int:
    sizes = (odd << shift for odd in (1, 3, 5, 9, 15) for shift in range(length.bit_length() + 2))
    return min(size for size in sizes if size >= 2 * length - 1)


def _by_chirp(x: Value, axis: int, length: int, scale: float, inverse: bool) -> Value:
    """As a convolution, whose transforms may be of any greater length (Bluestein, 1970)."""
    size, place = _convolution_size(length), axis + x.ndim
    taps = reshape_to(chirp(x, length=length, size=size), (size, *[1] * (-1 - axis)))
    taps = conj(taps) if inverse else taps
    factors, widths = conj(slice_axis(taps, 0, 0, length)), replaced([(0, 0)] * x.ndim, place, (0, size - length))
    spectrum = fft(pad(x * factors, x.like(0), widths=widths), axis=axis, norm="backward")
    convolved = ifft(spectrum * fft(taps * scale, axis=axis, norm="forward"), axis=axis, norm="forward")
    return slice_axis(convolved, place, 0, length) * factors
