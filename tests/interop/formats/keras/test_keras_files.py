"""Keras and TF.js files that the tests write themselves: each writer's habits, state, and damage."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import secant as sc

KERNEL, BIAS = np.array([[1, -2], [3, 4]], np.float32), np.array([0.5, -9], np.float32)
X = np.array([[1, 2]], np.float32)


def layer(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(*layers, name="model"):
    return layer("Sequential", name, layers=list(layers))


def dense(**config):
    return layer("Dense", "dense", units=2, batch_input_shape=[None, 2], **config)


def tfjs(folder, topology, weights):
    entries = [{"name": name, "shape": array.shape, "dtype": "float32"} for name, array in weights.items()]
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    (folder / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    (folder / "weights.bin").write_bytes(b"".join(array.tobytes() for array in weights.values()))
    return folder


def h5(path, config, write_kernel=lambda group: group.create_dataset("kernel", data=KERNEL), version="2.0.8"):
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(config), keras_version=version)
        group = file.create_group("model_weights/dense")
        group.attrs["weight_names"], group["bias"] = ["kernel", "bias"], BIAS
        write_kernel(group)
    return path


def load(path):
    return sc.load(path, device="reference")


def test_a_teachable_machine_export_opens_as_downloaded(tmp_path):
    body = sequential(layer("Flatten", "flatten", batch_input_shape=[None, 2]), name="sequential_1")
    head = sequential(dense(activation="relu"), name="sequential_3")
    tfjs(tmp_path, sequential(body, head), {"dense/kernel": KERNEL, "dense/bias": BIAS})
    (tmp_path / "metadata.json").write_text('{"labels": ["cat", "dog"], "imageSize": 224}')
    model = load(tmp_path)
    assert model.metadata["labels"] == ["cat", "dog"]
    assert list(model.parameters()) == ["sequential_3/dense/kernel", "sequential_3/dense/bias"]
    np.testing.assert_allclose(model(sequential_1_input=X)["sequential_3"], [[7.5, 0]])


def test_a_tfjs_file_written_from_keras_3_loads(tmp_path):
    tensor = {"class_name": "__keras_tensor__", "config": {"shape": [None, 2], "keras_history": ["x", 0, 0]}}
    policy = {"module": "keras", "class_name": "DTypePolicy", "config": {"name": "float32"}}
    layers = [
        layer("InputLayer", "x", batch_shape=[None, 2], dtype="float32") | {"inbound_nodes": []},
        layer("Dense", "dense", units=2, trainable=True, dtype=policy) | {"inbound_nodes": [{"args": [tensor]}]},
    ]
    config = layer("Functional", "model", layers=layers, input_layers=["x", 0, 0], output_layers=[["dense", 0, 0]])
    weights = {"model/dense/bias": BIAS, "model/dense/kernel": KERNEL}
    model = load(tfjs(tmp_path, {"keras_version": "3.8.0", "model_config": config}, weights))
    np.testing.assert_allclose(model(X)["dense"], X @ KERNEL + BIAS)


@pytest.mark.parametrize(("version", "slope"), [("2.0.8", 0.2), ("3.1.0", 1 / 6)])
def test_hard_sigmoid_has_its_writers_slope(tmp_path, version, slope):
    config = {"class_name": "Sequential", "config": [dense(activation="hard_sigmoid")]}
    model = load(h5(tmp_path / "m.h5", config, version=version))
    np.testing.assert_allclose(model(0 * X)["dense"], [[0.5 + 0.5 * slope, 0]], rtol=1e-6)


def test_a_stateful_layer_goes_on_where_it_stopped(tmp_path, device):
    rnn = layer("SimpleRNN", "rnn", units=2, stateful=True, use_bias=False, batch_input_shape=[1, None, 2])
    tfjs(tmp_path, sequential(rnn), {"rnn/kernel": KERNEL / 9, "rnn/recurrent_kernel": KERNEL.T / 9})
    model, x = sc.load(tmp_path, device=device), np.ones((1, 2, 2), np.float32)
    model(x)
    second = model(x)["rnn"]
    model.load_state_dict({"rnn/state_0": np.zeros((1, 2), np.float32)}, strict=False)
    np.testing.assert_allclose(model(np.ones((1, 4, 2), np.float32))["rnn"], second, rtol=1e-6)


def test_unknown_options_and_activations_are_listed_with_advice(tmp_path):
    path = h5(tmp_path / "m.h5", sequential(dense(novel=1, activation="mine")))
    with pytest.raises(sc.UnsupportedError, match=r"(?s)attribute 'novel'.*activations\.mine.*importer_op"):
        load(path)


def _virtual(group, other):
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "model_weights/dense/kernel", (2, 2))
    group.create_virtual_dataset("kernel", layout)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda group, other: group.__setitem__("kernel", h5py.ExternalLink(other, "model_weights")), "is a link"),
        (lambda group, other: group.create_dataset("kernel", (2, 2), "f4", external=[(other, 0, 16)]), "elsewhere"),
        (_virtual, "elsewhere"),
        (lambda group, other: group.create_dataset("kernel", (1 << 20, 1 << 20), "f4", chunks=(8, 8)), "claims"),
        (lambda group, other: None, "missing"),
    ],
)
def test_a_weight_that_is_not_in_the_file_is_refused(tmp_path, write, cause):
    other = str(h5(tmp_path / "other.h5", sequential(dense())))
    with pytest.raises(sc.ModelError, match=rf"m\.h5.*{cause}"):
        load(h5(tmp_path / "m.h5", sequential(dense()), lambda group: write(group, other)))


def test_a_zip_does_not_expand_without_bound(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", bytes(20 << 20))
        archive.writestr("model.weights.h5", b"")
    with pytest.raises(sc.ModelError, match="would unpack"):
        load(tmp_path / "m.keras")


def test_a_cycle_and_deep_nesting_are_errors(tmp_path):
    looped = layer("ReLU", "a") | {"inbound_nodes": [[["a", 0, 0, {}]]]}
    cycle = layer("Model", "model", layers=[looped], input_layers=[], output_layers=[["a", 0, 0]])
    deep = layer("ReLU", "a")
    for _ in range(40):
        deep = sequential(deep)
    for config, cause in ((cycle, "cycle"), (deep, "nested")):
        with pytest.raises(sc.ModelError, match=cause):
            load(tfjs(tmp_path, config, {}))


def test_a_long_chain_of_layers_runs(tmp_path):
    chain = [layer("Dropout", f"d{n}", rate=0.1, batch_input_shape=[None, 2]) for n in range(2000)]
    np.testing.assert_array_equal(load(tfjs(tmp_path, sequential(*chain), {}))(X)["d1999"], X)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


@pytest.mark.parametrize("name", ["keras-nested.keras", "keras-recurrent.keras"])
def test_a_damaged_configuration_gives_no_raw_exception(tmp_path, name):
    with zipfile.ZipFile(Path(__file__).with_name("models.zip")) as models, zipfile.ZipFile(models.open(name)) as model:
        model.extractall(tmp_path)
    config, rng = json.loads((tmp_path / "config.json").read_text()), np.random.default_rng(0)
    places, junk = list(_places(config)), [None, -1, 10**12, "x", [], {}, [[]], 0.5, True]
    for _ in range(60):
        holder, key = places[rng.integers(len(places))]
        before, holder[key] = holder[key], junk[rng.integers(len(junk))]
        (tmp_path / "config.json").write_text(json.dumps(config))
        holder[key] = before
        try:
            load(tmp_path)
        except sc.SecantError as error:
            assert str(tmp_path) in str(error)


def test_a_damaged_string_type_is_an_error(tmp_path):
    whole = h5(tmp_path / "m.h5", sequential(dense())).read_bytes()
    (tmp_path / "m.h5").write_bytes(whole.replace(b"\x19\x01\x01\x00", b"\x19\x07\x01\x00"))
    with pytest.raises(sc.ModelError, match=r"m\.h5"):
        load(tmp_path / "m.h5")


def test_damaged_bytes_give_no_raw_exception(tmp_path):
    whole, rng = h5(tmp_path / "m.h5", sequential(dense())).read_bytes(), np.random.default_rng(0)
    for trial in range(100):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.choice(np.flatnonzero(data), 2)] = rng.integers(256, size=2)
        (tmp_path / "m.h5").write_bytes(data[: rng.integers(len(data)) if trial % 5 == 0 else None].tobytes())
        try:
            load(tmp_path / "m.h5")
        except sc.SecantError as error:
            assert "m.h5" in str(error)


def archived(folder, config, weights, version):
    with h5py.File(folder / "weights", "w") as file:
        for group, arrays in weights.items():
            file.update({f"layers/{group}/vars/{number}": array for number, array in enumerate(arrays)})
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.write(folder / "weights", "model.weights.h5")
    return load(folder / "model.keras")


def test_a_layer_that_a_nested_sequential_shares_is_stored_once(tmp_path):
    config = sequential(sequential(dense(), name="inner"), dense())
    model = archived(tmp_path, config, {"sequential/layers/dense": (KERNEL, BIAS)}, "3.5.0")
    assert len(model.parameters()) == 2
    np.testing.assert_allclose(model(X)["dense"], (X @ KERNEL + BIAS) @ KERNEL + BIAS)


@pytest.mark.parametrize(
    ("version", "groups", "second"),
    [
        ("2.15.0", {"dense": (-KERNEL, BIAS)}, KERNEL),
        ("2.13.1", {"dense_1": (-KERNEL, BIAS)}, KERNEL),
        ("2.15.0", {"dense": (KERNEL.T, BIAS), "dense_1": (-KERNEL, BIAS)}, KERNEL.T),  # only the name is shared
    ],
)
def test_a_shared_layer_may_have_no_number_in_its_second_place(tmp_path, version, groups, second):
    config = sequential(sequential(dense(), name="inner"), dense(), layer("Dense", "last", units=2))
    model = archived(tmp_path, config, {"sequential/layers/dense": (KERNEL, BIAS), **groups}, version)
    np.testing.assert_allclose(model(X)["last"], ((X @ KERNEL + BIAS) @ second + BIAS) @ -KERNEL + BIAS)


def test_a_layer_that_two_models_in_one_share_is_stored_once_in_an_h5_file(tmp_path):
    both = sequential(sequential(dense(), name="a"), sequential(dense(), name="b"), name="dense")
    model = load(h5(tmp_path / "m.h5", sequential(both)))
    assert len(model.parameters()) == 2
    np.testing.assert_allclose(model(X)["dense"], (X @ KERNEL + BIAS) @ KERNEL + BIAS)


def test_bidirectional_does_not_share_the_weights_of_the_layer_that_it_copied(tmp_path):
    rnn = layer("SimpleRNN", "rnn", units=2, activation="linear", use_bias=False, return_sequences=True)
    both = layer("Bidirectional", "both", layer=rnn, merge_mode="sum", batch_input_shape=[None, 1, 2])
    kernels = {"forward_layer": KERNEL, "backward_layer": 2 * KERNEL, "layer": -KERNEL}
    weights = {f"bidirectional/{group}/cell": (kernel, KERNEL) for group, kernel in kernels.items()}
    model = archived(tmp_path, sequential(both, rnn), weights, "2.15.0")
    np.testing.assert_allclose(model(X[None])["rnn"], 3 * X[None] @ KERNEL @ -KERNEL)


def test_a_sequential_takes_other_batches_than_its_first(tmp_path):
    first = layer("Dense", "dense", units=2, batch_input_shape=[32, 2])
    np.testing.assert_allclose(load(h5(tmp_path / "m.h5", sequential(first)))(X)["dense"], X @ KERNEL + BIAS)


@pytest.mark.parametrize(("kind", "options"), [("RMSNormalization", {}), ("LayerNormalization", {"rms_scaling": True})])
def test_a_norm_in_float16_does_not_overflow(tmp_path, kind, options):
    norm = layer(kind, "y", batch_input_shape=[None, 2], dtype="float16", **options)
    group = "rms_normalization" if kind == "RMSNormalization" else "layer_normalization"
    y = archived(tmp_path, sequential(norm), {group: [np.float16([1, 2])]}, "3.16.0")(np.float16([[300, -300]]))["y"]
    np.testing.assert_array_equal(np.asarray(y), np.float16([[1, -2]]), strict=True)


def archive(path, config, arrays):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("config.json", json.dumps(config))
        file.writestr("metadata.json", '{"keras_version": "3.8.0"}')
        with h5py.File(path.with_suffix(".weights"), "w") as weights:
            weights.update({"layers/dense/vars/0": KERNEL, "layers/dense/vars/1": BIAS} | arrays)
        file.write(path.with_suffix(".weights"), "model.weights.h5")
    return path


@pytest.mark.parametrize("place", ["layers/dense/vars/2", "layers/dense/part/vars/0", "layers/other/vars/0", "vars/0"])
def test_an_archive_with_an_array_that_no_layer_uses_is_refused(tmp_path, place):
    with pytest.raises(sc.UnsupportedError, match=f"no layer uses, such as '{place}'"):
        load(archive(tmp_path / "m.keras", sequential(dense()), {place: BIAS}))


@pytest.mark.parametrize("place", ["scale", "/model_weights/other/kernel"])
def test_an_h5_file_with_an_array_that_no_layer_uses_is_refused(tmp_path, place):
    path = h5(tmp_path / "m.h5", sequential(dense()), lambda group: group.update({"kernel": KERNEL, place: BIAS}))
    with pytest.raises(sc.UnsupportedError, match=f"no layer uses.*{place}"):
        load(path)


@pytest.mark.parametrize("place", ["dense/kernel_scale", "other/kernel"])
def test_a_tfjs_file_with_an_array_that_no_layer_uses_is_refused(tmp_path, place):
    with pytest.raises(sc.UnsupportedError, match=f"no layer uses.*{place}"):
        load(tfjs(tmp_path, sequential(dense()), {"dense/kernel": KERNEL, "dense/bias": BIAS, place: BIAS}))


def test_the_state_of_an_optimizer_and_of_metrics_is_set_aside(tmp_path):
    config = sequential(dense())
    path = tfjs(tmp_path, config, {"dense/kernel": KERNEL, "dense/bias": BIAS, "dense/bias/m": BIAS}) / "model.json"
    path.write_text(path.read_text().replace('"dense/bias/m"', '"dense/bias/m", "group": "optimizer"'))
    in_archive = archive(tmp_path / "m.keras", config, {"optimizer/vars/0": BIAS, "metrics/mean/vars/0": BIAS})
    in_h5 = h5(tmp_path / "m.h5", config, lambda group: group.update({"kernel": KERNEL, "/optimizer_weights/m": BIAS}))
    for model in map(load, (path, in_archive, in_h5)):
        np.testing.assert_allclose(model(X)["dense"], X @ KERNEL + BIAS)


@pytest.mark.parametrize(("kernel", "words"), [(KERNEL.astype(np.int8), "is int8"), (KERNEL[:, :1], "units=2")])
def test_a_weight_must_fit_its_layer(tmp_path, kernel, words):
    with pytest.raises(sc.SecantError, match=words):
        load(archive(tmp_path / "m.keras", sequential(dense()), {"layers/dense/vars/0": kernel}))


@pytest.mark.parametrize(
    ("kind", "options", "shapes", "words"),
    [
        ("Conv1D", {"filters": 2, "kernel_size": [3]}, {"kernel": (2, 2, 2)}, "kernel_size"),
        ("DepthwiseConv1D", {"depth_multiplier": 2}, {"depthwise_kernel": (2, 2, 1)}, "depth_multiplier=2"),
        ("SimpleRNN", {"units": 3}, {"kernel": (2, 2), "recurrent_kernel": (2, 2)}, "units=3"),
        ("Embedding", {"input_dim": 3, "output_dim": 2}, {"embeddings": (4, 2)}, "input_dim=3"),
    ],
)
def test_a_weight_must_have_the_sizes_that_its_layer_states(tmp_path, kind, options, shapes, words):
    config = sequential(layer(kind, "y", use_bias=False, batch_input_shape=[None, 4, 2], **options))
    with pytest.raises(sc.ModelError, match=f"does not fit {words}"):
        load(tfjs(tmp_path, config, {f"y/{role}": np.ones(shape, np.float32) for role, shape in shapes.items()}))


def test_two_weights_of_one_name_are_refused(tmp_path):
    path = tfjs(tmp_path, sequential(dense()), {"dense/kernel": KERNEL, "dense/bias": BIAS, "again": -BIAS})
    (path / "model.json").write_text((path / "model.json").read_text().replace("again", "dense/bias"))
    with pytest.raises(sc.ModelError, match="'dense/bias' is stored twice"):
        load(path)
