"""What the kernels of linear algebra share: their operands, their failures, reflections and determinants."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import Lanes, load
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory, error_words
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import float64, int64

BAD_PIVOT, NOT_FINITE = 1, 2  # what a failed launch reports
BIAS = 1023  # of a float64's exponent
SCALED_EXPONENT = 400  # of the largest element, which leaves its square in range and the most room below
NEGLIGIBLE_SQUARE = 2.0**-900


class Matrices(NamedTuple):
    """A stack of matrices, with any strides."""

    memory: Memory
    offset: Index
    matrix_stride: Index
    row_stride: Index
    column_stride: Index

    @property
    def transposed(self) -> "Matrices":
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)

    def at(self, matrix: Index, row: Index, column: Index) -> Pointer:
        return self.memory + (
            self.offset + matrix * self.matrix_stride + row * self.row_stride + column * self.column_stride
        )

    def along_row(self, fn: Function, matrix: Reg, row: Reg, column: Reg, lanes: Lanes) -> Reg:
        return converted(load(fn, self.at(matrix, row, column), 0, self.column_stride, lanes), float64)


def fail_where(fn: Function, flags: Reg, reason: int) -> None:
    """The kernel goes on. Of several reasons the highest is reported, whichever thread finds it."""
    with fn.when(flags.any(), rarely=True):
        error_words(fn)[0] = 1
        (error_words(fn) + 1).atomic("max", reason)


def is_not_finite(x: Reg) -> Reg:
    return ~(x.intrinsic("fabs") < math.inf)


def larger_size(size: Reg, x: Reg) -> Reg:
    own = x.intrinsic("fabs")
    return x.fn.select(own > size, own, size)


def scale_for(largest: Reg) -> Reg:
    """A power of two, which rounds nothing, and after which sums of squares neither overflow nor vanish."""
    shift = (BIAS + SCALED_EXPONENT - (largest.cast("bitcast", int64) >> 52)).intrinsic("smin", BIAS - 1)
    return (BIAS + shift << 52).cast("bitcast", float64)


class Reflection(NamedTuple):
    """I - τ u uᵀ leaves of a vector only its `head`. There u is 1, and elsewhere it is the vector over `gap`."""

    head: Reg
    gap: Reg
    tau: Reg


def reflection_of(head: Reg, squares: Reg) -> Reflection:
    """From a scaled vector's head, and the sum of its other squares. If that is 0 it is the identity, as in LAPACK."""
    fn, is_needed = head.fn, squares > NEGLIGIBLE_SQUARE
    length = -(squares + head * head).intrinsic("sqrt").intrinsic("copysign", head)
    found = zip((length, head - length, (length - head) / length), (head, 1, 0))
    return Reflection(*(fn.select(is_needed, *pair) for pair in found))


def determinant(fn: Function, pivot: Callable[[Reg], Reg], size: Index, sign: Reg, as_logarithm: bool) -> list[Reg]:
    """The product of the pivots and the sign of the row swaps: itself, or its sign and the logarithm of its size."""

    def by_logarithms() -> list[Reg]:
        signs, total = Variable(sign), Variable(sign.like(0))
        with fn.loop(0, size) as i:
            signs.value *= apply("sign", [pivot(i)])
            total.value += apply("log", [pivot(i).intrinsic("fabs")])
        return [signs.value + 0, total.value]  # adding 0 turns -0 into 0

    if as_logarithm:
        return by_logarithms()
    product, has_left_range = Variable(sign), Variable(sign.equals(0))
    with fn.loop(0, size) as i:
        product.value *= pivot(i)
        has_left_range.value |= is_not_finite(product.value) | (
            product.value.intrinsic("fabs") < np.finfo(float64).tiny
        )
    with fn.when(has_left_range.value.any(), rarely=True):
        signs, total = by_logarithms()
        product.value = fn.select(has_left_range.value, signs * apply("exp", [total]), product.value)
    return [product.value]
