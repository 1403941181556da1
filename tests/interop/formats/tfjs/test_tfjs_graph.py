"""TF.js graph models and their weights, written here as the converter writes them."""

import base64
import json
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest

import secant as sc
from secant.base.errors import MissingFileError, ModelError, UnsupportedError
from secant.interop.formats.tfjs.weights import read_weights
from secant.interop.io.files import ModelFile

FLOAT, X = {"type": "DT_FLOAT"}, np.array([[1, 2]], np.float32)
W = np.array([[-1, 0.5], [2, 0]], np.float32)
SIGNATURE = {"inputs": {"image": {"name": "x:0"}}, "outputs": {"scores": {"name": "y:0"}}}


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": list(inputs), "attr": attributes}


def placeholder(name, dtype="DT_FLOAT", shape=(-1, 2)):
    return node(name, "Placeholder", dtype={"type": dtype}, shape={"shape": {"dim": [{"size": str(n)} for n in shape]}})


def weight(name, shape, dtype="float32", **quantization):
    return {"name": name, "shape": shape, "dtype": dtype} | ({"quantization": quantization} if quantization else {})


def stored_strings(*texts):
    return b"".join(len(text.encode()).to_bytes(4, "little") + text.encode() for text in texts)


def write(folder, nodes, weights=(), data=b"", functions=(), **others):
    """With shards of five bytes, so that numbers lie across them."""
    shards = {f"shard{start}.bin": data[start : start + 5] for start in range(0, len(data), 5)}
    for name, content in shards.items():
        (folder / name).write_bytes(content)
    topology = {"node": nodes, "library": {"function": list(functions)}}
    manifest = [{"paths": list(shards), "weights": list(weights)}]
    model = {"format": "graph-model", "modelTopology": topology, "weightsManifest": manifest, **others}
    (folder / "model.json").write_text(json.dumps(model, indent=1))
    return folder / "model.json"


def dense(folder, entry=None, data=None, **others):
    nodes = [placeholder("x"), node("w", "Const", dtype=FLOAT), node("y", "MatMul", "x", "w", T=FLOAT)]
    return write(folder, nodes, [entry or weight("w", [2, 2])], data or W.tobytes(), **others)


def function(name, *nodes):
    signature = {"name": name, "inputArg": [{"name": "a"}], "outputArg": [{"name": "b"}]}
    return {"signature": signature, "nodeDef": nodes, "ret": {"b": f"{nodes[-1]['name']}:output:0"}}


def call(name, callee, argument):
    return node(name, "PartitionedCall", argument, f={"func": {"name": callee}})


@pytest.mark.parametrize(
    ("quantization", "stored"),
    [
        ({}, W),
        ({"dtype": "uint8", "min": -1, "scale": 0.5}, np.uint8([0, 3, 6, 2])),
        ({"dtype": "uint16", "min": -1, "scale": 0.001}, np.uint16([0, 1500, 3000, 1000])),
        ({"dtype": "float16"}, W.astype(np.float16)),
    ],
)
def test_quantized_weights_become_float32_and_train(quantization, stored, tmp_path):
    entry = weight("w", [2, 2]) | ({"quantization": quantization} if quantization else {})
    model = sc.load(dense(tmp_path, entry, stored.tobytes()))
    np.testing.assert_array_equal(np.asarray(model(X)["y"]), X @ W, strict=True)
    assert sc.grad(lambda model: model(X)["y"].sum())(model)["w"].tolist() == [[1, 1], [2, 2]]


def test_weights_of_every_type(tmp_path):
    codes = weight("i", [2], "int32") | {"quantization": {"dtype": "uint8", "min": -1, "scale": 0.5}}
    entries = [weight("b", [2], "bool"), weight("s", [2], "string"), weight("c", [], "complex64"), codes]
    path = write(tmp_path, [], entries, b"\0\1" + stored_strings("é", "") + np.complex64(1 + 2j).tobytes() + b"\1\5")
    weights = read_weights(json.loads(path.read_text())["weightsManifest"], ModelFile(path, "model.json"))
    assert [x.tolist() for x in weights.values()] == [[False, True], ["é", ""], 1 + 2j, [0, 2]]


@pytest.mark.parametrize("place", [{"signature": SIGNATURE}, {"userDefinedMetadata": {"signature": SIGNATURE}}])
def test_a_signature_gives_the_names(place, tmp_path):
    model = sc.load(dense(tmp_path, **place), device="reference")
    assert (list(model.inputs), list(model.outputs)) == (["image"], ["scores"])
    assert model({"x:0": X})["scores"].tolist() == model.cut(outputs="y:0")(image=X)["y:0"].tolist() == [[3, 0.5]]


def test_an_input_may_not_come_under_two_names(tmp_path):
    with pytest.raises(sc.ArgumentError, match="'image' is given twice"):
        sc.load(dense(tmp_path, signature=SIGNATURE))({"image": X, "x:0": -X})


def test_an_op_on_a_reference_is_read_as_the_plain_one(tmp_path):
    model = sc.load(write(tmp_path, [placeholder("x"), node("y", "RefIdentity", "x")]), device="reference")
    assert model(X)["y"].tolist() == X.tolist()


def test_a_key_may_be_the_name_of_another_node(tmp_path):
    signature = {"inputs": {"y": {"name": "x:0"}}, "outputs": {"w": {"name": "y:0"}}}
    assert sc.load(dense(tmp_path, signature=signature), device="reference")(y=X)["w"].tolist() == [[3, 0.5]]


def test_files_as_people_keep_them(tmp_path):
    (folder := tmp_path / "mon modèle").mkdir()
    path = dense(folder)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for place in (path, folder, shutil.make_archive(tmp_path / "packed", "zip", folder)):
        assert sc.load(place, device="reference")(X)["y"].tolist() == [[3, 0.5]]


@pytest.mark.parametrize("by_resource_id", [False, True])
def test_the_initializer_fills_tables(by_resource_id, tmp_path):
    string, long, name = {"type": "DT_STRING"}, {"type": "DT_INT64"}, {"s": base64.b64encode(b"shared").decode()}
    table = node("table", "HashTableV2", key_dtype=string, value_dtype=long, shared_name=name)
    setup = [table, node("keys", "Const", dtype=string), node("values", "Const", dtype=long)]
    setup += [node("fill", "LookupTableImportV2", "table", "keys", "values"), node("out", "Identity", "table", "^fill")]
    handle = placeholder("handle", "DT_RESOURCE", ()) if by_resource_id else table
    nodes = [placeholder("x", "DT_STRING", [-1]), handle, node("missing", "Const", dtype=long)]
    nodes += [node("y", "LookupTableFindV2", handle["name"], "x", "missing")]
    others = {"modelInitializer": {"node": setup}}
    if by_resource_id:
        inputs = {"x": {"name": "x:0"}, "handle": {"name": "handle:0", "resourceId": 0}}
        others["signature"] = {"inputs": inputs, "outputs": {"y": {"name": "y:0"}}}
        others["initializerSignature"] = {"outputs": {"out": {"name": "out:0", "resourceId": 0}}}
    entries = [weight("keys", [2], "string"), weight("values", [2], "int32"), weight("missing", [], "int32")]
    path = write(tmp_path, nodes, entries, stored_strings("a", "b") + np.int32([5, 6, -1]).tobytes(), **others)
    np.testing.assert_array_equal(np.asarray(sc.load(path)(["b", "c"])["y"]), np.int64([6, -1]), strict=True)


def test_a_missing_or_short_shard_is_named(tmp_path):
    path = dense(tmp_path)
    (tmp_path / "shard5.bin").write_bytes(b"\0")
    with pytest.raises(ModelError, match=r"'w' needs 16 bytes.*shard5.bin"):
        sc.load(path)
    (tmp_path / "shard5.bin").unlink()
    with pytest.raises(MissingFileError, match=r"shard5\.bin"):
        sc.load(path)


def test_a_shard_that_has_grown_is_named(tmp_path):
    path, shard = dense(tmp_path), tmp_path / "shard5.bin"
    shard.write_bytes(b"\r" + shard.read_bytes())
    with pytest.raises(ModelError, match=r"shard5\.bin.* holds 1 bytes more"):
        sc.load(path)


def test_a_weight_that_claims_terabytes_is_not_allocated(tmp_path):
    with pytest.raises(ModelError, match="4,000,000,000,000 bytes"):
        sc.load(dense(tmp_path, weight("w", [10**6, 10**6])))


@pytest.mark.parametrize(
    ("nodes", "functions", "cause"),
    [
        ([node("a", "Neg", "b"), node("b", "Neg", "a"), node("y", "Neg", "a")], [], "cycle"),
        ([node("y", "Neg", "gone")], [], "'gone', which nothing defines"),
        ([call("y", "f", "x")], [function("f", call("again", "f", "a"))], "calls itself"),
        ([call("y", "f", "x")], [], "its library lacks"),
    ],
)
def test_a_graph_that_cannot_be_right_is_refused(nodes, functions, cause, tmp_path):
    with pytest.raises(ModelError, match=f"model.json.*{cause}"):
        sc.load(write(tmp_path, [placeholder("x"), *nodes], functions=functions))


def test_calls_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("secant.interop.formats.tensorflow.functions.MOST_NODES", 1000)
    doubling = [function(f"f{n}", call("p", f"f{n + 1}", "a"), call("q", f"f{n + 1}", "p:output:0")) for n in range(40)]
    functions = [*doubling, function("f40", node("n", "Neg", "a"))]
    with pytest.raises(ModelError, match="expand to more than"):
        sc.load(write(tmp_path, [placeholder("x"), call("y", "f0", "x")], functions=functions))


def test_an_unsupported_assignment_is_not_left_out(tmp_path):
    nodes = [placeholder("x"), node("v", "VarHandleOp"), node("step", "ResourceApplyAdam", "v")]
    with pytest.raises(UnsupportedError, match="ResourceApplyAdam"):
        sc.load(write(tmp_path, [*nodes, node("y", "Neg", "x", "^step")]))


@pytest.mark.parametrize(
    ("variable", "result", "advances"),
    [("seed_generator_state", "x", False), ("seed_generator_state", "read", True), ("count", "x", True)],
)
def test_a_keras_seed_that_no_output_uses_is_not_advanced(variable, result, advances, tmp_path):
    nodes = [
        placeholder("x"),
        node(variable, "VarHandleOp"),
        node("read", "ReadVariableOp", variable),
        node("next", "AddV2", "read", "read"),
        node("step", "AssignVariableOp", variable, "next"),
        node("y", "Neg", result, "^step"),
    ]
    path = write(tmp_path, nodes, signature=SIGNATURE)
    if advances:  # which needs the variable, and this file has no value for it
        with pytest.raises(UnsupportedError, match=variable):
            sc.load(path)
    else:
        sc.save(sc.load(path), tmp_path / "stateless.onnx")
        assert sc.load(tmp_path / "stateless.onnx")(X)["scores"].tolist() == (-X).tolist()


def test_a_placeholder_that_nothing_reads_is_no_input(tmp_path):
    nodes = [placeholder("x"), placeholder("stray", "DT_VARIANT"), node("y", "Neg", "x")]
    assert list(sc.load(write(tmp_path, nodes)).inputs) == ["x"]


def test_a_long_chain_loads(tmp_path):
    nodes = [placeholder("0"), *(node(str(n + 1), "Identity", str(n)) for n in range(5000))]
    assert sc.load(write(tmp_path, nodes[::-1]), device="reference")(X)["5000"].tolist() == X.tolist()


def test_a_damaged_model_loads_or_gets_an_error_of_ours(tmp_path, rounds=150):
    path, draw = dense(tmp_path, signature=SIGNATURE), random.Random(0)
    original = path.read_text()
    for _ in range(rounds):
        parent = model = json.loads(original)
        while True:
            key = draw.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not parent[key] or not isinstance(parent[key], dict | list) or draw.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = draw.choice([None, -1, 2**70, 0.5, "", "x:9", "^y", [], [[]], {}, {"a": 1}, True])
        path.write_text(json.dumps(model))
        with suppress(sc.SecantError):
            sc.load(path, device="reference")
