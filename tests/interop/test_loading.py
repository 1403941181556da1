"""Every format is found, however its files are named, packed or fetched. Each model here is relu(x)."""

import gzip
import io
import json
import pickle
import shutil
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest

import secant as sc
from secant.interop.formats.keras.format import KERAS_ARCHIVE, KERAS_HDF5
from secant.interop.formats.onnx.format import ONNX
from secant.interop.formats.pytorch.format import PYTORCH
from secant.interop.formats.registry import formats
from secant.interop.formats.tensorflow.format import GRAPH_DEF, SAVED_MODEL
from secant.interop.formats.tfjs.format import TFJS_GRAPH, TFJS_LAYERS
from secant.interop.formats.tflite.format import TFLITE
from secant.interop.loading import read
from tests.interop.building import assert_close, build, floats, node
from tests.interop.formats.tflite.building import one_op

X = floats(2, 3)


def field(number, *parts):
    """A field of a protocol buffer that holds text or a message."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def hdf5(**attributes):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as root:
        root.attrs.update(attributes)
    return buffer.getvalue()


def windows_json(document):
    return json.dumps(document, indent=2).replace("\n", "\r\n").encode("utf-8-sig")


FLOAT = b"\x30\x01"
GRAPH = field(1, field(1, "x"), field(2, "Placeholder"), field(5, field(1, "dtype"), field(2, FLOAT)))
GRAPH += field(1, field(1, "y"), field(2, "Relu"), field(3, "x"))
ANY_FLOATS = b"\x10\x01" + field(3, b"\x18\x01")
SIGNATURE = [field(n, field(1, x), field(2, field(1, f"{x}:0"), ANY_FLOATS)) for n, x in [(1, "x"), (2, "y")]]
META_GRAPH = [field(1, field(4, "serve")), field(2, GRAPH), field(5, field(1, "serving_default"), field(2, *SIGNATURE))]
NODES = [
    {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}}},
    {"name": "y", "op": "Relu", "input": ["x"]},
]
LAYERS = [
    {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}},
    {"class_name": "ReLU", "config": {"name": "y"}},
]
KERAS = {"class_name": "Sequential", "config": {"name": "model", "layers": LAYERS}}
MEMBERS = {
    "config.json": json.dumps(KERAS).encode(),
    "metadata.json": b'{"keras_version": "3.5.0"}',
    "model.weights.h5": hdf5(),
}
TFJS_COMPANIONS = {"metadata.json": b'{"labels": ["cat"]}', "labels.txt": b"0 cat"}


def exported_program():
    x, y = ({"as_tensor": {"name": name}} for name in "xy")
    sizes, strides = ([{"as_int": n} for n in numbers] for numbers in (X.shape, (3, 1)))
    meta = {"dtype": 7, "layout": 7, "sizes": sizes, "strides": strides, "storage_offset": {"as_int": 0}}
    relu = {
        "target": "torch.ops.aten.relu.default",
        "inputs": [{"name": "self", "arg": x}],
        "outputs": [y],
        "metadata": {},
    }
    results = [1, {"type": "builtins.dict", "context": '["y"]', "children_spec": [{"type": None}]}]
    module = {
        "graph": {"inputs": [x], "outputs": [y], "nodes": [relu], "tensor_values": {"x": meta, "y": meta}},
        "signature": {"input_specs": [{"user_input": {"arg": x}}], "output_specs": [{"user_output": {"arg": y}}]},
        "module_call_graph": [{"signature": {"out_spec": json.dumps(results)}}],
    }
    program = {"graph_module": module, "schema_version": {"major": 8}, "range_constraints": {}}
    configs = {f"m/data/{kind}/model_{kind}_config.json": '{"config": {}}' for kind in ("weights", "constants")}
    return zipped({"m/archive_format": "pt2", "m/models/model.json": json.dumps(program), **configs})


# A model's files. The first is the one that stands for it.
MODELS = {
    "onnx": (ONNX, {"model.onnx": build([node("Relu", "x")], {"x": X}).SerializeToString()}),
    "tflite": (TFLITE, {"model.tflite": one_op("RELU", X, name="y").file.content()}),
    "pt2": (PYTORCH, {"model.pt2": exported_program()}),
    "graphdef": (GRAPH_DEF, {"frozen.pb": GRAPH}),
    "saved model": (
        SAVED_MODEL,
        {
            "saved_model.pb": b"\x08\x01" + field(2, *META_GRAPH),
            "fingerprint.pb": b"\x08\x07",
            "keras_metadata.pb": b"",
        },
    ),
    "tfjs graph": (
        TFJS_GRAPH,
        {"model.json": windows_json({"modelTopology": {"node": NODES}, "weightsManifest": []}), **TFJS_COMPANIONS},
    ),
    "tfjs layers": (
        TFJS_LAYERS,
        {"model.json": windows_json({"modelTopology": KERAS, "weightsManifest": []}), **TFJS_COMPANIONS},
    ),
    "h5": (KERAS_HDF5, {"model.hdf5": hdf5(model_config=json.dumps(KERAS), keras_version="2.15.0")}),
    "keras": (KERAS_ARCHIVE, {"model.keras": zipped(MEMBERS), "best.weights.h5": hdf5()}),
    "unpacked keras": (KERAS_ARCHIVE, MEMBERS),
}
SINGLE_FILES = [name for name in MODELS if name != "unpacked keras"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def assert_opens(path, format):
    assert read(path)[0] is format
    assert_close(sc.load(path, device="reference")(X)["y"], np.maximum(X, 0))


def test_every_format_with_a_graph_has_a_sample():
    assert {format.name for format in formats() if format.dialect} == {format.name for format, _ in MODELS.values()}


@pytest.mark.parametrize("model", MODELS)
def test_a_file_its_folder_and_a_zip_of_that_load(tmp_path, model):
    format, files = MODELS[model]
    folder = tmp_path / "mon modèle [v2]"
    assert_opens(write(folder, files), format)
    assert_opens(folder, format)
    assert_opens(shutil.make_archive(tmp_path / "FLAT", "zip", folder), format)
    litter = {f"__MACOSX/export/._{name}": b"resource fork" for name in files}
    nested = zipped({f"export/1/{name}": content for name, content in files.items()} | litter)
    assert_opens(write(tmp_path, {"download": nested}), format)


@pytest.mark.parametrize("model", SINGLE_FILES)
def test_content_decides_whatever_the_name(tmp_path, model):
    format, files = MODELS[model]
    own, content = next(iter(files.items()))
    for name in ("réseau (1)", "model.pb", "model.onnx", "model.h5", "face.json", "saved_model.pb"):
        assert_opens(write(tmp_path, {name: content}), format)
    assert_opens(write(tmp_path / "upper", {own.upper(): content}).parent, format)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("damage", ["empty", "cut off", "HTML", "LFS"])
def test_a_failed_download_is_named_with_its_cause(tmp_path, model, damage):
    name, content = next(iter(MODELS[model][1].items()))
    content = {
        "empty": b"",
        "cut off": content[: len(content) // 2],
        "HTML": b"<!DOCTYPE html><title>404</title>",
        "LFS": b"version https://git-lfs.github.com/spec/v1\n",
    }[damage]
    for path in (write(tmp_path, MODELS[model][1] | {name: content}), tmp_path):
        with pytest.raises(sc.ModelError, match=rf"{name}.*({damage}|truncated)"):
            sc.load(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.pt", zipped({"model/data.pkl": b""}), "PyTorch"),
        ("model.pth", pickle.dumps({}, 2), "PyTorch"),
        ("model.safetensors", b'\x08\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
        ("model.h5", hdf5(layer_names=["dense"]), "at most weights"),
        ("model.json", json.dumps(KERAS).encode(), "no weights"),
        ("model.json", b'{"a": ' + b"[" * 100_000, "does not parse"),
        ("graph.pbtxt", b'node {\n  name: "x"\n}', "as text"),
        ("model.onnx", gzip.compress(b"model"), "Unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_secant_does_not_open_is_named_for_what_it_is(tmp_path, name, content, cause):
    for path in (write(tmp_path, {name: content}), tmp_path):
        with pytest.raises(sc.SecantError, match=rf"{name}.*{cause}"):
            sc.load(path)


def test_a_missing_shard_is_named(tmp_path):
    manifest = [{"paths": ["shard1of1.bin"], "weights": [{"name": "w", "shape": [1], "dtype": "float32"}]}]
    for topology in (KERAS, {"node": NODES}):
        write(tmp_path, {"model.json": windows_json({"modelTopology": topology, "weightsManifest": manifest})})
        with pytest.raises(sc.MissingFileError, match=r"model\.json.*shard1of1\.bin.*missing"):
            sc.load(tmp_path)


def test_only_a_saved_model_has_signatures(tmp_path):
    assert list(sc.load(write(tmp_path, MODELS["saved model"][1]), signature="serving_default").outputs) == ["y"]
    with pytest.raises(sc.ArgumentError, match="has no signatures"):
        sc.load(write(tmp_path, MODELS["h5"][1]), signature="serving_default")


def test_a_changed_byte_of_a_zip_gives_a_model_or_a_secant_error(tmp_path):
    content, rng = zipped(MODELS["onnx"][1]), np.random.default_rng(0)
    for place in range(len(content)):
        with suppress(sc.SecantError):
            read(write(tmp_path, {"model.zip": content[:place] + rng.bytes(1) + content[place + 1 :]}))
