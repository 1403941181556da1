"""A While that counts to a limit, as one scan. Recurrent layers and `map_fn` are written as such loops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from secant import ops
from secant.base.dtypes import int32, int64
from secant.base.errors import TraceError
from secant.base.sizes import Size, same, smaller
from secant.interop.common import control_flow
from secant.interop.formats.tensorflow.ops.common import size_tensor
from secant.interop.formats.tensorflow.ops.list_values import Blank, Filling, Reading, Rows
from secant.interop.graph.op_table import elements
from secant.interop.runtime.interpreter import Routine
from secant.interpreters.staging import known_elements
from secant.tensor import Tensor
from secant.transforms import scan


class CountingOps(NamedTuple):
    """The names that a dialect has for the ops with which a loop counts."""

    additions: tuple[str, ...] = ("Add", "AddV2")
    less: str = "Less"
    conjunction: str = "LogicalAnd"


def counted_loop(start: Sequence[Any], cond: Routine, body: Routine, names: CountingOps) -> list[Any] | None:
    """Each loop variable must be a constant, a counter, a carried tensor, or a list that the loop fills."""
    graph = body.graph
    if any(node.after for node in cond.graph.nodes):  # a scan would never run the condition's checks
        return None
    if not len(start) == len(graph.inputs) == len(graph.outputs) == len(cond.graph.inputs):
        return None
    changing = [slot for slot, name in enumerate(graph.outputs) if graph.origin(name) != graph.inputs[slot]]
    counting = [slot for slot in changing if _counts(body, slot, names)]
    firsts = {slot: first for slot in counting if (first := _integer(start[slot])) is not None}
    carried = [slot for slot in changing if slot not in firsts and isinstance(start[slot], Tensor)]
    filled = [slot for slot in changing if isinstance(start[slot], Blank)]
    iterations = _trip_count(cond, firsts, {slot: x for slot, x in enumerate(start) if slot not in changing}, names)
    if (
        iterations is None
        or not 1 <= iterations <= control_flow.MOST_SCANNED
        or len(firsts) + len(carried) + len(filled) < len(changing)
    ):
        return None
    lists = [
        x for x in (*start, *body.surroundings.values()) if isinstance(x, Rows) and same(x.rows.shape[0], iterations)
    ]
    overwritten = {slot for slot in filled if same(start[slot].length, 1)}

    def iteration(tensors: list[Tensor], now: tuple[Tensor, list[Tensor]]) -> tuple[list[Tensor], list[Any]]:
        number, rows = now
        counts = {slot: ops.astype(number, start[slot].dtype) + first for slot, first in firsts.items()}
        counters = tuple(counts[slot] for slot, first in firsts.items() if same(first, 0))
        readings = {id(x): Reading(x.rows, x.grows, x.most, counters=counters, row=row) for x, row in zip(lists, rows)}
        fillings = {slot: Filling(replace(start[slot]), counters, iterations) for slot in filled}
        state = dict(enumerate(readings.get(id(x), x) for x in start)) | counts | dict(zip(carried, tensors)) | fillings
        following = body.replacing(lambda x: readings.get(id(x), x))(*state.values())
        items = [_item(following[slot], fillings[slot]) for slot in filled]
        updated = [following[slot] for slot in carried]
        if not all(isinstance(x, Tensor) for x in (*updated, *items)):
            raise TraceError("the loop carries more than tensors, or does not fill its lists in order.")
        control_flow.require_scannable(tensors, updated)
        return updated, items

    last, collected = scan(
        iteration, [start[slot] for slot in carried], (ops.arange(iterations), [x.rows for x in lists])
    )
    results = dict(enumerate(start)) | dict(zip(carried, last))
    results |= {slot: size_tensor(first + iterations, start[slot].dtype) for slot, first in firsts.items()}
    for slot, rows in zip(filled, collected):
        results[slot] = Rows(rows[-1:] if slot in overwritten else rows, start[slot].grows, start[slot].most)
    return list(results.values())


def _item(after: Any, before: Filling) -> Tensor | None:
    return after.item if isinstance(after, Filling) and after.blank is before.blank else None


def _integer(x: Any) -> Size | None:
    is_integer = isinstance(x, Tensor) and x.dtype in (int32, int64) and not x.ndim
    return elements(x)[0] if is_integer and known_elements(x.value) is not None else None


def _outside(routine: Routine, name: str) -> Size | None:
    """The integer of this name, if it is known and the same in every iteration."""
    is_own = name in routine.graph.makers or name in routine.graph.inputs
    return None if is_own else _integer(routine.surroundings[name])


def _counts(body: Routine, slot: int, names: CountingOps) -> bool:
    """Whether each iteration adds 1 to this loop variable."""
    graph = body.graph
    node = graph.makers.get(graph.origin(graph.outputs[slot]))
    if node is None or node.op not in names.additions or len(node.inputs) != 2:
        return False
    counter, step = map(graph.origin, node.inputs)
    return counter == graph.inputs[slot] and (size := _outside(body, step)) is not None and same(size, 1)


def _trip_count(cond: Routine, firsts: dict[int, Size], unchanging: dict[int, Any], names: CountingOps) -> Size | None:
    """The number of iterations, if the condition only compares counters with known limits."""
    graph, iterations = cond.graph, None
    counters = {graph.inputs[slot]: first for slot, first in firsts.items()}
    given = {graph.inputs[slot]: x for slot, x in unchanging.items()}
    asked = list(graph.outputs[:1])
    while asked:
        node = graph.makers.get(graph.origin(asked.pop()))
        if node is None or node.op not in (names.conjunction, names.less) or len(node.inputs) != 2:
            return None
        if node.op == names.conjunction:
            asked += node.inputs
            continue
        counter, name = map(graph.origin, node.inputs)
        limit = _integer(given[name]) if name in given else _outside(cond, name)
        if counter not in counters or limit is None:
            return None
        iterations = limit - counters[counter] if iterations is None else smaller(iterations, limit - counters[counter])
    return iterations
