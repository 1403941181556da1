"""Depthwise convolution, in which each channel has a filter of its own, and its filter gradient.

Vectors lie along the channels. Neighbouring pixels of a line share most of their window, so each input is loaded once
for all of them:

    for a few pixels of a line:  for vector in the channels:
        for row in the window:  for input along the row:  for each pixel that it reaches:  total[pixel] += input * tap
    epilogue(block), unless it would only copy

A convolution in groups so narrow that a vector holds several runs here too. It walks each row of the window once for
every member of a group, with that member's input copied to all the lanes of its group.
"""

from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, first_lanes, nested_loops, runs
from secant.backends.cpu.kernels.blocks import Destination
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.sizes import ceil_divide

BLOCK_ELEMENTS = 4096
PIXELS = (8, 4, 2, 1)  # at a time
WIDEST_WINDOW = 15  # a row of the window is unrolled


@dataclass(frozen=True)
class Sliding:
    """How the window moves along the last spatial axis."""

    taps: int
    stride: int
    dilation: int
    lanes: int
    is_ragged: bool  # whether the channels end inside a vector
    group_width: int = 1

    def mask(self, fn: Function, channels_left: Reg) -> Reg | None:
        return first_lanes(fn, channels_left, self.lanes).mask if self.is_ragged else None

    def spread(self, x: Reg, member: int) -> Reg:
        return x.shuffle([lane - lane % self.group_width + member for lane in range(self.lanes)])


class Depthwise(NamedTuple):
    sliding: Sliding
    image: Memory
    filters: Memory  # (*window, a group's width, channels)
    offsets: tuple[Index, Index]
    pixels: tuple[Axis, ...]  # of the result; they move the image, and the last is a line
    window_rows: tuple[Axis, ...]  # they move the image and the filters
    pixel_stride: Index
    channels: Index
    block_pixels: Index
    block_channels: Index
    destination: Destination
    epilogue: Routine


def depthwise_kernel(fn: Function, conv: Depthwise, task: Reg) -> None:
    across, lanes = ceil_divide(conv.channels, conv.block_channels), conv.sliding.lanes
    first_pixel, first_channel = task // across * conv.block_pixels, task % across * conv.block_channels
    pixels = fn.min(conv.block_pixels, count_of(fn, conv.pixels) - first_pixel)
    channels = fn.min(conv.block_channels, conv.channels - first_channel)
    scratch, is_whole = fn.scratch(conv.image.dtype, BLOCK_ELEMENTS), (channels % lanes).equals(0)
    sums = conv.destination.sums(first_pixel, first_channel, is_whole, scratch, conv.block_channels)
    for before, (line,), length in runs(fn, conv.offsets[:1], conv.pixels, first_pixel, pixels):
        start = fn.index(0)
        for count in PIXELS:
            stop = length - (length - start) % count
            with fn.loop(start, stop, count) as pixel, fn.loop(0, channels, lanes) as channel:
                offsets = [offset + first_channel + channel for offset in (line, conv.offsets[1])]
                offsets[0] += pixel * conv.pixels[-1].strides[0]
                totals = _slide(fn, conv, offsets, count, conv.sliding.mask(fn, channels - channel))
                for i, total in enumerate(totals):
                    (sums.start + ((before + pixel + i) * sums.stride + channel)).store(total)
            start = stop
    with fn.when(sums.need_epilogue):
        conv.epilogue(sums.start, sums.stride, first_pixel, pixels, first_channel, channels)


def _slide(fn: Function, conv: Depthwise, offsets: list[Index], count: int, mask: Reg | None) -> list[Reg]:
    sliding, lanes = conv.sliding, conv.sliding.lanes
    totals = [Variable(fn.constant(0, conv.image.dtype, lanes)) for _ in range(count)]
    reached: dict[int, list[tuple[Variable, int]]] = {}
    for pixel, total in enumerate(totals):
        for tap in range(sliding.taps):
            reached.setdefault(pixel * sliding.stride + tap * sliding.dilation, []).append((total, tap))
    with nested_loops(fn, offsets, conv.window_rows) as (row, filter_row):
        source, filters = conv.image + row, conv.filters + filter_row
        for member in range(sliding.group_width):
            lines = range(member, sliding.taps * sliding.group_width, sliding.group_width)
            taps = [(filters + line * conv.channels).load(lanes, mask) for line in lines]
            for place in sorted(reached):
                x = sliding.spread((source + place * conv.pixel_stride).load(lanes, mask), member)
                for total, tap in reached[place]:
                    total.value = x.intrinsic("fmuladd", taps[tap], total.value)
    return [total.value for total in totals]


class DepthwiseGradient(NamedTuple):
    sliding: Sliding
    image: Memory
    dy: Memory
    out: Memory  # (batch, *window, channels)
    offsets: tuple[Index, Index]
    batch: Axis  # it and the lines move the image and dy
    lines: tuple[Axis, ...]
    along: Axis
    window_rows: tuple[Axis, ...]  # they move the image and the result
    pixel_stride: Index
    channels: Index


def depthwise_gradient_kernel(fn: Function, conv: DepthwiseGradient, task: Reg) -> None:
    """A task is one image and a vector of its channels.

    for row in the window:  for line:  for pixel:  for tap along the row:  total[tap] += input * dy
    """
    sliding, lanes = conv.sliding, conv.sliding.lanes
    across = ceil_divide(conv.channels, lanes)
    image, channel = task // across, task % across * lanes
    mask, zero = sliding.mask(fn, conv.channels - channel), fn.constant(0, conv.dy.dtype, lanes)
    start, dy_start = (offset + image * stride + channel for offset, stride in zip(conv.offsets, conv.batch.strides))
    out: Pointer = conv.out + (image * count_of(fn, conv.window_rows) * sliding.taps * conv.channels + channel)
    with nested_loops(fn, [start, 0], conv.window_rows) as (row, out_row):
        totals = [Variable(zero) for _ in range(sliding.taps)]
        with nested_loops(fn, [row, dy_start], conv.lines) as line:
            subtotals = [Variable(zero) for _ in totals]  # so that no sum is longer than a side of the image
            with nested_loops(fn, line, [conv.along]) as (pixel, dy_pixel):
                dy = (conv.dy + dy_pixel).load(lanes, mask)
                for tap, subtotal in enumerate(subtotals):
                    x = (conv.image + (pixel + tap * sliding.dilation * conv.pixel_stride)).load(lanes, mask)
                    subtotal.value = x.intrinsic("fmuladd", dy, subtotal.value)
            for total, subtotal in zip(totals, subtotals):
                total.value += subtotal.value
        for tap, total in enumerate(totals):
            (out + (out_row + tap * conv.channels)).store(total.value, mask)
