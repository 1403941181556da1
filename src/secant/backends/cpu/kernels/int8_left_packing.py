"""A slab of the int8 GEMM's left operand, brought together in scratch memory and prepared for the microkernels.

    for row in the block:  for group in the slab:  add to the row's sum;  convert, measure and note the outliers

The last group is filled up with the zero point, which adds nothing to any sum.
"""

from secant.backends.cpu.kernels.access import folded
from secant.backends.cpu.kernels.blocks import MOST_BLOCK_ROWS
from secant.backends.cpu.kernels.instructions import pairs_of_shorts
from secant.backends.cpu.kernels.int8_packing import GROUP, SLAB, WORD
from secant.backends.cpu.kernels.narrow_tiling import Block
from secant.backends.llvm.builder import Function, Pointer, Reg, Variable
from secant.base.dtypes import DType, int16, int32, int64, uint8, uint32

SLAB_WORDS = SLAB // WORD
SAFE_VALUE = 127  # two products of this and any weight fit 16 bits
RARE = 32  # outliers are corrected one by one if at most one value in this many is one


class Rows:
    """Values as `dtype`. Moving them and their zero point by 128 changes no difference between them."""

    def __init__(self, fn: Function, zero: Reg, dtype: DType) -> None:
        self._fn, self._zero, self._dtype = fn, zero, dtype
        self._values, self.sums = fn.scratch(zero.dtype, MOST_BLOCK_ROWS * SLAB), fn.scratch(int32, MOST_BLOCK_ROWS)
        self.zero_points = fn.scratch(int32, SLAB_WORDS)  # a row of them

    def words(self, row: Reg, height: int) -> list[Pointer]:
        first = self._values.to(int32) + row * SLAB_WORDS
        return [first + i * SLAB_WORDS for i in range(height)]

    def fill(self, block: Block, first: Reg, length: Reg) -> None:
        fn, zeros = self._fn, self._zero.splat(GROUP)
        with fn.when((length % GROUP).differs(0)), fn.loop(0, block.rows) as i:
            (self._values + (i * SLAB + (length & -GROUP))).store(zeros)
        block.copy_left(first, length, self._values, SLAB)
        with fn.loop(0, length, GROUP) as place:
            (self.zero_points.to(self._dtype) + place).store(self._converted(zeros))
        with fn.loop(0, block.rows) as i:
            total = Variable(fn.constant(0, int16, GROUP))
            with fn.loop(i * SLAB, i * SLAB + length, GROUP) as place:
                values = (self._values + place).load(GROUP)
                centered = _as_shorts(values) - _as_shorts(zeros)
                total.value += centered
                self._keep(place, values, centered)
            self.sums[i] = pairs_of_shorts(total.value, total.value.like(1)).across("add")

    def _converted(self, values: Reg) -> Reg:
        return (values if values.dtype == self._dtype else values ^ -128).cast("bitcast", self._dtype)

    def _keep(self, place: Reg, values: Reg, centered: Reg) -> None:
        if values.dtype != self._dtype:
            (self._values.to(self._dtype) + place).store(self._converted(values))


class WidenedRows(Rows):
    """Also the values minus their zero point, in int16."""

    def __init__(self, fn: Function, zero: Reg) -> None:
        super().__init__(fn, zero, uint8)
        self.centered = fn.scratch(int16, MOST_BLOCK_ROWS * SLAB)

    def _keep(self, place: Reg, values: Reg, centered: Reg) -> None:
        (self.centered + place).store(centered)


class SafeRows(WidenedRows):
    """Also values that cannot saturate, with their energy as `int8_packing.py` has it.

    For weights that could saturate, these are clipped to the 128 values around the zero point and counted from the
    lowest of those. Each value that this changes is an outlier, noted with its place and with what it lost.
    """

    def __init__(self, fn: Function, zero: Reg, weights_saturate: Reg) -> None:
        super().__init__(fn, zero)
        zero = super()._converted(zero)
        lowest = zero.intrinsic("usub.sat", (SAFE_VALUE + 1) // 2).intrinsic("umin", 255 - SAFE_VALUE)
        self._lowest = fn.select(weights_saturate, lowest, 0).splat(GROUP)
        self._highest = fn.select(weights_saturate, zero.like(SAFE_VALUE), 255).splat(GROUP)
        self._energy, self._found = Variable(fn.constant(0, int32, 2)), Variable(fn.index(0))
        self.places, self.losses = (fn.scratch(int32, MOST_BLOCK_ROWS * SLAB // RARE + GROUP) for _ in range(2))

    def fill(self, block: Block, first: Reg, length: Reg) -> None:
        self._most = block.rows * length // RARE
        super().fill(block, first, length)
        self.energy, self.outliers = self._energy.value.across("smax").cast("sext", int64), self._found.value
        self.is_complete = self.outliers <= self._most  # whether all outliers were noted

    def _converted(self, values: Reg) -> Reg:
        return super()._converted(values).intrinsic("usub.sat", self._lowest).intrinsic("umin", self._highest)

    def _keep(self, place: Reg, values: Reg, centered: Reg) -> None:
        super()._keep(place, values, centered)
        fn, safe = self._fn, self._converted(values)
        (self._values.to(uint8) + place).store(safe)
        kept = _as_shorts(safe) - _as_shorts(self._converted(self._zero.splat(GROUP)))
        squares = folded(pairs_of_shorts(kept, kept), Reg.__add__, lanes=2)
        self._energy.value = self._energy.value.intrinsic("smax", squares)

        changed = (safe + self._lowest).differs(super()._converted(values)).cast("bitcast", uint32, 1)
        with fn.when(changed.differs(0) & (self._found.value <= self._most)):
            lost, lanes = fn.scratch(int16, GROUP), Variable(changed)
            lost.store(centered - kept)
            with fn.repeat_while(lambda: lanes.value.differs(0)):
                lane = (~lanes.value & (lanes.value - 1)).intrinsic("ctpop").cast("zext", int64)  # the lowest
                self.places[self._found.value] = (place + lane).cast("trunc", int32)
                self.losses[self._found.value] = lost[lane].cast("sext", int32)
                self._found.value += 1
                lanes.value &= lanes.value - 1


def _as_shorts(values: Reg) -> Reg:
    return values.cast("zext" if values.dtype == uint8 else "sext", int16)
