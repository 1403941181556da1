"""Guessing whether a float constant trained, from its uses and its numbers, where the file does not say."""

import functools
import re
from collections import defaultdict

import ml_dtypes
import numpy as np

from secant.interop.graph.op_table import Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.nn.provenance import Reason

LARGEST_EPSILON = 1e-3
MASKED_OUT = -1e4  # what BERT adds to a score to hide it. Others add less
# A batch norm that was written as plain arithmetic adds and multiplies its statistics, so only their names tell them.
STATISTIC = re.compile(r"(moving|running)_(mean|var|variance)(:0)?$")
TOKEN = re.compile(r"tokens?(:0)?$")  # it may still be all zeros, as padding is

SHAPING = (Use.KNOWN, Use.LISTED, Use.MEASURED)


class Guesser:
    """`uses` are each use of a value, from the last node to the first."""

    def __init__(self, graph: SourceGraph, uses: list[tuple[SourceNode, str, Use]]) -> None:
        self._graph, self._uses, self._roles = graph, uses, graph.dialect.roles
        self.reaches: dict[str, set[Use]] = defaultdict(set)  # a value's uses behind casts, slices and reshapes
        for node, name, use in uses:
            self.reaches[name].update(*(self.reaches[x] for x in node.outputs) if use is Use.CARRIED else [{use}])

    @functools.cached_property
    def _angles(self) -> set[str]:
        """The values that end, after multiplications and reshapes, in a sine and a cosine and in nothing else."""
        roles = self._roles
        if not any(node.op in roles.cosines for node in self._graph.all_nodes()):
            return set()
        ends = defaultdict(set, {name: {"other"} for name in self._graph.outputs})
        for node, name, use in self._uses:
            if self._moves(node, use) or node.op in (*roles.concats, *roles.multiplications):
                ends[name].update(*(ends[x] for x in node.outputs))
            elif use not in SHAPING:
                ends[name].add("sine" if node.op in roles.sines else "cosine" if node.op in roles.cosines else "other")
        return {name for name, kinds in ends.items() if kinds == {"sine", "cosine"}}

    @functools.cached_property
    def _joined(self) -> set[str]:
        """The values that are concatenated to data, or into a layer's weight."""
        data = {name for part in self._graph.all_graphs() for name in part.inputs}
        joined: set[str] = set()
        for node, name, use in reversed(self._uses):
            if name in data and use not in SHAPING:
                data.update(node.outputs)
        for node, name, use in self._uses:
            is_concat = node.op in self._roles.concats
            joins = is_concat and any(x in data or Use.WEIGHT in self.reaches[x] for x in node.outputs)
            if joins or (self._moves(node, use) and not joined.isdisjoint(node.outputs)):
                joined.add(name)
        return joined

    def by_use(self, name: str, array: np.ndarray) -> Reason:
        """Whether the ops that read it take it as the weight, bias or scale of a layer."""
        uses = self.reaches[name]
        if STATISTIC.search(name):
            return Reason.STATISTIC
        if Use.WEIGHT in uses:
            return Reason.WEIGHT
        if Use.TERM in uses:
            return Reason.EPSILON if _is_epsilon(array) else Reason.MASK if _is_mask(array) else Reason.TERM
        return Reason.STATISTIC if Use.STATISTIC in uses else Reason.OTHER

    def guess(self, name: str, array: np.ndarray) -> Reason:
        reason = self.by_use(name, array)
        if reason.makes_parameter and array.size == max(array.shape) and name in self._angles:
            return Reason.FREQUENCIES
        if reason.makes_parameter and _is_sinusoids(array):
            return Reason.SINUSOIDS
        if reason is Reason.OTHER and (TOKEN.search(name) or _looks_learned(array)) and name in self._joined:
            return Reason.JOINED
        return reason

    def _moves(self, node: SourceNode, use: Use) -> bool:
        return use is Use.CARRIED or (node.op in self._roles.tiles and use is Use.DATA)


def _is_epsilon(array: np.ndarray) -> bool:
    """One small number that is round or minute, as training would not leave it."""
    number = float(array.flat[0])
    if array.size > 1 or not 0 < number <= LARGEST_EPSILON * 1.01:
        return False
    return number < 1e-6 or array.dtype.type(f"{number:.0e}") == array.flat[0]


def _is_mask(array: np.ndarray) -> bool:
    """Two values: one that hides, and one that lets through."""
    low, high = float(array.min()), float(array.max())
    return (low <= MASKED_OUT * 0.99 or (low, high) == (0, 1)) and bool(np.all((array == low) | (array == high)))


def _looks_learned(array: np.ndarray) -> bool:
    """Unlike padding, a grid or anchor boxes, most of its numbers differ, and they are neither round nor in order."""
    sample = array.flat[:64].astype(np.float64)
    if not np.isfinite(sample).all() or len(set(sample)) <= max(1, len(sample) / 2) or not np.any(sample * 16 % 1):
        return False
    return len(sample) < 8 or len(set(np.sign(np.diff(sample))) - {0}) > 1


def _is_sinusoids(array: np.ndarray) -> bool:
    """Whether each column is a sine or a cosine of the row's number, and so has x[n-1] + x[n+1] = c x[n] for some c."""
    if array.size < 4 * array.shape[-1] or array.flat[0] not in (0, 1):
        return False
    rows = array.flat[: 8 * array.shape[-1]].astype(np.float64).reshape(-1, array.shape[-1])
    if not (np.isin(rows[0], (0, 1)).all() and np.abs(rows).max() <= 1 and np.any(rows % 1)):
        return False
    sums, middles = rows[:-2] + rows[2:], rows[1:-1]
    errors = np.abs(sums[:-1] * middles[1:] - sums[1:] * middles[:-1])
    is_wide = np.abs(rows).max() > 0.8  # as sin(1). Small random numbers would pass the test below
    return bool(is_wide and rows.min() < 0 and errors.max() < 8 * max(float(ml_dtypes.finfo(array.dtype).eps), 1e-6))
