"""The decoder of each family beside transformers, whose results make_expected.py has stored."""

import copy
import pickle
import re

import numpy as np
import onnxruntime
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


def assert_is_right(logits, name):
    assert_close(np.asarray(logits)[0, KEPT], expected(name, "padded")[0])


def test_it_runs_on_every_device(device):
    name = "qwen3_moe"  # which has a dense layer too
    logits = decoder(name).to_device(device)({"input_ids": IDS, "attention_mask": MASK})["logits"]
    assert logits.device == device
    assert_is_right(logits, name)


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_it_maps_over_batches(name):
    lm = decoder(name)
    assert_is_right(sc.vmap(lambda ids: lm(ids)["logits"])(IDS[:, None])[:, 0], name)
    losses = sc.vmap(lm.loss)(IDS[:, None])
    assert float(losses.mean()) == pytest.approx(float(lm.loss(IDS)), rel=1e-5)


@pytest.mark.parametrize("name", ["gemma2", "phi3-longrope", "gpt2", "qwen3_moe"])
def test_it_exports_to_onnx(name, tmp_path):
    spec = sc.Spec(("batch", "tokens"), sc.int64)
    sc.save(decoder(name), tmp_path / "model.onnx", inputs={"input_ids": spec, "attention_mask": spec})
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_is_right(session.run(["logits"], {"input_ids": IDS, "attention_mask": MASK})[0], name)
    (logits,) = session.run(["logits"], {"input_ids": IDS[:1, :SHORT], "attention_mask": MASK[:1, :SHORT]})
    assert_close(logits[:, -1], expected(name, "short"))


@pytest.mark.parametrize("name", ["gemma3", "mixtral"])
def test_16_bit_weights_give_what_their_float32_copies_do(name):
    lm = decoder(name, models.STORAGES["bfloat16"])
    assert_close(lm(IDS)["logits"], lm.to_float32()(IDS)["logits"])


def test_position_ids_undo_left_padding():
    lm, positions = decoder("gpt2"), np.maximum(np.arange(20) - 5, 0)[None]
    padded = lm(input_ids=IDS[[1, 1]], attention_mask=MASK[[1, 1]], position_ids=positions)["logits"]
    assert_close(padded[1, 5:], lm(IDS[1:2, 5:])["logits"][0])


def test_a_copy_has_its_own_weights():
    lm = decoder("llama")
    lm(IDS)
    for duplicate in (copy.deepcopy(lm), pickle.loads(pickle.dumps(lm))):
        assert_is_right(duplicate(IDS)["logits"], "llama")
        duplicate.model.norm.weight[...] = 0
        assert not np.asarray(duplicate(IDS)["logits"]).any()
    assert_is_right(lm(IDS)["logits"], "llama")


def test_the_summary_shows_each_layer_under_its_own_name():
    summary = decoder("gpt2").summary({"input_ids": IDS})
    assert re.search(r"transformer\.h\.1\.mlp\.c_fc +Projection +\(3, 20, 128\) +4,224", summary)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": IDS[0]}, r"\(batch, tokens\)"),
        ({"input_ids": IDS[:, :0]}, "a token or more"),
        ({"input_ids": IDS * 1.0}, "integers"),
        ({"input_ids": IDS + 48}, "out of range"),
        ({"input_ids": np.tile(IDS, 2)}, "40 tokens.*24 positions"),
        ({"input_ids": IDS, "attention_mask": MASK[:2]}, r"attention_mask.*\(3, 20\)"),
        ({"ids": IDS}, "takes input_ids"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(sc.SecantError, match=message):
        decoder("gpt2")(inputs)
