"""Conversions between dtypes. Each rounds once, to the nearest number and on a tie to the even one."""

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import (
    COMPLEX,
    EXACT,
    HALVES,
    INTEGERS,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int32,
    uint16,
    uint32,
)
from secant.compiler.scalar.floats import at_least, at_most, bits, isnan, magnitude_bits, sign_bit
from secant.compiler.scalar.forms import form
from secant.compiler.scalar.program import Scalar, constant, make, named, select

FLOAT16_REBIAS = (127 - 15) << 23


@form("convert", dtypes.ALL)
def convert(x: Scalar, dtype: DType) -> Scalar:
    if x.dtype == dtype:
        return x
    if x.dtype in COMPLEX:
        real, imag = parts(x)
        if dtype in COMPLEX:
            return join(real.cast(dtypes.real_part(dtype)), imag.cast(dtypes.real_part(dtype)))
        return real.differs(0) | imag.differs(0) if dtype == bool_ else convert(real, dtype)
    if x.dtype in HALVES:
        return convert(widen_float16(x) if x.dtype == float16 else _widen_bfloat16(x), dtype)
    if dtype in COMPLEX:
        return join(convert(x, dtypes.real_part(dtype)), constant(0, dtypes.real_part(dtype)))
    if dtype in HALVES:
        return (narrow_to_float16 if dtype == float16 else _narrow_to_bfloat16)(_rounded_to_odd(x))
    if dtype == bool_:
        return x.differs(0)
    return _saturated(x, dtype) if dtype in INTEGERS and x.dtype not in EXACT else x.cast(dtype)


def parts(z: Scalar) -> tuple[Scalar, Scalar]:
    return make("real", dtypes.real_part(z.dtype), z), make("imag", dtypes.real_part(z.dtype), z)


def join(real: Scalar, imag: Scalar) -> Scalar:
    return make("complex", dtypes.complex_of(real.dtype), real, imag)


def _saturated(x: Scalar, dtype: DType) -> Scalar:
    lowest, highest = dtypes.extremes(dtype)
    last_that_fits = np.nextafter(x.dtype.type(highest + 1), x.dtype.type(0))
    fitting = select(isnan(x), 0, at_most(at_least(x, lowest), last_that_fits))
    whole = fitting.cast(int32 if dtype.itemsize < 4 else dtype).cast(dtype)
    return whole if int(last_that_fits) == highest else select(x > x.like(last_that_fits), highest, whole)


def _rounded_to_odd(x: Scalar) -> Scalar:
    """A float32 that rounds to the same half as x does: whatever is cut off leaves a 1 in the last bit kept."""
    if x.dtype == float64:
        nearest = x.cast(float32)
        size, wanted = abs(nearest.cast(float64)), abs(x)
        return ((bits(nearest) - (size > wanted).cast(uint32)) | size.differs(wanted).cast(uint32)).view(float32)
    if x.dtype == float32 or x.dtype.itemsize < 4:
        return x.cast(float32)
    size = bits(select(x < 0, -x, x))
    cut = size.like(0)
    for count in range(12, 8 * x.dtype.itemsize - 12, 12):  # keep between 13 and 24 bits
        cut = select(size >= 1 << (count + 12), (1 << count) - 1, cut)
    kept = ((size | ((size & cut) + cut)) & ~cut).cast(float32)
    return select(x < 0, -kept, kept)


def _shifted_to_nearest(number: Scalar, count: int) -> Scalar:
    return (number + ((1 << (count - 1)) - 1) + ((number >> count) & 1)) >> count


def _widen_bfloat16(x: Scalar) -> Scalar:
    return (bits(x).cast(uint32) << 16).view(float32)


def _narrow_to_bfloat16(x: Scalar) -> Scalar:
    quiet_nan = (bits(x) >> 16) | 0x40
    return select(isnan(x), quiet_nan, _shifted_to_nearest(bits(x), 16)).cast(uint16).view(bfloat16)


@named
def widen_float16(x: Scalar) -> Scalar:
    whole = bits(x).cast(uint32)
    size = whole & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, 2 * FLOAT16_REBIAS, size.like(FLOAT16_REBIAS))
    denormal = bits(size.view(int32).cast(float32) * 2.0**-24)
    return (select(size < 0x400, denormal, normal) | ((whole & 0x8000) << 16)).view(float32)


@named
def narrow_to_float16(x: Scalar) -> Scalar:
    normal = at_most(_shifted_to_nearest(magnitude_bits(x) - FLOAT16_REBIAS, 13), 0x7C00)
    denormal = bits(abs(x) + 0.5) & 0x7FF  # above 0.5, float32 has the spacing of float16's denormals
    size = select(isnan(x), 0x7E00, select(abs(x) < 2.0**-14, denormal, normal))
    return (size | (sign_bit(x) >> 16)).cast(uint16).view(float16)
