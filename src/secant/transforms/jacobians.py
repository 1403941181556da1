"""Whole Jacobians and Hessians: a derivative in every direction at once."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from secant.base.dtypes import COMPLEX, INEXACT
from secant.base.errors import DTypeError
from secant.base.sizes import Size
from secant.base.trees import unflatten
from secant.core.rng_counter import holding_rng_counters
from secant.core.value import Value
from secant.interpreters import zero_tracking
from secant.interpreters.batching import batch
from secant.interpreters.reverse import linearize
from secant.primitives.movement import iota, on_device, permuted, slice_axis
from secant.primitives.rules import reshape_to
from secant.tensor import wrap
from secant.transforms.derivatives import Argnums, Flat, filled_on_device, of_chosen_arguments


def _starts(values: Sequence[Value]) -> list[Size]:
    return list(itertools.accumulate((x.size for x in values), initial=0))


def _basis(values: Sequence[Value]) -> list[Value]:
    """One lane for each element of these values, which is 1 at that element and 0 at every other."""
    *starts, total = _starts(values)
    lanes = iota(shape=(total, 1), start=0)
    ones = [lanes.equals(iota(shape=(x.size,), start=start)).astype(x.dtype) for x, start in zip(values, starts)]
    return [on_device(reshape_to(one, (total, *x.shape)), x.device) for one, x in zip(ones, values)]


def _blocks(stacked: Value, seeds: Sequence[Value]) -> list[Value]:
    """The lanes of each seed, shaped (*seed, *rest)."""
    rest = stacked.shape[1:]
    return [reshape_to(slice_axis(stacked, 0, at, x.size), x.shape + rest) for x, at in zip(seeds, _starts(seeds))]


def _require(name: str, seeds: Sequence[Value], what: str, holomorphic: bool) -> None:
    for seed in seeds:
        if seed.dtype not in INEXACT:
            raise DTypeError(f"{name}: {what} of {seed.dtype} has no derivative. Return it as aux, with has_aux=True.")
        if seed.dtype in COMPLEX and not holomorphic:
            raise DTypeError(f"{name}: {what} is complex. Pass holomorphic=True if the function is, or use jvp or vjp.")


@holding_rng_counters
def _forward_blocks(flat: Flat, holomorphic: bool) -> tuple[list[list[Value]], Any]:
    _require("jacfwd", flat.inputs, "an argument", holomorphic)
    outputs: list[Value] = []

    def push(tangents: list[Value]) -> list[Value]:
        primals, moved = zero_tracking.jvp(flat, flat.inputs, tangents)
        outputs.extend(primals)
        return filled_on_device(moved, primals[: flat.result_count])

    lanes = batch(push, _basis(flat.inputs), [True] * len(flat.inputs))
    rows = []
    for stacked in lanes.widened(_starts(flat.inputs)[-1], [True] * len(lanes.values)):
        blocks = zip(_blocks(stacked, flat.inputs), flat.inputs)
        rows.append([permuted(block, (*range(x.ndim, block.ndim), *range(x.ndim))) for block, x in blocks])
    return rows, flat.finish(outputs)[1]


@holding_rng_counters
def _reverse_blocks(flat: Flat, holomorphic: bool) -> tuple[list[list[Value]], Any]:
    outputs, linearization = linearize(flat, flat.inputs, [True] * len(flat.inputs))
    results, aux = flat.finish(outputs)
    _require("jacrev", results, "a result", holomorphic)
    untouched = [None] * (len(outputs) - len(results))

    def pull(cotangents: list[Value]) -> list[Value]:
        return filled_on_device(linearization.pull_back([*cotangents, *untouched]), flat.inputs)

    lanes = batch(pull, _basis(results), [True] * len(results))
    columns = [_blocks(x, results) for x in lanes.widened(_starts(results)[-1], [True] * len(flat.inputs))]
    return [[column[i] for column in columns] for i in range(len(results))], aux


def _jacobian(name: str, blocks_of: Any, fun: Callable[..., Any], argnums: Argnums, has_aux: bool, holo: bool) -> Any:
    flat_for = of_chosen_arguments(name, fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        flat = flat_for(*arguments, **keywords)
        rows, aux = blocks_of(flat, holo)
        by_input = [unflatten(flat.input_structure, map(wrap, row)) for row in rows]
        tree = unflatten(flat.result_structure, [row if isinstance(argnums, Iterable) else row[0] for row in by_input])
        return (tree, aux) if has_aux else tree

    return jacobian


def jacfwd(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """A function that gives the Jacobian of `fun`, shaped (*result, *argument), by forward mode. That is the quicker
    way when there are fewer inputs than results.

    >>> sc.jacfwd(lambda x: x * x[0])(sc.asarray([2.0, 3.0]))
    Tensor([[4., 0.],
            [3., 2.]], dtype=float32)
    """
    return _jacobian("jacfwd", _forward_blocks, fun, argnums, has_aux, holomorphic)


def jacrev(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """As `jacfwd`, by reverse mode. That is the quicker way when there are fewer results than inputs.

    >>> sc.jacrev(lambda x: x[:1] * x[1:])(sc.asarray([2.0, 3.0]))
    Tensor([[3., 2.]], dtype=float32)
    """
    return _jacobian("jacrev", _reverse_blocks, fun, argnums, has_aux, holomorphic)


def hessian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """A function that gives the second derivatives of `fun`, shaped (*result, *argument, *argument).

    >>> sc.hessian(lambda x: x[0] ** 2 * x[1])(sc.asarray([2.0, 3.0]))
    Tensor([[6., 4.],
            [4., 0.]], dtype=float32)
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
