"""The elementwise ops that are fused after a GEMM, as small kernels that the GEMM's own kernel calls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels import loops
from secant.backends.cpu.kernels.access import Axis
from secant.backends.cpu.kernels.blocks import Destination
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.kernels.margins import Margins, WindowAxis, margins_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.nests import (
    TASK_ELEMENTS,
    loop_of,
    shared_axes,
    widened,
    written_by,
)
from secant.backends.cpu.passes.int16_activations import steps_to_int16
from secant.backends.cpu.passes.requantization import TO_BYTE_NAMES, from_byte
from secant.backends.cpu.runtime.launch import Callee, Fixed
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.sizes import hint, product, same
from secant.compiler.bodies import Body, Step, body_of
from secant.compiler.fusion import Group
from secant.compiler.in_place import read_pointwise
from secant.compiler.views import Buffer, View
from secant.interpreters.subgraphs import cut
from secant.primitives.convolution import Geometry

SHORT_ROW = 32  # an epilogue over rows no longer than this is unrolled


def _loop_of(lowering: Lowering, group: Group) -> tuple[Loop, list[View]]:
    body, views = body_of(lowering, group)
    body = without_round_trips(lowering, body, [view.buffer for view in views])
    loaded, stored = cut(views, len(views) - len(body.stores))
    views = [*(lowering.copied(view) if _is_transposed(view) else view for view in loaded), *stored]
    *leading, last = range(len(group.shape))
    (inner,) = shared_axes(group.shape, views, [last]) or [Axis(1, (1,) * len(views))]
    return loop_of(body, views, shared_axes(group.shape, views, leading), inner), views


def inline_epilogue_of(lowering: Lowering, group: Group) -> Loop:
    """For the kernels that generate their epilogue themselves."""
    return _with_shared_rows(_loop_of(lowering, group)[0])


def epilogue_of(lowering: Lowering, group: Group) -> tuple[Callee, list[Buffer]]:
    """What a GEMM's kernel calls with each finished block, and the buffers that this writes."""
    loop, views = _loop_of(lowering, group)
    loop, body, inner = widened(loop, group.shape), loop.body, loop.inner
    if isinstance(inner.size, int) and inner.size <= SHORT_ROW and hint(product(group.shape)) >= TASK_ELEMENTS // 2:
        loop = _unrolled(loop)
    pointwise = read_pointwise(body, views, group.shape)
    return Callee(loops.epilogue_kernel, loop, ("ptr", *["i64"] * 5), pointwise), written_by(loop)


def skipping_margins(
    lowering: Lowering, group: Group, epilogue: Callee, x: View, filters: View, geometry: Geometry
) -> Callee:
    """A convolution's epilogue, after a step that takes the products with its margins, if any, out of the sums."""
    if not geometry.margins:
        return epilogue
    x, filters, spatial = lowering.in_memory(x), lowering.in_memory(filters), x.shape[1:-1]
    *window, inputs, outputs = filters.shape
    starts = [start for start, _ in geometry.margins]
    stops = [sum(pair, size) - end for size, pair, (_, end) in zip(spatial, geometry.padding, geometry.margins)]
    steps = geometry.strides, geometry.dilations, starts, stops, x.strides[1:], filters.strides
    corner = x.offset - sum(before * stride for (before, _), stride in zip(geometry.padding, x.strides[1:]))
    arguments = Margins(
        Fixed(lowering.target.lanes(x.dtype)),
        x.buffer,
        filters.buffer,
        offsets=(corner, filters.offset),
        axes=tuple(map(WindowAxis, geometry.positions(spatial, tuple(window)), window, *steps)),
        image_strides=(x.strides[0], x.strides[-1]),
        filter_strides=(filters.strides[-2], filters.strides[-1]),
        group_inputs=inputs,
        group_outputs=outputs // geometry.groups,
        destination=destination_of(group, epilogue, x),
        epilogue=epilogue,
    )
    pointwise = [buffer for buffer in epilogue.pointwise if buffer not in (x.buffer, filters.buffer)]
    return Callee(margins_kernel, arguments, epilogue.parameters, pointwise)


def destination_of(group: Group, epilogue: Callee, operand: View) -> Destination:
    """Where the epilogue would put the result, if it only copies to evenly spaced rows. If it does more, an operand's
    memory fills the place, and is never used."""
    loop = epilogue.arguments
    if isinstance(loop, Margins):
        return loop.destination._replace(has_margins=1)
    row_stride, column_stride = loop.rows[0].strides[-1], loop.inner.strides[-1]
    if group.nodes or len(loop.rows) > 1 or not same(column_stride, 1) or same(row_stride, 0):
        return Destination(operand.buffer)
    return Destination(loop.memory[-1], loop.offsets[-1], row_stride)


def _is_transposed(view: View) -> bool:
    """Whether a large operand runs across the rows, so that reading it in place would waste most of each cache line."""
    steps = [abs(hint(stride)) for size, stride in zip(view.shape, view.strides) if hint(size) > 1]
    is_large = hint(product(view.shape)) >= TASK_ELEMENTS and view.buffer is not None
    return is_large and 1 in steps and 0 not in steps and steps[-1] * view.dtype.itemsize >= CACHE_LINE


def _unrolled(loop: Loop) -> Loop:
    """The rows' length is compiled in, and so is which operands all the rows share."""
    return _with_shared_rows(loop)._replace(inner=loop.inner._replace(size=Fixed(loop.inner.size)), width=Fixed(0))


def _with_shared_rows(loop: Loop) -> Loop:
    rows = tuple(Axis(axis.size, tuple(Fixed(0) if same(x, 0) else x for x in axis.strides)) for axis in loop.rows)
    return loop._replace(rows=rows)


def without_round_trips(lowering: Lowering, body: Body, buffers: Sequence[Buffer | None]) -> Body:
    """A value that is quantized and then dequantized stays in float32 between the two."""

    def shortened(step: Step) -> Step:
        if step.name == "convert" and (source := body.steps[step.operands[0]]).name == steps_to_int16.name:
            return step._replace(operands=source.operands)
        if step.name != from_byte.name:
            return step
        byte, zero = step.operands
        load = body.steps[zero]
        own = steps_of_byte(lowering, body, byte, buffers, buffers[load.operands[0]]) if load.name == "load" else None
        return step if own is None else step._replace(name="convert", operands=(own,))

    return replace(body, steps=tuple(map(shortened, body.steps)))


def steps_of_byte(lowering: Lowering, body: Body, byte: int, buffers: Sequence[Any], zero: Any) -> int | None:
    """If a step makes a byte with this constant zero point, the step that has its distance from that."""
    step = body.steps[byte]
    load = body.steps[step.operands[1]] if step.name in TO_BYTE_NAMES else None
    if load is None or load.name != "load":
        return None
    first, second = map(lowering.constants.get, (buffers[load.operands[0]], zero))
    is_same = first is not None and second is not None and first.size == second.size == 1 and first == second
    return step.operands[0] if is_same else None


def prefetcher_for(epilogue: Callee) -> Callee:
    """What a GEMM's kernel calls before each tile. It covers the operands that have rows of their own."""
    loop = (epilogue.arguments.epilogue if isinstance(epilogue.arguments, Margins) else epilogue).arguments
    streams = [
        i
        for i, (memory, stride) in enumerate(zip(loop.memory, loop.inner.strides))
        if memory and same(stride, 1) and not same(loop.rows[-1].strides[i], 0)
    ]

    def of_streams(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[i] for i in streams)

    stored = {operand for _, operand in loop.body.stores}
    stores = tuple((0, number) for number, operand in enumerate(streams) if operand in stored)
    *rows, inner = (Axis(axis.size, of_streams(axis.strides)) for axis in (*loop.rows, loop.inner))
    narrowed = Loop(Body((), stores), of_streams(loop.memory), of_streams(loop.offsets), tuple(rows), inner)
    return Callee(loops.prefetch_kernel, narrowed, ("i64",) * 4, epilogue.pointwise)
