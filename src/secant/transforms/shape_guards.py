"""Whether a trace is right for a call's shapes. Every call asks, so the tests are written out as a formula."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from secant.base.formulas import Formula, FormulaWriter
from secant.base.sizes import Guard, Scope, Shape, Size, Symbolic

OPPOSITES = {operator.eq: operator.ne, operator.ge: operator.lt}


class Axis(NamedTuple):
    number: int  # of the argument
    axis: int


class Fixed(NamedTuple):
    """The trace holds for one size here."""

    place: Axis
    size: int


class Tied(NamedTuple):
    """The trace took two sizes to be one."""

    place: Axis
    other: Axis


class TooSmall(NamedTuple):
    """A dynamic dimension is 0 or 1."""

    place: Axis


Mismatch: TypeAlias = Fixed | Tied | TooSmall | Guard


def matcher(shapes: Sequence[Shape], scope: Scope) -> Formula:
    """A formula from a call's shapes to a plain tuple of the dynamic dimensions' values, or to the first Mismatch."""
    writer = FormulaWriter()
    first: dict[int, tuple[Axis, Size]] = {}

    def require(relation: Any, left: Any, right: Any, mismatch: Mismatch) -> None:
        writer.require(writer.call(relation, left, right), otherwise=writer.term(mismatch))

    for number, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            place, actual = Axis(number, axis), writer.given(number, axis)
            if not isinstance(size, Symbolic):
                require(operator.eq, actual, size, Fixed(place, size))
            elif id(size) in first:
                require(operator.eq, actual, writer.term(size), Tied(place, first[id(size)][0]))
            else:
                first[id(size)] = place, size
                require(operator.ge, writer.define(size, actual), 2, TooSmall(place))
    for guard in scope.guards.values():  # in order, since one may protect the next from dividing by zero
        require(guard.relation if guard.outcome else OPPOSITES[guard.relation], writer.term(guard.size), 0, guard)
    return writer.finish(writer.gathered(writer.term(size) for _, size in first.values()))
