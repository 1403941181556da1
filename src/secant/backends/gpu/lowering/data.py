"""Joining, padding, indexing and scanning, as launches."""

from dataclasses import replace

from secant.backends.gpu.kernels.nest import Bound, Lookup, Nest, copying
from secant.backends.gpu.kernels.recurrence import run_recurrence
from secant.backends.gpu.kernels.scatter import run_scatter
from secant.backends.gpu.lowering.context import Launch, Lowering, buffers_of, counter, lowerings, with_trailing_axes
from secant.base.sizes import Shape, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.graph import Var
from secant.primitives.movement import Widths, replaced


def _around(lowering: Lowering, view: View, start: int, stop: int) -> View:
    """As three axes: those before `start`, those up to `stop`, and the rest."""
    return lowering.reshaped(view, tuple(map(product, (view.shape[:start], view.shape[start:stop], view.shape[stop:]))))


lowerings["concat"] = Lowering.concat
lowerings["update_slice"] = Lowering.update_slice


@lowerings.register("pad")
def lower_pad(lowering: Lowering, group: Group, x: View, filler: View, widths: Widths) -> None:
    x, filler, out = lowering.in_memory(x), lowering.in_memory(filler), lowering.result(group)
    shifted = x.sliced(tuple(-before for before, _ in widths), out.shape, (1,) * len(widths))
    padded = [axis for axis, pair in enumerate(widths) if not all(same(width, 0) for width in pair)]
    counters = [counter(-widths[axis][0], out.shape, {axis: 1}) for axis in padded]
    bounds = tuple(Bound(3 + number, x.shape[axis]) for number, axis in enumerate(padded))
    lowering.launch(Nest(copying(x.dtype), (shifted, out, filler, *counters), out.shape, bounds=bounds, filler=2))


@lowerings.register("take")
def lower_take(lowering: Lowering, group: Group, x: View, indices: View, axis: int) -> None:
    x, out, after = lowering.in_memory(x), lowering.result(group), len(x.shape) - axis - 1
    table = replace(x, shape=out.shape, strides=replaced(x.strides, axis, *(0,) * len(indices.shape)))
    views, lookup = (table, out, with_trailing_axes(indices, after)), Lookup(0, 2, x.shape[axis], x.strides[axis])
    lowering.launch(Nest(copying(x.dtype), views, out.shape, lookups=(lookup,)))


@lowerings.register("dynamic_slice")
def lower_read(lowering: Lowering, group: Group, x: View, starts: View, axes: tuple[int, ...], shape: Shape) -> None:
    _copy_slice(lowering, lowering.in_memory(x), lowering.result(group), starts, axes, is_write=False)


@lowerings.register("dynamic_update_slice")
def lower_write(lowering: Lowering, group: Group, x: View, update: View, starts: View, axes: tuple[int, ...]) -> None:
    if update.buffer is x.buffer:  # copying the slice first lets x be written in place
        update = lowering.copied(update)
    _copy_slice(lowering, lowering.in_place(group), update, starts, axes, is_write=True)


def _copy_slice(
    lowering: Lowering, whole: View, part: View, starts: View, axes: tuple[int, ...], is_write: bool
) -> None:
    """Between `part` and the slice of `whole` that has its shape."""
    region, batch = replace(whole, shape=part.shape), len(starts.shape) - 1
    first = replace(starts, shape=starts.shape[:-1], strides=starts.strides[:-1])
    views, lookups = [part, region] if is_write else [region, part], []
    for number, axis in enumerate(axes):
        lookups.append(Lookup(int(is_write), len(views), whole.shape[axis] - part.shape[axis] + 1, whole.strides[axis]))
        start = replace(first, offset=first.offset + number * starts.strides[-1])
        views.append(with_trailing_axes(start, len(part.shape) - batch))
    lowering.launch(Nest(copying(whole.dtype), views, part.shape, lookups=tuple(lookups)))


@lowerings.register("scatter")
def lower_scatter(
    lowering: Lowering, group: Group, x: View, indices: View, updates: View, axis: int, add: bool
) -> None:
    updates = _around(lowering, updates, axis, axis + len(indices.shape))
    indices = lowering.reshaped(indices, (product(indices.shape),))
    table = _around(lowering, lowering.in_place(group), axis, axis + 1)
    lowering.steps.append(Launch(run_scatter, (table, indices, updates, add), buffers_of(table)))


@lowerings.register("recurrence")
def lower_recurrence(lowering: Lowering, group: Group, terms: View, factors: View, axis: int, reverse: bool) -> None:
    def in_order(view: View) -> View:
        view = _around(lowering, lowering.in_memory(view).broadcast(group.shape), axis, axis + 1)
        return view.sliced((0, view.shape[1] - 1, 0), view.shape, (1, -1, 1)) if reverse else view

    factor: Var = group.inputs[1]
    is_sum = factor.constant is not None and bool((factor.constant == 1).all())
    operands = in_order(terms), None if is_sum else in_order(factors), in_order(lowering.result(group))
    lowering.steps.append(Launch(run_recurrence, operands, buffers_of(operands[-1])))
