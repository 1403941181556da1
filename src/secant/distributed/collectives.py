"""Combining nested tensors over the ranks. Small tensors travel together in buckets, and all of it works under jit."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base import dtypes
from secant.base.config import config
from secant.base.errors import ArgumentError
from secant.base.trees import flatten, unflatten
from secant.composites.precision import widened
from secant.core.value import Value
from secant.distributed.primitives import copy_from_rank, sum_over_ranks
from secant.distributed.world import size
from secant.ops._support.arguments import as_int, number_as
from secant.ops._support.conversion import TensorLike, value_of
from secant.primitives.movement import on_device, stop_gradient
from secant.tensor import wrap
from secant.transforms.unused import Usage, as_flags, marked, usage

BUCKET_BYTES = 8 << 20  # enough to hide a message's latency, and little beside the gradients themselves


def sum(tree: Any) -> Any:
    """The sum over the ranks of each tensor in nested tuples, lists and dicts. Every rank gets it.

    >>> sc.distributed.sum({"correct": 7})
    {'correct': Tensor(7, dtype=int64)}
    """
    values, used, rebuild = _taken_apart(tree, "sum")
    values = [x.astype(dtypes.int64) if x.dtype == dtypes.bool_ else x for x in values]
    return rebuild(*_summed_with_usage(values, used))


def mean(tree: Any, weight: TensorLike = None) -> Any:
    """The mean over the ranks of each tensor in nested tuples, lists and dicts. Every rank gets it.

    Where ranks had different numbers of examples, pass this rank's as `weight`, and the mean of their gradients is the
    gradient of the whole batch.

    >>> sc.distributed.mean({"w": sc.asarray([1.0, 2.0])}, weight=16)
    {'w': Tensor([1., 2.], dtype=float32)}
    """
    values, used, rebuild = _taken_apart(tree, "mean")
    values = [x if x.dtype in dtypes.INEXACT else x.astype(config.default_float) for x in values]
    own = number_as(1 if weight is None else weight, "distributed.mean: weight", dtypes.float64)
    if size() == 1:
        return rebuild(values, used)
    share = own / (size() if weight is None else _summed([own])[0])
    sums, used = _summed_with_usage([x * share.astype(x.dtype) for x in map(widened, values)], used)
    return rebuild([total.astype(x.dtype) for total, x in zip(sums, values)], used)


def broadcast(subject: Any, root: int = 0) -> Any:
    """Give every rank what rank `root` has. A Module or an optimizer is changed in place; nested tensors are returned.

    >>> sc.distributed.broadcast([sc.arange(3)])
    [Tensor([0, 1, 2], dtype=int64)]
    """
    root = as_int(root, "distributed.broadcast: root", 0)
    if root >= size():
        raise ArgumentError(f"distributed.broadcast: root is {root}, but the last rank is {size() - 1}.")
    if hasattr(subject, "load_state_dict"):
        if size() > 1:
            subject.load_state_dict(broadcast(subject.state_dict(), root))
        return subject
    values, _, rebuild = _taken_apart(subject, "broadcast")
    copies = _in_buckets(lambda *bucket: copy_from_rank(*map(stop_gradient, bucket), root=root), values)
    return rebuild(copies, [True] * len(copies))


def _taken_apart(tree: Any, name: str) -> tuple[list[Value], list[Usage], Callable[..., Any]]:
    """The tensors in the order of their keys, which is the same on every rank, their usage, and the way back."""
    leaves, structure = flatten(tree)
    order = _by_key(unflatten(structure, range(len(leaves))))
    values = [value_of(leaves[i], f"distributed.{name}: each item") for i in order]

    def rebuild(results: Sequence[Value], used: Sequence[Usage]) -> Any:
        tensors = [wrap(on_device(result, x.device)) for result, x in zip(results, values)]
        placed = dict(zip(order, map(marked, tensors, used)))
        return unflatten(structure, [placed[i] for i in range(len(leaves))])

    return values, [usage(leaves[i]) for i in order], rebuild


def _by_key(tree: Any) -> list[int]:
    if isinstance(tree, int):
        return [tree]
    parts = [tree[key] for key in sorted(tree, key=repr)] if isinstance(tree, dict) else tree or ()
    return [leaf for part in parts for leaf in _by_key(part)]


def _summed(values: Sequence[Value]) -> list[Value]:
    sums = _in_buckets(sum_over_ranks, list(map(widened, values)))
    return [total.astype(x.dtype) for total, x in zip(sums, values)]


def _summed_with_usage(values: list[Value], used: list[Usage]) -> tuple[list[Value], list[Usage]]:
    """A weight is used if any rank used it. A flag for each tensor travels in the last bucket of floats."""
    floats = [x for x in values if x.dtype in dtypes.FLOATS]
    if size() == 1 or not floats:
        return _summed(values), used
    *sums, counts = _summed([*values, as_flags(used).astype(floats[-1].dtype)])
    return sums, [own is True or (wrap(counts)[i] > 0).value for i, own in enumerate(used)]


def _in_buckets(collective: Callable[..., list[Value]], values: Sequence[Value]) -> list[Value]:
    results = list(values)
    for places in _buckets(values) if size() > 1 else ():
        for place, result in zip(places, collective(*(values[place] for place in places))):
            results[place] = result
    return results


def _buckets(values: Sequence[Value]) -> list[list[int]]:
    """Which values are sent together. This specializes dynamic dimensions, so every rank fills the same buckets."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for place, value in enumerate(values):
        length = int(value.size) * value.dtype.itemsize
        bucket, used = filling.get(value.dtype, ([], 0))
        if not bucket or used + length > BUCKET_BYTES:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(place)
        filling[value.dtype] = bucket, used + length
    return buckets
