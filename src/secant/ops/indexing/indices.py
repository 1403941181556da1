"""Converting indices to another form."""

from typing import Any

from secant.base.config import config
from secant.base.dtypes import int64
from secant.base.sizes import product
from secant.ops._support.arguments import ShapeLike, as_axis, as_shape, as_size, dtype_or
from secant.ops._support.conversion import TensorLike
from secant.ops._support.coordinates import unravelled
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import positions
from secant.primitives.indexing import checked_indices
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["one_hot", "unravel_index"]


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
def one_hot(x: TensorLike, /, num_classes: int, *, axis: int = -1, dtype: Any = None) -> Tensor:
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
