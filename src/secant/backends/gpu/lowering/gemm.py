"""Matmul, weight-only matmul, convolution and its filter gradient, each described to the one GEMM kernel as a nest."""

from collections.abc import Sequence
from dataclasses import replace

from secant.backends.gpu.kernels.dequantize import QuantizedMatrix
from secant.backends.gpu.kernels.gemm import TOTAL, gemm_steps, run_gemm
from secant.backends.gpu.kernels.gemv import run_matmul
from secant.backends.gpu.kernels.nest import RIGHT, Bound, Lookup, Nest
from secant.backends.gpu.lowering.context import Lowering, buffers_of, counter, lowerings, with_trailing_axes
from secant.base.dtypes import FLOATS, DType, float32
from secant.base.sizes import Shape, Size, hints, product, same
from secant.compiler.bodies import Body, Step, body_of
from secant.compiler.fusion import Group
from secant.compiler.in_place import read_pointwise
from secant.compiler.views import View, dense_strides
from secant.primitives.convolution import Geometry
from secant.quantization.scheme import Scheme


def _gemm(
    lowering: Lowering,
    group: Group,
    operands: Sequence[View],
    k_axes: int,
    limits: Shape = (),
    geometry: Geometry | None = None,
    quantized: QuantizedMatrix | None = None,
    lookups: tuple[Lookup, ...] = (),
) -> None:
    """The operands are left, right, and left's coordinates or right's indices, over the result's axes and those of K.

    With a geometry, the result's last axis counts as two: the group, and the channel in it.
    """
    epilogue, views = body_of(lowering, group)
    accumulator, shape, first = epilogue.steps[0].dtype, operands[0].shape, len(operands)
    steps = gemm_steps(operands[0].dtype, float32 if quantized else operands[1].dtype, accumulator)
    for step in epilogue.steps[1:]:
        shift = first if step.name == "load" else TOTAL
        steps.append(Step(step.name, tuple(number + shift for number in step.operands), step.dtype, 1, per_row=True))
    stores = tuple((number + TOTAL, operand + first) for number, operand in epilogue.stores)
    pointwise = read_pointwise(epilogue, views, group.shape).difference(buffers_of(*operands))
    views = [view.broadcast(group.shape) for view in views]
    views = [with_trailing_axes(_by_group(view, geometry.groups) if geometry else view, k_axes) for view in views]
    reduced = tuple(range(len(shape) - k_axes, len(shape)))
    bounds = tuple(Bound(2 + number, limit) for number, limit in enumerate(limits))
    skips_padding = bool(geometry and geometry.margins) and accumulator in FLOATS
    nest = Nest(Body(tuple(steps), stores), (*operands, *views), shape, reduced, bounds, skips_padding=skips_padding)
    lowering.launch(
        nest._replace(quantized=quantized, lookups=lookups), run_gemm if geometry else run_matmul, pointwise
    )


def _by_group(view: View, groups: int) -> View:
    width, stride = view.shape[-1] // groups, view.strides[-1]
    shape, strides = (*view.shape[:-1], groups, width), (*view.strides[:-1], width * stride, stride)
    return replace(view, shape=shape, strides=strides)


@lowerings.register("matmul")
def lower_matmul(lowering: Lowering, group: Group, x: View, y: View, dtype: DType | None = None) -> None:
    _matmul(lowering, group, lowering.in_memory(x), lowering.in_memory(y))


@lowerings.register("quantized_matmul")
def lower_quantized_matmul(
    lowering: Lowering, group: Group, x: View, *arrays: View, scheme: Scheme, transposed: bool, **_: bool
) -> None:
    """`passes.py` leaves only those of float32 by a matrix."""
    matrix, offsets = _quantized(lowering, scheme, arrays)
    _matmul(lowering, group, lowering.in_memory(x), offsets.transposed((1, 0)) if transposed else offsets, matrix)


@lowerings.register("expert_matmul")
def lower_expert_matmul(
    lowering: Lowering,
    group: Group,
    x: View,
    experts: View,
    *arrays: View,
    scheme: Scheme | None,
    transposed: bool,
    **_: bool,
) -> None:
    """Each row looks its matrix up in the stack."""
    matrix, stack = _quantized(lowering, scheme, arrays) if scheme else (None, lowering.in_memory(arrays[0]))
    first = View(stack.buffer, stack.offset, stack.shape[1:], stack.strides[1:])
    left, right = _left_and_right(group, lowering.in_memory(x), first.transposed((1, 0)) if transposed else first)
    lookup = Lookup(RIGHT, 2, stack.shape[0], stack.strides[0], clamps=True)
    _gemm(lowering, group, [left, right, with_trailing_axes(experts, 2)], 1, quantized=matrix, lookups=(lookup,))


def _quantized(lowering: Lowering, scheme: Scheme, arrays: Sequence[View]) -> tuple[QuantizedMatrix, View]:
    """All the rows of a matrix or of a stack as one matrix, and the offsets of its elements in that."""
    *rows, length = shape = hints(scheme.layout.shape(scheme, [view.type for view in arrays]))
    views = [lowering.in_memory(view).broadcast((1, 1, 1, *view.shape)[-len(shape) :]) for view in arrays]
    if len(rows) > 1:
        views = [lowering.reshaped(x.broadcast((*rows, x.shape[-1])), (product(rows), x.shape[-1])) for x in views]
    matrix = QuantizedMatrix.of(scheme, [view.broadcast(view.shape) for view in views], length)
    return matrix, View(None, 0, shape, dense_strides((*rows, 1 << matrix.column_bits)))


def _matmul(lowering: Lowering, group: Group, x: View, y: View, quantized: QuantizedMatrix | None = None) -> None:
    _gemm(lowering, group, _left_and_right(group, x, y), 1, quantized=quantized)


def _left_and_right(group: Group, x: View, y: View) -> list[View]:
    x, y = (view.broadcast((*group.shape[:-2], *view.shape[-2:])) for view in (x, y))
    shape = (*group.shape, x.shape[-1])
    left = replace(x, shape=shape, strides=(*x.strides[:-1], 0, x.strides[-1]))
    return [left, replace(y, shape=shape, strides=(*y.strides[:-2], 0, y.strides[-1], y.strides[-2]))]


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


@lowerings.register("conv")
def lower_conv(
    lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry, dtype: DType | None = None
) -> None:
    window, filters = filters.shape[:-2], _by_group(lowering.in_memory(filters), geometry.groups)
    (left, *coordinates), limits = _patches(lowering.in_memory(x), group.shape, window, geometry)
    strides = (*(0,) * (1 + len(window)), *filters.strides[-2:], *filters.strides[:-2])
    right = replace(filters, shape=left.shape, strides=strides)
    _gemm(lowering, group, [left, right, *coordinates], len(window) + 1, limits, geometry)


@lowerings.register("conv_filter_gradient")
def lower_filter_gradient(
    lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape, dtype: DType | None = None
) -> None:
    """The convolution's axes in another order: the window's elements are the rows and the pixels are K."""
    (left, *coordinates), limits = _patches(lowering.in_memory(x), dy.shape, window, geometry)
    pixels = len(window) + 1  # axes
    right = replace(with_trailing_axes(_by_group(lowering.in_memory(dy), geometry.groups), pixels), shape=left.shape)
    order = (*range(pixels + 2, 2 * pixels + 2), pixels, pixels + 1, *range(pixels))
    operands = [view.transposed(order) for view in (left, right, *coordinates)]
    _gemm(lowering, group, operands, pixels, limits, geometry)
