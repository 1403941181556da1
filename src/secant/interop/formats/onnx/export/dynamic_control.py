"""Branches and loops whose values may change their shapes, and the lists of tensors that they carry.

`sc.cond` and `sc.while_loop` need fixed shapes. ONNX's If and Loop do not, so a size that differs between branches or
iterations becomes a data-dependent size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from secant.base.dtypes import DType, bool_, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size
from secant.core.cells import Frame
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.rng_counter import Counter
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Value
from secant.interop.common import control_flow
from secant.interop.formats.onnx.export import data_dependent
from secant.interop.formats.onnx.export.data_dependent import Outline
from secant.interop.formats.onnx.export.draws import fresh_state
from secant.interop.formats.onnx.export.nodes import SEQUENCE, Operator, form, onnx_node, operator_of, private
from secant.interop.formats.onnx.export.translation import translated
from secant.interpreters.subgraphs import subgraph
from secant.tensor import Tensor, wrap
from secant.transforms.bodies import Body, Leaf, Surroundings, trace_body

# An ONNX node whose subgraphs are still made of primitives
onnx_control = private(Primitive("onnx_control", lambda *_, operator, results: list(results), many_results=True))


@form("onnx_control")
def _translated(_: Any, *operands: Value, operator: Operator, results: tuple[ArrayType, ...]) -> list[Value]:
    attributes = tuple((name, translated(graph)) for name, graph in operator.attributes)
    return onnx_node(*operands, operator=operator._replace(attributes=attributes), results=results)


@dataclass(frozen=True, eq=False)
class Items:
    """A list of tensors, as an ONNX sequence."""

    handle: Tensor
    dtype: DType
    length: Size | None
    outline: Outline | None  # of each item. None until one is written
    rows: Tensor | None = None  # the items stacked, if that is at hand
    grows: bool = False  # by a write just past its end
    most: int | None = None  # the length at which nothing more may be pushed


@dataclass(frozen=True)
class _Kind:
    """What is known of a tensor or a list, apart from its numbers."""

    dtype: DType
    outline: Outline | None
    length: Outline = ()  # of one size, for a list
    grows: bool = False
    most: int | None = None

    @classmethod
    def of(cls, x: Any, first_inner: int) -> "_Kind":
        if not isinstance(x, Tensor | Items):
            raise UnsupportedError(f"a branch or a loop passes on a {type(x).__name__}, which ONNX cannot carry.")
        if isinstance(x, Tensor):
            return cls(x.dtype, data_dependent.outside(x.shape, first_inner))
        outline = None if x.outline is None else data_dependent.outside(x.outline, first_inner)
        return cls(x.dtype, outline, data_dependent.outside([x.length], first_inner), x.grows, x.most)

    def joined(self, other: "_Kind") -> "_Kind":
        length = data_dependent.common(self.length, other.length)
        if self.outline is None or other.outline is None:
            return replace(other if self.outline is None else self, length=length)
        if len(self.outline) != len(other.outline):
            raise UnsupportedError(
                f"a value has {len(self.outline)} axes or {len(other.outline)}, as the data decides."
            )
        return replace(self, outline=data_dependent.common(self.outline, other.outline), length=length)

    @property
    def gaps(self) -> tuple[bool, list[bool]]:
        return self.outline is None, [size is None for size in (*self.length, *(self.outline or ()))]

    @property
    def carrier(self) -> tuple[Outline, DType]:
        return (SEQUENCE.shape, SEQUENCE.dtype) if self.length else (self.outline or (), self.dtype)

    def holding(self, x: Tensor) -> Any:
        return Items(x, self.dtype, self.length[0], self.outline, None, self.grows, self.most) if self.length else x


def _carrier(x: Any) -> Tensor:
    return x.handle if isinstance(x, Items) else x


def _traced(
    function: Callable[..., Sequence[Any]], start: Sequence[Any] = (), kinds: Sequence[_Kind] = ()
) -> tuple[Body, list[_Kind]]:
    """A subgraph that takes values of these kinds, and the kinds that it gives."""
    first_inner, found = len(data_dependent.scope().atoms), list[_Kind]()

    def on_carriers(carriers: list[Tensor]) -> list[Tensor]:
        for x, kind in zip(carriers, kinds):
            data_dependent.measure(x.value, kind.carrier[0])
        # Each run of the subgraph seeds its own draws, so it hands on no generator.
        staging = this_thread.staging
        with Frame(lambda cell, value: fresh_state(staging) if isinstance(cell, Counter) else value) as frame:
            results = function(*map(_Kind.holding, kinds, carriers))
        if not all(isinstance(cell, Counter) for cell, _ in frame.written.values()):
            raise UnsupportedError("it assigns to a variable, but an ONNX file keeps no state.")
        found.extend(_Kind.of(x, first_inner) for x in results)
        return list(map(_carrier, results))

    types = [ArrayType(data_dependent.filled(kind.carrier[0]), kind.carrier[1]) for kind in kinds]
    body = trace_body("a subgraph", on_carriers, [Leaf(_carrier(x).value) for x in start], types)
    return body, found


def _graph(body: Body, around: Surroundings, ignored: Sequence[ArrayType] = ()) -> Graph:
    def function(_: Any, arguments: list[Value], read: list[Value]) -> list[Value]:
        return [leaf.value for leaf in body.run(arguments, around.state(read, []))]

    return subgraph(function, ignored, body.graph.inputs[: len(body.graph.inputs) - len(body.read)], around.read_values)


def _node(operator: Operator, operands: Sequence[Value], kinds: Sequence[_Kind]) -> list[Any]:
    def make(types: list[ArrayType]) -> Any:
        return onnx_control(*operands, operator=operator, results=tuple(types))

    results = data_dependent.typed(make, *zip(*(kind.carrier for kind in kinds)))
    return [kind.holding(wrap(value)) for kind, value in zip(kinds, results)]


def branch(predicate: Tensor, if_true: Callable[[], Sequence[Any]], if_false: Callable[[], Sequence[Any]]) -> list[Any]:
    if (truth := data_dependent.known(predicate)[0]) is not None:
        return list(if_true() if truth else if_false())
    first, kinds = _traced(control_flow.side(if_true, predicate != 0))
    second, others = _traced(control_flow.side(if_false, predicate == 0))
    around = Surroundings(first, second)
    graphs = {"then_branch": _graph(first, around), "else_branch": _graph(second, around)}
    operator = operator_of("If", graphs, captured=len(around.read))
    return _node(operator, [predicate.value, *around.read_values], list(map(_Kind.joined, kinds, others)))


def loop(condition: Callable[..., Tensor], step: Callable[..., Sequence[Any]], start: Sequence[Any]) -> list[Any]:
    """The body is traced until what is known of its state holds for every iteration."""

    def iteration(*state: Any) -> list[Any]:
        following = step(*state)
        return [condition(*following), *following]

    kinds = [_Kind.of(x, len(data_dependent.scope().atoms)) for x in start]
    while True:
        body, (_, *following) = _traced(iteration, start, kinds)
        before, kinds = kinds, list(map(_Kind.joined, kinds, following))
        if all(old.gaps == new.gaps for old, new in zip(before, kinds)):
            break
    around = Surroundings(body)
    graph = _graph(body, around, [ArrayType((), int64), ArrayType((), bool_)])
    operator = operator_of("Loop", {"body": graph}, absent=(0,), captured=len(around.read))
    return _node(operator, [condition(*start).value, *(_carrier(x).value for x in start), *around.read_values], kinds)
