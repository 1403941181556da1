"""Copies between views. Those that transpose or interleave have kernels of their own, and the rest are plain loops."""

from secant.backends.cpu.kernels.access import Axis, single_axis
from secant.backends.cpu.kernels.interleave import MOST_PLANES, STRETCH, Interleave, interleave_kernel
from secant.backends.cpu.kernels.transpose import SIDE, Transpose, transpose_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.loops import SHORT_AXIS, launch_map
from secant.backends.cpu.lowering.nests import shared_axes
from secant.backends.cpu.runtime.launch import Fixed, Launch
from secant.base.dtypes import bool_
from secant.base.sizes import ceil_divide, hint, product, same
from secant.compiler.bodies import Body, Step
from secant.compiler.views import View
from secant.core.registry import kernels


@kernels.register(("cpu", "copy"))
def lower_copy(lowering: Lowering, source: View, destination: View) -> None:
    if transposed := _as_transpose(source, destination):
        squares = ceil_divide(transposed.rows.size, SIDE) * ceil_divide(transposed.columns.size, SIDE)
        tasks = product(axis.size for axis in transposed.outer) * squares
        lowering.steps.append(Launch(transpose_kernel, transposed, tasks, [transposed.destination]))
    elif woven := _as_interleave(source, destination):
        tasks = product(axis.size for axis in woven.outer) * ceil_divide(woven.pixels, STRETCH)
        lowering.steps.append(Launch(interleave_kernel, woven, tasks, [woven.destination]))
    else:
        body = Body(steps=(Step("load", (0,), source.dtype),), stores=((0, 1),))
        launch_map(lowering, body, [source, destination], destination.shape)


def _as_transpose(source: View, destination: View) -> Transpose | None:
    axes = shared_axes(destination.shape, [source, destination], range(len(destination.shape)))

    def along_memory(operand: int) -> Axis | None:
        return next((axis for axis in axes if same(axis.strides[operand], 1) and hint(axis.size) > SHORT_AXIS), None)

    rows, columns = along_memory(0), along_memory(1)
    if not rows or not columns or rows is columns or not source.buffer or source.dtype.itemsize not in (4, 8):
        return None
    outer = tuple(axis for axis in axes if axis is not rows and axis is not columns) or (single_axis(2),)
    return Transpose(source.buffer, destination.buffer, (source.offset, destination.offset), outer, rows, columns)


def _as_interleave(source: View, destination: View) -> Interleave | None:
    axes = shared_axes(destination.shape, [source, destination], range(len(destination.shape)))
    if len(axes) < 2 or not source.buffer or source.dtype.itemsize > 8 or source.dtype == bool_:
        return None
    *outer, line, planes = axes
    count = hint(planes.size)
    is_dense = all(map(same, (planes.size, planes.strides[1], *line.strides), (count, 1, 1, count)))
    if not is_dense or not 1 < count <= MOST_PLANES:
        return None
    ends, offsets = (source.buffer, destination.buffer), (source.offset, destination.offset)
    return Interleave(*ends, offsets, tuple(outer) or (single_axis(2),), line.size, Fixed(count), planes.strides[0])
