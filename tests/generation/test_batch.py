"""The life of the KV cache: what is reused, what drops it, and who owns it."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from secant.base.caching import collector_paused
from secant.generation import batch, traced_step
from secant.generation.decoder_step import DecoderStep
from secant.generation.models import step_for
from tests.generation.cases import PROMPTS
from tests.language import models

PROMPT = PROMPTS[0]


def uncached(lm, prompt, count=6):
    """Greedy tokens from whole sequences, with no cache."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(np.asarray(lm({"input_ids": [tokens]})["logits"])[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.fixture
def lm():
    return models.decoder("llama")


@pytest.fixture
def calls(monkeypatch):
    """The shape of the ids in each call of the model."""
    shapes, run = [], DecoderStep.run
    monkeypatch.setattr(DecoderStep, "run", lambda self, ids, *rest: shapes.append(ids.shape) or run(self, ids, *rest))
    return shapes


def test_only_what_differs_from_the_last_call_is_computed(lm, calls):
    longer = [*PROMPT, *sc.generate(lm, PROMPT, max_new_tokens=3), 4, 5]
    for prompt, computed in [(longer, 3), ([*longer[:4], 9, 9], 2), (longer[:3], 1), ([47, 1], 2)]:
        calls.clear()
        assert sc.generate(lm, prompt, max_new_tokens=6) == uncached(lm, prompt)
        assert calls == [(1, computed), *[(1, 1)] * 5]


@pytest.mark.parametrize("name", ["llama-dynamic", "phi3-longrope"])
def test_keys_of_other_rotary_frequencies_are_not_reused(name):
    lm, ids = models.decoder(name), models.IDS[0].tolist()
    for length in (8, 14, 18, 9, 10, 16, 16):
        assert sc.generate(lm, ids[:length], max_new_tokens=4)[:1] == uncached(lm, ids[:length], 1)


def test_finished_rows_leave_the_batch(lm, calls):
    sc.generate(lm, [[3] * 62, [4] * 61, [5] * 59])
    assert calls[3:] == [(3, 1), (2, 1), (1, 1), (1, 1)]


@pytest.mark.parametrize(("name", "shared"), [("llama", 5), ("gemma2", 0), ("gpt2", 1), ("phi3-longrope", 2)])
def test_short_prompts_run_together_and_give_what_they_would_alone(name, shared, calls, monkeypatch):
    monkeypatch.setattr(batch, "LONGEST_GROUPED", 12)
    monkeypatch.setattr(batch, "MOST_PADDING", 3)
    lm, random = models.decoder(name), np.random.default_rng(0)
    prompts = [[3] * shared + random.integers(4, 48, count).tolist() for count in (7, 1, 15, 3, 8, 2, 1, 5)]
    found = sc.generate(lm, prompts, max_new_tokens=4)
    wanted = [(1, shared)] * bool(shared) + [(4, 3), (3, 8), (1, 15 + shared * (name == "phi3-longrope"))]
    assert calls[: len(wanted)] == wanted
    assert found == [sc.generate(lm, prompt, max_new_tokens=4) for prompt in prompts]


def assign(lm):
    lm.model.layers[0].self_attn.v_proj.weight *= -1


def step_in_place(lm):
    optimizer = sc.optim.SGD(lm, 1.0)
    optimizer.step({name: weight * 2 * ("v_proj" in name) for name, weight in lm.parameters().items()})


def adapt(lm):
    sc.nn.lora(lm, rank=2)
    state = {name: models.random_weight(name, x.shape) * 3 for name, x in lm.parameters().items()}
    lm.load_state_dict(state, strict=False)


def drop_a_layer(lm):
    lm.model.layers[0] = lm.model.layers[1]


def replace_a_norm(lm):
    lm.model.norm.weight = sc.nn.Parameter(-lm.model.norm.weight)


@pytest.mark.parametrize("change", [assign, step_in_place, adapt, drop_a_layer, replace_a_norm])
def test_a_change_of_the_model_reaches_the_next_call_and_a_paused_stream(lm, change):
    stream = sc.generate(lm, PROMPT, max_new_tokens=7, stream=True)
    prompt = [*PROMPT, next(stream)]
    before = sc.generate(lm, prompt, max_new_tokens=6)
    change(lm)
    assert sc.generate(lm, prompt, max_new_tokens=6) == list(stream) == uncached(lm, prompt) != before


def test_a_write_to_a_weight_frees_the_cache_at_once(lm):
    sc.generate(lm, PROMPT, max_new_tokens=2)
    assert step_for(lm).spare
    assign(lm)
    gc.collect()
    assert not step_for(lm).spare


def test_a_layer_of_the_user_runs_in_eval_mode_with_its_current_state(lm):
    scale = [1.0]

    class Scaled(sc.nn.Module):
        def __init__(self, inner):
            self.inner, self.dropout = inner, sc.nn.Dropout(0.9)

        def forward(self, x):
            return self.dropout(self.inner(x)) * scale[0]

    lm.model.norm = Scaled(lm.model.norm)
    expected = uncached(lm.eval(), PROMPT)
    assert sc.generate(lm.train(), PROMPT, max_new_tokens=6) == expected
    assert all(module.training for module in lm.named_modules().values())
    scale[0] = -1.0
    assert sc.generate(lm, PROMPT, max_new_tokens=1) != expected[:1]


def test_the_cache_is_no_part_of_the_model_and_does_not_keep_it_alive():
    lm = models.decoder("llama")
    before = pickle.dumps(lm)
    tokens = sc.generate(lm, PROMPT, max_new_tokens=3)
    assert len(pickle.dumps(lm)) == len(before)
    duplicate = copy.deepcopy(lm)
    assert not step_for(duplicate).spare
    assert sc.generate(duplicate, PROMPT, max_new_tokens=3) == tokens
    model, weight = weakref.ref(lm), weakref.ref(lm.lm_head.weight.value)
    del lm, duplicate
    assert model() is None
    gc.collect()
    assert weight() is None


def test_a_models_memory_is_freed_without_a_garbage_collection(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(sc.config), "cache_dir", tmp_path)
    sc.generate(models.decoder("llama"), PROMPT, max_new_tokens=3)  # tracing does leave garbage
    with collector_paused():
        lm = models.decoder("llama")
        sc.generate(lm, PROMPT, max_new_tokens=3)
        weight = weakref.ref(lm.lm_head.weight.value)
        del lm
        assert weight() is None


def test_the_cache_is_written_in_place_and_follows_its_use(lm, monkeypatch):
    def cache():
        return step_for(lm).spare[None].cache

    monkeypatch.setattr(traced_step, "SPARE_ROWS", 8)
    sc.generate(lm, [1, 2], max_new_tokens=2)
    address = cache().tensors[0].value.buffer.ctypes.data
    sc.generate(lm, [1, 2], max_new_tokens=6)
    assert cache().tensors[0].value.buffer.ctypes.data == address
    sc.generate(lm, [1, 2], max_new_tokens=50)
    assert 51 <= cache().capacity < 70
    sc.generate(lm, [1, 2], max_new_tokens=2)
    assert cache().capacity == 10


def test_traces_come_from_disk_whatever_the_prompt(lm, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(sc.config), "cache_dir", tmp_path)
    sc.generate(lm, [1, 2], max_new_tokens=2)
    monkeypatch.setattr(DecoderStep, "_trace", None)
    assert sc.generate(models.decoder("llama"), [3] * 40, max_new_tokens=6) == uncached(lm, [3] * 40)


def test_an_interrupt_and_an_abandoned_stream_leave_the_model_usable(lm, monkeypatch):
    expected, run = uncached(lm, PROMPT), DecoderStep.run
    next(sc.generate(lm, PROMPT, stream=True))
    assert sc.generate(lm, PROMPT, max_new_tokens=6) == expected

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DecoderStep, "run", interrupted)
        sc.generate(lm, [*PROMPT[:2], 1, 1, 1])
    assert sc.generate(lm, PROMPT, max_new_tokens=6) == expected


def test_threads_and_interleaved_streams_do_not_share_a_cache(lm):
    prompts = [[*PROMPT, token] for token in range(12)]
    expected = [uncached(lm, prompt) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: sc.generate(lm, prompt, max_new_tokens=6), prompts)) == expected
    streams = [sc.generate(lm, prompt, max_new_tokens=6, stream=True) for prompt in prompts]
    assert list(map(list, zip(*zip(*streams)))) == expected
