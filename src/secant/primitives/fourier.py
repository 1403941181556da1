"""The discrete Fourier transforms along one axis. They are linear, and their transposes are transforms again.

`axis` counts from the end, so a batch axis does not move it. `norm` says which direction divides by the length.
"""

from secant.base.dtypes import COMPLEX, complex_of, float32, float64, real_part
from secant.base.sizes import Size
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.elementwise import chain, conj, select
from secant.primitives.movement import iota, replaced
from secant.primitives.rules import Tangents, common_dtype, linear, over_leading_axes

# The norm under which the opposite direction is scaled as this one is.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _complex_type(x: ArrayType, axis: int, norm: str) -> ArrayType:
    return ArrayType(x.shape, common_dtype([x], COMPLEX))


def _rfft_type(x: ArrayType, axis: int, norm: str, bins: Size) -> ArrayType:
    dtype = common_dtype([x], frozenset({float32, float64}))
    return ArrayType(replaced(x.shape, axis + len(x.shape), bins), complex_of(dtype))


def _irfft_type(x: ArrayType, axis: int, norm: str, length: Size) -> ArrayType:
    return ArrayType(replaced(x.shape, axis + len(x.shape), length), real_part(common_dtype([x], COMPLEX)))


def _weighted(spectrum: Value, axis: int, length: Size, weight: float) -> Value:
    """Half a spectrum, times `weight` in each bin that also stands for its mirror image."""
    bins = iota(shape=(spectrum.shape[axis], *(1,) * (-1 - axis)), start=0)
    is_own_mirror = bins.equals(0) | (bins * 2).equals(iota(shape=(), start=length))
    return chain(spectrum, select(is_own_mirror, spectrum.like(1), weight))


def _rfft_transpose(ct: Value, x: Typed, axis: int, norm: str, bins: Size) -> Tangents:
    length = x.shape[axis]
    return [irfft(_weighted(conj(ct), axis, length, 0.5), axis=axis, norm=OPPOSITE_NORM[norm], length=length)]


def _irfft_transpose(ct: Value, x: Typed, axis: int, norm: str, length: Size) -> Tangents:
    return [_weighted(conj(rfft(ct, axis=axis, norm=OPPOSITE_NORM[norm], bins=x.shape[axis])), axis, length, 2)]


fft = Primitive("fft", _complex_type, family="cpu")
ifft = Primitive("ifft", _complex_type, family="cpu")
linear(fft, lambda ct, x, **params: [fft(ct, **params)])  # their matrices are symmetric
linear(ifft, lambda ct, x, **params: [ifft(ct, **params)])

# Between a real signal of `length` samples and the first `bins` of its spectrum, where bins = length // 2 + 1.
rfft = Primitive("rfft", _rfft_type, family="cpu")
irfft = Primitive("irfft", _irfft_type, family="cpu")
linear(rfft, _rfft_transpose)
linear(irfft, _irfft_transpose)

for _transform in (fft, ifft, rfft, irfft):
    over_leading_axes(_transform)
