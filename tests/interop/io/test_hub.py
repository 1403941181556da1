"""Models by hf:// URI, from a Hub of the tests' own."""

import threading
import zipfile

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub import constants, hf_api

import secant as sc
from tests.interop.building import build, node
from tests.interop.formats.gguf import building as gguf_files
from tests.interop.io.hub_server import Hub
from tests.interop.test_loading import MEMBERS, MODELS, assert_opens

X = np.zeros(2, np.float32)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        huggingface_hub.close_session()  # which has read the proxy's settings
        yield server
        huggingface_hub.close_session()
        server.shutdown()


def go_offline():
    constants.HF_HUB_OFFLINE = True  # the fixture puts it back


def adder(number, name="model.onnx", tensors=1):
    """The files of a model that adds up tensors of that number, which lie in a second file."""
    proto = build([node("Relu", "x")], {"x": X})
    proto.graph.node[0].op_type = "Sum"
    for index in range(tensors):
        weight = proto.graph.initializer.add(name=f"w{index}", dims=[2], data_type=onnx.TensorProto.FLOAT)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=name.rpartition("/")[2] + "_data")
        proto.graph.node[0].input.append(weight.name)
    proto.doc_string = str(number)
    return {name: proto.SerializeToString(), f"{name}_data": np.full(2, number, np.float32).tobytes()}


def added(uri):
    return float(sc.load(f"hf://{uri}", device="reference")(X)["y"][0])


def push_after(hub, request, files):
    def after(made):
        if made == request:
            hub.after = lambda _: None
            hub.push(files)

    hub.after = after


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("place", ["/export/{}", "/export/", ""])
def test_a_file_a_folder_or_a_repository_loads_online_and_then_offline(hub, model, place):
    format, files = MODELS[model]
    hub.push({f"export/{name}": content for name, content in files.items()} | {"README.md": b""})
    uri = "hf://owner/repo" + place.format(next(iter(files)))
    assert_opens(uri, format)
    assert ("GET", "file", "README.md") not in hub.requests
    go_offline()
    hub.requests.clear()
    assert_opens(uri, format)
    assert not hub.requests


@pytest.mark.parametrize("place", ["/onnx/model.onnx", "/onnx", ""])
def test_a_cached_model_costs_one_request(hub, place):
    hub.push(adder(1, "onnx/model.onnx", tensors=20))
    assert added(f"owner/repo{place}") == 20 and len(hub.requests) <= 7
    hub.requests.clear()
    assert added(f"owner/repo{place}") == 20 and len(hub.requests) == 1


@pytest.mark.parametrize("place", ["/model.onnx", ""])
def test_a_cached_commit_costs_none(hub, place):
    uri = f"owner/repo@{hub.push(adder(1))}{place}"
    added(uri)
    hub.requests.clear()
    assert added(uri) == 1 and not hub.requests


@pytest.mark.parametrize("place", ["/model.onnx", ""])
def test_a_push_during_a_load_is_seen_only_by_the_next(hub, place):
    hub.push(adder(1))
    push_after(hub, ("GET", "file", "model.onnx"), adder(2))
    assert [added(f"owner/repo{place}") for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("pushed", [adder(2, "onnx/new.onnx"), adder(2) | adder(3, "onnx/model.onnx")])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_folder_is_searched_in_the_commit_that_is_loaded(hub, pushed, is_cached):
    hub.push(adder(1, "onnx/model.onnx"))
    if is_cached:
        assert added("owner/repo") == 1
        hub.push(pushed)
    else:
        push_after(hub, ("GET", "tree", None), pushed)
    assert added("owner/repo") == 2
    go_offline()
    assert added("owner/repo") == 2


def test_offline_a_folder_is_not_taken_for_whichever_model_was_downloaded(hub):
    hub.push(adder(1) | adder(2, "small/a.onnx") | adder(3, "small/b.onnx"))
    assert added("owner/repo/small/a.onnx") == 2
    go_offline()
    with pytest.raises(sc.MissingFileError, match=r"^model\.onnx could not be fetched"):
        added("owner/repo")
    with pytest.raises(sc.ArgumentError, match="several models"):
        added("owner/repo/small")
    with pytest.raises(sc.MissingFileError, match="could not be fetched for hf://owner/other"):
        added("owner/other")


def test_files_that_another_program_cached_load_offline(hub):
    hub.push(files := adder(1, "v1.0/model.onnx"))
    for name in files:
        huggingface_hub.hf_hub_download("owner/repo", name)
    go_offline()
    assert added("owner/repo") == added("owner/repo/v1.0") == 1


def test_a_cached_folder_loads_when_the_hub_cannot_be_reached(hub):
    hub.push(adder(1, "onnx/model.onnx"))
    added("owner/repo")
    hub.shutdown(), hub.server_close()
    assert added("owner/repo") == added("owner/repo/onnx") == 1


@pytest.mark.parametrize(
    ("uri", "repository", "revision", "name"),
    [
        ("owner/repo@v1/model.onnx", "models/owner/repo", "v1", "model.onnx"),
        ("owner/repo@refs/pr/3/model.onnx", "models/owner/repo", "refs/pr/3", "model.onnx"),
        ("owner/repo@refs/convert/onnx", "models/owner/repo", "refs/convert/onnx", "model.onnx"),
        ("owner/repo@feature%2Fx/a/", "models/owner/repo", "feature/x", "a/model.onnx"),
        ("models/owner/repo/model.onnx", "models/owner/repo", "main", "model.onnx"),
        ("datasets/owner/repo/a", "datasets/owner/repo", "main", "a/model.onnx"),
        ("spaces/owner/repo@v1", "spaces/owner/repo", "v1", "model.onnx"),
        ("owner/repo/v1.0", "models/owner/repo", "main", "v1.0/model.onnx"),
        ("owner/repo/a.onnx", "models/owner/repo", "main", "a.onnx/model.onnx"),
        ("owner/repo/a/model", "models/owner/repo", "main", "a/model"),
        ("owner/repo/a b/model@2x [1].onnx", "models/owner/repo", "main", "a b/model@2x [1].onnx"),
        ("owner/net.onnx", "models/owner/net.onnx", "main", "model.onnx"),
    ],
)
def test_a_uri_is_read_as_the_hub_reads_it(hub, uri, repository, revision, name):
    hub.push(adder(1))
    hub.push(adder(2, name), revision, repository)
    assert added(uri) == 2
    go_offline()
    assert added(uri) == 2


@pytest.mark.parametrize(
    ("uri", "error", "cause"),
    [
        ("owner/model.onnx", sc.ArgumentError, r"hf://owner/repo/file\.onnx"),
        ("model/owner/repo", sc.ArgumentError, "plural"),
        ("buckets/owner/repo/model.onnx", sc.UnsupportedError, "bucket"),
        ("owner/repo/other.onnx", sc.MissingFileError, r"other\.onnx could not be fetched.*no such file"),
        ("owner/repo@v9", sc.MissingFileError, "Revision Not Found"),
        ("owner/other/model.onnx", sc.MissingFileError, "Repository Not Found"),
        ("owner/repo", sc.MissingFileError, r"'model\.onnx_data', which is missing"),
    ],
)
def test_what_is_not_there_is_named(hub, uri, error, cause):
    hub.push({"model.onnx": adder(1)["model.onnx"]})
    with pytest.raises(error, match=cause):
        added(uri)


def test_labels_that_fail_to_download_are_not_taken_for_absent(hub):
    hub.push(MODELS["tfjs layers"][1])
    hub.forbidden.add("metadata.json")
    with pytest.raises(sc.SecantError, match=r"metadata\.json could not be fetched"):
        sc.load("hf://owner/repo")


def test_an_unpacked_keras_model_keeps_its_assets(hub, tmp_path):
    hub.push(MEMBERS | {"assets/words.txt": b"cat"})
    sc.save(sc.load("hf://owner/repo"), tmp_path / "again.keras")
    with zipfile.ZipFile(tmp_path / "again.keras") as archive:
        assert archive.read("assets/words.txt") == b"cat"


@pytest.mark.parametrize("place", ["/split/model-00001-of-00003.gguf", "/split", "/whole.gguf"])
def test_a_gguf_file_is_fetched_with_its_parts_and_no_others(hub, tmp_path, place):
    (tmp_path / "split").mkdir()
    gguf_files.write(tmp_path / "split/model.gguf", split_max_tensors=8)
    gguf_files.write(tmp_path / "whole.gguf")
    hub.push({path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.rglob("*.gguf")})
    gguf_files.assert_like_transformers(sc.load(f"hf://owner/repo{place}"), "llama")
    assert (("GET", "file", "whole.gguf") in hub.requests) == (place == "/whole.gguf")
