"""Names, weights, and what is left on disk."""

import os
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import secant as sc
from secant.interop.formats.onnx.export import files
from tests.interop.formats.onnx.export.running import normal

ROWS = sc.Spec(("batch", 20))


class Layer(sc.nn.Module):
    def __init__(self, name="weight", scale=1):
        super().__init__()
        self.name = name
        setattr(self, name, sc.nn.Parameter(normal(30, 20) * scale))

    def forward(self, x):
        return sc.nn.linear(x, getattr(self, self.name))


class Pair(NamedTuple):
    low: object
    high: object


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 2000)


def ports(path):
    graph = onnx.load(path).graph
    return [port.name for port in graph.input], [port.name for port in graph.output]


@pytest.mark.parametrize(
    ("function", "inputs", "outputs", "names"),
    [
        (lambda x: -x, {"image": ROWS}, None, (["image"], ["output"])),
        (lambda a, b: (a, a - b), [ROWS, ROWS], None, (["a", "b"], ["output_0", "output_1"])),
        (lambda x: Pair(-x, x), normal(2), None, (["x"], ["low", "high"])),
        (lambda x: (-x, x), ROWS, ["p", "q"], (["x"], ["p", "q"])),
        (lambda x: {"p": -x, "q": {"r": x}}, ROWS, "q.r", (["x"], ["q.r"])),
        (lambda batch: batch["u"] - batch["v"], {"u": ROWS, "v": ROWS}, "y", (["u", "v"], ["y"])),
        (lambda p, x: p["w"] * x, {"p": {"w": ROWS}, "x": ROWS}, None, (["p.w", "x"], ["output"])),
    ],
)
def test_names(path, function, inputs, outputs, names):
    sc.export(function, path, inputs=inputs, outputs=outputs)
    assert ports(path) == names


def test_inputs_named_as_parameters_go_to_those(path):
    sc.export(lambda a, b: a - b, path, inputs={"b": normal(2), "a": normal(2)})
    assert sc.load(path, device="reference")(a=[5.0, 5.0], b=[1.0, 2.0])["output"].tolist() == [4, 3]


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: x, {}, sc.ArgumentError, "Describe each argument"),
        (lambda x: None, {"inputs": ROWS}, sc.ArgumentError, "no tensor"),
        (lambda x: "text", {"inputs": ROWS}, sc.DTypeError, "must be a tensor"),
        (lambda x: (x, x), {"inputs": ROWS, "outputs": "y"}, sc.ArgumentError, "rename all"),
        (lambda x: -x, {"inputs": ROWS, "outputs": "x"}, sc.ArgumentError, "both an input and an output"),
        (lambda x: x, {"inputs": ROWS, "opset": 7}, sc.ArgumentError, "opset must be"),
        (lambda x: x, {"inputs": sc.Spec(None)}, sc.ShapeError, "needs a shape"),
        (lambda x: x, {"inputs": {"x": ("batch", 3)}}, sc.DTypeError, "sc.Spec"),
        (lambda x: x, {"inputs": {"x": (1, 3)}}, sc.DTypeError, "sc.Spec"),
        (lambda x: x, {"inputs": {0: ROWS}}, sc.ArgumentError, "must be strings"),
        (lambda x: x, {"inputs": ROWS, "outputs": {"output": "y"}}, sc.DTypeError, "a list of names"),
        (max, {"inputs": normal(2)}, sc.TraceError, "needs the numbers"),
        (sc.fft.rfft, {"inputs": ROWS}, sc.UnsupportedError, "complex64"),
    ],
)
def test_mistakes(path, function, options, error, message):
    with pytest.raises(error, match=message):
        sc.export(function, path, **options)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("name", ["model.h5", "model.json", "folder/", "a\0.onnx"])
def test_a_path_that_is_not_for_onnx_is_refused(tmp_path, name):
    with pytest.raises(sc.SecantError):
        sc.export(sc.tan, f"{tmp_path}/{name}", ROWS)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("is_method", [False, True])
def test_a_modules_weights_keep_their_names_and_layout(exported, is_method):
    layer = Layer()
    file = exported(layer.forward if is_method else layer, ROWS)
    assert file.ops == ["Gemm"]
    (weight,) = file.graph.initializer
    assert weight.name == "weight"
    np.testing.assert_array_equal(numpy_helper.to_array(weight), layer.weight)
    assert sc.load(file.path).inputs == {"x": ROWS}


def test_a_large_model_has_its_weights_beside_it_whatever_they_are_called(exported, path, small_limit):
    for scale in (1, 2):
        file = exported(Layer("../other/file", scale), ROWS)
        np.testing.assert_allclose(file(normal(3, 20))[0], normal(3, 20) @ normal(30, 20).T * scale, atol=1e-5)
        assert sorted(entry.suffix for entry in path.parent.iterdir()) == [".data", ".onnx"]
    assert path.stat().st_size < 2000


def test_a_model_can_be_written_over_its_own_file(path, small_limit):
    sc.export(Layer(), path, ROWS)
    model = sc.load(path, device="reference")
    sc.export(lambda x: 2 * model(x)["output"], path, ROWS)
    x = normal(3, 20)
    np.testing.assert_allclose(sc.load(path, device="reference")(x)["output"], 2 * model(x)["output"])


def test_an_interrupted_export_leaves_the_old_files(path, small_limit, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    sc.export(Layer(), path, ROWS)
    before = {entry: entry.read_bytes() for entry in path.parent.iterdir()}
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sc.export(Layer(scale=2), path, ROWS)
    assert {entry: entry.read_bytes() for entry in path.parent.iterdir()} == before
