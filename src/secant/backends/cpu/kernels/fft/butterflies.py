"""The passes of a mixed-radix transform by decimation in time, in place (Cooley and Tukey, 1965).

for pass:  for block of radix × span elements:  for j in span:  twiddle, and transform elements j, j + span, …
"""

import cmath
from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.fft.numbers import Complex, ComplexVariable, Line, lanes_for
from secant.backends.cpu.kernels.fft.tables import LARGEST_PRIME, UNROLLED_RADICES
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable


class Passes(NamedTuple):
    radices: Memory
    twiddles: Memory
    count: Index
    length: Index


PARAMETERS = ("ptr", "ptr")  # the line, and room for the inputs of the largest butterfly
SPARE_ELEMENTS = LARGEST_PRIME


def passes_kernel(fn: Function, passes: Passes, memory: Pointer, spare: Pointer) -> None:
    dtype = passes.twiddles.dtype
    lanes = lanes_for(fn.module.target, dtype)
    line, spans, used = Line.at(memory.to(dtype), lanes), Variable(fn.index(1)), Variable(fn.index(0))
    with fn.loop(0, passes.count) as number:
        radix, span, roots = passes.radices[number], spans.value, passes.twiddles + 2 * used.value

        def butterflies() -> Iterator[tuple[Reg, Line, Pointer]]:
            with fn.loop(0, passes.length, radix * span) as block, fn.loop(0, span) as j:
                yield j, line.moved(block + j), roots + 2 * (radix + j * (radix - 1) - 1)

        for unrolled in UNROLLED_RADICES:
            with fn.when(radix.equals(unrolled)):
                for j, first, factors in butterflies():
                    inputs = [ComplexVariable(first.load(i * span)) for i in range(unrolled)]
                    with fn.when(j > 0):
                        for i in range(1, unrolled):
                            inputs[i].value *= Complex.read(factors, i, lanes)
                    for i, result in enumerate(_transformed([x.value for x in inputs])):
                        first.store(i * span, result)
        with fn.when((radix > 5) & radix.differs(8)):
            for _, first, factors in butterflies():
                _prime_butterfly(fn, first, span, radix, roots, factors, Line.at(spare.to(dtype), lanes))
        spans.value, used.value = span * radix, used.value + radix + span * (radix - 1)


def _transformed(x: list[Complex]) -> list[Complex]:
    """Of a length that is odd or a power of two."""
    length, half = len(x), len(x) // 2
    if length % 2 == 0:
        evens, odds = _transformed(x[::2]), [_rotated(y, k, length) for k, y in enumerate(_transformed(x[1::2]))]
        return [a + b for a, b in zip(evens, odds)] + [a - b for a, b in zip(evens, odds)]
    # Mirrored inputs share a cosine and a sine, and so do mirrored results.
    sums, gaps = [x[i] + x[-i] for i in range(1, half + 1)], [x[i] - x[-i] for i in range(1, half + 1)]
    results = [sum(sums, x[0])] * length
    for k in range(1, half + 1):
        roots = [cmath.rect(1, 2 * cmath.pi * (i * k % length) / length) for i in range(1, half + 1)]
        even, odd = x[0].plus_scaled(sums[0], roots[0].real), gaps[0].scaled(roots[0].imag)
        for total, gap, root in zip(sums[1:], gaps[1:], roots[1:]):
            even, odd = even.plus_scaled(total, root.real), odd.plus_scaled(gap, root.imag)
        results[k], results[-k] = even + odd.times_minus_i(), even - odd.times_minus_i()
    return results


def _rotated(x: Complex, power: int, length: int) -> Complex:
    """x exp(-2πi power / length), for whole eighths of a turn."""
    quarters, eighth = divmod(8 * power // length, 2)
    x = (x + x.times_minus_i()).scaled(0.5**0.5) if eighth else x
    return x.times_minus_i() if quarters else x


def _prime_butterfly(
    fn: Function, line: Line, span: Reg, radix: Reg, roots: Pointer, factors: Pointer, spare: Line
) -> None:
    """As `_transformed` does it, in loops."""
    first, stop = line.load(0), (radix >> 1) + 1
    total, zero = ComplexVariable(first), first.real.like(0)
    with fn.loop(1, stop) as i:
        a, b = (line.load(place * span) * Complex.read(factors, place, line.lanes) for place in (i, radix - i))
        spare.store(2 * i - 1, a + b)
        spare.store(2 * i, a - b)
        total.value += a + b
    line.store(0, total.value)
    with fn.loop(1, stop) as k:
        even, odd, power = ComplexVariable(first), ComplexVariable(Complex(zero, zero)), Variable(k)
        with fn.loop(1, stop) as i:
            root, further = Complex.read(roots, power.value, line.lanes), power.value + k
            even.value = even.value.plus_scaled(spare.load(2 * i - 1), root.real)
            odd.value = odd.value.plus_scaled(spare.load(2 * i), root.imag)
            power.value = fn.select(further < radix, further, further - radix, unpredictable=True)
        line.store(k * span, even.value - odd.value.times_minus_i())
        line.store((radix - k) * span, even.value + odd.value.times_minus_i())
