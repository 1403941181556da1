"""Complex numbers whose parts lie in registers of their own, and lines of them in scratch memory."""

from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.fft.tables import FINE_BITS
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.packing import QUAD
from secant.backends.llvm.builder import Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import multiply_add
from secant.backends.llvm.targets import Target
from secant.base.dtypes import DType


def lanes_for(target: Target, dtype: DType) -> int:
    return max(target.lanes(dtype), QUAD)


@dataclass(frozen=True)
class Complex:
    real: Reg
    imag: Reg

    @staticmethod
    def read(table: Pointer, place: Index, lanes: int = 1) -> "Complex":
        """One number of a table, in every lane."""
        return Complex(table[2 * place].splat(lanes), table[2 * place + 1].splat(lanes))

    @staticmethod
    def from_pairs(pairs: Reg) -> "Complex":
        return Complex(*(pairs.shuffle(range(first, pairs.lanes, 2)) for first in (0, 1)))

    def pairs(self) -> Reg:
        """The parts interleaved, as they lie in a tensor."""
        lanes = self.real.lanes
        if lanes == 1:
            return self.real.splat(2).with_lane(1, self.imag)
        return self.real.shuffle([i // 2 + i % 2 * lanes for i in range(2 * lanes)], self.imag)

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        real = multiply_add(self.real, other.real, -(self.imag * other.imag))
        return Complex(real, multiply_add(self.real, other.imag, self.imag * other.real))

    def scaled(self, factor: Reg | float) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def plus_scaled(self, other: "Complex", factor: Reg | float) -> "Complex":
        factor = self.real.like(factor)
        return Complex(multiply_add(other.real, factor, self.real), multiply_add(other.imag, factor, self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def times_minus_i(self) -> "Complex":
        return Complex(self.imag, -self.real)

    def reversed(self) -> "Complex":
        return Complex(*(part.shuffle(range(part.lanes)[::-1]) for part in (self.real, self.imag)))


class ComplexVariable:
    def __init__(self, first: Complex) -> None:
        self._real, self._imag = Variable(first.real), Variable(first.imag)

    @property
    def value(self) -> Complex:
        return Complex(self._real.value, self._imag.value)

    @value.setter
    def value(self, new: Complex) -> None:
        self._real.value, self._imag.value = new.real, new.imag


def root_of(two_level_roots: Pointer, power: Reg, dtype: DType, lanes: int) -> Complex:
    fine, coarse = power & (1 << FINE_BITS) - 1, (power >> FINE_BITS) + (1 << FINE_BITS)
    root = Complex.read(two_level_roots, fine) * Complex.read(two_level_roots, coarse)
    return Complex(converted(root.real, dtype).splat(lanes), converted(root.imag, dtype).splat(lanes))


class Line(NamedTuple):
    """Each element is a vector of real parts and one of imaginary parts."""

    real: Pointer
    imag: Pointer
    lanes: int

    @staticmethod
    def at(start: Pointer, lanes: int, swapped: Index = 0) -> "Line":
        """With the parts `swapped` on the way in and on the way out, a transform is its own inverse."""
        return Line(start + swapped * lanes, start + (1 - swapped) * lanes, lanes)

    def moved(self, elements: Index) -> "Line":
        return Line(self.real + elements * (2 * self.lanes), self.imag + elements * (2 * self.lanes), self.lanes)

    def load(self, place: Index) -> Complex:
        real, imag, lanes = self.moved(place)
        return Complex(real.load(lanes), imag.load(lanes))

    def store(self, place: Index, value: Complex) -> None:
        real, imag, _ = self.moved(place)
        real.store(value.real)
        imag.store(value.imag)
