"""Converting indices to another form."""

from typing import Any

import numpy as np

from secant.base.config import config
from secant.base.dtypes import int64
from secant.base.sizes import Size, product
from secant.core.value import from_host
from secant.ops._support.arguments import ShapeLike, as_axis, as_device, as_int, as_shape, as_size, dtype_or
from secant.ops._support.conversion import TensorLike
from secant.ops._support.coordinates import unravelled
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import positions
from secant.primitives.indexing import checked_indices
from secant.primitives.movement import on_device
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["one_hot", "tril_indices", "triu_indices", "unravel_index"]


@op(tensorflow="UnravelIndex")
def unravel_index(indices: TensorLike, /, shape: ShapeLike) -> tuple[Tensor, ...]:
    """Indices into a flattened tensor, such as `argmax` gives, as an index for each axis of its shape.

    >>> sc.unravel_index(5, (2, 3))
    (Tensor(1, dtype=int64), Tensor(2, dtype=int64))
    """
    sizes = as_shape(shape)
    offsets = checked_indices(as_indices(indices, "indices"), product(sizes), 0, "unravel_index", from_end=False)
    return tuple(map(wrap, unravelled(offsets, sizes))) if sizes else ()


@op()
def one_hot(x: TensorLike, /, num_classes: Size, *, axis: int = -1, dtype: Any = None) -> Tensor:
    """A new axis with a 1 at each index of x, by default of the default float. An index outside it gives zeros.

    >>> sc.one_hot([2, -1], 3)
    Tensor([[0., 0., 1.],
            [0., 0., 0.]], dtype=float32)
    """
    indices = as_indices(x, "x").astype(int64)
    axis = as_axis(axis, indices.ndim + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    shape = as_shape((*before, as_size(num_classes, "num_classes", least=0), *after))
    is_hot = reshape_to(indices, (*before, 1, *after)).equals(positions(shape, axis, indices.device))
    return wrap(is_hot.astype(dtype_or(dtype, config.default_float)))


def _triangle(find: Any, n: int, k: int, m: int | None, device: str | None) -> tuple[Tensor, ...]:
    rows, columns = as_shape((n, n if m is None else m), "(n, m)")
    found = find(int(rows), as_int(k, "k"), int(columns))
    return tuple(wrap(on_device(from_host(line.astype(int64)), as_device(device))) for line in found)


@op(method=False)
def triu_indices(n: int, /, k: int = 0, m: int | None = None, *, device: str | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements that `triu` keeps of an (n, m) matrix, by default a square one.

    >>> sc.triu_indices(3, 1)
    (Tensor([0, 0, 1], dtype=int64), Tensor([1, 2, 2], dtype=int64))
    """
    return _triangle(np.triu_indices, n, k, m, device)


@op(method=False)
def tril_indices(n: int, /, k: int = 0, m: int | None = None, *, device: str | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements that `tril` keeps.

    >>> sc.tril_indices(2)
    (Tensor([0, 1, 1], dtype=int64), Tensor([0, 0, 1], dtype=int64))
    """
    return _triangle(np.tril_indices, n, k, m, device)
