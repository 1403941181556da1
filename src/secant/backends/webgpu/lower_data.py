"""Joining, padding, indexing and scanning, as launches."""

from dataclasses import replace

from secant.backends.webgpu.kernels.nest import Bound, Lookup, Nest
from secant.backends.webgpu.kernels.recurrence import run_recurrence
from secant.backends.webgpu.kernels.scatter import run_scatter
from secant.backends.webgpu.lowering import Launch, Lowering, copying, counter, followed
from secant.base.sizes import product, same
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.graph import Var
from secant.core.registry import kernels
from secant.primitives.movement import Widths, replaced


def _around(lowering: Lowering, view: View, start: int, stop: int) -> View:
    """As three axes: those before `start`, those up to `stop`, and the rest."""
    return lowering.reshaped(view, tuple(map(product, (view.shape[:start], view.shape[start:stop], view.shape[stop:]))))


kernels["webgpu", "concat"] = Lowering.concat
kernels["webgpu", "update_slice"] = Lowering.update_slice


@kernels.register(("webgpu", "pad"))
def lower_pad(lowering: Lowering, group: Group, x: View, filler: View, widths: Widths) -> None:
    x, filler, out = lowering.in_memory(x), lowering.in_memory(filler), lowering.result(group)
    shifted = x.sliced(tuple(-before for before, _ in widths), out.shape, (1,) * len(widths))
    padded = [axis for axis, pair in enumerate(widths) if not all(same(width, 0) for width in pair)]
    counters = [counter(-widths[axis][0], out.shape, {axis: 1}) for axis in padded]
    bounds = tuple(Bound(3 + number, x.shape[axis]) for number, axis in enumerate(padded))
    lowering.launch(Nest(copying(x.dtype), (shifted, out, filler, *counters), out.shape, bounds=bounds, filler=2))


@kernels.register(("webgpu", "take"))
def lower_take(lowering: Lowering, group: Group, x: View, indices: View, axis: int) -> None:
    x, out, after = lowering.in_memory(x), lowering.result(group), len(x.shape) - axis - 1
    table = replace(x, shape=out.shape, strides=replaced(x.strides, axis, *(0,) * len(indices.shape)))
    lookup = Lookup(2, x.shape[axis], x.strides[axis])
    lowering.launch(Nest(copying(x.dtype), (table, out, followed(indices, after)), out.shape, lookup=lookup))


@kernels.register(("webgpu", "scatter"))
def lower_scatter(
    lowering: Lowering, group: Group, x: View, indices: View, updates: View, axis: int, add: bool
) -> None:
    updates = _around(lowering, lowering.dense(updates), axis, axis + len(indices.shape))
    indices, table = lowering.dense(indices), _around(lowering, lowering.in_place(group), axis, axis + 1)
    lowering.steps.append(Launch(run_scatter, (table, indices, updates, add), [table.buffer]))


@kernels.register(("webgpu", "recurrence"))
def lower_recurrence(lowering: Lowering, group: Group, terms: View, factors: View, axis: int, reverse: bool) -> None:
    def in_order(view: View) -> View:
        view = _around(lowering, lowering.in_memory(view).broadcast(group.shape), axis, axis + 1)
        return view.sliced((0, view.shape[1] - 1, 0), view.shape, (1, -1, 1)) if reverse else view

    factor: Var = group.inputs[1]
    is_sum = factor.constant is not None and bool((factor.constant == 1).all())
    operands = in_order(terms), None if is_sum else in_order(factors), in_order(lowering.result(group))
    lowering.steps.append(Launch(run_recurrence, operands, [operands[-1].buffer]))
