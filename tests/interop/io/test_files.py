"""Files as people keep them, and files that are damaged."""

import hashlib
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import secant as sc
from secant.interop.io import protobuf
from secant.interop.io.files import ModelFile
from tests.interop.building import assert_close, build, dense, dense_result, floats, node, save
from tests.systems import needs_links

X = floats(2, 3)


def assert_is_dense(path):
    assert_close(sc.load(path, device="reference")(X)["y"], dense_result(X))


def external(location, **entries):
    """The dense model with its matrix in another file, and the bytes that belong there."""
    proto = dense()
    matrix = proto.graph.initializer[0]
    content = matrix.raw_data
    matrix.ClearField("raw_data")
    matrix.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        matrix.external_data.add(key=key, value=str(value))
    return proto, content


@pytest.mark.parametrize("name", ["MODEL.ONNX", "my modèle (1)/réseau [v2].onnx", "no_suffix"])
def test_any_name_loads(tmp_path, name):
    assert_is_dense(save(dense(), tmp_path, name))
    assert_is_dense(str(tmp_path / name))


def test_a_folder_and_a_zip_of_one_load(tmp_path):
    proto, content = external("weights.bin")
    folder = save(proto, tmp_path / "export", "MODEL.ONNX").parent
    (folder / "weights.bin").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("__MACOSX/export/._MODEL.ONNX", "resource fork")
        for path in folder.iterdir():
            archive.write(path, f"export/{path.name}")
    assert_is_dense(folder)
    assert_is_dense(tmp_path / "export.zip")


def test_a_folder_must_hold_one_model(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no model"):
        sc.load(tmp_path)
    save(dense(), tmp_path, "a.onnx"), save(dense(), tmp_path, "b.onnx")
    with pytest.raises(sc.ArgumentError, match=r"several models: a\.onnx, b\.onnx"):
        sc.load(tmp_path)


@pytest.mark.parametrize(
    ("path", "error", "cause"),
    [
        ("nowhere.onnx", sc.MissingFileError, "no file 'nowhere.onnx'"),
        ("", sc.MissingFileError, "no file ''"),
        ("hf://model.onnx", sc.ArgumentError, "hf://owner/repo/file.onnx"),
        (b"\x08\x07", sc.ModelError, "<bytes> is damaged"),
        (7, sc.ArgumentError, "not int"),
    ],
)
def test_a_bad_path_is_named(path, error, cause):
    with pytest.raises(error, match=cause):
        sc.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<title>404</title>", "HTML page"),
        (b'{"error": "Entry not found"}', "JSON, but not a model.*Entry not found"),
        (b"PK\3\4 and no more", "zip that cannot be unpacked"),
    ],
)
def test_what_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "download.onnx").write_bytes(content)
    with pytest.raises(sc.ModelError, match=rf"download\.onnx .*{cause}"):
        sc.load(tmp_path / "download.onnx")


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    content = dense().SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "half.onnx").write_bytes(content[:length])
        with pytest.raises(sc.ModelError, match=r"half\.onnx is cut off"):
            sc.load(tmp_path / "half.onnx")


def test_a_changed_byte_gives_a_result_or_a_secant_error(tmp_path):
    content, rng = dense().SerializeToString(), np.random.default_rng(0)
    for place in [*range(len(content))] * 3:
        (tmp_path / "model.onnx").write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            sc.load(tmp_path / "model.onnx", device="reference")(X)
        except sc.SecantError:
            continue


def test_external_data_is_read_from_its_offset(tmp_path):
    proto, content = external("data/weights.bin", offset=5, length=48)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").write_bytes(b"12345" + content + b"more")
    assert_is_dense(save(proto, tmp_path))


def test_external_data_is_compared_with_its_checksum(tmp_path):
    content = external("weights.bin")[1]
    path = save(external("weights.bin", checksum=hashlib.sha1(content).hexdigest())[0], tmp_path)
    (tmp_path / "weights.bin").write_bytes(content)
    assert_is_dense(path)
    (tmp_path / "weights.bin").write_bytes(bytes(len(content)))
    with pytest.raises(sc.ModelError, match=r"weights\.bin, whose checksum differs"):
        sc.load(path)


@needs_links
def test_external_data_may_be_a_link_as_in_the_hugging_face_cache(tmp_path):
    proto, content = external("model.onnx_data")
    save(proto, tmp_path / "blobs", "1111")
    (tmp_path / "blobs/2222").write_bytes(content)
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1111")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2222")
    assert_is_dense(snapshot / "model.onnx")


@pytest.mark.parametrize(
    "location",
    [
        "../other/file",
        "a/../../other/file",
        "..\\other\\file",
        "{}/other/file",
        pytest.param("link", marks=needs_links),
    ],
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    proto, content = external(location.format(tmp_path))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/file").write_bytes(content)
    path = save(proto, tmp_path / "own")
    if location == "link":
        (tmp_path / "own/link").symlink_to("../other/file")
    with pytest.raises(sc.ModelError, match="only inside its own folder"):
        sc.load(path)


def test_missing_or_short_external_data_is_named(tmp_path):
    proto, content = external("weights.bin")
    path = save(proto, tmp_path)
    with pytest.raises(sc.MissingFileError, match=r"'weights\.bin', which is missing"):
        sc.load(path)
    for written, cause in [(content[:20], "cut off"), (b"version https://git-lfs" + content, "Git LFS pointer")]:
        (tmp_path / "weights.bin").write_bytes(written)
        with pytest.raises(sc.ModelError, match=rf"weights\.bin.*{cause}"):
            sc.load(path)


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
def test_a_weight_that_claims_terabytes_is_refused(tmp_path, storage):
    proto, content = external("weights.bin")
    (tmp_path / "weights.bin").write_bytes(content)
    proto = proto if storage == "external" else dense()
    matrix = proto.graph.initializer[0]
    matrix.dims[:] = [2**20, 2**20]
    if storage == "typed":
        matrix.ClearField("raw_data")
        matrix.float_data.append(1)
    with pytest.raises(sc.ModelError, match=r"model\.onnx, the tensor 'w'.*damaged"):
        sc.load(save(proto, tmp_path))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Add", "x,b", "a"), node("Relu", "a", "b"), node("Relu", "b")], "has a cycle"),
        ([node("Add", "x,ghost")], "'ghost', which nothing defines"),
        ([node("Relu", "x"), node("Neg", "x")], "defines the value 'y' twice"),
        ([node("Add", "x")], "lacks the input 'b'"),
        ([node("Relu", "x,x")], "has 2 inputs"),
        ([node("Concat", "x,x")], "lacks the attribute 'axis'"),
    ],
)
def test_a_broken_graph_is_refused(tmp_path, nodes, cause):
    with pytest.raises(sc.ModelError, match=rf"model\.onnx.*{cause}"):
        sc.load(save(build(nodes, {"x": X}), tmp_path))


def test_nodes_may_come_in_any_order(tmp_path):
    proto = dense()
    proto.graph.node.reverse()
    assert_is_dense(save(proto, tmp_path))


def test_a_chain_of_20000_nodes_runs(tmp_path):
    nodes = [node("Add", f"v{i},one", f"v{i + 1}") for i in range(20_000)]
    proto = build(nodes, {"v0": X}, {"one": np.float32(1)}, outputs="v20000")
    assert_close(sc.load(save(proto, tmp_path))(0 * X)["v20000"], 0 * X + 20_000)


def test_importing_secant_imports_no_reader():
    code = "import secant, sys; assert not {'onnx', 'huggingface_hub', 'google.protobuf'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_large_constant_is_not_parsed_by_protobuf(tmp_path):
    weight = floats(300, 300)
    nodes = [node("Constant", "", "w", value=onnx.numpy_helper.from_array(weight)), node("Mul", "x,w")]
    path = save(build(nodes, {"x": floats(300)}), tmp_path)
    assert protobuf.parse(onnx.ModelProto(), ModelFile(path, "model")).ByteSize() < 1000
    np.testing.assert_array_equal(sc.load(path).parameters()["w"], weight)
