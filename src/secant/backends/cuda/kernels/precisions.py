"""The kinds of numbers that tensor cores multiply, and how float32 gets its full accuracy from them.

In 32-bit words the operands of all kinds are alike: a step of K is 32 bytes, whatever they hold.

A float32 is split into a high and a low TF32 number, and three of their four products are summed (Ootomo and Yokota,
"Recovering single precision accuracy from Tensor Cores"). A tensor core truncates its running sum, so such sums start
afresh after a few steps, with their small terms first, and ordinary additions join them.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from secant.backends.gpu.builder import Value
from secant.base.dtypes import HALVES, DType, bfloat16, float16, float32, int8, int32, uint8, uint16, uint32

Words: TypeAlias = Sequence[Value]  # uint32, with the first element in the lowest bits
Parts: TypeAlias = Sequence[Words]  # the numbers themselves, or their high and their low parts

STEP_BYTES = 32
SLAB_STEPS = 4
PTX_TYPES = {bfloat16: "bf16", float16: "f16", float32: "tf32", int8: "s8", uint8: "u8"}

HIGH, LOW = 0, 1
TF32_BITS, HALF_TF32_ULP, SIGN_BIT, ONE_BITS = 0xFFFFE000, 0x1000, 0x80000000, 0x3F800000
ROUNDS_TO_INFINITY = (2 - 2**-11) * 2.0**127


@dataclass(frozen=True)
class Precision:
    left: DType
    right: DType
    is_right_exact: bool = False  # in TF32, as a widened 16-bit float is. That saves one of the three products

    @property
    def is_split(self) -> bool:
        return self.left == float32

    @property
    def accumulator(self) -> DType:
        return int32 if self.left.itemsize == 1 else float32

    @property
    def step(self) -> int:
        """The elements of K that one instruction takes."""
        return STEP_BYTES // self.left.itemsize

    @property
    def terms(self) -> list[tuple[int, int]]:
        """The left and right parts whose products are summed, the largest last."""
        return [(LOW, HIGH), (HIGH, LOW), (HIGH, HIGH)][: 3 - self.is_right_exact] if self.is_split else [(0, 0)]

    @property
    def ptx_types(self) -> str:
        return f"{PTX_TYPES[self.left]}.{PTX_TYPES[self.right]}"

    @property
    def run(self) -> int:
        """The steps that `plus_products` takes at once. More would save additions, but not fit in registers."""
        return 2 if self.is_split else 1

    def left_parts(self, words: Words) -> Parts:
        return list(zip(*map(_split, words))) if self.is_split else [words]

    def right_parts(self, words: Words) -> Parts:
        """An exact number's second part is the whole of it. Its first serves only to keep an infinity away from the
        left's low part."""
        parts = self.left_parts(words)
        return [parts[HIGH], words] if self.is_right_exact else parts

    def plus_products(self, totals: Sequence[Value], lefts: Sequence[Parts], rights: Sequence[Parts]) -> list[Value]:
        """A warp's 16 × 16 totals, plus the products of the fragments of a run of steps.

        Lane 4g + t holds rows g and g + 8. Its total 4j + 2v + e is in row g + 8v and column 8j + 2t + e.
        """
        fn, total = totals[0].fn, "s32" if self.accumulator == int32 else "f32"
        text = f"mma.sync.aligned.m16n8k{self.step}.row.col.{total}.{self.ptx_types}.{total} "
        text += "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$0, $1, $2, $3};"
        sums = [totals[0].like(0)] * 8 if self.is_split else list(totals)
        for a, b in self.terms:
            for left, right in zip(lefts, rights, strict=True):
                sums[:4] = fn.ptx(text, *left[a], *right[b][:2], tied=sums[:4])
                sums[4:] = fn.ptx(text, *left[a], *right[b][2:], tied=sums[4:])
        return list(map(operator.add, totals, sums)) if self.is_split else sums


def precision_for(left: DType, right: DType, accumulator: DType) -> Precision | None:
    if accumulator == int32:
        return Precision(left, right) if {left, right} <= {int8, uint8} else None
    if accumulator != float32:
        return None
    return Precision(left, right) if left == right in HALVES else Precision(float32, float32, right in HALVES)


def _split(word: Value) -> tuple[Value, Value]:
    """The sum of the two parts is exact, and a tensor core drops at most two bits of the low one.

    The largest floats are truncated, since rounding would make them infinite. The high part of an infinity or a NaN is
    ±1, so that the other operand's low part, which may be 0 or have either sign, never meets it.
    """
    fn, x = word.fn, word.view(float32)
    size = fn.apply("abs", x)
    high = fn.select(size < ROUNDS_TO_INFINITY, word + HALF_TF32_ULP, word) & TF32_BITS
    high = fn.select(size < float("inf"), high, word & SIGN_BIT | ONE_BITS)
    return high, (x - high.view(float32)).view(uint32)


def packed(numbers: Sequence[Value], dtype: DType) -> Words:
    """Numbers as words of a dtype. They have that dtype already, or else one of the two is float32."""
    fn, count = numbers[0].fn, 4 // dtype.itemsize
    runs = [numbers[first : first + count] for first in range(0, len(numbers), count)]
    if dtype == float32:
        return [fn.convert(x, float32).view(uint32) for x in numbers]
    if numbers[0].dtype == float32:
        return [fn.ptx(f"cvt.rn.{PTX_TYPES[dtype]}x2.f32 $0, $2, $1;", *run, gives=[uint32])[0] for run in runs]
    bits, width = uint16 if count == 2 else uint8, 32 // count
    shifted = [[x.view(bits).cast(uint32) << width * i for i, x in enumerate(run)] for run in runs]
    return [functools.reduce(operator.or_, run) for run in shifted]
