"""Opening transformers folders, whole and damaged, here and on a Hub of the tests' own."""

import json
import random

import numpy as np
import pytest

import secant as sc
from secant.language.decoder import Decoder
from tests.interop.formats.huggingface.folders import assert_holds, files_of, stored_arrays, write
from tests.interop.io.test_hub import adder, go_offline, hub  # noqa: F401
from tests.language import models

INDEX, SHARD = "model.safetensors.index.json", "model-00002-of-00003.safetensors"
EMBEDDING = "model.embed_tokens.weight"


@pytest.mark.parametrize(("name", "shards"), [("llama", 1), ("gpt2", 1), ("mixtral", 3), ("qwen3_moe", 2)])
@pytest.mark.parametrize("dtype", [sc.float32, sc.bfloat16, sc.float16])
def test_weights_keep_their_names_and_dtype(tmp_path, name, shards, dtype):
    arrays = {key: x.astype(dtype) for key, x in stored_arrays(name).items()}
    lm = sc.load(write(tmp_path, files_of(name, arrays, shards)))
    assert_holds(lm, {key: x.astype(dtype) for key, x in models.arrays(name).items()})


@pytest.mark.parametrize("member", ["config.json", INDEX, SHARD])
def test_any_of_its_main_files_stands_for_the_folder(tmp_path, member):
    lm = sc.load(write(tmp_path, files_of(shards=3) | {"generation_config.json": b'{"eos_token_id": [2, 5]}'}) / member)
    assert_holds(lm, models.arrays("llama"))
    assert lm.generation_config == {"bos_token_id": 1, "eos_token_id": [2, 5], "pad_token_id": 0}
    assert lm.tokenizer.decode(lm.tokenizer.encode("the cat")) == "the cat" and lm.origin == str(tmp_path)


def test_a_config_may_have_a_byte_order_mark(tmp_path):
    files = files_of()
    files["config.json"] = b"\xef\xbb\xbf" + files["config.json"].replace(b", ", b",\r\n")
    assert_holds(sc.load(write(tmp_path, files)), models.arrays("llama"))


def test_old_names_and_buffers_are_understood(tmp_path):
    arrays = {key.removeprefix("transformer."): x for key, x in stored_arrays("gpt2").items()}
    arrays["h.0.attn.bias"] = np.ones((1, 1, 4, 4), bool)
    assert_holds(sc.load(write(tmp_path, files_of("gpt2", arrays))), models.arrays("gpt2"))


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_folder_gives_its_text_model(tmp_path, prefix):
    arrays = {key.replace("model.", prefix): x for key, x in stored_arrays("gemma3").items()}
    files = files_of("gemma3", arrays | {"vision_tower.weight": np.ones(3, np.float32)})
    files["config.json"] = json.dumps({"model_type": "gemma3", "text_config": models.CONFIGS["gemma3"]}).encode()
    lm = sc.load(write(tmp_path, files))
    assert_holds(lm, models.arrays("gemma3"))
    assert lm.config.layers == models.decoder("gemma3").config.layers
    with pytest.raises(sc.WriteError, match="text-only"):  # it would lose the vision tower
        sc.save(lm, tmp_path)


def test_a_tied_head_is_held_once_unless_it_differs(tmp_path):
    arrays = stored_arrays("llama")
    assert_holds(sc.load(write(tmp_path, files_of(arrays=arrays | {"lm_head.weight": arrays[EMBEDDING]}))), arrays)
    apart = arrays | {"lm_head.weight": -arrays[EMBEDDING]}
    assert_holds(sc.load(write(tmp_path, files_of(arrays=apart))), apart)


def test_overwriting_the_file_leaves_the_model_alone(tmp_path):
    lm = sc.load(write(tmp_path, files_of()))
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert_holds(lm, models.arrays("llama"))


def without(files, name):
    return {key: content for key, content in files.items() if key != name}


def with_index(shard):
    return files_of(shards=3) | {INDEX: json.dumps({"weight_map": {EMBEDDING: shard}}).encode()}


def with_weight(name, array):
    return files_of(arrays=stored_arrays("llama") | {name: array})


def edited(change):
    files = files_of()
    return files | {"model.safetensors": change(files["model.safetensors"])}


FAULTS = {
    r"model\.safetensors is cut off": lambda: edited(lambda content: content[:-1]),
    r"cut off or damaged.*header": lambda: edited(lambda content: b"\xff" * 7 + content[7:]),
    r"safetensors is cut off or damaged": lambda: edited(lambda content: content.replace(b"[48,32]", b"[99,32]")),
    r"Git LFS pointer": lambda: edited(lambda _: b"version https://git-lfs.github.com/spec/v1"),
    rf"{SHARD}.*missing": lambda: without(files_of(shards=3), SHARD),
    rf"no model\.safetensors or {INDEX}": lambda: without(files_of(shards=3), INDEX),
    r"no model\.safetensors.*pickled": lambda: without(files_of(), "model.safetensors") | {"pytorch_model.bin": b"0"},
    r"\.\./other.*inside its own folder": lambda: with_index("../other.safetensors"),
    r"/other.*inside its own folder": lambda: with_index("/other.safetensors"),
    r"embed_tokens.*does not hold it": lambda: with_index(SHARD),
    r"weight_map": lambda: with_index(3),
    r"lacks the weight 'model\.layers\.2\.": lambda: files_of(num_hidden_layers=3),
    r"no place for: 'model\.layers\.1\.": lambda: files_of(num_hidden_layers=1),
    r"lacks the weight 'lm_head\.weight'": lambda: files_of(tie_word_embeddings=False),
    r"embed_tokens.*\(48, 32\).*\(50, 32\)": lambda: files_of(vocab_size=50),
    r"lacks the weight.*experts\.4\.w1": lambda: files_of("mixtral", num_local_experts=5),
    r"2,000,000,000 experts": lambda: files_of("mixtral", num_local_experts=2 * 10**9),
    r"embed_tokens.*holds I8": lambda: with_weight(EMBEDDING, np.zeros((48, 32), np.int8)),
    r"no place for: 'model\.score": lambda: with_weight("score.weight", np.zeros((2, 32), np.float32)),
    r"model_type='bert'.*It has llama": lambda: files_of(model_type="bert"),
    r"config\.json is cut off": lambda: files_of() | {"config.json": b'{"model_type": "lla'},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(sc.SecantError, match=message):
        sc.load(write(tmp_path / "model", FAULTS[message]()))


@pytest.mark.parametrize("name", ["config.json", INDEX, SHARD])
def test_random_damage_gives_a_model_or_a_clear_error(tmp_path, name):
    files, chance = files_of("mixtral", shards=3), random.Random(0)
    write(tmp_path, files)
    for _ in range(150):
        content = bytearray(files[name])
        for _ in range(chance.randint(1, 2)):
            content[chance.randrange(min(len(content), 1500))] = chance.choice(b'0123456789-.,"[]{}e\0\xff')
        (tmp_path / name).write_bytes(content)
        try:
            assert sc.load(tmp_path).config.vocab_size == models.VOCABULARY
        except sc.SecantError as error:
            assert str(tmp_path) in str(error)


@pytest.mark.parametrize(
    ("settings", "place", "is_decoder"),
    [
        ({}, "onnx/model.onnx", True),
        ({}, "model.onnx", False),
        ({"model_type": "bert"}, "onnx/model.onnx", False),
        ({"architectures": ["LlamaModel"]}, "onnx/model.onnx", False),
    ],
)
def test_a_folder_that_also_has_an_export(hub, tmp_path, settings, place, is_decoder):  # noqa: F811
    files = files_of(**settings) | adder(1, place)
    hub.push(files)
    for path in (write(tmp_path / "model", files), "hf://owner/repo"):
        assert isinstance(sc.load(path), Decoder) == is_decoder
    assert (("GET", "file", "model.safetensors") in hub.requests) == is_decoder
    go_offline()
    assert isinstance(sc.load("hf://owner/repo"), Decoder) == is_decoder


def test_only_what_is_needed_is_downloaded_and_only_once(hub):  # noqa: F811
    needed = files_of(shards=3)
    hub.push(needed | {"pytorch_model.bin": b"0", "consolidated.safetensors": b"0", "vocab.json": b"0"})
    assert_holds(sc.load("hf://owner/repo"), models.arrays("llama"))
    assert {name for method, route, name in hub.requests if (method, route) == ("GET", "file")} == needed.keys()
    hub.requests.clear()
    assert sc.load("hf://owner/repo").origin == "hf://owner/repo" and len(hub.requests) == 1
    go_offline()
    assert sc.load("hf://owner/repo").tokenizer.has_chat_template


def test_an_unknown_family_is_refused_before_its_weights_are_downloaded(hub):  # noqa: F811
    hub.push(files_of(model_type="bert"))
    with pytest.raises(sc.UnsupportedError, match="bert"):
        sc.load("hf://owner/repo")
    assert not any(name == "model.safetensors" for *_, name in hub.requests)


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja"])
def test_a_git_lfs_pointer_is_no_part_of_a_tokenizer(tmp_path, name):
    with pytest.raises(sc.ModelError, match=f"{name} is a Git LFS pointer"):
        sc.load(write(tmp_path, files_of() | {name: b"version https://git-lfs.github.com/spec/v1\n"}))


def test_a_repositorys_bare_name_is_told_its_prefix():
    with pytest.raises(sc.MissingFileError, match=r"write hf://Owner/Model-0\.5B"):
        sc.load("Owner/Model-0.5B")
