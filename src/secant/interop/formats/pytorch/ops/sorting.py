"""Sorting, ranking and searching."""

from typing import Any, Literal

from secant import ops
from secant.base import dtypes
from secant.base.sizes import Size
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import along, also_for_scalars, aten, axis, promoted
from secant.interop.formats.pytorch.ops.reductions import without_dim
from secant.tensor import Tensor
from secant.transforms import vmap


@aten("argsort")
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Tensor:
    return ops.reshape(ops.argsort(ops.atleast_1d(x), axis(x, dim), descending=descending), x.shape)


@aten("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Tensor]:
    order = argsort(x, dim, descending)
    return [ops.take_along_axis(x, order, dim) if x.ndim else x, order]


@aten("topk")
@also_for_scalars
def top_k(x: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return list(ops.topk(x, k, dim, largest))


@aten("kthvalue")
def kth_smallest(x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    ranked = sort(ops.atleast_1d(x), dim)
    return without_dim(x, dim, keepdim, *(y[along(x, dim, slice(k - 1, k))] for y in ranked))


@aten("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    """The lower of the two middle elements, or the first NaN."""
    x, dim = (ops.ravel(x), 0) if dim is None else (ops.atleast_1d(x), dim)
    _, middle = kth_smallest(x, (x.shape[dim] + 1) // 2, dim, keepdim=True)
    places = ops.where(ops.any(x != x, dim, True), ops.argmax(x != x, dim, True), middle)
    return without_dim(x, dim, keepdim, ops.take_along_axis(x, places, dim), places)


@aten("searchsorted")
def search_sorted(
    sorted_sequence: Tensor,
    x: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: Literal[None, "left", "right"] = None,
    sorter: Tensor | None = None,
) -> Tensor:
    def search(row: Tensor, wanted: Tensor) -> Tensor:
        if row.ndim > 1:
            return vmap(search)(row, wanted)
        return ops.searchsorted(row, wanted, side or ("right" if right else "left"))

    rows = sorted_sequence if sorter is None else ops.take_along_axis(sorted_sequence, sorter)
    return search(*promoted(rows, x))


@aten("bucketize")
def bucketize(x: Operand, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return search_sorted(boundaries, x, right=right)


@aten("isin")
def is_in(
    elements: Operand = None,
    test_elements: Operand = None,
    element: Operand = None,
    test_element: Operand = None,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    pair = element if elements is None else elements, test_element if test_elements is None else test_elements
    return ops.isin(*promoted(*pair), invert=invert)


@aten("nonzero", "argwhere")
def nonzero(x: Tensor) -> Tensor:
    return ops.argwhere(ops.atleast_1d(x))[:, : x.ndim]


@aten("nonzero_numpy")
def nonzero_by_axis(x: Tensor) -> list[Tensor]:
    return list(ops.nonzero(ops.atleast_1d(x)))


@aten("nonzero_static")
def nonzero_of_size(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    return ops.argwhere(x, size=size, fill_value=fill_value)


@aten("_unique2")
def unique(x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> list[Tensor]:
    values, _, inverse, counts = ops.unique_all(x)
    nothing = ops.zeros(0, dtypes.int64)
    return [values, inverse if return_inverse else nothing, counts if return_counts else nothing]


@aten("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    return ops.bincount(x, weights, minlength)


@aten("histc")
def histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    return ops.histogram(x, bins, None if min == max else (min, max))[0]
