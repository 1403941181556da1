"""The instructions that multiply narrow numbers and add up neighbouring products, and which CPUs have each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from secant.backends.llvm.builder import Reg
from secant.backends.llvm.targets import Target
from secant.base.dtypes import DType, bfloat16, int8, int16, int32, uint8


class Dot(NamedTuple):
    """`add(totals, left, right)` adds to each 32-bit lane the dot product of the operands' elements in that lane."""

    feature: str
    vector_bytes: int
    left: DType  # the right operand is signed
    add: Callable[[Reg, Reg, Reg], Reg]


def _intrinsic(name: str, element: str, per_lane: int) -> Callable[[Reg, Reg, Reg], Reg]:
    def add(totals: Reg, *operands: Reg) -> Reg:
        fn, type = totals.fn, f"<{totals.lanes * per_lane} x {element}>"
        typed = [fn.assign(f"bitcast {operand} to {type}", int32, totals.lanes) for operand in operands]
        for operand in typed:
            operand.type = type
        return fn.call(name, [totals, *typed], totals.dtype, totals.lanes)

    return add


DOTS = (
    Dot("avx512vnni", 64, uint8, _intrinsic("llvm.x86.avx512.vpdpbusd.512", "i32", 1)),
    Dot("avxvnni", 32, uint8, _intrinsic("llvm.x86.avx512.vpdpbusd.256", "i32", 1)),
    Dot("dotprod", 16, int8, _intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", "i8", 4)),
    Dot("avx512bf16", 64, bfloat16, _intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", "bfloat", 2)),
)

# By the bytes of a vector, the widest first: the feature and the intrinsic.
PAIRS_OF_BYTES = {64: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"), 32: ("avx2", "llvm.x86.avx2.pmadd.ub.sw")}
PAIRS_OF_SHORTS = {
    64: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    32: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    16: ("sse2", "llvm.x86.sse2.pmadd.wd"),
}


# Byte by byte, the second operand picks from the first's 16.
LOOKUPS = {
    64: ("avx512bw", "llvm.x86.avx512.pshuf.b.512"),
    32: ("avx2", "llvm.x86.avx2.pshuf.b"),
    16: ("neon", "llvm.aarch64.neon.tbl1.v16i8"),
}


def _has(target: Target, feature: str) -> bool:
    return f"+{feature}" in target.features.split(",")


def dot_for(target: Target, *dtypes: DType) -> Dot | None:
    """The target's instruction for a left operand of one of these dtypes, if it has one."""
    fitting = (dot for dot in DOTS if dot.left in dtypes and dot.vector_bytes == target.vector_bytes)
    return next((dot for dot in fitting if _has(target, dot.feature)), None)


def byte_dtype(target: Target) -> DType:
    """The 8-bit dtype that the target multiplies by signed weights."""
    return dot.left if (dot := dot_for(target, uint8, int8)) else uint8


def _usable(forms: dict[int, tuple[str, str]], target: Target) -> dict[int, str]:
    """LLVM aborts on an intrinsic that is wider than the target's vectors, even if the CPU has it."""
    return {
        width: name for width, (needs, name) in forms.items() if width <= target.vector_bytes and _has(target, needs)
    }


def has_pairs_of_bytes(target: Target) -> bool:
    return bool(_usable(PAIRS_OF_BYTES, target))


def pairs_of_bytes(unsigned: Reg, signed: Reg) -> Reg:
    """int16 sums of two neighbouring products of the operands' bytes. A sum that does not fit saturates."""
    size = unsigned.lanes * unsigned.dtype.itemsize
    result = _by_parts(PAIRS_OF_BYTES, unsigned.cast("bitcast", int8, size), signed.cast("bitcast", int8, size), int16)
    assert result is not None
    return result


def pairs_of_shorts(x: Reg, y: Reg) -> Reg:
    """int32 sums of two neighbouring products of int16 vectors."""
    result = _by_parts(PAIRS_OF_SHORTS, x, y, int32)
    return neighbours_added(x.cast("sext", int32) * y.cast("sext", int32)) if result is None else result


def dot_of_shorts(totals: Reg, left: Reg, right: Reg) -> Reg:
    """What a dot instruction would make of words that hold two int16."""
    totals += pairs_of_shorts(*(x.cast("bitcast", int16, 2 * x.lanes) for x in (left, right)))
    return totals.pinned() if totals.fn.module.target.name == "avx2" else totals


def looked_up(table: Sequence[float], indices: Reg) -> Reg:
    """Each byte of a whole vector replaced by that one of 16 int8 numbers."""
    fn, size = indices.fn, indices.lanes * indices.dtype.itemsize
    places = indices.cast("bitcast", int8, size)
    if name := _usable(LOOKUPS, fn.module.target).get(size):
        found = fn.call(name, [fn.vector([*table] * (size // len(table)), int8), places], int8, size)
    else:
        found = places
        for place, number in enumerate(table):
            found = fn.select(places.equals(place), number, found)
    return found.cast("bitcast", indices.dtype, indices.lanes)


def neighbours_added(x: Reg) -> Reg:
    return x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2))


def joined(first: Reg, second: Reg) -> Reg:
    return first.shuffle(range(2 * first.lanes), second)


def _by_parts(forms: dict[int, tuple[str, str]], x: Reg, y: Reg, dtype: DType) -> Reg | None:
    """The widest form that the target has, as often as the vectors need it. None if it has none."""
    for width, name in _usable(forms, x.fn.module.target).items():
        lanes = width // x.dtype.itemsize
        if lanes <= x.lanes:
            spans = [range(first, first + lanes) for first in range(0, x.lanes, lanes)]
            parts = [x.fn.call(name, [x.shuffle(span), y.shuffle(span)], dtype, lanes // 2) for span in spans]
            while parts[1:]:
                parts = list(map(joined, parts[::2], parts[1::2]))
            return parts[0]
    return None
