"""Einstein summation. Operands are contracted two at a time, and each contraction is one matmul."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from secant.base.dtypes import as_dtype, bool_, int64
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, Size, hint, hints, is_one, may_specialise, must_equal, product
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_choice, as_flag, possible
from secant.ops._support.conversion import deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.einsum_subscripts import Labels, from_sublists, parse
from secant.ops._support.steps import positions, size_value, summed, without_axes
from secant.primitives.indexing import take
from secant.primitives.movement import permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor

__all__ = ["einsum"]


@op(onnx="Einsum", tensorflow="Einsum", method=False)
def einsum(*arguments: Any, dtype: Any = None, optimize: bool | str = True, out: Tensor | None = None) -> Tensor:
    """einsum(subscripts, *operands): the operands' product, summed over each letter that the output lacks.

    Without "->" the output has the letters that occur once, in alphabetical order. A letter that repeats in an operand
    takes its diagonal, "..." stands for the other axes, and a size of 1 broadcasts. NumPy's form with a list of
    numbers after each operand works too. The pair that shrinks most is contracted first, or with `optimize=False` the
    leftmost.

    >>> sc.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34], dtype=int64)
    >>> sc.einsum("...qd,...kd->...qk", sc.ones((8, 5, 16)), sc.ones((8, 7, 16))).shape
    (8, 5, 7)
    """
    is_text = bool(arguments) and isinstance(arguments[0], str)
    subscripts, operands = (arguments[0], arguments[1:]) if is_text else from_sublists(arguments)
    named = {f"operand {place}": operand for place, operand in enumerate(operands)}
    if dtype is not None:
        named = {name: value_of(operand, name, as_dtype(dtype)) for name, operand in named.items()}
    values = promoted(named) if named else []
    inputs, output = parse(subscripts, [hints(value.shape) for value in values])
    sizes = _sizes_of(values, inputs)
    shape = possible(tuple(sizes[label] for label in output))

    terms = [_term(x.astype(int64) if x.dtype == bool_ else widened(x), labels) for x, labels in zip(values, inputs)]
    terms = [term.summed_to(_needed(terms, [place], output)) for place, term in enumerate(terms)]
    is_greedy = _is_greedy(optimize)
    while len(terms) > 2:
        first, second = pair = _best_pair(terms, output, sizes) if is_greedy else (0, 1)
        terms[first] = _contracted(terms[first], terms[second], _needed(terms, pair, output))
        del terms[second]
    # The term that gives the rows is the one whose labels come first, so that the result need not be transposed.
    terms.sort(key=lambda term: [label not in term.labels for label in output])
    result = _contracted(terms[0], terms[1], output) if len(terms) == 2 else terms[0]
    return deliver(reshape_to(result.ordered(output), shape).astype(values[0].dtype), out)


class Term(NamedTuple):
    """An operand, with a different label for each axis. It has no axis of size 1: it broadcasts along what it lacks."""

    value: Value
    labels: Labels

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels)

    def ordered(self, labels: Sequence[str]) -> Value:
        return permuted(self.value, [self.labels.index(label) for label in labels if label in self.labels])

    def summed_to(self, kept: Collection[str]) -> Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        return Term(without_axes(summed(self.value, axes), axes), tuple(filter(kept.__contains__, self.labels)))


def _is_greedy(optimize: bool | str) -> bool:
    if isinstance(optimize, str):
        return bool(as_choice(optimize, "optimize", ("greedy", "optimal")))
    return as_flag(optimize, "optimize")


def _sizes_of(values: Sequence[Value], inputs: Sequence[Labels]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for place, (value, labels) in enumerate(zip(values, inputs)):
        for label, size in zip(labels, value.shape):
            own, known = value.shape[labels.index(label)], sizes.get(label, 1)
            expected = own if is_one(known) or is_one(own) else known
            if not must_equal(size, expected):
                raise ShapeError(
                    f"{label[:3]!r} has the size {hint(expected)}, but then {hint(size)} in operand {place} "
                    f"{hints(value.shape)}. Axes with one label must match, or be 1 in a whole operand."
                )
            sizes[label] = size if is_one(known) else known
    return sizes


def _term(x: Value, labels: Labels) -> Term:
    ones = [axis for axis, size in enumerate(x.shape) if is_one(size)]
    x, labels = without_axes(x, ones), tuple(label for axis, label in enumerate(labels) if axis not in ones)
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            others, size = [axis for axis in range(x.ndim) if axis not in (first, second)], x.shape[first]
            flat = reshape_to(permuted(x, [*others, first, second]), [*(x.shape[a] for a in others), size * size])
            diagonal = take(flat, positions((size,), 0, x.device) * size_value(size + 1), axis=len(others))
            return _term(diagonal, tuple(labels[axis] for axis in (*others, first)))
    return Term(x, labels)


def _needed(terms: Sequence[Term], used: Collection[int], output: Labels) -> Labels:
    """The labels that are still needed once the `used` terms are contracted, with the output's first."""
    later = [label for place, term in enumerate(terms) if place not in used for label in term.labels]
    return tuple(dict.fromkeys([*output, *later]))


def _best_pair(terms: Sequence[Term], output: Labels, sizes: dict[str, Size]) -> tuple[int, int]:
    """The two terms whose contraction frees the most memory, and then takes the least work.

    An outer product is the last resort.
    """

    def cost(pair: tuple[int, int]) -> tuple[Size, Size]:
        left, right = terms[pair[0]], terms[pair[1]]
        labels, kept = dict.fromkeys(left.labels + right.labels), _needed(terms, pair, output)
        growth = product(sizes[label] for label in labels if label in kept) - left.value.size - right.value.size
        return growth, product(sizes[label] for label in labels)

    pairs = list(itertools.combinations(range(len(terms)), 2))
    linked = [(i, j) for i, j in pairs if set(terms[i].labels) & set(terms[j].labels)]
    # The order decides cost and rounding, so a trace is valid only for sizes that would choose the same order. With
    # the best pair in front, `min` adds only the guards which check that.
    ranked = sorted(linked or pairs, key=lambda pair: hints(cost(pair)))
    return min(ranked, key=cost) if may_specialise(*sizes.values()) else ranked[0]


def _contracted(left: Term, right: Term, kept: Labels) -> Term:
    stack = [label for label in kept if label in left.labels and label in right.labels]
    contracted = [label for label in left.labels if label not in kept]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    if not contracted or not (rows or columns):  # no element is used twice, so a matmul would gain nothing
        labels = (*(label for label in kept if label in stack + rows + columns), *contracted)
        possible(tuple((left if label in left.labels else right).sizes([label])[0] for label in labels))
        first, second = (reshape_to(term.ordered(labels), term.sizes(labels)) for term in (left, right))
        return Term(first * second, labels).summed_to(kept)

    def as_matrices(term: Term, down: list[str], across: list[str]) -> Value:
        shape = (*term.sizes(stack), product(term.sizes(down)), product(term.sizes(across)))
        return reshape_to(term.ordered(stack + down + across), shape)

    shape = possible(left.sizes(stack + rows) + right.sizes(columns))
    result = as_matrices(left, rows, contracted) @ as_matrices(right, contracted, columns)
    return Term(reshape_to(result, shape), (*stack, *rows, *columns))
