"""Saving folders and adapters. benchmarks/agree_with_transformers.py has transformers and PEFT open them."""

import itertools
import json
import os

import gguf
import numpy as np
import pytest
import safetensors.numpy

import secant as sc
from secant.interop.formats.huggingface import folders
from tests.interop.formats.huggingface.folders import assert_holds, contents, files_of, stored_arrays, write
from tests.language import models
from tests.language.test_fine_tuning import with_trained_adapters

QUERY = "model.layers.0.self_attn.q_proj"


def saved(folder):
    return json.loads((folder / "config.json").read_text()), safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral", "qwen3_moe"])
def test_an_untouched_model_is_saved_as_it_was(tmp_path, name):
    arrays = {key: x.astype(sc.bfloat16) for key, x in stored_arrays(name).items()}
    files = files_of(name, arrays)
    sc.save(sc.load(write(tmp_path / "source", files)), tmp_path / "copy")
    config, found = saved(tmp_path / "copy")
    assert config.items() >= (models.CONFIGS[name] | {"dtype": "bfloat16"}).items()
    assert found.keys() == arrays.keys() and all(found[key].tobytes() == x.tobytes() for key, x in arrays.items())
    assert all(contents(tmp_path / "copy")[key] == files[key] for key in ("tokenizer.json", "tokenizer_config.json"))


@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_quantized_weights_are_saved_as_the_numbers_that_they_stand_for(tmp_path, name):
    def is_flipped(key, array):
        return ".h." in key and array.ndim == 2

    def exact(key, array):
        rows, kind = array.T if is_flipped(key, array) else array, gguf.GGMLQuantizationType.Q8_0
        rows = gguf.dequantize(gguf.quantize(rows, kind), kind) if array.ndim > 1 else rows
        return rows.T if is_flipped(key, array) else rows

    sc.save(
        models.decoder(name, lambda key, x: models.STORAGES["q8_0"](key, x.T if is_flipped(key, x) else x)), tmp_path
    )
    assert_holds(sc.load(tmp_path), {key: exact(key, x) for key, x in models.arrays(name).items()})


def test_a_tuned_weight_is_saved_in_float32_and_the_config_says_so(tmp_path):
    lm = with_trained_adapters(models.decoder("llama", models.STORAGES["bfloat16"]), QUERY)
    sc.save(lm, tmp_path)
    (config, found), state = saved(tmp_path), {key: np.asarray(x, np.float32) for key, x in lm.state_dict().items()}
    change = 1.5 * state[f"{QUERY}.weight.lora_B"] @ state[f"{QUERY}.weight.lora_A"]
    np.testing.assert_allclose(found[f"{QUERY}.weight"], state[f"{QUERY}.weight"] + change, atol=1e-6)
    assert config["dtype"] == "float32" and found["model.embed_tokens.weight"].dtype == sc.bfloat16


def test_a_model_replaces_its_like_and_nothing_else(tmp_path):
    write(tmp_path, files_of("gpt2", shards=3) | {"notes.txt": b"mine", "chat_template.jinja": b"old"})
    sc.save(sc.load(write(tmp_path / "new", files_of())), tmp_path)
    assert_holds(sc.load(tmp_path), models.arrays("llama"))
    assert {path.name for path in tmp_path.iterdir()} == {*files_of(), "generation_config.json", "notes.txt", "new"}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "adapter_config.json"])
def test_unrelated_files_are_not_overwritten(tmp_path, name):
    with pytest.raises(sc.WriteError, match=name):
        sc.save(models.decoder("llama"), write(tmp_path, {name: b'{"port": 80}'}))
    assert contents(tmp_path) == {name: b'{"port": 80}'}


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_leaves_everything_as_it_was(tmp_path, monkeypatch, failure):
    def fail(path, tensors):
        path.write_bytes(b"half")
        raise failure

    before = contents(write(tmp_path / "old", files_of("gpt2")))
    monkeypatch.setattr(folders, "write_tensors", fail)
    for name in ("old", "new"):
        with pytest.raises((sc.WriteError, KeyboardInterrupt)):
            sc.save(models.decoder("llama"), tmp_path / name)
    assert contents(tmp_path / "old") == before and not (tmp_path / "new").exists()


def test_no_moment_of_a_save_leaves_a_mixture_that_loads(tmp_path, monkeypatch):
    """Both models have the same shapes, so the old config would take the new weights."""
    folder = write(tmp_path / "old", files_of(shards=2, rope_theta=9.0) | {"chat_template.jinja": b"old"})
    new, before, replace = sc.load(write(tmp_path / "new", files_of())), contents(folder), os.replace

    def interrupted(source, target):
        replace(source, target)
        if next(renames) == last:
            seen.append({name: x for name, x in contents(folder).items() if name[0] != "."})  # what a kill would leave
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    seen = []
    for last in itertools.count():  # noqa: B007
        renames = itertools.count()
        try:
            sc.save(new, folder)
            break
        except KeyboardInterrupt:
            assert contents(folder) == before
    assert len(seen) > 5 and seen[-1] == contents(folder) and not any("config.json" in x for x in seen[:-1])

    renames, last = itertools.count(), None
    sc.save(new, folder)
    assert next(renames) == 1  # only the weights can have changed


def test_an_old_onnx_export_that_would_be_opened_instead_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match=r"also holds model\.onnx"):
        sc.save(models.decoder("llama"), write(tmp_path, {"model.onnx": b"old"}))


@pytest.fixture
def tuned(tmp_path):
    lm = with_trained_adapters(sc.load(write(tmp_path / "base", files_of())), "*v_proj", "*embed_tokens")
    with_trained_adapters(lm, QUERY, rank=4, alpha=5)
    sc.save(lm, tmp_path / "adapter", adapters_only=True)
    return lm


def test_an_adapter_has_pefts_names_and_shapes(tuned, tmp_path):
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["base_model_name_or_path"]) == (2, 3, str(tmp_path / "base"))
    assert (config["rank_pattern"], config["alpha_pattern"]) == ({QUERY: 4}, {QUERY: 5})
    arrays = safetensors.numpy.load_file(tmp_path / "adapter/adapter_model.safetensors")
    shapes = {name.removeprefix("base_model.model."): x.shape for name, x in arrays.items()}
    wanted = {
        f"{QUERY}.lora_A.weight": (4, 32),
        f"{QUERY}.lora_B.weight": (64, 4),
        "model.embed_tokens.lora_embedding_A": (2, 48),
        "lm_head.lora_A.weight": (2, 32),
    }
    assert shapes.items() >= wanted.items()


def test_an_adapter_loads_onto_its_base_and_trains_on(tuned, tmp_path):
    for lm in (sc.load(tmp_path / "adapter"), sc.load(tmp_path / "base", adapter=tmp_path / "adapter")):
        assert lm.parameters().keys() == tuned.parameters().keys()
        assert all(np.array_equal(x, lm.weights()[name]) for name, x in tuned.weights().items())


def test_an_adapter_on_only_a_tied_head_leaves_the_embeddings_alone(tuned, tmp_path):
    path = tmp_path / "adapter/adapter_model.safetensors"
    safetensors.numpy.save_file({k: x for k, x in safetensors.numpy.load_file(path).items() if "lm_head" in k}, path)
    found, name = sc.load(tmp_path / "adapter").weights(), "model.embed_tokens.weight"
    assert np.array_equal(found[name], models.arrays("llama")[name])
    assert np.array_equal(found["lm_head.weight"], tuned.weights()[name])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"alpha_pattern": {"(a+)+": 2}}, "alpha_pattern"),
        ({"base_model_name_or_path": None}, "adapter=folder"),
        ({"base_model_name_or_path": "/no such folder"}, "no such folder.*adapter=folder"),
    ],
)
def test_an_adapter_that_would_be_misread_is_refused(tuned, tmp_path, settings, message):
    path = tmp_path / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(sc.SecantError, match=message):
        sc.load(tmp_path / "adapter")


def test_an_adapter_is_saved_and_added_only_where_it_belongs(tuned, tmp_path):
    with pytest.raises(sc.ModelError, match="another base model"):
        sc.load(write(tmp_path / "other", files_of("mistral")), adapter=tmp_path / "adapter")
    with pytest.raises(sc.WriteError, match="whole model"):
        sc.save(tuned, tmp_path / "base", adapters_only=True)
    with pytest.raises(sc.ArgumentError, match="no adapters"):
        sc.save(models.decoder("llama"), tmp_path / "none", adapters_only=True)
    with pytest.raises(sc.ArgumentError, match=r"model\.norm\.weight.*train too"):
        sc.save(tuned.unfreeze("model.norm.weight"), tmp_path / "adapter", adapters_only=True)
    with pytest.raises(sc.ArgumentError, match="adapters_only applies only"):
        sc.save(tuned, tmp_path / "model.onnx", adapters_only=True)
