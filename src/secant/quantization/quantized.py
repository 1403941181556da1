"""Quantized: a tensor's scheme with its arrays, and the arithmetic that model formats share on such tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS, DType, float32, int32, promote, uint8
from secant.base.sizes import Shape, ceil_divide, is_one
from secant.core.value import Value, constant, from_host
from secant.primitives.convolution import Geometry, conv
from secant.primitives.indexing import take
from secant.primitives.matmul import swap_last
from secant.primitives.movement import permuted
from secant.primitives.rules import broadcast_to, reshape_to
from secant.quantization.conversion import dequantize, quantize
from secant.quantization.packing import Packed, pack_bits
from secant.quantization.products import centered, integer_conv, integer_matmul, quantized_conv, quantized_matmul
from secant.quantization.scheme import Plain, Scheme
from secant.quantization.straight_through import straight_through

LARGEST_GROUP = 256  # of a matrix that `packed_matrix` packs
SUMS = Scheme(32, "signed", zero_point=0)  # what an integer matmul or convolution gives


@dataclass(frozen=True)
class Quantized:
    """Integers carry no tangent. So where gradients are wanted, `surrogate` holds the values of a `Plain` tensor again
    as float32, with their straight-through tangent. Whatever is computed from the tensor then has a tangent too."""

    scheme: Scheme
    arrays: tuple[Value, ...]
    surrogate: Value | None = None

    @property
    def shape(self) -> Shape:
        return self.scheme.layout.shape(self.scheme, [array.type for array in self.arrays])

    @property
    def values(self) -> Value:
        return self.arrays[0]

    @property
    def scale(self) -> Value:
        return self.arrays[1]

    @property
    def zero_point(self) -> Value:
        return self.scheme.named(self.arrays).zero_point or self.values.like(0)

    def dequantized(self, dtype: DType) -> Value:
        exact = dequantize(*self.arrays, scheme=self.scheme, dtype=dtype)
        if self.surrogate is None:
            return exact
        return straight_through(exact, dequantize(self.surrogate, *self.arrays[1:], scheme=self.scheme, dtype=dtype))

    def times(
        self, x: Value, transposed: bool = False, is_backward: bool = False, int8_activations: bool = False
    ) -> Value:
        """x @ self, or x @ self.mT. Allow `int8_activations` only where the file's own runtime rounds them too."""
        params = {"transposed": transposed, "is_backward": is_backward, "int8_activations": int8_activations}
        return quantized_matmul(x, *self.arrays, scheme=self.scheme, **params)

    def permuted(self, axes: Sequence[int]) -> Quantized:
        """A `Plain` tensor with its axes in another order."""
        layout, rank = self.scheme.layout, len(axes)
        assert isinstance(layout, Plain)
        arrays = [permuted(reshape_to(x, (1,) * (rank - x.ndim) + x.shape), axes) if x.ndim else x for x in self.arrays]
        layout = Plain(list(axes).index(layout.axis % rank) - rank) if self.scheme.group_size else layout
        return Quantized(
            self.scheme._replace(layout=layout), tuple(arrays), self.surrogate and permuted(self.surrogate, axes)
        )

    def rows(self, indices: Value) -> Quantized:
        """Some rows of a matrix whose groups lie within rows, still quantized, as for an embedding."""
        parameters = (
            take(x, indices, axis=0) if x.ndim == 2 and not is_one(x.shape[0]) else x for x in self.arrays[1:]
        )
        return Quantized(self.scheme, (take(self.values, indices, axis=0), *parameters))


def quantized(x: Value, parameters: Sequence[Value], scheme: Scheme, dtype: DType, with_surrogate: bool) -> Quantized:
    """x in a `Plain` scheme, with values of this dtype. The parameters are the scale and the zero point."""
    surrogate = quantize(x, *parameters, scheme=scheme, dtype=float32) if with_surrogate else None
    return Quantized(scheme, (quantize(x, *parameters, scheme=scheme, dtype=dtype), *parameters), surrogate)


def requantized(sums: Quantized, scale: Value, zero_point: Value, scheme: Scheme, dtype: DType) -> Quantized:
    """Sums in another scale. They are multiplied by the ratio of the two scales, as integer runtimes do."""
    steps = replace(sums, arrays=(sums.values, sums.scale / scale.astype(sums.scale.dtype))).dequantized(float32)
    result = quantized(steps, (steps.like(1), zero_point), scheme, dtype, with_surrogate=sums.surrogate is not None)
    return replace(result, arrays=(result.values, scale, zero_point))


def matmul_sums(x: Quantized, y: Quantized) -> Quantized:
    """The exact matmul of two `Plain` tensors whose scales are constant along K."""
    if x.values.dtype in FLOATS or y.values.dtype in FLOATS:
        sums = _steps(x) @ _steps(y)
    else:
        sums = integer_matmul(x.values, y.values, x.zero_point, y.zero_point)
    smooth = _steps(x) @ _steps(y) if y.surrogate else x.surrogate and _in_steps(y).times(_steps(x))
    return _sums(sums, smooth, x, y)


def conv_sums(x: Quantized, filters: Quantized, geometry: Geometry, bias: Value | None = None) -> Quantized:
    """The same for `conv`. The bias is in the scale of the sums."""
    sums = integer_conv(x.values, filters.values, x.zero_point, filters.zero_point, geometry=geometry)
    smooth, params = None, dict[str, Any](geometry=geometry)
    if filters.surrogate:
        smooth = conv(_steps(x), _steps(filters), **params)
    elif x.surrogate:
        smooth = quantized_conv(_steps(x), *_in_steps(filters).arrays, scheme=filters.scheme, spatial=None, **params)
    return _sums(sums if bias is None else sums + bias.astype(int32), smooth, x, filters)


def _steps(x: Quantized) -> Value:
    """How many steps of its scale each number is from 0."""
    return centered(x.surrogate or x.values, x.zero_point, float32)


def _in_steps(x: Quantized) -> Quantized:
    return replace(x, arrays=(x.values, constant(1, float32), *x.arrays[2:]))


def _sums(sums: Value, smooth: Value | None, x: Quantized, y: Quantized) -> Quantized:
    working = promote(promote(x.scale.dtype, y.scale.dtype), float32)
    scale = x.scale.astype(working) * y.scale.astype(working)
    return Quantized(SUMS, (sums, scale), smooth and straight_through(sums.astype(float32), smooth))


def packed_matrix(values: np.ndarray, scale: Value, zero_point: Value, scheme: Scheme) -> tuple[Quantized, bool] | None:
    """A `Plain` matrix of 2-bit or 4-bit integers in the `Packed` layout, which kernels read, and whether it is stored
    transposed. None if its groups do not fill whole bytes, or are too large."""
    assert isinstance(scheme.layout, Plain)
    scheme.layout.shape(scheme, [from_host(values).type, scale.type, zero_point.type])
    # Without groups, any rows along which the scale is constant will do.
    by_row = scale.ndim == 2 and not is_one(scale.shape[0])
    is_transposed = scheme.layout.axis == -2 if scheme.group_size else not by_row
    group_size, lowest = scheme.group_size or LARGEST_GROUP, scheme.limits[0]
    if group_size * scheme.bits % 8 or group_size > LARGEST_GROUP:
        return None
    unsigned = (values.astype(np.int8) - lowest).view(np.uint8)
    unsigned = unsigned.T if is_transposed else unsigned
    rows, length = unsigned.shape

    def by_group(parameter: Value) -> Value:
        matrix = reshape_to(parameter, (1,) * (2 - parameter.ndim) + parameter.shape)
        return broadcast_to(swap_last(matrix) if is_transposed else matrix, (rows, ceil_divide(length, group_size)))

    parameters = by_group(scale), by_group((zero_point - lowest).astype(uint8))
    packed = Scheme(scheme.bits, group_size=group_size, layout=Packed(length))
    return Quantized(packed, (from_host(pack_bits(unsigned, scheme.bits, group_size)), *parameters)), is_transposed
