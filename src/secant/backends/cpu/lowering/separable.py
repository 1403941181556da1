"""How a depthwise convolution is launched, and then joined with the direct convolutions before and after it."""

import functools
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, axes_of, single_axis
from secant.backends.cpu.kernels.direct import MOST_ROWS, STAGE_PARAMETERS, DirectTasks
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.kernels.separable import (
    BAND_BYTES,
    DEPTHWISE_PARAMETERS,
    MOST_BAND_LINES,
    Chunks,
    Copy,
    Cut,
    Depthwise,
    Separable,
    Window,
    copy_stage,
    depthwise_stage,
    separable_kernel,
)
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.direct import panel_vectors
from secant.backends.cpu.lowering.epilogues import inline_epilogue_of, steps_of_byte
from secant.backends.cpu.lowering.nests import written_by
from secant.backends.cpu.lowering.operands import channels_last
from secant.backends.cpu.runtime.launch import Callee, Computed, Fixed, Launch
from secant.backends.cpu.runtime.steps import Step
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, hint, hints, is_one, product, rounded_up, same
from secant.compiler.bodies import Body
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

RING_BUDGET = 36 << 10  # bytes, of the nearest cache
BAND_BUDGET = 400 << 10
MOST_TOGETHER = 8  # pixels
TASK_ELEMENTS = 2048
MOST_WASTE = 1.16  # the time of a thread with whole bands, over that of an even share


@kernels.register(("cpu", "separable_conv"))
def lower_separable(
    lowering: Lowering, group: Group, x: View, filters: View, zero: View | None = None, *, geometry: Geometry
) -> None:
    x, filters, channels = channels_last(lowering, x), lowering.dense(filters), geometry.groups
    missing = 4 - len(x.shape)  # a signal is an image of one line
    down, along = *[Window(1, 1, 1)] * missing, *map(Window, hints(filters.shape[:-2]), *geometry[:2])
    lanes = lowering.target.lanes(float32)
    width = lanes * panel_vectors(lowering.target, channels)
    chunks = Chunks(lanes, width, channels % width)
    pixels = axes_of(x.shape, [x.strides], range(len(x.shape) - 1)) or (single_axis(1),)
    copy = Copy(chunks, x.dtype, x.offset, pixels, (zero.buffer, zero.offset) if zero else None)
    epilogue, together = inline_epilogue_of(lowering, group), _together(hint(group.shape[-2]))
    depthwise = Depthwise((down, along), chunks, Fixed(together), filters.buffer, filters.offset, channels, epilogue)
    conv = Separable(
        (down, along),
        chunks,
        x.buffer,
        size=(*[1] * missing, *x.shape[1:-1]),  # type: ignore[arg-type]
        before=(*[0] * missing, *(before for before, _ in geometry.padding)),  # type: ignore[arg-type]
        result=(group.shape[0], *[1] * missing, *group.shape[1:]),
        cut=Cut(*[0] * 6),
        source=Callee(copy_stage, copy, STAGE_PARAMETERS),
        depthwise=Callee(depthwise_stage, depthwise, DEPTHWISE_PARAMETERS),
    )
    lowering.steps.append(_launch(conv, written_by(epilogue)))


def _together(width: int) -> int:
    """The pixels that are summed at a time: many, and best a divisor of the line."""
    return min(range(MOST_TOGETHER, 3, -1), key=lambda count: width % count + width // count)


def _launch(conv: Separable, written: list[Buffer], source_words: Size = 0, projected: Size = 0) -> Launch:
    windows = [number for window in conv.windows for number in (window.taps, window.stride, window.dilation)]
    itemsize, together = conv.between.dtype.itemsize if conv.between else 0, int(conv.depthwise.arguments.together)
    sizes = *conv.result, conv.chunks.width, together, source_words, projected, itemsize, *windows
    cut = Cut(*Computed.parts(6, _cut, *sizes))
    return Launch(separable_kernel, conv._replace(cut=cut), cut.tasks, written)


def _cut(*sizes: int) -> Cut:
    return _best_cut(config.num_threads, *sizes)


@functools.lru_cache(maxsize=1024)
def _best_cut(
    threads: int,
    batch: int,
    height: int,
    width: int,
    channels: int,
    chunk: int,
    together: int,
    source_words: int,
    projected: int,
    itemsize: int,
    *windows: int,
) -> Cut:
    """`source_words` is the length of the source's sums, and `projected` the projection's columns, or 0."""
    if not batch * height * width:
        return Cut(1, 1, chunk, 1, 0, 0)
    down, along = Window(*windows[:3]), Window(*windows[3:])
    threads = min(threads, max(batch * height * width * channels // TASK_ELEMENTS, 1))
    ring_pixels = min(RING_BUDGET // (chunk * float32.itemsize), MOST_ROWS)
    widest = max((ring_pixels // down.reach(1) - along.reach(1)) // along.stride + 1, 3 * together)
    widest = min(widest, (MOST_ROWS // down.reach(1) - along.reach(1)) // along.stride + 1) // together * together
    pixels = min(rounded_up(ceil_divide(width, ceil_divide(width, widest)), together), width)
    across, chunks = ceil_divide(width, pixels), ceil_divide(channels, chunk)

    def in_bands(most_lines: int, parts: int) -> tuple[int, int]:
        """The lines of a band and the number of bands, for at least so many parts of the batch."""
        bands = rounded_up(ceil_divide(height, min(most_lines, MOST_BAND_LINES)), ceil_divide(parts, batch))
        return ceil_divide(height, bands), ceil_divide(height, ceil_divide(height, bands))

    # Multiply-adds of a word, for an element of the depthwise convolution's result.
    own, before, after = down.taps * along.taps, source_words * down.stride * along.stride, projected * itemsize / 4
    fitting = min(BAND_BUDGET, BAND_BYTES) // (pixels * channels * itemsize) if projected else MOST_BAND_LINES
    lines, bands = in_bands(max(fitting, 1), threads)
    shared = (down.reach(1) - down.stride) / down.stride * (bands - 1) / bands  # lines that a band computes again
    time = ceil_divide(batch * bands * across, threads) * (lines * (before + own + after) + max(shared, 0) * before)
    is_even = time <= MOST_WASTE * batch * height * across / threads * (before + own + after)
    projects, parts = projected if fitting and is_even else 0, 1
    if not projects:
        parts = 1 if is_even else min(chunks, threads)
        lines, bands = in_bands(MOST_BAND_LINES, ceil_divide(threads, parts))
    share = ceil_divide(chunks, parts) * chunk
    strip = min(max((ring_pixels // along.reach(pixels) - down.reach(1)) // down.stride + 1, 1), lines)
    strip = ceil_divide(lines, ceil_divide(lines, strip))
    return Cut(lines, pixels, share, strip, projects, ceil_divide(channels, share) * batch * bands * across)


class _Users(NamedTuple):
    writers: list[Step]
    readers: list[Step]


def join_separable(lowering: Lowering) -> None:
    """Join launches that pass a tensor which nothing else needs. They run where the last of them did."""
    users: dict[Buffer, _Users] = defaultdict(lambda: _Users([], []))
    for step in lowering.steps:
        for side, buffers in enumerate((step.writes, step.reads)):
            for buffer in buffers:
                users[buffer][side].append(step)
    places = {step: place for place, step in enumerate(lowering.steps)}
    changes: dict[Step, list[Step]] = {}

    def passes(first: Step, buffer: Buffer, second: Step) -> bool:
        """Whether the buffer is all that the first writes, only the second reads it and just once, and the first can wait."""
        between = lowering.steps[places[first] : places[second] + 1]
        is_private = (
            users[buffer] == ([first], [second]) and first.writes == [buffer] and buffer not in lowering.outputs
        )
        is_plain = all(isinstance(x, Launch) and not {*x.writes} & {*first.reads} for x in between)
        return is_private and is_plain and first not in changes

    for step in lowering.steps:
        if not isinstance(step, Launch) or not isinstance(step.arguments, Separable):
            continue
        conv, parts, source_words = step.arguments, [step], 0
        source = next(iter(users[conv.left].writers), None)
        if _is_direct(source) and passes(source, conv.left, step) and (joined := _with_source(lowering, conv, source)):
            parts.insert(0, source)
            conv, source_words = joined
        after = next(iter(users[step.writes[0]].readers), None)
        may_project = (
            _is_direct(after) and after.arguments.left is step.writes[0] and passes(step, step.writes[0], after)
        )
        may_project = may_project and not any(
            {*x.writes} & {*parts[0].reads} for x in lowering.steps[places[step] : places[after]]
        )
        if may_project and (projecting := _with_projection(conv, after.arguments)):
            launch = _launch(projecting, [*step.writes, *after.writes], source_words, after.arguments.columns)
            rest = replace(after, tasks=Computed(_unless, launch.arguments.cut.projects, after.tasks))
            lowering.groups[rest] = lowering.groups[after]
            parts, launches = [*parts, after], [launch, rest]
        elif len(parts) > 1:
            launches = [_launch(conv, step.writes, source_words)]
        else:
            continue
        first, *others = groups = [lowering.groups[part] for part in parts]
        nodes = [*first.nodes, *(node for group in others for node in (group.anchor, *group.nodes) if node)]
        lowering.groups[launches[0]] = replace(first, nodes=nodes, outputs=groups[-1].outputs)
        changes |= {part: [] for part in parts} | {parts[-1]: [*launches]}
    lowering.steps = [new for step in lowering.steps for new in changes.get(step, [step])]


def _is_direct(step: Step | None) -> bool:
    return isinstance(step, Launch) and isinstance(step.arguments, DirectTasks)


def _unless(flag: int, tasks: int) -> int:
    return 0 if flag else tasks


def _is_dense(offset: Size, rows: tuple[Axis, ...], operand: int, channels: Size) -> bool:
    """Whether an operand's rows lie one after another, from the start of its buffer."""
    strides = [channels * product(axis.size for axis in rows[i + 1 :]) for i in range(len(rows))]
    return same(offset, 0) and all(
        is_one(axis.size) or same(axis.strides[operand], own) for axis, own in zip(rows, strides)
    )


def _redirected(loop: Loop, channels: Size, rows: Size) -> tuple[Loop, int] | None:
    """An epilogue without its one store, and the step that was stored. None unless that filled a dense matrix."""
    is_whole = same(loop.inner.size, channels) and same(product(axis.size for axis in loop.rows), rows)
    if not is_whole or not _is_dense(loop.offsets[-1], loop.rows, -1, channels) or not same(loop.inner.strides[-1], 1):
        return None
    *axes, inner = (Axis(axis.size, axis.strides[:-1]) for axis in (*loop.rows, loop.inner))
    ((step, _),) = loop.body.stores
    return Loop(Body(loop.body.steps, ()), loop.memory[:-1], loop.offsets[:-1], tuple(axes), inner), Fixed(step)


def _with_source(lowering: Lowering, conv: Separable, source: Launch) -> tuple[Separable, Size] | None:
    """Also the length of the source's sums, in words."""
    copy, stage, channels = conv.source.arguments, source.arguments.stage, conv.result[-1]
    direct = stage.arguments
    found = _redirected(direct.epilogue, channels, product((conv.result[0], *conv.size)))
    if not found or not _is_dense(copy.offset, copy.pixels, 0, channels):
        return None
    (loop, step), zero = found, copy.zero
    if zero and (steps := steps_of_byte(lowering, loop.body, step, loop.memory, zero[0])) is not None:
        step, zero = Fixed(steps), None
    stage = replace(stage, arguments=direct._replace(epilogue=loop, ring_step=step, ring_zero=zero))
    words = ceil_divide(product(axis.size for axis in direct.k_axes) * direct.form.dtype.itemsize, 4)
    return conv._replace(left=source.arguments.left, source=stage), words


def _with_projection(conv: Separable, after: DirectTasks) -> Separable | None:
    direct, depthwise, channels = after.stage.arguments, conv.depthwise.arguments, conv.result[-1]
    found = _redirected(depthwise.epilogue, channels, after.rows)
    is_pointwise = len(direct.k_axes) == 1 and same(direct.k_axes[0].size, channels)
    if not found or not is_pointwise or not _is_dense(direct.offset, direct.rows, 0, channels):
        return None
    stage = replace(conv.depthwise, arguments=depthwise._replace(epilogue=found[0], passed_step=found[1]))
    return conv._replace(depthwise=stage, projection=after.stage, between=after.left)
