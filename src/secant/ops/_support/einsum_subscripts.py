"""Reading einsum's subscripts, by NumPy's rules."""

import collections
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.ops._support.arguments import as_int

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of an implicit output

Labels = tuple[str, ...]  # one for each axis. Those under an ellipsis are "...1", "...2" and so on, from the last


class Equation(NamedTuple):
    inputs: list[Labels]
    output: Labels


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of the form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(arguments) < 2:
        raise ArgumentError('give subscripts and then operands, as in einsum("ij,jk->ik", a, b).')
    output = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[:-1:2]


def _spelled(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple | range):
        raise DTypeError(f"give subscripts first, or a list of labels after each operand, not {sublist!r:.60}")
    numbers = [item if item is ... else as_int(item, "a label", least=0) for item in sublist]
    if any(number is not ... and number >= len(LETTERS) for number in numbers):
        raise ArgumentError(f"a label must be below {len(LETTERS)}, but the labels are {list(sublist)}.")
    return "".join("..." if number is ... else LETTERS[number] for number in numbers)


def parse(subscripts: str, shapes: Sequence[tuple[int, ...]]) -> Equation:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise ArgumentError(f"{subscripts!r} is for {len(terms)} operands, but {len(shapes)} were given.")
    inputs = [_input_labels(term, shape, place) for place, (term, shape) in enumerate(zip(terms, shapes))]
    counts = collections.Counter(label for labels in inputs for label in labels)
    unnamed = _unnamed(sum(label not in LETTERS for label in counts))
    if not arrow:
        return Equation(inputs, (*unnamed, *(letter for letter in LETTERS if counts[letter] == 1)))
    before, ellipsis, after = _parts(right)
    if unnamed and not ellipsis:
        raise ArgumentError(f"the output of {subscripts!r} needs '...', to place the axes that it stands for.")
    for letter in before + after:
        if right.count(letter) > 1 or not counts[letter]:
            raise ArgumentError(f"{letter!r} in the output of {subscripts!r} must be there once, and in an operand.")
    return Equation(inputs, (*before, *unnamed, *after))


def _parts(term: str) -> tuple[str, str, str]:
    """The letters before the ellipsis, the ellipsis if there is one, and the letters after it."""
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(LETTERS):
        raise ArgumentError(f"subscripts are letters, with at most one '...' for each tensor, but one has {term!r}.")
    return before, ellipsis, after


def _input_labels(term: str, shape: tuple[int, ...], place: int) -> Labels:
    before, ellipsis, after = _parts(term)
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"operand {place} has the shape {shape}, but {term!r} names {len(before + after)} axes.")
    return (*before, *_unnamed(spare), *after)


def _unnamed(count: int) -> Labels:
    return tuple(f"...{place}" for place in range(count, 0, -1))
