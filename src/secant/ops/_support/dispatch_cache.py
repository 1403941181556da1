"""The dispatch cache: a fast path for eager calls that repeat, as in a loop over small tensors.

Checking and converting an op's arguments takes far longer than a small kernel, and depends only on their types and on
the settings among them. So an op that keeps being called with the same ones is traced once, and from then on its
primitives run straight away. They are the same kernels in the same order, so the bits are the same. Steps that round
nothing, as those of `clip` and `argmax`, may also be fused.
"""

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any

from secant.base import dtypes
from secant.base.errors import SecantError
from secant.core.backend import DEFAULT_DEVICE, backend_of
from secant.core.cells import Frame
from secant.core.graph import Graph, Node
from secant.core.observing import observers
from secant.core.primitive import dispatch_cache
from secant.core.registry import overridden
from secant.core.value import Concrete, Value, from_host
from secant.interpreters.staging import COMPARISONS, Staging
from secant.tensor import Parameter, Tensor, wrap

CALLS_BEFORE_CACHING = 8
MAX_ENTRIES = 4096  # of the cache, and of the call counts
MAX_NODES = 12  # a replay keeps all its intermediate values alive until it ends
LARGEST_CONSTANT = 256  # elements
MIN_FUSED_ELEMENTS = 1 << 15  # fewer would not repay compiling another kernel

EXACT_OPS = COMPARISONS.union(
    ("broadcast", "concat", "iota", "pad", "reshape", "slice", "stop_gradient", "transpose", "where"),
    ("abs", "isnan", "maximum", "minimum", "negative", "reduce_max", "reduce_min"),
)

_TENSORS = frozenset({Tensor, Parameter})
_SETTINGS = frozenset({int, bool, str, NoneType, EllipsisType, *map(type, dtypes.ALL)})

_counts: dict[tuple[Any, ...], int] = {}


def signature(arguments: Any, key: list[Any], values: list[Concrete] | None) -> bool:
    """Add the arguments' types and settings to `key`, and their Values to `values`. False if they are not cacheable."""
    for argument in arguments:
        kind = type(argument)
        if kind in _TENSORS:
            value = argument._value
            if type(value) is not Concrete or value.device != DEFAULT_DEVICE or values is None:
                return False
            key.append(value.type)
            values.append(value)
        elif kind in _SETTINGS:
            key += kind, argument
        elif kind is float:
            key += kind, argument or str(argument)  # 0.0 and -0.0 are equal keys
        elif kind is tuple or kind is slice:
            parts = argument if kind is tuple else (argument.start, argument.stop, argument.step)
            key += kind, len(parts)
            if not signature(parts, key, None):
                return False
        else:
            return False
    return True


def note_call(key: tuple[Any, ...], function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> None:
    """Count a call that missed the cache, and cache it once it has repeated often enough."""
    if len(_counts) >= MAX_ENTRIES:
        _counts.clear()
    _counts[key] = count = _counts.get(key, 0) + 1
    if count == CALLS_BEFORE_CACHING and not observers and (found := _traced(function, arguments, keywords)):
        if len(dispatch_cache) >= MAX_ENTRIES:
            dispatch_cache.clear()
        graph, is_view = found
        dispatch_cache[key] = (_fused if _is_worth_fusing(graph) else _replay)(graph), is_view
        _counts.pop(key, None)


def _traced(function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> tuple[Graph, bool] | None:
    """The call's graph, and whether its result counts as a view of the first argument.

    None if the call does more than compute one new tensor from its arguments: if it reads their numbers in Python,
    writes to one, or draws from a random generator.
    """
    state = []
    passed: list[Tensor] = []

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        passed.append(wrap(staging.new_input(x._value.type)))
        return passed[-1]

    def as_state(cell: Any, value: Value) -> Value:
        state.append(cell)
        return staging.new_input(value.type)

    with Staging(device=DEFAULT_DEVICE) as staging, Frame(as_state) as frame:
        arguments, keywords = list(map(stand_in, arguments)), {name: stand_in(x) for name, x in keywords.items()}
        before = [tensor.value for tensor in passed]
        try:
            result = function(*arguments, **keywords)
        except SecantError:
            return None
        writes_argument = any(tensor.value is not value for tensor, value in zip(passed, before))
        if type(result) is not Tensor or state or frame.written or writes_argument:
            return None
        graph = staging.graph([result.value])
    viewed = [ref() for ref in result._viewed if ref() is not None]
    if len(viewed) > 1 or (viewed and viewed[0] is not arguments[0]) or not _is_short(graph):
        return None
    return graph, bool(viewed)


def _is_short(graph: Graph) -> bool:
    constants = [var.constant for node in graph.nodes for var in node.inputs if var.constant is not None]
    return (
        0 < len(graph.nodes) <= MAX_NODES
        and graph.outputs[0].node is graph.nodes[-1]
        and not any(node.primitive.many_results for node in graph.nodes)
        and all(constant.size <= LARGEST_CONSTANT for constant in constants)
    )


def _is_worth_fusing(graph: Graph) -> bool:
    passes = sum(node.primitive.name != "reshape" for node in graph.nodes)
    is_large = any(var.size >= MIN_FUSED_ELEMENTS for var in graph.inputs)
    return is_large and passes > 1 and all(map(_is_exact, graph.nodes))


def _is_exact(node: Node) -> bool:
    name, is_elementwise = node.primitive.name, node.primitive.family == "elementwise"
    is_on_integers = is_elementwise and all(var.dtype in dtypes.EXACT for var in (*node.inputs, *node.outputs))
    return (name in EXACT_OPS or is_on_integers) and name not in overridden


def _fused(graph: Graph) -> Callable[..., Concrete]:
    program = backend_of[DEFAULT_DEVICE].compile(graph)
    return lambda *inputs: program(inputs, (), DEFAULT_DEVICE)[0]


def _replay(graph: Graph) -> Callable[..., Concrete]:
    """A function from the graph's inputs to its result, which is that of its last node."""
    fixed = dict.fromkeys(var for node in graph.nodes for var in node.inputs if var.constant is not None)
    constants = [from_host(var.constant) for var in fixed if var.constant is not None]
    order = [*graph.inputs, *fixed, *(node.outputs[0] for node in graph.nodes)]
    runs = [node.primitive.prepared([x.type for x in node.inputs], node.params, DEFAULT_DEVICE) for node in graph.nodes]
    if len(runs) == 1 and list(graph.nodes[0].inputs) == graph.inputs:
        return runs[0]
    steps = [(run, _picker([order.index(var) for var in node.inputs])) for run, node in zip(runs, graph.nodes)]

    def replay(*inputs: Concrete) -> Concrete:
        values = [*inputs, *constants]
        for run, operands in steps:
            values.append(run(*operands(values)))
        return values[-1]

    return replay


def _picker(places: list[int]) -> Callable[[list[Concrete]], Sequence[Concrete]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
