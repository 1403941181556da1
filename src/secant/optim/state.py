"""What an optimizer remembers of each weight. It is made when first needed, so a frozen weight costs no memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from secant.base.dtypes import HALVES, DType, float32, int64
from secant.core.backend import backend_of
from secant.core.value import ArrayType, Concrete
from secant.tensor import Tensor, placeholder

COUNTS = ("step", "pending")  # of a weight's updates, and of the gradients that it has accumulated for the next


def lasting(array: np.ndarray, device: str | None) -> Tensor:
    """A cell that takes over an array, and outlives the trace in which it may be made."""
    cell = placeholder(ArrayType(array.shape, array.dtype))
    cell._value = Concrete(cell._value.type, backend_of[device].upload(array), device)
    return cell


def working_dtype(weight: Tensor) -> DType:
    return float32 if weight.dtype in HALVES else weight.dtype


class Record(NamedTuple):
    """One weight's state.

    Weights that begin to train together share the vectors that hold their counts, so that factors such as Adam's bias
    corrections are computed for all of them at once, though each weight has its own.
    """

    weight: Tensor
    slots: dict[str, Tensor]  # each shaped as the weight
    counts: dict[str, Tensor]
    place: int  # in those vectors


class Records:
    """The records of all weights, found by identity. A trace does not watch them, so adding some compiles nothing."""

    def __init__(self) -> None:
        self._records: list[Record] = []

    def known(self) -> set[int]:
        return {id(record.weight) for record in self._records}

    def of(self, weights: Sequence[Tensor], slots: Mapping[str, float]) -> list[Record]:
        """The weights' records, which have these slots. A new slot is filled with its number."""
        known = self.known()
        if new := [weight for weight in weights if id(weight) not in known]:
            counts = {name: lasting(np.zeros(len(new), int64), new[0].device) for name in COUNTS}
            self._records += [Record(weight, {}, counts, place) for place, weight in enumerate(new)]
        by_weight = {id(record.weight): record for record in self._records}
        records = [by_weight[id(weight)] for weight in weights]
        for weight, own, _, _ in records:
            for name, first in slots_for(weight, slots).items():
                if name not in own:
                    own[name] = lasting(np.full(weight.shape, first, working_dtype(weight)), weight.device)
        return records


def slots_for(weight: Tensor, slots: Mapping[str, float]) -> dict[str, float]:
    """A 16-bit weight also has a float32 master copy, in which updates too small for the weight add up."""
    return {**slots, "float32": 0.0} if weight.dtype in HALVES else dict(slots)
