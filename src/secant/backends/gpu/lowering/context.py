"""Lowers each fused group to launches. The other modules here register how each kind of anchor is run."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import Nest, copying
from secant.backends.gpu.target import Launcher, Target
from secant.base.sizes import Shape, Size, Symbolic, hint
from secant.base.trees import flatten
from secant.compiler.bodies import Caption, body_of, caption_of
from secant.compiler.fusion import Group
from secant.compiler.in_place import read_pointwise
from secant.compiler.lowering import BaseLowering
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node
from secant.core.registry import Registry
from secant.core.value import ArrayType
from secant.primitives.indexing import Complaint

# An anchor's name -> lower(lowering, group, *operand views, **params)
lowerings: Registry[str, Callable[..., None]] = Registry("GPU kernel")


@dataclass(eq=False)
class Launch:
    run: Launcher  # it is called once the sizes in the arguments are known
    arguments: tuple[object, ...]
    writes: list[Buffer]
    pointwise: Collection[Buffer] = ()  # buffers that it reads only at the index that it is about to write
    is_pure: bool = True  # it cannot fail
    is_copy: bool = False  # of one whole buffer to another
    reads: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [leaf for leaf in self.leaves if isinstance(leaf, Buffer) and leaf not in self.writes]

    @property
    def leaves(self) -> list[object]:
        """Of its arguments, with each view taken apart."""
        return [part for leaf in flatten(self.arguments)[0] for part in _parts(leaf)]

    @property
    def may_be_hoisted(self) -> bool:
        sizes = [leaf.size if isinstance(leaf, Buffer) else leaf for leaf in self.leaves]
        return self.is_pure and not any(isinstance(size, Symbolic) for size in sizes)


def _parts(leaf: object) -> Sequence[object]:
    return (leaf.buffer, leaf.offset, *leaf.shape, None, *leaf.strides) if isinstance(leaf, View) else (leaf,)


def buffers_of(*views: View) -> list[Buffer]:
    return [view.buffer for view in views if view.buffer]


class RangeCheck(NamedTuple):
    """Integers that the host must look at."""

    numbers: Buffer
    low: Size
    high: Size
    complaint: Complaint


class Lowering(BaseLowering):
    steps: list[Launch]

    def __init__(self, graph: Graph, target: Target, donated: Collection[int] = ()) -> None:
        self.target = target
        self.checks: list[RangeCheck] = []
        super().__init__(graph, target.capabilities, donated)

    def caption(self, launch: Launch) -> Caption:
        if launch in self.groups:
            return caption_of(self.groups[launch])
        return Caption("copy", (), tuple(ArrayType((buffer.size,), buffer.dtype) for buffer in launch.writes))

    def lower(self, group: Group) -> None:
        for piece in self._pieces(group):
            if node := piece.anchor:
                lowerings[node.primitive.name](self, piece, *map(self.view, node.inputs), **node.params)
            else:
                body, views = body_of(self, piece)
                pointwise = () if piece.axes else read_pointwise(body, views, piece.shape)
                self.launch(Nest(body, views, piece.shape, piece.axes), pointwise=pointwise)

    def launch(self, nest: Nest, run: Launcher = run_nest, pointwise: Collection[Buffer] = ()) -> None:
        writes = buffers_of(*(nest.views[operand] for _, operand in nest.body.stores))
        self.steps.append(Launch(run, (nest,), writes, pointwise))

    def copy(self, source: View, destination: View) -> None:
        nest = Nest(copying(source.dtype), (source, destination), destination.shape)
        self.launch(nest, pointwise=read_pointwise(nest.body, nest.views, nest.shape))
        self.steps[-1].is_copy = bool(self.steps[-1].pointwise)

    def _pieces(self, group: Group) -> Iterator[Group]:
        """The group, cut where a kernel would need more buffers than the device can bind."""
        if not group.nodes or self._bindings(group) <= self.target.bindings:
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
            if piece.accepts(node) and self._bindings(longer := grown(piece, node)) <= self.target.bindings:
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
        pages = sum(self.target.pages(hint(var.size), var.dtype) for var in (*read, *group.outputs))
        return pages + sum(node.primitive.family == "reduction" for node in group.nodes) + bool(group.anchor)


def counter(start: Size, shape: Shape, steps: dict[int, Size]) -> View:
    """An iota that grows by a step along each of some axes."""
    return View(None, start, shape, tuple(steps.get(axis, 0) for axis in range(len(shape))))


def with_trailing_axes(view: View, count: int) -> View:
    """With more axes of size 1 at the end."""
    return replace(view, shape=(*view.shape, *(1,) * count), strides=(*view.strides, *(0,) * count))
