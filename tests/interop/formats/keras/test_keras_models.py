"""Models that the real Keras 3 and Keras 2 saved, against the results that they gave. make_models.py makes them."""

import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import secant as sc
from secant.interop.formats.keras.ops import TABLE

ARCHIVE = Path(__file__).with_name("models.zip")
FOLDER = os.environ.get("KERAS_MODELS")
NAMES = sorted(os.listdir(FOLDER) if FOLDER else zipfile.ZipFile(ARCHIVE).namelist())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if FOLDER:
        return Path(FOLDER)
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(unpacked := tmp_path_factory.mktemp("keras"))
    return unpacked


def case(path):
    arrays = dict(np.load(path.with_suffix(".npz")))
    inputs = {name: arrays.pop(name) for name in list(arrays) if name.startswith("x")}
    return inputs, [arrays[f"arr_{number}"] for number in range(len(arrays))]


def check(path, device="reference"):
    inputs, expected = case(path)
    model = sc.load(path, device=device)
    results = [*model.train()(inputs).items()] if "training" in path.name else []
    pairs = list(zip([*results, *model.eval()(inputs).items()], expected, strict=True))
    if "corners" in path.name or "lookups" in path.name:
        assert all(got.dtype == want.dtype or want.dtype.kind == "U" for (_, got), want in pairs)
    wrong = [name for (name, got), want in pairs if got.shape != want.shape or not close(got, want)]
    assert not wrong


def close(got, want):
    if want.dtype.kind == "U":
        return np.array_equal(got, want)
    return np.allclose(np.asarray(got), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith(".npz") and "custom" not in name])
def test_a_model_gives_what_keras_gave(folder, name):
    check(folder / name)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith(".npz") and "custom" in name])
def test_a_custom_layer_and_a_lambda_are_listed_and_can_be_supplied(folder, name):
    with pytest.raises(sc.UnsupportedError, match=r'(?s)Gain, at "gain".*Lambda:double, at "double"'):
        sc.load(folder / name)
    table = TABLE
    table.register("Gain", since=1)(lambda x, gain, *, power: x * gain**power)
    table.register("Lambda:double", since=1)(lambda x: 2 * x)
    try:
        check(folder / name)
        assert len(sc.load(folder / name).parameters()) == 3
    finally:
        del table["Gain"], table["Lambda:double"]


@pytest.mark.parametrize("name", ["keras-nested.keras", "tf_keras-nested.h5"])
def test_nested_and_shared_layers_have_one_name_each(folder, name):
    model, (inputs, expected) = sc.load(folder / name, device="reference"), case(folder / name)
    dense = [
        f"{layer}/{role}" for layer in ("shared", "body/last", "head/first", "head/out") for role in ("kernel", "bias")
    ]
    assert set(model.parameters()) == {*dense, "body/norm/gamma", "body/norm/beta"}
    assert {"body/frozen/kernel", "body/norm/moving_mean"} < set(model.state_dict())
    assert list(model.outputs) == ["head", "head@1"]
    logits = model.cut(outputs="head/out/linear")(inputs)["head/out/linear"]
    assert close(sc.nn.softmax(logits), expected[0])


@pytest.mark.parametrize("stem", ["tf_keras-recurrent", "tf_keras-attention", "tf_keras-nested", "keras-recurrent"])
def test_a_model_converted_to_tfjs_gives_the_same(folder, tmp_path, stem):
    with h5py.File(folder / f"{stem}.h5") as file:
        topology = {
            "keras_version": file.attrs["keras_version"],
            "model_config": json.loads(file.attrs["model_config"]),
        }
        groups = file["model_weights"].values()
        weights = {name: group[name][...] for group in groups for name in group.attrs["weight_names"]}
    entries = [{"name": name.removesuffix(":0"), "shape": x.shape, "dtype": "float32"} for name, x in weights.items()]
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    (tmp_path / "weights.bin").write_bytes(b"".join(x.tobytes() for x in weights.values()))
    (tmp_path / "model.npz").write_bytes((folder / f"{stem}.npz").read_bytes())
    check(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["keras-nested.keras", "keras-pinned.keras"])
def test_a_nested_model_is_compiled(folder, name):
    check(folder / name, "cpu")


@pytest.mark.parametrize("name", ["keras-recurrent.keras", "keras-attention.keras"])
def test_gradients_by_the_weights_match_finite_differences(folder, name):
    model, (inputs, _) = sc.load(folder / name, device="reference"), case(folder / name)

    def loss(model):
        return sum(sc.sum(sc.sin(y)) for y in model(inputs).values())

    gradients, rng = sc.grad(loss)(model), np.random.default_rng(0)
    start = {key: np.array(weight) for key, weight in model.parameters().items()}
    steps = {key: rng.normal(0, 1e-3, weight.shape).astype(np.float32) for key, weight in start.items()}
    losses = []
    for sign in (1, -1):
        model.load_state_dict({key: start[key] + sign * steps[key] for key in start}, strict=False)
        losses.append(float(loss(model)))
    predicted = sum(np.sum(np.asarray(gradients[key]) * steps[key]) for key in start)
    assert predicted == pytest.approx((losses[0] - losses[1]) / 2, rel=1e-2)


def test_a_text_model_trains_and_is_saved_back_with_its_vocabularies(folder, tmp_path):
    model, (inputs, expected) = sc.load(folder / "keras-lookups.keras"), case(folder / "keras-lookups.keras")
    first = next(iter(model.outputs))

    def loss(model, scale):
        return sc.mean(scale * model(inputs)[first] ** 2)

    sc.fit(model, np.ones(1, np.float32), loss=loss, optimizer=sc.optim.SGD(model, lr=1.0), progress=False)
    sc.save(model, tmp_path / "tuned.keras")
    tuned, *others = sc.load(tmp_path / "tuned.keras")(inputs).values()
    assert np.sum(np.square(tuned)) < np.sum(np.square(expected[0])) and all(map(close, others, expected[1:]))


def test_stochastic_depth_drops_whole_examples_in_training(folder):
    model = sc.load(folder / "keras-applications.keras", device="reference")
    x = np.ones((200, 2, 2, 3), np.float32)
    (plain,), (dropped,) = model(x).values(), model.train()(x).values()
    shares = np.round((np.asarray(dropped) - 1) / (np.asarray(plain) - 1), 2).reshape(200, -1)
    assert {tuple(row) for row in shares.tolist()} == {(0,) * 12, (2,) * 12}
    assert list(model.parameters()) == ["layer_scale/gamma"]
