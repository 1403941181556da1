"""grad, value_and_grad, vjp and jvp. They take nested tuples, lists and dicts of tensors, and Modules."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from secant.base import dtypes
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import hints, must_equal, same_shape
from secant.base.trees import Structure, flatten, leaves_like, map_leaves, unflatten
from secant.compiler.passes.lifting import LiftingForwardMode
from secant.core.cells import Frame, Trainable, assign_all, holding
from secant.core.rng_counter import holding_rng_counters
from secant.core.tracing import this_thread
from secant.core.value import Value, owned
from secant.interpreters import zero_tracking
from secant.interpreters.forward import ForwardMode
from secant.interpreters.reverse import linearize
from secant.ops._support.conversion import TensorLike, TracedScalar, value_of
from secant.ops._support.definition import op
from secant.primitives import movement
from secant.primitives.rules import Tangents, full, zeros_like
from secant.tensor import Tensor, wrap
from secant.transforms.arguments import positions, require_function
from secant.transforms.unused import marked

Argnums = int | Sequence[int]


class Flat:
    """A user's function as one from Values to Values: its result's leaves, its aux's, then the cells that it wrote."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: Sequence[Any], has_aux: bool) -> None:
        require_function(name, fun=function)
        self._name, self._function, self._has_aux = name, function, has_aux
        self._leaves, self._structure = flatten(tuple(arguments))
        # A Module stands for the dict of its parameters. Its `items` have plain strings as names.
        self._variables = [dict(x.parameters().items()) if isinstance(x, Trainable) else x for x in self._leaves]
        variables, self.input_structure = self._leaves, self._structure
        if any(map(operator.is_not, self._variables, self._leaves)):
            variables, self.input_structure = flatten(unflatten(self._structure, self._variables))
        self.inputs = [self._differentiable(variable) for variable in variables]
        self.result_structure: Structure = None
        self.result_count = 0
        self._aux: list[Any] = []
        self._aux_structure: Structure = None
        self._written: list[Tensor] = []

    def _differentiable(self, variable: Any) -> Value:
        value = value_of(variable, f"{self._name}: each argument to differentiate by")
        if value.dtype not in dtypes.INEXACT:
            raise DTypeError(
                f"{self._name}: there is no derivative by an argument of {value.dtype}. Make it a float (2.0, not 2), "
                "or differentiate by the other arguments only."
            )
        return owned(value)

    def __call__(self, inputs: list[Value]) -> list[Value]:
        with Frame() as frame:
            traced = iter(inputs)
            arguments: list[Any] = []
            passed = []
            for leaf, variable in zip(self._leaves, self._variables):
                if isinstance(leaf, Trainable):
                    # A weight that two arguments share is one variable, whose gradient the first reports.
                    for weight in variable.values():
                        frame.values.setdefault(id(weight), (weight, next(traced)))
                    arguments.append(leaf)
                else:
                    inner: Tensor = wrap(next(traced)).standing_for(leaf)
                    arguments.append(inner)
                    passed.append((leaf, inner, inner.value))
            outputs = self._flattened(self._function(*unflatten(self._structure, arguments)))
            written = [*frame.written.values()]
            written += [
                (leaf, inner.value)
                for leaf, inner, before in passed
                if inner.value is not before and isinstance(leaf, Tensor) and not isinstance(leaf, TracedScalar)
            ]
        self._written = [cell for cell, _ in written]
        return [*outputs, *(value for _, value in written)]

    def _flattened(self, returned: Any) -> list[Value]:
        aux = None
        if self._has_aux:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ArgumentError(f"{self._name}: with has_aux=True the function must return a pair (result, aux).")
            returned, aux = returned
        results, self.result_structure = flatten(returned)
        self.result_count = len(results)
        self._aux, self._aux_structure = flatten(aux)
        values = [value_of(result, f"{self._name}: the function's result") for result in results]
        return values + [leaf.value for leaf in self._aux if isinstance(leaf, Tensor)]

    def finish(self, outputs: Sequence[Value]) -> tuple[list[Value], Any]:
        """Write the cells, and give the result's leaves and the aux."""
        rest = iter(outputs[self.result_count :])
        aux = [wrap(next(rest)) if isinstance(leaf, Tensor) else leaf for leaf in self._aux]
        assign_all(self._written, list(rest))
        return list(outputs[: self.result_count]), unflatten(self._aux_structure, aux)

    def result_like(self, values: Sequence[Value]) -> Any:
        return unflatten(self.result_structure, map(wrap, values))

    def matching(self, tree: Any, like: Sequence[Value], what: str, of_inputs: bool) -> list[Value | None]:
        """A user's tangents or cotangents as Values, one for each primal. An integer primal has none."""
        leaves = leaves_like(self.input_structure if of_inputs else self.result_structure, tree)
        if leaves is None:
            raise ArgumentError(f"{self._name}: the {what}s must be nested just as their primals are.")
        matched: list[Value | None] = []
        for leaf, primal in zip(leaves, like):
            if primal.dtype not in dtypes.INEXACT:
                matched.append(None)
                continue
            value = value_of(leaf, f"{self._name}: a {what}", primal.dtype)
            if not _shapes_agree(value, primal):
                raise ShapeError(
                    f"{self._name}: a {what} has the shape {hints(value.shape)}, but its primal has "
                    f"{hints(primal.shape)}."
                )
            matched.append(movement.on_device(value, primal.device))
        return matched


def _shapes_agree(x: Value, y: Value) -> bool:
    return same_shape(x.shape, y.shape) or (x.ndim == y.ndim and all(map(must_equal, x.shape, y.shape)))


def filled_on_device(tangents: Tangents, primals: Sequence[Value]) -> list[Value]:
    return [movement.on_device(t or zeros_like(primal), primal.device) for t, primal in zip(tangents, primals)]


@holding_rng_counters
def _reverse(flat: Flat) -> tuple[list[Value], Any, Callable[[Tangents], Any]]:
    new_mode = functools.partial(LiftingForwardMode, staging) if (staging := this_thread.staging) else ForwardMode
    outputs, linearization = linearize(flat, flat.inputs, [True] * len(flat.inputs), new_mode)
    results, aux = flat.finish(outputs)
    untouched = [None] * (len(outputs) - len(results))

    # In cells, so that a loop or a jitted function that pulls back can take them as inputs.
    saved = list(map(holding, linearization.residuals))

    def pull_back(cotangents: Tangents) -> Any:
        totals = linearization._replace(residuals=[cell.value for cell in saved]).pull_back([*cotangents, *untouched])
        filled = map(wrap, filled_on_device(totals, flat.inputs))
        return unflatten(flat.input_structure, [marked(x, total is not None) for x, total in zip(filled, totals)])

    return results, aux, pull_back


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun`, and a function that takes a cotangent of it to a tuple of the primals' cotangents.

    >>> y, pull = sc.vjp(sc.sqrt, sc.asarray([1.0, 4.0]))
    >>> pull(sc.asarray([1.0, 1.0]))
    (Tensor([0.5 , 0.25], dtype=float32),)
    """
    flat = Flat("vjp", fun, primals, has_aux)
    results, aux, pull_back = _reverse(flat)

    def pull(cotangent: Any) -> Any:
        return pull_back(flat.matching(cotangent, results, "cotangent", of_inputs=False))

    return (flat.result_like(results), pull, aux) if has_aux else (flat.result_like(results), pull)


@holding_rng_counters
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """The result of `fun(*primals)`, and its derivative in the direction of `tangents`.

    >>> sc.jvp(sc.sqrt, (4.0,), (1.0,))
    (Tensor(2., dtype=float32), Tensor(0.25, dtype=float32))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp: primals and tangents must be tuples, as in jvp(f, (x,), (dx,)).")
    flat = Flat("jvp", fun, primals, has_aux)
    outputs, moved = zero_tracking.jvp(
        flat, flat.inputs, flat.matching(tangents, flat.inputs, "tangent", of_inputs=True)
    )
    results, aux = flat.finish(outputs)
    pair = flat.result_like(results), flat.result_like(filled_on_device(moved, results))
    return (*pair, aux) if has_aux else pair


def of_chosen_arguments(name: str, fun: Callable[..., Any], argnums: Argnums, has_aux: bool) -> Callable[..., Flat]:
    """For each call, `fun` as a function of the arguments at `argnums` alone."""
    require_function(name, fun=fun)
    chosen = positions(argnums, f"{name}: argnums")

    def flat_for(*arguments: Any, **keywords: Any) -> Flat:
        count = len(arguments)
        places = [place % count for place in chosen if -count <= place < count]
        if len(set(places)) != len(chosen):
            raise ArgumentError(
                f"{name}: argnums={argnums} must name different ones of the {count} positional arguments."
            )

        def of_chosen(*varied: Any) -> Any:
            replaced = dict(zip(places, varied))
            return fun(*(replaced.get(place, given) for place, given in enumerate(arguments)), **keywords)

        return Flat(name, of_chosen, [arguments[place] for place in places], has_aux)

    return flat_for


def value_and_grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives `fun`'s scalar result and its gradient by the arguments at `argnums`.

    The gradient by a Module is a dict with the names of its `parameters()`. With `has_aux`, `fun` returns a pair
    (result, anything), which is passed on whole.

    >>> sc.value_and_grad(lambda x: x * x)(3.0)
    (Tensor(9., dtype=float32), Tensor(6., dtype=float32))
    """
    flat_for = of_chosen_arguments("grad", fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def with_gradient(*arguments: Any, **keywords: Any) -> Any:
        flat = flat_for(*arguments, **keywords)
        results, aux, pull_back = _reverse(flat)
        value = flat.result_like(results)
        _require_scalar(value)
        gradients = pull_back([movement.on_device(full((), 1, value.dtype), results[0].device)])
        return (value, aux) if has_aux else value, gradients if isinstance(argnums, Iterable) else gradients[0]

    return with_gradient


def _require_scalar(result: Any) -> None:
    if not isinstance(result, Tensor):
        raise DTypeError(
            f"grad: the function must return one scalar, not {type(result).__name__}. To return more, "
            "use has_aux=True and return a pair (scalar, the rest)."
        )
    if result.ndim:
        raise ShapeError(
            f"grad: the function must return a scalar, but its result has the shape {hints(result.shape)}. "
            "Reduce it with sc.sum or sc.mean, or use sc.jacrev or sc.vjp."
        )
    if result.dtype not in dtypes.FLOATS:
        raise DTypeError(f"grad: the function must return a real float, not {result.dtype}.")


def grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `fun`, as in `value_and_grad`. With `has_aux` it gives (gradient, aux).

    >>> sc.grad(sc.grad(lambda x: x * x * x))(2.0)
    Tensor(12., dtype=float32)
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient_of(*arguments: Any, **keywords: Any) -> Any:
        value, gradient = both(*arguments, **keywords)
        return (gradient, value[1]) if has_aux else gradient

    return gradient_of


@op(tensorflow="StopGradient")
def stop_gradient(x: TensorLike, /) -> Any:
    """x, as a constant to every derivative. x may be a tree of tensors.

    >>> sc.grad(lambda x: x * sc.stop_gradient(x))(3.0)
    Tensor(3., dtype=float32)
    """
    return map_leaves(lambda leaf: wrap(movement.stop_gradient(value_of(leaf, "x"))), x)
