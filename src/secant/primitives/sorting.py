"""Sorting and searching along the last axis. They give indices, so gradients flow through the `take` that follows.

NaN is larger than any number, and complex numbers are ordered by their real and then their imaginary parts.
"""

from collections.abc import Sequence

from secant.base.dtypes import int64
from secant.base.sizes import Size
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients
from secant.core.value import ArrayType, Value
from secant.primitives.rules import all_batched, common_dtype, over_leading_axes


def _argsort_type(x: ArrayType, count: Size, descending: bool) -> ArrayType:
    return ArrayType((*x.shape[:-1], count), int64)


# The indices of the first `count` elements in sorted order. Equal elements keep their order.
argsort = Primitive("argsort", _argsort_type, family="cpu")
gradients["argsort"] = lambda primals, tangents, **params: (argsort(*primals, **params), None)
over_leading_axes(argsort)


def _searchsorted_type(table: ArrayType, x: ArrayType, side: str) -> ArrayType:
    common_dtype([table, x])
    return ArrayType(x.shape, int64)


# Where each element of x would go in a sorted line of the table. The shape of x begins with the table's other axes.
searchsorted = Primitive("searchsorted", _searchsorted_type, family="cpu")
gradients["searchsorted"] = lambda primals, tangents, side: (searchsorted(*primals, side=side), None)


@batchers.register("searchsorted")
def _searchsorted_batched(operands: Sequence[Value], is_batched: Sequence[bool], side: str) -> Value:
    has_one_line = operands[0].ndim == 1
    return searchsorted(*(operands if has_one_line else all_batched(operands, is_batched)), side=side)
