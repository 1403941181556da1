"""The weight-only GEMM: float32 rows times weights that stay packed at 2, 4 or 8 bits, with a scale and a zero point
for each group along K. The values lie in panels of (K * bits / 8, a tile's width), the lowest bits of a byte first.

A GEMV of a few rows reads each value too seldom to store it as a float, so it is widened in registers:

    for panel:  for one or two rows:  for group:  block += scale * sum(left[k] * (values[k, :] - zero) for k in group)

More rows share the unpacking:

    for a slab of K:  for panel:  piece = (values - zero) * scale, in scratch;  block += left @ piece
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import count_of
from secant.backends.cpu.kernels.dot_microkernel import Piece, add_at, by_dots
from secant.backends.cpu.kernels.narrow_tiling import Block, Tiling
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import SIGNED, float32, int32
from secant.base.sizes import ceil_divide

SLAB = 256  # a multiple of every group size
STEP = 4  # every group size is a multiple of this, and so is K
FEW_ROWS = 4
AHEAD = 2048  # bytes that few rows prefetch


class WeightOnlyGemm(NamedTuple):
    tiling: Tiling
    values: Memory
    scales: Memory  # in panels too, with a row for each group
    zero_points: Memory
    bits: int
    group_size: Index


class _Panel:
    def __init__(self, fn: Function, gemm: WeightOnlyGemm, column: Reg) -> None:
        self._fn, self._gemm, self._tile = fn, gemm, gemm.tiling.tile
        self.k_size, self.per_byte = count_of(fn, gemm.tiling.depth), 8 // gemm.bits
        self._values = gemm.values + column * (self.k_size // self.per_byte)
        self._first_group = column * ceil_divide(self.k_size, gemm.group_size)

    def groups(self, first: Index, stop: Index) -> Iterator[tuple[Reg, Reg, list[Reg], list[Reg]]]:
        """A loop, which gives each group's two ends, scales and zero points."""
        fn, gemm = self._fn, self._gemm
        with fn.loop(first // gemm.group_size, ceil_divide(stop, gemm.group_size)) as number:
            row, start = self._first_group + number * self._tile.columns, number * gemm.group_size
            scales, zero_points = (
                list(map(as_floats, self._row(memory + row))) for memory in (gemm.scales, gemm.zero_points)
            )
            yield start, fn.min(start + gemm.group_size, stop), scales, zero_points

    def values_at(self, k: Index) -> Pointer:
        return self._values + k * (self._tile.columns // self.per_byte)

    def centered(self, k: Reg, zero_points: list[Reg]) -> Iterator[list[Reg]]:
        """For each value of the bytes at this k, the vectors of value - zero."""
        bits, row = self._gemm.bits, self._row(self.values_at(k))
        for shift in range(0, 8, bits):
            values = [x >> shift if shift + bits == 8 else (x >> shift) & (2**bits - 1) for x in row]
            yield [as_floats(value) - zero for value, zero in zip(values, zero_points)]

    def _row(self, memory: Pointer) -> list[Reg]:
        """Its vectors, with bytes as int32."""
        return [widened((memory + v * self._tile.lanes).load(self._tile.lanes)) for v in range(self._tile.vectors)]


def widened(x: Reg) -> Reg:
    """Bytes as int32. Floats stay as they are."""
    return x if x.dtype == float32 else x.cast("sext" if x.dtype in SIGNED else "zext", int32)


def as_floats(x: Reg) -> Reg:
    return x.cast("sitofp", float32)


def multiply_add(total: Reg, x: Reg, y: Reg) -> Reg:
    return x.intrinsic("fmuladd", y, total)


def weight_only_gemm_kernel(fn: Function, gemm: WeightOnlyGemm, task: Reg) -> None:
    block, are_few = Block.of_task(fn, gemm.tiling, task, float32), count_of(fn, gemm.tiling.rows) <= FEW_ROWS
    with fn.when(are_few):
        _in_registers(fn, gemm, block)
    with fn.when(~are_few):
        _through_scratch(fn, gemm, block)
    block.finish()


def _in_registers(fn: Function, gemm: WeightOnlyGemm, block: Block) -> None:
    tile = gemm.tiling.tile
    with fn.loop(0, block.columns, tile.columns) as column:
        panel = _Panel(fn, gemm, block.first_column + column)
        for row, height in block.row_tiles(heights=(2, 1)):
            rows = block.left_from(0)(row, height)
            for first, stop, scales, zero_points in panel.groups(0, panel.k_size):
                # Even and odd k have sums of their own, so that one need not wait for the other.
                sums = [[[Variable(zero.like(0)) for zero in zero_points] for _ in range(2)] for _ in rows]
                with fn.loop(first, stop, STEP) as k:
                    (panel.values_at(k) + AHEAD).prefetch(level=1)
                    weights = (
                        w for step in range(0, STEP, panel.per_byte) for w in panel.centered(k + step, zero_points)
                    )
                    for step, vectors in enumerate(weights):
                        for left, own in zip(rows, sums):
                            for total, weight in zip(own[step % 2], vectors):
                                total.value = multiply_add(total.value, (left + k)[step].splat(tile.lanes), weight)
                for i, (evens, odds) in enumerate(sums):
                    place = block.sums + ((row + i) * block.stride + column)
                    for v, (even, odd, scale) in enumerate(zip(evens, odds, scales)):
                        add_at(place + v * tile.lanes, (even.value + odd.value) * scale)


def _through_scratch(fn: Function, gemm: WeightOnlyGemm, block: Block) -> None:
    tile, k_size = gemm.tiling.tile, count_of(fn, gemm.tiling.depth)
    unpacked = fn.scratch(float32, SLAB * tile.columns)
    with fn.loop(0, k_size, SLAB) as start, fn.loop(0, block.columns, tile.columns) as column:
        panel, length = _Panel(fn, gemm, block.first_column + column), fn.min(SLAB, k_size - start)
        for first, stop, scales, zero_points in panel.groups(start, start + length):
            with fn.loop(first, stop, panel.per_byte) as k:
                place = unpacked + (k - start) * tile.columns
                for step, vectors in enumerate(panel.centered(k, zero_points)):
                    for v, (weight, scale) in enumerate(zip(vectors, scales)):
                        (place + (step * tile.vectors + v) * tile.lanes).store(weight * scale)
        upcoming = panel.values_at(k_size + start), length * (tile.columns // panel.per_byte)
        by_dots(fn, Piece(tile, block, column, block.left_from(start), unpacked, length, upcoming), multiply_add)
