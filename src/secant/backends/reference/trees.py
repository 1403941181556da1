"""Decision trees, with all rows going down one tree together."""

import numpy as np

from secant.core.registry import kernels
from secant.primitives.trees import ABOVE, AT_MOST, FEATURE, IDENTITIES, THRESHOLD

Array = np.ndarray

AGGREGATES = {"sum": np.add, "min": np.minimum, "max": np.maximum}


@kernels.register(("reference", "tree_ensemble"))
def tree_ensemble(x: Array, nodes: Array, trees: Array, weights: Array, targets: int, aggregate: str) -> Array:
    (leaves, width), rows = weights.shape, np.arange(len(x))
    thresholds = nodes[:, THRESHOLD:].copy().view(x.dtype)[:, 0]
    result = np.full((len(x), targets), IDENTITIES[aggregate], x.dtype)
    for root, first in trees:
        at = np.full(len(x), leaves + root)
        while (at >= leaves).any():
            is_at_most = x[rows, nodes[at, FEATURE]] <= thresholds[at]
            at = leaves + np.where(is_at_most, nodes[at, AT_MOST], nodes[at, ABOVE])
        own = result[:, first : first + width]
        own[...] = AGGREGATES[aggregate](own, weights[at])
    return result
