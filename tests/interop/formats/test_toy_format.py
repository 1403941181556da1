"""Two formats that are added in this one file: one that gives a source graph, and one that gives its own Module."""

import json

import numpy as np
import pytest

import secant as sc
from secant.base.atomic import write_file
from secant.interop.formats.record import Format, Writer, template_writer
from secant.interop.formats.registry import formats
from secant.interop.graph.dialect import Dialect
from secant.interop.graph.op_table import OpTable, Weight
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.graph.template import with_template
from secant.interop.io.detection import Detector
from tests.interop.building import assert_close, floats, onnxruntime_session

# A .toy file is a first line, and then JSON with a chain of steps. A step is an op, and maybe a matrix.

OPS = OpTable()


@OPS.register("project", since=1)
def project(x, matrix: Weight):
    return x @ matrix


@OPS.register("squash", since=1)
def squash(x):
    return sc.tanh(x)


DIALECT = Dialect("toy", "Toy", lambda: OPS)


def read_toy(file, options):
    steps = json.loads(file.path.read_text().removeprefix("TOY\n"))
    arrays = {n: np.float32(step["matrix"]) for n, step in enumerate(steps) if "matrix" in step}
    values = ["x", *(f"step{n}" for n in range(len(steps)))]
    nodes = [
        SourceNode(values[n + 1], step["op"], 1, (values[n], *[f"matrix{n}"] * (n in arrays)), (values[n + 1],), {})
        for n, step in enumerate(steps)
    ]
    constants, declared = {f"matrix{n}": x for n, x in arrays.items()}, {"x": sc.Spec(("batch", len(arrays[0])))}
    graph = SourceGraph(DIALECT, file.label, ("x",), (values[-1],), tuple(nodes), constants, declared)
    return with_template(graph, [step["op"] for step in steps], arrays)


def write_toy(contents, path):
    steps = [{"op": op} for op in contents.skeleton]
    for n, matrix in contents.arrays.items():
        steps[n]["matrix"] = matrix.tolist()
    write_file(path, "TOY\n" + json.dumps(steps))


TOY = Format(
    name="toy model",
    family="toy",
    detector=Detector(lambda sample: sample.begins(rb"TOY\n"), (".toy",)),
    read=read_toy,
    dialect=DIALECT,
    writer=template_writer("toy model", (".toy",), write_toy),
)


# A gain model is a folder with settings and one vector.


class Gain(sc.nn.Module):
    def __init__(self, gain):
        self.gain = sc.nn.Parameter(gain)

    def forward(self, x):
        return x * self.gain


def write_gain(model, path, options):
    path.mkdir(exist_ok=True)
    (path / "settings.json").write_text('{"kind": "gain"}')
    np.save(path / "gain.npy", np.asarray(model.gain))


GAIN = Format(
    name="gain model",
    family="gain",
    detector=Detector(lambda sample: sample.document.get("kind") == "gain", (), folder=("settings.json", "*.npy")),
    read=lambda file, options: Gain(np.load(file.beside("gain.npy"))).to_device(options.device),
    writer=Writer(("/",), lambda model: isinstance(model, Gain), write_gain),
)

X, MATRIX = floats(2, 3), floats(3, 4)


@pytest.fixture(autouse=True)
def registered():
    formats().extend([TOY, GAIN])
    yield
    formats.cache_clear()


@pytest.fixture
def path(tmp_path):
    steps = [{"op": "project", "matrix": MATRIX.tolist()}, {"op": "squash"}]
    (tmp_path / "model.toy").write_text("TOY\n" + json.dumps(steps))
    return tmp_path / "model.toy"


def test_it_loads_and_runs(path, device):
    for model in (sc.load(path, device=device), sc.load(path.parent, device=device)):
        assert_close(model(X)["step1"], np.tanh(X @ MATRIX))
    assert_close(model.cut(outputs="step0")(X)["step0"], X @ MATRIX)


def test_it_differentiates_and_is_saved_back(path):
    model = sc.load(path)
    gradients = sc.grad(lambda model: model(X)["step1"].sum())(model)
    wanted = X.T @ (1 - np.tanh(X @ MATRIX) ** 2)
    assert_close(gradients["matrix0"], wanted)
    sc.optim.SGD(model, lr=1.0).step(gradients)
    sc.save(model, path)
    assert_close(np.float32(json.loads(path.read_text()[4:])[0]["matrix"]), MATRIX - wanted)


@pytest.mark.parametrize("ending", [".toy", ".onnx"])
def test_it_takes_adapters_and_converts_with_no_hook(path, ending):
    model = sc.nn.lora(sc.load(path), rank=2)
    model.load_state_dict({name: floats(*x.shape) for name, x in model.parameters().items()}, strict=False)
    sc.save(model, saved := path.with_name(f"tuned{ending}"))
    found = onnxruntime_session(saved).run(None, {"x": X})[0] if ending == ".onnx" else sc.load(saved)(X)["step1"]
    assert_close(found, np.asarray(model(X)["step1"]))
    assert not np.allclose(found, np.tanh(X @ MATRIX))


def test_its_errors_are_those_of_any_format(path):
    with pytest.raises(sc.UnsupportedError, match=r"stands for a Keras archive.*End the path with \.toy or \.onnx"):
        sc.save(sc.load(path), path.with_suffix(".keras"))
    path.write_text(path.read_text().replace("squash", "wobble"))
    with pytest.raises(sc.UnsupportedError, match=r'(?s)wobble.*format="toy"'):
        sc.load(path)
    with sc.extend.importer_op("wobble", lambda x: -x, format="toy"):
        assert_close(sc.load(path)(X)["step1"], -X @ MATRIX)


def test_a_format_may_give_its_own_module_and_be_a_folder(tmp_path, device):
    sc.save(Gain([1.0, 2.0, 3.0]), folder := tmp_path / "gain")
    model = sc.load(folder, device=device)
    assert isinstance(model, Gain) and model.gain.device == device
    assert model(sc.ones(3, device=device)).tolist() == [1, 2, 3]
    with pytest.raises(sc.ArgumentError, match="no graph"):
        sc.load(folder, outputs="y")
    with pytest.raises(sc.NonFiniteError, match="not replaced"):
        sc.save(Gain([np.nan, 2.0, 3.0]), folder)
