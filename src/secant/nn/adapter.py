"""LoRA's adapter, which is a low-rank update of a weight, and the adapted weight that a layer then sees."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from secant import ops
from secant.base.errors import ArgumentError
from secant.core.cells import Watched
from secant.core.value import Value
from secant.tensor import Parameter, Tensor, wrap


class Layout(NamedTuple):
    """A weight seen as a matrix: the axes before `split` are its rows, and the rest its columns."""

    shape: tuple[int, ...]
    split: int
    rows_are_outputs: bool

    @property
    def features(self) -> tuple[int, int]:
        """How many inputs and outputs it has."""
        rows, columns = math.prod(self.shape[: self.split]), math.prod(self.shape[self.split :])
        return (columns, rows) if self.rows_are_outputs else (rows, columns)


class Site(NamedTuple):
    """A place where a weight could get an adapter."""

    weight: Tensor
    layout: Layout
    names: tuple[str, ...]  # the names that a pattern can match. The first is the weight's own
    holder: Watched  # the object whose version is bumped, so that jit traces again
    reader: str = ""  # the node that reads the weight, if an adapter can apply to that use alone
    is_default: bool = True  # whether it gets an adapter when no pattern is given


@dataclass(eq=False)
class Adapter:
    """`scale * lora_B @ lora_A`, which is (outputs, inputs), in the layout of the weight that it is added to."""

    lora_A: Parameter
    lora_B: Parameter
    scale: float
    layout: Layout
    readers: frozenset[str] = frozenset()

    def factors(self) -> dict[str, Parameter]:
        return {"lora_A": self.lora_A, "lora_B": self.lora_B}

    @property
    def change(self) -> LowRank:
        return LowRank(self.lora_A, self.lora_B, self.scale, self.layout)

    def added_to(self, weight: Tensor) -> Adapted:
        total = wrap(self.change.added_to(weight).value, Adapted)
        total.base = weight
        return total


class LowRank(NamedTuple):
    """An adapter's arithmetic, for layers and for loaded models of every format.

    `times` and `rows` never read the weight. They are added to the result of an op that does, so the weight needs no
    gradient and may stay quantized.
    """

    lora_A: Tensor
    lora_B: Tensor
    scale: float
    layout: Layout

    def _factors(self, transposed: bool = False) -> tuple[Tensor, Tensor]:
        """Two matrices whose product is the change as a matrix, or the transpose of that."""
        scaled = self.lora_B * self.scale
        return (scaled, self.lora_A) if self.layout.rows_are_outputs != transposed else (self.lora_A.mT, scaled.mT)

    def whole(self) -> Tensor:
        """The change, in the weight's shape."""
        return ops.reshape(ops.matmul(*self._factors()), self.layout.shape)

    def added_to(self, weight: Tensor) -> Tensor:
        return ops.astype(weight + self.whole(), weight.dtype)

    def times(self, x: Any, transposed: bool) -> Tensor:
        """x @ change, or x @ change.mT, as two thin matmuls."""
        left, right = self._factors(transposed)
        return ops.matmul(x, left) @ right

    def rows(self, indices: Tensor) -> Tensor:
        """The change of an embedding's rows."""
        left, right = self._factors()
        return ops.take(left, indices, axis=0) @ right


class Adapted(Tensor):
    """What a layer's attribute reads as once its weight, `base`, has an adapter."""

    base: Parameter

    def __setitem__(self, key: Any, value: Any, /) -> None:
        self.assign(self.value, "the target")

    def assign(self, new: Value, target: str) -> None:
        raise ArgumentError(
            f"{target} is the sum of a weight and its LoRA adapter, so the write would be lost. Use load_state_dict."
        )
