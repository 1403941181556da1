"""Rolling back the slices that a failed call had written to state. `lowering/in_place.py` has the program log them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from secant.primitives.dynamic_slices import numpy_indices

LoggedWrite: TypeAlias = tuple[int, tuple[int, ...]]  # the number of the input, and the sliced axes


def roll_back(writes: Sequence[LoggedWrite], inputs: Sequence[np.ndarray], log: Sequence[np.ndarray]) -> None:
    """`log` holds how many writes have to be undone, and then each one's old slice and its starts."""
    count, *entries = log
    for (number, axes), old, starts in reversed([*zip(writes, entries[::2], entries[1::2])][: int(count)]):
        for entry, inside in numpy_indices(starts, axes, old.shape):
            inputs[number][inside] = old[entry]
