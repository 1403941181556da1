"""Packing the right operand of the int8 GEMM, as signed bytes with four neighbours along K in each word.

(batch, K, columns) becomes (batch, slabs, panels, a slab's K / 4, a tile's width). One slab of one panel is a
piece. K is padded to whole groups with zeros.

    for panel:  for group in the task's slab:  for word in the group:  four rows, interleaved

Each piece is also measured, for CPUs that add products in 16 bits (see `int8_microkernels.py`). Its energy is the
largest sum of squares among the weights that meet in one such lane during one group. The bit SATURATES is set in that
if two neighbouring weights could overflow the lane.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, Lanes, load, located, vectors
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import int8, int32, uint8
from secant.base.sizes import ceil_divide, rounded_up

WORD = 4  # bytes
GROUP = 32  # elements along K
SLAB = 12 * GROUP
SATURATES = 1 << 30
LARGEST_PAIR = 128  # 255 times this still fits 16 bits


class Int8Packing(NamedTuple):
    source: Memory
    offset: Index
    batch: tuple[Axis, ...]
    k_size: Index
    columns: Index
    strides: tuple[Index, Index]  # the source's, along K and the columns
    width: int
    packed: Memory
    energies: Memory  # (batch, slabs, panels)


def int8_packing_kernel(fn: Function, packing: Int8Packing, task: Reg) -> None:
    width, slabs, panels = packing.width, ceil_divide(packing.k_size, SLAB), ceil_divide(packing.columns, packing.width)
    matrix, first = task // slabs, task % slabs * SLAB
    (source,) = located([packing.offset], packing.batch, matrix)
    length = rounded_up(fn.min(SLAB, packing.k_size - first), GROUP)
    slab = packing.packed + (matrix * rounded_up(packing.k_size, GROUP) + first) // WORD * panels * width
    zeros = fn.constant(0, int32, width)

    def weights(k: Reg, column: Reg, lanes: Lanes) -> Reg:
        offset = source + fn.min(k, packing.k_size - 1) * packing.strides[0] + column * packing.strides[1]
        row = load(fn, packing.source, offset, packing.strides[1], lanes)
        signed = (row ^ 128 if row.dtype == uint8 else row).cast("bitcast", int8).cast("sext", int32)
        present = signed if lanes.mask is None else fn.select(lanes.mask, signed, zeros)
        return fn.select(k < packing.k_size, present, zeros)

    for column, lanes in vectors(fn, 0, packing.columns, width):
        energy, largest_pair = Variable(zeros), Variable(zeros)
        with fn.loop(0, length, GROUP) as group:
            squares = [Variable(zeros), Variable(zeros)]
            with fn.loop(group, group + GROUP, WORD) as k:
                a, b, c, d = (weights(first + k + j, column, lanes) for j in range(WORD))
                word = (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24
                (slab + (column * length + k * width) // WORD).store(word)
                for total, (x, y) in zip(squares, [(a, b), (c, d)]):
                    total.value += x * x + y * y
                    largest_pair.value = largest_pair.value.intrinsic("smax", x + y).intrinsic("smax", -(x + y))
            energy.value = energy.value.intrinsic("smax", squares[0].value).intrinsic("smax", squares[1].value)
        own, saturates = energy.value.across("smax"), largest_pair.value.across("smax") > LARGEST_PAIR
        packing.energies[task * panels + column // width] = fn.select(saturates, own | SATURATES, own)
