"""Stacks of tiny matmuls, such as rotations. A task takes many, and each is unrolled on scalars.

The sums have the order of the kernel that would run if the sizes were dynamic, so the bits are the same.
"""

import functools
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, positions, task_range
from secant.backends.cpu.runtime.launch import Fixed, Memory, Routine
from secant.backends.llvm.builder import Function, Index, Reg

LARGEST = 4  # rows, columns and K
TASK_MATRICES = 256


class TinyMatmuls(NamedTuple):
    left: Memory
    right: Memory
    offsets: tuple[Index, Index]
    batch: tuple[Axis, ...]  # moves both
    strides: tuple[tuple[Index, ...], tuple[Index, ...]]  # within a matrix of each
    sizes: tuple[Fixed, ...]  # rows, K and columns
    is_pairwise: bool  # as the lanes of a GEMV's dot product are summed
    epilogue: Routine


def tiny_matmul_kernel(fn: Function, job: TinyMatmuls, task: Reg) -> None:
    (rows, k_size, columns), zero = job.sizes, fn.constant(0, job.left.dtype)
    block = fn.scratch(job.left.dtype, TASK_MATRICES * rows * columns)
    first, stop = task_range(fn, task, TASK_MATRICES, count_of(fn, job.batch))
    (row_stride, left_step), (right_step, column_stride) = job.strides

    def dot(pairs: list[tuple[Reg, Reg]]) -> Reg:
        if not job.is_pairwise:
            return functools.reduce(lambda total, pair: pair[0].intrinsic("fmuladd", pair[1], total), pairs, zero)
        terms = [x.intrinsic("fmuladd", y, zero) for x, y in pairs]
        return sum((sum(terms[k + 1 : k + 2], terms[k]) for k in range(0, k_size, 2)), zero)

    for number, (left, right) in positions(fn, job.offsets, job.batch, first, stop - first):
        xs = [[job.left[left + i * row_stride + k * left_step] for k in range(k_size)] for i in range(rows)]
        for j in range(columns):
            ys = [job.right[right + k * right_step + j * column_stride] for k in range(k_size)]
            for i in range(rows):
                block[(number * rows + i) * columns + j] = dot(list(zip(xs[i], ys)))
    job.epilogue(block, fn.index(columns), first * rows, (stop - first) * rows, fn.index(0), fn.index(columns))
