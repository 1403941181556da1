"""vmap: a function of one example as a function of many."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError, AxisError, DTypeError, ShapeError, TraceError
from secant.base.sizes import Size, hints, must_equal
from secant.base.trees import flatten, leaves_like, unflatten
from secant.core.cells import Frame, assign_all
from secant.core.rng_counter import holding_rng_counters
from secant.core.value import Value
from secant.interpreters.batching import Batched, Batching, Lanes
from secant.interpreters.staging import from_sizes
from secant.ops._support.conversion import is_scalar, value_of
from secant.primitives.movement import iota, permuted
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, lane, wrap
from secant.transforms.arguments import require_function


def _axis_of_each_leaf(axes: Any, tree: Any, name: str) -> list[Any]:
    """`axes` is nested as the top of the tree is. An int or None there holds for everything below it."""
    if not isinstance(axes, tuple | list | dict):
        if axes is not None and not hasattr(axes, "__index__"):
            raise DTypeError(f"vmap: {name} must hold ints and Nones, not {axes!r}.")
        return [axes if axes is None else operator.index(axes)] * len(flatten(tree)[0])
    parts = list(tree.values()) if isinstance(tree, dict) else tree
    is_nested = isinstance(tree, tuple | list | dict)
    top = (type(tree), tuple(tree) if isinstance(tree, dict) else (), (None,) * len(parts)) if is_nested else None
    found = leaves_like(top, axes) if is_nested else None
    if found is None:
        raise ArgumentError(
            f"vmap: {name} has {axes!r} where the values are nested otherwise. Give one entry for each."
        )
    return [axis for own, part in zip(found, parts) for axis in _axis_of_each_leaf(own, part, name)]


def _moved(x: Value, source: int, destination: int, name: str) -> Value:
    if not all(-x.ndim <= axis < x.ndim for axis in (source, destination)):
        raise AxisError(f"vmap: {name} names axis {source or destination}, but the shape is {hints(x.shape)}.")
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return permuted(x, order)


def _stacked(leaf: Any, axis: int) -> Value:
    if is_scalar(leaf) or not hasattr(leaf, "__array__"):
        raise ArgumentError(
            f"vmap: an argument of type {type(leaf).__name__} has no axis to map. Give None for it in in_axes. "
            "A list counts as a tree of arguments, so convert one of numbers with sc.asarray."
        )
    return _moved(value_of(leaf, "vmap: an argument"), axis, 0, "in_axes")


def _common_size(sizes: list[Size]) -> Size:
    if not sizes:
        raise ArgumentError("vmap: no argument is mapped. Give in_axes an int for one, or give axis_size.")
    if sizes[0] < 0 or not all(must_equal(sizes[0], size) for size in sizes):
        raise ShapeError(f"vmap: the mapped axes must have one size, but have {list(hints(sizes))}. Check in_axes.")
    return sizes[0]


def _for_outside(cell: Any, value: Value, is_batched: bool) -> Value:
    if is_batched and cell.is_host_state:  # lanes drew different amounts of random numbers; go on after the furthest
        return reshape_to(reduce_max(value, axes=(0,)), value.shape[1:])
    if is_batched:
        raise TraceError(
            "vmap: the function writes a value that differs from lane to lane into a tensor that all the lanes share. "
            "Return the value instead, or make the tensor inside the function."
        )
    return value


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None) -> Any:
    """`fun` applied to each slice along an axis of its arguments, with the results stacked, and with no Python loop.

    `in_axes` is an int, None for an argument that every lane shares, or a tuple with one of those for each argument;
    they may be nested as the argument is. Keyword arguments are mapped along axis 0. Random draws differ by lane.

    >>> sc.vmap(sc.grad(lambda w, x: w * x * x), in_axes=(None, 0))(1.0, sc.asarray([1.0, 2.0, 3.0]))
    Tensor([1., 4., 9.], dtype=float32)
    """
    require_function("vmap", fun=fun)
    if axis_size is not None and not hasattr(axis_size, "__index__"):
        raise DTypeError(f"vmap: axis_size must be an integer, not {axis_size!r}.")

    @functools.wraps(fun, updated=())
    @holding_rng_counters
    def mapped(*positional: Any, **keywords: Any) -> Any:
        leaves, structure = flatten((positional, keywords))
        axes = _axis_of_each_leaf((in_axes, 0), (positional, keywords), "in_axes")
        stacked = {i: _stacked(leaf, axis) for i, (leaf, axis) in enumerate(zip(leaves, axes)) if axis is not None}
        size = _common_size([x.shape[0] for x in stacked.values()] + ([] if axis_size is None else [axis_size]))
        numbers = lane.value * from_sizes(size) + iota(shape=(size,), start=0)

        with Batching() as batching, Frame() as frame:
            frame.values[id(lane)] = lane, Batched(batching, numbers)
            inner = {i: wrap(Batched(batching, x)).standing_for(leaves[i]) for i, x in stacked.items()}
            before = {i: tensor.value for i, tensor in inner.items()}
            arguments = unflatten(structure, [inner.get(i, leaf) for i, leaf in enumerate(leaves)])
            returned = fun(*arguments[0], **arguments[1])
            found, result_structure = flatten(returned)
            results = batching.split([value_of(leaf, "vmap: a result") for leaf in found])
            changed = [i for i in inner if inner[i].value is not before[i] and isinstance(leaves[i], Tensor)]
            updates = batching.split([inner[i].value for i in changed])
            written = batching.split([value for _, value in frame.written.values()])

        destinations = _axis_of_each_leaf(out_axes, returned, "out_axes")
        outputs = _placed(results, destinations, size)
        cells = [cell for cell, _ in frame.written.values()]
        shared = list(map(_for_outside, cells, *written))
        assign_all([*cells, *(leaves[i] for i in changed)], shared + _placed(updates, [axes[i] for i in changed], size))
        return unflatten(result_structure, map(wrap, outputs))

    return mapped


def _placed(lanes: Lanes, axes: list[Any], size: Size) -> list[Value]:
    if any(axis is None and flag for axis, flag in zip(axes, lanes.is_batched)):
        raise ArgumentError("vmap: out_axes is None for a result that differs from lane to lane. Give it an int.")
    values = lanes.widened(size, [axis is not None for axis in axes])
    return [x if axis is None else _moved(x, 0, axis, "out_axes") for x, axis in zip(values, axes)]
