"""Groups of elementwise ops and reductions, and plain copies, as launches of the loop kernels."""

from collections.abc import Sequence
from typing import Any

from secant.backends.cpu.kernels import loops, transposing
from secant.backends.cpu.kernels.access import Axis, inner_stride, single_axis
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.launch import Callee, Computed, Fixed, Launch
from secant.backends.cpu.lowering import Lowering
from secant.base.config import config
from secant.base.dtypes import bool_, float32
from secant.base.sizes import Shape, Size, ceil_divide, hint, is_one, product, same
from secant.compiler.bodies import Body, Step, body_of
from secant.compiler.fusion import LONGEST_ROW, Group
from secant.compiler.views import Buffer, View, merged_axes
from secant.core.registry import kernels

TASK_ELEMENTS = LONGEST_ROW  # enough work to be worth handing to another thread
SHORT_ROW = 32  # an epilogue over rows no longer than this is unrolled
SHORT_AXIS = 4  # an innermost axis no longer than this would leave most lanes empty
WIDE_LANES, WIDE_STEPS = 32, 8  # a longer body would spill so wide a vector
STRIDED_COLUMNS = 64  # a block this narrow keeps the lines of a transposed operand in the cache


def _axes(shape: Shape, views: Sequence[View], which: Sequence[int]) -> list[Axis]:
    return [Axis(*loop) for loop in merged_axes(shape, [view.broadcast(shape).strides for view in views], which)]


def _loop(body: Body, views: Sequence[View], rows: Sequence[Axis], inner: Axis) -> Loop:
    memory, offsets = tuple(view.buffer for view in views), tuple(view.offset for view in views)
    inner = Axis(inner.size, tuple(map(inner_stride, inner.strides)))
    is_uniform = [all(same(axis.strides[i], 0) for axis in (*rows, inner)) for i in range(len(views))]
    rows = [
        Axis(axis.size, tuple(Fixed(0) if flag else stride for flag, stride in zip(is_uniform, axis.strides)))
        for axis in rows or [single_axis(len(views))]
    ]
    return Loop(body, memory, offsets, tuple(rows), inner)


def _pop_inner(axes: list[Axis], operands: int, avoid_short: bool = False) -> Axis:
    """The axis to lay vectors along. A reduction always takes the last, so that its order depends on sizes alone."""
    longer = [i for i, axis in enumerate(axes) if not isinstance(axis.size, int) or axis.size > SHORT_AXIS]
    return axes.pop(longer[-1] if longer and avoid_short else -1) if axes else Axis(1, (1,) * operands)


def _blocks(rows: int, columns: int, depth: int, work: int, *strides: int) -> tuple[int, int, int]:
    """The rows and columns of a block, and how many blocks there are. `depth` elements are reduced into each, and a
    block takes about `work` in all."""
    elements = max(work // max(depth, 1), 1)
    is_strided = rows > SHORT_AXIS and any(abs(stride) > SHORT_AXIS for stride in strides)
    widest = STRIDED_COLUMNS if is_strided else TASK_ELEMENTS
    block_columns = max(min(columns, widest, ceil_divide(elements, WIDE_LANES) * WIDE_LANES), 1)
    block_rows = max(elements // block_columns, 1)
    return block_rows, block_columns, ceil_divide(rows, block_rows) * ceil_divide(columns, block_columns)


def _fair_share(total: int) -> int:
    """The elements of a task: few enough that every thread gets several, unless all are too few to share."""
    if total <= TASK_ELEMENTS or config.num_threads == 1:
        return TASK_ELEMENTS
    return min(max(total // (8 * config.num_threads), TASK_ELEMENTS // 4), TASK_ELEMENTS)


def _blocked(loop: Loop, depth: Size = 1, is_ordered: bool = False) -> tuple[Loop, Computed]:
    rows, columns = product(axis.size for axis in loop.rows), 1 if loop.reduces_inner else loop.inner.size
    # Blocks that decide the order of a sum follow from sizes alone.
    shares = (TASK_ELEMENTS,) if is_ordered else (Computed(_fair_share, rows * columns * depth), *loop.inner.strides)
    block_rows, block_columns, tasks = Computed.parts(3, _blocks, rows, columns, depth, *shares)
    return loop._replace(block_rows=block_rows, block_columns=block_columns), tasks


def _written(body: Body, memory: Sequence[Buffer]) -> list[Buffer]:
    return [memory[operand] for _, operand in body.stores]


def _flat(body: Body, views: Sequence[View], shape: Shape) -> tuple[Loop, Computed]:
    axes = _axes(shape, views, range(len(shape)))
    reduces = any(step.is_reduction for step in body.steps)
    inner = _pop_inner(axes, len(views), avoid_short=not reduces)
    return _blocked(_loop(body, views, axes, inner), is_ordered=reduces)


def _pointwise(body: Body, views: Sequence[View], shape: Shape) -> set[Any]:
    """The buffers whose elements are read in the very order in which the results are written."""
    in_order = [view.is_whole_buffer and same(product(view.shape), product(shape)) for view in views]
    loaded = len(views) - len(body.stores)
    if not all(in_order[loaded:]):
        return set()
    return {view.buffer for view in views[:loaded]} - {view.buffer for view, ok in zip(views, in_order) if not ok}


def _widened(loop: Loop, shape: Shape) -> Loop:
    """Several vectors at a time, where a long chain of steps runs often enough to repay the longer compilation."""
    steps = loop.body.steps
    is_long = len(steps) > WIDE_STEPS or any(step.name not in (*loops.CHEAP, "load") for step in steps)
    is_plain = all(step.dtype in (float32, bool_) for step in steps) and all(map(_is_fixed, loop.inner.strides))
    is_large = hint(product(shape)) >= 2 * TASK_ELEMENTS and hint(loop.inner.size) >= WIDE_LANES
    return loop._replace(width=Fixed(WIDE_LANES)) if is_long and is_plain and is_large else loop


def _is_fixed(stride: Size) -> bool:
    return isinstance(stride, Fixed)


def _map(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape) -> None:
    (loop, tasks), pointwise = _flat(body, views, shape), _pointwise(body, views, shape)
    kernel = loops.copy_kernel if pointwise and len(body.steps) == 1 else loops.map_kernel
    lowering.steps.append(
        Launch(kernel, _widened(loop, shape), tasks, _written(body, loop.memory), pointwise=pointwise)
    )


def _reduce(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape, axes: Sequence[int]) -> None:
    kept = _axes(shape, views, [axis for axis in range(len(shape)) if axis not in axes])
    reduced = _axes(shape, views, axes)
    depth = product(axis.size for axis in reduced)
    reduces_inner = all(is_one(size) for size in shape[axes[-1] + 1 :])
    inner = _pop_inner(reduced if reduces_inner else kept, len(views))
    loop = _loop(body, views, kept, inner)._replace(reduced=tuple(reduced), reduces_inner=reduces_inner)
    # Walking down columns, whole cache lines are better. Each lane is its own sum there, so the order stays the same.
    is_wide = not reduces_inner and hint(inner.size) >= WIDE_LANES and len(body.steps) <= WIDE_STEPS
    loop, tasks = _blocked(
        loop._replace(width=Fixed(WIDE_LANES if is_wide else loops.width_for(lowering.target))), depth
    )
    lowering.steps.append(Launch(loops.reduce_kernel, loop, tasks, _written(body, loop.memory)))


def _split(lowering: Lowering, body: Body, views: Sequence[View], shape: Shape) -> None:
    """Each block gives a partial result, and a second launch combines those in their fixed order."""
    loop, tasks = _flat(body, views, shape)
    memory, width = list(loop.memory), Fixed(loops.width_for(lowering.target))
    combining = []
    for number, operand in body.stores:
        step = body.steps[number]
        if step.is_reduction:
            wide = loops.accumulator_dtype(step.name, step.dtype)
            memory[operand] = Buffer(wide, _most_blocks(loop))
            steps = (
                Step("load", (0,), wide),
                Step(step.name, (0,), wide, 1, True),
                Step("convert", (1,), step.dtype, 1, True),
            )
            operands = [View(memory[operand], 0, (), ()), views[operand]]
            final = _loop(Body(steps, ((2, 1),)), operands, [], Axis(tasks, (1, 0)))
            final = final._replace(block_rows=1, block_columns=1, reduces_inner=True, width=width)
            combining.append(Launch(loops.reduce_kernel, final, 1, [final.memory[1]]))
    lowering.steps.append(
        Launch(loops.split_kernel, loop._replace(memory=tuple(memory)), tasks, _written(body, memory))
    )
    lowering.steps += combining


def _most_blocks(loop: Loop) -> Size:
    """A bound on what `_blocks` gives. Its blocks, counted whole, are more than half of TASK_ELEMENTS."""
    rows, columns = product(axis.size for axis in loop.rows), loop.inner.size
    return 4 * (rows * columns // TASK_ELEMENTS + columns // TASK_ELEMENTS + 2)


@kernels.register(("cpu", "loop"))
def lower_loop(lowering: Lowering, group: Group) -> None:
    body, views = body_of(lowering, group)
    if group.is_split:
        _split(lowering, body, views, group.shape)
    elif group.axes:
        _reduce(lowering, body, views, group.shape, group.axes)
    else:
        _map(lowering, body, views, group.shape)


def _transposing(source: View, destination: View) -> transposing.Transposing | None:
    axes = _axes(destination.shape, [source, destination], range(len(destination.shape)))
    rows, columns = (
        next((axis for axis in axes if same(axis.strides[side], 1) and hint(axis.size) > SHORT_AXIS), None)
        for side in range(2)
    )
    if not rows or not columns or rows is columns or not source.buffer or source.dtype.itemsize != 4:
        return None
    outer = tuple(axis for axis in axes if axis is not rows and axis is not columns) or (single_axis(2),)
    return transposing.Transposing(
        source.buffer, destination.buffer, (source.offset, destination.offset), outer, rows, columns
    )


@kernels.register(("cpu", "copy"))
def lower_copy(lowering: Lowering, source: View, destination: View) -> None:
    if turned := _transposing(source, destination):
        squares = ceil_divide(turned.rows.size, transposing.SIDE) * ceil_divide(turned.columns.size, transposing.SIDE)
        tasks = product(axis.size for axis in turned.outer) * squares
        lowering.steps.append(Launch(transposing.transposing_kernel, turned, tasks, [turned.destination]))
        return
    _map(lowering, Body((Step("load", (0,), source.dtype),), ((0, 1),)), [source, destination], destination.shape)


def epilogue_of(lowering: Lowering, group: Group) -> tuple[Callee, list[Buffer]]:
    """What a product's kernel calls with each finished block, and the buffers that this writes."""
    body, views = body_of(lowering, group)
    *leading, last = range(len(group.shape))
    (inner,) = _axes(group.shape, views, [last]) or [Axis(1, (1,) * len(views))]
    loop = _widened(_loop(body, views, _axes(group.shape, views, leading), inner), group.shape)
    if isinstance(inner.size, int) and inner.size <= SHORT_ROW and hint(product(group.shape)) >= TASK_ELEMENTS // 2:
        rows = tuple(Axis(axis.size, tuple(Fixed(0) if same(x, 0) else x for x in axis.strides)) for axis in loop.rows)
        loop = loop._replace(rows=rows, inner=loop.inner._replace(size=Fixed(inner.size)), width=Fixed(0))
    epilogue = Callee(loops.epilogue_kernel, loop, ("ptr", *["i64"] * 5), _pointwise(body, views, group.shape))
    return epilogue, _written(body, loop.memory)


def prefetcher_for(epilogue: Callee) -> Callee:
    """What a product's kernel calls before each tile. It covers the operands that have rows of their own."""
    loop = epilogue.arguments
    streams = [
        i
        for i, (memory, stride) in enumerate(zip(loop.memory, loop.inner.strides))
        if memory and same(stride, 1) and not same(loop.rows[-1].strides[i], 0)
    ]

    stored = {operand for _, operand in loop.body.stores}

    def chosen(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[i] for i in streams)

    *rows, inner = (Axis(axis.size, chosen(axis.strides)) for axis in (*loop.rows, loop.inner))
    narrowed = Loop(
        Body((), tuple((0, number) for number, i in enumerate(streams) if i in stored)),
        chosen(loop.memory),
        chosen(loop.offsets),
        tuple(rows),
        inner,
    )
    return Callee(loops.prefetch_kernel, narrowed, ("i64",) * 4, epilogue.pointwise)
