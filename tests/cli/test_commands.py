"""The command line, as a user types it."""

import copy
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import onnx.defs
import pytest
import typer.main

import secant as sc
from secant.cli import benchmark, converting, counterparts, lookup, main
from secant.cli.app import app
from secant.interop.formats.registry import dialects
from secant.ops._support.definition import foreign_names
from tests.interop.building import assert_close, build, dense, dense_result, floats, node, save
from tests.interop.formats.keras import test_keras_files as keras
from tests.interop.formats.tfjs import test_tfjs_graph as tf
from tests.interop.graph.test_what_trains import exported

X = floats(2, 3)
HOSTILE = "[bold red]x[/nothing] \x1b[2J\x9b\u202e <script>&é"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert (self.status, self.err) == (0, "")
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def secant(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has model.onnx, x.npy and inputs.npz."""
    monkeypatch.chdir(tmp_path)
    save(dense(), tmp_path)
    np.save("x.npy", X)
    np.savez("inputs.npz", x=X)

    def call(command):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command))
        return Result(stop.value.code, *capsys.readouterr())

    return call


def write(nodes, inputs, **options):
    save(build(nodes, inputs, **options), Path(), "other.onnx")


def test_inspect_tells_inputs_outputs_weights_and_ops(secant):
    report = secant("inspect model.onnx --values --json").json
    assert report["format"] == "ONNX"
    assert report["inputs"] == {"x": {"dtype": "float32", "shape": ["batch", 3]}}
    assert report["outputs"]["y"] == report["values"]["hidden"] == {"dtype": "float32", "shape": ["batch", 4]}
    assert [weight["name"] for weight in report["weights"]] == list(sc.load("model.onnx").state_dict())
    assert (report["parameters"], report["weight_bytes"]) == (16, 64)
    assert report["ops"] == {"MatMul": 1, "Add": 1, "Relu": 1, "Mul": 1}
    assert not report["unsupported"] and not report["logits"]
    assert re.search(r"x +float32\[batch, 3\].*16 parameters.*MatMul +1", secant("inspect .").out, re.DOTALL)


def test_inspect_tells_what_trains_and_why(secant):
    save(exported(), Path(), "other.onnx")
    weights = {weight["name"]: weight for weight in secant("inspect other.onnx --json").json["weights"]}
    assert {name for name in weights if weights[name]["trains"]} == set(sc.load("other.onnx").parameters())
    assert weights["val_1"]["paths"] == ["encoder.query.weight"]
    text = secant("inspect other.onnx --weights").out
    assert re.search(r"val_1 \(encoder.query.weight\).* trains \(folded from a parameter", text)
    assert re.search(r"offset .* does not train \(not a parameter in the source", text)


def test_inspect_lists_what_keeps_a_model_from_loading(secant):
    nodes = [node("Relu", "x", "a", strange=1), node("Gate", "a", "b", domain="my"), node("Gate", "b", domain="my")]
    write(nodes, {"x": X})
    report = secant("inspect other.onnx --picture graph.svg --json").json
    assert report["unsupported"] == ["Relu with the attribute 'strange', at \"a\"", 'my.Gate, at "b" and 1 more']
    assert report["inputs"]["x"]["shape"] == [2, 3]
    assert "my.Gate, at" in secant("inspect other.onnx").out


def test_inspect_names_the_logits_and_run_gives_them(secant):
    write([node("Neg", "x", "scores"), node("Softmax", "scores", "p"), node("Identity", "p")], {"x": X})
    assert secant("inspect other.onnx --json").json["logits"] == {"y": "scores"}
    assert secant("run other.onnx x.npy --value scores --json").json["outputs"]["scores"]["values"] == (-X).tolist()


def test_inspect_agrees_with_the_loaded_model(secant, tmp_path):
    layers = [keras.dense(trainable=False, activation="softmax"), keras.layer("Reshape", "y", target_shape=[1, 2])]
    keras.tfjs(tmp_path, keras.sequential(*layers), {"dense/kernel": keras.KERNEL, "dense/bias": keras.BIAS})
    report, model = secant("inspect model.json --json").json, sc.load("model.json")
    assert report["logits"] == model.logits == {"y": "dense/linear"}
    assert report["parameters"] == len(model.parameters()) == 0


def test_run_prints_and_writes_the_strings_of_a_tensorflow_graph(secant, tmp_path):
    tf.write(tmp_path, [tf.placeholder("x", "DT_STRING", [-1]), tf.node("y", "StringUpper", "x")])
    np.save("x.npy", ["a", "bc"])
    entry = secant("run model.json x.npy --json").json["outputs"]["y"]
    assert entry == {"dtype": "str", "shape": [2], "values": ["A", "BC"]}
    assert secant("run model.json x.npy -o y.npy").status == 0
    assert np.load("y.npy").tolist() == ["A", "BC"]


def test_the_picture_has_a_box_for_each_node_and_a_panel_for_each_branch(secant):
    branches = {f"{side}_branch": build([node(op, "x")], {}).graph for side, op in [("then", "Neg"), ("else", "Abs")]}
    write([node("If", "flag", "z", **branches)], {"x": X, "flag": np.array(True)}, outputs="z")
    assert secant("inspect other.onnx --picture graph.svg").status == 0
    assert {"If", "Neg", "Abs", "flag", "float32[2, 3]"} <= set(ElementTree.parse("graph.svg").getroot().itertext())


@pytest.mark.parametrize("command", ["inspect other.onnx --picture a.svg", "run other.onnx x.npy", "run other.onnx"])
def test_text_from_a_model_stays_text(secant, command):
    write([node("Relu", HOSTILE, f"{HOSTILE}\n")], {HOSTILE: X}, outputs=f"{HOSTILE}\n")
    printed = "".join(secant(command)[1:])
    assert r"[bold red]x[/nothing] \x1b[2J\x9b\u202e <script>&é" in printed
    assert printed.replace("\n", "").isprintable()
    if "svg" in command:
        assert not [element for element in ElementTree.parse("a.svg").iter() if "script" in element.tag]


@pytest.mark.parametrize("inputs", ["inputs.npz", "x.npy", "x=x.npy", "nameless.npz", "swapped.npy", "a=b.npy"])
def test_run_writes_the_outputs(secant, inputs):
    np.savez_compressed("nameless.npz", X)
    np.save("swapped.npy", np.asfortranarray(X, ">f8"))
    np.save("a=b.npy", X)
    assert secant(f"run model.onnx {inputs} --output out.npz --device reference").status == 0
    with np.load("out.npz") as outputs:
        assert_close(outputs["y"], dense_result(X))


def test_run_writes_one_output_as_npy(secant):
    assert secant("run model.onnx x.npy -o OUT.NPY --json").json["written"] == "OUT.NPY"
    assert_close(np.load("OUT.NPY"), dense_result(X))


def test_outputs_of_any_name_and_kind_load_without_pickle(secant):
    nodes = [
        node("Cast", "x", "file", to=onnx.TensorProto.BFLOAT16),
        node("SequenceConstruct", "x,x", "both"),
        node("Identity", "words", "a/b:0"),
    ]
    write(nodes, {"x": X, "words": np.array(["", ""], object)}, outputs="file,both,a/b:0")
    np.save("words.npy", ["one", "twö"])
    assert secant("run other.onnx x.npy words.npy -o out.npz").status == 0
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["file", "both.0", "both.1", "a/b:0"]
        assert_close(outputs["file"], X.astype(sc.bfloat16).astype(np.float32), 0)
        assert outputs["a/b:0"].tolist() == ["one", "twö"]


def test_json_stays_valid_with_nan(secant):
    write([node("Log", "x")], {"x": X[0]})
    np.save("x.npy", [-1.0, 0.0, 1.0])
    assert secant("run other.onnx x.npy --json").json["outputs"]["y"]["values"] == ["nan", "-inf", 0]


def test_a_failed_write_leaves_the_old_file_and_no_other(secant, monkeypatch):
    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("out.npz").write_text("old")
    before = set(Path().iterdir())
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "cannot save 'out.npz': No space left" in secant("run model.onnx x.npy -o out.npz").err
    assert (Path("out.npz").read_text(), set(Path().iterdir())) == ("old", before)


def test_bench_makes_up_inputs_of_the_sizes_asked_for(secant, monkeypatch):
    report = secant("bench model.onnx --size batch=5 --runs 7 --json").json
    assert (report["inputs"]["x"]["shape"], report["runs"]) == ([5, 3], 7)
    assert 0 < report["fastest_seconds"] <= report["median_seconds"] <= report["slowest_seconds"]
    assert secant("bench model.onnx --input x.npy --runs 1 --json").json["sizes"] == {"batch": 2}
    monkeypatch.setattr(benchmark, "SECONDS", 1e-9)
    write([node("Neg", "x")], {"x": sc.Spec(("n", "length"), sc.int64)})
    assert re.search(r"int64\[1, 64\].*the median of 3,", secant("bench other.onnx").out, re.DOTALL)


def test_progress_goes_to_a_terminals_stderr_only(secant, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = secant("bench model.onnx --runs 1 --json")
    assert "Timing" in result.err and json.loads(result.out)["runs"] == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect nowhere.onnx", "there is no file 'nowhere.onnx'"),
        ("inspect inputs.npz", "NumPy arrays, not a model"),
        ("inspect model.onnx --picture graph.png", "ends with .svg"),
        ("inspect model.onnx --signature serve", "has no signatures"),
        ("run x.npy model.onnx", "a NumPy array, not a model"),
        ("run model.onnx", "the input 'x' is missing"),
        ("run model.onnx none.npy", "there is no file 'none.npy'"),
        ("run model.onnx model.onnx", "not an .npy or .npz"),
        ("run model.onnx half.npz", "half.npz is cut off"),
        ("run model.onnx objects.npy", "pickled objects"),
        ("run model.onnx z=x.npy", "there is no input 'z'"),
        ("run model.onnx x.npy x.npy", "2 arrays are too many"),
        ("run model.onnx x=x.npy inputs.npz", "'x' is given twice"),
        ("run model.onnx x.npy --device tpu", "there is no device 'tpu'"),
        ("run model.onnx x.npy --value hiden", "Did you mean 'hidden'"),
        ("run model.onnx x.npy -o none/out.npz", "there is no folder"),
        ("run model.onnx x.npy -o model.onnx", "ends with .npz or .npy"),
        ("run model.onnx inputs.npz -o inputs.npz", "it is an input"),
        ("run model.onnx x.npy --value y --value hidden -o out.npy", "an .npy holds one array"),
        ("bench model.onnx --size batch", "such as batch=8"),
        ("bench model.onnx --size batch=-1", "such as batch=8"),
        ("bench model.onnx --size n=2", "no dynamic dimension 'n'. It has batch"),
        ("bench model.onnx --size batch=3 --input x.npy", "is 2 in a given input"),
        ("bench model.onnx --size batch=99999999999", "too large"),
        ("ops rsqr", "Did you mean rsqrt"),
    ],
)
def test_a_mistake_gets_one_error_on_stderr(secant, command, cause):
    np.save("objects.npy", np.array([{}]))
    Path("half.npz").write_bytes(Path("inputs.npz").read_bytes()[:100])
    status, out, err = secant(command)
    assert (status, out) == (1, "")
    assert err.startswith("error: ") and cause in err


@pytest.mark.parametrize(
    ("query", "name"),
    [
        *(("rsqrt", "sc.rsqrt"), ("RSQRT", "sc.rsqrt"), ("RealDiv", "sc.divide"), ("ReduceSum", "sc.sum")),
        *(("Conv2D", "sc.nn.conv2d"), ("sc.nn.relu", "sc.nn.relu"), ("arccos", "sc.acos"), ("svd", "sc.linalg.svd")),
    ],
)
def test_an_op_is_found_by_any_of_its_names(secant, query, name):
    assert [entry["name"] for entry in secant(f"ops {query} --json").json["functions"]] == [name]


def test_an_op_shows_its_gradient_kernels_and_foreign_names(secant):
    out = secant("ops rsqrt").out
    assert re.search(r"ONNX +none.*TensorFlow +Rsqrt.*-0\.5.*cpu: generated code +reference: NumPy", out, re.DOTALL)
    assert "none, as it gives no floats" in secant("ops argmax").out
    assert "sc.load runs ONNX's Loop. No one function" in secant("ops Loop").out


def test_every_op_is_listed_and_can_be_looked_up(secant):
    assert re.search(r"sc\.rsqrt +none +Rsqrt", secant("ops").out)
    names = [entry["name"] for entry in secant("ops --json").json["functions"]]
    assert len(names) == len(foreign_names)
    for name in names:
        assert name in [entry["name"] for entry in lookup.find(name)["functions"]]


def test_the_nearest_ops_exist():
    for name in counterparts.titles():
        assert set(" ".join(dialects()[name].nearest_ops()).split()) <= foreign_names.keys()
    assert all(map(onnx.defs.has, " ".join(dialects()["onnx"].nearest_ops().values()).split()))


@pytest.mark.parametrize("name", ["inspect", "run", "bench", "ops"])
def test_help_has_examples_and_the_manual_has_every_option(secant, name):
    assert f"  secant {name} " in secant(f"{name} --help").out
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    for parameter in typer.main.get_command(app).commands[name].params:
        assert all(f"`{option}" in manual for option in parameter.opts if option.startswith("--"))


def test_it_runs_as_a_module():
    result = subprocess.run([sys.executable, "-m", "secant", "run", "--nonsense"], capture_output=True, text=True)
    assert result.returncode == 2 and "--nonsense" in result.stderr and "Traceback" not in result.stderr


def test_convert_writes_the_file_and_compares_the_two_models(secant):
    report = secant(
        "convert model.onnx new.onnx --value hidden --shape x=n,3 --size n=4 --device reference --json"
    ).json
    entry = {"dtype": "float32", "shape": [4, 4], "largest_difference": 0, "relative_difference": 0, "rms_error": 0}
    assert (report["outputs"], report["matches"]) == ({"hidden": entry}, True)
    assert sc.load("new.onnx").outputs == {"hidden": sc.Spec(("n", 4))}


def test_convert_fails_if_the_models_differ(secant, monkeypatch):
    def save_wrongly(model, path, **_):
        wrong = copy.deepcopy(model)
        wrong.load_state_dict({"b": floats(4) + 1}, strict=False)
        sc.save(wrong, path)

    monkeypatch.setattr(converting, "save", save_wrongly)
    result = secant("convert model.onnx new.onnx --input x.npy")
    assert result.status == 1 and "differ by more than 0.001" in result.err
    assert re.search(r"y +float32\[2, 4\] +2 ", result.out)


@pytest.mark.parametrize("target", ["old.onnx", "old/", "old/model.json", "old.zip"])
def test_convert_replaces_a_target_only_if_the_models_match(secant, monkeypatch, tmp_path, target):
    def save_with_bias(model, path, bias=5, **_):
        other = copy.deepcopy(model)
        other.load_state_dict({"dense/bias": keras.BIAS + bias}, strict=False)
        sc.save(other, path)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    keras.tfjs(tmp_path, keras.sequential(keras.dense()), {"dense/kernel": keras.KERNEL, "dense/bias": keras.BIAS})
    Path("old").mkdir()
    save_with_bias(sc.load("model.json"), target, bias=1)
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(converting, "save", save_with_bias)
        result = secant(f"convert model.json {target}")
    assert result.status == 1 and "old target was kept" in result.err and files() == before
    assert secant(f"convert model.json {target} --json").json["matches"] and files().keys() == before.keys()
    np.testing.assert_array_equal(sc.load(target).state_dict()["dense/bias"], keras.BIAS)


def test_convert_says_when_it_could_not_compare(secant):
    save(build([node("Gather", "table,i")], {"i": sc.Spec((), sc.int64)}, {"table": floats(1, 2)}), Path())
    report = secant("convert model.onnx new.onnx --json").json
    assert report["matches"] is None and "--input" in report["not_compared"]
