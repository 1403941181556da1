"""A tile's totals in registers, and the two instructions that add a slab's products to them.

With `mma.sync` each warp loads its fragments of both operands. With `wgmma`, four warps have the tensor cores read
shared memory while they go on. Both leave the totals in the same places.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeAlias

from secant.backends.cuda.kernels.precisions import SLAB_STEPS, Precision, Words
from secant.backends.cuda.kernels.shared_memory import SharedMatrix, registers
from secant.backends.gpu.builder import Builder, Index, Value, Variable
from secant.backends.gpu.llvm_dialect import WARP
from secant.base.dtypes import int32

SIDE = 16  # of a block of totals, of which each lane holds eight
WARPGROUP = 128

Blocks: TypeAlias = list[list[list[Variable]]]  # down, across, and a lane's own


def values_of(variables: Sequence[Variable]) -> list[Value]:
    return [variable.value for variable in variables]


def assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


def zero_blocks(fn: Builder, precision: Precision, rows: int, columns: int) -> Blocks:
    zero = fn.constant(0, precision.accumulator)
    return [[[Variable(zero) for _ in range(8)] for _ in range(columns // SIDE)] for _ in range(rows // SIDE)]


def add_product(
    blocks: Blocks, precision: Precision, left: SharedMatrix, right: SharedMatrix, corner: Sequence[Index], count: int
) -> None:
    """blocks += left @ right, from the corner's row and column on, over so many steps. It uses `mma.sync`."""
    fn, (top, side) = left.address.fn, corner

    def add_run(left: SharedMatrix, right: SharedMatrix, steps: Sequence[int]) -> None:
        rows = range(0, len(blocks) * SIDE, SIDE)
        lefts = [[precision.left_parts(left.left_fragment(top, row, step)) for step in steps] for row in rows]
        for j, column in enumerate(zip(*blocks)):
            rights = [right.right_fragments(side, j * SIDE, step) for step in steps]
            for block, own in zip(column, lefts):
                assign(block, precision.plus_products(values_of(block), own, rights))

    if not precision.is_split:
        for step in range(count):
            add_run(left, right, [step])
        return
    with fn.loop(0, 2 * count, 2 * precision.run) as chunks:
        fn.ptx('.pragma "nounroll";')  # the runs do not depend on each other, so the assembler would overlap and spill
        add_run(left._replace(skipped=chunks), right._replace(skipped=chunks), range(precision.run))


class Totals:
    """Of one warp, by `mma.sync`."""

    reads_asynchronously: ClassVar[bool] = False

    def __init__(self, fn: Builder, precision: Precision, tile: tuple[int, int], warps: tuple[int, int]) -> None:
        self.fn, self.precision = fn, precision
        warp, (rows, columns) = fn.thread // WARP, (size // count for size, count in zip(tile, warps))
        self.row, self.column = warp // warps[1] * rows, warp % warps[1] * columns
        self.blocks = zero_blocks(fn, precision, rows, columns)

    @classmethod
    def takes(cls, precision: Precision) -> bool:
        return True

    @classmethod
    def slabs_in_use(cls, precision: Precision) -> int:
        """How many may still be being read after `end`."""
        return 0

    def begin(self, left: SharedMatrix, right: SharedMatrix) -> None:
        add_product(self.blocks, self.precision, left, right, (self.row, self.column), SLAB_STEPS)

    def end(self) -> None:
        """Called after the work that can overlap with the products."""

    def finish(self) -> None:
        """Called after the last slab."""

    def place(self, number: int | Value) -> tuple[Value, Value]:
        """The row and the column in the tile of one of this thread's totals."""
        lane, block, across = self.fn.thread % WARP, number // 8, len(self.blocks[0])
        row = self.row + lane // 4 + (block // across * SIDE + number // 2 % 2 * 8)
        return row, self.column + lane % 4 * 2 + (block % across * SIDE + number // 4 % 2 * 8 + number % 2)

    def __iter__(self) -> Iterator[Variable]:
        return (variable for line in self.blocks for block in line for variable in block)


class WarpgroupTotals(Totals):
    """By `wgmma`. Each warp has 16 whole rows of the tile."""

    reads_asynchronously = True

    @classmethod
    def takes(cls, precision: Precision) -> bool:
        """Signed times unsigned bytes would need PTX 8.4, and so a later driver."""
        return precision.left == precision.right

    @classmethod
    def slabs_in_use(cls, precision: Precision) -> int:
        return 0 if precision.is_split else 1

    def begin(self, left: SharedMatrix, right: SharedMatrix) -> None:
        fn, self._sums = self.fn, values_of(list(self))
        if self.precision.is_split:
            self._begin_split(left, right)
        else:
            self._fence()
            rows = fn.thread // WARPGROUP * (WARPGROUP // WARP * SIDE)
            for step in range(SLAB_STEPS):
                self._multiply([left.descriptor(rows, step)], right, step, left.is_transposed)
        fn.ptx("wgmma.commit_group.sync.aligned;")

    def _begin_split(self, left: SharedMatrix, right: SharedMatrix) -> None:
        """The left operand goes through registers, where each step is split while the one before is multiplied."""
        *small, (largest_left, largest_right) = self.precision.terms
        self._sums, lefts = [self._sums[0].like(0)] * len(self._sums), []
        for step in range(SLAB_STEPS):
            parts = self.precision.left_parts(left.left_fragment(self.row, 0, step))
            lefts.append([self.fn.ptx("", tied=words) for words in parts])  # computed before the fence
            self._fence()
            for a, b in small:
                self._multiply(lefts[step][a], right.parts[b], step)
        for step, own in enumerate(lefts):
            self._multiply(own[largest_left], right.parts[largest_right], step)

    def _fence(self) -> None:
        self._sums = self.fn.ptx("wgmma.fence.sync.aligned;", tied=self._sums)

    def _multiply(self, left: Words, right: SharedMatrix, step: int, is_left_transposed: bool = False) -> None:
        """`left` is a fragment, or one descriptor."""
        precision, count = self.precision, len(self._sums)
        total, options = ("s32", "") if precision.accumulator == int32 else ("f32", ", 1, 1")  # the operands' signs
        if precision.left.itemsize == 2:
            options += f", {is_left_transposed:d}, {right.is_transposed:d}"
        text = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{precision.step}.{total}.{precision.ptx_types}"
        operands = registers(count), registers(4, count) if len(left) > 1 else f"${count}", f"${count + len(left)}"
        text = f"{{ .reg .pred keep; setp.eq.b32 keep, 0, 0; {text} {', '.join(operands)}, keep{options}; }}"
        self._sums = self.fn.ptx(text, *left, right.descriptor(0, step), tied=self._sums)

    def end(self) -> None:
        sums = self.fn.ptx(f"wgmma.wait_group.sync.aligned {self.slabs_in_use(self.precision)};", tied=self._sums)
        totals = list(self)
        assign(totals, [x.value + y for x, y in zip(totals, sums)] if self.precision.is_split else sums)

    def finish(self) -> None:
        assign(totals := list(self), self.fn.ptx("wgmma.wait_group.sync.aligned 0;", tied=values_of(totals)))
