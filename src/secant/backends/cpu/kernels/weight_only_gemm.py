"""float32 rows times weights that stay packed as codes of 2, 4 or 8 bits, with a scale and a zero point for each span
of the depth. The codes lie in panels of (depth * bits / 8, a tile's width), the first of a byte in its lowest bits.

Few rows read each code too seldom to store it, so it goes from memory to the sum in registers:

    for panel:  for one or two rows:  for span:  block += scale * sum(left[k] * (code[k, :] - zero) for k in span)

More rows share the unpacking:

    for a slab of the depth:  for panel:  piece = (codes - zero) * scale, in scratch;  block += left @ piece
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

SLAB = 256  # a multiple of every span
STEP = 4  # every span is a multiple of this, and so is the depth
FEW_ROWS = 4
AHEAD = 2048  # bytes that few rows prefetch


class CodeProduct(NamedTuple):
    tiling: Tiling
    codes: Memory
    scales: Memory  # in panels too, with a row for each span
    zeros: Memory
    bits: int
    span: Index


class _Panel:
    def __init__(self, fn: Function, product: CodeProduct, column: Reg) -> None:
        self._fn, self._product, self._tile = fn, product, product.tiling.tile
        self.depth, self.per_byte = count_of(fn, product.tiling.depth), 8 // product.bits
        self._codes = product.codes + column * (self.depth // self.per_byte)
        self._first_span = column * ceil_divide(self.depth, product.span)

    def spans(self, first: Index, stop: Index) -> Iterator[tuple[Reg, Reg, list[Reg], list[Reg]]]:
        """A loop, which gives each span's two ends, scales and zero points."""
        fn, product = self._fn, self._product
        with fn.loop(first // product.span, ceil_divide(stop, product.span)) as number:
            row, start = self._first_span + number * self._tile.columns, number * product.span
            scales, zeros = (list(map(_floats, self._row(memory + row))) for memory in (product.scales, product.zeros))
            yield start, fn.min(start + product.span, stop), scales, zeros

    def codes_at(self, k: Index) -> Pointer:
        return self._codes + k * (self._tile.columns // self.per_byte)

    def centred(self, k: Reg, zeros: list[Reg]) -> Iterator[list[Reg]]:
        """For each code of the bytes at this depth, the vectors of code - zero."""
        bits, row = self._product.bits, self._row(self.codes_at(k))
        for shift in range(0, 8, bits):
            codes = [x >> shift if shift + bits == 8 else (x >> shift) & (2**bits - 1) for x in row]
            yield [_floats(code) - zero for code, zero in zip(codes, zeros)]

    def _row(self, memory: Pointer) -> list[Reg]:
        """Its vectors, with bytes as int32."""
        row = [(memory + v * self._tile.lanes).load(self._tile.lanes) for v in range(self._tile.vectors)]
        return row if memory.dtype == float32 else [x.cast("sext" if x.dtype in SIGNED else "zext", int32) for x in row]


def _floats(x: Reg) -> Reg:
    return x.cast("sitofp", float32)


def _multiply_add(total: Reg, x: Reg, y: Reg) -> Reg:
    return x.intrinsic("fmuladd", y, total)


def code_product_kernel(fn: Function, product: CodeProduct, task: Reg) -> None:
    block, are_few = Block(fn, product.tiling, task, float32), count_of(fn, product.tiling.rows) <= FEW_ROWS
    with fn.when(are_few):
        _in_registers(fn, product, block)
    with fn.when(~are_few):
        _through_scratch(fn, product, block)
    block.finish()


def _in_registers(fn: Function, product: CodeProduct, block: Block) -> None:
    tile = product.tiling.tile
    with fn.loop(0, block.columns, tile.columns) as column:
        panel = _Panel(fn, product, block.first_column + column)
        for row, height in block.row_tiles(heights=(2, 1)):
            rows = block.left_from(0)(row, height)
            for first, stop, scales, zeros in panel.spans(0, panel.depth):
                # Even and odd depths have sums of their own, so that one need not wait for the other.
                sums = [[[Variable(zero.like(0)) for zero in zeros] for _ in range(2)] for _ in rows]
                with fn.loop(first, stop, STEP) as k:
                    (panel.codes_at(k) + AHEAD).prefetch(level=1)
                    weights = (w for step in range(0, STEP, panel.per_byte) for w in panel.centred(k + step, zeros))
                    for step, vectors in enumerate(weights):
                        for left, own in zip(rows, sums):
                            for total, weight in zip(own[step % 2], vectors):
                                total.value = _multiply_add(total.value, (left + k)[step].splat(tile.lanes), weight)
                for i, (evens, odds) in enumerate(sums):
                    place = block.sums + ((row + i) * block.stride + column)
                    for v, (even, odd, scale) in enumerate(zip(evens, odds, scales)):
                        add_at(place + v * tile.lanes, (even.value + odd.value) * scale)


def _through_scratch(fn: Function, product: CodeProduct, block: Block) -> None:
    tile, depth = product.tiling.tile, count_of(fn, product.tiling.depth)
    unpacked = fn.scratch(float32, SLAB * tile.columns)
    with fn.loop(0, depth, SLAB) as start, fn.loop(0, block.columns, tile.columns) as column:
        panel, length = _Panel(fn, product, block.first_column + column), fn.min(SLAB, depth - start)
        for first, stop, scales, zeros in panel.spans(start, start + length):
            with fn.loop(first, stop, panel.per_byte) as k:
                place = unpacked + (k - start) * tile.columns
                for step, vectors in enumerate(panel.centred(k, zeros)):
                    for v, (weight, scale) in enumerate(zip(vectors, scales)):
                        (place + (step * tile.vectors + v) * tile.lanes).store(weight * scale)
        upcoming = panel.codes_at(depth + start), length * (tile.columns // panel.per_byte)
        by_dots(fn, Piece(tile, block, column, block.left_from(start), unpacked, length, upcoming), _multiply_add)
