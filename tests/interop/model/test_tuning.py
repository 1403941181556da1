"""Training a loaded model: its modes, what stays frozen, and that nothing answers from old weights."""

import numpy as np
import pytest
from onnx import helper

import secant as sc
from tests.interop.building import assert_close, build, dense, floats, node, onnxruntime_session, save
from tests.interop.formats.keras.test_keras_files import BIAS, KERNEL, layer, sequential, tfjs
from tests.interop.formats.keras.test_keras_files import dense as keras_dense
from tests.interop.formats.tfjs import test_tfjs_graph as tf

X = floats(6, 3, 2, 2) * 2 + 1
NORM = {"gamma": floats(3), "beta": floats(3, seed=1), "mean": floats(3, seed=2), "var": 1 + floats(3) ** 2}
EPSILON = 1e-3


def onnx_norm(folder, opset=17):
    norm = node("BatchNormalization", "x,gamma,beta,mean,var", epsilon=EPSILON, momentum=0.8)
    return save(build([norm], {"x": X}, NORM, opset=opset), folder), 0.8, 0


def tensorflow_norm(folder):
    nodes = [tf.placeholder("x", shape=X.shape), *(tf.node(name, "Const", dtype=tf.FLOAT) for name in NORM)]
    nodes.append(tf.node("read", "Identity", "mean"))
    options = {"is_training": {"b": False}, "epsilon": {"f": EPSILON}, "data_format": {"s": "TkNIVw=="}}  # NCHW
    nodes.append(tf.node("y", "FusedBatchNormV3", "x", "gamma", "beta", "read", "var", **options))
    data = b"".join(array.tobytes() for array in NORM.values())
    return tf.write(folder, nodes, [tf.weight(name, [3]) for name in NORM], data), 0.99, 1


def keras_norm(folder, **options):
    norm = layer("BatchNormalization", "y", axis=1, momentum=0.7, batch_input_shape=X.shape, **options)
    roles = ("gamma", "beta", "moving_mean", "moving_variance")
    return tfjs(folder, sequential(norm), {f"y/{role}": x for role, x in zip(roles, NORM.values())}), 0.7, 0


def normalised(mean, var):
    mean, var, gamma, beta = (x.reshape(3, 1, 1) for x in (mean, var, NORM["gamma"], NORM["beta"]))
    return (X - mean) / np.sqrt(var + np.float32(EPSILON)) * gamma + beta


@pytest.mark.parametrize("make", [onnx_norm, lambda folder: onnx_norm(folder, 11), tensorflow_norm, keras_norm])
@pytest.mark.parametrize("transform", [lambda f: f, sc.jit])
def test_batch_norm_follows_the_mode(make, transform, tmp_path):
    path, momentum, correction = make(tmp_path)
    model = sc.load(path, device="reference")

    def loss(model):
        y = model(X)["y"]
        return (y**3).sum(), y

    step = transform(lambda: sc.grad(loss, has_aux=True)(model)[1])
    assert_close(step(), normalised(NORM["mean"], NORM["var"]))
    model.train()
    assert_close(step(), normalised(X.mean((0, 2, 3)), X.var((0, 2, 3))))
    mean = momentum * NORM["mean"] + (1 - momentum) * X.mean((0, 2, 3))
    var = momentum * NORM["var"] + (1 - momentum) * X.var((0, 2, 3), ddof=correction)
    model.eval()
    assert_close(step(), normalised(mean, var))
    assert_close(model(X)["y"], normalised(mean, var))


def test_batch_statistics_are_differentiated_too(tmp_path):
    model = sc.load(onnx_norm(tmp_path)[0]).train()
    gradient = sc.grad(lambda x: model(x)["y"].sum())(X)
    np.testing.assert_allclose(gradient, 0, atol=1e-5)  # the sum is that of beta, whatever x is


def test_a_keras_layer_that_does_not_train_is_frozen_and_stays_in_inference_mode(tmp_path):
    model = sc.load(keras_norm(tmp_path, trainable=False)[0], device="reference").train()
    assert not model.parameters()
    assert_close(model(X)["y"], normalised(NORM["mean"], NORM["var"]))
    assert list(model.unfreeze("y/*").parameters()) == ["y/gamma", "y/beta"]


def test_a_running_statistic_that_is_shared_is_refused(tmp_path):
    proto = build([node("BatchNormalization", "x,var,beta,mean,var")], {"x": X}, NORM)
    with pytest.raises(sc.SecantError, match="cannot update its running statistic 'var'"):
        sc.load(save(proto, tmp_path)).train()(X)


ONES = np.ones((50, 4, 40), np.float32)


def onnx_dropout(opset):
    by_input = node("Dropout", "x,ratio,off"), {"ratio": np.float32(0.25), "off": np.array(False)}
    dropout, constants = by_input if opset >= 12 else (node("Dropout", "x", ratio=0.25), {})
    return lambda folder: save(build([dropout], {"x": ONES}, constants, opset=opset), folder)


def keras_noise(kind, **options):
    return lambda folder: tfjs(folder, sequential(layer(kind, "y", batch_input_shape=ONES.shape, **options)), {})


@pytest.mark.parametrize(
    ("make", "variance", "is_same_along_time"),
    [
        *((onnx_dropout(opset), 1 / 3, False) for opset in (9, 11, 13)),
        (keras_noise("Dropout", rate=0.25), 1 / 3, False),
        (keras_noise("Dropout", rate=0.25, noise_shape=[None, 1, None]), 1 / 3, True),
        (keras_noise("SpatialDropout1D", rate=0.25), 1 / 3, True),
        (keras_noise("GaussianDropout", rate=0.25), 1 / 3, False),
        (keras_noise("GaussianNoise", stddev=0.5), 0.25, False),
    ],
)
def test_dropout_follows_the_mode(make, variance, is_same_along_time, tmp_path):
    sc.random.seed(0)
    model = sc.load(make(tmp_path), device="reference")
    call = sc.jit(lambda: model(ONES)["y"])
    np.testing.assert_array_equal(call(), ONES)
    model.train()
    y = np.asarray(call())
    assert (y.mean(), y.var()) == pytest.approx((1, variance), abs=0.04)
    assert (y == y[:, :1]).all() == is_same_along_time
    assert (y != np.asarray(call())).any()
    np.testing.assert_array_equal(model.eval()(ONES)["y"], ONES)


def test_alpha_dropout_keeps_the_mean_and_the_variance(tmp_path):
    sc.random.seed(0)
    x = floats(*ONES.shape)
    y = np.asarray(sc.load(keras_noise("AlphaDropout", rate=0.25)(tmp_path), device="reference").train()(x)["y"])
    assert (y.mean(), y.var(), np.mean(y == np.median(y[y < -1]))) == pytest.approx((0, 1, 0.25), abs=0.04)


@pytest.mark.parametrize(("option", "last"), [("dropout", {0, 6}), ("recurrent_dropout", {1, 7})])
def test_a_recurrent_layer_drops_the_same_features_at_every_step(option, last, tmp_path):
    """The layer adds up its three inputs."""
    rnn = layer("SimpleRNN", "y", units=1, activation="linear", use_bias=False, batch_input_shape=[None, 3, 1])
    rnn["config"][option], one = 0.5, np.ones((1, 1), np.float32)
    model = sc.load(tfjs(tmp_path, sequential(rnn), {"y/kernel": one, "y/recurrent_kernel": one}), device="reference")
    x = np.ones((64, 3, 1), np.float32)
    assert set(np.ravel(model(x)["y"])) == {3}
    assert set(np.ravel(model.train()(x)["y"])) == last


def test_a_gru_carries_its_state_over_whole_under_recurrent_dropout(tmp_path):
    """Each of three steps keeps half the state and adds a half, and the products with the state are 0."""
    options = {"activation": "linear", "recurrent_activation": "sigmoid", "use_bias": False, "recurrent_dropout": 0.5}
    gru = layer("GRU", "y", units=1, batch_input_shape=[None, 3, 1], **options)
    weights = {"y/kernel": np.float32([[0, 0, 1]]), "y/recurrent_kernel": np.float32([[0, 0, 0]])}
    model = sc.load(tfjs(tmp_path, sequential(gru), weights), device="reference").train()
    assert set(np.ravel(model(np.ones((64, 3, 1), np.float32))["y"])) == {0.875}


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("option", "kernel", "recurrent_kernel", "last"),
    [("dropout", [0, 0, 1, 1], [0, 0, 0, 0], {0, 6, 18}), ("recurrent_dropout", [0, 0, 1, 1], [0, 0, 1, 0], {6, 62})],
)
def test_conv_lstm_drops_for_each_gate_alike_at_every_step(
    option, kernel, recurrent_kernel, last, data_format, tmp_path
):
    """The first two gates are 1, so the result is the output gate times the sum of the candidates."""
    options = {"activation": "linear", "recurrent_activation": "linear", "data_format": data_format, option: 0.5}
    rnn = layer("ConvLSTM1D", "y", filters=1, kernel_size=1, batch_input_shape=[None, 3, 1, 1], **options)
    weights = {"y/kernel": [[kernel]], "y/recurrent_kernel": [[recurrent_kernel]], "y/bias": [1, 1, 0, 1]}
    path = tfjs(tmp_path, sequential(rnn), {name: np.float32(x) for name, x in weights.items()})
    model, x = sc.load(path, device="reference"), np.ones((128, 3, 1, 1), np.float32)
    assert len(set(np.ravel(model(x)["y"]))) == 1
    assert set(np.ravel(model.train()(x)["y"])) == last


@pytest.mark.parametrize("kind", ["Attention", "AdditiveAttention"])
def test_attention_drops_its_scores(kind, tmp_path):
    start = layer("InputLayer", "x", batch_input_shape=[None, 2, 1]) | {"inbound_nodes": []}
    attention = layer(kind, "y", dropout=0.5, use_scale=False) | {"inbound_nodes": [[["x", 0, 0, {}]] * 2]}
    config = layer("Functional", "m", layers=[start, attention], input_layers=["x", 0, 0], output_layers=["y", 0, 0])
    model, x = sc.load(tfjs(tmp_path, config, {}), device="reference"), np.ones((64, 2, 1), np.float32)
    assert set(np.ravel(model(x)["y"])) == {1}
    assert set(np.ravel(model.train()(x)["y"])) == {0, 1, 2}


def test_statistics_in_plain_arithmetic_do_not_train(tmp_path):
    nodes = [node("Add", "x,bn/moving_mean", "centred"), node("Mul", "centred,bn/gamma")]
    proto = build(nodes, {"x": floats(3)}, {"bn/moving_mean": floats(3), "bn/gamma": floats(3)})
    assert list(sc.load(save(proto, tmp_path)).parameters()) == ["bn/gamma"]


def test_gradients_pass_through_unique(tmp_path):
    model = sc.load(save(build([node("Unique", "x")], {"x": floats(3)}), tmp_path))
    assert sc.grad(lambda x: model(x)["y"].sum())(np.float32([2, 1, 2])).tolist() == [1, 1, 0]


def test_a_graphs_learning_phase_follows_the_mode_and_can_be_passed(tmp_path):
    flag = {"dtype": {"type": "DT_BOOL"}}
    nodes = [tf.placeholder("x"), tf.node("off", "Const", **flag), tf.node("minus", "Neg", "x")]
    nodes.append(tf.node("keras_learning_phase", "PlaceholderWithDefault", "off", shape={"shape": {}}, **flag))
    nodes.append(tf.node("y", "SelectV2", "keras_learning_phase", "minus", "x"))
    model = sc.load(tf.write(tmp_path, nodes, [tf.weight("off", [], "bool")], b"\0"), device="reference")
    assert model(tf.X)["y"].tolist() == [[1, 2]]
    assert model({"x": tf.X, "keras_learning_phase:0": True})["y"].tolist() == [[-1, -2]]
    assert model.train()(tf.X)["y"].tolist() == [[-1, -2]]
    assert model.values["minus:0"] == model.values.get("minus:0") == model.values["minus"]
    assert "minus:0" in model.values and "minus:1" not in model.values


def test_an_onnx_input_with_a_default_can_be_passed(tmp_path):
    proto, x = dense(), floats(2, 3)
    proto.graph.input.append(helper.make_tensor_value_info("b", 1, [4]))
    path = save(proto, tmp_path)
    model, session = sc.load(path, device="reference"), onnxruntime_session(path)
    assert list(model.inputs) == ["x"]
    for inputs in ({"x": x, "b": floats(4, seed=5)}, {"x": x}):
        assert_close(model(inputs)["y"], session.run(None, inputs)[0])
        assert_close(model(**inputs)["y"], session.run(None, inputs)[0])
    with pytest.raises(sc.SecantError, match="the input 'b' has the shape"):
        model(x, b=floats(5))


def test_a_variable_that_the_graph_assigns_is_a_buffer():
    from secant.interop.formats.tensorflow.dialect import DIALECT
    from secant.interop.graph.source import SourceGraph, SourceNode
    from secant.interop.model.model import Model

    nodes = [("read", "ReadVariableOp", "state"), ("sum", "AddV2", "x,read"), ("y", "AssignVariableOp", "state,sum")]
    nodes = tuple(SourceNode(name, op, 1, tuple(inputs.split(",")), (name,), {}) for name, op, inputs in nodes)
    stored, declared = {"state": floats(2)}, {"x": sc.Spec((2,))}
    graph = SourceGraph(DIALECT, "model", ("x",), ("y",), nodes, stored, declared, trainable={"state": True})
    model = Model(graph, "reference")
    assert (list(model.parameters()), list(model.state_dict())) == ([], ["state"])


def onnx_softmax(folder):
    nodes = [node("MatMul", "x,w", "scores"), node("Softmax", "scores", "p"), node("Identity", "p")]
    return save(build(nodes, {"x": sc.Spec(("batch", 2))}, {"w": KERNEL}), folder), "scores"


def keras_softmax(folder):
    weights = {"dense/kernel": KERNEL, "dense/bias": BIAS}
    return tfjs(folder, sequential(keras_dense(activation="softmax")), weights), "dense/linear"


@pytest.mark.parametrize("make", [onnx_softmax, keras_softmax])
def test_cross_entropy_of_a_softmax_names_the_value_to_cut_at(make, tmp_path):
    (path, logits), batch = make(tmp_path), (floats(4, 2), np.array([0, 1, 1, 0]))
    loaded = sc.load(path, device="reference")
    model = sc.nn.Sequential(loaded)

    def loss(model, batch):
        return sc.nn.cross_entropy(model(batch[0]), batch[1])

    def fit(model, batch):
        return sc.fit(model, batch, loss=loss, optimizer=sc.optim.SGD(model, lr=0.1), progress=False)

    for attempt in (loss, sc.grad(loss), sc.jit(sc.grad(loss)), fit):
        with pytest.raises(sc.SecantError, match=rf"model\.cut\(outputs='{logits}'\)"):
            attempt(model, batch)
        attempt(sc.nn.Sequential(loaded.cut(outputs=logits)), batch)


def test_a_frozen_weight_costs_no_product(tmp_path):
    nodes = [node("MatMul", "x,first", "h"), node("MatMul", "h,second")]
    model = sc.load(save(build(nodes, {"x": floats(2, 3)}, {"first": floats(3, 3), "second": floats(3, 4)}), tmp_path))

    def products():
        graph = sc.trace(lambda x: sc.value_and_grad(lambda model: model(x)["y"].sum())(model), floats(2, 3))
        return str(graph).count("matmul")

    assert products() == 5
    model.freeze("first")
    assert products() == 3


def test_no_model_answers_from_its_old_weights(tmp_path):
    """The CPU packs filters and folds batch norm once, for each program that reads them."""
    nodes = [node("Conv", "x,w", "c"), node("BatchNormalization", "c,gamma,beta,mean,var", "n"), node("Relu", "n")]
    weights = {"w": floats(3, 3, 1, 1), **NORM}
    model = sc.load(save(build(nodes, {"x": X}, weights), tmp_path))
    part, optimizer = model.cut(outputs="y"), sc.optim.SGD(model, lr=0.01)
    calls = [model, part, sc.jit(model)]

    def update():
        optimizer.step(sc.grad(lambda model: model(X)["y"].mean())(model))

    def in_place():
        model.parameters()["w"][0] = 2

    step = sc.jit(update)
    changes = [dict, update, step, step, model.train, step, step, model.eval, in_place]
    for change in [*changes, lambda: model.load_state_dict(weights)]:
        change()
        now = build(nodes, {"x": X}, {name: np.asarray(x) for name, x in model.state_dict().items()})
        (want,) = onnxruntime_session(save(now, tmp_path, "now.onnx")).run(None, {"x": X})
        for call in [part] if model.training else calls:
            assert_close(call(X)["y"], want)
