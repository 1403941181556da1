"""How a GEMM's result is cut into blocks, one for each task. Large blocks fetch less; small ones balance better."""

import functools
import math

from secant.backends.cpu.kernels.blocks import BLOCK_BYTES, MOST_BLOCK_COLUMNS, MOST_BLOCK_ROWS
from secant.base.config import config
from secant.base.sizes import ceil_divide, rounded_up

# What a block costs beyond its arithmetic, in multiply-adds: for each operand element that it fetches, and once.
FETCH_COST = 6
TASK_COST = 20_000
SMALL_GEMM = 4 * TASK_COST  # a search for its best blocks would take longer than it does

# In words of the left operand times columns: the least work that is worth handing to another thread, and the least for
# which a thread's share is cut further, into at most so many tasks.
SHORT_TASK, LONG_TASK, MOST_ROUNDS = 1 << 12, 1 << 16, 8


def block_sizes(*sizes: int) -> tuple[int, int, int]:
    """A block's rows and columns, and the number of tasks. Takes the arguments of `_best_blocks` after the threads."""
    batch, rows, columns, k_size, tile_rows, tile_columns, itemsize, *_ = sizes
    if 0 < rows * columns * k_size <= SMALL_GEMM and rows <= MOST_BLOCK_ROWS // 2:
        height = rounded_up(rows, tile_rows)
        width = min(_widest(height, tile_rows, tile_columns, itemsize), rounded_up(columns, tile_columns))
        return height, width, batch * ceil_divide(columns, width)
    return _best_blocks(config.num_threads, *sizes)


def _widest(height: int, tile_rows: int, tile_columns: int, itemsize: int) -> int:
    """The columns, in whole tiles, that fit in a block this high. Its last tile may overhang."""
    return min(MOST_BLOCK_COLUMNS, BLOCK_BYTES // itemsize // (height + tile_rows)) // tile_columns * tile_columns


@functools.lru_cache(maxsize=1024)
def _best_blocks(
    threads: int,
    batch: int,
    rows: int,
    columns: int,
    k_size: int,
    tile_rows: int,
    tile_columns: int,
    itemsize: int,
    row_cost: float = FETCH_COST,
    column_cost: float = FETCH_COST,
) -> tuple[int, int, int]:
    if not batch * rows * columns:
        return tile_rows, tile_columns, 0
    best, least = (0, 0, 0), math.inf
    for height, down in cuts(rows, tile_rows, MOST_BLOCK_ROWS):
        for width, across in cuts(columns, tile_columns, _widest(height, tile_rows, tile_columns, itemsize)):
            tasks = batch * down * across
            # Threads never run quite evenly, so part of a task is lost at the end.
            rounds = -(-tasks // threads) + (0.5 if threads > 1 and tasks > 1 else 0)
            time = rounds * ((height * width + row_cost * height + column_cost * width) * k_size + TASK_COST)
            if time < least:
                best, least = (height, width, tasks), time
    return best


@functools.lru_cache(maxsize=1024)
def cuts(total: int, unit: int, most: int) -> list[tuple[int, int]]:
    """Ways to cut an axis evenly into whole units: the length of a part, and the number of parts."""
    fewest = ceil_divide(total, most // unit * unit)
    counts = [fewest + more for more in range(4)] + [fewest << doublings for doublings in range(1, 8)]
    lengths = {-(-total // (count * unit)) * unit for count in counts}
    return [(length, -(-total // length)) for length in sorted(lengths)]


def stored_block_sizes(
    experts: int, rows: int, columns: int, k_size: int, tile_rows: int, unit: int
) -> tuple[int, int, int]:
    """The same for the GEMMs that unpack weights in each task, which is cheapest with tall blocks. With experts, each
    of them has tasks for its own rows, or each row if those are fewer."""
    if not rows * columns:
        return tile_rows, unit, 0
    most = MOST_BLOCK_ROWS // tile_rows * tile_rows
    typical = ceil_divide(2 * rows, experts) if experts else rows
    height = rounded_up(ceil_divide(typical, ceil_divide(typical, most)), tile_rows)
    down = min(rows, experts) if experts else ceil_divide(rows, height)
    work = rows * columns * k_size
    tasks = config.num_threads * min(ceil_divide(work, config.num_threads * LONG_TASK), MOST_ROUNDS)
    wanted = ceil_divide(min(tasks, ceil_divide(work, SHORT_TASK)), down)
    widest = max(min(MOST_BLOCK_COLUMNS, BLOCK_BYTES // 4 // height) // unit, 1) * unit
    width = min(rounded_up(ceil_divide(columns, wanted), unit), widest)
    return height, width, down * ceil_divide(columns, width)
