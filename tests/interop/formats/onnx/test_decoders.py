"""sc.generate on ONNX decoders of each layout. The oracle is ONNX Runtime on whole sequences, with no cache."""

import json
import pickle
import shutil

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import secant as sc
from secant.generation import graph_step, step, traced_step
from secant.generation.models import step_for
from tests.interop.io.test_hub import go_offline, hub  # noqa: F401
from tests.language.vocabularies import tokenizer_files

VOCABULARY, CONTEXT, SHORT = 330, 32, 9
PROMPTS = [[5, 90, 20, 33, 7, 8, 190], [7], [4, 4, 60, *range(100, 109)]]
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
INPUTS = "int64[b, n] input_ids, int64[b, t] attention_mask"
PASTS = '"past_key_values.0.key", "past_key_values.0.value"'
TYPED_PASTS = 'float[b, 1, p, {0}] "past_key_values.0.key", float[b, 1, p, {0}] "past_key_values.0.value"'
PRESENTS = '"present.0.key", "present.0.value"'
OUTPUTS = f'float[b, n, {VOCABULARY}] logits, float[b, 1, t, 16] "present.0.key", float[b, 1, t, 16] "present.0.value"'
PROJECTIONS = "q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)"
HEAD = "hidden = Add(x, attended)  raw = MatMul(hidden, head)  logits = Mul(raw, half)"


def attention(keys, values, is_causal=True):
    """optimum's: the past is concatenated, and the mask is a bias."""
    return f"""
        tokens = Gather(embedding, input_ids)  places = Gather(positions, position_ids)  x = Add(tokens, places)
        {PROJECTIONS}  q4 = Unsqueeze(q, one)  k4 = Unsqueeze(k, one)  v4 = Unsqueeze(v, one)
        "present.0.key" = {keys}  "present.0.value" = {values}
        turned = Transpose<perm = [0, 1, 3, 2]>("present.0.key")  scores = MatMul(q4, turned)
        shape = Shape(scores)  n = Gather(shape, two)  t = Gather(shape, three)  before = Sub(t, n)
        wide = Unsqueeze(attention_mask, one_two)  square = Expand(wide, shape)
        seen = {"Trilu<upper = 0>(square, before)" if is_causal else "Identity(square)"}
        is_seen = Cast<to = 9>(seen)  masked = Where(is_seen, scores, lowest)  weights = Softmax(masked)
        mixed = MatMul(weights, "present.0.value")  attended = Squeeze(mixed, one)  {HEAD}"""


def grouped(rotary="cos = Identity(short_cos)  sin = Identity(short_sin)", head=HEAD, tables="cos, sin"):
    """onnxruntime-genai's, which leaves the head size dynamic."""
    return f"""g ({INPUTS}, {TYPED_PASTS.format("size")}) => ({OUTPUTS}) <float[b, n, 16] attended> {{
        x = Gather(embedding, input_ids)  {PROJECTIONS}
        count = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(count, one)  last32 = Cast<to = 6>(last)
        shape = Shape(attention_mask)  t = Gather(shape, scalar_one)  total = Cast<to = 6>(t)  {rotary}
        attended, {PRESENTS} = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1, do_rotary = 1, local_window_size = 6, scale = 1.0>
            (q, k, v, {PASTS}, last32, total, {tables})
        {head} }}"""


NO_PAST = attention("Identity(k4)", "Identity(v4)")
WITH_PAST = attention(*(f'Concat<axis = 2>("past_key_values.0.{x}", {x[0]}4)' for x in ("key", "value")))
OPTIMUM = f"{INPUTS}, int64[b, n] position_ids"
LONGROPE = """is_long = Greater(t, short)  cos, sin = If(is_long) <
    then_branch = long () => (float[32, 8] c, float[32, 8] s) { c = Identity(long_cos)  s = Identity(long_sin) },
    else_branch = usual () => (float[32, 8] c, float[32, 8] s) { c = Identity(short_cos)  s = Identity(short_sin) }>"""
FOUR_BITS = """hidden = Add(x, attended)  logits = com.microsoft.MatMulNBits
    <K = 16, N = 330, bits = 4, block_size = 16, accuracy_level = 4>(hidden, codes, scales)"""
GRAPHS = {
    "no past": f"g ({OPTIMUM}) => (float[b, n, {VOCABULARY}] logits) {{ {NO_PAST} }}",
    "with past": f"g ({OPTIMUM}, {TYPED_PASTS.format(16)}) => ({OUTPUTS}) {{ {WITH_PAST} }}",
    "merged": f"""g ({OPTIMUM}, {TYPED_PASTS.format(16)}, bool[1] use_cache_branch) => ({OUTPUTS}) {{
        logits, {PRESENTS} = If(use_cache_branch) <
            then_branch = later () => ({OUTPUTS}) {{ {WITH_PAST} }},
            else_branch = first () => ({OUTPUTS}) {{ {NO_PAST} }}> }}""",
    "grouped": grouped(rotary="", tables="short_cos, short_sin"),
    "longrope": grouped(LONGROPE),
}


def constants():
    random = np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, 16), "positions": (CONTEXT, 16), "head": (16, VOCABULARY), "scales": (330,)}
    arrays = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    arrays |= {name: random.standard_normal((16, 16)) * scale for name, scale in (("wq", 0.1), ("wk", 0.2), ("wv", 1))}
    for name, base in (("short", 0.5), ("long", 0.9)):
        angles = np.arange(CONTEXT)[:, None] * base ** np.arange(8)
        arrays |= {f"{name}_cos": np.cos(angles), f"{name}_sin": np.sin(angles)}
    arrays = {name: np.float32(x) for name, x in (arrays | {"half": 0.5, "lowest": -1e9}).items()}
    arrays["codes"] = random.integers(0, 256, (330, 1, 8), np.uint8)
    return arrays | {"one": [1], "one_two": [1, 2], "scalar_one": 1, "two": 2, "three": 3, "short": SHORT}


def saved(folder, text):
    model = onnx.parser.parse_model(HEADER + text)
    used = {name: x for name, x in constants().items() if name in text}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in used.items())
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def greedy(path, prompt, count=8):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session, tokens = onnxruntime.InferenceSession(path, options), list(prompt)
    for _ in range(count):
        ids = np.array([tokens])
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        inputs = {x.name: known.get(x.name, np.zeros((1, 1, 0, 16), np.float32)) for x in session.get_inputs()}
        tokens.append(int(session.run(["logits"], inputs)[0][0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("layout", GRAPHS)
def test_each_layout_generates_alone_in_chunks_and_in_batches(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_step, "CHUNK", 4)
    monkeypatch.setattr(step, "CHUNK", 4)
    monkeypatch.setattr(traced_step, "SPARE_ROWS", 2)
    oracle = saved(tmp_path / "oracle", GRAPHS["with past" if layout == "merged" else layout])
    lm, expected = sc.load(saved(tmp_path, GRAPHS[layout])), [greedy(oracle, prompt) for prompt in PROMPTS]
    assert len(set(expected[0])) > 3
    assert [sc.generate(lm, prompt, max_new_tokens=8) for prompt in PROMPTS] == expected
    for prompt in ([*PROMPTS[2], *expected[2], 1, 2], [*PROMPTS[2][:11], 3], [*PROMPTS[2][:5], 3, 3]):  # it is cached
        assert sc.generate(lm, prompt, max_new_tokens=3) == greedy(oracle, prompt, 3)
    lm.generation_config["eos_token_id"] = eos = expected[2][3]  # the longest row leaves first
    cut = [row[: row.index(eos) + 1] if eos in row else row for row in expected]
    assert sc.generate(lm, PROMPTS, max_new_tokens=8) == cut


@pytest.mark.parametrize("layout", ["with past", "grouped"])
def test_a_gpu_generates_the_same(layout, tmp_path):
    path = saved(tmp_path, GRAPHS[layout])
    found = sc.generate(sc.load(path, device="webgpu"), PROMPTS[:2], max_new_tokens=4)
    assert found == [greedy(path, prompt, 4) for prompt in PROMPTS[:2]]


@pytest.mark.parametrize("layout", ["with past", "longrope"])
def test_the_cache_is_extended_in_place_after_a_warm_start_too(layout, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(sc.config), "cache_dir", tmp_path / "cache")
    path = saved(tmp_path, GRAPHS[layout])
    for lm in (sc.load(path), sc.load(path)):
        sc.generate(lm, PROMPTS[0], max_new_tokens=3)
        assert all(x.value.prefix for x in step_for(lm).spare[None].cache.tensors)


def test_int8_activations_come_with_a_float16_cache(tmp_path):
    path = saved(tmp_path, grouped(head=FOUR_BITS))
    lm = sc.load(path)
    assert sc.generate(lm, PROMPTS[0], max_new_tokens=4) == greedy(path, PROMPTS[0], 4)
    assert isinstance(step_for(lm), graph_step.SharedBufferStep)
    assert {x.dtype for x in step_for(lm).spare[None].cache.tensors} == {sc.float16}


def test_adapters_and_new_weights_reach_the_next_call(tmp_path):
    lm = sc.load(saved(tmp_path, GRAPHS["with past"]))
    before = sc.generate(lm, PROMPTS[0], max_new_tokens=8)
    sc.nn.lora(lm, rank=2)
    random = np.random.default_rng(1)
    lm.load_state_dict({name: random.standard_normal(x.shape) for name, x in lm.parameters().items()}, strict=False)
    sc.save(lm, tmp_path / "tuned.onnx")
    assert (
        sc.generate(lm.train(), PROMPTS[0], max_new_tokens=8) == greedy(tmp_path / "tuned.onnx", PROMPTS[0]) != before
    )
    assert lm.training


@pytest.mark.parametrize("layout", ["with past", "grouped"])
def test_the_context_is_found_in_the_graph(layout, tmp_path):
    lm = sc.load(saved(tmp_path, GRAPHS[layout]))
    with pytest.raises(sc.ArgumentError, match=f"longer than the model's context of {CONTEXT} tokens"):
        sc.generate(lm, [1] * (CONTEXT + 1))


@pytest.mark.parametrize("place", ["beside", "above", "zip"])
def test_the_tokenizer_and_the_generation_config_are_found(place, tmp_path):
    folder = tmp_path / "model"
    path = saved(folder / "onnx" if place == "above" else folder, GRAPHS["with past"])
    for name, content in {**tokenizer_files(), "generation_config.json": b'\xef\xbb\xbf{"max_new_tokens": 3}'}.items():
        (folder / name).write_bytes(content)
    lm = sc.load(shutil.make_archive(str(folder), "zip", folder) if place == "zip" else path)
    expected = lm.tokenizer.decode(greedy(path, lm.tokenizer.encode("The fox"), 3))
    shutil.rmtree(folder)
    assert sc.generate(lm, "The fox") == sc.generate(pickle.loads(pickle.dumps(lm)), "The fox") == expected


def test_the_files_of_a_repository_are_fetched_from_above_its_onnx_folder(hub, tmp_path):  # noqa: F811
    path = saved(tmp_path, GRAPHS["with past"])
    hub.push({"onnx/model.onnx": path.read_bytes(), "config.json": b'{"eos_token_id": 4}', **tokenizer_files()})
    for _ in ("online", "offline"):
        lm = sc.load("hf://owner/repo/onnx/model.onnx")
        assert lm.tokenizer.has_chat_template and lm.generation_config == {"eos_token_id": 4}
        go_offline()


def test_the_config_of_onnxruntime_genai_is_read(tmp_path):
    path = saved(tmp_path, GRAPHS["grouped"])
    config = {"model": {"context_length": 12, "eos_token_id": [1, 2]}, "search": {"max_length": 12, "top_k": 5}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    lm = sc.load(path)
    assert lm.generation_config == {"top_k": 5, "eos_token_id": [1, 2]}
    assert lm.tokenizer is None
    assert sc.generate(lm, PROMPTS[0]) == greedy(path, PROMPTS[0], 5)
    (tmp_path / "genai_config.json").write_text('{"model": ')
    with pytest.raises(sc.ModelError, match=r"genai_config\.json beside model\.onnx is cut off"):
        sc.generate(sc.load(path), [1])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[n] x) => (float[n] y) { y = Relu(x) }", "it takes 'x' and gives 'y'"),
        (GRAPHS["no past"].replace(NO_PAST, attention("Identity(k4)", "Identity(v4)", False)), "as an encoder's do"),
        (GRAPHS["no past"].replace("[b, n] input_ids", "[b, 8] input_ids"), "exactly 8 tokens"),
        (GRAPHS["no past"].replace("position_ids", "token_type_ids"), "it needs 'token_type_ids'"),
    ],
    ids=["no ids", "encoder", "fixed length", "further input"],
)
def test_another_model_is_refused(text, reason, tmp_path):
    with pytest.raises(sc.UnsupportedError, match=f"generate: model.onnx is no decoder.*{reason}"):
        sc.generate(sc.load(saved(tmp_path, text)), [1, 2])
