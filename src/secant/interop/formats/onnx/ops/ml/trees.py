"""Ensembles of decision trees. The older ops name each node by two ids, and TreeEnsemble by its index."""

from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base.dtypes import float32
from secant.base.errors import ModelError
from secant.interop.formats.onnx.ops.ml.common import (
    NO_FLOATS,
    NO_INTS,
    Array,
    Texts,
    Transform,
    as_rows,
    both_classes,
    ml_op,
    one_of,
    transformed,
)
from secant.interop.formats.onnx.ops.ml.forest import Branches, Forest, Members, Mode, Votes, require_indices
from secant.interop.runtime.lookup import picked
from secant.tensor import Tensor

LEAF = -1
MODES = {mode.name: mode for mode in Mode if mode is not Mode.BRANCH_MEMBER} | {"LEAF": LEAF}
AGGREGATES = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}  # in the order of TreeEnsemble's numbers
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # likewise
MOST_TARGETS = 2**24


def _require_alike(what: str, *lists: Any) -> None:
    if len(lengths := {len(items) for items in lists}) > 1 or any(np.ndim(items) != 1 for items in lists):
        raise ModelError(f"the lists of {what} must be equally long, but have {sorted(lengths)} elements.")


def _target_count(count: int) -> int:
    if not 0 < count <= MOST_TARGETS:
        raise ModelError(f"there must be from 1 to {MOST_TARGETS:,} targets, not {count:,}.")
    return count


def _either(floats: Array, tensor: Array) -> Array:
    return tensor.ravel() if tensor.size else floats


def _flags(given: Array, count: int) -> Array:
    return given != 0 if given.size else np.zeros(count, bool)


class _NodesById:
    """The nodes of the older ops. A tree's root is the first of its nodes in the lists."""

    def __init__(
        self,
        trees: Array,
        ids: Array,
        modes: Texts,
        features: Array,
        thresholds: Array,
        true_ids: Array,
        false_ids: Array,
        missing_tracks_true: Array,
    ) -> None:
        if unknown := set(modes) - MODES.keys():
            raise ModelError(f"the mode {unknown.pop()!r} is none of {', '.join(MODES)}.")
        kinds, missing = np.fromiter(map(MODES.get, modes), np.int8), _flags(missing_tracks_true, len(ids))
        _require_alike("nodes", trees, ids, kinds, features, thresholds, true_ids, false_ids, missing)
        if not len(ids):
            raise ModelError("there is no tree.")
        self._order = np.argsort(keys := self._keys(trees, ids), kind="stable")
        self._sorted = keys[self._order]
        if (twice := self._order[1:][np.diff(self._sorted) == 0]).size:
            raise ModelError(f"tree {trees[twice[0]]} has the node {ids[twice[0]]} twice.")
        is_branch = kinds != LEAF
        self.leaf_count = len(ids) - np.count_nonzero(is_branch)
        self._numbers = np.where(is_branch, np.cumsum(is_branch), np.cumsum(~is_branch) - self.leaf_count) - 1
        self.roots = self._numbers[np.sort(np.unique(trees, return_index=True)[1])]
        children = (self.find(trees[is_branch], own[is_branch]) for own in (true_ids, false_ids))
        self.branches = Branches._make(
            [kinds[is_branch], features[is_branch], thresholds[is_branch], *children, missing[is_branch]]
        )

    def _keys(self, trees: Array, ids: Array) -> Array:
        require_indices(trees, 2**31, "the tree")
        require_indices(ids, 2**32, "the node")
        return trees << 32 | ids

    def find(self, trees: Array, ids: Array) -> Array:
        keys = self._keys(trees, ids)
        places = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        if (absent := np.flatnonzero(self._sorted[places] != keys)).size:
            raise ModelError(f"tree {trees[absent[0]]} has no node {ids[absent[0]]}.")
        return self._numbers[self._order[places]]

    def votes(self, trees: Array, ids: Array, targets: Array, weights: Array) -> Votes:
        """Old converters gave weights to branches too, which count for nothing."""
        _require_alike("weights", trees, ids, targets, weights)
        is_leaf = (found := self.find(trees, ids)) < 0
        return Votes(found[is_leaf], targets[is_leaf], weights[is_leaf])

    def forest(self, votes: Votes, targets: int, aggregate: str) -> Forest:
        return Forest(self.roots, self.branches, int(self.leaf_count), votes, _target_count(targets), aggregate)


def _aggregated(forest: Forest, x: Tensor, function: str, base: Array = NO_FLOATS) -> Tensor:
    totals = forest(as_rows(x))
    totals = totals / len(forest.roots) if function == "AVERAGE" else totals
    return totals + ops.asarray(base, dtype=totals.dtype) if base.size else totals


@ml_op("TreeEnsembleRegressor")
class TreeEnsembleRegressor:
    def __init__(
        self,
        *,
        aggregate_function: Literal["AVERAGE", "SUM", "MIN", "MAX"] = "SUM",
        base_values: Array = NO_FLOATS,
        base_values_as_tensor: Array = NO_FLOATS,
        n_targets: int = 1,
        nodes_falsenodeids: Array,
        nodes_featureids: Array,
        nodes_hitrates: Array = NO_FLOATS,
        nodes_hitrates_as_tensor: Array = NO_FLOATS,
        nodes_missing_value_tracks_true: Array = NO_INTS,
        nodes_modes: Texts,
        nodes_nodeids: Array,
        nodes_treeids: Array,
        nodes_truenodeids: Array,
        nodes_values: Array = NO_FLOATS,
        nodes_values_as_tensor: Array = NO_FLOATS,
        post_transform: Transform = "NONE",
        target_ids: Array,
        target_nodeids: Array,
        target_treeids: Array,
        target_weights: Array = NO_FLOATS,
        target_weights_as_tensor: Array = NO_FLOATS,
    ) -> None:
        tests = nodes_modes, nodes_featureids, _either(nodes_values, nodes_values_as_tensor)
        children = nodes_truenodeids, nodes_falsenodeids, nodes_missing_value_tracks_true
        nodes = _NodesById(nodes_treeids, nodes_nodeids, *tests, *children)
        weights = _either(target_weights, target_weights_as_tensor)
        votes = nodes.votes(target_treeids, target_nodeids, target_ids, weights)
        self.forest = nodes.forest(votes, n_targets, AGGREGATES[aggregate_function])
        self.base = _either(base_values, base_values_as_tensor)
        self.aggregate, self.transform = aggregate_function, post_transform
        if self.base.size not in (0, n_targets):
            raise ModelError(f"there are {self.base.size} base values for {n_targets} targets.")

    def __call__(self, x: Tensor) -> Tensor:
        return ops.astype(transformed(_aggregated(self.forest, x, self.aggregate, self.base), self.transform), float32)


@ml_op("TreeEnsembleClassifier", outputs=2)
class TreeEnsembleClassifier:
    def __init__(
        self,
        *,
        base_values: Array = NO_FLOATS,
        base_values_as_tensor: Array = NO_FLOATS,
        class_ids: Array,
        class_nodeids: Array,
        class_treeids: Array,
        class_weights: Array = NO_FLOATS,
        class_weights_as_tensor: Array = NO_FLOATS,
        classlabels_int64s: Array = NO_INTS,
        classlabels_strings: Texts = (),
        nodes_falsenodeids: Array,
        nodes_featureids: Array,
        nodes_hitrates: Array = NO_FLOATS,
        nodes_hitrates_as_tensor: Array = NO_FLOATS,
        nodes_missing_value_tracks_true: Array = NO_INTS,
        nodes_modes: Texts,
        nodes_nodeids: Array,
        nodes_treeids: Array,
        nodes_truenodeids: Array,
        nodes_values: Array = NO_FLOATS,
        nodes_values_as_tensor: Array = NO_FLOATS,
        post_transform: Transform = "NONE",
    ) -> None:
        tests = nodes_modes, nodes_featureids, _either(nodes_values, nodes_values_as_tensor)
        children = nodes_truenodeids, nodes_falsenodeids, nodes_missing_value_tracks_true
        nodes = _NodesById(nodes_treeids, nodes_nodeids, *tests, *children)
        votes = nodes.votes(class_treeids, class_nodeids, class_ids, _either(class_weights, class_weights_as_tensor))
        self.labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
        self.base, self.transform = _either(base_values, base_values_as_tensor), post_transform
        classes = len(self.labels)
        if self.base.size not in (0, classes, 1 if classes == 2 else 0):
            raise ModelError(f"there are {self.base.size} base values for {classes} classes.")
        # With two classes, converters write only the second one's score, but under the id of the first.
        self.has_one_score = classes == 2 and len(np.unique(votes.targets)) == 1
        self.is_probability = bool((votes.weights >= 0).all())
        is_column = self.has_one_score and votes.targets[0] == 0
        self.base = self.base[:1] if is_column else self.base
        self.forest = nodes.forest(votes, 1 if is_column else classes, "sum")
        # A class for which a row reaches no weight is never its label, even if every other score is negative.
        self.voted = None
        if classes > 2 and not self.base.size and not self.is_probability:
            voted = nodes.forest(votes._replace(weights=np.ones_like(votes.weights)), classes, "sum")
            self.voted = None if voted.is_always_positive() else voted

    def __call__(self, x: Tensor) -> list[Any]:
        scores = _aggregated(self.forest, x, "SUM", self.base)
        if self.has_one_score:
            winners = scores[:, -1] > (0.5 if self.is_probability else 0)
        else:
            winners = ops.argmax(
                ops.where(self.voted(as_rows(x)) > 0, scores, -np.inf) if self.voted else scores, axis=1
            )
        if self.forest.targets < len(self.labels):
            scores = both_classes(scores, self.transform, self.is_probability)
        else:
            scores = transformed(scores, self.transform)
        return [picked(self.labels, winners), ops.astype(scores, float32)]


@ml_op("TreeEnsemble", since=5)
class TreeEnsemble:
    def __init__(
        self,
        *,
        aggregate_function: Literal[0, 1, 2, 3] = 1,
        leaf_targetids: Array,
        leaf_weights: Array,
        membership_values: Array = NO_FLOATS,
        n_targets: int = 1,
        nodes_falseleafs: Array,
        nodes_falsenodeids: Array,
        nodes_featureids: Array,
        nodes_hitrates: Array = NO_FLOATS,
        nodes_missing_value_tracks_true: Array = NO_INTS,
        nodes_modes: Array,
        nodes_splits: Array,
        nodes_trueleafs: Array,
        nodes_truenodeids: Array,
        post_transform: Literal[0, 1, 2, 3, 4] = 0,
        tree_roots: Array,
    ) -> None:
        count, leaves = len(nodes_modes), len(leaf_weights)
        sides = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
        missing = _flags(nodes_missing_value_tracks_true, count)
        _require_alike("nodes", nodes_modes, nodes_featureids, nodes_splits, *sides[0], *sides[1], missing)
        _require_alike("leaves", leaf_targetids, leaf_weights)
        require_indices(tree_roots, count, "the root")
        for ids, is_leaf in sides:
            require_indices(ids[is_leaf != 0], leaves, "the leaf")
            require_indices(ids[is_leaf == 0], count, "the node")
        children = (np.where(is_leaf, ids - leaves, ids) for ids, is_leaf in sides)
        branches = Branches._make([nodes_modes, nodes_featureids, nodes_splits, *children, missing])
        votes = Votes(np.arange(-leaves, 0), leaf_targetids, leaf_weights)
        self.aggregate, self.transform = list(AGGREGATES)[aggregate_function], TRANSFORMS[post_transform]
        members, aggregate = _members(nodes_modes, membership_values.ravel()), AGGREGATES[self.aggregate]
        self.forest = Forest(tree_roots, branches, leaves, votes, _target_count(n_targets), aggregate, members)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.astype(transformed(_aggregated(self.forest, x, self.aggregate), self.transform), x.dtype)


def _members(modes: Array, values: Array) -> Members:
    """The file lists each set in turn, with a NaN after it."""
    branches, is_end = np.flatnonzero(modes == Mode.BRANCH_MEMBER), np.isnan(values)
    if (sets := np.count_nonzero(is_end) + np.count_nonzero(~is_end[-1:])) != len(branches):
        raise ModelError(f"membership_values has {sets} sets, but {len(branches)} nodes need one.")
    return Members(branches[np.cumsum(is_end)[~is_end]], values[~is_end])
