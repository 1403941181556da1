"""Opening files that the gguf package wrote, sound and unsound."""

import pickle
import struct
import tracemalloc

import gguf
import numpy as np
import pytest
import tokenizers

import secant as sc
from secant.language.weights import as_float32
from tests.interop.formats.gguf.building import FILES, assert_like_transformers, logits, vocabulary, write
from tests.language import models
from tests.language.vocabularies import KINDS, TEXTS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("name", FILES)
def test_logits_match_transformers(name, path):
    assert_like_transformers(sc.load(write(path, name)), name)


@pytest.mark.parametrize("type", ["F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
def test_weights_stay_packed_and_have_transformers_order(type, path):
    lm, kind = sc.load(write(path, type=type)), gguf.GGMLQuantizationType[type]
    for name, weight in lm.weights().items():
        if len(weight.shape) == 2:
            packed = gguf.quantize(models.arrays("llama")[name], kind)
            assert np.asarray(lm.state_dict()[name]).nbytes == packed.nbytes
            assert np.array_equal(as_float32(weight), gguf.dequantize(packed, kind))
    assert lm.cache_dtype == (sc.float16 if type.startswith("Q") else sc.float32)


def test_overwriting_the_file_leaves_the_model_alone(path):
    lm = sc.load(write(path))
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_like_transformers(lm, "llama")


def test_a_split_file_opens_from_any_part_and_from_its_folder(path):
    write(path, split_max_tensors=8)
    first, second, third = sorted(path.parent.iterdir())
    for given in (first, third, path.parent):
        assert_like_transformers(sc.load(given), "llama")
    second.write_bytes(third.read_bytes())
    with pytest.raises(sc.ModelError, match="is not part 2"):
        sc.load(first)
    second.unlink()
    with pytest.raises(sc.MissingFileError, match=second.name):
        sc.load(first)


def test_a_folder_means_its_own_model_before_a_gguf_file_in_it(tmp_path):
    sc.save(models.decoder("gpt2"), f"{tmp_path}/")
    write(tmp_path / "other.gguf")
    assert sc.load(tmp_path).config.model_type == "gpt2"


@pytest.mark.parametrize("kind", KINDS)
def test_the_tokenizer_gives_the_ids_of_the_one_that_it_was_made_from(kind, path):
    lm, theirs = sc.load(write(path, metadata=vocabulary(kind))), tokenizers.Tokenizer.from_str(KINDS[kind]())
    ours = pickle.loads(pickle.dumps(lm.tokenizer))
    for text in [*TEXTS, "a<|im_end|>b c"]:
        ids = theirs.encode(text).ids
        assert ours.encode(text) == ids
        assert ours.decode([*ids, theirs.get_vocab_size()]) == theirs.decode(ids, skip_special_tokens=False)
    end = theirs.token_to_id("<|im_end|>")
    assert lm.generation_config["eos_token_id"][0] == ours.eos_id == end
    assert ours.chat([{"role": "user", "content": "<|im_end|>"}]).count(end) == 1


def test_flags_for_bos_and_eos_and_settings_for_sampling(path):
    metadata = vocabulary("sentencepiece", add_bos_token=False, add_eos_token=True) | {"general.sampling.temp": 0.6}
    lm = sc.load(write(path, metadata=metadata))
    assert lm.tokenizer.encode("") == [lm.tokenizer.eos_id]
    assert (lm.generation_config["temperature"], lm.generation_config["do_sample"]) == (0.6, True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"architecture": "mamba"}, sc.UnsupportedError, "general.architecture='mamba'"),
        ({"metadata": vocabulary("bytes", pre="viking")}, sc.UnsupportedError, "pre='viking'"),
        ({"metadata": vocabulary("bytes", model="bert")}, sc.UnsupportedError, "model='bert'"),
        ({"metadata": vocabulary("bytes", token_type=[1])}, sc.ModelError, "token_type"),
        ({"metadata": {"general.type": "adapter"}}, sc.UnsupportedError, "adapter"),
        ({"metadata": {"llama.rope.scaling.type": "new"}}, sc.UnsupportedError, "rope.scaling.type='new'"),
        ({"metadata": {"llama.attention.causal": False}}, sc.UnsupportedError, "attention.causal"),
        ({"metadata": {"llama.block_count": 2**31}}, sc.ModelError, "block_count"),
        ({"metadata": {"llama.block_count": 3}}, sc.ModelError, "lacks the weight"),
        ({"metadata": {"llama.embedding_length": None}}, sc.ModelError, "embedding_length"),
        ({"metadata": {"llama.feed_forward_length": 65}}, sc.ModelError, "has the shape"),
        ({"tensors": {"blk.0.attn_gate.weight": np.ones(4, np.float32)}}, sc.UnsupportedError, "blk.0.attn_gate"),
        ({"tensors": {"token_embd.weight": None}}, sc.ModelError, "token_embd"),
        ({"endianess": gguf.GGUFEndian.BIG}, sc.UnsupportedError, "big-endian"),
    ],
)
def test_what_is_unknown_or_wrong_is_refused_by_name(changes, error, message, path):
    write(path, **changes)
    with pytest.raises(error, match=message):
        sc.load(path)


@pytest.mark.parametrize(
    ("after", "skip", "patch", "message"),
    [
        (b"GGUF", 4, struct.pack("<Q", 2**60), "claims"),
        (b"GGUF", 20, struct.pack("<Q", 2**63), "past the end"),
        (b"ggml.tokens", 8, struct.pack("<Q", 2**40), "claims more than"),
        (b"ggml.token_type", 8, struct.pack("<Q", 2**62), "past the end"),
        (b"token_embd.weight", 0, struct.pack("<I", 2**31), "axes"),
        (b"token_embd.weight", 4, struct.pack("<QQ", 2**63, 2**63), "ends at byte"),
        (b"token_embd.weight", 20, struct.pack("<I", 16), "IQ2_XXS"),
        (b"output_norm.weight", 16, struct.pack("<Q", 0), "overlaps"),
    ],
)
def test_a_header_that_lies_is_refused(after, skip, patch, message, path):
    content = write(path, metadata=vocabulary("bytes")).read_bytes()
    at = content.rindex(after) + len(after) + skip
    path.write_bytes(content[:at] + patch + content[at + len(patch) :])
    with pytest.raises(sc.SecantError, match=message):
        sc.load(path)


def test_a_file_that_is_cut_off_anywhere_is_refused(path):
    content = write(path, type="Q4_0", metadata=vocabulary("bytes")).read_bytes()
    for length in [*range(1, 60), *range(60, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(sc.ModelError, match="cut off"):
            sc.load(path)


@pytest.mark.parametrize(("name", "kind"), [("llama-yarn", "bytes"), ("phi3-longrope", "sentencepiece")])
def test_a_fuzzed_header_opens_or_gets_our_error_in_little_memory(name, kind, path):
    content = write(path, name, "Q8_0", vocabulary(kind)).read_bytes()
    # The vocabulary fills most of the header, so the settings before it and the tensors after it get their own share.
    edges = [4, content.index(b"tokenizer."), content.index(b"ggml.eos"), gguf.GGUFReader(path).data_offset]
    random, outcomes = np.random.default_rng(0), set()
    logits(sc.load(path))
    tracemalloc.start()
    try:
        for trial in range(150):
            damaged = bytearray(content)
            damaged[random.integers(*edges[trial % 3 :][:2])] = random.choice([0, 1, 2, 6, 8, 9, 127, 255, trial % 256])
            path.write_bytes(damaged)
            try:
                lm = sc.load(path)
                outcomes.add(bool(lm.tokenizer and lm.tokenizer.chat([{"role": "user", "content": "the"}])))
            except sc.SecantError as error:
                outcomes.add(type(error))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert outcomes >= {True, sc.ModelError, sc.UnsupportedError}
