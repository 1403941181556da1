"""From a graph to launches, whose sizes are still symbolic. Each becomes dispatches once they are known."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from secant.backends.webgpu.kernels.loops import run_nest
from secant.backends.webgpu.kernels.nest import Bound, Lookup, Nest
from secant.backends.webgpu.kernels.product import TOTAL, run_product
from secant.backends.webgpu.kernels.recurrence import run_recurrence
from secant.backends.webgpu.kernels.scatter import run_scatter
from secant.backends.webgpu.shader import Dispatches, Target
from secant.base.dtypes import DType
from secant.base.sizes import Shape, Size, hint, is_static, product, same
from secant.base.trees import flatten, map_leaves
from secant.compiler.bodies import Body, Caption, Step, body_of, caption_of
from secant.compiler.fusion import Group
from secant.compiler.lowering import BaseLowering
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node, Var
from secant.core.registry import kernels
from secant.core.value import ArrayType
from secant.primitives.convolution import Geometry
from secant.primitives.movement import Widths, replaced


@dataclass(eq=False)
class Launch:
    generator: Callable[..., None]  # generator(dispatches, *arguments)
    arguments: tuple[Any, ...]
    writes: list[Any]

    def __post_init__(self) -> None:
        leaves = flatten(self.arguments)[0]
        views = [leaf for leaf in leaves if isinstance(leaf, View)]
        self.reads: list[Buffer] = [view.buffer for view in views if view.buffer and view.buffer not in self.writes]
        sizes = [size for x in views for size in (x.offset, *x.shape, *x.strides, x.buffer.size if x.buffer else 0)]
        self.has_fixed_sizes = is_static([*leaves, *sizes])


def generated(
    launches: Sequence[Launch], target: Target, scalars: Mapping[Buffer, Any], size_of: Callable[[Size], int]
) -> tuple[Dispatches, list[Launch], Callable[[Buffer], Buffer]]:
    """The dispatches for actual sizes, the launch that each is for, and what stands for each buffer in them."""

    @functools.cache
    def sized(buffer: Buffer) -> Buffer:
        return buffer if buffer in scalars else Buffer(buffer.dtype, size_of(buffer.size))

    def actual(leaf: Any) -> Any:
        if not isinstance(leaf, View):
            return size_of(leaf)
        shape, strides = tuple(map(size_of, leaf.shape)), tuple(map(size_of, leaf.strides))
        return View(leaf.buffer and sized(leaf.buffer), size_of(leaf.offset), shape, strides)

    dispatches = Dispatches(target, scalars)
    origins: list[Launch] = []
    for launch in launches:
        launch.generator(dispatches, *map_leaves(actual, launch.arguments))
        origins += [launch] * (len(dispatches.found) - len(origins))
    return dispatches, origins, sized


class Lowering(BaseLowering):
    """A kernel in the registry is `lower(lowering, group, *operand views, **params)`, under its anchor's name."""

    def __init__(self, graph: Graph, target: Target, spent: Sequence[int] = ()) -> None:
        self._target, self._spent = target, spent
        super().__init__(graph)
        # These constants are passed as uniforms.
        self.scalars = {b: array for b, array in self.constants.items() if array.size == 1 and b not in self.outputs}

    def caption(self, launch: Launch) -> Caption:
        if launch in self.groups:
            return caption_of(self.groups[launch])
        return Caption("copy", (), tuple(ArrayType((buffer.size,), buffer.dtype) for buffer in launch.writes))

    def inline(
        self, graph: Graph, inputs: Sequence[View], steady: Sequence[bool], disposable: Sequence[View] = ()
    ) -> list[View]:
        return super().inline(graph, inputs, steady, [inputs[place] for place in self._spent])

    def lower(self, group: Group) -> None:
        for piece in self._pieces(group):
            if node := piece.anchor:
                kernels["webgpu", node.primitive.name](self, piece, *map(self.view, node.inputs), **node.params)
            else:
                self.launch(Nest(*body_of(self, piece), piece.shape, piece.axes))

    def launch(self, nest: Nest, generator: Callable[..., None] = run_nest) -> None:
        self.steps.append(Launch(generator, (nest,), [nest.views[operand].buffer for _, operand in nest.body.stores]))

    def copy(self, source: View, destination: View) -> None:
        self.launch(Nest(_copying(source.dtype), (source, destination), destination.shape))

    def _pieces(self, group: Group) -> Iterator[Group]:
        """The group, cut where a kernel would need more buffers than the adapter can bind."""
        if not group.nodes or self._bindings(group) <= self._target.bindings:
            yield group
            return
        unread = Counter([*group.outputs, *(var for node in group.nodes for var in node.inputs)])

        def grown(piece: Group, node: Node) -> Group:
            longer = replace(piece, nodes=list(piece.nodes), passes=dict(piece.passes))
            longer.add(node)
            longer.outputs = [var for var in (*piece.outputs, *node.outputs) if unread[var]]
            return longer

        piece = Group(
            group.shape, group.position, group.anchor, outputs=list(group.anchor.outputs if group.anchor else ())
        )
        for node in group.nodes:
            unread.subtract(node.inputs)
            if piece.accepts(node) and self._bindings(longer := grown(piece, node)) <= self._target.bindings:
                piece = longer
            else:
                yield from [piece] if piece.outputs else []
                looped = node.inputs if node.primitive.family == "reduction" else node.outputs
                piece = grown(Group(looped[0].shape, group.position), node)
        yield piece

    def _bindings(self, group: Group) -> int:
        """A reduction may need one for its partial totals, and scalar constants need none."""
        made = {var for node in [*filter(None, [group.anchor]), *group.nodes] for var in node.outputs}
        read = [var for var in set(group.inputs) - made if var.constant is None or var.constant.size != 1]
        pages = sum(self._target.pages(hint(var.size), var.dtype) for var in (*read, *group.outputs))
        return pages + sum(node.primitive.family == "reduction" for node in group.nodes) + bool(group.anchor)


def _copying(dtype: DType) -> Body:
    """From operand 0 to operand 1."""
    return Body((Step("load", (0,), dtype),), ((0, 1),))


def _counter(start: Size, shape: Shape, steps: dict[int, Size]) -> View:
    """A number that grows by a step along each of some axes."""
    return View(None, start, shape, tuple(steps.get(axis, 0) for axis in range(len(shape))))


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
    counters = [_counter(-widths[axis][0], out.shape, {axis: 1}) for axis in padded]
    bounds = tuple(Bound(3 + number, x.shape[axis]) for number, axis in enumerate(padded))
    lowering.launch(Nest(_copying(x.dtype), (shifted, out, filler, *counters), out.shape, bounds=bounds, filler=2))


@kernels.register(("webgpu", "take"))
def lower_take(lowering: Lowering, group: Group, x: View, indices: View, axis: int) -> None:
    x, out, after = lowering.in_memory(x), lowering.result(group), len(x.shape) - axis - 1
    table = replace(x, shape=out.shape, strides=replaced(x.strides, axis, *(0,) * len(indices.shape)))
    lookup = Lookup(2, x.shape[axis], x.strides[axis])
    lowering.launch(Nest(_copying(x.dtype), (table, out, _followed(indices, after)), out.shape, lookup=lookup))


def _followed(view: View, count: int) -> View:
    """With more axes of size 1 at the end."""
    return replace(view, shape=(*view.shape, *(1,) * count), strides=(*view.strides, *(0,) * count))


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


def _product(
    lowering: Lowering, group: Group, operands: Sequence[View], depth_axes: int, limits: Shape = (), groups: int = 0
) -> None:
    """The operands are left, right and left's coordinates, over the result's axes and then those of the depth.

    With `groups`, the result's last axis counts as two: the group, and the channel in it.
    """
    epilogue, views = body_of(lowering, group)
    dtype, shape, first = operands[0].dtype, operands[0].shape, len(operands)
    steps = [Step("load", (0,), dtype), Step("load", (1,), dtype), Step("multiply", (0, 1), dtype)]
    steps.append(Step("reduce_sum", (2,), dtype, 1, True))
    for step in epilogue.steps[1:]:
        shift = first if step.name == "load" else TOTAL
        steps.append(Step(step.name, tuple(operand + shift for operand in step.operands), step.dtype, 1, True))
    stores = tuple((number + TOTAL, operand + first) for number, operand in epilogue.stores)
    views = [view.broadcast(group.shape) for view in views]
    views = [_followed(_by_group(view, groups) if groups else view, depth_axes) for view in views]
    depth = tuple(range(len(shape) - depth_axes, len(shape)))
    bounds = tuple(Bound(2 + number, limit) for number, limit in enumerate(limits))
    lowering.launch(Nest(Body(tuple(steps), stores), (*operands, *views), shape, depth, bounds), run_product)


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
        views.append(_counter(-geometry.padding[axis][0], shape, steps))
    return views, tuple(x.shape[1 + axis] for axis in padded)


@kernels.register(("webgpu", "conv"))
def lower_conv(lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry) -> None:
    window, filters = filters.shape[:-2], _by_group(lowering.in_memory(filters), geometry.groups)
    (left, *coordinates), limits = _patches(lowering.in_memory(x), group.shape, window, geometry)
    strides = (*(0,) * (1 + len(window)), *filters.strides[-2:], *filters.strides[:-2])
    right = replace(filters, shape=left.shape, strides=strides)
    _product(lowering, group, [left, right, *coordinates], len(window) + 1, limits, geometry.groups)


@kernels.register(("webgpu", "conv_filter_gradient"))
def lower_filter_gradient(
    lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape
) -> None:
    """The convolution's axes in another order: the window's elements are the rows and the pixels are the depth."""
    (left, *coordinates), limits = _patches(lowering.in_memory(x), dy.shape, window, geometry)
    pixels = len(window) + 1  # axes
    right = replace(_followed(_by_group(lowering.in_memory(dy), geometry.groups), pixels), shape=left.shape)
    order = (*range(pixels + 2, 2 * pixels + 2), pixels, pixels + 1, *range(pixels))
    operands = [view.transposed(order) for view in (left, right, *coordinates)]
    _product(lowering, group, operands, pixels, limits, geometry.groups)
