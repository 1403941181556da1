"""Matmul, convolution and its filter gradient, each described to the one product kernel as a nest."""

from collections.abc import Sequence
from dataclasses import replace

from secant.backends.webgpu.kernels.nest import Bound, Nest
from secant.backends.webgpu.kernels.product import TOTAL, run_product
from secant.backends.webgpu.lowering import Lowering, counter, followed
from secant.base.sizes import Shape, Size, same
from secant.compiler.bodies import Body, Step, body_of
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry


def _product(
    lowering: Lowering,
    group: Group,
    operands: Sequence[View],
    depth_axes: int,
    limits: Shape = (),
    geometry: Geometry | None = None,
) -> None:
    """The operands are left, right and left's coordinates, over the result's axes and then those of the depth.

    With a geometry, the result's last axis counts as two: the group, and the channel in it.
    """
    epilogue, views = body_of(lowering, group)
    dtype, shape, first = operands[0].dtype, operands[0].shape, len(operands)
    steps = [Step("load", (0,), dtype), Step("load", (1,), dtype), Step("multiply", (0, 1), dtype)]
    steps.append(Step("reduce_sum", (2,), dtype, level=1, per_row=True))
    for step in epilogue.steps[1:]:
        shift = first if step.name == "load" else TOTAL
        steps.append(
            Step(step.name, tuple(operand + shift for operand in step.operands), step.dtype, level=1, per_row=True)
        )
    stores = tuple((number + TOTAL, operand + first) for number, operand in epilogue.stores)
    views = [view.broadcast(group.shape) for view in views]
    views = [followed(_by_group(view, geometry.groups) if geometry else view, depth_axes) for view in views]
    depth = tuple(range(len(shape) - depth_axes, len(shape)))
    bounds = tuple(Bound(2 + number, limit) for number, limit in enumerate(limits))
    nest = Nest(Body(tuple(steps), stores), (*operands, *views), shape, depth, bounds)
    lowering.launch(nest._replace(skips_padding=bool(geometry and geometry.margins)), run_product)


def _by_group(view: View, groups: int) -> View:
    width, stride = view.shape[-1] // groups, view.strides[-1]
    shape, strides = (*view.shape[:-1], groups, width), (*view.strides[:-1], width * stride, stride)
    return replace(view, shape=shape, strides=strides)


@kernels.register(("webgpu", "matmul"))
def lower_matmul(lowering: Lowering, group: Group, x: View, y: View) -> None:
    x, y = (lowering.in_memory(view).broadcast((*group.shape[:-2], *view.shape[-2:])) for view in (x, y))
    shape = (*group.shape, x.shape[-1])
    left = replace(x, shape=shape, strides=(*x.strides[:-1], 0, x.strides[-1]))
    right = replace(y, shape=shape, strides=(*y.strides[:-2], 0, y.strides[-1], y.strides[-2]))
    _product(lowering, group, [left, right], 1)


def _patches(x: View, result: Shape, window: Shape, geometry: Geometry) -> tuple[list[View], Shape]:
    """A convolution's input, then its coordinates on the padded axes; and their limits.

    Their axes are (batch, *positions, group, out channel of the group, *window, channel of the group).
    """
    rank, groups, x = len(window), geometry.groups, _by_group(x, geometry.groups)
    shape = (*result[:-1], groups, result[-1] // groups, *window, x.shape[-1])
    batch, *spatial, group, channel = x.strides
    by_position, by_tap = ([step * stride for step, stride in zip(steps, spatial)] for steps in geometry[:2])
    offset = x.offset - sum(before * stride for (before, _), stride in zip(geometry.padding, spatial))
    views = [View(x.buffer, offset, shape, (batch, *by_position, group, 0, *by_tap, channel))]
    padded = [axis for axis, pair in enumerate(geometry.padding) if not all(same(width, 0) for width in pair)]
    for axis in padded:
        steps: dict[int, Size] = {1 + axis: geometry.strides[axis], rank + 3 + axis: geometry.dilations[axis]}
        views.append(counter(-geometry.padding[axis][0], shape, steps))
    return views, tuple(x.shape[1 + axis] for axis in padded)


@kernels.register(("webgpu", "conv"))
def lower_conv(lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry) -> None:
    window, filters = filters.shape[:-2], _by_group(lowering.in_memory(filters), geometry.groups)
    (left, *coordinates), limits = _patches(lowering.in_memory(x), group.shape, window, geometry)
    strides = (*(0,) * (1 + len(window)), *filters.strides[-2:], *filters.strides[:-2])
    right = replace(filters, shape=left.shape, strides=strides)
    _product(lowering, group, [left, right, *coordinates], len(window) + 1, limits, geometry)


@kernels.register(("webgpu", "conv_filter_gradient"))
def lower_filter_gradient(
    lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape
) -> None:
    """The convolution's axes in another order: the window's elements are the rows and the pixels are the depth."""
    (left, *coordinates), limits = _patches(lowering.in_memory(x), dy.shape, window, geometry)
    pixels = len(window) + 1  # axes
    right = replace(followed(_by_group(lowering.in_memory(dy), geometry.groups), pixels), shape=left.shape)
    order = (*range(pixels + 2, 2 * pixels + 2), pixels, pixels + 1, *range(pixels))
    operands = [view.transposed(order) for view in (left, right, *coordinates)]
    _product(lowering, group, operands, pixels, limits, geometry)
