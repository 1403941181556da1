"""A TensorFlow model's own checks. models/make.py saw TensorFlow accept and reject the same inputs."""

import json

import numpy as np
import pytest

import secant as sc
from secant.base.errors import ModelError
from tests.interop.formats.tensorflow.test_tensorflow_models import FOLDER, arrays, unpacked
from tests.interop.formats.tfjs.test_tfjs_graph import FLOAT, dense, node, placeholder, weight, write
from tests.interop.saving.test_converting import converted

CALLS = {name: arrays(call) for name, call in json.loads((FOLDER / "checks.json").read_text()).items()}
WORDS = {"shape": "requires the shape", "list": "max_num_elements"}  # the other messages hold the check's own name

each_form = pytest.mark.parametrize("frames", [False, True], ids=["functions", "frames"])


def load(name, frames=False, **options):
    if frames:
        return sc.load(FOLDER / "checks_frames.zip", outputs=f"y_{name}", **options)
    return sc.load(FOLDER / "checks.zip", signature=name, **options)


def assert_checks(name, run):
    call = CALLS[name]
    for _ in range(2):
        assert run(call["good"]).tolist() == call["y"].tolist()
        with pytest.raises(sc.SecantError, match=WORDS.get(name, "(assertion failed|model's check).*(the|a) ")):
            run(call["bad"]).tolist()


def result(model, x):
    (y,) = model(x).values()
    return y


@each_form
@pytest.mark.parametrize("name", CALLS)
def test_a_check_raises(name, frames, device):
    model = load(name, frames, device=device)
    assert_checks(name, lambda x: result(model, x))


@each_form
@pytest.mark.parametrize("name", CALLS)
def test_a_check_raises_under_jit(name, frames):
    model = load(name, frames)
    assert_checks(name, sc.jit(lambda x: result(model, x)))


@pytest.mark.parametrize("name", ["values", "numerics", "function", "loop", "branch"])
def test_a_check_raises_in_training(name):
    model = load(name).train()
    gradient = sc.jit(sc.grad(lambda x: result(model, x).sum()))
    assert gradient(CALLS[name]["good"]).tolist() == [[2] * 3] * 2
    with pytest.raises(sc.SecantError, match="the model's"):
        gradient(CALLS[name]["bad"])


def test_under_vmap_only_the_branch_that_is_taken_can_fail():
    model, call = load("branch"), CALLS["branch"]
    batched = sc.vmap(lambda x: result(model, x))
    assert batched(np.stack([call["good"]] * 2))[1].tolist() == call["y"].tolist()
    with pytest.raises(sc.SecantError, match="a branch"):
        batched(np.stack([call["good"], call["bad"]]))


@each_form
@pytest.mark.parametrize(("name", "checks"), [("sizes", 0), ("shape", 0), ("values", 1), ("numerics", 1)])
def test_a_check_is_no_graph_break_and_one_of_sizes_is_free(name, checks, frames):
    model = load(name, frames)
    model(CALLS[name]["good"])
    (stage,) = model._specializations.stages
    assert [node.primitive.name for node in stage.latest.graph.nodes].count("checked") == checks


@each_form
@pytest.mark.parametrize("name", CALLS)
def test_a_model_saved_as_onnx_keeps_its_checks(name, frames, tmp_path):
    run = converted(load(name, frames), tmp_path)
    (y,) = run({"x": CALLS[name]["good"]}).values()
    assert y.tolist() == CALLS[name]["y"].tolist()
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run({"x": CALLS[name]["bad"]})


def test_a_cut_keeps_the_checks_that_need_no_other_input(tmp_path):
    nodes = [
        placeholder("x"),
        node("finite", "CheckNumerics", "x"),
        node("middle", "Neg", "x"),
        node("also_finite", "CheckNumerics", "middle"),
        node("y", "Neg", "middle", "^finite", "^also_finite"),
    ]
    model, bad = sc.load(write(tmp_path, nodes), device="reference"), np.float32([[1, np.inf]])
    assert model.cut(outputs="middle")(bad)["middle"].tolist() == [[-1, -np.inf]]
    assert list(model.cut(inputs="middle").inputs) == ["middle"]
    with pytest.raises(sc.SecantError, match="also_finite"):
        model.cut(inputs="middle")(bad)


def test_a_control_input_keeps_a_check_of_the_shape(tmp_path):
    one_row = node("check", "EnsureShape", "x", shape={"shape": {"dim": [{"size": "1"}, {"size": "2"}]}})
    model = sc.load(write(tmp_path, [placeholder("x"), one_row, node("y", "Neg", "x", "^check")]))
    with pytest.raises(sc.ShapeError, match="requires the shape"):
        model(np.ones((2, 2)))


def test_a_gradient_that_the_model_forbids_is_refused(tmp_path):
    model = sc.load(write(tmp_path, [placeholder("x"), node("y", "PreventGradient", "x", T=FLOAT)]))
    assert model([[1, 2]])["y"].tolist() == converted(model, tmp_path)({"x": np.float32([[1, 2]])})["y"].tolist()
    with pytest.raises(ModelError, match="forbids a gradient"):
        sc.grad(lambda x: model(x)["y"].sum())(sc.ones((1, 2)))


def test_a_weight_for_a_node_that_is_no_constant_is_refused(tmp_path):
    document = json.loads(dense(tmp_path, data=bytes(20)).read_text())
    document["weightsManifest"][0]["weights"].append(weight("y", []))
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ModelError, match="'y', which is a MatMul"):
        sc.load(tmp_path)


@pytest.mark.parametrize(("name", "signature"), [("first", "only"), ("sliced", None)])
def test_every_changed_byte_of_a_variable_is_noticed(name, signature, tmp_path):
    def state():
        return {key: x.tolist() for key, x in sc.load(tmp_path, signature=signature).state_dict().items()}

    paths, before, refusals = list(unpacked(name, tmp_path).glob("variables/*")), state(), 0
    for path in paths:
        content = path.read_bytes()
        for place in range(0, len(content), 1 + len(content) // 6):
            path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
            try:
                assert state() == before
            except ModelError as error:
                refusals += "checksum" in str(error)
        path.write_bytes(content)
    assert refusals >= 3 * len(paths)


@pytest.mark.parametrize(("text", "words"), [("a\n\nb\n", "line 2 .* is empty"), ("a\nb\na\n", "two values for 'a'")])
def test_a_vocabulary_is_checked(text, words, tmp_path):
    (unpacked("first", tmp_path) / "assets/vocabulary.txt").write_text(text)
    with pytest.raises(ModelError, match=words):
        sc.load(tmp_path)
