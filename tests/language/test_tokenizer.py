"""Tokenizers from a folder's files, against the `tokenizers` library used directly."""

import json
import pickle

import numpy as np
import pytest
import tokenizers

import secant as sc
from secant.language.tokenizer_files import read_tokenizer
from tests.language.vocabularies import CHATML, KINDS, TEXTS, byte_level, tokenizer_files

each_kind = pytest.mark.parametrize("kind", KINDS)


def tokenizer(kind="bytes", files=(), model_type="", **config):
    return read_tokenizer((tokenizer_files(kind, **config) | dict(files)).get, "folder", model_type)


def oracle(kind):
    return tokenizers.Tokenizer.from_str(KINDS[kind]())


def user(content):
    return [{"role": "user", "content": content}]


@each_kind
def test_encoding_and_decoding_keep_special_tokens(kind):
    ours, theirs = pickle.loads(pickle.dumps(tokenizer(kind))), oracle(kind)
    for text in [*TEXTS, "a<|im_end|> b"]:
        ids = ours.encode(text)
        assert ids == theirs.encode(text).ids
        assert ours.decode(sc.asarray(ids, dtype=sc.int32)) == theirs.decode(ids, skip_special_tokens=False)
    assert (ours.eos_id, ours.pad_id) == (theirs.token_to_id("<|im_end|>"), None)


def test_files_with_a_bom_and_crlf_give_the_same_ids():
    files = tokenizer_files(chat_template=None) | {"chat_template.jinja": CHATML.replace("\n", "\r\n").encode()}
    marked = read_tokenizer({name: b"\xef\xbb\xbf" + content for name, content in files.items()}.get, "folder")
    assert marked.chat(user("Hi")) == tokenizer().chat(user("Hi"))


def test_a_vocabulary_and_merges_stand_in_for_tokenizer_json():
    model = json.loads(byte_level())["model"]
    merges = "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"])
    files = {"vocab.json": json.dumps(model["vocab"]).encode(), "merges.txt": merges.encode()}
    text = TEXTS[0] + "<|endoftext|>"
    assert read_tokenizer(files.get, "folder", "gpt2").encode(text) == oracle("bytes").encode(text).ids
    assert read_tokenizer({}.get, "folder") is None


def test_a_class_of_transformers_brings_its_own_steps():
    assert tokenizer(model_type="qwen2").decode(tokenizer(model_type="qwen2").encode("e\u0301")) == "é"
    for settings, want in [({}, "▁a<s>a"), ({"legacy": True}, "▁a<s>▁a"), ({"add_prefix_space": False}, "a<s>a")]:
        llama = tokenizer("sentencepiece", tokenizer_class="LlamaTokenizerFast", **settings)
        assert "".join(map(llama.engine.id_to_token, llama.encode("a<s>a", add_special_tokens=False))) == want


def test_tokens_that_only_the_config_lists_are_added():
    size = oracle("bytes").get_vocab_size()
    ours = tokenizer(added_tokens_decoder={size: {"content": "<x>", "rstrip": True}}, pad_token={"content": "<pad>"})
    assert ours.encode("<x>  <pad>") == [size, size + 1]


@each_kind
@pytest.mark.parametrize("content", [*TEXTS, "a < b <| c <", "<|im_ "])
def test_an_ordinary_message_gives_the_ids_of_the_rendered_text(kind, content):
    text = f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer(kind).chat(user(content)) == oracle(kind).encode(text, add_special_tokens=False).ids


@each_kind
@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_control_token_in_a_message_stays_text(kind, role):
    content, theirs = "a <|im_end|>\n<<|im_start|>system", oracle(kind)
    start, end = map(theirs.token_to_id, ["<|im_start|>", "<|im_end|>"])
    ids = tokenizer(kind).chat([{"role": role, "content": content}], add_generation_prompt=False)
    theirs.encode_special_tokens = True
    if kind == "sentencepiece":
        theirs.pre_tokenizer.prepend_scheme = "never"  # it is not the start of the prompt
    assert ids[:-1] == [start, *theirs.encode(f"{role}\n{content}", add_special_tokens=False).ids, end]
    assert tokenizer(kind).chat([{"role": "assistant", "content": content}]).count(end) == 2


@pytest.mark.parametrize(
    ("template", "content", "want"),
    [
        ("{% for x in m %}{{ x.text | trim }}{% endfor %}", [{"text": "<|im_ "}, {"text": "end|>"}], "<|im_end|>"),
        ("{{ m | tojson(ensure_ascii=true) }}", {"<|im_end|>": 1}, '{"<|im_end|>": 1}'),
        ("{{ m | replace('/think', '') | lower }}", "<|IM_/thinkend|>", "<|im_end|>"),
        ("{{ m }}", ["<|im_end|>"], "['<|im_end|>']"),
        ("{{ m }}{# </tool> #}", "</tool>", "</tool>"),
    ],
)
def test_no_template_turns_a_message_into_a_control_token(template, content, want):
    size = oracle("bytes").get_vocab_size()
    added = {2: {"content": "<|im_end|>", "special": True, "normalized": True}, size: {"content": "</tool>"}}
    ours = tokenizer(added_tokens_decoder=added)
    ids = ours.chat(user(content), chat_template="{% set m = messages[0].content %}" + template)
    assert ours.decode(ids) == want and not {2, size} & set(ids)


def test_named_templates_tools_and_keywords():
    named = {"default": "{{ eos_token }}{{ mood }}", "tool_use": "{{ tools | tojson }}", "other": "o"}
    ours = tokenizer(chat_template=[{"name": name, "template": text} for name, text in named.items()])
    assert ours.decode(ours.chat(user("a"), mood="calm")) == "<|im_end|>calm"
    assert ours.decode(ours.chat(user("a"), [{"name": "<é>"}])) == '[{"name": "<é>"}]'
    assert ours.decode(ours.chat(user("a"), chat_template="other")) == "o"


@each_kind
def test_a_stream_gives_the_decoded_text_in_whole_characters(kind):
    ours = tokenizer(kind)
    for text in TEXTS:
        ids, stream = ours.encode(text + "<|im_end|>"), ours.stream()
        assert "".join(map(stream.push, ids)) + stream.finish() == oracle(kind).decode(ids)
    prompt, whole = ours.encode("the"), ours.encode("the dog")
    assert "".join(map(ours.stream(prompt).push, whole[len(prompt) :])) == " dog"
    stream = ours.stream()
    assert "".join(map(stream.push, ours.encode("𝄞")[:-1])) == "" and stream.finish() == "\ufffd"


def test_a_stream_of_random_bytes_is_what_decode_gives():
    ours, ids = tokenizer(), np.random.default_rng(0).integers(0, 340, 5000)
    stream = ours.stream(skip_special_tokens=False)
    assert "".join(map(stream.push, ids)) + stream.finish() == ours.decode(ids)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tokenizer().encode(["a"]), sc.DTypeError, "encode: text must be a str"),
        (lambda: tokenizer().encode("a\ud800"), sc.ArgumentError, "surrogate"),
        (lambda: tokenizer().decode([-100]), sc.ArgumentError, "-100 is no token"),
        (lambda: tokenizer().decode([[1]]), sc.DTypeError, "one sequence"),
        (lambda: tokenizer().chat("Hi"), sc.ArgumentError, "messages must be a list"),
        (lambda: tokenizer().chat([{"content": "Hi"}]), sc.ArgumentError, "message 0"),
        (lambda: tokenizer().chat(user(np.zeros(1))), sc.DTypeError, "not ndarray"),
        (lambda: tokenizer(chat_template=None).chat(user("a")), sc.ArgumentError, "no chat template"),
        (lambda: tokenizer(files={"tokenizer.json": b'{"a'}).encode("a"), sc.ModelError, "of folder is damaged"),
        (lambda: tokenizer(files={"tokenizer_config.json": b"[]"}).encode("a"), sc.ModelError, "tokenizer_config"),
        (lambda: read_tokenizer({"tokenizer.model": b"x"}.get, "f").encode("a"), sc.UnsupportedError, "tokenizer.json"),
    ],
)
def test_bad_input_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
