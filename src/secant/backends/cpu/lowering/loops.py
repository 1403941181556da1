"""Groups of elementwise ops and reductions as launches of the loop kernels."""

from collections.abc import Sequence

from secant.backends.cpu.kernels import columns, loops
from secant.backends.cpu.kernels.access import SHUFFLED_STRIDES, Axis
from secant.backends.cpu.kernels.loops import Lookup, Loop
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.lookups import LookedUp
from secant.backends.cpu.lowering.nests import (
    TASK_ELEMENTS,
    WIDE_LANES,
    WIDE_STEPS,
    cost_of,
    loop_of,
    shared_axes,
    widened,
    written_by,
)
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.backends.llvm.builder import NATIVE_FLOATS
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Shape, Size, ceil_divide, hint, is_one, product, rounded_up, same
from secant.compiler.bodies import Body, Step, body_of
from secant.compiler.fusion import Group
from secant.compiler.in_place import read_pointwise
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels

SHORT_AXIS = 4  # an innermost axis no longer than this would leave most lanes empty
LONG_ROW = 8 * WIDE_LANES
LONG_COLUMN = 32  # terms. Fewer do not repay keeping their totals in memory
STRIDED_COLUMNS = 64  # a block this narrow keeps the lines of a transposed operand in the cache
MANY_READS = 4
TASKS_A_THREAD = 8  # so many even out the threads' loads
SMALLEST_TASK = TASK_ELEMENTS // 4


@kernels.register(("cpu", "loop"))
def lower_loop(lowering: Lowering, group: Group) -> None:
    body, views = body_of(lowering, group)
    if group.is_split:
        _launch_split(lowering, body, views, group.shape)
    elif group.axes:
        _launch_reduce(lowering, body, views, group.shape, group.axes)
    else:
        launch_map(lowering, body, [_without_gathers(lowering, view, group.shape) for view in views], group.shape)


def _without_gathers(lowering: Lowering, view: View, shape: Shape) -> View:
    """A strided row that many rows share is gathered once, and not for each of them."""
    long_axes = [axis for axis in range(-len(shape), 0) if not is_one(shape[axis])]
    if not long_axes or not view.buffer or hint(shape[long_axes[-1]]) <= SHORT_AXIS:
        return view
    is_strided = hint(view.broadcast(shape).strides[long_axes[-1]]) not in (0, 1)
    is_shared = hint(product(shape)) >= max(MANY_READS * hint(product(view.shape)), SMALLEST_TASK)
    return lowering.copied(view) if is_strided and is_shared else view


def launch_map(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape) -> None:
    loop, tasks = flat_loop(body, views, shape)
    pointwise = read_pointwise(body, views, shape)
    kernel = loops.copy_kernel if pointwise and len(body.steps) == 1 else loops.map_kernel
    kernel = loops.subtracting_kernel if pointwise and _subtracts_a_number(body, views) else kernel
    lookups = [Lookup(Fixed(i), *view.lookup) for i, view in enumerate(views) if isinstance(view, LookedUp)]
    loop = loop._replace(lookups=tuple(lookups))
    lowering.steps.append(Launch(kernel, widened(loop, shape), tasks, written_by(loop), pointwise=pointwise))


def _subtracts_a_number(body: Body, views: Sequence[View]) -> bool:
    is_subtraction = [(step.name, step.operands) for step in body.steps[2:]] == [("subtract", (0, 1))]
    is_large = hint(product(views[0].shape)) > TASK_ELEMENTS and views[0].dtype in NATIVE_FLOATS
    return is_subtraction and is_large and len(views) == 3 and not views[1].shape


def _launch_reduce(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape, axes: Sequence[int]) -> None:
    kept = shared_axes(shape, views, [axis for axis in range(len(shape)) if axis not in axes])
    reduced = shared_axes(shape, views, axes)
    reduced_size = product(axis.size for axis in reduced)
    reduces_inner = all(is_one(size) for size in shape[axes[-1] + 1 :])
    if _launched_by_columns(lowering, body, views, kept, reduced, reduces_inner):
        return
    inner = _pop_inner(reduced if reduces_inner else kept, len(views))
    loop = loop_of(body, views, kept, inner)._replace(reduced=tuple(reduced), reduces_inner=reduces_inner)
    # Walking down columns, whole cache lines are better. Each lane is its own sum there, so the order stays the same.
    is_wide = not reduces_inner and hint(inner.size) >= WIDE_LANES and len(body.steps) <= WIDE_STEPS
    width = WIDE_LANES if is_wide else _width_along(lowering, body, inner)
    loop, tasks = _blocked(loop._replace(width=Fixed(width)), reduced_size)
    lowering.steps.append(Launch(loops.reduce_kernel, loop, tasks, written_by(loop)))


def _launched_by_columns(
    lowering: Lowering, body: Body, views: Sequence[View], kept: list[Axis], reduced: list[Axis], is_last: bool
) -> bool:
    """For a large reduction over one axis, if a kept one runs along memory. It gives the same bits as any other."""
    reductions = [step for step in body.steps if step.is_reduction]
    is_one_pass = all(step.level == step.per_row for step in body.steps)
    if len(reduced) != 1 or not kept or not is_one_pass or len(reductions) > columns.MOST_REDUCTIONS:
        return False
    rounded = {step.name for step in reductions if loops.is_rounded(step.name, step.dtype)}
    place = _transposed_axis(body, kept, *reduced) if is_last else len(kept) - 1
    if place is None or (is_last and rounded - {"reduce_sum"}):
        return False
    inner, length, rows = kept[place], hint(reduced[0].size), kept[:place] + kept[place + 1 :]
    if (
        length < LONG_COLUMN
        or length * hint(inner.size) < TASK_ELEMENTS
        or not (is_last or hint(inner.size) > LONG_ROW)
    ):
        return False
    lanes, count = loops.width_for(lowering.target), product(axis.size for axis in rows)
    interleaving = loops.totals_for("reduce_sum", float32) * lanes if is_last and rounded else 1
    is_wide = hint(inner.size) >= WIDE_LANES and len(body.steps) <= WIDE_STEPS
    block_columns, tasks = Computed.parts(2, _column_blocks, count, inner.size)
    loop = loop_of(body, views, rows, inner)._replace(
        reduced=tuple(reduced), block_columns=block_columns, width=Fixed(WIDE_LANES if is_wide else lanes)
    )
    job = columns.Columns(loop, Fixed(interleaving))
    lowering.steps.append(Launch(columns.columns_kernel, job, tasks, written_by(loop)))
    return True


def _transposed_axis(body: Body, kept: Sequence[Axis], reduced: Axis) -> int | None:
    """The kept axis that runs along memory, if vectors along the reduced one would have to be gathered."""
    gathered = [i for i, stride in enumerate(reduced.strides) if not same(stride, 0) and not same(stride, 1)]
    if not gathered or not all(body.steps[number].per_row for number, _ in body.stores):
        return None
    for place, axis in enumerate(kept):
        is_dense = all(same(stride, 0) or same(stride, 1) for stride in axis.strides[: -len(body.stores)])
        if is_dense and hint(axis.size) > SHORT_AXIS and all(same(axis.strides[i], 1) for i in gathered):
            return place
    return None


def _column_blocks(rows: int, size: int) -> tuple[int, int]:
    """A task's columns, and the number of tasks. Long runs read faster, so each thread gets only one if it can."""
    threads = ceil_divide(config.num_threads, max(rows, 1))
    across = rounded_up(ceil_divide(max(size, 1), columns.MOST_COLUMNS), threads)
    width = rounded_up(ceil_divide(max(size, 1), across), WIDE_LANES)
    return width, rows * ceil_divide(size, width)


def _launch_split(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape) -> None:
    """Each block gives a partial result, and a second launch combines those in their fixed order."""
    loop, tasks = flat_loop(body, views, shape)
    memory, combining = list(loop.memory), []
    for number, operand in body.stores:
        step = body.steps[number]
        if step.is_reduction:
            memory[operand] = Buffer(loops.accumulator_dtype(step.name, step.dtype), _most_blocks(loop))
            combining.append(_combination(lowering, step, memory[operand], tasks, views[operand]))
    loop = loop._replace(memory=tuple(memory), width=Fixed(_width_along(lowering, body, loop.inner)))
    if loops.rounds_a_sum(body) and widened(loop, shape).width > loop.width:  # the sum keeps its order
        loop = loop._replace(width=Fixed(WIDE_LANES if len(body.steps) <= 2 * WIDE_STEPS else 2 * loop.width))
    lowering.steps += [Launch(loops.split_kernel, loop, tasks, written_by(loop)), *combining]


def _width_along(lowering: Lowering, body: Body, row: Axis) -> int:
    """Several vectors hide the wait for the running result, but they reorder it, so it must be one that is exact."""
    is_wide = not loops.rounds_a_sum(body) and hint(row.size) >= LONG_ROW and len(body.steps) <= 2 * WIDE_STEPS
    return WIDE_LANES if is_wide else loops.width_for(lowering.target)


def _combination(lowering: Lowering, reduction: Step, partials: Buffer, count: Computed, result: View) -> Launch:
    steps = (
        Step("load", (0,), partials.dtype),
        Step(reduction.name, (0,), partials.dtype, level=1, per_row=True),
        Step("convert", (1,), reduction.dtype, level=1, per_row=True),
    )
    operands = [View(partials, 0, (), ()), result]
    loop = loop_of(Body(steps, stores=((2, 1),)), operands, rows=[], inner=Axis(count, (1, 0)))
    width = Fixed(loops.width_for(lowering.target))
    loop = loop._replace(block_rows=1, block_columns=1, reduces_inner=True, width=width)
    return Launch(loops.reduce_kernel, loop, 1, written_by(loop))


def _pop_inner(axes: list[Axis], operands: int, avoid_short: bool = False) -> Axis:
    """The axis to lay vectors along. A reduction always takes the last, so that its order depends on sizes alone."""
    longer = [i for i, axis in enumerate(axes) if not isinstance(axis.size, int) or axis.size > SHORT_AXIS]
    return axes.pop(longer[-1] if longer and avoid_short else -1) if axes else Axis(1, (1,) * operands)


def _blocks(rows: int, columns: int, reduced_size: int, work: int, *strides: int) -> tuple[int, int, int]:
    """The rows and columns of a block, and how many blocks there are. `reduced_size` elements are reduced into each,
    and a block takes about `work` in all."""
    elements = max(work // max(reduced_size, 1), 1)
    is_strided = rows > SHORT_AXIS and any(abs(stride) > SHORT_AXIS for stride in strides)
    widest = STRIDED_COLUMNS if is_strided else TASK_ELEMENTS
    block_columns = max(min(columns, widest, rounded_up(elements, WIDE_LANES)), 1)
    block_rows = max(elements // block_columns, 1)
    return block_rows, block_columns, ceil_divide(rows, block_rows) * ceil_divide(columns, block_columns)


def _fair_share(total: int, cost: int) -> int:
    """The elements of a task: few enough that every thread gets several, unless all are too little work to share."""
    if total * cost <= TASK_ELEMENTS or config.num_threads == 1:
        return TASK_ELEMENTS
    return min(max(total // (TASKS_A_THREAD * config.num_threads), SMALLEST_TASK // cost), TASK_ELEMENTS)


def _blocked(loop: Loop, reduced_size: Size = 1, is_ordered: bool = False) -> tuple[Loop, Computed]:
    """The loop with the size of its blocks, and the number of tasks."""
    rows, columns = product(axis.size for axis in loop.rows), 1 if loop.reduces_inner else loop.inner.size
    # Blocks that decide the order of a sum follow from sizes alone.
    share = Computed(_fair_share, rows * columns * reduced_size, cost_of(loop.body))
    shares = (TASK_ELEMENTS,) if is_ordered else (share, *loop.inner.strides)
    block_rows, block_columns, tasks = Computed.parts(3, _blocks, rows, columns, reduced_size, *shares)
    return loop._replace(block_rows=block_rows, block_columns=block_columns), tasks


def flat_loop(body: Body, views: Sequence[View], shape: Shape) -> tuple[Loop, Computed]:
    """One loop over all the axes, in blocks."""
    axes = shared_axes(shape, views, range(len(shape)))
    reduces = any(step.is_reduction for step in body.steps)
    inner = _pop_inner(axes, len(views), avoid_short=not reduces)
    loop = loop_of(body, views, axes, inner)
    if hint(product(shape)) >= TASK_ELEMENTS:  # enough to repay a kernel of its own
        strides = [Fixed(x) if isinstance(x, int) and x in SHUFFLED_STRIDES else x for x in loop.inner.strides]
        loop = loop._replace(inner=Axis(inner.size, tuple(strides)))
    return _blocked(loop, is_ordered=reduces)


def _most_blocks(loop: Loop) -> Size:
    """A bound on what `_blocks` gives. Its blocks, counted whole, are more than half of TASK_ELEMENTS."""
    rows, columns = product(axis.size for axis in loop.rows), loop.inner.size
    return 4 * (rows * columns // TASK_ELEMENTS + columns // TASK_ELEMENTS + 2)
