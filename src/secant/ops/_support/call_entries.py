"""The entries of the dispatch cache. Each is a generated function from a call's operands to its tensors.

It runs one program. Where that would be slower, for views and for primitives that NumPy runs, it calls the primitives
in turn. The module is imported with the CPU's back end, when a call is first cached.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.backends.cpu.eager import concrete, constants_of, eager_program, is_for_numpy, with_constants_as_inputs
from secant.backends.cpu.views import is_view, write_view
from secant.base import dtypes
from secant.base.sizes import hint
from secant.base.source import FunctionSource
from secant.core.backend import DEFAULT_DEVICE, deferred
from secant.core.graph import Graph, Node, Var
from secant.core.registry import cpu_overrides
from secant.core.strided import LARGEST_COPIED, Strided
from secant.core.value import Concrete, from_host
from secant.ops._support.call_forms import Delivery, RetryUncached
from secant.ops._support.call_traces import CallTrace
from secant.tensor import Tensor

MOST_NODES = 300
MOST_CONSTANT_BYTES = 1 << 16  # that an entry keeps alive
WORTH_FUSING = 1 << 13  # elements. Fewer would not repay compiling another kernel
LARGEST_REPLAYED = 1 << 17  # elements. A replay keeps all its intermediate values alive until it ends

_ORDER_FREE = frozenset({"concat", "pad", "take", "checked", "update_slice", "reduce_max", "reduce_min"})


def entry_for(trace: CallTrace, is_large: bool, delivery: Delivery) -> Callable[..., Any] | None:
    """A large call is fused. Any other keeps the bits that it had before it was cached."""
    graph, source, overwrites = trace.graph, FunctionSource(), delivery is Delivery.OVERWRITE
    if delivery is Delivery.REBIND:
        if is_large:
            return None
        is_unusual = f"arguments[0]._viewed and arguments[0].stands_for_array or {source.bind(deferred)}.settle"
        source.add(f"if {is_unusual}: raise {source.bind(RetryUncached)}")
    if (
        len(graph.nodes) > MOST_NODES
        or sum(x.size * x.dtype.itemsize for x in constants_of(graph)) > MOST_CONSTANT_BYTES
    ):
        return None
    parameters, values, arrays = _inputs(source, trace)
    largest = max((hint(var.size) for node in graph.nodes for var in node.outputs), default=0)
    on_host = any(is_for_numpy(node.primitive, node.inputs) for node in graph.nodes)
    if not overwrites and (on_host or _only_views(trace)):
        if (on_host and largest > LARGEST_REPLAYED) or any(x.kind is np.ndarray for x in trace.operands):
            return None
        results = _write_replay(source, graph, values, [x.kind is Strided for x in trace.operands])
    else:
        fuses = is_large or overwrites or (largest >= WORTH_FUSING and all(map(_is_order_free, graph.nodes)))
        if overwrites and arrays[1:]:
            source.add(
                f"if {' or '.join(f'{x} is {arrays[0]}' for x in arrays[1:])}: raise {source.bind(RetryUncached)}"
            )
        strides = [*(x.strides for x in trace.operands), *[None] * bool(trace.counter)]
        program = eager_program(*with_constants_as_inputs(graph, strides), fuses, overwrites)
        shareable = {array for array, x in zip(arrays, trace.operands) if x.kind is Concrete or overwrites}
        found = program.write_call(
            source, [*arrays, *(source.bind(x.constant) for x in constants_of(graph))], shareable
        )
        outputs = [] if overwrites else graph.outputs
        results = [concrete(source, array, var.type, DEFAULT_DEVICE) for array, var in zip(found, outputs)]
    if delivery is Delivery.REBIND:
        source.add(f"arguments[0]._value = {results[0]}; return arguments[0]")
    elif overwrites:
        source.add("return True")
    else:
        _write_return(source, trace, results)
    return source.function("arguments", *parameters)


def _inputs(source: FunctionSource, trace: CallTrace) -> tuple[list[str], list[str], list[str]]:
    """The entry's parameters, and for each input of the graph the text of its Value and of its array."""
    parameters, values, arrays = [], [], []
    for operand in trace.operands:
        parameters.append(name := source.variable())
        if operand.kind is Strided:
            parameters.append(source.variable())
        values.append(name if operand.kind in (Concrete, Strided) else f"{source.bind(from_host)}({name})")
        arrays.append(f"{name}.buffer" if operand.kind is Concrete else parameters[-1])
    if trace.counter:
        values.append(state := source.assign(f"{source.bind(trace.counter.advance_if_free)}({trace.draws})"))
        source.add(f"if {state} is None: raise {source.bind(RetryUncached)}")
        arrays.append(f"{state}.buffer")
    return parameters, values, arrays


def _only_views(trace: CallTrace) -> bool:
    """Whether each result is one of the tensors that were given, or a view of one."""
    has_only_tensors = all(x.kind in (Concrete, Strided) for x in trace.operands) and not constants_of(trace.graph)
    nodes = trace.graph.nodes
    if not has_only_tensors or trace.counter or not all(is_view(node.primitive) for node in nodes):
        return False
    moves = [node for node in nodes if node.primitive.name not in ("reshape", "stop_gradient")]
    # A program copies a small result more quickly than NumPy does. It also serves a reshape that has to copy.
    is_small = all(hint(var.size) <= LARGEST_COPIED for var in trace.graph.outputs)
    return not (moves and is_small) and not any(node.primitive.name == "broadcast" for node in nodes[:-1])


def _is_order_free(node: Node) -> bool:
    """Whether fusion leaves its bits alone, as it does unless it rounds a sum."""
    is_exact = all(var.dtype in dtypes.EXACT for var in node.outputs) and node.primitive.family == "reduction"
    is_plain = is_exact or node.primitive.family in ("elementwise", "view") or node.primitive.name in _ORDER_FREE
    return is_plain and node.primitive.name not in cpu_overrides


def _write_replay(
    source: FunctionSource, graph: Graph, inputs: Sequence[str], are_strided: Sequence[bool]
) -> list[str]:
    names: dict[Var, str] = dict(zip(graph.inputs, inputs))
    names |= {var: source.bind(Concrete(var.type, var.constant, DEFAULT_DEVICE)) for var in constants_of(graph)}
    may_be_strided = {var for var, flag in zip(graph.inputs, are_strided) if flag}
    for node in graph.nodes:
        primitive, operands = node.primitive, "".join(f"{names[var]}, " for var in node.inputs)
        if is_view(primitive):
            call = write_view(source, node, names[node.inputs[0]], node.inputs[0] not in may_be_strided)
        elif may_be_strided.isdisjoint(node.inputs):
            run = primitive.prepared([var.type for var in node.inputs], node.params, DEFAULT_DEVICE)
            call = f"{source.bind(run)}({operands})"
        else:
            call = f"{source.bind(primitive.execute)}(({operands}), {source.bind(node.params)}, {DEFAULT_DEVICE!r})"
        may_be_strided.update(var for var in node.outputs if is_view(primitive) and hint(var.size) > LARGEST_COPIED)
        names |= {var: source.variable() for var in node.outputs}
        targets = ", ".join(names[var] for var in node.outputs)
        source.add(f"[{targets}] = {call}" if primitive.many_results else f"{targets} = {call}")
    return [names[var] for var in graph.outputs]


def _write_return(source: FunctionSource, trace: CallTrace, values: Sequence[str]) -> None:
    tensors = [source.instance(Tensor, _value=value) for value in values]
    if views := [x for x, is_cut in zip(tensors, trace.are_views) if is_cut]:
        first, viewed = source.assign("arguments[0]"), " = ".join(f"{x}._viewed" for x in views)
        source.add(f"{viewed} = {first}.lineage() if {first}._viewed else ({source.bind(weakref.ref)}({first}),)")
    listed = "".join(f"{x}, " for x in tensors)
    if trace.container is None:
        source.add(f"return {listed.removesuffix(', ')}")
    else:
        source.add(f"return {source.bind(getattr(trace.container, '_make', trace.container))}(({listed}))")
