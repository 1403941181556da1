"""The inverses of packing a matrix, by which a released weight is read (`core/released.py`).

Each takes the packed bytes and gives the matrix as it was stored: (K, columns), or its transpose.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from secant.base.dtypes import DType, uint8
from secant.base.sizes import ceil_divide, rounded_up

Unpack: TypeAlias = Callable[[np.ndarray], np.ndarray]


def from_panels(
    packed: np.ndarray, *, shape: tuple[int, int], dtype: DType, is_transposed: bool, width: int
) -> np.ndarray:
    """See `kernels/packing.py`."""
    stored, matrix = _new(shape, dtype, is_transposed)
    for number, panel in enumerate(packed.view(dtype).reshape(-1, shape[0], width)):
        part = matrix[:, number * width : (number + 1) * width]
        part[...] = panel[:, : part.shape[1]]
    return stored


def from_words(
    packed: np.ndarray, *, shape: tuple[int, int], dtype: DType, is_transposed: bool, width: int, sizes: tuple[int, ...]
) -> np.ndarray:
    """See `kernels/int8_packing.py`, whose word, group and slab are the `sizes`."""
    (k_size, columns), (word, group, slab) = shape, sizes
    (stored, matrix), panels = _new(shape, dtype, is_transposed), ceil_divide(columns, width)
    for first in range(0, k_size, slab):
        part = matrix[first : first + slab].view(uint8)
        words = packed[first * panels * width :][: rounded_up(len(part), group) * panels * width]
        rows = words.reshape(panels, -1, width, word).transpose(1, 3, 0, 2).reshape(-1, panels * width)
        part[...] = rows[: len(part), :columns] ^ (128 if dtype == uint8 else 0)
    return stored


def _new(shape: tuple[int, int], dtype: DType, is_transposed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Memory for the matrix, and its view as (K, columns)."""
    stored = np.empty(shape[::-1] if is_transposed else shape, dtype)
    return stored, stored.T if is_transposed else stored
