"""Draws against the probabilities of transformers' logits processors."""

import json
import random

import numpy as np
import pytest

from secant.generation import sampling
from secant.generation.settings import Settings
from tests.generation import cases

DRAWS = 3000


def shares(logits, settings):
    source = random.Random(0)
    with np.errstate(all="ignore"):
        tokens = [sampling.draw(logits.copy(), logits.max(), Settings(**settings), source) for _ in range(DRAWS)]
    return np.bincount(tokens, minlength=len(logits)) / DRAWS


@pytest.mark.parametrize("spacing", [1, 211])
@pytest.mark.parametrize("number", range(len(cases.SAMPLING)))
def test_draws_have_the_distribution_of_transformers(number, spacing):
    expected = np.array(json.loads(cases.EXPECTED.read_text())["probabilities"][number])
    logits = np.full(len(expected) * spacing, -np.inf, np.float32)
    logits[::spacing] = cases.LOGITS
    found = shares(logits, cases.SAMPLING[number])
    assert found[::spacing].sum() == pytest.approx(1)
    assert np.all(np.abs(found[::spacing] - expected) <= 4 * np.sqrt(expected * (1 - expected) / DRAWS))


@pytest.mark.parametrize("k", [1, 40, 300, 9000])
def test_top_k_keeps_what_a_sort_would_and_all_ties(k):
    logits = np.random.default_rng(k).standard_normal(10_007).astype(np.float32).round(2)
    logits[-1] = 9  # past the last whole group
    assert sampling.top_k(logits, k).tolist() == np.flatnonzero(logits >= np.sort(logits)[-k]).tolist()


def test_top_p_cuts_through_equal_logits():
    assert np.count_nonzero(shares(np.zeros(10, np.float32), {"temperature": 1, "top_p": 0.35})) == 4


def test_extreme_temperatures_are_greedy_and_uniform():
    logits = np.array([1, -np.inf, 3, 2], np.float32)
    assert shares(logits, {"temperature": 1e-300}).tolist() == [0, 0, 1, 0]
    np.testing.assert_allclose(shares(logits, {"temperature": 1e300}), [1 / 3, 0, 1 / 3, 1 / 3], atol=0.04)
