"""Modules and loaded ONNX models saved as ONNX, against ONNX Runtime."""

import copy
import os
import pickle
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import secant as sc
from secant import nn
from secant.interop.formats.onnx.export import files
from tests.interop.building import assert_close, build, dense, floats, node, onnxruntime_session, save
from tests.interop.saving.tuning import load, tuned

X, WIDE = floats(5, 3), floats(3, 600)


def typed(proto, *shapes):
    for output, shape in zip(proto.graph.output, shapes, strict=True):
        output.CopyFrom(helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))
    return proto


def wide(name="w"):
    nodes = [node("MatMul", f"x,{name}", "h", name="fc"), node("Tanh", "h")]
    return typed(build(nodes, {"x": sc.Spec(("n", 3))}, {name: WIDE, "unread": floats(2000)}), ["n", 600])


def constant(name, array):
    return node("Constant", "", name, value=numpy_helper.from_array(array))


def branching():
    """Each branch has a weight "w" of its own, and the bias is written as plain numbers."""

    def branch(seed):
        nodes = [constant("w", floats(3, 600, seed=seed)), node("MatMul", "x,w", f"out{seed}")]
        return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(f"out{seed}")])

    nodes = [
        node("ReduceSum", "x", "total", keepdims=0),
        node("Greater", "total,zero", "is_up"),
        node("If", "is_up", "h", then_branch=branch(1), else_branch=branch(2)),
        node("Constant", "", "b", value_floats=floats(600).tolist()),
        node("Add", "h,b"),
    ]
    return typed(build(nodes, {"x": sc.Spec(("n", 3))}, {"zero": np.float32(0)}), ["n", 600])


def quantized():
    nodes = [node("com.microsoft", "x,w,scale", "h", name="fc"), node("Softmax", "h")]
    nodes[0].op_type, nodes[0].domain = "DynamicQuantizeMatMul", "com.microsoft"
    constants = {"w": (floats(3, 40) * 30).astype(np.int8), "scale": np.float32(0.02)}
    proto = typed(build(nodes, {"x": sc.Spec(("n", 3))}, constants, opset=11), ["n", 40])
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def check(model, path, *examples, **options):
    """The saved file, after ONNX Runtime has given the model's results from it."""
    sc.save(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime_session(path)
    for example in examples or (X, -X[:1]):
        arrays = example if isinstance(example, tuple) else (example,)
        wanted = model(*arrays)
        found = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})
        for got, want in zip(found, wanted.values() if isinstance(wanted, dict) else [wanted], strict=True):
            assert_close(got, np.asarray(want))
    return onnx.load(path)


def ops_of(proto):
    return [each.op_type for each in proto.graph.node]


def test_an_unchanged_model_is_the_same_file(tmp_path):
    path = save(wide(), tmp_path)
    sc.save(load(path), tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fn, np.int8])
def test_narrow_weights_are_packed_again(tmp_path, dtype):
    constants = {"levels": (floats(3, 3001) * 2).clip(-7, 7).astype(dtype), "scale": np.float32(0.5)}
    nodes = [node("DequantizeLinear", "levels,scale", "w"), node("MatMul", "x,w")]
    proto = build(nodes, {"x": sc.Spec(("n", 3))}, constants, opset=21)
    sc.save(load(path := save(proto, tmp_path)), path)
    assert onnx.load(path) == proto


def test_weights_in_branches_and_constant_nodes_are_patched_in_place(tmp_path):
    model = tuned(load(save(branching(), tmp_path)))
    assert len(model.parameters()) == 3
    assert ops_of(check(model, tmp_path / "model.onnx", X, -X)) == ops_of(branching())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_saves_its_own_weights_when_the_file_is_gone(tmp_path, duplicate):
    first = load(path := save(wide(), tmp_path))
    second = tuned(duplicate(first))
    path.unlink()
    check(second, tmp_path / "second.onnx")
    assert check(first, tmp_path / "first.onnx") == wide()


def test_external_data_stays_external_and_beside_the_model(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    onnx.save(wide("../other/file"), path := folder / "m.onnx", save_as_external_data=True, location="weights")
    model = load(path)
    for _ in range(2):
        check(tuned(model), path)
    assert os.listdir(tmp_path) == ["inner"]
    assert len(os.listdir(folder)) == 3  # the first data file is not secant's to remove
    assert path.stat().st_size < 1000


def test_a_large_model_gets_external_data_in_branches_too(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 5000)
    check(tuned(load(save(branching(), tmp_path))), tmp_path / "large.onnx", X, -X)
    assert (tmp_path / "large.onnx").stat().st_size < 5000


@pytest.mark.parametrize(("weight", "kept"), [(floats(3, 3), 0), (None, 1)])
def test_a_function_is_written_out_only_if_it_holds_a_weight(tmp_path, weight, kept):
    body = [node("Tanh", "a", "b")] if weight is None else [constant("w", weight), node("MatMul", "a,w", "b")]
    calls = [helper.make_node("F", [x], [y], domain="own") for x, y in ("xg", "gh")]
    proto = typed(build([*calls, node("MatMul", "h,v")], {"x": sc.Spec(("n", 3))}, {"v": WIDE}), ["n", 600])
    proto.functions.append(helper.make_function("own", "F", ["a"], ["b"], body, proto.opset_import))
    proto.opset_import.append(helper.make_opsetid("own", 1))
    assert len(check(tuned(load(save(proto, tmp_path))), tmp_path / "tuned.onnx").functions) == kept


def test_a_cut_keeps_its_own_nodes_and_no_others(tmp_path):
    model = tuned(load(save(dense(), tmp_path)))
    saved = check(model.cut(inputs="product", outputs="active"), tmp_path / "cut.onnx", floats(2, 4))
    assert [each.name for each in saved.graph.node] == ["/fc1/Add", "/act/Relu"]
    assert [tensor.name for tensor in saved.graph.initializer] == ["b"]


def test_arguments_cut_retype_and_rename_a_loaded_model(tmp_path):
    model, path = load(save(dense(), tmp_path)), tmp_path / "saved.onnx"
    sc.save(model, path, inputs={"x": sc.Spec((7, 3))}, outputs="hidden")
    assert load(path).outputs == {"hidden": sc.Spec((7, 4))}
    check(model, path, inputs={"rows": sc.Spec(("count", 3))}, outputs=["scores"], opset=19)
    assert (list(load(path).inputs), load(path).outputs) == (["rows"], {"scores": sc.Spec(("count", 4))})
    assert onnx.load(path).opset_import[0].version == 19


def test_a_new_head_leaves_the_quantized_body_as_it_is(tmp_path):
    body = load(save(quantized(), tmp_path))
    body.metadata["labels"] = ["yes", "no"]
    model = nn.Sequential(body.cut(outputs="h"), nn.Dropout(), nn.Linear(40, 2, device="reference"))
    model[0].metadata = body.metadata
    sc.save(model, tmp_path / "training.onnx")
    assert [layer.training for layer in model] == [False, True, True]
    saved = check(model.eval(), tmp_path / "head.onnx")
    assert saved == onnx.load(tmp_path / "training.onnx")
    assert "DynamicQuantizeMatMul" in ops_of(saved)
    again = load(tmp_path / "head.onnx")
    assert (again.inputs, again.metadata["labels"]) == (body.inputs, ["yes", "no"])
    assert again.state_dict().keys() == model.state_dict().keys()


def test_a_body_that_is_called_twice_is_stored_once(tmp_path):
    class Pair(nn.Module):
        def __init__(self, body):
            self.body = body

        def forward(self, left, right):
            return self.body(left)["y"] @ self.body(right)["y"].T

    inputs = {"left": sc.Spec(("m", 3)), "right": sc.Spec(("n", 3))}
    saved = check(Pair(load(save(wide(), tmp_path))), tmp_path / "pair.onnx", (X, X[:2]), inputs=inputs)
    assert [tensor.name for tensor in saved.graph.initializer] == ["body.w"]


def test_a_body_with_branches_gets_a_head(tmp_path):
    model = nn.Sequential(load(save(branching(), tmp_path)), nn.Linear(600, 2, device="reference"))
    assert "If" in ops_of(check(tuned(model), tmp_path / "head.onnx", X, -X[:2]))


def test_a_function_that_calls_a_model_with_branches_keeps_them(tmp_path):
    model = load(save(branching(), tmp_path))
    held = [model]
    sc.export(lambda x: held[0](x)["y"] * 2, path := tmp_path / "f.onnx", inputs=model.inputs)
    assert_close(onnxruntime_session(path).run(None, {"x": X})[0], np.asarray(model(X)["y"]) * 2)
    assert "Greater" in ops_of(onnx.load(path))


def test_sizes_that_follow_from_the_inputs_reach_the_head(tmp_path):
    class Residual(nn.Module):
        def __init__(self, body):
            self.body = body

        def forward(self, x):
            return self.body(x)["y"] + sc.concat([x, x]).to_device("reference")

    body = load(save(build([node("Concat", "x,x", axis=0)], {"x": sc.Spec(("n", 3))}), tmp_path))
    check(Residual(body), tmp_path / "residual.onnx")
    flat = nn.Sequential(body, nn.Flatten(0), nn.Linear(30, 2, device="reference"))
    assert "Concat" in ops_of(check(flat, tmp_path / "flat.onnx", X, inputs={"x": sc.Spec((5, 3))}))


def test_lora_merges_into_floats_and_stands_beside_integers(tmp_path):
    merged = check(tuned(nn.lora(load(save(wide(), tmp_path)), rank=2)), tmp_path / "merged.onnx")
    assert ops_of(merged) == ops_of(wide())
    beside = check(tuned(nn.lora(load(save(quantized(), tmp_path)), rank=2)), tmp_path / "beside.onnx")
    assert "w.lora_B" in [tensor.name for tensor in beside.graph.initializer]


def test_lora_merges_in_layers_and_the_model_keeps_it(tmp_path):
    model = tuned(nn.lora(nn.Sequential(nn.Linear(3, 4, device="reference")), rank=2))
    model.lock = threading.Lock()  # which cannot be copied
    saved = check(model, tmp_path / "merged.onnx", inputs={"x": sc.Spec(("n", 3))})
    assert {tensor.name for tensor in saved.graph.initializer} == {"0.weight", "0.bias"}
    assert list(model.parameters()) == ["0.weight.lora_A", "0.weight.lora_B"]


def test_running_statistics_are_saved_as_training_left_them(tmp_path):
    constants = {"scale": floats(3), "shift": floats(3, seed=1), "mean": floats(3) * 0, "variance": floats(3) ** 2}
    proto = build([node("BatchNormalization", "x,scale,shift,mean,variance")], {"x": sc.Spec(("n", 3))}, constants)
    model = load(save(proto, tmp_path)).train()
    model(X + 5)
    sc.save(model, path := tmp_path / "model.onnx")
    assert np.all(np.asarray(load(path).state_dict()["mean"]) > 0.3)
    assert_close(onnxruntime_session(path).run(None, {"x": X})[0], np.asarray(model.eval()(X)["y"]))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda model: ("x.onnx", model), TypeError, "before the path"),
        (lambda model: (model, None), ValueError, "path must be"),
        (lambda model: (model, "x.pt"), ValueError, "does not write .pt"),
        (lambda model: (model, "x.h5"), ValueError, "End the path with .onnx"),
        (lambda model: (model, "folder/"), ValueError, "TF.js"),
        (lambda model: (model, "missing/x.onnx"), FileNotFoundError, "no folder"),
        (lambda model: (model, "x.onnx", None, None, 99), ValueError, "opset must be"),
        (lambda model: (model, "x.onnx", None, ["a", "b"]), ValueError, "outputs must"),
        (lambda model: (nn.Linear(2, 2), "x.onnx"), ValueError, "inputs="),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, monkeypatch, arguments, error, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=words) as caught:
        sc.save(*arguments(load(save(dense(), tmp_path))))
    assert isinstance(caught.value, sc.SecantError)
    assert os.listdir() == ["model.onnx"]
