"""A quantized matrix as a GEMM's operand. Its numbers are dequantized in registers, and never lie in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from secant.backends.gpu.builder import Builder, Index, Value
from secant.backends.gpu.kernels.strided import Strided
from secant.base.dtypes import float16, float32, int8, uint16, uint32
from secant.compiler.views import View
from secant.quantization.blocks import Bits, Blocks, Field
from secant.quantization.packing import Packed
from secant.quantization.scheme import Plain, Scheme

# A field's float32 numbers from their bits. The lowest two powers of e8m0 are subnormal.
ENCODINGS: dict[str, Callable[[Builder, Value], Value]] = {
    "unsigned": lambda fn, bits: fn.convert(bits, float32),
    "int8": lambda fn, bits: fn.convert(bits.cast(int8), float32),
    "float16": lambda fn, bits: fn.convert(bits.cast(uint16).view(float16), float32),
    "e8m0": lambda fn, bits: fn.select(bits < 2, (1 << 21) << bits, (bits - 1) << 23).view(float32),
}


@dataclass(frozen=True)
class Format:
    """A scheme as one argument, which is compiled in."""

    scheme: Scheme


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
        return KernelMatrix(self.format, [Strided.of(view) for view in self.arrays], self.column_bits)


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


class KernelMatrix(NamedTuple):
    format: Format
    arrays: Sequence[Strided]
    column_bits: Index

    def load(self, offset: Value, lanes: int) -> list[Value]:
        """The float32 numbers from this offset on, which is a multiple of `lanes`."""
        fn, scheme, row = offset.fn, self.format.scheme, offset >> self.column_bits
        elements, layout = _Elements(row, offset - (row << self.column_bits), lanes), scheme.layout
        terms = self._of_blocks(layout, elements) if isinstance(layout, Blocks) else self._of_arrays(elements)
        numbers = []
        for lane, value in enumerate(terms.values):
            if scheme.codebook:
                value = _chosen([fn.constant(x, float32) for x in scheme.codebook], fn.convert(value, uint32))
            value = fn.convert(value, float32)
            if terms.zero_point or scheme.zero_point:
                value -= terms.zero_point[lane] if terms.zero_point else float(scheme.zero_point or 0)
            value *= terms.scale[lane]
            numbers.append(value + terms.minimum[lane] if terms.minimum else value)
        return numbers

    def _of_arrays(self, elements: _Elements) -> _Terms:
        """Of the `Plain` and `Packed` layouts."""
        (stored, *parameters), scheme, fn = self.arrays, self.format.scheme, elements.row.fn
        row, group_size = elements.row, scheme.group_size or 1

        def value(column: Value) -> Value:
            if isinstance(scheme.layout, Plain):
                return stored.load(fn, row, column)
            return _extracted(stored, row, column * scheme.bits, scheme.bits)

        def parameter(array: Strided) -> list[Value]:
            by_row = scheme.layout == Plain(-2)
            own, shared_by = row // group_size if by_row else row, 1 if by_row else group_size
            shared_by = elements.lanes if array.strides[1] is None else shared_by
            return elements.each(lambda group: fn.convert(array.load(fn, own, group), float32), shared_by)

        scale, *rest = map(parameter, parameters)
        zero_point, minimum = rest[0] if scheme.zero_point is None else None, rest[-1] if scheme.has_minimum else None
        return _Terms(elements.each(value), scale, zero_point, minimum)

    def _of_blocks(self, layout: Blocks, elements: _Elements) -> _Terms:
        (array,), (row, first, lanes), length = self.arrays, elements, layout.values.length
        start, place = first // length * (8 * layout.size), first % length

        def part(bits: Bits, index: Value, count: int) -> list[Value]:
            """Of the `count` numbers from `index * count` on."""
            firsts = bits.offsets[::count]
            at = start + _looked_up(firsts, index)
            steps = [[a - b for a, b in zip(bits.offsets[lane::count], firsts)] for lane in range(count)]
            return [_extracted(array, row, at + _looked_up(own, index), bits.width) for own in steps]

        def read(field: Field, index: Value, count: int = 1) -> list[Value]:
            words, shift = part(field.parts[0], index, count), field.parts[0].width
            for bits in field.parts[1:]:
                words = [low | high << shift for low, high in zip(words, part(bits, index, count))]
                shift += bits.width
            numbers = [ENCODINGS[field.encoding](row.fn, word) for word in words]
            numbers = [number - float(field.bias) for number in numbers] if field.bias else numbers
            return numbers if field.factor == 1 else [number * field.factor for number in numbers]

        def product(fields: Sequence[Field]) -> list[Value]:
            total, *others = (read(field, place // (length // field.length))[0] for field in fields)
            for other in others:
                total *= other
            return [total] * lanes

        values = read(layout.values, place // lanes, lanes)
        return _Terms(values, product(layout.scale), None, product(layout.minimum) if layout.minimum else None)


def _extracted(array: Strided, row: Value, bit: Value, width: int) -> Value:
    """The bits from this one of a row on, which lie within one byte."""
    return array.load(row.fn, row, bit >> 3).cast(uint32) >> (bit & 7) & (2**width - 1)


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
