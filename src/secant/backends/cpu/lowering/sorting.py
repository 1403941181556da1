"""Sort, argsort and top-k as launches. The sizes at which a graph was traced choose the method, never the result."""

import itertools

from secant.backends.cpu.kernels import shuffling, sorting
from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.merge_sort import INDEX_BITS, Layout
from secant.backends.cpu.kernels.sorting import SCRATCH_BYTES, Result, Rows, Runs, Scratch
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Computed, Launch
from secant.base.dtypes import COMPLEX, FLOATS, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size, ceil_divide, hint, is_static, product, rounded_up, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels

CHUNK_BYTES = 256 << 10  # of records. Two such arrays stay in a core's cache
SHORTEST_CHUNK = 2048
ENOUGH_TASKS = 8
SHORT_ROW = 32  # up to this length, or half this k, a block is the smallest
SORTED_TASK = TASK_ELEMENTS // 4  # elements
BUCKET_BITS = 14  # a bucket has fewer than 2 to this power of random keys, on average
TOP_SHARE = 8  # top-k sorts the whole row unless that is so many times longer than k


@kernels.register(("cpu", "sort"))
def lower_sort(lowering: Lowering, group: Group, x: View, descending: bool) -> None:
    out, rows = lowering.result(group).buffer, _rows(lowering, x, descending)
    if out is None or same(out.size, 0):
        return
    layout = Layout.of(lowering.target, x.dtype, False, hint(rows.length) <= SHORT_ROW)
    _launch_sort(lowering, layout, rows, Result(out, rows.length))
    if x.dtype in FLOATS:
        task_rows = ceil_divide(4 * TASK_ELEMENTS, hint(rows.length))
        ties = sorting.Ties(rows._replace(task_rows=task_rows), out)
        lowering.steps.append(Launch(sorting.restore_ties_kernel, ties, ceil_divide(rows.rows, task_rows), [out]))


@kernels.register(("cpu", "argsort"))
def lower_argsort(lowering: Lowering, group: Group, x: View, count: Size, descending: bool) -> None:
    assert group.anchor is not None
    if x.dtype in COMPLEX:
        return lowering.on_host(group.anchor)
    result, rows = Result(lowering.result(group).buffer, count), _rows(lowering, x, descending)
    if not hint(rows.rows * count):
        return
    is_top, is_huge = TOP_SHARE * hint(count) <= hint(rows.length), hint(rows.length) >> INDEX_BITS - 1 > 0
    is_short = (2 * hint(count) if is_top else hint(rows.length)) <= SHORT_ROW
    layout = Layout.of(lowering.target, x.dtype, True, is_short, is_huge)
    if layout.words == 1:
        rows = rows._replace(flip=Computed(_if_indices_fit, rows.flip, rows.length))
    if is_top:
        _launch_top_k(lowering, layout, Layout.of(lowering.target, x.dtype, False, is_short), rows, result)
    else:
        _launch_sort(lowering, layout, rows, result)


@kernels.register(("cpu", "order_of_random_keys"))
def lower_random_order(lowering: Lowering, group: Group, keys: View) -> None:
    (count,), source, out = keys.shape, lowering.dense_operand(keys), lowering.result(group).buffer
    assert out is not None
    if isinstance(count, int) and not count >> BUCKET_BITS:
        lowering.steps.append(Launch(shuffling.order_kernel, shuffling.Order(source, count, out), 1, [out]))
        return
    bits, buckets = Computed.parts(2, _buckets_for, count)
    slots = Buffer(int64, shuffling.PARTS << shuffling.MOST_BUCKET_BITS)
    job = shuffling.Buckets(source, count, bits, slots, Buffer(keys.dtype, count), Buffer(int64, count))
    counting = job._replace(dealt_keys=None, dealt_indices=None)
    lowering.steps += [
        Launch(shuffling.count_kernel, counting, shuffling.PARTS, [slots]),
        Launch(shuffling.starts_kernel, counting, 1, [slots]),
        Launch(shuffling.deal_kernel, job, shuffling.PARTS, [slots, job.dealt_keys, job.dealt_indices]),
        Launch(shuffling.order_kernel, shuffling.Order(Dense(job.dealt_keys), count, out, job), buckets, [out]),
    ]


def _buckets_for(count: int) -> tuple[int, int]:
    bits = min((count >> BUCKET_BITS).bit_length(), shuffling.MOST_BUCKET_BITS)
    return bits, 1 << bits


def _if_indices_fit(argument: int, length: int) -> int:
    if length >> INDEX_BITS:
        raise UnsupportedError(f"this sort was compiled for a far shorter axis than {length}. Jit the function anew.")
    return argument


def _rows(lowering: Lowering, x: View, descending: bool) -> Rows:
    return Rows(lowering.dense_operand(x), product(x.shape[:-1]), x.shape[-1], -descending, 1)


def _scratch(layout: Layout, capacity: Size, tasks: Size) -> Scratch:
    size = 2 * layout.words * capacity
    fits = is_static([size]) and hint(size) * layout.dtype.itemsize <= SCRATCH_BYTES
    return Scratch(Buffer(layout.dtype, 0 if fits else tasks * size), capacity)


def _merge_levels(layout: Layout, rows: int, length: int) -> int:
    """How often to halve a row: until a chunk fits the cache, and there is work for several threads."""
    levels, longest = 0, CHUNK_BYTES // (layout.words * layout.dtype.itemsize)
    while length > longest << levels or (rows << levels < ENOUGH_TASKS and length >> levels >= 2 * SHORTEST_CHUNK):
        levels += 1
    return levels


def _launch_sort(lowering: Lowering, layout: Layout, rows: Rows, result: Result) -> None:
    levels, padded = _merge_levels(layout, hint(rows.rows), hint(rows.length)), rounded_up(rows.length, layout.block)
    chunk = rounded_up(ceil_divide(padded, 1 << levels), layout.block)
    chunks = ceil_divide(padded, chunk) if levels else 1
    rows = rows._replace(task_rows=ceil_divide(SORTED_TASK, hint(chunk)))
    tasks = ceil_divide(rows.rows * chunks, rows.task_rows)
    runs = [Runs(Buffer(layout.dtype, rows.rows * layout.words * padded), padded) for _ in range(levels + 1)]
    scratch, to = _scratch(layout, chunk, tasks), runs[0] if levels else result
    arguments = sorting.Sort(layout, rows, chunks, chunk, scratch, to)
    lowering.steps.append(Launch(sorting.sort_kernel, arguments, tasks, [scratch.spare, to[0]]))
    for level, (source, out) in enumerate(itertools.pairwise(runs)):
        own = result if level == levels - 1 else Result(Buffer(result.out.dtype, 0), 0)
        merge = sorting.Merge(layout, source, out, chunk * 2**level, chunks, chunk, own, rows.flip)
        lowering.steps.append(Launch(sorting.merge_kernel, merge, rows.rows * chunks, [out.memory, own.out]))


def _launch_top_k(lowering: Lowering, layout: Layout, key_layout: Layout, rows: Rows, result: Result) -> None:
    rows = rows._replace(task_rows=ceil_divide(2 * TASK_ELEMENTS, hint(rows.length)))
    tasks, groups = ceil_divide(rows.rows, rows.task_rows), rounded_up(2 * result.count, key_layout.block)
    scratch = _scratch(layout, 2 * groups + 4 * key_layout.block, tasks)
    arguments = sorting.TopK(layout, key_layout, rows, groups, scratch, result)
    lowering.steps.append(Launch(sorting.top_k_kernel, arguments, tasks, [scratch.spare, result.out]))
