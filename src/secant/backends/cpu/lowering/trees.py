"""An ensemble of decision trees as a launch."""

from secant.backends.cpu.kernels.data import Dense
from secant.backends.cpu.kernels.trees import WALKS, Ensemble, ensemble_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.config import config
from secant.base.sizes import ceil_divide, hint, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels

BLOCK_BYTES = 256 << 10  # of a task's features and results, which share the L2 cache with one tree
SHORT_TASK = 512  # walks. Fewer are not worth handing to another thread


def _task_rows(rows: int, row_bytes: int, trees: int) -> int:
    """As many as the cache holds, since each task fetches every tree, and the same number of tasks for each thread."""
    rounds = max(ceil_divide(rows * row_bytes, BLOCK_BYTES * config.num_threads), 1)
    height = max(ceil_divide(rows, rounds * config.num_threads), ceil_divide(SHORT_TASK, max(trees, 1)))
    return height if rows < WALKS * config.num_threads else rounded_up(height, WALKS)


@kernels.register(("cpu", "tree_ensemble"))
def lower_ensemble(
    lowering: Lowering, group: Group, x: View, nodes: View, trees: View, weights: View, targets: int, aggregate: str
) -> None:
    (rows, features), (leaves, width), count = x.shape, weights.shape, trees.shape[0]
    operands = [Dense(view.buffer, view.offset) for view in map(lowering.dense, (x, nodes, trees, weights))]
    out = Dense(lowering.result(group).buffer)
    task_rows = Computed(_task_rows, rows, (features + targets) * x.dtype.itemsize, count)
    fixed = [Fixed(hint(size)) for size in (features, nodes.shape[1], width)]
    job = Ensemble._make([*operands, out, rows, task_rows, count, leaves, *fixed, targets, aggregate])
    lowering.steps.append(Launch(ensemble_kernel, job, Computed(ceil_divide, rows, task_rows), [out.memory]))
