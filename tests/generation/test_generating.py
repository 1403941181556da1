"""sc.generate on ids, against transformers' tokens."""

import functools
import json

import numpy as np
import pytest

import secant as sc
from secant.compiler.prepacking import prepacked_bytes
from secant.generation import step, traced_step
from tests.generation import cases
from tests.generation.cases import NEW_TOKENS, PROMPTS
from tests.language import models

EXPECTED = json.loads(cases.EXPECTED.read_text())
shared_decoder = functools.cache(models.decoder)


@pytest.fixture
def lm():
    model = shared_decoder("llama")
    model.generation_config.clear()
    return model


@pytest.mark.parametrize("name", cases.MODELS)
def test_greedy_tokens_are_those_of_transformers(name, monkeypatch):
    model = shared_decoder(name)
    model.generation_config.clear()
    assert [sc.generate(model, prompt, max_new_tokens=NEW_TOKENS) for prompt in PROMPTS] == EXPECTED[name]
    monkeypatch.setattr(step, "CHUNK", 3)
    monkeypatch.setattr(traced_step, "SPARE_ROWS", 1)
    assert sc.generate(model, PROMPTS, max_new_tokens=NEW_TOKENS) == EXPECTED[name]


@pytest.mark.parametrize("device", ["reference", "webgpu", "cuda"])
def test_other_devices_give_the_same_tokens(device, monkeypatch):
    monkeypatch.setattr(traced_step, "SPARE_ROWS", 1)
    model = shared_decoder("llama").to_device(device)
    model.generation_config = cases.GENERATION_CONFIGS["eos"]
    assert sc.generate(model, PROMPTS, max_new_tokens=NEW_TOKENS) == EXPECTED["eos"]


@pytest.mark.parametrize("name", cases.GENERATION_CONFIGS)
def test_the_generation_config_means_what_it_does_in_transformers(lm, name):
    lm.generation_config.update(cases.GENERATION_CONFIGS[name], max_new_tokens=NEW_TOKENS)
    assert sc.generate(lm, PROMPTS) == EXPECTED[name]


def test_arguments_override_the_generation_config(lm):
    lm.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=0.5, max_new_tokens=2)
    assert sc.generate(lm, PROMPTS, temperature=0, repetition_penalty=1.6, max_new_tokens=10) == EXPECTED["penalty"]
    assert len(sc.generate(lm, [5], min_new_tokens=4)) == 4


@pytest.mark.parametrize("form", [tuple, np.array, sc.asarray, lambda ids: list(np.array(ids, np.uint8))])
def test_ids_may_come_in_any_container(lm, form):
    expected = EXPECTED["llama"][0][:3]
    assert sc.generate(lm, form(PROMPTS[0]), max_new_tokens=3) == expected
    assert sc.generate(lm, [form(PROMPTS[0])], max_new_tokens=3) == [expected]
    assert sc.generate(lm, form([PROMPTS[0]] * 2), max_new_tokens=3) == [expected] * 2


def test_a_stream_gives_an_item_for_each_step(lm):
    lm.generation_config.update(cases.GENERATION_CONFIGS["eos"], max_new_tokens=NEW_TOKENS)
    assert list(sc.generate(lm, PROMPTS[0], stream=True)) == EXPECTED["eos"][0]
    steps = list(sc.generate(lm, PROMPTS, stream=True))
    assert len(steps) == max(map(len, EXPECTED["eos"]))
    assert [[token for token in row if token is not None] for row in zip(*steps)] == EXPECTED["eos"]


def test_a_seed_repeats_a_draw_and_rows_draw_their_own(lm):
    def drawn(prompt, **settings):
        return sc.generate(lm, prompt, temperature=3, max_new_tokens=12, **settings)

    first, second = drawn([[5], [5]], seed=1)
    assert first != second
    assert drawn([5], seed=1) == first != drawn([5], seed=2)
    sc.random.seed(7)
    unseeded = [drawn([5]), drawn([5])]
    sc.random.seed(7)
    assert drawn([5]) == unseeded[0] != unseeded[1]


def test_generation_ends_with_the_context():
    model = shared_decoder("gpt2")  # it has 24 learned positions, so one too many would raise
    prompts = [[3] * length for length in (20, 24, 1, 23, *[2] * 20)]
    assert list(map(len, sc.generate(model, prompts)))[:5] == [4, 1, 23, 1, 22]
    assert sc.generate(model, [3], max_new_tokens=0) == []


@pytest.mark.parametrize(
    ("prompt", "settings", "error", "message"),
    [
        ([], {}, sc.ArgumentError, "the prompt is empty"),
        ("", {}, sc.ArgumentError, "the prompt is empty"),
        ([[1], []], {}, sc.ArgumentError, "prompt 1 of the batch is empty"),
        ([1, 48], {}, sc.OutOfRangeError, "id 48.*0 to 47"),
        ([-1], {}, sc.OutOfRangeError, "id -1"),
        ([1.0], {}, sc.DTypeError, "must be integers"),
        ([True], {}, sc.DTypeError, "must be integers"),
        (np.ones((1, 1, 1), int), {}, sc.DTypeError, "must be integers"),
        (5, {}, sc.DTypeError, "must be text"),
        (b"text", {}, sc.DTypeError, "must be text"),
        ([[1], "text"], {}, sc.DTypeError, "mixes ids and text"),
        ("text", {}, sc.ArgumentError, "needs a tokenizer"),
        ([1] * 65, {}, sc.ArgumentError, "65 tokens, which is longer than the model's context of 64"),
        ([1] * 60, {"min_new_tokens": 5}, sc.ArgumentError, "more than the model's context"),
        ([1], {"min_new_tokens": 3, "max_new_tokens": 2}, sc.ArgumentError, "more than max_new_tokens"),
        ([1], {"max_new_tokens": -1}, sc.ArgumentError, "max_new_tokens must be 0 or more"),
        ([1], {"max_new_tokens": 1.5}, sc.DTypeError, "max_new_tokens must be an integer"),
        ([1], {"temperature": -1}, sc.ArgumentError, "temperature must be"),
        ([1], {"temperature": float("nan")}, sc.ArgumentError, "temperature must be"),
        ([1], {"temperature": "1"}, sc.DTypeError, "temperature must be a number"),
        ([1], {"top_p": 1.5}, sc.ArgumentError, "top_p must be from 0 to 1"),
        ([1], {"repetition_penalty": 0}, sc.ArgumentError, "above 0"),
        ([1], {"stop": [""]}, sc.ArgumentError, "stop string is empty"),
        ([1], {"stop": [1]}, sc.DTypeError, "stop must be a string"),
        ([1], {"seed": -1}, sc.ArgumentError, "seed must be"),
    ],
)
def test_bad_arguments_are_refused_before_a_stream_begins(lm, prompt, settings, error, message):
    with pytest.raises(error, match=f"^generate: .*{message}"):
        sc.generate(lm, prompt, stream=True, **settings)


def test_a_setting_that_secant_lacks_is_refused_where_it_would_count(lm):
    lm.generation_config.update(typical_p=0.5, top_k=-1, num_beams=1, length_penalty=2.0)
    assert sc.generate(lm, PROMPTS[0], max_new_tokens=2) == EXPECTED["llama"][0][:2]
    with pytest.raises(sc.UnsupportedError, match=r"del lm.generation_config\['typical_p'\]"):
        sc.generate(lm, [1], top_k=5)


def test_only_a_language_model_generates_and_not_under_a_transform(lm):
    with pytest.raises(sc.ArgumentError, match="must be a language model"):
        sc.generate(sc.nn.Linear(2, 2), [1])
    with pytest.raises(sc.TraceError, match="inside jit"):
        sc.jit(lambda x: sc.generate(lm, [1]))(1.0)


def test_nan_logits_are_an_error():
    model = models.decoder("llama")
    model.model.norm.weight[0] = np.nan
    with pytest.raises(sc.NonFiniteError, match="generate: the model's logits after 2 tokens hold nan"):
        sc.generate(model, [1, 2])


def test_float32_weights_are_not_prepacked():
    model, before = models.decoder("gpt2"), prepacked_bytes()
    sc.generate(model, PROMPTS, max_new_tokens=2)
    assert prepacked_bytes() <= before
