"""One interface to all the kinds of data that `fit` takes: this rank's shard of each batch, from any batch on."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError
from secant.base.trees import flatten, map_leaves
from secant.data.columns import (
    as_numbers,
    collate,
    count_examples,
    is_indexable,
    is_nested,
    map_columns,
    named_columns,
    required_numbers,
)
from secant.data.dataset import Batches, Shard, shard_of
from secant.distributed.world import from_every_rank, size
from secant.tensor import Tensor

DEFAULT_BATCH_SIZE = 32
HOW_TO_CONVERT = (
    "That is no regular array of numbers. Turn it into one, as in "
    "sc.data.Dataset(data).batches(32, shuffle=True).map(tokenize)."
)


class Indexed:
    """Data in which any batch can be found at once."""

    def __init__(self, batches: Batches, name: str) -> None:
        if not len(batches):
            raise ArgumentError(f"{name} has fewer examples than one batch of {batches.size}, and drop_last is set.")
        self._batches, self._name = batches, name
        self.length: int | None = len(batches)
        self.has_fixed_shapes = batches.has_fixed_shapes
        # What must stay the same for a batch's number to mean the same examples.
        self.order = {"examples": len(batches.dataset), "batch_size": batches.size}
        self.order |= {"shuffle": batches.shuffle, "seed": batches.seed}

    def pass_over(self, epochs: int) -> None:
        """An epoch's order does not depend on the earlier ones."""

    def shares(self, epoch: int, start: int = 0) -> Iterator[Shard]:
        return (Shard(_as_arrays(batch, self._name), weight) for batch, weight in self._batches.shares(epoch, start))


class Streamed:
    """An iterable, or a function that gives one for each epoch. Its items are batches, unless there is a batch size."""

    has_fixed_shapes = False

    def __init__(self, source: Any, name: str, batch_size: int | None) -> None:
        self._source, self._name, self._batch_size = source, name, batch_size
        self.order = {"batch_size": batch_size}
        self.length = math.ceil(len(source) / (batch_size or 1)) if isinstance(source, Sized) else None

    def pass_over(self, epochs: int) -> None:
        """Run through earlier epochs, since the source may shuffle with a generator of its own."""
        for _ in range(epochs):
            _skip(self._items())

    def shares(self, epoch: int, start: int = 0) -> Iterator[Shard]:
        items = self._items()
        _skip(itertools.islice(items, start))
        return map(self._shard, items)

    def _items(self) -> Iterator[Any]:
        source = self._source if isinstance(self._source, Iterable) else self._source()
        if not isinstance(source, Iterable):
            raise DTypeError(f"{self._name} is a function, so it must return an iterable, not {source!r:.60}.")
        items = iter(source)
        if self._batch_size is None:
            return items
        examples = (map_leaves(_kept, item) for item in items)
        return map(collate, iter(lambda: list(itertools.islice(examples, self._batch_size)), []))

    def _shard(self, item: Any) -> Shard:
        is_parts = isinstance(item, list) and all(getattr(part, "ndim", 0) for part in item)
        batch = _as_arrays(tuple(item) if is_parts else item, self._name)
        rows = map_leaves(lambda x: x if getattr(x, "ndim", 0) else None, batch)
        arrays = flatten(rows)[0]
        if size() > 1 and _is_same_on_every_rank(arrays):
            own, weight = shard_of(count_examples(rows, "batch"))
            return Shard(map_leaves(lambda x: x[own] if getattr(x, "ndim", 0) else x, batch), weight)
        # Unless they are inputs and labels, the parts may differ in length, as a graph's nodes and edges do.
        is_pair = isinstance(batch, tuple) and len(arrays) == 2
        return Shard(batch, float(count_examples(rows if is_pair else tuple(arrays[:1]), "batch")))


Feed = Indexed | Streamed


def feeds_for(
    data: Any, validation: Any, batch_size: int | None, epochs: int, shuffle: bool, seed: int
) -> tuple[Feed, Feed | None]:
    """The feeds for training and for validation."""
    if (own := _own_batch_size(data)) and batch_size not in (None, own):
        raise ArgumentError(f"data is in batches of {own} already. Leave out batch_size={batch_size}.")
    data = _batched(data, "data", batch_size, shuffle=shuffle, seed=seed)
    if isinstance(validation, int | float | np.number):
        if validation and not isinstance(data, Batches):
            raise ArgumentError("a fraction cannot be held out of an iterable. Pass data of its own as validation.")
        data, validation = data.split(validation, seed) if validation else (data, None)
    elif validation is not None:
        validation = _batched(validation, "validation", batch_size)
    held_out = None if validation is None else _feed(validation, "validation", batch_size, epochs)
    return _feed(data, "data", batch_size, epochs), held_out


def _own_batch_size(data: Any) -> int | None:
    """That of data which says that it is in batches, as a DataLoader of PyTorch does."""
    if isinstance(data, Batches):
        return data.size
    return None if is_indexable(data) else getattr(data, "batch_size", None)


def _batched(data: Any, name: str, batch_size: int | None, **order: Any) -> Any:
    if not is_indexable(data) or (batch_size is None and _is_list_of_batches(data)):
        return data
    count_examples(data, name)  # for errors under this name
    return Batches(data, batch_size or DEFAULT_BATCH_SIZE, **order)


def how_items_were_read(data: Any, name: str, batch_size: int | None) -> str | None:
    """A note for an error in the shapes, where the data's items could be either examples or batches."""
    if _own_batch_size(data) or isinstance(data, int | float | np.number | None):
        return None
    if is_indexable(data) and not _is_list_of_batches(data):
        is_unclear = isinstance(data, list) and not is_nested(data)
        advice = f"If they are batches, pass lambda: {name}, and no batch_size."
        return f"Each item of {name} was taken as an example. {advice}" if is_unclear else None
    if batch_size is None:
        return f"Each item of {name} was taken as a batch. If they are examples, pass batch_size."
    return f"Each item of {name} was taken as an example. If they are batches, leave out batch_size."


def _is_list_of_batches(data: Any) -> bool:
    """Whether its first item is nested arrays of one length. A label that is a single number marks an example."""
    if not isinstance(data, list) or not data or hasattr(data[0], "dtype"):
        return False
    shapes = {getattr(column, "shape", ())[:1] for _, column in named_columns(data[0], "")}
    return len(shapes) == 1 and () not in shapes


def _feed(data: Any, name: str, batch_size: int | None, epochs: int) -> Feed:
    if isinstance(data, Batches):
        return Indexed(data, name)
    if isinstance(data, str | bytes) or not (isinstance(data, Iterable) or callable(data)):
        raise DTypeError(
            f"{name} must be arrays, a sc.data.Dataset or an iterable of batches, not {data!r:.60}. "
            "sc.data.images reads a folder."
        )
    if isinstance(data, Iterator) and epochs > 1:
        raise ArgumentError(
            f"{name} is an iterator, which is used up after one epoch. Pass a list, or the function that makes it."
        )
    return Streamed(data, name, None if _own_batch_size(data) else batch_size)


def _as_arrays(batch: Any, name: str) -> Any:
    """Lists of numbers and other libraries' tensors as arrays. Under jit, anything else would select a program."""
    paths = (path for path, _ in named_columns(batch, f"in {name}, batch"))

    def as_array(column: Any) -> Any:
        path = next(paths)
        return column if isinstance(column, Tensor | int | float) else required_numbers(column, path, HOW_TO_CONVERT)

    return map_columns(as_array, batch)


def _kept(leaf: Any) -> Any:
    """A generator may fill the same array again for its next example."""
    array = leaf if isinstance(leaf, Tensor) else as_numbers(leaf)
    return array.copy() if isinstance(array, np.ndarray | Tensor) else leaf


def _is_same_on_every_rank(arrays: list[Any]) -> bool:
    """If not, each rank has read a shard of its own already, and splitting that again would drop examples."""
    return len(set(from_every_rank(tuple(zlib.crc32(np.asarray(x).tobytes()) for x in arrays), "a batch"))) == 1


def _skip(items: Iterator[Any]) -> None:
    for _ in items:
        pass
