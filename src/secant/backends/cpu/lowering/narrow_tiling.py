"""How the GEMMs of narrow dtypes see their left operand, and cut their result into tasks."""

from collections.abc import Callable

from secant.backends.cpu.kernels.access import Axis, axes_of, single_axis
from secant.backends.cpu.kernels.int8_packing import WORD
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.kernels.narrow_tiling import Tiling
from secant.backends.cpu.lowering.block_sizes import block_sizes
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of
from secant.backends.cpu.runtime.launch import Computed
from secant.base.sizes import Size, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View

# (batch, rows, columns, K) -> a block's rows and columns, and the number of tasks
Cut = Callable[[Size, Size, Size, Size], list[Computed]]


def loops_over(view: View, which: range) -> tuple[Axis, ...]:
    return axes_of(view.shape, [view.strides], which) or (single_axis(1),)


def in_runs(lowering: Lowering, left: View, k_axes: int = 1) -> View:
    """In memory, with neighbouring elements along its last axes side by side."""
    run = loops_over(left, range(len(left.shape) - k_axes, len(left.shape)))[-1]
    return left if left.buffer and (same(run.strides[0], 1) or same(run.size, 1)) else lowering.copied(left)


def tiling_of(
    lowering: Lowering,
    group: Group,
    left: View,
    tile: Tile,
    batch_axes: int = 0,
    k_axes: int = 1,
    cut: Cut | None = None,
) -> tuple[Tiling, Computed, list[Buffer]]:
    """For a left operand of (*batch, *rows, *K). Also the number of tasks, and the buffers that they write."""
    edges = (0, batch_axes, len(left.shape) - k_axes, len(left.shape))
    ranges, left = list(map(range, edges, edges[1:])), in_runs(lowering, left, k_axes)
    batch, rows, k_size = (product(left.shape[axis] for axis in axes) for axes in ranges)
    sizes = batch, rows, group.shape[-1], k_size
    block_rows, block_columns, tasks = (
        cut(*sizes) if cut else Computed.parts(3, block_sizes, *sizes, tile.rows, tile.columns, WORD)
    )
    epilogue, written = epilogue_of(lowering, group)
    batches, row_axes, k_loops = (loops_over(left, axes) for axes in ranges)
    tiling = Tiling(
        tile, left.buffer, left.offset, batches, row_axes, k_loops, group.shape[-1], block_rows, block_columns, epilogue
    )
    return tiling, tasks, written
