"""An ensemble of decision trees. It is constant between its thresholds, so it has no derivative."""

import math
from collections.abc import Sequence

from secant.base.dtypes import float32, float64
from secant.base.errors import UnsupportedError
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients
from secant.core.value import ArrayType, Value
from secant.primitives.rules import common_dtype, reshape_to

# A node is a row of int32. The bits of its threshold come last, in one word or two.
FEATURE, ABOVE, AT_MOST, THRESHOLD = range(4)
IDENTITIES = {"sum": 0.0, "min": math.inf, "max": -math.inf}  # a target's result if no tree has a weight for it


def _ensemble_type(
    x: ArrayType, nodes: ArrayType, trees: ArrayType, weights: ArrayType, targets: int, aggregate: str
) -> ArrayType:
    return ArrayType((x.shape[0], targets), common_dtype([x, weights], frozenset({float32, float64})))


# x:       (rows, features)
# nodes:   the leaves and then the branches. A child's number counts from the first branch, so a leaf's is negative.
#          A row goes to AT_MOST if its feature is at most the threshold, and else, as for NaN, to ABOVE. Both children
#          of a leaf are the leaf itself.
# trees:   (trees, 2), the number of each one's root, and the first of the targets for which it has weights
# weights: (leaves, width), for that many neighbouring targets
# The trees are combined in order. Kernels do not check the numbers in `nodes` and `trees`, nor look for cycles.
tree_ensemble = Primitive("tree_ensemble", _ensemble_type)
gradients["tree_ensemble"] = lambda primals, tangents, **params: (tree_ensemble(*primals, **params), None)


@batchers.register("tree_ensemble")
def _batched(operands: Sequence[Value], is_batched: Sequence[bool], targets: int, aggregate: str) -> Value:
    if any(is_batched[1:]):
        raise UnsupportedError("vmap can map a tree ensemble over its inputs, but not over its trees.")
    x, *forest = operands
    rows = reshape_to(x, (x.shape[0] * x.shape[1], x.shape[2]))
    return reshape_to(tree_ensemble(rows, *forest, targets=targets, aggregate=aggregate), (*x.shape[:2], targets))
