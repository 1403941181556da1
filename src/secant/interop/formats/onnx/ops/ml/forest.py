"""A file's decision trees, checked and laid out for the `tree_ensemble` primitive.

That has one kind of branch, `feature <= threshold`, which NaN fails. The others are restated exactly:

    x < t                     x <= the float before t
    x > t, x >= t             x <= t, x < t, with the children exchanged
    one that NaN passes       -x < -t, with the children exchanged
    x == t, x != t, x in set  a binary search for x
"""

import enum
from typing import NamedTuple

import numpy as np

from secant import ops
from secant.base.dtypes import DType, float32, float64, int32
from secant.base.errors import ModelError, ShapeError
from secant.core.value import from_host
from secant.primitives.trees import ABOVE, AT_MOST, FEATURE, IDENTITIES, THRESHOLD, tree_ensemble
from secant.tensor import Tensor, wrap

Array = np.ndarray

MOST_WEIGHTS = 2**28  # leaves times the targets that one tree spans
MOST_FEATURES = 2**30
UNREACHED, SHARED = -1, -2  # in place of the tree that a leaf is in


class Mode(enum.IntEnum):
    """Numbered as by the op TreeEnsemble."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


class Branches(NamedTuple):
    """An element for each branch. A child is another branch's index, or a leaf's counted from the end, as negative."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array


class Votes(NamedTuple):
    """An element for each weight that a leaf gives to a target."""

    leaves: Array  # negative, as children are
    targets: Array
    weights: Array


class Members(NamedTuple):
    """An element for each value in the set of a BRANCH_MEMBER."""

    branches: Array
    values: Array


NO_MEMBERS = Members(np.empty(0, int), np.empty(0, float32))


class Forest:
    """Calling it combines, for each row and target, the weights of the leaves that the row reaches."""

    def __init__(
        self,
        roots: Array,
        branches: Branches,
        leaf_count: int,
        votes: Votes,
        targets: int,
        aggregate: str,
        members: Members = NO_MEMBERS,
    ) -> None:
        require_indices(branches.modes, len(Mode), "the mode")
        require_indices(branches.features, MOST_FEATURES, "the feature")
        require_indices(votes.targets, targets, "the target")
        if not len(roots):
            raise ModelError("there is no tree.")
        self._tree_of = tree_of = _tree_of_each_leaf(roots, branches, leaf_count)
        self.roots, self.targets, self.aggregate = roots, targets, aggregate
        self._branches = _with_searches(branches, members)
        self._firsts, self._weights = _weight_table(votes, tree_of, len(roots), targets, aggregate)
        self._is_double = float64 in (branches.thresholds.dtype, votes.weights.dtype)
        self._features = int(branches.features.max(initial=0)) + 1
        self._layouts: dict[DType, _Layout] = {}

    def __call__(self, x: Tensor) -> Tensor:
        """It is float64 if the rows or the file's numbers are, and else float32."""
        dtype = float64 if self._is_double or x.dtype == float64 else float32
        if x.shape[1] < self._features:
            raise ShapeError(f"the trees read feature {self._features - 1}, but a row has only {int(x.shape[1])}.")
        if dtype not in self._layouts:
            self._layouts[dtype] = _layout(self._branches, len(self._weights), self._features, dtype)
        nodes, columns, signs = self._layouts[dtype]
        x = ops.astype(x[:, : self._features] if columns is None else ops.take(x, columns, axis=1), dtype)
        trees, weights = np.stack([self.roots, self._firsts], 1).astype(int32), self._weights.astype(dtype, copy=False)
        operands = [(x if signs is None else x * signs).value, *map(from_host, (nodes, trees, weights))]
        totals = wrap(tree_ensemble(*operands, targets=self.targets, aggregate=self.aggregate))
        return totals if self.aggregate == "sum" else ops.where(totals == IDENTITIES[self.aggregate], 0, totals)

    def is_always_positive(self) -> bool:
        """Whether each target has a tree all of whose leaves give it a positive weight."""
        is_reached, width = self._tree_of >= 0, self._weights.shape[1]
        is_positive = np.full((len(self.roots), width), is_reached.any())
        np.logical_and.at(is_positive, self._tree_of[is_reached], self._weights[is_reached] > 0)
        return len(np.unique((self._firsts[:, None] + np.arange(width))[is_positive])) == self.targets


def require_indices(indices: Array, count: int, what: str) -> None:
    if (wrong := indices[(indices < 0) | (indices >= count)]).size:
        raise ModelError(f"{what} {wrong[0]} is not among the {count:,} that there are.")


def _tree_of_each_leaf(roots: Array, branches: Branches, leaf_count: int) -> Array:
    """All are SHARED if two trees have a node in common. This is a topological sort, so it finds any cycle."""
    count, children = len(branches.modes), np.stack([branches.if_true, branches.if_false], 1)
    # A leaf's negative number indexes the end of these arrays.
    parents = np.bincount(children.ravel() % (count + leaf_count), minlength=count + leaf_count)
    tree_of = np.full(count + leaf_count, UNREACHED)
    np.maximum.at(tree_of, roots, np.arange(len(roots)))
    is_shared = len(np.unique(roots)) < len(roots)
    ready = np.flatnonzero(parents[:count] == 0)
    while ready.size:
        below, owners = children[ready].ravel(), tree_of[ready].repeat(2)
        earlier = tree_of[below]
        np.maximum.at(tree_of, below, owners)
        is_shared |= any(((tree != UNREACHED) & (tree != tree_of[below])).any() for tree in (earlier, owners))
        np.subtract.at(parents, below, 1)
        ready = np.unique(below[(below >= 0) & (parents[below] == 0)])
    if parents[:count].any():
        raise ModelError("a tree has a cycle: one of its nodes lies below itself.")
    return np.full(leaf_count, SHARED) if is_shared else tree_of[count:]


def _weight_table(votes: Votes, tree_of: Array, trees: int, targets: int, aggregate: str) -> tuple[Array, Array]:
    """Each tree's first target, and each leaf's weights from that on. A boosted tree serves just one target."""
    is_reached = tree_of[votes.leaves] != UNREACHED
    leaves, columns, weights = (array[is_reached] for array in votes)
    firsts, width = np.zeros(trees, int), targets
    if not (tree_of == SHARED).any():
        owners, firsts = tree_of[leaves], np.full(trees, targets)
        np.minimum.at(firsts, owners, columns)
        width = int((columns - firsts[owners]).max(initial=0)) + 1
        firsts = np.minimum(firsts, targets - width)
        columns = columns - firsts[owners]
    if len(tree_of) * width > MOST_WEIGHTS:
        raise ModelError(f"{len(tree_of):,} leaves of {width:,} targets make more than {MOST_WEIGHTS:,} weights.")
    table = np.full((len(tree_of), width), IDENTITIES[aggregate], weights.dtype)
    with np.errstate(all="ignore"):
        {"sum": np.add, "min": np.minimum, "max": np.maximum}[aggregate].at(table, (leaves, columns), weights)
    return firsts, table


def _with_searches(branches: Branches, members: Members) -> Branches:
    """With comparisons in place of each test of equality. The branches keep their indices, and new ones follow."""
    modes, features, thresholds, if_true, if_false, missing_is_true = branches
    tests = np.flatnonzero(modes >= Mode.BRANCH_EQ)
    if not tests.size:
        return branches
    is_unequal, singles = modes == Mode.BRANCH_NEQ, tests[modes[tests] != Mode.BRANCH_MEMBER]
    if_equal, if_unequal = np.where(is_unequal, if_false, if_true), np.where(is_unequal, if_true, if_false)
    # An empty set gets NaN, which equals nothing.
    empty = np.setdiff1d(tests, np.concatenate([singles, members.branches]))
    owners = np.concatenate([singles, members.branches, empty])
    values = np.concatenate([thresholds[singles], members.values, np.full(len(empty), np.nan, float32)])
    values = values[order := np.lexsort((values, owners))]
    low, high = (np.searchsorted(owners[order], tests, side) for side in ("left", "right"))
    count, places, owners, parts = len(modes), tests, tests, []
    while places.size:  # each branch at `places` searches values[low:high]
        middle, is_last = (low + high - 1) // 2, high - low == 1
        left = count + np.arange(len(places))
        right = count + len(places) + np.cumsum(~is_last) - 1
        count += len(places) + int(np.count_nonzero(~is_last))
        # A missing value always goes right, and is decided at the last value.
        passes = is_last & missing_is_true[owners] & ~is_unequal[owners]
        at_most = np.full(len(places), Mode.BRANCH_LEQ), features[owners], values[middle]
        parts.append((places, Branches(*at_most, left, np.where(is_last, if_unequal[owners], right), passes)))
        less = np.full(len(places), Mode.BRANCH_LT), features[owners], values[middle]
        equality = Branches(*less, if_unequal[owners], if_equal[owners], np.zeros(len(places), bool))
        parts.append((left[is_last], Branches(*(array[is_last] for array in equality))))
        halves = (left, right), (owners, owners), (low, middle + 1), (middle + 1, high)
        places, owners, low, high = (np.concatenate([first[~is_last], second[~is_last]]) for first, second in halves)
    grown = Branches(*(np.resize(array, count) for array in branches))
    for places, part in parts:
        for array, new in zip(grown, part):
            array[places] = new
    return grown


class _Layout(NamedTuple):
    nodes: Array
    columns: Array | None  # of the input, that the nodes' features are. None is the first ones, in order
    signs: Array | None  # to multiply those by


def _before(thresholds: Array) -> Array:
    """`x <= this` is `x < thresholds`. Nothing is less than -∞, and nothing is at most NaN."""
    with np.errstate(all="ignore"):
        return np.where(thresholds == -np.inf, np.nan, np.nextafter(thresholds, thresholds.dtype.type(-np.inf)))


def _layout(branches: Branches, leaf_count: int, feature_count: int, dtype: DType) -> _Layout:
    modes, features, thresholds, if_true, if_false, missing_is_true = branches
    thresholds = thresholds.astype(dtype)
    is_greater = (modes == Mode.BRANCH_GT) | (modes == Mode.BRANCH_GTE)
    limits = np.where((modes == Mode.BRANCH_LT) | (modes == Mode.BRANCH_GTE), _before(thresholds), thresholds)
    limits[is_greater & np.isnan(thresholds)] = np.inf
    is_negated = missing_is_true != is_greater
    limits = np.where(is_negated, np.where(np.isnan(limits), np.inf, _before(-limits)), limits)

    columns = signs = None
    used, renumbered = np.unique(2 * features + is_negated, return_inverse=True)
    if is_negated.any() or 0 < 4 * len(used) < feature_count:
        columns, signs, features = used // 2, (1 - 2 * (used % 2)).astype(dtype), renumbered

    nodes = np.zeros((leaf_count + len(modes), THRESHOLD + dtype.itemsize // 4), int32)
    leaves, inner = nodes[:leaf_count], nodes[leaf_count:]
    leaves[:, ABOVE] = leaves[:, AT_MOST] = np.arange(-leaf_count, 0)
    inner[:, FEATURE], inner[:, THRESHOLD:] = features, limits[:, None].view(int32)
    inner[:, AT_MOST] = np.where(missing_is_true, if_false, if_true)
    inner[:, ABOVE] = np.where(missing_is_true, if_true, if_false)
    return _Layout(nodes, columns, signs)
