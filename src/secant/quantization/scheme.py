"""Scheme: how quantized values are stored, and which numbers they stand for.

    number = (value - zero point) * scale + minimum

A scheme is plain data, so it can be a param of a composite and a row of a table.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import ml_dtypes

from secant.base.dtypes import DType
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, ceil_divide, hints, is_one, must_equal
from secant.core.value import ArrayType, Value, constant
from secant.primitives.elementwise import floor_divide
from secant.primitives.indexing import take
from secant.primitives.movement import iota, replaced
from secant.primitives.rules import broadcast_shapes


class Terms(NamedTuple):
    """The terms of the formula above. One that is None is 0."""

    values: Value
    scale: Value
    zero_point: Value | None = None
    minimum: Value | None = None


class Layout(Protocol):
    """How a tensor's values and parameters lie in its arrays: `Plain`, `packing.Packed` or `blocks.Blocks`."""

    def shape(self, scheme: Scheme, arrays: Sequence[ArrayType]) -> Shape:
        """The tensor's shape. Raises if the arrays do not fit each other."""

    def terms(self, scheme: Scheme, arrays: Sequence[Value]) -> Terms:
        """The values unpacked, and the parameters shaped to broadcast against them."""

    def ungrouped(self, numbers: Value) -> Value:
        """From the shape of the terms to the tensor's."""


class Plain(NamedTuple):
    """Each value is one element of the first array. The parameters broadcast against it, except that with a group size
    they have one entry for each group along `axis`."""

    axis: int = -1  # negative, so that a batch axis does not move it

    def shape(self, scheme: Scheme, arrays: Sequence[ArrayType]) -> Shape:
        shape, *parameters = (array.shape for array in arrays)
        if not scheme.group_size:
            return broadcast_shapes(shape, *parameters)
        groups = ceil_divide(shape[self.axis], scheme.group_size)
        for own in parameters:
            if not all(map(is_one, own)) and (len(own) < -self.axis or not must_equal(own[self.axis], groups)):
                raise ShapeError(f"{hints(own)} does not fit the blocks of {scheme.group_size} in {hints(shape)}.")
        return broadcast_shapes(shape, *(replaced(own, len(own) + self.axis, 1) for own in parameters if own))

    def terms(self, scheme: Scheme, arrays: Sequence[Value]) -> Terms:
        values, *parameters = arrays
        return scheme.named([values, *(self.spread(scheme, x, values.shape) for x in parameters)])

    def spread(self, scheme: Scheme, parameter: Value, shape: Shape) -> Value:
        """A parameter with each group's entry repeated for all of the group's values."""
        if not scheme.group_size or parameter.ndim < -self.axis or is_one(parameter.shape[self.axis]):
            return parameter
        places = iota(shape=(shape[self.axis],), start=0)
        return take(parameter, floor_divide(places, places.like(scheme.group_size)), axis=parameter.ndim + self.axis)

    def ungrouped(self, numbers: Value) -> Value:
        return numbers


class Scheme(NamedTuple):
    """A tensor's arrays are its values, its scales, its zero points if `zero_point` is None, and its minimums if it
    `has_minimum`. The `Blocks` layout holds them all in one array."""

    bits: int = 8
    kind: Literal["unsigned", "signed", "float"] = "unsigned"
    group_size: int = 0  # how many neighbouring values share a scale; 0 if the scales broadcast instead
    zero_point: int | None = None  # that of every value, or None if they are stored
    layout: Layout = Plain()
    has_minimum: bool = False
    codebook: tuple[float, ...] = ()  # if given, a stored value is an index into it
    narrow_range: bool = False  # whether the lowest integer goes unused

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest integer."""
        lowest = -(2 ** (self.bits - 1)) if self.kind == "signed" else 0
        return lowest + self.narrow_range, lowest + 2**self.bits - 1

    def named(self, arrays: Sequence[Value]) -> Terms:
        """The arrays of a `Plain` or `Packed` tensor by name, with a fixed zero point as a scalar."""
        values, scale, *rest = arrays
        fixed = constant(self.zero_point, values.dtype) if self.zero_point else None
        return Terms(
            values, scale, rest[0] if self.zero_point is None else fixed, rest[-1] if self.has_minimum else None
        )


def scheme_of(dtype: DType) -> Scheme:
    """The plain scheme whose values fill a dtype, which may be one of ml_dtypes's, such as int4 or float8_e5m2."""
    if "int" not in dtype.name:
        return Scheme(ml_dtypes.finfo(dtype).bits, "float")
    return Scheme(ml_dtypes.iinfo(dtype).bits, "unsigned" if dtype.name.startswith("u") else "signed")
