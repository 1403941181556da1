"""How a depthwise convolution is launched through a ring of lines, and how its work is cut into tasks."""

import functools

from secant.backends.cpu.kernels.access import axes_of, single_axis
from secant.backends.cpu.kernels.direct import MOST_ROWS, STAGE_PARAMETERS, Direct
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
from secant.backends.cpu.lowering.direct import panel_vectors, words_of
from secant.backends.cpu.lowering.epilogues import inline_epilogue_of
from secant.backends.cpu.lowering.nests import written_by
from secant.backends.cpu.lowering.operands import channels_last
from secant.backends.cpu.runtime.launch import Callee, Computed, Fixed, Launch
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, hint, hints, rounded_up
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
    lowering.steps.append(separable_launch(conv, written_by(epilogue)))


def _together(width: int) -> int:
    """The pixels that are summed at a time: many, and best a divisor of the line."""
    return min(range(MOST_TOGETHER, 3, -1), key=lambda count: width % count + width // count)


def separable_launch(conv: Separable, written: list[Buffer], projected: Size = 0) -> Launch:
    """`projected` is the number of the projection's columns, if there is one."""
    source = conv.source.arguments
    source_words = words_of(source) if isinstance(source, Direct) else 0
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
