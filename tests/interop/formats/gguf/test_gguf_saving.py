"""Saving as GGUF: what the gguf package reads from the file, and what comes back from it."""

import warnings

import gguf
import numpy as np
import pytest

import secant as sc
from secant.language.config import DecoderConfig
from secant.language.decoder import Decoder
from secant.language.tokenizer_files import read_tokenizer
from secant.language.weights import as_float32
from tests.interop.formats.gguf.building import FILES, assert_like_transformers, logits, stored, vocabulary, write
from tests.language import models
from tests.language.vocabularies import KINDS, TEXTS, tokenizer_files

REFUSED = {"llama-biases": "activation", "gpt2-scaled-by-layer": "scale of attention", "qwen3_moe": "mix of layers"}
WARNED = {"llama-yarn-tuned", "mistral", "smollm3", "qwen2", "phi3", "mixtral"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.gguf"


@pytest.mark.parametrize("name", sorted(models.CONFIGS.keys() - {*REFUSED, "llama-dynamic"}))
def test_each_family_comes_back_with_transformers_logits(name, path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sc.save(models.decoder(name), path)
    assert any("llama.cpp ignores" in str(warning.message) for warning in caught) == (name in WARNED)
    assert_like_transformers(sc.load(path), name)
    if name in FILES and "llama3" not in name:
        assert stored(path) == stored(write(path.with_name("theirs.gguf"), name))


@pytest.mark.parametrize("name", REFUSED)
def test_a_setting_that_gguf_has_no_place_for_is_refused_and_the_old_file_stays(name, path):
    before = write(path).read_bytes()
    with pytest.raises(sc.UnsupportedError, match=REFUSED[name]):
        sc.save(models.decoder(name), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("type", ["BF16", "Q4_0"])
@pytest.mark.parametrize("name", ["llama", "llama-llama3", "gpt2"])
def test_untouched_weights_and_the_metadata_keep_their_bytes(name, type, path):
    metadata = vocabulary("bytes") | {"general.license": "mit"}
    before = stored(write(path, name, type, metadata))
    sc.save(sc.nn.lora(sc.load(path)), path)
    after, fields = stored(path), gguf.GGUFReader(path).fields
    assert after.pop("position_embd.weight", ["F32"])[0] == "F32"
    assert after == {key: tensor for key, tensor in before.items() if key != "position_embd.weight"}
    assert {key: fields[key].contents() for key in metadata} == metadata


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize(("size", "type"), [(0.01, "F16"), (1e-5, "F32")])
def test_an_adapter_is_merged_into_enough_bits(name, size, type, path):
    before = stored(write(path, name, "Q4_0"))
    lm = sc.nn.lora(sc.load(path), "*.0.*.q_proj.weight" if name == "llama" else "*.0.*.c_attn.weight")
    (key,) = {key.rpartition(".")[0] for key in lm.parameters()}
    factor = lm.parameters()[f"{key}.lora_B"]
    factor[...] = size * models.random_weight("B", factor.shape) / 0.2
    sc.save(lm, path)
    changed = {key: own[0] for key, own in stored(path).items() if own != before[key] and key.startswith("blk")}
    assert list(changed.values()) == [type]
    base, tuned = (np.asarray(as_float32(lm.weights(merged)[key])) for merged in (False, True))
    saved = np.asarray(sc.load(path).weights()[key], np.float32)
    assert np.linalg.norm((saved.T if name == "gpt2" else saved) - tuned) <= 0.02 * np.linalg.norm(tuned - base)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tokenizer_goes_from_a_folder_to_gguf_and_back(kind, path):
    tokenizer = read_tokenizer(tokenizer_files(kind).get, "folder")
    weights = {key: sc.asarray(x) for key, x in models.arrays("llama").items()}
    weights["model.embed_tokens.weight"] = sc.asarray(models.random_weight("table", (340, 32)))
    config = DecoderConfig.from_dict(models.CONFIGS["llama"] | {"vocab_size": 340})
    sampling = {"do_sample": True, "temperature": 0.7, "top_k": 20, "eos_token_id": [tokenizer.eos_id, 0]}
    lm = Decoder(config, weights, tokenizer, sampling)
    sc.save(lm, path)
    sc.save(sc.load(path), path.parent / "folder")
    for other in (sc.load(path), sc.load(path.parent / "folder")):
        assert sampling.items() <= other.generation_config.items()
        assert np.array_equal(logits(other), logits(lm))
        for text in TEXTS:
            assert other.tokenizer.encode(text) == tokenizer.encode(text)
            assert other.tokenizer.chat(chat := [{"role": "user", "content": text}]) == tokenizer.chat(chat)
