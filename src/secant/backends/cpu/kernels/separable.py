"""A depthwise convolution in one kernel with the convolutions before and after it, as in MobileNet's blocks.

The wide tensors between them never leave a thread's own memory. A task takes a band of the result's lines:

    for a chunk of the channels:
        for a strip of the band's lines:
            source:      the input lines that the strip still lacks, into a ring that fits the nearest cache
            depthwise:   from the ring
    projection:  the pointwise convolution of the band

The source is the convolution before (`direct.py`), or else a copy. The ring has the padding's zeros, and holds float32
even for 8-bit values, whose sums of a few products are exact in that. Bands that meet both compute the lines that their
windows share. Where that would cost too much, tasks take some of the channels each, and the projection runs after them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, located
from secant.backends.cpu.kernels.direct import STAGE_WORKSPACE, Region, Scalar, pieces, to_ring, widened
from secant.backends.cpu.kernels.inline_epilogue import finisher, moving_operands
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import DType, float32, int64, uint8
from secant.base.sizes import ceil_divide

WIDEST_WINDOW, LONGEST_STRIDE = 16, 4  # with the dilation
RING_BYTES = 384 << 10
BAND_BYTES = 512 << 10  # of the depthwise convolution's result, while it waits for the projection
MOST_BAND_LINES = 256
PROJECTED_ROWS = 256  # at a time
SPARE_REGISTERS = 8  # for the epilogue

DEPTHWISE_PARAMETERS = ("ptr", "ptr", "ptr", *["i64"] * 7)


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    taps: int
    stride: int
    dilation: int

    def reach(self, positions: Index) -> Index:
        """How many inputs so many neighbouring outputs read."""
        return (positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Chunks:
    lanes: int
    width: int  # the channels of a pixel in the ring
    last: int  # those of a last chunk that is narrower, if any


class Cut(NamedTuple):
    """How the work is cut into tasks, for actual sizes."""

    lines: Index  # these three are a task's
    pixels: Index
    channels: Index
    strip: Index
    projects: Index  # the projection's columns, or 0 if it has a launch of its own
    tasks: Index


class Separable(NamedTuple):
    windows: tuple[Window, Window]
    chunks: Chunks
    left: Memory  # what the source reads
    size: tuple[Index, Index]  # of the depthwise convolution's input
    before: tuple[Index, Index]  # its padding
    result: tuple[Index, ...]  # its shape
    cut: Cut
    source: Routine
    depthwise: Routine
    projection: Routine | None = None
    between: Memory | None = None  # the projection's input, where it has a launch of its own


class Copy(NamedTuple):
    chunks: Chunks
    dtype: DType
    offset: Index
    pixels: tuple[Axis, ...]
    zero: Scalar | None


class Depthwise(NamedTuple):
    windows: tuple[Window, Window]
    chunks: Chunks
    together: int  # pixels
    filters: Memory  # (*window, channels)
    filter_offset: Index
    channels: Index
    epilogue: Loop
    passed_step: int | None = None  # if given, this step of the epilogue goes to `out`, and nothing else is stored


def separable_kernel(fn: Function, conv: Separable, task: Reg) -> None:
    (down, along), cut, chunk = conv.windows, conv.cut, conv.chunks.width
    (height, width), (batch, all_lines, all_pixels, all_channels) = conv.size, conv.result
    counts = batch, ceil_divide(all_lines, cut.lines), ceil_divide(all_pixels, cut.pixels)
    steps = (0, 0, 0, cut.channels), (1, 0, 0, 0), (0, cut.lines, 0, 0), (0, 0, cut.pixels, 0)
    image, first_line, first_pixel, first_channel = located([0] * 4, [*map(Axis, (0, *counts), steps)], task)
    lines, pixels = fn.min(cut.lines, all_lines - first_line), fn.min(cut.pixels, all_pixels - first_pixel)
    last_channel = fn.min(first_channel + cut.channels, all_channels)
    first_row = (image * all_lines + first_line) * all_pixels + first_pixel

    top, leftmost = first_line * down.stride - conv.before[0], first_pixel * along.stride - conv.before[1]
    start = fn.min(fn.max(-leftmost, 0), along.reach(pixels))  # of the ring's pixels that lie inside the image
    stop = fn.max(fn.min(along.reach(pixels), width - leftmost), start)
    ring, line_offsets = _ring(fn, conv, (top, down.reach(lines)), (start, stop, along.reach(pixels)))
    workspace, out, out_step = fn.scratch(uint8, STAGE_WORKSPACE), ring, fn.index(0)
    if conv.between:
        band = fn.scratch(conv.between.dtype, BAND_BYTES // conv.between.dtype.itemsize)
        out = fn.either(cut.projects > 0, band, conv.between + first_row * all_channels)
        out_step = fn.select(cut.projects > 0, pixels, all_pixels) * all_channels

    with fn.loop(first_channel, last_channel, chunk) as channel:
        channels, filled = fn.min(chunk, last_channel - channel), Variable(fn.max(-top, 0))
        with fn.loop(0, lines, cut.strip) as line:
            count = fn.min(cut.strip, lines - line)
            first, needed = fn.max(filled.value, line * down.stride), fn.min(down.reach(line + count), height - top)
            with fn.when((first < needed) & (start < stop)):
                row = (image * height + top + first) * width + leftmost + start
                sizes, place = (needed - first, stop - start, channel, channels), ring + start * chunk
                conv.source(*Region(conv.left, row, width, row, width, *sizes, place, line_offsets + first), workspace)
                filled.value = needed
            pointers = ring, line_offsets + line * down.stride, out + line * out_step
            conv.depthwise(
                *pointers, out_step, first_row + line * all_pixels, all_pixels, count, pixels, channel, channels
            )
    if conv.projection:
        together = fn.max(PROJECTED_ROWS // pixels, 1)
        with fn.when(cut.projects > 0), fn.loop(0, lines, together) as line:
            rows = line * pixels, pixels, first_row + line * all_pixels, all_pixels
            conv.projection(
                *Region(out, *rows, fn.min(together, lines - line), pixels, 0, cut.projects, out, out), workspace
            )


def _ring(
    fn: Function, conv: Separable, lines: tuple[Reg, Reg], pixels: tuple[Reg, Reg, Reg]
) -> tuple[Pointer, Pointer]:
    """The ring with its padding written, and the offset in it of each line of the band's input."""
    (top, count), (start, stop, length), chunk = lines, pixels, conv.chunks.width
    ring, ring_lines = fn.scratch(float32, RING_BYTES // float32.itemsize), conv.windows[0].reach(conv.cut.strip)
    offsets = fn.scratch(int64, MOST_BAND_LINES * LONGEST_STRIDE + WIDEST_WINDOW)

    def clear(line: Reg, first: Index, last: Reg) -> None:
        with fn.loop(line * length + first, line * length + last) as pixel:
            (ring + pixel * chunk).store(fn.constant(0, float32, chunk))

    with fn.loop(0, ring_lines) as line:
        clear(line, 0, start)
        clear(line, stop, length)
    with fn.when((top < 0) | (top + count > conv.size[0])):
        clear(ring_lines, 0, length)  # one more line stands for all those of the padding
    with fn.loop(0, count) as line:
        is_inside = (top + line >= 0) & (top + line < conv.size[0])
        offsets[line] = fn.select(is_inside, line % ring_lines, ring_lines) * length * chunk
    return ring, offsets


def copy_stage(fn: Function, copy: Copy, *parameters: Reg) -> None:
    region, chunks = Region(*parameters), copy.chunks  # type: ignore[arg-type]
    zero = copy.zero[0][copy.zero[1]] if copy.zero else None
    for channels in filter(None, (chunks.width, chunks.last)):
        with fn.when(region.columns.equals(channels)), fn.loop(0, region.lines) as line:
            (offset,) = located([copy.offset + region.first_column], copy.pixels, region.row + line * region.row_step)
            source, ring = region.left.to(copy.dtype) + offset, region.ring.to(float32) + region.ring_lines[line]
            with fn.loop(0, region.pixels) as pixel:
                for at, width in pieces(channels, chunks.lanes):
                    value = (source + (pixel * copy.pixels[-1].strides[0] + at)).load(width)
                    to_ring(ring + (pixel * chunks.width + at), value, zero, chunks.lanes)


def depthwise_stage(
    fn: Function, conv: Depthwise, ring: Pointer, line_offsets: Pointer, out: Pointer, *numbers: Reg
) -> None:
    """for vector in the chunk:  for line:  for a few pixels:  for row in the window:  for input along the row:
    for each pixel that it reaches:  total[pixel] += input * tap"""
    (down, along), lanes, loop = conv.windows, conv.chunks.lanes, conv.epilogue
    out_step, first_row, row_step, lines, pixels, first_channel, channels = numbers
    moving = moving_operands(loop)

    def vector(channel: Reg, width: int) -> None:
        column = first_channel + channel
        finish, taps = finisher(fn, loop, column, width), _Taps(fn, conv, column, width)
        with fn.loop(0, lines) as line:
            starts, done = located(loop.offsets, loop.rows, first_row + line * row_step), fn.index(0)
            for count in dict.fromkeys((conv.together, 1)):
                whole = pixels - (pixels - done) % count
                with fn.loop(done, whole, count) as pixel:
                    corner = ring.to(float32) + (pixel * (along.stride * conv.chunks.width) + channel)
                    for i, total in enumerate(taps.slide(corner, line_offsets + line * down.stride, count)):
                        sums = total.shuffle(range(width)).cast("fptosi", loop.body.steps[0].dtype)
                        point = finish(sums, {j: starts[j] + (pixel + i) * loop.rows[-1].strides[j] for j in moving})
                        if conv.passed_step is None:
                            point.store_all(loop.body.stores)
                        else:
                            value = point[conv.passed_step]
                            (out.to(value.dtype) + (line * out_step + (pixel + i) * conv.channels + column)).store(
                                value
                            )
                done = whole

    with fn.loop(0, channels & -lanes, lanes) as channel:
        vector(channel, lanes)
    if conv.chunks.last % lanes:
        with fn.when((channels % lanes).differs(0)):
            vector(channels & -lanes, conv.chunks.last % lanes)


class _Taps:
    """The filters of one vector of channels. A small window stays in registers."""

    def __init__(self, fn: Function, conv: Depthwise, column: Reg, width: int) -> None:
        self._fn, self._conv, self._first, self._width = fn, conv, conv.filters + (conv.filter_offset + column), width
        down, along = conv.windows
        fits = down.taps * along.taps + conv.together + SPARE_REGISTERS <= fn.module.target.registers
        self._held = list(map(self._row, range(down.taps))) if fits else None

    def _row(self, row: Index) -> list[Reg]:
        conv, taps = self._conv, self._conv.windows[1].taps
        places = [self._first + (row * taps + tap) * conv.channels for tap in range(taps)]
        return [widened(place.load(self._width), conv.chunks.lanes) for place in places]

    def slide(self, corner: Pointer, line_offsets: Pointer, count: int) -> list[Reg]:
        """The sums of so many neighbouring pixels. They share most of their window, so each input is loaded once."""
        fn, (down, along), chunks = self._fn, self._conv.windows, self._conv.chunks
        totals = [Variable(fn.constant(0, float32, chunks.lanes)) for _ in range(count)]
        reached: dict[int, list[tuple[Variable, int]]] = {}
        for pixel, total in enumerate(totals):
            for tap in range(along.taps):
                reached.setdefault(pixel * along.stride + tap * along.dilation, []).append((total, tap))

        def add_row(row: Index, taps: list[Reg]) -> None:
            line = corner + line_offsets[row * down.dilation]
            for place in sorted(reached):
                x = (line + place * chunks.width).load(chunks.lanes)
                for total, tap in reached[place]:
                    total.value = x.intrinsic("fmuladd", taps[tap], total.value)

        if self._held:
            for row, taps in enumerate(self._held):
                add_row(row, taps)
        else:
            with fn.loop(0, down.taps) as number:
                add_row(number, self._row(number))
        return [total.value for total in totals]
