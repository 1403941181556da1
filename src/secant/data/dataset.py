"""Dataset and Batches. Both are lazy: they hold an order of examples, and read only those that are asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, OutOfRangeError
from secant.data.columns import (
    by_position,
    collate,
    count_examples,
    holds_numbers,
    holds_text,
    map_columns,
    named_columns,
    required_numbers,
    row_of,
    rows_of,
)
from secant.distributed import rank, size
from secant.ops._support.arguments import as_flag, as_int
from secant.transforms.arguments import require_function


class Shard(NamedTuple):
    """This rank's part of a batch, and for how many examples that counts."""

    batch: Any
    weight: float


def shard_of(count: int, fewest: int = 1) -> tuple[slice, float]:
    """This rank's rows in a batch, and their weight. A batch too small to split goes whole to every rank."""
    ranks = size()
    if count < fewest * ranks:
        return slice(count), count / ranks
    start, stop = (count * place // ranks for place in (rank(), rank() + 1))
    return slice(start, stop), float(stop - start)


class Dataset:
    """Examples, from arrays of one length in nested tuples and dicts, or from anything with `len` and `[i]`.

    `data[i]` is one example, and a slice or an array of indices gives a Dataset.

    >>> data = sc.data.Dataset({"x": np.arange(5), "name": list("abcde")})
    >>> for batch in data.batches(3):
    ...     print(batch)
    {'x': array([0, 1, 2]), 'name': ['a', 'b', 'c']}
    {'x': array([3, 4]), 'name': ['d', 'e']}
    """

    classes: tuple[str, ...] = ()  # the names of the labels, where the source has them

    def __init__(self, data: Any) -> None:
        self._rows = np.arange(count_examples(data, "data"))
        self._columns = map_columns(by_position, data)
        self._functions: tuple[Callable[[Any], Any], ...] = ()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        try:
            rows = self._rows[index if isinstance(index, slice | list) else np.asarray(index)]
        except IndexError:
            raise OutOfRangeError(f"{index!r:.60} is no index into {len(self)} examples.") from None
        if rows.ndim:
            return _changed(self, _rows=rows.reshape(-1))
        return _mapped(map_columns(lambda column: row_of(column, int(rows)), self._columns), self._functions)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The examples after `function(example)`, which runs each time that one is read.

        >>> sc.data.Dataset(["a", "bc"]).map(len)[1]
        2
        """
        require_function("Dataset.map", function=function)
        return _changed(self, _functions=(*self._functions, function))

    def split(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """Two Datasets: the rest, and a random `fraction` that is held out. The same seed gives the same split.

        >>> [len(part) for part in sc.data.Dataset(np.arange(10)).split(0.2)]
        [8, 2]
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1:
            raise ArgumentError(f"the fraction to hold out must be between 0 and 1, not {fraction!r:.60}.")
        held = max(1, round(fraction * len(self)))
        if held >= len(self):
            raise ArgumentError(f"holding out {fraction} of {len(self)} examples would leave none to train on.")
        order = _shuffled(len(self), as_int(seed, "seed", 0))
        return self[np.sort(order[held:])], self[np.sort(order[:held])]

    def batches(
        self, size: int, *, shuffle: bool = False, seed: int = 0, drop_last: bool = False, pad: Any = None
    ) -> Batches:
        """The examples in batches of `size`. With `pad`, that number fills up arrays to the longest of their batch.

        >>> list(sc.data.Dataset([[1], [2, 3]]).batches(2, pad=0))
        [array([[1, 0],
               [2, 3]])]
        """
        return Batches(self, size, shuffle=shuffle, seed=seed, drop_last=drop_last, pad=pad)

    def _batch(self, indices: np.ndarray, pad: Any) -> Any:
        if self._functions:
            return collate([self[index] for index in indices], pad)
        return map_columns(lambda column: rows_of(column, self._rows[indices], pad), self._columns)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} examples)"


class Batches:
    """A Dataset in batches, as `Dataset.batches` gives it. Each loop over it is the next epoch.

    The order depends only on the seed and the epoch. Under mpiexec, `size` counts the examples of all the ranks, and
    each rank reads its own shard of every batch.

    >>> batches = sc.data.Dataset(np.arange(4)).batches(4, shuffle=True)
    >>> list(batches), list(batches)
    ([array([1, 2, 0, 3])], [array([0, 3, 1, 2])])
    """

    def __init__(
        self,
        data: Any,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: Any = None,
    ) -> None:
        self.dataset = data if isinstance(data, Dataset) else Dataset(data)
        self.size, self.seed = as_int(size, "the batch size", 1), as_int(seed, "seed", 0)
        self.shuffle, self.drop_last = as_flag(shuffle, "shuffle"), as_flag(drop_last, "drop_last")
        if pad is not None and not isinstance(pad, int | float | np.number):
            raise DTypeError(f"pad must be the number to fill up with, not {pad!r:.60}.")
        self.pad, self.next_epoch = pad, 0
        self._functions: tuple[Callable[[Any], Any], ...] = ()

    def __len__(self) -> int:
        return (len(self.dataset) + (0 if self.drop_last else self.size - 1)) // self.size

    def __iter__(self) -> Iterator[Any]:
        self.next_epoch += 1
        return (share.batch for share in self.shares(self.next_epoch - 1))

    def shares(self, epoch: int, start: int = 0) -> Iterator[Shard]:
        """The batches of any epoch from the one numbered `start` on, each with the number of examples it counts for.

        >>> list(sc.data.Dataset(np.arange(3)).batches(2).shares(epoch=0, start=1))
        [Shard(batch=array([2]), weight=1.0)]
        """
        count = len(self.dataset)
        order = _shuffled(count, self.seed, epoch + 1) if self.shuffle else np.arange(count)
        for number in range(start, len(self)):
            indices = order[number * self.size : (number + 1) * self.size]
            # Sharding a short last batch must not leave a rank one example, which batch norm would refuse.
            own, weight = shard_of(len(indices), fewest=1 if len(indices) == self.size else 2)
            batch = self.dataset._batch(indices[own], self.pad)
            yield Shard(_mapped(batch, self._functions or (_checked,)), weight)

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The batches after `function(batch)`. This is the place for a tokenizer.

        >>> list(sc.data.Dataset(list("abc")).batches(2).map("".join))
        ['ab', 'c']
        """
        require_function("Batches.map", function=function)
        return _changed(self, _functions=(*self._functions, function))

    def split(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """As `Dataset.split`. The batches that are held out are not shuffled, and drop no example.

        >>> [len(part) for part in sc.data.Dataset(np.arange(10)).batches(2).split(0.2)]
        [4, 1]
        """
        rest, held = self.dataset.split(fraction, seed)
        return _changed(self, dataset=rest), _changed(self, dataset=held, shuffle=False, drop_last=False)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether it is certain that batches differ in their first axis alone."""
        is_plain = all(holds_numbers(column) for _, column in named_columns(self.dataset._columns, ""))
        return is_plain and not self._functions and not self.dataset._functions

    def __repr__(self) -> str:
        return f"Batches({len(self)} of up to {self.size} examples)"


def _changed(original: Any, **attributes: Any) -> Any:
    duplicate = copy.copy(original)
    vars(duplicate).update(attributes)
    return duplicate


def _mapped(item: Any, functions: tuple[Callable[[Any], Any], ...]) -> Any:
    for function in functions:
        item = function(item)
    return item


def _checked(batch: Any) -> Any:
    """A batch that no function will convert must hold numbers or text."""
    for path, column in named_columns(batch, "batch"):
        if not holds_numbers(column) and not holds_text(column):
            required_numbers(column, path, "Convert it first, or with a map of the examples or of the batches.")
    return batch


def _shuffled(count: int, seed: int, stream: int = 0) -> np.ndarray:
    """A permutation that all ranks agree on, unlike sc.random's. NumPy's raw bits are stable across versions."""
    return np.argsort(np.random.PCG64([seed, stream]).random_raw(count), kind="stable")
