"""Dataset and Batches. Both are lazy: they hold an order of examples, and read only those that are asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from secant.base.config import config
from secant.base.errors import ArgumentError, DTypeError, OutOfRangeError
from secant.data.background import read_ahead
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

MOST_WORKERS = 8  # by default


class Step(NamedTuple):
    """What happens to each example that is read."""

    function: Callable[..., Any]
    takes_rng: bool = False  # then it gets None for an example that is held out
    is_thread_safe: bool = False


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
        if _is_own(data):  # read through `[i]`, it would be augmented alike in every epoch
            vars(self).update(vars(data))
            return
        self._rows = np.arange(count_examples(data, "data"))
        self._columns = map_columns(by_position, data)
        self._steps: tuple[Step, ...] = ()
        self._is_held_out = False

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        try:
            rows = self._rows[index if isinstance(index, slice | list) else np.asarray(index)]
        except IndexError:
            raise OutOfRangeError(f"{index!r:.60} is no index into {len(self)} examples.") from None
        if rows.ndim:
            return _changed(self, _rows=rows.reshape(-1))
        return self._example(int(rows), seed=0, epoch=0)

    def _example(self, row: int, seed: int, epoch: int) -> Any:
        example = map_columns(lambda column: row_of(column, row), self._columns)
        for number, step in enumerate(self._steps):
            if step.takes_rng:
                rng = None if self._is_held_out else np.random.default_rng([seed, epoch, row, number])
                example = step.function(example, rng)
            else:
                example = step.function(example)
        return example

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The examples after `function(example)`, which runs each time that one is read.

        >>> sc.data.Dataset(["a", "bc"]).map(len)[1]
        2
        """
        require_function("Dataset.map", function=function)
        return self._then(Step(function))

    def augment(self, function: Callable[[Any, np.random.Generator], Any]) -> Self:
        """The examples after `function(example, rng)`, except those that `split` holds out.

        The NumPy generator depends only on the example, the epoch and the batches' seed, so a run can be repeated and
        resumed, with any number of workers or ranks.

        >>> noisy = sc.data.Dataset(np.zeros(5)).augment(lambda x, rng: x + rng.normal())
        >>> [bool(part[0] == 0) for part in noisy.split(0.2)]
        [False, True]
        """
        require_function("Dataset.augment", function=function)
        return self._then(Step(lambda example, rng: example if rng is None else function(example, rng), takes_rng=True))

    def _then(self, step: Step) -> Self:
        own = self._own()
        return _changed(own, _steps=(*own._steps, step))

    def _own(self) -> Any:
        return self if _is_own(self) else Dataset(self)

    def _reading(self, read: Callable[[Any, np.random.Generator | None], Any]) -> Self:
        """For secant's own readers of files."""
        return _changed(self, _steps=(Step(read, takes_rng=True, is_thread_safe=True),))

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
        own = self._own()
        return own[np.sort(order[held:])], _changed(own[np.sort(order[:held])], _is_held_out=True)

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: Any = None,
        workers: int | None = None,
    ) -> Batches:
        """The examples in batches of `size`. With `pad`, that number fills up arrays to the longest of their batch.

        With `workers`, so many threads read the next batches while the loop runs, and call the examples' functions.
        Those must then be safe in threads, and should draw their random numbers in `augment`. By default only a
        folder of images with no function of yours is read ahead.

        >>> list(sc.data.Dataset([[1], [2, 3]]).batches(2, pad=0))
        [array([[1, 0],
               [2, 3]])]
        """
        return Batches(self, size, shuffle=shuffle, seed=seed, drop_last=drop_last, pad=pad, workers=workers)

    def _batch(self, indices: np.ndarray, pad: Any, seed: int, epoch: int) -> Any:
        if self._steps:
            return collate([self._example(row, seed, epoch) for row in self._rows[indices].tolist()], pad)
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
        workers: int | None = None,
    ) -> None:
        self.dataset = data if _is_own(data) else Dataset(data)
        self.size, self.seed = as_int(size, "the batch size", 1), as_int(seed, "seed", 0)
        self.shuffle, self.drop_last = as_flag(shuffle, "shuffle"), as_flag(drop_last, "drop_last")
        if pad is not None and not isinstance(pad, int | float | np.number):
            raise DTypeError(f"pad must be the number to fill up with, not {pad!r:.60}.")
        self.pad, self.next_epoch = pad, 0
        reads_files = bool(self.dataset._steps) and all(step.is_thread_safe for step in self.dataset._steps)
        self.workers = (
            min(config.num_threads, MOST_WORKERS) * reads_files if workers is None else as_int(workers, "workers", 0)
        )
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

        def read(number: int) -> Shard:
            indices = order[number * self.size : (number + 1) * self.size]
            # Sharding a short last batch must not leave a rank one example, which batch norm would refuse.
            own, weight = shard_of(len(indices), fewest=1 if len(indices) == self.size else 2)
            return Shard(self.dataset._batch(indices[own], self.pad, self.seed, epoch), weight)

        numbers = range(start, len(self))
        for batch, weight in read_ahead(read, numbers, self.workers) if self.workers else map(read, numbers):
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
        return is_plain and not self._functions and not self.dataset._steps

    def __repr__(self) -> str:
        return f"Batches({len(self)} of up to {self.size} examples)"


def _is_own(data: Any) -> bool:
    """Whether it is a Dataset, but no subclass that gives its examples by a `__getitem__` of its own, as in PyTorch."""
    return isinstance(data, Dataset) and type(data).__getitem__ is Dataset.__getitem__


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
