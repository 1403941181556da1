"""Which matmuls go to the GEMV kernel, which takes one row or a few.

If the rows are a dynamic dimension, it and the GEMM kernel are both launched, and one has no tasks. So the bits depend
on the actual sizes alone.
"""

from collections.abc import Callable
from dataclasses import replace

from secant.backends.cpu.kernels.access import axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.gemv import BLOCK_ELEMENTS, MOST_ROWS, Gemv, gemv_kernel
from secant.backends.cpu.kernels.tiny_matmul import LARGEST, TASK_MATRICES, TinyMatmuls, tiny_matmul_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of
from secant.backends.cpu.runtime.launch import Callee, Computed, Fixed, Launch
from secant.backends.llvm.builder import NATIVE_FLOATS
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, hint, is_one, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View

TASK_WORK = 1 << 15  # multiply-adds that are worth handing to another thread
LONG_TASK = 1 << 19  # each task starts its runs of memory cold, so a thread's share is cut only into tasks this long
MANY_MATRICES = 32
UNIT = 16  # columns; whole cache lines and vectors


def launch_by_rows(lowering: Lowering, group: Group, left: View, right: View, in_tiles: Callable[[], None]) -> None:
    """`right` is (*batch, K, columns) and `left` (*batch, *rows, K). `in_tiles` launches the general kernel."""
    *batch, k_size, columns = right.shape
    rows, by_dots = product(left.shape[len(batch) : -1]), same(right.strides[-2], 1)
    is_dense = same(left.strides[-1], 1) and (by_dots or same(right.strides[-1], 1))
    # Float32 weights are prepacked, which serves two rows and more as well.
    is_prepacked = group.inputs[1] in lowering.invariant and right.dtype == left.dtype
    may_be_few = not isinstance(rows, int) or rows <= MOST_ROWS
    if is_prepacked:
        may_be_few = is_one(rows) and not lowering.is_large_transformer
    is_gemv = left.dtype == float32 and is_dense and may_be_few
    if _is_tiny_stack(left, right):
        _launch_tiny(lowering, group, left, right, is_pairwise=is_gemv and by_dots)
        return
    if not is_gemv:
        in_tiles()
        return
    epilogue, written = epilogue_of(lowering, group) if isinstance(rows, int) else _for_many(lowering, rows, in_tiles)
    block_columns, tasks = Computed.parts(2, _blocks, product(batch), rows, k_size, columns, int(by_dots))
    batch_axes = axes_of(left.shape, [left.strides, right.strides], range(len(batch)))
    row_axes = axes_of(left.shape, [left.strides], range(len(batch), len(left.shape) - 1))
    arguments = Gemv(
        left.buffer,
        right.buffer,
        (left.offset, right.offset),
        batch_axes or (single_axis(2),),
        row_axes,
        k_size,
        columns,
        right_strides=(Fixed(1), right.strides[-1]) if by_dots else (right.strides[-2], Fixed(1)),
        block_columns=block_columns,
        epilogue=epilogue,
    )
    lowering.steps.append(Launch(gemv_kernel, arguments, tasks, written))


def _is_tiny_stack(left: View, right: View) -> bool:
    is_tiny = all(isinstance(size, int) and 0 < size <= LARGEST for size in (*left.shape[-2:], right.shape[-1]))
    is_stack = len(left.shape) == len(right.shape) and hint(product(right.shape[:-2])) >= MANY_MATRICES
    return is_tiny and is_stack and left.dtype == right.dtype and left.dtype in NATIVE_FLOATS


def _launch_tiny(lowering: Lowering, group: Group, left: View, right: View, is_pairwise: bool) -> None:
    (epilogue, written), batch = epilogue_of(lowering, group), right.shape[:-2]
    job = TinyMatmuls(
        left.buffer,
        right.buffer,
        (left.offset, right.offset),
        axes_of(left.shape, [left.strides, right.strides], range(len(batch))),
        (tuple(map(inner_stride, left.strides[-2:])), tuple(map(inner_stride, right.strides[-2:]))),
        tuple(Fixed(hint(size)) for size in (*left.shape[-2:], right.shape[-1])),
        is_pairwise,
        epilogue,
    )
    lowering.steps.append(Launch(tiny_matmul_kernel, job, ceil_divide(product(batch), TASK_MATRICES), written))


def _for_many(lowering: Lowering, rows: Size, in_tiles: Callable[[], None]) -> tuple[Callee, list[Buffer]]:
    """Launch the general kernel so that it has tasks only for many rows. Gives its epilogue, and what that writes."""
    first = len(lowering.steps)
    in_tiles()
    general = lowering.steps[-1]
    for place, step in enumerate(lowering.steps[first:], first):
        if step is general or general.arguments.right in step.writes:  # not the copies that the epilogue reads
            lowering.steps[place] = replace(step, tasks=Computed(_if_many, rows, step.tasks))
    return general.arguments.epilogue, general.writes


def _if_many(rows: int, tasks: int) -> int:
    return tasks if rows > MOST_ROWS else 0


def _blocks(batch: int, rows: int, k_size: int, columns: int, by_dots: int) -> tuple[int, int]:
    """A task's columns, and the number of tasks. Where the matrix's rows run along memory, long runs read faster."""
    if not 0 < rows <= MOST_ROWS or not columns:
        return UNIT, 0
    threads = ceil_divide(config.num_threads, max(batch, 1))
    worthwhile = max(k_size * columns * (rows + 1) // (2 * TASK_WORK), 1)
    fewest = ceil_divide(columns, BLOCK_ELEMENTS // rows // UNIT * UNIT)
    to_balance = min(ceil_divide(k_size * columns * rows, threads * LONG_TASK), 4) if by_dots and threads > 1 else 1
    rounds = max(ceil_divide(fewest, threads), to_balance)
    width = ceil_divide(columns, max(min(rounds * threads, worthwhile), fewest) * UNIT) * UNIT
    return width, batch * ceil_divide(columns, width)
