"""Non-maximum suppression of many boxes, against the definition."""

import numpy as np
import pytest

import secant as sc


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("count", "most", "threshold"), [(700, 700, 0.05), (700, 70, 0.6), (130, 130, 0.3)])
def test_boxes_are_chosen_greedily_and_ties_in_order(count, most, threshold, device):
    generator = np.random.default_rng(count)
    corners = generator.integers(0, 40, (count, 2))
    boxes = np.concatenate([corners, corners + generator.integers(4, 17, (count, 2))], axis=1).astype(np.float64)
    scores, chosen = generator.integers(0, 50, count).astype(np.float64), []
    for index in sorted(range(count), key=lambda index: -scores[index]):
        if scores[index] > 1 and all(overlap(boxes[index], boxes[other]) < threshold for other in chosen):
            chosen.append(index)
    found = sc.image.non_max_suppression(sc.asarray(boxes, device=device), scores, most, threshold, 1)
    assert found.tolist() == chosen[:most]


def test_odd_boxes_and_scores_give_the_same_on_both_back_ends():
    generator = np.random.default_rng(0)
    odd = np.float32([0, -0.0, 1, 2, 3, 5, -1, -2, 0.5, np.inf, -np.inf, np.nan])
    boxes, scores = generator.choice(odd, (40, 30, 4)), generator.choice(odd, (40, 30))
    suppress = sc.jit(lambda boxes, scores: sc.image.non_max_suppression_padded(boxes, scores, 33, 0.3))
    for ours, theirs in zip(*(suppress(sc.asarray(boxes, device=name), scores) for name in ("cpu", "reference"))):
        np.testing.assert_array_equal(ours, theirs)
