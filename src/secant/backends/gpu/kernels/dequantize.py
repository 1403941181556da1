"""A quantized matrix as the operand of a GEMM or a GEMV. Its numbers are dequantized in registers, never in memory."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from secant.backends.gpu.builder import Index, Value
from secant.backends.gpu.kernels.strided import Strided
from secant.base.dtypes import float16, float32, int8, uint16, uint32
from secant.base.sizes import ceil_divide, hint, hints
from secant.compiler.views import View
from secant.quantization.blocks import Blocks, Field
from secant.quantization.packing import Packed
from secant.quantization.products import BYTES
from secant.quantization.scheme import Plain, Scheme

RUN = 16  # neighbouring weights of a GEMV's piece. No group of a block is shorter


def _from_bits(bits: Value, flipped: int = 0) -> Value:
    """`(bits ^ flipped) - flipped` as a float. The last bits of 2²³ count in ones, and a conversion is much slower."""
    return (bits ^ (0x4B000000 | flipped)).view(float32) - float(2**23 + flipped)


# A field's float32 numbers from their bits. The lowest two powers of e8m0 are subnormal.
ENCODINGS: dict[str, Callable[[Value], Value]] = {
    "unsigned": _from_bits,
    "int8": lambda bits: _from_bits(bits, flipped=128),
    "float16": lambda bits: bits.fn.convert(bits.cast(uint16).view(float16), float32),
    "e8m0": lambda bits: bits.fn.select(bits < 2, (1 << 21) << bits, (bits - 1) << 23).view(float32),
}


@dataclass(frozen=True)
class Format:
    """What is compiled in of a matrix."""

    scheme: Scheme
    alignment: int = 0  # of each row, up to 4, if its values are neighbouring bytes

    @functools.cached_property
    def pieces(self) -> list[list[int]]:
        """The runs of a block whose lowest bits share bytes, by their first columns."""
        layout, by_byte = self.scheme.layout, dict[int, list[int]]()
        for column, bit in enumerate(layout.values.parts[0].offsets[::RUN] if isinstance(layout, Blocks) else [0]):
            by_byte.setdefault(bit // 8, []).append(column * RUN)
        return list(by_byte.values())

    @property
    def piece_length(self) -> int:
        return RUN * len(self.pieces[0])


class QuantizedMatrix(NamedTuple):
    """An element's offset is `row << column_bits | column`, which takes no division to take apart."""

    format: Format
    arrays: Sequence[View]  # each has two axes
    column_bits: int

    @classmethod
    def of(cls, scheme: Scheme, arrays: Sequence[View], length: int) -> Self:
        """A packed row's length is left out of the format, so that one kernel serves every length."""
        layout = Packed(0) if isinstance(scheme.layout, Packed) else scheme.layout
        return cls(Format(scheme._replace(layout=layout)), arrays, length.bit_length())

    def for_kernel(self) -> "KernelMatrix":
        values, (down, across) = self.arrays[0], hints(self.arrays[0].strides)
        alignment = math.gcd(hint(values.offset), down, 4) if values.dtype in BYTES and across == 1 else 0
        return KernelMatrix(
            replace(self.format, alignment=alignment), [Strided.of(view) for view in self.arrays], self.column_bits
        )


class _Elements(NamedTuple):
    """Neighbours in a row. The first column is a multiple of their count."""

    row: Value
    first: Value
    lanes: int

    def each(self, load: Callable[[Value], Value], group_size: int = 1) -> list[Value]:
        """`load(number of the element's group)`, which is called once if they all share one."""
        if group_size % self.lanes == 0:
            return [load(self.first // group_size)] * self.lanes
        return [load((self.first + lane) // group_size) for lane in range(self.lanes)]


class _Terms(NamedTuple):
    """Those of `quantization.scheme`, for each lane."""

    values: list[Value]
    scale: list[Value]
    zero_point: list[Value] | None
    minimum: list[Value] | None


class _Row:
    """The bytes of a row. Neighbours are read as words, and each of those once."""

    def __init__(self, array: Strided, row: Value, alignment: int) -> None:
        self.array, self.row, self.alignment = array, row, alignment
        self._read: dict[Hashable, list[Value]] = {}

    def bits(self, block: Value, size: int, table: Sequence[Sequence[int]], index: Value, width: int) -> list[Value]:
        """Numbers of `width` bits, none of which leaves its byte. They lie at the bits `table[index]` of a block of
        `size` bytes."""
        firsts, (steps, *others) = [own[0] for own in table], {tuple(bit - own[0] for bit in own) for own in table}
        shifts, mask = [first % 8 for first in firsts], 2**width - 1
        is_regular = not others and all(step >= 0 and step % 8 + max(shifts) < 8 for step in steps)
        if not (self.alignment and is_regular and len(steps) > 1):
            places = [block * (8 * size) + _looked_up(own, index) for own in zip(*table)]
            return [self.array.load(block.fn, self.row, at >> 3).cast(uint32) >> (at & 7) & mask for at in places]
        starts, count = key = tuple(first // 8 for first in firsts), max(steps) // 8 + 1
        if key not in self._read:
            is_aligned = math.gcd(self.alignment, size, *starts) == 4
            self._read[key] = self._words(block * size + _looked_up(starts, index), count, is_aligned)
        words = [word >> _looked_up(shifts, index) for word in self._read[key]]
        return [words[step // 32] >> step % 32 & mask for step in steps]

    def _words(self, byte: Value, count: int, is_aligned: bool) -> list[Value]:
        fn, buffer = byte.fn, self.array.buffer
        assert buffer
        first = self.array.at(fn, self.row) + byte
        words = [fn.load_word(buffer, (first >> 2) + i) for i in range(ceil_divide(count, 4))]
        if is_aligned:
            return words
        last, shift = fn.load_word(buffer, first + (count - 1) >> 2), (first & 3) * 8
        return [low >> shift | high << 1 << 31 - shift for low, high in zip(words, [*words[1:], last])]


class KernelMatrix(NamedTuple):
    format: Format
    arrays: Sequence[Strided]
    column_bits: Index

    def load(self, offset: Value, lanes: int) -> list[Value]:
        """The float32 numbers from this offset on, which is a multiple of `lanes`."""
        row, layout = self._row(offset), self.format.scheme.layout
        first = offset - (row.row << self.column_bits)
        if not isinstance(layout, Blocks):
            return self._numbers(self._of_arrays(row, _Elements(row.row, first, lanes)))
        length = layout.values.length
        columns, index = range(0, length, lanes), first % length // lanes
        return self._numbers(self._of_blocks(layout, row, first // length, columns, index, lanes))

    def piece(self, offset: Value, number: Value) -> list[tuple[Value, list[Value]]]:
        """Of the row that starts at this offset: each run's first column, and its numbers."""
        layout, pieces = self.format.scheme.layout, self.format.pieces
        if not isinstance(layout, Blocks):
            return [(number * RUN, self.load(offset + number * RUN, RUN))]
        row, block, index, runs = self._row(offset), number // len(pieces), number % len(pieces), []
        for columns in zip(*pieces, strict=True):
            terms = self._of_blocks(layout, row, block, columns, index, RUN)
            runs.append((block * layout.values.length + _looked_up(columns, index), self._numbers(terms)))
        return runs

    def _row(self, offset: Value) -> _Row:
        return _Row(self.arrays[0], offset >> self.column_bits, self.format.alignment)

    def _value(self, bits: Value, encoding: str) -> Value:
        if codebook := self.format.scheme.codebook:
            return _chosen([bits.fn.constant(x, float32) for x in codebook], bits)
        return ENCODINGS[encoding](bits)

    def _numbers(self, terms: _Terms) -> list[Value]:
        numbers, zero_point = [], self.format.scheme.zero_point
        for lane, value in enumerate(terms.values):
            if terms.zero_point or zero_point:
                value -= terms.zero_point[lane] if terms.zero_point else float(zero_point or 0)
            scale = terms.scale[lane]
            numbers.append(terms.minimum[lane].plus_product(value, scale) if terms.minimum else value * scale)
        return numbers

    def _of_arrays(self, own: _Row, elements: _Elements) -> _Terms:
        """Of the `Plain` and `Packed` layouts."""
        (stored, *parameters), scheme, fn = self.arrays, self.format.scheme, elements.row.fn
        (row, first, lanes), group_size, is_plain = elements, scheme.group_size or 1, isinstance(scheme.layout, Plain)
        assert stored.buffer
        if is_plain and stored.buffer.dtype not in BYTES:
            loaded = elements.each(lambda column: stored.load(fn, row, column))
            values = [
                self._value(fn.convert(x, uint32), "") if scheme.codebook else fn.convert(x, float32) for x in loaded
            ]
        else:  # as blocks of whole bytes
            width = 8 if is_plain else scheme.bits
            length, encoding = max(lanes, 8 // width), "int8" if stored.buffer.dtype == int8 else "unsigned"
            table = [range(i * width, (i + lanes) * width, width) for i in range(0, length, lanes)]
            found = own.bits(first // length, length * width // 8, table, first % length // lanes, width)
            values = [self._value(bits, encoding) for bits in found]

        def parameter(array: Strided) -> list[Value]:
            by_row = scheme.layout == Plain(-2)
            own, shared_by = row // group_size if by_row else row, 1 if by_row else group_size
            shared_by = lanes if array.strides[1] is None else shared_by
            return elements.each(lambda group: fn.convert(array.load(fn, own, group), float32), shared_by)

        scale, *rest = map(parameter, parameters)
        zero_point, minimum = rest[0] if scheme.zero_point is None else None, rest[-1] if scheme.has_minimum else None
        return _Terms(values, scale, zero_point, minimum)

    def _of_blocks(
        self, layout: Blocks, row: _Row, block: Value, columns: Sequence[int], index: Value, lanes: int
    ) -> _Terms:
        """From `columns[index]` of the block on."""

        def read(field: Field, count: int, decode: Callable[[Value], Value]) -> list[Value]:
            firsts = [column * field.length // layout.values.length for column in columns]
            words, shift = list[Value](), 0
            for width, offsets in field.parts:
                part = row.bits(block, layout.size, [offsets[first : first + count] for first in firsts], index, width)
                words = [low | high << shift for low, high in zip(words, part)] if words else part
                shift += width
            numbers = [decode(word) - float(field.bias) if field.bias else decode(word) for word in words]
            return numbers if field.factor == 1 else [number * field.factor for number in numbers]

        def product(fields: Sequence[Field]) -> list[Value]:
            factors = [read(field, 1, ENCODINGS[field.encoding])[0] for field in fields]
            return [functools.reduce(operator.mul, factors)] * lanes

        values = read(layout.values, lanes, lambda bits: self._value(bits, layout.values.encoding))
        return _Terms(values, product(layout.scale), None, product(layout.minimum) if layout.minimum else None)


def _highest_bit(count: int) -> int:
    """Of an index below `count`."""
    return 1 << ((count - 1).bit_length() - 1)


def _looked_up(table: Sequence[int], index: Value) -> Index:
    """`table[index]` without memory. In a layout each bit of the index mostly adds a fixed amount."""
    if len(set(table)) == 1:
        return table[0] % 2**32
    bit = _highest_bit(len(table))
    low, is_high = _looked_up(table[:bit], index), (index & bit).differs(0)
    step, *others = {(b - a) % 2**32 for a, b in zip(table, table[bit:])}
    if others:
        return index.fn.select(is_high, _looked_up(table[bit:], index), low)
    return index.fn.select(is_high, step, 0) + low


def _chosen(table: Sequence[Value], index: Value) -> Value:
    if len(table) == 1:
        return table[0]
    bit = _highest_bit(len(table))
    return index.fn.select((index & bit).differs(0), _chosen(table[bit:], index), _chosen(table[:bit], index))
