"""From a graph to launches, whose sizes are still symbolic. Each becomes dispatches once they are known."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from secant.backends.webgpu.kernels.loops import run_nest
from secant.backends.webgpu.kernels.nest import Nest
from secant.backends.webgpu.shader import Dispatches, Target
from secant.base.dtypes import DType
from secant.base.sizes import Shape, Size, hint, is_static
from secant.base.trees import flatten, map_leaves
from secant.compiler.bodies import Body, Caption, Step, body_of, caption_of
from secant.compiler.fusion import Group
from secant.compiler.lowering import BaseLowering
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node
from secant.core.registry import kernels
from secant.core.value import ArrayType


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
    """A kernel in the registry is `lower(lowering, group, *operand views, **params)`, under its anchor's name.
    The `lower_*` modules and `attention.py` register them."""

    def __init__(self, graph: Graph, target: Target, donated: Sequence[int] = ()) -> None:
        self._target, self._donated = target, donated
        super().__init__(graph)
        # These constants are passed as uniforms.
        self.scalars = {b: array for b, array in self.constants.items() if array.size == 1 and b not in self.outputs}

    def caption(self, launch: Launch) -> Caption:
        if launch in self.groups:
            return caption_of(self.groups[launch])
        return Caption("copy", (), tuple(ArrayType((buffer.size,), buffer.dtype) for buffer in launch.writes))

    def inline(
        self, graph: Graph, inputs: Sequence[View], invariant: Sequence[bool], disposable: Sequence[View] = ()
    ) -> list[View]:
        return super().inline(graph, inputs, invariant, [inputs[place] for place in self._donated])

    def lower(self, group: Group) -> None:
        for piece in self._pieces(group):
            if node := piece.anchor:
                kernels["webgpu", node.primitive.name](self, piece, *map(self.view, node.inputs), **node.params)
            else:
                self.launch(Nest(*body_of(self, piece), piece.shape, piece.axes))

    def launch(self, nest: Nest, generator: Callable[..., None] = run_nest) -> None:
        self.steps.append(Launch(generator, (nest,), [nest.views[operand].buffer for _, operand in nest.body.stores]))

    def copy(self, source: View, destination: View) -> None:
        self.launch(Nest(copying(source.dtype), (source, destination), destination.shape))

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

        anchored = list(group.anchor.outputs) if group.anchor else []
        piece = Group(group.shape, group.position, group.anchor, outputs=anchored)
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


def copying(dtype: DType) -> Body:
    """From operand 0 to operand 1."""
    return Body((Step("load", (0,), dtype),), ((0, 1),))


def counter(start: Size, shape: Shape, steps: dict[int, Size]) -> View:
    """A number that grows by a step along each of some axes."""
    return View(None, start, shape, tuple(steps.get(axis, 0) for axis in range(len(shape))))


def followed(view: View, count: int) -> View:
    """With more axes of size 1 at the end."""
    return replace(view, shape=(*view.shape, *(1,) * count), strides=(*view.strides, *(0,) * count))
