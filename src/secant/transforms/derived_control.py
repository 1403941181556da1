"""JAX's other loops and branches, written on `cond`, `scan` and `while_loop`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from secant import ops
from secant.base.dtypes import INTEGERS, int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import hints, larger
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_axis, as_size
from secant.ops._support.conversion import TensorLike, value_of
from secant.tensor import Tensor, wrap
from secant.transforms.arguments import require_function
from secant.transforms.control import branch, scan, while_loop
from secant.transforms.trees import tree_leaves, tree_map


def fori_loop(lower: TensorLike, upper: TensorLike, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): state = body_fun(i, state)`, as one compiled loop.

    `grad` goes through it unless a bound is traced, as an argument of `jit` is that static_argnums does not list.

    >>> sc.fori_loop(0, 4, lambda i, total: total + i, 0)
    Tensor(6, dtype=int64)
    """
    require_function("fori_loop", body_fun=body_fun)

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, body_fun(*state)

    if any(known_elements(_integer(bound, "fori_loop: a bound")) is None for bound in (lower, upper)):
        return while_loop(lambda state: state[0] < upper, step, (lower, init_val))[1]
    first, last = (as_size(bound, "fori_loop: a bound") for bound in (lower, upper))
    return scan(lambda state, _: (step(state), None), (first, init_val), length=larger(last - first, 0))[0][1]


def switch(index: TensorLike, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`, where `index` may be traced. One out of range picks the first branch or the last.

    >>> sc.switch(1, [sc.sin, sc.negative, sc.square], sc.asarray(3.0))
    Tensor(-3., dtype=float32)
    """
    if not isinstance(branches, Sequence) or not branches:
        raise ArgumentError(f"switch: branches must be a list of one function or more, not {branches!r:.60}")
    require_function("switch", **{f"branches[{i}]": function for i, function in enumerate(branches)})
    chosen = wrap(_integer(index, "switch: index").astype(int64))  # as a Tensor, the branches can read it

    def among(start: int, stop: int) -> Any:
        if (middle := (start + stop) // 2) == start:
            return branches[start](*operands)
        halves = [functools.partial(among, start, middle), functools.partial(among, middle, stop)]
        return branch("switch", (chosen < middle).value, halves)

    return among(0, len(branches))


def _integer(x: TensorLike, name: str) -> Any:
    value = value_of(x, name)
    if value.ndim or value.dtype not in INTEGERS:
        raise DTypeError(f"{name} must be one integer, not a {value.type}.")
    return value


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """`a, fn(a, b), fn(fn(a, b), c), …` along an axis, in a logarithmic number of steps on whole tensors.

    `fn` must be associative, and work element by element along the axis. `elems` may be a tree.

    >>> sc.associative_scan(sc.maximum, sc.asarray([1, 3, 2, 5]))
    Tensor([1, 3, 3, 5], dtype=int64)
    """
    require_function("associative_scan", fn=fn)
    elems = tree_map(ops.asarray, elems)
    shapes = [x.shape for x in tree_leaves(elems)]
    lengths = {int(shape[as_axis(axis, len(shape), "associative_scan: axis")]) for shape in shapes}
    if len(lengths) != 1:
        raise ShapeError(f"associative_scan: elems must have one length along axis {axis}: {list(map(hints, shapes))}.")

    def part(tree: Any, *bounds: Any) -> Any:
        return tree_map(lambda x: x[(slice(None),) * (axis % x.ndim) + (slice(*bounds),)], tree)

    def interleaved(evens: Tensor, odds: Tensor) -> Tensor:
        at, count = axis % odds.ndim, odds.shape[axis]
        pairs = ops.flatten(ops.stack([part(evens, count), odds], at + 1), at, at + 1)
        return ops.concat([pairs, part(evens, count, None)], at)

    def scanned(tree: Any, count: int) -> Any:
        if count < 2:
            return tree
        odds = scanned(fn(part(tree, 0, count - 1, 2), part(tree, 1, None, 2)), count // 2)
        evens = part(tree, 1)
        if count > 2:
            later = fn(part(odds, (count - 1) // 2), part(tree, 2, None, 2))
            evens = tree_map(lambda *parts: ops.concat(parts, axis), evens, later)
        return tree_map(interleaved, evens, odds)

    order = (None, None, -1 if reverse else 1)
    return tree_map(ops.copy, part(scanned(part(elems, *order), lengths.pop()), *order))
