"""A published model, fetched by name."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import secant as sc
from tests.interop.building import assert_close, assert_matches, onnxruntime_session

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


@pytest.fixture(scope="module")
def model():
    return sc.load(f"hf://{REPOSITORY}/{FILE}")


@pytest.fixture(scope="module")
def session():
    return onnxruntime_session(hf_hub_download(REPOSITORY, FILE))


def tokens(length, seed=0):
    """One sentence, whose last token is padding."""
    ids = np.random.default_rng(seed).integers(1000, 30000, (1, length))
    mask = (np.arange(length) < length - 1).astype(np.int64)[None]
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def test_one_trace_matches_onnxruntime_at_every_length(model, session):
    for length in (12, 2, 32, 7, 384, 512):  # 12, 32 and 384 are also sizes inside the model
        assert_matches(model, session, tokens(length), tolerance=1e-4)
    assert model.trace_count == 1


def test_its_parameters_are_those_that_were_trained(model):
    assert sum(weight.size for weight in model.parameters().values()) == 22_565_376
    queries = model.matching(["*.query.*"])
    assert len(queries) == 12 and any(weight is model.parameters()["onnx::MatMul_787"] for weight in queries)


def test_inner_values_have_dynamic_dims(model):
    scores = model.values["/encoder/layer.0/attention/self/Softmax_output_0"]
    assert scores == sc.Spec(("batch_size", 12, "sequence_length", "sequence_length"))


def test_a_token_out_of_range_names_the_node(model):
    inputs = tokens(5)
    inputs["input_ids"][0, 2] = 10**8
    with pytest.raises(IndexError, match=r'100000000.*node "/embeddings/word_embeddings/Gather"') as error:
        model(inputs)
    assert isinstance(error.value, sc.SecantError)


def test_eight_threads_each_get_their_own_result(model, session):
    sentences = [tokens(4 + seed % 5, seed) for seed in range(24)]
    with ThreadPoolExecutor(8) as pool:
        for inputs, outputs in zip(sentences, pool.map(model, sentences)):
            assert_close(outputs["last_hidden_state"], session.run(None, inputs)[0], tolerance=1e-4)


def test_on_webgpu_it_is_few_dispatches_one_submit_and_one_read(session):
    model = sc.load(f"hf://{REPOSITORY}/{FILE}", device="webgpu")
    assert_matches(model, session, tokens(16), tolerance=1e-4)
    with sc.debug.gpu_traffic() as traffic:
        np.asarray(model(tokens(16, seed=1))["last_hidden_state"])
    assert traffic.dispatches <= 120 and (traffic.submits, traffic.downloads) == (1, 1)
    assert traffic.uploaded_bytes < 1000
