"""Layers and ops in the corners where a plausible reading differs from what Keras computes."""

import numpy as np
import pytest

import secant as sc
from tests.interop.building import assert_close, floats
from tests.interop.formats.keras.test_keras_files import layer, load, sequential, tfjs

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
        ("math.truediv", INTEGERS, {"y": 3}, INTEGERS / 3),
        ("where", INTEGERS > 0, {"x": 1, "y": 0}, np.int32([[1, 1], [0, 0]])),
        ("compat.v1.gather", X, {"indices": [2], "validate_indices": None, "axis": 1, "batch_dims": 0}, X[:, 2:]),
        ("compat.v1.gather", X, {"indices": [2, 0], "axis": None, "batch_dims": 1}, X[[0, 1], [2, 0]]),
        ("linalg.matmul", X, {"b": [[1, 2]], "adjoint_b": True}, X @ np.float32([[1], [2]])),
        ("math.l2_normalize", X, {"axis": 1, "epsilon": 100.0}, X / 10),
        ("__operators__.eq", INTEGERS, {"other": 1}, INTEGERS == 1),
        ("Where", INTEGERS > 0, {"x1": 1, "x2": 0}, np.int32([[1, 1], [0, 0]])),
        ("Multiply", INTEGERS > 0, {"y": 2}, np.int32([[2, 2], [0, 0]])),
        ("Multiply", np.int64([[1]]), {"y": 2}, np.int64([[2]])),
        ("Floor", INTEGERS, {}, np.float32(INTEGERS)),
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
    if not op[0].isupper():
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


def tensor(name, output=0):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, output]}}


def called(entry, *arguments, **keywords):
    """A layer with one call, in the form of Keras 3, which is read for any version."""
    entry["config"]["trainable"] = True
    return entry | {"inbound_nodes": [{"args": arguments, "kwargs": keywords}]}


def functional(inputs, *layers, name="model", **ends):
    starts = [layer("InputLayer", key, batch_shape=x.shape, dtype=str(x.dtype)) for key, x in inputs.items()]
    ends = {"input_layers": [[key, 0, 0] for key in inputs], "output_layers": ["y", 0, 0]} | ends
    return layer("Functional", name, layers=[*starts, *layers], **ends)


STEPS = {"x": np.float32([[[1, 2], [9, 9], [4, 8]]]), "state": np.float32([[16, 32]]), "m": np.array([[0, 1, 1]], bool)}
HIDING = called(layer("Masking", "hidden", mask_value=9), tensor("x"))
COUNTING = {"kernel": np.eye(2, dtype="f"), "recurrent_kernel": 2 * np.eye(2, dtype="f")}  # each step doubles the sum


def over_steps(folder, version, last, name="y"):
    weights = {f"{name}/{role}": array for role, array in COUNTING.items()}
    return written(folder, version, functional(STEPS, HIDING, last), weights)


@pytest.mark.parametrize(
    ("version", "keywords", "expected"),
    [
        ("2.15.0", {"initial_state": tensor("state")}, [70, 140]),
        ("3.8.0", {"initial_state": tensor("state")}, [136, 272]),
        ("3.8.0", {"initial_state": tensor("state"), "mask": tensor("m")}, [68, 136]),
        ("2.15.0", {"mask": None}, [8, 16]),
        ("3.8.0", {"mask": None}, [6, 12]),
    ],
)
def test_which_mask_a_recurrent_layer_follows(tmp_path, version, keywords, expected):
    model = over_steps(tmp_path, version, called(summing("y"), tensor("hidden"), **keywords))
    assert model(STEPS)["y"].tolist() == [expected]


@pytest.mark.parametrize("version", ["2.15.0", "3.8.0"])
def test_a_nested_model_follows_the_mask_that_it_is_called_with(tmp_path, version):
    nested = called(sequential(summing("inner"), name="y"), tensor("x"), mask=tensor("m"))
    assert over_steps(tmp_path, version, nested, "inner")(STEPS)["y"].tolist() == [[22, 26]]


@pytest.mark.parametrize(("version", "second"), [("2.15.0", [1258, 2354]), ("3.8.0", [154, 290])])
def test_the_initial_state_of_a_stateful_layer(tmp_path, version, second):
    rnn = summing("y")
    rnn["config"]["stateful"] = True
    model = over_steps(tmp_path, version, called(rnn, tensor("x"), initial_state=tensor("state")))
    assert [model(STEPS)["y"].tolist() for _ in range(2)] == [[[154, 290]], [second]]


def test_attention_takes_none_among_its_masks_for_no_mask(tmp_path):
    attention = called(
        layer("Attention", "y", use_scale=False), [tensor("hidden"), tensor("x")], mask=[None, tensor("m")]
    )
    model = written(tmp_path, "3.8.0", functional(STEPS, HIDING, attention), {})
    assert model(STEPS)["y"][0, 1].tolist() == [6.5, 8.5]  # the query is all zeros there


def test_the_outputs_of_a_nested_model_are_numbered_by_their_keys(tmp_path):
    scaled = [called(layer("Rescaling", f"by_{scale}", scale=scale), tensor("x")) for scale in (2, 3)]
    inner = functional({"x": X}, *scaled, name="inner", output_layers={"z": ["by_2", 0, 0], "a": ["by_3", 0, 0]})
    last = called(layer("Subtract", "y"), [tensor("inner", 0), tensor("inner", 1)])
    assert_close(written(tmp_path, "3.8.0", functional({"x": X}, called(inner, tensor("x")), last), {})(X)["y"], X)


@pytest.mark.parametrize("starts", [{}, {"input_layers": {"z": ["z", 0, 0], "a": ["a", 0, 0]}}])
def test_a_nested_model_takes_a_dict_by_its_keys(tmp_path, starts):
    inputs = {"z": 3 * X, "a": X}
    inner = functional(inputs, called(layer("Subtract", "y"), [tensor("z"), tensor("a")]), name="y", **starts)
    config = functional(inputs, called(inner, {"a": tensor("a"), "z": tensor("z")}))
    assert_close(written(tmp_path, "3.8.0", config, {})(inputs)["y"], 2 * X)


@pytest.mark.parametrize(
    ("kind", "options", "x", "expected"),
    [
        ("SpatialDropout1D", {"rate": 0.5}, X, X),
        ("Discretization", {"bin_boundaries": [0], "dtype": "float32"}, X, np.int32(X >= 0)),
        ("Discretization", {"bin_boundaries": [0], "dtype": "int64"}, X, np.int64(X >= 0)),
    ],
)
def test_a_layer_that_does_not_say_whether_it_trains_is_no_op(tmp_path, kind, options, x, expected):
    last = layer(kind, "y", **options) | {"inbound_nodes": [{"args": [tensor("x")]}]}
    assert_close(written(tmp_path, "3.16.0", functional({"x": x}, last), {})(x)["y"], expected)


def test_category_encoding_counts_along_the_second_axis(tmp_path):
    counting = layer("CategoryEncoding", "y", num_tokens=2, output_mode="count")
    assert joined(tmp_path, "3.8.0", counting, np.int32([[[0, 1], [0, 1]]])).tolist() == [[[2, 0], [0, 2]]]


def test_the_statistics_that_normalization_is_given_broadcast(tmp_path):
    norm = layer("Normalization", "y", axis=[1, 2], mean=[1, 2], variance=[4, 16])
    assert_close(joined(tmp_path, "3.8.0", norm, X), (X - np.float32([1, 2])) / np.float32([2, 4]))


def test_keras_2_reshapes_the_weights_of_layer_norm_whose_axes_are_out_of_order(tmp_path):
    norm, gamma = layer("LayerNormalization", "y", axis=[2, 1], center=False, batch_input_shape=X.shape), floats(2, 3)
    expected = (X - X.mean((1, 2), keepdims=True)) / np.sqrt(X.var((1, 2), keepdims=True) + 1e-3) * gamma.reshape(3, 2)
    assert_close(written(tmp_path, "2.15.0", sequential(norm), {"y/gamma": gamma})(X)["y"], expected)


@pytest.mark.parametrize(("version", "mean"), [("2.11.0", [5 / 3, 10 / 3]), ("2.15.0", [2.5, 5])])
def test_batch_norm_leaves_out_masked_steps_in_late_keras_2(tmp_path, version, mean):
    norm = called(layer("BatchNormalization", "y", center=False, scale=False, momentum=0), tensor("hidden"))
    weights = {"y/moving_mean": floats(2), "y/moving_variance": np.ones(2, "f")}
    model = written(tmp_path, version, functional(STEPS, HIDING, norm), weights).train()
    model(STEPS)
    assert_close(model.state_dict()["y/moving_mean"], np.float32(mean))


def test_a_comparison_that_keras_wrote_half_of_says_what_to_do(tmp_path):
    with pytest.raises(sc.ModelError, match=r'tf\.equal.*node "y"'):
        joined(tmp_path, "2.15.0", layer("TFOpLambda", "y", function="__operators__.eq"), X)


@pytest.mark.parametrize("bad", [-1, 4, np.nan])
def test_an_id_outside_an_embedding_raises(tmp_path, bad):
    words = layer("Embedding", "words", input_dim=4, output_dim=2, batch_input_shape=[None, 2])
    model = sc.load(tfjs(tmp_path, sequential(words), {"words/embeddings": TABLE}))
    for run in (model, sc.jit(model), sc.jit(sc.grad(lambda x: model(x)["words"].sum()))):
        with pytest.raises(sc.OutOfRangeError):
            run(np.float32([[0, bad]]))


def test_in_keras_2_a_token_outside_an_encoding_raises(tmp_path):
    encoding = layer("CategoryEncoding", "y", num_tokens=3, batch_input_shape=[None, 2])
    with pytest.raises(sc.SecantError, match="from 0 to 2"):
        written(tmp_path, "2.15.0", sequential(encoding), {})([[0, 3]])


@pytest.mark.parametrize(
    ("options", "outcomes"),
    [
        ({"dropout": 0.5}, {1, 9}),
        ({"dropout": 0.5, "implementation": 1}, {1, 3, 9}),
        ({"recurrent_dropout": 0.5}, {1, 3, 9}),
    ],
)
def test_each_gate_draws_its_own_dropout_where_keras_does(tmp_path, options, outcomes):
    """The result is the product of two gates and the candidate. The gates are 1 or 3, as they see their feature."""
    recurs = "recurrent_dropout" in options
    linear = {"activation": "linear", "recurrent_activation": "linear", "batch_input_shape": [None, 1 + recurs, 1]}
    seen, unseen = np.float32([[1, 0, 0, 1]]), np.zeros((1, 4), np.float32)
    kernel, recurrent = (unseen, seen) if recurs else (seen, unseen)
    weights = {"y/kernel": kernel, "y/recurrent_kernel": recurrent, "y/bias": np.float32([1, 0, 1, 1])}
    model = written(tmp_path, "2.15.0", sequential(layer("LSTM", "y", units=1, **linear, **options)), weights)
    y = model.train()(np.ones((200, 1 + recurs, 1)))["y"]
    assert set(np.ravel(y).tolist()) == outcomes
