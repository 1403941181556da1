"""Staging: ops become the nodes of a Graph instead of running.

Small ops on known operands are computed on the spot. Known integers may be symbolic sizes, so a model's arithmetic on
its own shapes is done while tracing and never reaches a kernel.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from secant.base.dtypes import COMPLEX, EXACT, DType, bfloat16, bool_, float32, int32, int64
from secant.base.errors import UnsupportedError
from secant.base.sizes import Scope, Size, Symbolic, fixed, hint, is_small, is_static, larger, product, same, smaller
from secant.core.backend import backend_of, to_host
from secant.core.graph import Graph, Node, Var, with_sizes
from secant.core.observing import origins_wanted
from secant.core.primitive import Composite, Primitive, common_device
from secant.core.registry import kernels, overridden, primitives
from secant.core.tracing import Interpreter, this_thread
from secant.core.value import ArrayType, Concrete, Value, from_host
from secant.interpreters.float_sizes import exact_sizes
from secant.interpreters.zero_masks import Tracked
from secant.primitives.bounds import source
from secant.primitives.matmul import is_product
from secant.primitives.movement import concat, iota, place
from secant.primitives.rules import reshape_to

LARGEST_FOLDED = 256

# The primitives whose reference kernel also works on an array of symbolic sizes.
SIZE_ARITHMETIC = frozenset(
    {"reshape", "transpose", "broadcast", "slice", "update_slice", "concat", "take", "checked", "convert", "where"}
    | {"add", "subtract", "multiply", "floor_divide", "remainder", "negative", "abs", "maximum", "minimum"}
    | {"equal", "not_equal", "less", "less_equal", "reduce_sum", "reduce_prod", "reduce_max", "reduce_min"}
)
CORRECTLY_ROUNDED = frozenset(
    {"divide", "reciprocal", "sqrt", "scale", "chain", "floor", "ceil", "trunc", "round", "pad"}
)
COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})
EXTREMES = {"maximum": np.vectorize(larger, [object]), "minimum": np.vectorize(smaller, [object])}
ORDER_DEPENDENT = frozenset({"reduce_sum", "reduce_prod"})


class Staged(Value):
    """A value in the graph being traced. `known` holds its numbers or symbolic sizes, if they depend on no input."""

    __slots__ = ("interpreter", "known", "var")
    interpreter: Recorder

    def __init__(self, recorder: Recorder, type: ArrayType, var: Var | None, known: np.ndarray | None = None) -> None:
        self.interpreter, self.type, self.var, self.known = recorder, type, var, known

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.interpreter.device


@source.register
def _(value: Staged) -> Concrete | Var | None:
    return from_host(value.known) if value.known is not None and value.known.dtype != object else value.var


class Recorder(Interpreter):
    """Records the ops on its own values as nodes. A subclass's `var_of` handles their other operands."""

    def __init__(self, scope: Scope | None = None, device: str | None = None) -> None:
        super().__init__()
        self.scope, self.device = scope or Scope(), device
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        self.pins: dict[Var, Callable[[], Value]] = {}  # inputs that can give their numbers, by adding a guard

    def new_input(self, type: ArrayType, invariant: bool = False, pin: Callable[[], Value] | None = None) -> Staged:
        self.inputs.append(Var(type, invariant=invariant))
        if pin:
            self.pins[self.inputs[-1]] = pin
        return Staged(self, type, self.inputs[-1])

    def var_of(self, value: Value) -> Var:
        raise NotImplementedError

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        return self.record(primitive, operands, params, primitive.type_rule(*(x.type for x in operands), **params))

    def record(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any], result: Any) -> Any:
        outputs = tuple(Var(self._settled(type)) for type in (result if primitive.many_results else [result]))
        self.nodes.append(Node(primitive, tuple(map(self.var_of, operands)), outputs, params))
        for var in outputs:
            var.node = self.nodes[-1]
        values = [Staged(self, var.type, var) for var in outputs]
        return values if primitive.many_results else values[0]

    def graph(self, outputs: Sequence[Value]) -> Graph:
        results = [self.var_of(value) for value in outputs]
        return Graph(self.inputs, self.nodes, results, self.scope, self.device).pruned()

    def _settled(self, type: ArrayType) -> ArrayType:
        """A size that happens to be 0 or 1 is fixed, so that rules can tell broadcasting from the shapes alone."""
        if is_static(type.shape):
            return type
        # A pass computes the same shapes again after tracing, when a guard already covers each such size.
        smalls = [is_small(size if self.scope.is_open else hint(size)) for size in type.shape]
        return ArrayType(tuple(fixed(size) if small else size for size, small in zip(type.shape, smalls)), type.dtype)


class Staging(Recorder):
    """Records every op on this thread. Concrete values become the graph's constants."""

    rounds_matmuls = False  # whether the float32 operands of matmuls and convolutions are rounded to bfloat16

    def __enter__(self) -> Self:
        self._outer, this_thread.staging = this_thread.staging, self
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        this_thread.staging = self._outer
        super().__exit__(*error)

    def lift(self, value: Value) -> Staged:
        if isinstance(value, Staged) and value.interpreter is self:
            return value
        if not isinstance(value, Concrete):
            assert value.interpreter is not None
            value.interpreter.require_running()
            raise AssertionError("values of an outer transform enter a graph as its inputs")
        self.device = common_device(self.device, value.device)
        return Staged(self, value.type, None, to_host(value).copy() if value.borrowed else to_host(value))

    def var_of(self, value: Value) -> Var:
        value = self.lift(value)
        if value.var is None:
            assert value.known is not None
            is_sizes = value.known.dtype == object
            value.var = self._computed(value.known, value.dtype) if is_sizes else Var(value.type, constant=value.known)
        return value.var

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        staged = [self.lift(operand) for operand in operands]
        if primitive is place:
            return self._placed(staged[0], params["device"])
        if self.rounds_matmuls and is_product(primitive) and _may_round(staged, params):
            staged, params = [self.lift(x.astype(bfloat16)) for x in staged], params | {"dtype": float32}
        result = primitive.type_rule(*(x.type for x in staged), **params)
        folded = None if primitive.many_results else self._folded(primitive, staged, params, result)
        return folded or self.record(primitive, staged, params, result)

    def _placed(self, x: Staged, device: str | None) -> Staged:
        if device and self.device and device != self.device:
            raise UnsupportedError(f'a compiled function stays on "{self.device}". Move its arguments or its results.')
        self.device = self.device or device
        return x

    def _folded(
        self, primitive: Primitive, operands: list[Staged], params: dict[str, Any], result: ArrayType
    ) -> Staged | None:
        known = [x.known for x in operands if x.known is not None]
        if len(known) < len(operands) or not is_static(result.shape) or product(result.shape) > LARGEST_FOLDED:
            return None
        if _holds_sizes(params) or primitive.name in overridden:
            return None
        if not any(array.dtype == object for array in known):
            if not _is_exact(primitive, {result.dtype, *(x.dtype for x in operands)}):
                return None
            folded = _on_host(primitive, [from_host(array) for array in known], params)
            is_hidden_nan = origins_wanted and np.any(to_host(folded) != to_host(folded))  # sc.debug must see it arise
            return None if is_hidden_nan else Staged(self, result, None, to_host(folded))
        if primitive.name not in SIZE_ARITHMETIC or result.dtype not in (int32, int64, bool_):
            return None
        if primitive.name in ("floor_divide", "remainder") and any(same(size, 0) for size in known[1].flat):
            return None
        if primitive.name in COMPARISONS and _is_undecided(primitive, *known):
            return None
        if primitive.name == "take":
            known[1] = known[1].astype(int64)
        if primitive.name == "convert" and result.dtype != bool_:
            return Staged(self, result, None, known[0])
        if extreme := EXTREMES.get(primitive.name):
            return self.lift(from_sizes(extreme(*(array.astype(object) for array in known)), result.dtype))
        backend_of["reference"]  # starting it registers its kernels
        return self.lift(from_sizes(kernels["reference", primitive.name](*known, **params), result.dtype))

    def _computed(self, sizes: np.ndarray, dtype: DType) -> Var:
        """Nodes that give symbolic sizes as numbers when the graph runs."""
        shape = (1,) if sizes.ndim else ()
        parts = [self.record(iota, [], {"shape": shape, "start": n}, ArrayType(shape, int64)) for n in sizes.flat]
        return self.var_of(reshape_to(concat(*parts, axis=0) if parts[1:] else parts[0], sizes.shape).astype(dtype))


def _may_round(operands: Sequence[Staged], params: dict[str, Any]) -> bool:
    """Whether it is a float32 matmul or convolution. Quantized values are narrow already, so they stay."""
    is_float32 = params.get("dtype", float32) == float32 and any(x.dtype == float32 for x in operands)
    return is_float32 and not any(map(_is_dequantized, operands))


def _is_dequantized(x: Staged) -> bool:
    node = x.var and x.var.node
    while node and node.primitive.family == "view" and node.inputs:
        node = node.inputs[0].node
    return bool(node and node.primitive.name == "dequantize" and node.params["scheme"].bits <= 8)


def _is_undecided(comparison: Primitive, left: np.ndarray, right: np.ndarray) -> bool:
    relation = operator.ge if comparison.name.startswith("less") else operator.eq
    pairs = np.broadcast(left.astype(object), right.astype(object))  # a NumPy integer would fix the size that it meets
    gaps = (high - low - (comparison.name == "less") for low, high in pairs)
    return any(isinstance(gap, Symbolic) and gap.scope.is_undecided(gap, relation) for gap in gaps)


def _is_exact(primitive: Primitive, dtypes: set[DType]) -> bool:
    """Whether every back end gives the same bits. Else a result would depend on whether a size was dynamic."""
    is_plain = primitive.name in SIZE_ARITHMETIC | CORRECTLY_ROUNDED and primitive.name not in ORDER_DEPENDENT
    return dtypes <= EXACT or primitive.family == "view" or (is_plain and dtypes.isdisjoint(COMPLEX))


def _on_host(primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
    return backend_of["reference"].prepare(primitive, [x.type for x in operands], params, None)(*operands)


def _holds_sizes(params: Any) -> bool:
    items = params.values() if isinstance(params, dict) else params
    return any(isinstance(item, Symbolic) or (isinstance(item, tuple) and _holds_sizes(item)) for item in items)


def stage(function: Callable[..., Sequence[Value]], inputs: Sequence[Var], like: Graph | None = None) -> Graph:
    """The graph of a function of Values, with inputs like these, in the scope and on the device of another graph."""
    with Staging(like.scope, like.device) if like else Staging() as staging:
        return staging.graph(function(*(staging.new_input(var.type, var.invariant) for var in inputs)))


def stage_primitive(primitive: Callable[..., Any], types: Sequence[ArrayType], params: dict[str, Any]) -> Graph:
    """The graph of one op, or of its decomposition."""

    def function(*operands: Value) -> list[Value]:
        result = primitive(*operands, **params)
        return [result] if isinstance(result, Value) else result

    return stage(function, [Var(type) for type in types])


def decomposed(composite: Composite, node: Node) -> Graph:
    """The graph of one node's decomposition. It adds no guards."""
    with Staging() as staging:
        staging.scope.is_open = False
        results = composite.decomposition(*(staging.new_input(var.type) for var in node.inputs), **node.params)
        return staging.graph(results if composite.many_results else [results])


def from_sizes(sizes: Size | Sequence[Any] | np.ndarray, dtype: DType = int64) -> Value:
    """An integer Value whose elements are sizes, symbolic or not."""
    array = np.array(sizes, dtype=object)
    if this_thread.staging is None or is_static(array.flat):
        return from_host(array.astype(dtype))
    return Staged(this_thread.staging, ArrayType(array.shape, dtype), None, array)


def known_elements(value: Value) -> np.ndarray | None:
    """A value's elements (symbolic sizes among them, if its dtype is object), or None if they depend on an input.

    What was computed from sizes by other than exact arithmetic is known too, at the price of fixing those sizes.
    """
    if isinstance(value, Tracked):
        return known_elements(value.value)
    if isinstance(value, Concrete):
        return to_host(value)
    if not isinstance(value, Staged) or not isinstance(value.interpreter, Staging):
        return None
    if value.known is not None:
        return value.known
    staging = value.interpreter
    staging.require_running()
    needed, nodes = {staging.var_of(value)}, []
    for node in reversed(staging.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    inputs = [var for var in staging.inputs if var in needed]
    # A primitive outside the registry is a file's own op, which cannot run here.
    if any(var not in staging.pins for var in inputs) or any(node.primitive.name not in primitives for node in nodes):
        return None
    if not inputs and (sizes := exact_sizes(nodes[::-1], staging.var_of(value))) is not None:
        return sizes

    def run(node: Node, operands: Any, params: dict[str, Any]) -> Any:
        return _on_host(node.primitive, operands, with_sizes(params, int))

    graph = Graph(inputs, nodes[::-1], [staging.var_of(value)], staging.scope)
    (result,) = graph.evaluate([staging.pins[var]() for var in inputs], apply=run)
    return known_elements(result)
