"""Losses, gradients and LoRA on decoders."""

import numpy as np
import onnxruntime
import pytest

import secant as sc
from secant.language import loss as loss_module
from tests.language import models
from tests.language.models import DIFFERENTIATED, IDS, LABELS, MASK, decoder, expected

BATCH = {"input_ids": IDS, "attention_mask": MASK, "labels": LABELS}


def own_loss(lm, batch):
    return lm.loss(batch)


def loss_of_all_logits(lm, batch):
    logits = lm(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"])["logits"]
    return sc.nn.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:])


def with_trained_adapters(lm, *patterns, **options):
    sc.nn.lora(lm, *patterns, **{"rank": 2, "alpha": 3} | options)
    for name, weight in lm.parameters().items():
        weight[...] = models.random_weight(name, weight.shape)
    return lm


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(loss_module, "CHUNK_TOKENS", 9)


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_the_loss_and_every_gradient_match_transformers(name):
    lm = decoder(name)
    lm.gradient_checkpointing = name == "gemma2"
    loss, gradients = sc.jit(sc.value_and_grad(own_loss))(lm, BATCH)
    np.testing.assert_allclose(float(loss), expected(name, "loss"), rtol=1e-5)
    sketches = [models.sketch(key, gradients[key]) for key in sorted(gradients)]
    np.testing.assert_allclose(sketches, expected(name, "gradients"), rtol=1e-3, atol=2e-5)


def test_without_labels_every_token_but_padding_is_learnt():
    lm = decoder("llama")
    assert float(lm.loss(input_ids=IDS, attention_mask=MASK)) == pytest.approx(expected("llama", "loss"), rel=1e-5)
    assert float(lm(BATCH)["loss"]) == pytest.approx(expected("llama", "loss"), rel=1e-5)
    assert float(lm.loss(BATCH | {"labels": np.full_like(IDS, -100)})) == 0
    with pytest.raises(sc.OutOfRangeError, match="48"):
        lm.loss(BATCH | {"labels": np.full_like(IDS, 48)})


@pytest.mark.parametrize("transform", [sc.jit, lambda f: f], ids=["jit", "eager"])
def test_the_chunked_loss_reaches_adapters_on_a_tied_head(transform):
    lm = with_trained_adapters(decoder("llama"), "*embed_tokens", "*v_proj")
    found = transform(sc.grad(own_loss))(lm, BATCH)
    for name, wanted in sc.jit(sc.grad(loss_of_all_logits))(lm, BATCH).items():
        np.testing.assert_allclose(found[name], wanted, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("llama", {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}),
        ("gpt2", {"c_attn", "c_proj", "c_fc"}),
        ("mixtral", {"q_proj", "k_proj", "v_proj", "o_proj"}),
    ],
)
def test_lora_adapts_the_projections_by_default(name, layers):
    assert {key.split(".")[-3] for key in sc.nn.lora(decoder(name)).parameters()} == layers


@pytest.mark.parametrize("name", ["phi3", "gpt2"])
def test_an_adapter_acts_as_its_product_added_to_the_weight(name):
    lm, arrays = with_trained_adapters(decoder(name), "*"), models.arrays(name)
    state = {key: np.asarray(x) for key, x in lm.state_dict().items()}
    for key in [key for key, x in arrays.items() if x.ndim == 2]:
        change = 1.5 * state[f"{key}.lora_B"] @ state[f"{key}.lora_A"]
        arrays[key] = arrays[key] + (change.T if ".h." in key else change)
    wanted = decoder(name, lambda key, _: sc.asarray(arrays[key]))(IDS)["logits"]
    np.testing.assert_allclose(lm(IDS)["logits"], wanted, atol=2e-4)
    np.testing.assert_allclose(lm.to_float32()(IDS)["logits"], wanted, atol=2e-4)


@pytest.mark.parametrize("storage", ["bfloat16", "q8_0"])
def test_lora_learns_on_narrow_weights_and_leaves_them_alone(storage):
    lm = sc.nn.lora(decoder("llama", models.STORAGES[storage]), rank=8)
    before = {name: np.array(x) for name, x in lm.state_dict().items() if "lora" not in name}
    optimizer = sc.optim.Adam(lm, lr=0.01)
    history = sc.fit(lm, BATCH, optimizer=optimizer, epochs=60, progress=False)
    assert history["loss"][-1] < 0.05 * history["loss"][0]
    assert all(np.array_equal(lm.state_dict()[name], x) for name, x in before.items())


def test_an_adapter_is_merged_in_float32_whatever_the_weight_is():
    lm, name = with_trained_adapters(decoder("gpt2", models.STORAGES["bfloat16"])), "transformer.h.0.mlp.c_fc.weight"
    state = {key: np.asarray(x, np.float32) for key, x in lm.state_dict().items()}
    wanted = state[name] + 1.5 * (state[f"{name}.lora_B"] @ state[f"{name}.lora_A"]).T
    np.testing.assert_allclose(lm.weights()[name], wanted, atol=1e-6)
    assert np.array_equal(lm.weights(merged=False)[name], state[name])


@pytest.mark.parametrize("storage", models.STORAGES)
def test_an_onnx_file_keeps_what_the_adapters_of_narrow_weights_learnt(storage, tmp_path):
    lm = with_trained_adapters(decoder("llama", models.STORAGES[storage]), "*.0.*", "*embed_tokens")
    sc.save(lm, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input_ids": IDS})
    np.testing.assert_allclose(logits, lm.to_float32()(IDS)["logits"], atol=1e-4)


@pytest.mark.parametrize("dtype", [sc.bfloat16, sc.float16])
def test_weights_of_16_bits_train_and_are_saved_as_float32(dtype, tmp_path):
    def fresh():
        return decoder("llama", lambda _, x: sc.asarray(x).astype(dtype)).freeze("*.1.mlp.*")

    narrow, wide = fresh(), fresh().to_float32().freeze("*.1.mlp.*")
    before = narrow(IDS)["logits"]
    for lm in (wide, narrow):  # each step is far below what 16 bits resolve
        sc.fit(lm, BATCH, optimizer=sc.optim.SGD(lm, lr=1e-4), epochs=3, progress=False)
    sc.save(narrow, tmp_path / "tuned")
    (copy := fresh()).load_state_dict(narrow.state_dict())
    sc.training.save_checkpoint(tmp_path / "run", narrow)
    sc.training.load_checkpoint(tmp_path / "run", restored := fresh())
    for lm in (narrow, copy, restored, sc.load(tmp_path / "tuned")):
        for name, x in lm.state_dict().items():
            assert x.dtype == (dtype if ".1.mlp." in name else sc.float32)
            np.testing.assert_allclose(np.asarray(x, np.float32), wide.state_dict()[name], rtol=3e-7, atol=1e-8)
    np.testing.assert_allclose(narrow(IDS)["logits"] - before, wide(IDS)["logits"] - before, atol=2e-5)
    assert not np.allclose(narrow(IDS)["logits"], before, atol=2e-4)


def test_training_that_would_lose_updates_is_not_silent():
    lm = decoder("llama", models.STORAGES["bfloat16"])
    with pytest.warns(UserWarning, match="the model itself"):
        earlier = sc.optim.SGD(lm.parameters(), lr=0.1)
    sc.optim.SGD(lm, lr=0.1)
    with pytest.raises(sc.ArgumentError, match="no gradient for any weight"):
        earlier.step(lm.parameters())
    with pytest.warns(UserWarning, match="only its norms"):
        sc.optim.SGD(decoder("llama", models.STORAGES["q8_0"]), lr=0.1)


def test_a_run_resumes_from_its_checkpoint(tmp_path):
    def trained(folder, *stages):
        for epochs in stages:
            sc.random.seed(0)
            lm = sc.nn.lora(decoder("llama", models.STORAGES["q8_0"]), "*.0.*.q_proj")
            sc.fit(lm, IDS, optimizer=sc.optim.Adam(lm), epochs=epochs, checkpoint=tmp_path / folder, progress=False)
        return lm.parameters()

    resumed = trained("a", 2, 4)
    assert all(np.array_equal(x, resumed[name]) for name, x in trained("b", 4).items())


def test_the_loss_of_any_batch_shape_is_that_of_all_its_logits():
    lm = decoder("llama")
    for batch, tokens in [(3, 20), (2, 14), (2, 9), (2, 5), (2, 2), (1, 19), (1, 2)]:
        ids = IDS[:batch, :tokens]
        logits = np.asarray(lm(ids)["logits"], np.float64)[:, :-1]
        wanted = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, ids[:, 1:, None], -1)[..., 0]
        assert float(lm.loss(ids)) == pytest.approx(wanted.mean(), rel=1e-5)
    assert float(lm.loss(IDS[:1, :1])) == 0
