"""The filter of Bluestein's algorithm: exp(πi k² / length) for |k| < length, wrapped around, with zeros between."""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import task_range
from secant.backends.cpu.kernels.fft.numbers import root_of
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.dtypes import real_part

TASK_TAPS = 8192


class Chirp(NamedTuple):
    out: Memory
    length: Index
    size: Index
    two_level_roots: Memory  # of twice the length


def chirp_kernel(fn: Function, job: Chirp, task: Reg) -> None:
    out = job.out.to(real_part(job.out.dtype))
    with fn.loop(*task_range(fn, task, TASK_TAPS, job.size)) as place:
        k = fn.min(place, job.size - place)
        tap = root_of(job.two_level_roots, k * k % (2 * job.length), out.dtype, 1).conjugate().pairs()
        (out + 2 * place).store(fn.select(k < job.length, tap, 0))
