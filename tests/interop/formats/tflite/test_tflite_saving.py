"""A tuned model saves back with everything else in its file, and converts to ONNX."""

import io
import pickle
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import secant as sc
from secant.cli.app import main
from tests.interop.building import floats
from tests.interop.formats.tflite import models
from tests.interop.formats.tflite.building import File, LiteRt, Stored, Type, assert_same, const, opened
from tests.interop.formats.tflite.op_cases import CASES

FEEDS, CLASSES = {"images": floats(12, 6, 6, 3)}, np.arange(12) % 3


def tune(model):
    def loss(part, batch):
        return sc.nn.cross_entropy(*part(batch[0]).values(), batch[1])

    part = model.cut(outputs=model.logits["y"])
    sc.fit(
        part, (FEEDS["images"], CLASSES), loss=loss, optimizer=sc.optim.Adam(part, lr=0.01), epochs=40, progress=False
    )


def in_onnx_runtime(model, feeds, folder):
    sc.save(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


@pytest.mark.parametrize("storage", models.STORAGES)
def test_litert_and_onnx_runtime_give_the_tuned_results(storage, tmp_path):
    content, path = models.classifier(storage), tmp_path / "tuned.tflite"
    model, is_quantized = opened(content, tmp_path), storage in ("dynamic", "integer")
    sc.save(model, path)
    assert path.read_bytes() == content
    sc.random.seed(0)
    tune(sc.nn.lora(model, rank=3) if is_quantized else model)
    sc.save(pickle.loads(pickle.dumps(model)), path)

    found, tolerance = LiteRt(path.read_bytes())(FEEDS), 0.02 if is_quantized else 1e-5
    assert np.array_equal(found["y"].argmax(axis=1), CLASSES)
    assert_same(model(FEEDS), found, tolerance=tolerance)
    assert_same(in_onnx_runtime(model, FEEDS, tmp_path), found, tolerance=tolerance)
    again = sc.load(path)
    assert_same(again(FEEDS), {"y": np.asarray(model(FEEDS)["y"])})
    assert (path.stat().st_size, again.labels, again.metadata) == (len(content), model.labels, model.metadata)


def test_onnx_runtime_is_exact_on_a_converted_model_whose_products_are_large(tmp_path):
    graph, x = File().graph(), Stored(np.full((1, 4, 4, 32), 127, np.int8), type=Type(np.int8, 1 / 255, -128))
    weights, bias = const(np.full((8, 1, 1, 32), 127), np.int8, 1 / 127), const(np.zeros(8), np.int32, 1 / 255 / 127)
    graph.returning(graph.op("CONV_2D", x, weights, bias, out=Type(np.int8, 0.5), name="y", strideH=1, strideW=1))
    found = in_onnx_runtime(opened(graph.file.content(), tmp_path), graph.feeds, tmp_path)
    np.testing.assert_array_equal(found["y"], np.full((1, 4, 4, 8), 64))
    assert {"QuantizeLinear", "DequantizeLinear"} < {
        node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node
    }


def test_a_bundle_keeps_its_other_members_aligned(tmp_path):
    path = tmp_path / "models.task"
    path.write_bytes(models.bundle())
    model = sc.load(path, member="gestures.tflite")
    model.parameters()["matrix"][0] = 1
    sc.save(model, path)
    data, archive = path.read_bytes(), zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    assert archive.read("pets.tflite") == models.classifier() and archive.read("settings.binarypb") == b"\x08\x01"
    tuned = zipfile.ZipFile(io.BytesIO(archive.read("inner.task"))).read("gestures.tflite")
    assert data.index(tuned) % 16 == 0
    assert_same(model(FEEDS), LiteRt(tuned)(FEEDS))
    with pytest.raises(sc.UnsupportedError, match="bundle"):
        sc.save(opened(tuned, tmp_path), path)


def test_other_signatures_follow_a_tuned_weight(tmp_path):
    model, x = opened(models.two_signatures().content(), tmp_path, signature="plain"), floats(2, 3)
    model.parameters()["matrix"][...] = np.eye(3)
    sc.save(model, tmp_path / "tuned.tflite")
    other = LiteRt((tmp_path / "tuned.tflite").read_bytes()).interpreter.get_signature_runner("shifted")
    np.testing.assert_allclose(other(x=x, shift=np.ones(3, np.float32))["y"], x + 1)


@pytest.mark.parametrize("ending", [".task", ".tflite"])
def test_a_file_of_several_models_converts_and_is_not_replaced_by_nan(ending, tmp_path):
    path, copy, is_bundle = tmp_path / f"models{ending}", tmp_path / f"copy{ending}", ending == ".task"
    path.write_bytes(models.bundle() if is_bundle else models.two_signatures().content())
    source = [str(path / "pets.tflite")] if is_bundle else [str(path), "--signature", "plain"]
    for target in (copy, copy, tmp_path / "one.tflite"):
        with pytest.raises(SystemExit, match="0"):
            main(["convert", *source, str(target)])
    model = sc.load(copy, **({"member": "pets.tflite"} if is_bundle else {"signature": "plain"}))
    model.parameters()["matrix"][0] = np.nan
    with pytest.raises(sc.NonFiniteError):
        sc.save(model, copy)


def test_weights_that_were_stored_once_because_they_were_equal_part_ways(tmp_path):
    graph = File().graph()
    buffer = graph.file.buffer(np.ones(3, np.float32).tobytes())
    scale, shift = (graph.tensor(Type(shape=(3,)), name, buffer=buffer) for name in ("scale", "shift"))
    graph.returning(graph.op("ADD", graph.op("MUL", graph.add(floats(2, 3), "x"), scale), shift, name="y"))
    model = opened(graph.file.content() + models.zipped({"note.txt": b"kept"}), tmp_path)
    model.parameters()["shift"][...] = 5
    sc.save(model, tmp_path / "tuned.tflite")
    assert_same(LiteRt((tmp_path / "tuned.tflite").read_bytes())(graph.feeds), {"y": graph.feeds["x"] + 5})
    assert zipfile.ZipFile(tmp_path / "tuned.tflite").read("note.txt") == b"kept"


@pytest.mark.parametrize(
    "name", ["SLICE-1", "WHERE-0", "UNIQUE-0", "RESHAPE-1", "TFLite_Detection_PostProcess-1", None]
)
def test_data_dependent_shapes_and_loops_convert(name, tmp_path):
    graph = CASES[name][0]() if name else models.recurrence()
    content = graph.file.content()
    assert_same(in_onnx_runtime(opened(content, tmp_path), graph.feeds, tmp_path), LiteRt(content)(graph.feeds))


def test_only_a_layer_over_a_whole_sequence_converts_without_its_state(tmp_path):
    graph = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-0"][0]()
    with pytest.warns(UserWarning, match="start from zeros"):
        found = in_onnx_runtime(opened(graph.file.content(), tmp_path), graph.feeds, tmp_path)
    assert_same(found, LiteRt(graph.file.content())(graph.feeds))
    for streaming in (CASES["LSTM-0"][0](), models.ring_buffer()):
        with pytest.raises(sc.UnsupportedError, match="keeps no state"):
            sc.save(opened(streaming.file.content(), tmp_path), tmp_path / "model.onnx")


def test_the_example_tunes_a_segmenter(tmp_path):
    graph, window = File().graph(), {"strideH": 2, "strideW": 2, "out": Type(shape=(1, 4, 4, 4))}
    x = graph.op("CONV_2D", floats(1, 8, 8, 3), const(abs(floats(4, 2, 2, 3))), const(np.float32([-3] * 4)), **window)
    operands = x, const(abs(floats(1, 2, 2, 4))), const(np.float32([0]))
    x = graph.op(
        "Convolution2DTransposeBias", *operands, out=Type(shape=(1, 8, 8, 1)), custom=struct.pack("<3i", 1, 2, 2)
    )
    path = graph.returning(graph.op("LOGISTIC", x)).file.save(tmp_path / "segmenter.tflite")
    example = Path(__file__).parents[4] / "examples/fine_tune_mediapipe.py"
    printed = subprocess.check_output([sys.executable, example, path], text=True, cwd=tmp_path)
    assert float(re.search(r"differ from secant's by (\S+)\.", printed)[1]) < 1e-5
    assert (tmp_path / "selfie_in_the_dark.tflite").read_bytes() != path.read_bytes()
