"""The decoder of each family beside transformers, whose results make_expected.py has stored."""

import numpy as np
import pytest

import secant as sc
from tests.language import models
from tests.language.models import CONFIGS, IDS, KEPT, MASK, SHORT, decoder, expected


def assert_close(found, wanted, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_match_transformers(name):
    lm, is_live = decoder(name), MASK[:, KEPT] == 1
    logits = np.asarray(lm({"input_ids": IDS, "attention_mask": MASK})["logits"])
    assert_close(logits[:, KEPT][is_live], expected(name, "padded")[is_live])
    logits = lm({"input_ids": IDS[:, :SHORT], "attention_mask": np.ones((3, SHORT), int)})["logits"]
    assert_close(logits[:1, -1], expected(name, "short"))


@pytest.mark.parametrize("name", ["llama", "gemma3", "phi3-longrope", "gpt2", "qwen3_moe"])
def test_steps_over_a_cache_give_the_logits_of_the_whole_sequence(name):
    lm = decoder(name)
    step, cache = sc.jit(lm.step), lm.new_cache(2, 24)
    rows, lengths, starts = IDS[[0, 2]], np.array([20, 14]), np.zeros(2, int)
    for counts in np.array([[9, 3], [10, 10], [1, 1]]):
        ids = np.stack([np.resize(row[start:], counts.max()) for row, start in zip(rows, starts)])
        logits = step(ids, starts, counts, cache, lengths)
        starts = starts + counts
    assert_close(logits, expected(name, "padded")[[0, 2], [2, 1]])


@pytest.mark.parametrize("name", ["llama", "gemma2", "phi3", "gpt2", "mixtral"])
def test_weights_keep_transformers_names(name):
    assert decoder(name).state_dict().keys() == models.arrays(name).keys()
