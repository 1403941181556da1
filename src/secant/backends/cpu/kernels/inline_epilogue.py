"""An epilogue that is generated inside the kernel whose sums it finishes.

A GEMM calls its epilogue for a whole block, so that one kernel serves every layer. Where a sum takes only a few
instructions, that second pass would cost as much as the first. Inline, it overlaps with the next sums.
"""

from collections.abc import Callable, Mapping

from secant.backends.cpu.kernels.access import Lanes, moved, same_fixed
from secant.backends.cpu.kernels.loops import Loop, Point
from secant.backends.llvm.builder import Function, Index, Reg

# (the sums of one row, the offset of that row in each moving operand) -> the body's values there
Finisher = Callable[[Reg, Mapping[int, Index]], Point]


def moving_operands(loop: Loop) -> list[int]:
    """Those with rows of their own. All rows share the others, such as a bias."""
    return [i for i in range(len(loop.memory)) if not all(same_fixed(axis.strides[i], 0) for axis in loop.rows)]


def finisher(fn: Function, loop: Loop, column: Index, width: int) -> Finisher:
    """For so many columns from this one on. What all rows share is loaded here, once."""
    moving, lanes = moving_operands(loop), Lanes(width)
    first = Point(fn, loop, moved(loop.offsets, loop.inner, column), lanes, lambda _: None)
    loads = [(number, step.operands) for number, step in enumerate(loop.body.steps) if step.name == "load"]
    shared = {number: first[number] for number, operands in loads if operands and operands[0] not in moving}

    def finish(sums: Reg, row_offsets: Mapping[int, Index]) -> Point:
        offsets = [row_offsets.get(operand, offset) for operand, offset in enumerate(loop.offsets)]
        return Point(fn, loop, moved(offsets, loop.inner, column), lanes, (shared | {0: sums}).get)

    return finish
