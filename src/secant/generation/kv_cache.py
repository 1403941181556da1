"""The KV cache of some sequences, and moving its rows into another. That is rare, so it is done on the host."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from secant.base.sizes import hints
from secant.core.backend import to_host
from secant.core.ownership import CACHE_LINE
from secant.core.value import ArrayType, from_host
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap


class Layout(NamedTuple):
    """In each of a cache's tensors, the positions are the last axis but one."""

    types: Sequence[ArrayType]  # for one sequence of no tokens
    device: str
    padding: Literal["left", "right"] | None = "right"  # of a shorter sequence. None if there can be only one
    batch_axis: int = 0

    def zeros(self, type: ArrayType, rows: int, capacity: int) -> np.ndarray:
        """They start on a cache line, and their pages cost nothing until they are written."""
        shape = list(hints(type.shape))
        shape[self.batch_axis], shape[-2] = rows, capacity
        nbytes = math.prod(shape) * type.dtype.itemsize
        memory = np.zeros(nbytes + CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes].view(type.dtype).reshape(shape)

    def sequence(self, array: np.ndarray, row: int, length: int, kept: int | None = None) -> np.ndarray:
        """A view of the first `kept` positions of one sequence, or of all."""
        start = array.shape[-2] - length if self.padding == "left" else 0
        return array.swapaxes(0, self.batch_axis)[row, ..., start : start + (length if kept is None else kept), :]

    def tensor(self, array: np.ndarray) -> Tensor:
        return wrap(on_device(from_host(array), self.device))


class KvCache:
    """Row r holds the keys and values of `tokens[r]`."""

    def __init__(self, layout: Layout, tokens: list[list[int]], arrays: Sequence[np.ndarray]) -> None:
        self.layout, self.tokens, self.tensors = layout, tokens, list(map(layout.tensor, arrays))
        # By the shape of the ids, a step that is bound to these tensors and to the weights.
        self.bound_steps: dict[tuple[int, ...], Callable[..., list[np.ndarray]]] = {}

    @classmethod
    def empty(cls, layout: Layout) -> "KvCache":
        return cls(layout, [[]], [layout.zeros(type, 1, 0) for type in layout.types])

    @property
    def capacity(self) -> int:
        return int(self.tensors[0].shape[-2]) if self.tensors else 0

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.tokens))

    def rebuild(self, rows: Sequence[int], capacity: int) -> None:
        """Keep only these rows, and of each as many tokens as fit. One tensor is copied at a time, to save memory."""
        layout, lengths = self.layout, self.lengths
        self.bound_steps.clear()
        for place, type in enumerate(layout.types):
            old, new = _on_host(self.tensors[place]), layout.zeros(type, len(rows), capacity)
            for new_row, row in enumerate(rows):
                kept = min(lengths[row], capacity)
                layout.sequence(new, new_row, kept)[...] = layout.sequence(old, row, lengths[row], kept)
            self.tensors[place] = layout.tensor(new)
        self.tokens = [self.tokens[row][:capacity] for row in rows]

    def copy_into(self, arrays: Sequence[np.ndarray], row: int, new_row: int) -> None:
        """Copy one sequence to a row of the arrays of another cache."""
        length, sequence = len(self.tokens[row]), self.layout.sequence
        for tensor, array in zip(self.tensors, arrays):
            sequence(array, new_row, length)[...] = sequence(_on_host(tensor), row, length)


def _on_host(tensor: Tensor) -> np.ndarray:
    return to_host(tensor.value)  # type: ignore[arg-type]
