"""Layers and ops in the corners where a plausible reading differs from what Keras computes."""

import numpy as np
import pytest

from tests.interop.building import assert_close, floats
from tests.interop.keras.test_keras_files import layer, load, sequential, tfjs

DOCUMENTS = np.array([[[1, 2, 0], [3, 0, 0], [0, 0, 0]], [[2, 2, 1], [1, 0, 0], [3, 1, 0]]], np.float32)
TABLE = floats(4, 2)


def written(folder, version, config, weights):
    return load(tfjs(folder, {"keras_version": version, "model_config": config}, weights))


def summing(name):
    """With identity matrices for its weights, this layer adds up the steps that the mask keeps."""
    return layer("SimpleRNN", name, units=2, activation="linear", use_bias=False)


def over_sentences(folder, version, *layers):
    words = layer("Embedding", "words", input_dim=4, output_dim=2, mask_zero=True, batch_input_shape=[None] * 3)
    weights = {
        "words/embeddings": TABLE,
        **dict.fromkeys(["inner/kernel", "inner/recurrent_kernel"], np.eye(2, dtype="f")),
    }
    (y,) = written(folder, version, sequential(words, *layers), weights)(DOCUMENTS).values()
    return y


SENTENCES = (TABLE[DOCUMENTS.astype(int)] * (DOCUMENTS > 0)[..., None]).sum(2)


@pytest.mark.parametrize("version", ["2.15.0", "3.8.0"])
@pytest.mark.parametrize("inner", [summing("inner"), sequential(summing("inner"), name="nested")])
def test_time_distributed_gives_its_layer_the_mask(tmp_path, version, inner):
    assert_close(over_sentences(tmp_path, version, layer("TimeDistributed", "each", layer=inner)), SENTENCES)


def test_in_keras_2_a_step_of_time_distributed_is_masked_if_all_of_it_was(tmp_path):
    layers = layer("TimeDistributed", "each", layer=summing("inner")), layer("GlobalAveragePooling1D", "mean")
    assert_close(over_sentences(tmp_path, "2.15.0", *layers), SENTENCES.sum(1) / np.float32([[2], [3]]))


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_the_bias_of_einsum_dense_has_the_axes_that_an_ellipsis_stands_for(tmp_path, batch):
    options = {"equation": "ab...,bc->ac...", "output_shape": [2], "bias_axes": "c", "batch_input_shape": [None, 3, 4]}
    x, kernel, bias = floats(batch, 3, 4), floats(3, 2), floats(2, 1)
    model = written(
        tmp_path, "3.8.0", sequential(layer("EinsumDense", "e", **options)), {"e/kernel": kernel, "e/bias": bias}
    )
    assert_close(model(x)["e"], np.einsum("abd,bc->acd", x, kernel) + bias)


def test_a_row_that_is_all_hidden_has_even_weights_in_float16_too(tmp_path):
    start = layer("InputLayer", "x", batch_input_shape=[None, 2, 2], dtype="float16") | {"inbound_nodes": []}
    mask = layer("InputLayer", "mask", batch_input_shape=[None, 2, 2], dtype="bool") | {"inbound_nodes": []}
    softmax = layer("Softmax", "y") | {"inbound_nodes": [[["x", 0, 0, {"mask": ["mask", 0, 0]}]]]}
    ends = {"input_layers": [["x", 0, 0], ["mask", 0, 0]], "output_layers": [["y", 0, 0]]}
    model = written(tmp_path, "2.15.0", layer("Functional", "model", layers=[start, mask, softmax], **ends), {})
    assert model(np.ones((1, 2, 2)), [[[True, False], [False, False]]])["y"].tolist() == [[[1, 0], [0.5, 0.5]]]


X, INTEGERS = floats(2, 3, 2), np.int32([[1, 2], [-1, -2]])


def softmax(axis):
    return np.exp(X) / np.exp(X).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("op", "x", "options", "expected"),
    [
        ("math.reduce_mean", INTEGERS, {"axis": 1}, np.int32([1, -1])),
        ("math.reduce_sum", INTEGERS, {}, np.array(0, np.int32)),
        ("math.reduce_prod", INTEGERS, {"axis": [0]}, np.int32([-1, -4])),
        ("nn.softmax", X, {"axis": None}, softmax(-1)),
        ("Mean", INTEGERS, {"axis": 1}, np.float32([1.5, -1.5])),
        ("Sum", INTEGERS, {"axis": 1}, np.int32([3, -3])),
        ("Sum", INTEGERS > 0, {"axis": 1}, np.int32([2, 0])),
        ("Sum", np.uint8([[200, 200]]), {"axis": 1}, np.uint32([400])),
        ("Softmax", X, {"axis": None}, softmax(None)),
        ("Softmax", X, {"axis": [1, 2]}, softmax((1, 2))),
        ("LogSoftmax", X, {"axis": [1, 2]}, np.log(softmax((1, 2)))),
    ],
)
def test_an_op_follows_the_library_that_it_came_from(tmp_path, op, x, options, expected):
    start = layer("InputLayer", "x", batch_input_shape=x.shape, dtype=str(x.dtype)) | {"inbound_nodes": []}
    if "." in op:
        version, call = "2.15.0", layer("TFOpLambda", "y", function=op) | {"inbound_nodes": [["x", 0, 0, options]]}
    else:
        tensor = {"class_name": "__keras_tensor__", "config": {"keras_history": ["x", 0, 0]}}
        version, call = "3.8.0", layer(op, "y", **options) | {"inbound_nodes": [{"args": [tensor]}]}
    config = layer("Functional", "model", layers=[start, call], input_layers=["x", 0, 0], output_layers=["y", 0, 0])
    assert_close(written(tmp_path, version, config, {})(x)["y"], expected)


def joined(folder, version, last, *inputs):
    """The result of one layer, which is called on all the inputs."""
    links = [[f"x{n}", 0, 0, {}] for n in range(len(inputs))]
    starts = [
        layer("InputLayer", name, batch_input_shape=x.shape, dtype=str(x.dtype)) | {"inbound_nodes": []}
        for (name, *_), x in zip(links, inputs)
    ]
    ends = {"input_layers": [link[:3] for link in links], "output_layers": [["y", 0, 0]]}
    config = layer("Functional", "model", layers=[*starts, last | {"inbound_nodes": [links]}], **ends)
    return written(folder, version, config, {})(*inputs)["y"]


@pytest.mark.parametrize(
    ("version", "length", "product"), [("2.15.0", 0.01, 1e-4), ("3.4.1", 0.01, 0.01), ("3.16.0", 1, 0.01)]
)
def test_the_least_norm_that_is_divided_by_is_the_writers(tmp_path, version, length, product):
    x = np.float32([[1e-8, 0]])
    assert_close(joined(tmp_path, version, layer("UnitNormalization", "y"), x), np.float32([[length, 0]]))
    assert_close(joined(tmp_path, version, layer("Dot", "y", axes=1, normalize=True), x, x), np.float32([[product]]))
