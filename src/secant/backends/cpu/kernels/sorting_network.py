"""Bitonic sorting networks in vector registers (Batcher, "Sorting networks and their applications", 1968).

Each element lies on a numbered wire, and a stage compares every wire `w` with `w ^ mask`. Some bits of a wire's number
choose its lane, and the others its register. Before a stage, shuffles move the mask's top bit out of the lanes, so
that each comparison is between whole registers and none of its lanes is wasted.
"""

from collections.abc import Sequence
from typing import TypeAlias

from secant.backends.llvm.builder import Reg

# What is sorted: one integer, or a key and the index that breaks its ties. Each Reg may be a vector.
Record: TypeAlias = tuple[Reg, ...]


def precedes(x: Record, y: Record) -> Reg:
    return x[0] < y[0] if len(x) == 1 else (x[0] < y[0]) | (x[0].equals(y[0]) & (x[1] < y[1]))


def _in_order(x: Record, y: Record) -> tuple[Record, Record]:
    if len(x) == 1:
        return (x[0].intrinsic("smin", y[0]),), (x[0].intrinsic("smax", y[0]),)
    swaps, select = precedes(y, x), x[0].fn.select
    return tuple(select(swaps, b, a) for a, b in zip(x, y)), tuple(select(swaps, a, b) for a, b in zip(x, y))


class _Wires:
    def __init__(self, vectors: Sequence[Record], lane_bits: Sequence[int]) -> None:
        self._lane_bits = list(lane_bits)  # each as a power of two
        self._count = len(vectors) << len(lane_bits)
        self._held = list(zip(self._layout(), vectors))
        self._last_bit = self._count // 2

    def _layout(self) -> list[list[int]]:
        """The wires of each register."""
        lanes = [0]
        for bit in self._lane_bits:
            lanes += [lane | bit for lane in lanes]
        return [[first | lane for lane in lanes] for first in range(self._count) if not first & lanes[-1]]

    def _gathered(self, wanted: list[int]) -> Record:
        """These wires, which lie in one register or two."""
        sources = [(wires, vector) for wires, vector in self._held if not set(wires).isdisjoint(wanted)]
        lanes = [wire for wires, _ in sources for wire in wires]
        order = list(map(lanes.index, wanted))
        words = zip(*(vector for _, vector in sources))
        return sources[0][1] if lanes == wanted else tuple(first.shuffle(order, *second) for first, *second in words)

    def compare(self, mask: int) -> None:
        top = 1 << mask.bit_length() - 1
        if top in self._lane_bits:
            self._lane_bits[self._lane_bits.index(top)] = self._last_bit
        held: list[tuple[list[int], Record]] = []
        for low in (wires for wires in self._layout() if not wires[0] & top):
            high = [wire ^ mask for wire in low]
            held += zip((low, high), _in_order(self._gathered(low), self._gathered(high)))
        self._held, self._last_bit = held, top

    def merge(self, size: int) -> None:
        """Sort each run of `size` wires, whose halves are sorted."""
        self.compare(size - 1)
        for shift in range(2, size.bit_length()):
            self.compare(size >> shift)

    def in_order(self) -> list[Record]:
        lanes = 1 << len(self._lane_bits)
        while missing := [1 << shift for shift in range(len(self._lane_bits)) if 1 << shift not in self._lane_bits]:
            self._lane_bits = sorted([missing[-1], *sorted(self._lane_bits)[:-1]])
            self._held = [(wires, self._gathered(wires)) for wires in self._layout()]
        return [self._gathered(list(range(first, first + lanes))) for first in range(0, self._count, lanes)]


def _bits_below(count: int) -> list[int]:
    return [1 << shift for shift in range(count.bit_length() - 1)]


def sorted_block(vectors: Sequence[Record]) -> list[Record]:
    """All the lanes of two or more vectors, sorted."""
    lanes = vectors[0][0].lanes
    # Any element may start on any wire. The low bits are compared most often, so they start out choosing the register.
    wires = _Wires(vectors, [bit * len(vectors) for bit in _bits_below(lanes)])
    for half in _bits_below(lanes * len(vectors)):
        wires.merge(2 * half)
    return wires.in_order()


def merged(first: Sequence[Record], second: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """The lower and the upper half of two sorted runs of one length."""
    lanes = first[0][0].lanes
    wires = _Wires([*first, *second], _bits_below(lanes))
    wires.merge(2 * lanes * len(first))
    vectors = wires.in_order()
    return vectors[: len(first)], vectors[len(first) :]
