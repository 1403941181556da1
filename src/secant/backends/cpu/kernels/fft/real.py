"""A real signal of even length is transformed as a complex one of half that, whose parts are its even and odd samples.

Bins k and half - k of either spectrum then give the same two of the other (Cooley, Lewis and Welch, 1970). On the way
to the real signal's spectrum they come out doubled.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, task_range
from secant.backends.cpu.kernels.fft.numbers import Complex, Line, lanes_for, root_of
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.sizes import ceil_divide

TASK_BINS = 4096


def mirrored_bins(low: Complex, high: Complex, root: Complex, inverse: bool) -> tuple[Complex, Complex]:
    """`root` is exp(-πi k / half)."""
    factor = root.times_minus_i().conjugate() if inverse else root.times_minus_i()
    even, odd = low + high.conjugate(), (low - high.conjugate()) * factor
    return even + odd, Complex(even.real - odd.real, odd.imag - even.imag)


def end_bins(first: Complex) -> tuple[Complex, Complex]:
    zero = first.real.like(0)
    return Complex((first.real + first.imag) * 2, zero), Complex((first.real - first.imag) * 2, zero)


def from_end_bins(first: Complex, last: Complex) -> Complex:
    return Complex(first.real + last.real, first.real - last.real)


class Mirror(NamedTuple):
    """For long rows, in their own memory. Strides count numbers, of which a bin has two."""

    source: Dense
    out: Memory
    strides: tuple[Index, Index]
    half: Index
    two_level_roots: Memory
    lane_roots: Memory
    inverse: bool


def mirror_kernel(fn: Function, job: Mirror, task: Reg) -> None:
    dtype, half = job.lane_roots.dtype, job.half
    width, parts = lanes_for(fn.module.target, dtype), ceil_divide(half >> 1, TASK_BINS)
    source, out = (x.to(dtype) + task // parts * stride for x, stride in zip((job.source.start, job.out), job.strides))
    start, stop = task_range(fn, task % parts, TASK_BINS, half >> 1)
    with fn.when(start.equals(0)):
        first = Complex.read(source, 0)
        ends = [from_end_bins(first, Complex.read(source, half))] if job.inverse else end_bins(first)
        for place, end in zip((0, half), ends):
            (out + 2 * place).store(end.pairs())
    whole = start + (stop - start & -width)
    for first_bin, last_bin, lanes in ((start, whole, width), (whole, stop, 1)):
        with fn.loop(first_bin + 1, last_bin + 1, lanes) as k:
            places, root = (2 * k, 2 * (half - k - (lanes - 1))), root_of(job.two_level_roots, k, dtype, lanes)
            root = root * Line.at(job.lane_roots, lanes).load(0) if lanes > 1 else root
            low, high = (Complex.from_pairs((source + place).load(2 * lanes)) for place in places)
            low, high = mirrored_bins(low, high.reversed(), root, job.inverse)
            for place, bins in zip(places, (low, high.reversed())):
                (out + place).store(bins.pairs())
