"""Leaving out the products with a transposed convolution's margins, which the fast kernels read as zeros.

That matters only where a tap is not finite. Such a tap is multiplied into every pixel of its output channel, which
leaves none of them finite, so one pixel tells whether there is any. Before a block goes to the epilogue:

    if a sum of its first row is not finite:
        for each sum that is NaN:  add it up again, over the taps that meet the image
"""

from contextlib import ExitStack
from typing import NamedTuple

from secant.backends.cpu.kernels.access import vectors
from secant.backends.cpu.kernels.blocks import Destination
from secant.backends.cpu.runtime.launch import Fixed, Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import bool_


class WindowAxis(NamedTuple):
    """A spatial axis. Its coordinates count from the start of the padding."""

    positions: Index
    taps: Index
    stride: Index
    dilation: Index
    start: Index  # the coordinates between the margins
    stop: Index
    image_stride: Index
    filter_stride: Index


class Margins(NamedTuple):
    lanes: Fixed
    image: Memory
    filters: Memory
    offsets: tuple[Index, Index]
    axes: tuple[WindowAxis, ...]
    image_strides: tuple[Index, Index]  # of the batch and the channels
    filter_strides: tuple[Index, Index]  # of the input and the output channels
    group_inputs: Index
    group_outputs: Index
    destination: Destination  # where the sums may already lie
    epilogue: Routine


def margins_kernel(
    fn: Function, conv: Margins, sums: Pointer, stride: Reg, top: Reg, rows: Reg, leftmost: Reg, columns: Reg
) -> None:
    """It is called as an epilogue is."""
    block, is_suspect = sums.to(conv.image.dtype), Variable(fn.constant(False, bool_, conv.lanes))
    for column, lanes in vectors(fn, 0, columns, conv.lanes):
        vector = (block + column).load(*lanes)
        is_suspect.value |= (vector - vector).differs(0)
    with fn.when(is_suspect.value.any(), rarely=True), fn.loop(0, rows) as row, fn.loop(0, columns) as column:
        total = block + (row * stride + column)
        with fn.when(total[0].differs(total[0])):
            total[0] = _direct_sum(fn, conv, top + row, leftmost + column)
    with fn.when(~sums.equals(conv.destination.corner(top, leftmost))):
        conv.epilogue(sums, stride, top, rows, leftmost, columns)


def _direct_sum(fn: Function, conv: Margins, pixel: Reg, out_channel: Reg) -> Reg:
    total = Variable(fn.constant(0, conv.image.dtype))
    first_channel = out_channel // conv.group_outputs * conv.group_inputs
    image = conv.image + (conv.offsets[0] + first_channel * conv.image_strides[1])
    filters = conv.filters + (conv.offsets[1] + out_channel * conv.filter_strides[1])
    with ExitStack() as loops:
        for axis in reversed(conv.axes):
            pixel, position = pixel // axis.positions, pixel % axis.positions
            tap = loops.enter_context(fn.loop(0, axis.taps))
            at = position * axis.stride + tap * axis.dilation
            loops.enter_context(fn.when((at >= axis.start) & (at < axis.stop)))
            image, filters = image + at * axis.image_stride, filters + tap * axis.filter_stride
        image, channel = image + pixel * conv.image_strides[0], Variable(fn.index(0))
        # It stops at a NaN, so that an image or a filter full of them is not slow.
        with fn.repeat_while(lambda: (channel.value < conv.group_inputs) & total.value.equals(total.value)):
            total.value += (
                image[channel.value * conv.image_strides[1]] * filters[channel.value * conv.filter_strides[0]]
            )
            channel.value += 1
    return total.value
