"""TF.js and Keras models saved in their own formats. The files are read back with NumPy and h5py."""

import itertools
import json
import os
import shutil
import threading
import zipfile

import h5py
import numpy as np
import pytest

import secant as sc
from tests.interop.formats.keras.test_keras_models import ARCHIVE, NAMES, case
from tests.interop.formats.tfjs.test_tfjs_graph import (
    FLOAT,
    W,
    X,
    dense,
    node,
    placeholder,
    stored_strings,
    weight,
    write,
)
from tests.interop.saving.tuning import load, tuned

LABELS = {"tfjsVersion": "1.3.1", "labels": ["cat", "dög"], "imageSize": 224}


def teachable(folder, shard="weights.bin"):
    config = {"name": "d", "units": 2, "activation": "softmax", "batch_input_shape": [None, 2]}
    layer = {"class_name": "Dense", "config": config}
    manifest = [{"paths": [shard], "weights": [weight("d/kernel", [2, 2]), weight("d/bias", [2])]}]
    model = {"modelTopology": {"class_name": "Sequential", "config": {"layers": [layer]}}, "weightsManifest": manifest}
    (folder / shard).parent.mkdir(exist_ok=True)
    (folder / shard).write_bytes(W.tobytes() + bytes(8))
    (folder / "model.json").write_text(json.dumps(model))
    (folder / "metadata.json").write_text(json.dumps(LABELS))
    return folder / "model.json"


def stored(path):
    """The entries of the manifest, and their bytes."""
    (group,) = json.loads(path.read_text())["weightsManifest"]
    return group["weights"], b"".join((path.parent / name).read_bytes() for name in group["paths"])


def bytes_of(model):
    return b"".join(np.asarray(x).tobytes() for x in model.state_dict().values())


def test_a_teachable_machine_model_goes_back_under_its_own_names(tmp_path):
    model = tuned(load(path := teachable(tmp_path)))
    before = json.loads(path.read_text())
    model.metadata["labels"][0] = "lynx"
    for target in (tmp_path, path):
        sc.save(model, target)
        assert sorted(os.listdir(tmp_path)) == ["metadata.json", "model.json", "weights.bin"]
    assert (json.loads(path.read_text()), stored(path)[1]) == (before, bytes_of(model))
    assert json.loads((tmp_path / "metadata.json").read_text()) == LABELS | {"labels": ["lynx", "dög"]}


def test_a_shard_that_a_browser_downloaded_keeps_its_name(tmp_path):
    model = tuned(load(path := teachable(tmp_path, "./weights.bin")))
    sc.save(model, path)
    assert (tmp_path / "weights.bin").read_bytes() == bytes_of(model) == stored(path)[1]
    assert sorted(os.listdir(tmp_path)) == ["metadata.json", "model.json", "weights.bin"]


def test_a_zip_or_a_new_folder_holds_everything(tmp_path):
    (source := tmp_path / "source").mkdir()
    model = tuned(sc.nn.lora(load(teachable(source, "shards/weights.bin")), rank=1))
    shutil.rmtree(source)
    for target in (tmp_path / "site", tmp_path / "site.zip"):
        sc.save(model, target)
        assert load(target).metadata["labels"] == LABELS["labels"]
        np.testing.assert_allclose(load(target)(X)["d"], model(X)["d"], rtol=1e-6)


@pytest.mark.parametrize("target", ["tuned.json", "model.json"])
def test_another_model_in_the_folder_keeps_its_shards(tmp_path, target):
    model = tuned(load(path := teachable(tmp_path)))
    before = stored(shutil.copy(path, tmp_path / "backup.json"))
    for _ in range(2):
        sc.save(model, tmp_path / target)
    assert (stored(tmp_path / "backup.json"), stored(tmp_path / target)[1]) == (before, bytes_of(model))
    assert len(list(tmp_path.glob("*.bin"))) == 2


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_save_that_stops_at_any_rename_leaves_one_whole_model(tmp_path, monkeypatch, failure):
    rename, outcomes = os.replace, set()
    for last in range(5):
        (folder := tmp_path / str(last)).mkdir()
        model, calls = load(path := teachable(folder)), itertools.count()
        versions = [bytes_of(model), bytes_of(tuned(model))]

        def failing(*paths, calls=calls, last=last):
            if next(calls) >= last:
                raise failure
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            try:
                sc.save(model, path)
            except (KeyboardInterrupt, sc.WriteError):
                assert last < 4
        outcomes.add(versions.index(stored(path)[1]))
        assert not list(folder.glob(".*"))
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("quantization", "codes"),
    [
        ({"dtype": "uint8", "min": -1, "scale": 0.5}, np.uint8([0, 3, 6, 2])),
        ({"dtype": "uint16", "min": -1, "scale": 0.001}, np.uint16([0, 1500, 3000, 1000])),
        ({"dtype": "float16"}, W.astype(np.float16)),
    ],
)
def test_a_weight_stays_quantized_only_while_that_loses_nothing(tmp_path, quantization, codes):
    entry = weight("w", [2, 2]) | {"quantization": quantization}
    model = load(path := dense(tmp_path, entry, codes.tobytes()))
    sc.save(model, path)
    assert stored(path) == ([entry], codes.tobytes())
    sc.save(tuned(model), path)
    assert stored(path) == ([weight("w", [2, 2])], bytes_of(model))


def test_what_is_no_weight_of_the_model_is_kept(tmp_path):
    nodes = [placeholder("x"), node("w", "Const", dtype=FLOAT), node("y", "MatMul", "x", "w", T=FLOAT)]
    entries = [weight("text", [2], "string"), weight("w", [2, 2]), weight("unread", [1], "int32")]
    path = write(tmp_path, nodes, entries, stored_strings("a", "é") + W.tobytes() + b"\7\0\0\0")
    sc.save(model := tuned(load(path)), path)
    assert stored(path) == (entries, stored_strings("a", "é") + bytes_of(model) + b"\7\0\0\0")


def test_only_the_whole_model_goes_back(tmp_path):
    model = load(teachable(tmp_path))
    for part, words in [(model.cut(outputs="d/linear"), "whole model"), (sc.nn.Sequential(model), "with .onnx")]:
        with pytest.raises(sc.UnsupportedError, match=words):
            sc.save(part, tmp_path / "part.json")
    with pytest.raises(sc.ArgumentError, match="apply only to"):
        sc.save(model, tmp_path / "other.json", opset=17)


def datasets(path):
    found = {}
    with zipfile.ZipFile(path).open("model.weights.h5") if path.suffix == ".keras" else path.open("rb") as file:
        h5py.File(file).visititems(lambda name, x: found.update({name: x[...]} if isinstance(x, h5py.Dataset) else {}))
    return found


@pytest.mark.parametrize("name", [name for name in NAMES if "-nested" in name and not name.endswith(".npz")])
def test_keras_weights_are_patched_in_their_places(tmp_path, name):
    zipfile.ZipFile(ARCHIVE).extractall(tmp_path, [name, f"{name.partition('.')[0]}.npz"])
    model, before = tuned(load(path := tmp_path / name)), datasets(tmp_path / name)
    path.write_bytes(b"gone")
    sc.save(model, path)
    after = datasets(path)
    changed = {after[key].tobytes() for key in before if not np.array_equal(before[key], after[key])}
    assert before.keys() == after.keys()
    assert changed == {np.asarray(x).tobytes() for x in model.parameters().values()}
    for found, wanted in zip(*(each(case(path)[0]).values() for each in (load(path), model)), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_an_unchanged_h5_is_the_same_file(tmp_path):
    path = tmp_path / zipfile.ZipFile(ARCHIVE).extract("tf_keras-norms.h5", tmp_path)
    sc.save(load(path), tmp_path / "again.hdf5")
    assert (tmp_path / "again.hdf5").read_bytes() == path.read_bytes()


def test_two_saves_at_once_leave_one_of_the_models(tmp_path, monkeypatch):
    """The first one is held up just before it gives its shard its own name."""
    path = teachable(tmp_path)
    first, second = load(path), tuned(load(path))
    other, replace = threading.Thread(target=sc.save, args=(second, path)), os.replace

    def held_up(source, target):
        if target.name == "weights.bin" and other.ident is None:
            other.start()
            other.join(0.5)
        replace(source, target)

    monkeypatch.setattr(os, "replace", held_up)
    sc.save(first, path)
    other.join()
    assert stored(path)[1] == bytes_of(second)
    assert sorted(os.listdir(tmp_path)) == ["metadata.json", "model.json", "weights.bin"]
