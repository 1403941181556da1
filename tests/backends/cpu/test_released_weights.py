"""A large model's weights are held only as they are prepacked, and can still be read, trained and saved."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest

import secant as sc
from secant.backends.cpu import backend
from secant.backends.cpu.lowering import context
from secant.backends.cpu.runtime import prepacking
from secant.core.released import Released
from secant.quantization.products import integer_matmul
from secant.tensor import wrap


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(backend.compile_cache, "fingerprint_of", lambda graph: None)
    monkeypatch.setattr(prepacking, "BATCH_BYTES", 1)
    for module in (prepacking, context):
        monkeypatch.setattr(module, "LEAST_RELEASED", 0)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


WEIGHTS = {"w": random(67, 131), "v": random(45, 131)}
X = random(19, 67)


def expected(x):
    return np.maximum(x @ WEIGHTS["w"], 0) @ WEIGHTS["v"].T


@pytest.fixture
def model(tmp_path):
    """It has run, and its file has been overwritten."""
    proto = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 67] x) => (float[n, 45] y) { h = MatMul(x, w) r = Relu(h) y = Gemm<transB = 1>(r, v) }"""
    )
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
    onnx.save(proto, path := tmp_path / "model.onnx")
    loaded = sc.load(path, device="cpu")
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_allclose(loaded(X)["y"], expected(X), atol=1e-3)
    return loaded


def released(model):
    return [type(weight.value) is Released for _, weight in model.members() if isinstance(weight, sc.Tensor)]


def assert_unchanged(model):
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(dict(model.members())[name], array)


def test_later_calls_and_other_programs_read_the_packed_copy(model):
    before = sc.debug.memory()
    np.testing.assert_allclose(model(X[:11])["y"], expected(X[:11]), atol=1e-3)
    np.testing.assert_allclose(sc.jit(lambda x: -model(x)["y"])(X), -expected(X), atol=1e-3)
    assert released(model) == [True, True]
    assert sc.debug.memory().prepared_bytes == before.prepared_bytes


def test_weights_can_be_read_from_any_thread(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_unchanged, [model] * 4))
    np.testing.assert_allclose(model(X[:1])["y"], expected(X[:1]), atol=1e-3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.T.T + 0])
def test_a_weight_can_be_copied(model, duplicate):
    np.testing.assert_array_equal(duplicate(dict(model.members())["v"]), WEIGHTS["v"])


def test_a_weight_can_be_written_to(model):
    dict(model.members())["v"][0] = 0
    np.testing.assert_allclose(model(X)["y"], expected(X) * (np.arange(45) > 0), atol=1e-3)


def test_the_model_can_be_saved(model, tmp_path):
    sc.save(model, tmp_path / "again.onnx")
    for stored in onnx.load(tmp_path / "again.onnx").graph.initializer:
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), WEIGHTS[stored.name])


def test_the_model_can_be_trained(model):
    gradient = sc.grad(lambda own: own(X)["y"].sum())
    sc.optim.SGD(model, 0.5).step(gradient(model))
    want = WEIGHTS["v"] - 0.5 * np.maximum(X @ WEIGHTS["w"], 0).sum(0)
    np.testing.assert_allclose(dict(model.members())["v"], want, atol=1e-3)
    model(X)
    assert released(model) == [False, False]


def test_a_weight_that_is_also_read_as_it_is_stays():
    table = sc.asarray(random(33, 20), device="cpu")
    sc.jit(lambda ids: table[ids] @ table.T)(np.arange(15))
    assert type(table.value) is not Released


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("form", ["avx2", "sse2"], indirect=True)
def test_8_bit_weights_come_back_as_they_were(form, dtype, transposed):
    numbers = np.random.default_rng(0).integers(0, 256, (37, 811) if transposed else (811, 37)).astype(dtype)
    weights, x = sc.asarray(numbers, device="cpu"), np.ones((9, 811), np.uint8)

    def multiply(x):
        matrix = (weights.T if transposed else weights).value
        return wrap(integer_matmul(x.value, matrix, x.value.like(0), matrix.like(0)))

    np.testing.assert_array_equal(sc.jit(multiply)(x)[0], numbers.sum(int(transposed)))
    assert type(weights.value) is Released
    np.testing.assert_array_equal(weights, numbers)


def test_a_transformer_reads_the_same_copy_for_one_token():
    weights = sc.asarray(random(32, 48), device="cpu")

    def layer(x):
        queries = (x @ weights).reshape(1, 1, -1, 48)
        return sc.nn.scaled_dot_product_attention(queries, *[sc.asarray(random(1, 1, 9, 48), device="cpu")] * 2)

    many, one = (sc.jit(layer)(random(20, 32)[:count]) for count in (20, 1))
    np.testing.assert_allclose(one, many[:, :, :1], atol=1e-4)
    assert type(weights.value) is Released
