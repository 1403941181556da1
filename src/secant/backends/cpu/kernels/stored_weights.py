"""Reading quantized weights in the layout of their file, so that no repacked copy is needed.

A row of the matrix is a sequence of blocks, whose bit fields `quantization/blocks.py` lists. The same block of several
neighbouring rows is transposed in registers, 16 bytes at a time, so that each 32-bit lane holds a word of one row.
Every field is then a shift and a mask away, and a dot product needs no sum across lanes. The `Packed` layout is read as
blocks with no scales inside.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.instructions import looked_up
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.packing import transposed_quads
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import float16, float32, int32, uint8, uint16, uint32
from secant.base.sizes import ceil_divide
from secant.quantization.blocks import Bits, Blocks, Field, bits_at
from secant.quantization.scheme import Scheme

QUAD = 4  # values in a word, once each has a byte
CHUNK = 16  # bytes of a row that are transposed together
SPAN = 32  # values. A block holds whole spans, and a span whole groups or part of one
LONGEST_PACKED_BLOCK = 128
EACH_BYTE = 0x01010101
AHEAD = 6144  # bytes that are prefetched beyond the next vector of rows
RUNS, MANY_LINES = 4, 8  # so many cache lines for each span arrive faster from several runs of memory than from one
LONGEST_BURST = 24 << 10  # bytes


@dataclass(frozen=True)
class Format:
    """What a kernel compiles in about a matrix. With a fixed row length, one register addresses all of a panel."""

    scheme: Scheme
    row_bytes: int

    @functools.cached_property
    def blocks(self) -> Blocks:
        return blocks_of(self.scheme)

    @property
    def length(self) -> int:
        """Values in a block."""
        return self.blocks.values.length

    @property
    def row_blocks(self) -> int:
        return self.row_bytes // self.blocks.size

    @property
    def is_signed(self) -> bool:
        return self.scheme.kind == "signed" or bool(self.scheme.codebook)

    @property
    def has_offset(self) -> bool:
        """Whether a group has more than a scale."""
        return self.scheme.has_minimum or self.scheme.zero_point is None

    @functools.cached_property
    def order(self) -> tuple[int, ...]:
        """A span's values in the order in which they are read: each four lie at the same bits of one word's bytes."""
        quads: dict[tuple[int, int], list[int]] = {}
        offsets = self.blocks.values.parts[0].offsets[:SPAN]
        for number, offset in enumerate(offsets):
            quads.setdefault(((offset - offsets[0]) // 32, offset % 8), []).append(number)
        return tuple(number for quad in quads.values() for number in quad)


def blocks_of(scheme: Scheme) -> Blocks:
    if isinstance(scheme.layout, Blocks):
        return scheme.layout
    length = max(min(scheme.group_size & -scheme.group_size, LONGEST_PACKED_BLOCK), SPAN, 8 * CHUNK // scheme.bits)
    return Blocks(length * scheme.bits // 8, Field((bits_at(0, scheme.bits, length),)), ())


class Parameter(NamedTuple):
    """The scales, zero points or minimums of a `Packed` matrix."""

    memory: Memory
    offset: Index
    strides: tuple[Index, Index]  # to the next row, which is fixed, and the next group


class Stored(NamedTuple):
    format: Format
    values: Memory
    offset: Index
    parameters: tuple[Parameter, ...]
    rows: Index  # of one matrix of a stack; at least a vector's lanes

    def first_row(self, fn: Function, matrix: Index, wanted: Index) -> tuple[Reg, Reg]:
        """Where to read a vector of rows, and how many rows earlier that is than wanted, so as to stay in bounds."""
        first = fn.min(wanted, self.rows - fn.module.target.lanes(int32))
        return matrix * self.rows + first, wanted - first

    def row_at(self, row: Index) -> Pointer:
        return self.values.to(uint8) + (self.offset + row * self.format.row_bytes)

    def prefetch_first(self, fn: Function, row: Reg) -> None:
        """Ask at once for the rows from `row` on that `prefetch` skips. Waiting for them line by line takes longer."""
        rows = fn.module.target.lanes(int32) + ceil_divide(AHEAD, self.format.row_bytes)
        with fn.loop(0, min(rows * self.format.row_bytes, LONGEST_BURST), CACHE_LINE) as byte:
            (self.row_at(row) + byte).prefetch(level=1)

    def prefetch(self, fn: Function, row: Reg, number: Reg, span: int) -> None:
        """While one span of a block of the rows from `row` on is read, ask for as many bytes of later rows. A burst for
        a whole block would stall."""
        lanes, form = fn.module.target.lanes(int32), self.format
        row, spans = row + (lanes + ceil_divide(AHEAD, form.row_bytes)), form.length // SPAN
        arrays = [(self.row_at(row), lanes * form.blocks.size)]
        for memory, offset, (stride, _) in self.parameters:
            arrays.append((memory + (offset + row * stride), ceil_divide(lanes * stride, form.row_blocks)))
        for start, count in arrays:
            line = CACHE_LINE // start.dtype.itemsize
            runs = RUNS if count >= MANY_LINES * line * spans else 1
            share = ceil_divide(count, runs)
            places = [run * share * form.row_blocks + i for i in range(0, share, line) for run in range(runs)]
            for place in places[span * len(places) // spans : (span + 1) * len(places) // spans]:
                (start + number * share + place).prefetch(level=1)


class BlockReader:
    """One block of a vector of neighbouring rows. Each chunk is loaded when it is first needed."""

    def __init__(self, fn: Function, stored: Stored, row: Reg, number: Reg) -> None:
        self._fn, self._stored, self._row, self._number = fn, stored, row, number
        self._format, self._blocks, self._lanes = stored.format, stored.format.blocks, fn.module.target.lanes(int32)
        self._start = stored.row_at(row) + number * self._blocks.size
        self._chunks: dict[int, list[Reg]] = {}
        self._terms: dict[int, tuple[Reg, Reg | None]] = {}

    def places(self, first: int) -> list[int]:
        """Which of the block's values the quad from `first` on holds."""
        return [first // SPAN * SPAN + number for number in self._format.order[first % SPAN :][:QUAD]]

    def quad(self, first: int) -> Reg:
        """A word for each row, with a value in each byte."""
        parts, shift = [], 0
        for width, offsets in self._blocks.values.parts:
            parts.append(self._spread(Bits(width, tuple(offsets[place] for place in self.places(first))), shift))
            shift += width
        word, codebook = functools.reduce(operator.or_, parts), self._format.scheme.codebook
        return looked_up(codebook, word) if codebook else word

    def terms(self, place: int) -> tuple[Reg, Reg | None]:
        """The scale and the offset of a value's group. A number is (value - fixed zero point) * scale + offset."""
        group = place // self._format.scheme.group_size
        if group not in self._terms:
            scale, zero_point, minimum = self.parameters(group)
            offsets = [x for x in (None if zero_point is None else -zero_point * scale, minimum) if x is not None]
            self._terms[group] = scale, functools.reduce(operator.add, offsets) if offsets else None
        return self._terms[group]

    def parameters(self, group: int) -> tuple[Reg, Reg | None, Reg | None]:
        """The scale of one of the block's groups, and its zero point and its minimum if they are stored."""
        scheme, blocks = self._format.scheme, self._blocks
        if blocks.scale:
            scale = self._product(blocks.scale, group)
            return scale, None, self._product(blocks.minimum, group) if blocks.minimum else None
        column = self._number * self._format.length // scheme.group_size + group
        scale, *rest = (self._gathered(parameter, column) for parameter in self._stored.parameters)
        return scale, rest[0] if scheme.zero_point is None else None, rest[-1] if scheme.has_minimum else None

    def _gathered(self, parameter: Parameter, column: Reg) -> Reg:
        memory, offset, (row_stride, stride) = parameter
        first = memory + (offset + self._row * row_stride + column * stride)
        vector = self._fn.constant(0, memory.dtype, self._lanes)
        for lane in range(self._lanes):
            vector = vector.with_lane(lane, first[lane * row_stride])
        return converted(vector, float32)

    def _product(self, fields: Sequence[Field], group: int) -> Reg:
        groups = self._format.length // self._format.scheme.group_size
        return functools.reduce(operator.mul, (self._read(x, group * x.length // groups) for x in fields))

    def _read(self, field: Field, index: int) -> Reg:
        number, shift = self._fn.constant(0, uint32, self._lanes), 0
        for width, offsets in field.parts:
            word, bit = self._word_with(offsets[index])
            number, shift = number | ((word >> bit) & (2**width - 1)) << shift, shift + width
        if field.encoding == "float16":
            found = converted(number.cast("trunc", uint16).cast("bitcast", float16), float32)
        elif field.encoding == "e8m0":  # 2 ** (number - 128), of which the two least are denormal
            bits = self._fn.select(number < 2, number.like(1 << 21) << (number & 1), (number - 1) << 23)
            found = bits.cast("bitcast", float32)
        else:
            signed = number.cast("bitcast", int32)
            found = (((signed << 24) >> 24 if field.encoding == "int8" else signed) - field.bias).cast(
                "sitofp", float32
            )
        return found if field.factor == 1 else found * field.factor

    def _spread(self, bits: Bits, shift: int) -> Reg:
        """Four values' bits, each moved to `shift` in a byte of its own."""
        (first, *_), mask = bits.offsets, (2**bits.width - 1) << shift
        if bits.offsets == tuple(range(first, first + 32, 8)):
            word, by = self._word_at(first // 8), first % 8 - shift
            return (word >> by if by >= 0 else word << -by) & mask * EACH_BYTE
        assert bits.width == 1 and {offset // 8 for offset in bits.offsets} == {first // 8}
        (word, bit), count = self._word_with(first), QUAD * self._lanes
        repeated = word.cast("bitcast", uint8, count).shuffle([i - i % QUAD + bit // 8 for i in range(count)])
        own = self._fn.vector([1 << offset % 8 for offset in bits.offsets] * self._lanes, uint8)
        return self._fn.select((repeated & own).equals(own), own.like(mask), 0).cast("bitcast", uint32, self._lanes)

    def _word_at(self, byte: int) -> Reg:
        """The four bytes from this one on."""
        start = next((start for start in self._chunks if byte in range(start, start + CHUNK, QUAD)), None)
        if start is None:
            start = next(start for start in range(byte, -1, -QUAD) if start + CHUNK <= self._blocks.size)
        return self._chunk(start)[(byte - start) // QUAD]

    def _word_with(self, bit: int) -> tuple[Reg, int]:
        """Any word that holds this bit of the block, and where in it the bit is."""
        holders = (start for start in self._chunks if start <= bit // 8 < start + CHUNK)
        start = next(holders, min(bit // 8 & -CHUNK, self._blocks.size - CHUNK))
        word, within = divmod(bit - 8 * start, 32)
        return self._chunk(start)[word], within

    def _chunk(self, start: int) -> list[Reg]:
        if start not in self._chunks:
            lines = [self._start + (start + lane * self._format.row_bytes) for lane in range(self._lanes)]
            self._chunks[start] = transposed_quads([line.to(uint32).aligned(1) for line in lines])
        return self._chunks[start]
