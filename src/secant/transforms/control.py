"""Branches and loops that stay branches and loops in a compiled program, and checkpoint."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import bool_
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Size, Symbolic, hint, hints, is_small, must_equal, must_reach
from secant.base.trees import Structure, flatten, leaves_like, unflatten
from secant.core.cells import assign_all
from secant.core.rng_counter import holding_rng_counters
from secant.core.value import ArrayType, Value, constant
from secant.interpreters import branches, loops
from secant.interpreters.subgraphs import cut, subgraph
from secant.ops._support.conversion import TensorLike, result_dtype, value_of
from secant.primitives.movement import on_device
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap
from secant.transforms.arguments import require_function
from secant.transforms.bodies import Body, Leaf, Surroundings, trace_body
from secant.transforms.python_random import refusing_draws
from secant.transforms.reachable import Reachable


def _predicate(value: Value, what: str) -> Value:
    if not all(must_equal(size, 1) for size in value.shape):
        raise ShapeError(
            f"{what} must be one bool, but its shape is {hints(value.shape)}. Reduce it with sc.any or sc.all, or "
            "choose element by element with sc.where."
        )
    return reshape_to(value, ()).astype(bool_)


def _agree(first: Leaf, second: Leaf, complaint: Callable[[str, str], str]) -> Any:
    """The dtype that two leaves must share. A scalar takes a tensor's, if it can."""
    shapes = first.value.shape, second.value.shape
    shown = [str(ArrayType(hints(leaf.value.shape), leaf.value.dtype)) for leaf in (first, second)]
    if len(shapes[0]) != len(shapes[1]) or not all(map(must_equal, *shapes)):
        raise ShapeError(complaint(*shown))
    tensors = [leaf.value for leaf in (first, second) if not leaf.is_scalar]
    scalars = [leaf.value.dtype.type(0).item() for leaf in (first, second) if leaf.is_scalar]
    if not tensors:
        return max(first.value.dtype, second.value.dtype, key=lambda dtype: "bifc".index(dtype.kind))
    if any(tensor.dtype != result_dtype([tensors[0], *scalars]) for tensor in tensors):
        raise DTypeError(complaint(*shown) + " Convert one with astype.")
    return tensors[0].dtype


def _nested_as(structure: Structure, tree: Any, complaint: str) -> Any:
    """The tree with the dicts of `structure`, in their order."""
    leaves = leaves_like(structure, tree)
    if leaves is None or any(flatten(leaf)[1] is not None for leaf in leaves):
        raise ArgumentError(complaint)
    return unflatten(structure, leaves)


@holding_rng_counters
def branch(name: str, predicate: Value, functions: Sequence[Callable[[], Any]]) -> Any:
    bodies = [trace_body(name, lambda _: functions[0]())]
    one, other = ("true_fn", "false_fn") if name == "cond" else ("one branch", "another")
    unlike = f"{name}: {one} and {other} must return results that are nested in the same way."
    bodies += [
        trace_body(name, lambda _: _nested_as(bodies[0].structure, functions[1](), unlike)) for _ in functions[1:]
    ]
    pairs = list(zip(bodies[0].results, bodies[-1].results))
    dtypes = [_agree(*pair, lambda a, b: f"{name}: {one} gives {a} where {other} gives {b}.") for pair in pairs]
    around = Surroundings(*bodies)

    def as_branch(body: Body) -> Any:
        def function(read: list[Value], written: list[Value]) -> list[Value]:
            state = around.state(read, written)
            return [*map(Leaf.converted, body.run([], state), dtypes), *around.written_in(state)]

        return subgraph(function, around.read_values, around.written_values)

    operands = on_device(predicate, predicate.device or around.device), *around.read_values, *around.written_values
    results, written = cut(branches.cond(*operands, branches=tuple(map(as_branch, bodies))), len(pairs))
    assign_all(around.written, written)
    leaves = [Leaf(value, a.is_scalar and b.is_scalar) for value, (a, b) in zip(results, pairs)]
    return unflatten(bodies[0].structure, map(Leaf.as_result, leaves))


def cond(pred: TensorLike, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, where `pred` may be traced. Both are traced, and must
    give the same shapes and dtypes; only one runs.

    >>> sc.jit(lambda x: sc.cond(x > 0, sc.sqrt, sc.negative, x))(sc.asarray(-4.0))
    Tensor(4., dtype=float32)
    """
    require_function("cond", true_fn=true_fn, false_fn=false_fn)
    predicate = _predicate(value_of(pred, "cond: pred"), "cond: pred")
    return branch("cond", predicate, [functools.partial(function, *operands) for function in (true_fn, false_fn)])


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, but a gradient through it saves only its inputs, and computes the rest again. Random draws are replayed.

    >>> sc.grad(sc.checkpoint(lambda x: sc.sin(sc.sin(x))))(0.0)
    Tensor(1., dtype=float32)
    """
    require_function("checkpoint", fun=fun)

    @functools.wraps(fun, updated=())
    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        return branch("checkpoint", constant(True, bool_), [functools.partial(fun, *arguments, **keywords)])

    return checkpointed


class _Carry:
    """What a loop carries. Its first value fixes the types, except that a scalar may still take a tensor's dtype."""

    def __init__(self, name: str, init: Any) -> None:
        leaves, self.structure = flatten(init)
        self.name, self.leaves = name, [Leaf.of(leaf, f"{name}: init") for leaf in leaves]

    def nested(self, tree: Any) -> Any:
        return _nested_as(self.structure, tree, f"{self.name}: the body must return a state that is nested as init is.")

    def settle(self, trace: Callable[[], Body]) -> Body:
        """Trace the body until what it returns has the types of what it takes."""
        while True:
            body, before = trace(), self.leaves
            self.leaves = list(map(self._met, before, body.results))
            if all(map(operator.is_, before, self.leaves)):
                return body

    def _met(self, start: Leaf, end: Leaf) -> Leaf:
        dtype = _agree(start, end, lambda a, b: f"{self.name}: the state starts as {a}, but the body returns {b}.")
        if not start.is_scalar or (end.is_scalar and dtype == start.value.dtype):
            return start
        return Leaf(start.converted(dtype), end.is_scalar)

    @property
    def values(self) -> list[Value]:
        return [leaf.value for leaf in self.leaves]

    def following(self, results: Sequence[Leaf]) -> list[Value]:
        return [result.converted(leaf.value.dtype) for result, leaf in zip(results, self.leaves)]

    def result(self, values: Sequence[Value]) -> Any:
        return unflatten(self.structure, [Leaf(x, leaf.is_scalar).as_result() for x, leaf in zip(values, self.leaves)])


@holding_rng_counters
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(state): state = body_fun(state)`, as one compiled loop. The state keeps its shapes and dtypes.

    It has forward derivatives only; `grad` needs `scan`.

    >>> sc.while_loop(lambda x: x < 100, lambda x: x * 2, 3)
    Tensor(192, dtype=int64)
    """
    require_function("while_loop", cond_fun=cond_fun, body_fun=body_fun)
    carry = _Carry("while_loop", init_val)

    def trace(function: Callable[[Any], Any]) -> Body:
        with refusing_draws("while_loop", Reachable([cond_fun, body_fun]).generators.values()):
            return trace_body("while_loop", lambda state: function(unflatten(carry.structure, state)), carry.leaves)

    body = carry.settle(lambda: trace(lambda state: carry.nested(body_fun(state))))
    what = "while_loop: the result of cond_fun"
    condition = trace(lambda state: wrap(_predicate(value_of(cond_fun(state), what), what)))
    if condition.written:
        raise ArgumentError(
            "while_loop: cond_fun must not write to a tensor or draw random numbers. Do that in body_fun."
        )
    around = Surroundings(condition, body)

    def test(read: list[Value], values: list[Value], written: list[Value]) -> list[Value]:
        return [condition.run(values, around.state(read, written))[0].value]

    def step(read: list[Value], values: list[Value], written: list[Value]) -> list[Value]:
        state = around.state(read, written)
        return carry.following(body.run(values, state)) + around.written_in(state)

    groups = around.read_values, carry.values, around.written_values
    operands = [on_device(x, x.device or around.device) for group in groups for x in group]
    graphs = {"condition": subgraph(test, *groups), "body": subgraph(step, *groups)}
    values, written = cut(loops.while_loop(*operands, **graphs, fixed=len(around.read)), len(carry.leaves))
    assign_all(around.written, written)
    return carry.result(values)


def _length(sequences: Sequence[Value], length: Any) -> Size:
    if any(x.ndim == 0 for x in sequences):
        raise ShapeError("scan: each of xs needs a first axis to step along. A list is a tree here: use sc.asarray.")
    if isinstance(length, bool) or not (length is None or hasattr(length, "__index__")):
        raise DTypeError(f"scan: length must be an integer, not {type(length).__name__}.")
    lengths = [x.shape[0] for x in sequences]
    if length is not None:
        lengths.append(length if isinstance(length, Symbolic) else operator.index(length))
    if not lengths or not must_reach(lengths[0], 0):
        raise ArgumentError("scan: give xs to step along, or a length of 0 or more.")
    if not all(must_equal(lengths[0], other) for other in lengths):
        raise ShapeError(f"scan: xs and length must agree on the number of steps, but give {list(map(hint, lengths))}.")
    return int(lengths[0]) if is_small(lengths[0]) else lengths[0]


@holding_rng_counters
def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: Size | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`for x in xs: state, y = f(state, x)`, as one compiled loop. It gives the last state and the ys, stacked.

    The state, xs and ys may be trees. With `reverse` it starts from the end, and each y still lies where its x does.

    >>> sc.scan(lambda total, x: (total + x, total), 0, sc.asarray([1, 2, 3]))
    (Tensor(6, dtype=int64), Tensor([0, 1, 3], dtype=int64))
    """
    require_function("scan", f=f)
    carry, (leaves, xs_structure) = _Carry("scan", init), flatten(xs)
    sequences = [value_of(leaf, "scan: xs") for leaf in leaves]
    steps, count = _length(sequences, length), len(carry.leaves)
    elements = [ArrayType(x.shape[1:], x.dtype) for x in sequences]

    def function(inputs: list[Tensor]) -> Any:
        rows = [row.viewing(row) for row in inputs[count:]]  # writing to one would not reach xs
        returned = f(unflatten(carry.structure, inputs[:count]), unflatten(xs_structure, rows))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ArgumentError("scan: f must return a pair (state, y). With nothing to collect, return (state, None).")
        return carry.nested(returned[0]), returned[1]

    def trace() -> Body:
        types = [*(x.type for x in carry.values), *elements]
        return trace_body("scan", function, [*carry.leaves, *map(Leaf, sequences)], types)

    with refusing_draws("scan", Reachable([f]).generators.values()):
        body = carry.settle(trace)
    around = Surroundings(body)

    def step(read: list[Value], values: list[Value], written: list[Value], items: list[Value]) -> list[Value]:
        state = around.state(read, written)
        following, collected = cut(body.run(values + items, state), count)
        return [*carry.following(following), *around.written_in(state), *(y.converted(None) for y in collected)]

    groups = around.read_values, carry.values, around.written_values
    results = loops.scan(
        *(on_device(x, x.device or around.device) for group in (*groups, sequences) for x in group),
        body=subgraph(step, *groups, elements),
        fixed=len(around.read),
        carried=count + len(around.written),
        length=steps,
        reverse=bool(reverse),
    )
    values, written, collected = cut(results, count, len(around.written))
    assign_all(around.written, written)
    return carry.result(values), unflatten(body.structure, [*values, *map(wrap, collected)])[1]
