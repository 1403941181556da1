"""custom_jvp and custom_vjp: functions whose derivative the user writes."""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from secant.base.contexts import set_to
from secant.base.dtypes import INEXACT
from secant.base.errors import ArgumentError, DTypeError, SecantError, ShapeError, UnsupportedError
from secant.base.sizes import hints, must_equal
from secant.base.trees import Structure, flatten, leaves_like, unflatten
from secant.core.cells import Trainable, assign_all
from secant.core.rng_counter import holding_rng_counters
from secant.core.tracing import running, this_thread
from secant.core.value import Value, owned
from secant.interpreters.custom import NoRule, call_with_rule, closure_error, is_inexact, linear_with_transpose
from secant.interpreters.forward import ForwardMode
from secant.interpreters.reverse import Tape
from secant.interpreters.subgraphs import chosen, cut, filled, spread, subgraph
from secant.ops._support.conversion import is_scalar, value_of
from secant.primitives.rules import zeros_like
from secant.tensor import Tensor, wrap
from secant.transforms.arguments import positions, require_function, with_tensors
from secant.transforms.bodies import Leaf, Surroundings, trace_body

# A rule usually calls its own function, whose rule is then traced too. This is where that ends.
TRACED_ORDERS = 3
_order: ContextVar[int] = ContextVar("order", default=0)


class _Tree:
    """A tree's tensors as Values. Its other leaves, numbers among them, stay as they are."""

    def __init__(self, tree: Any, name: str) -> None:
        self.leaves, self.structure = flatten(tree)
        self.is_tensor = [isinstance(x, Tensor | np.ndarray | np.generic) and not is_scalar(x) for x in self.leaves]
        self.values = [value_of(leaf, name) for leaf in chosen(self.leaves, self.is_tensor)]

    def holding(self, values: Sequence[Value], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        pairs = zip(spread(values, self.is_tensor), self.leaves)
        return unflatten(self.structure, [wrap(value) if value else other(leaf) for value, leaf in pairs])


def _matching(
    what: str, structure: Structure, tree: Any, is_tensor: Sequence[bool], like: Sequence[Any]
) -> list[Value]:
    """A rule's tangents or cotangents, one for each inexact value. None stands for zero."""
    leaves = leaves_like(structure, tree)
    if leaves is None:
        raise ArgumentError(f"{what} must be nested just as the values that they belong to.")
    matched = []
    for leaf, primal in chosen(zip(chosen(leaves, is_tensor), like), is_inexact(like)):
        value = zeros_like(primal) if leaf is None else value_of(leaf, what, primal.dtype)
        if len(value.shape) != len(primal.shape) or not all(map(must_equal, value.shape, primal.shape)):
            raise ShapeError(
                f"{what} must have their values' shapes, but {hints(value.shape)} is not {hints(primal.shape)}."
            )
        matched.append(value)
    return matched


def _pair(returned: Any, complaint: str) -> Any:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentError(complaint)
    return returned


class _Custom:
    def __init__(self, fun: Callable[..., Any], nondiff_argnums: int | Sequence[int] = ()) -> None:
        require_function(type(self).__name__, fun=fun)
        functools.update_wrapper(self, fun, updated=())
        self._name = f"{type(self).__name__} of {getattr(fun, '__name__', 'a function')}"
        self._function = fun
        self._constant = sorted(set(positions(nondiff_argnums, f"{self._name}: nondiff_argnums")))
        if any(place < 0 for place in self._constant):
            raise ArgumentError(f"{self._name}: nondiff_argnums is {nondiff_argnums}. Count them from 0, at the front.")

    def _derivative(self, constants: list[Any], given: _Tree, primals: list[Value], tangents: list[Value]) -> Any:
        """The function's result as a _Tree, and a tangent for each of its inexact values."""
        raise NotImplementedError

    def _merged(self, constants: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        arguments = list(others)
        for place, constant in zip(self._constant, constants):
            arguments.insert(place, constant)
        return arguments

    def _call(self, function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
        """A rule cannot say how a write to an argument is differentiated, so the function gets copies to try it on."""
        leaves, structure = flatten((positional, keywords))
        held = {i: x.value for i, x in enumerate(leaves) if isinstance(x, Tensor) and not is_scalar(x)}
        copies = [wrap(held[i]) if i in held else x for i, x in enumerate(leaves)]
        before = [copies[i].value for i in held]
        positional, keywords = unflatten(structure, copies)
        result = function(*positional, **keywords)
        if any(copies[i].value is not value for i, value in zip(held, before)):
            raise ArgumentError(
                f"{self._name}: the function writes to an argument, and its rule cannot account for that. Compute a "
                "new tensor, with x = x + 1 or x.copy(), and return that."
            )
        return result

    def _result(self, returned: Any) -> _Tree:
        leaves, structure = flatten(returned)
        return _Tree(unflatten(structure, [wrap(value_of(x, f"{self._name}: a result")) for x in leaves]), "")

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        if not running:
            return self._call(self._function, *with_tensors(positional, self._name), **keywords)
        try:
            bound = inspect.signature(self._function).bind(*positional, **keywords)
        except TypeError as error:
            raise DTypeError(f"{self._name}: {error}.") from None
        bound.apply_defaults()
        if keywords.keys() & bound.kwargs.keys():
            raise ArgumentError(f"{self._name}: keyword-only arguments cannot reach the rule. Make them positional.")
        constants = [x for place, x in enumerate(bound.args) if place in self._constant]
        given = _Tree(tuple(x for place, x in enumerate(bound.args) if place not in self._constant), self._name)
        if any(isinstance(leaf, Trainable) for leaf in given.leaves):
            raise ArgumentError(f"{self._name}: a rule cannot take a Module. Pass its weights as tensors.")
        interpreters = filter(None, [this_thread.staging, *(x.interpreter for x in given.values)])
        top = max(interpreters, key=lambda interpreter: interpreter.level, default=None)
        if top is None or isinstance(top, Tape):
            return self._call(self._function, *self._merged(constants, given.holding(given.values)))
        return self._by_rule(top, constants, given) if isinstance(top, ForwardMode) else self._as_node(constants, given)

    def _by_rule(self, mode: ForwardMode, constants: list[Any], given: _Tree) -> Any:
        primals, tangents = mode.split(given.values)
        result, moved = self._derivative(constants, given, primals, filled(tangents, primals, is_inexact(primals)))
        if any(x.interpreter and x.interpreter.level >= mode.level for x in (*result.values, *moved)):
            raise closure_error()
        if any(isinstance(x.interpreter, Tape) for x in result.values):
            raise ArgumentError(
                f"{self._name}: the rule's result must not depend on a tangent. Compute it outside any cond or scan "
                "that handles the tangents."
            )
        return result.holding(list(map(mode.pair, result.values, spread(moved, is_inexact(result.values)))))

    @holding_rng_counters
    def _as_node(self, constants: list[Any], given: _Tree) -> Any:
        """Inside jit or vmap nobody knows yet whether the derivative will be needed, so the rule is traced as well."""
        count, moving = len(given.values), chosen(given.values, is_inexact(given.values))

        def function(inputs: list[Tensor]) -> Any:
            arguments = self._merged(constants, given.holding([x.value for x in inputs]))
            result = self._result(self._call(self._function, *arguments))
            return result.holding(result.values)

        def rule(inputs: list[Tensor]) -> list[Tensor]:
            result, moved = self._derivative(constants, given, *cut([x.value for x in inputs], count))
            if [x.type.dtype for x in result.values] != [leaf.value.dtype for leaf in body.results] or any(
                hints(x.shape) != hints(leaf.value.shape) for x, leaf in zip(result.values, body.results)
            ):
                raise ArgumentError(
                    f"{self._name}: the rule's result must have the shapes and dtypes of the function's."
                )
            return list(map(wrap, [*result.values, *moved]))

        body = trace_body(self._name, function, list(map(Leaf, given.values)))
        derivative = self._traced_rule(rule, [*given.values, *moving])
        around = Surroundings(body) if isinstance(derivative, NoRule) else Surroundings(body, derivative)
        groups = given.values, around.read_values, around.written_values

        def run(traced: Any, xs: list[Value], read: list[Value], written: list[Value], dxs: Any = ()) -> list[Value]:
            state = around.state(read, written)
            results, moved = cut([leaf.value for leaf in traced.run([*xs, *dxs], state)], len(body.results))
            still = [zeros_like(x) for x in written if x.dtype in INEXACT and traced is derivative]
            return [*results, *around.written_in(state), *moved, *still]

        outputs = call_with_rule(
            *(x for group in groups for x in group),
            function=subgraph(functools.partial(run, body), *groups),
            rule=derivative
            if isinstance(derivative, NoRule)
            else subgraph(functools.partial(run, derivative), *groups, moving),
            arguments=count,
        )
        results, written = cut(outputs, len(body.results))
        assign_all(around.written, written)
        return unflatten(body.structure, map(wrap, results))

    def _traced_rule(self, rule: Callable[[list[Tensor]], Any], values: list[Value]) -> Any:
        if _order.get() >= TRACED_ORDERS:
            beyond = (
                f"{self._name}: from outside jit or vmap, it has {TRACED_ORDERS} derivatives. Put grad inside them."
            )
            return NoRule(UnsupportedError(beyond))
        try:
            with set_to(_order, _order.get() + 1):
                return trace_body(self._name, rule, list(map(Leaf, values)))
        except SecantError as error:
            return NoRule(error.with_traceback(None))


class custom_jvp(_Custom):
    """A function whose forward derivative you write, which then serves reverse mode too.

    The rule takes (primals, tangents) and gives (result, its tangent); it must be linear in the tangents. Arguments at
    `nondiff_argnums` have no tangent, and come first among the rule's.

    >>> @sc.custom_jvp
    ... def softplus(x):
    ...     return sc.log1p(sc.exp(x))
    >>> @softplus.defjvp
    ... def rule(primals, tangents):
    ...     return softplus(*primals), tangents[0] * sc.sigmoid(*primals)
    >>> sc.grad(softplus)(100.0)
    Tensor(1., dtype=float32)
    """

    _rule: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        require_function(self._name, jvp=jvp)
        self._rule = jvp
        return jvp

    def _derivative(self, constants: list[Any], given: _Tree, primals: list[Value], tangents: list[Value]) -> Any:
        if self._rule is None:
            raise ArgumentError(f"{self._name}: it has no rule yet. Give one with defjvp.")
        everything = filled(spread(tangents, is_inexact(primals)), primals, [True] * len(primals))
        directions = given.holding(everything, other=lambda leaf: 0.0 if is_scalar(leaf) else None)
        returned = self._rule(*constants, given.holding(primals), directions)
        value, tangent = _pair(returned, f"{self._name}: the rule must return a pair (result, tangent).")
        result = self._result(value)
        return result, _matching(
            f"{self._name}: the tangents", result.structure, tangent, result.is_tensor, result.values
        )


class custom_vjp(_Custom):
    """A function whose reverse derivative you write.

    `fwd` takes the arguments and gives (result, residuals). `bwd` takes (residuals, the result's cotangent) and gives a
    tuple with a cotangent or None for each argument. Arguments at `nondiff_argnums` have none, and come first among
    `bwd`'s. Forward mode works too if `bwd` is linear in the cotangent.

    >>> @sc.custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (sc.clip(g, -1, 1),))
    >>> sc.grad(lambda x: 5 * clip_gradient(x))(2.0)
    Tensor(1., dtype=float32)
    """

    _rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        require_function(self._name, fwd=fwd, bwd=bwd)
        self._rules = fwd, bwd

    def _derivative(self, constants: list[Any], given: _Tree, primals: list[Value], tangents: list[Value]) -> Any:
        if self._rules is None:
            raise ArgumentError(f"{self._name}: it has no rule yet. Give one with defvjp.")
        fwd, bwd = self._rules
        returned = self._call(fwd, *self._merged(constants, given.holding(primals)))
        value, residuals = _pair(returned, f"{self._name}: fwd must return a pair (result, residuals).")
        result, saved = self._result(value), _Tree(residuals, f"{self._name}: a residual")
        moving = chosen(result.values, is_inexact(result.values))

        def backward(inputs: list[Value]) -> list[Value]:
            kept, cts = cut(inputs, len(saved.values))
            everything = filled(spread(cts, is_inexact(result.values)), result.values, [True] * len(result.values))
            found = bwd(*constants, saved.holding(kept), result.holding(everything))
            what = f"{self._name}: bwd's cotangents, a tuple with one for each argument,"
            return _matching(what, given.structure, found, given.is_tensor, primals)

        def bind(rule: Any, operands: list[Value]) -> list[Value]:
            results = tuple(x.type for x in moving)
            return linear_with_transpose(*operands, *tangents, backward=rule, residuals=len(operands), results=results)

        if any(isinstance(tangent.interpreter, Tape) for tangent in tangents):  # bwd runs later, as plain Python
            return result, bind(backward, list(map(owned, saved.values)))
        leaves = list(map(Leaf, [*saved.values, *moving]))
        body = trace_body(self._name, lambda inputs: list(map(wrap, backward([x.value for x in inputs]))), leaves)
        if body.written:
            raise ArgumentError(
                f"{self._name}: here bwd must not write to outside tensors. Put grad inside jit and vmap."
            )
        around = Surroundings(body)

        def traced(kept: list[Value], read: list[Value], cts: list[Value]) -> list[Value]:
            return [leaf.value for leaf in body.run(kept + cts, around.state(read, []))]

        return result, bind(
            subgraph(traced, saved.values, around.read_values, moving), saved.values + around.read_values
        )
