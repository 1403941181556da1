"""The weights that train are those that trained in the source. The files imitate those of PyTorch 2.13's exporters."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import secant as sc
from secant.training import checkpoint_file, load_checkpoint, save_checkpoint
from tests.interop.building import build, floats, ints, node, save

X = floats(2, 4)
SIGNATURE = """
# inputs
p_gate: PARAMETER target='gate'
p_token: PARAMETER target='token'
p_encoder_query_weight: PARAMETER target='encoder.query.weight'
p_encoder_query_bias: PARAMETER target='encoder.query.bias'
p_embed_weight: PARAMETER target='embed.weight'
p_head_weight: PARAMETER target='head.weight'
b_offset: BUFFER target='offset' persistent=False
x: USER_INPUT

# outputs
y: USER_OUTPUT
"""
# secant 0.1.0 wrote it after one epoch of `tuned`. It trained the offset, the ramp and the zeros, but not the token,
# and had no weight for the gate.
VERSION_1 = Path(__file__).with_name("exported_version1.safetensors")
TRAINED = {"gate", "token", "val_1", "encoder.query.bias", "head.weight", "val_2"}


def inside(module, op, inputs, output, reads=""):
    made = node(op, inputs, output, name=f"node_{output}")
    scopes = ["", *filter(None, [module]), output]
    made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    made.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"%{output} : call_function(args = (%a, {reads}))")
    return made


def exported():
    """The head is tied to the embedding, and the exporter has merged an exponent of 2 with a gate of 2."""
    nodes = [
        inside("embed", "Gather", "head.weight,ids", "embedded"),
        inside("", "Sum", "x,embedded,offset,ramp,zeros", "placed"),
        inside("encoder.query", "MatMul", "placed,val_1", "product"),
        inside("encoder.query", "Add", "product,encoder.query.bias", "hidden"),
        inside("", "Max", "hidden,token", "marked"),
        inside("", "Pow", "marked,gate", "squared", reads="2"),
        inside("", "Mul", "squared,gate", "gated", reads="%p_gate"),
        inside("head", "MatMul", "gated,val_2", "y"),
    ]
    constants = {"gate": np.float32(2), "token": floats(4), "encoder.query.bias": floats(4, seed=1), "ids": ints(0, 2)}
    constants |= {"head.weight": floats(3, 4), "val_1": floats(4, 4), "val_2": floats(3, 4).T}
    constants |= {"offset": floats(4, seed=2), "ramp": np.arange(4, dtype="f"), "zeros": np.zeros(4, "f")}
    proto = build(nodes, {"x": X}, constants)
    proto.producer_name = "pytorch"
    proto.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=SIGNATURE)
    folded = {"val_1": ["encoder.query.weight"], "val_2": ["head.weight"], "ramp": ["val_7"]}
    for name, sources in (folded | {"zeros": ["encoder.query.weight", "val_8"]}).items():
        proto.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, constants[name].shape))
        proto.graph.value_info[-1].metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=repr(sources))
    return proto


@pytest.fixture
def load(tmp_path):
    return lambda proto: sc.load(save(proto, tmp_path), device="reference")


def frozen_by(model, pattern):
    before = set(model.parameters())
    return before - set(model.freeze(pattern).parameters())


def test_the_signature_says_what_trains(load):
    model = load(exported())
    assert set(model.parameters()) == TRAINED
    assert set(model.state_dict()) == TRAINED | {"offset", "ramp", "zeros"}
    assert set(model.freeze().unfreeze("encoder.query.weight", "offset").parameters()) == {"val_1", "offset"}


@pytest.mark.parametrize("transform", [lambda f: f, sc.jit])
def test_a_buffer_that_is_unfrozen_trains_in_every_cut_and_is_saved(load, tmp_path, transform):
    whole = load(exported())
    part = whole.cut(outputs="placed")
    gradients = transform(sc.grad(lambda model: model(X)["placed"].sum()))
    assert "offset" not in gradients(part)
    whole.unfreeze("offset")
    assert gradients(part)["offset"].tolist() == [2] * 4
    assert part.parameters()["offset"] is whole.parameters()["offset"]
    sc.optim.SGD(part, lr=1.0).step(gradients(part))
    sc.save(whole, tmp_path / "saved.onnx")
    np.testing.assert_allclose(sc.load(tmp_path / "saved.onnx").parameters()["offset"], floats(4, seed=2) - 2)


def test_a_scalar_parameter_trains_without_the_literal_that_was_merged_with_it(load):
    model = load(exported())
    before = np.asarray(model(X)["y"])
    model.load_state_dict({"gate": 3.0}, strict=False)
    np.testing.assert_allclose(model(X)["y"], 1.5 * before, rtol=1e-5)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("encoder.*", {"val_1", "encoder.query.bias"}),
        ("*query.weight", {"val_1"}),
        ("embed.weight", {"head.weight", "val_2"}),
        ("head.*", {"head.weight", "val_2"}),
    ],
)
def test_patterns_match_module_paths(load, pattern, names):
    assert frozen_by(load(exported()), pattern) == names
    assert frozen_by(sc.nn.Sequential(load(exported())), f"0.{pattern}") == {f"0.{name}" for name in names}


@pytest.mark.parametrize("pattern", ["*query*", "0.encoder.query", "0.encoder.*.weight"])
def test_lora_matches_module_paths(load, pattern):
    model = sc.nn.lora(sc.nn.Sequential(load(exported())), pattern)
    assert list(model.parameters()) == ["0.val_1.lora_A", "0.val_1.lora_B"]
    assert frozen_by(model, "*.query.weight.lora_A") == {"0.val_1.lora_A"}


def test_groups_match_module_paths(load):
    model = load(exported())
    before = model.state_dict()
    sc.optim.SGD(model, groups={"encoder.*": {"lr_scale": 0}}).step({name: before[name] for name in TRAINED})
    still = {name for name in TRAINED if np.array_equal(before[name], model.state_dict()[name])}
    assert still == {"val_1", "encoder.query.bias"}


@pytest.mark.parametrize(
    ("part", "options", "prefix"),
    [
        (lambda model: model, {}, ""),
        (lambda model: model, {"opset": 19}, ""),
        (lambda model: model, {"inputs": {"x": sc.Spec(("n", 4))}}, ""),
        (lambda model: model, {"outputs": "scores"}, ""),
        (lambda model: model.cut(outputs=["y", "hidden"]), {}, ""),
        (lambda model: sc.nn.Sequential(model, sc.nn.ReLU()), {}, "0."),
    ],
)
def test_roles_and_paths_last_through_saving(load, tmp_path, part, options, prefix):
    sc.save(part(load(exported()).freeze("token")), tmp_path / "saved.onnx", **options)
    model = sc.load(tmp_path / "saved.onnx")
    assert set(model.parameters()) == {prefix + name for name in TRAINED}
    assert frozen_by(model, f"{prefix}encoder.*.weight") == {f"{prefix}val_1"}


def test_a_saved_module_trains_its_parameters_and_nothing_else(tmp_path):
    class Net(sc.nn.Module):
        def __init__(self):
            self.shift, self.temperature = sc.nn.Parameter(floats(4)), sc.nn.Parameter(0.5)
            self.table, self.plain = sc.nn.Buffer(floats(4, 4)), sc.asarray(floats(4))

        def forward(self, x):
            return ((x - self.shift) @ self.table * self.plain + floats(4)) / self.temperature

    sc.save(Net(), tmp_path / "net.onnx", inputs={"x": X})
    assert set(sc.load(tmp_path / "net.onnx").parameters()) == {"shift", "temperature"}


@pytest.mark.parametrize("text", ["", "[", "[1]", '{"val_1": []}', '{"val_1": ["?"]}', '{"val_1": [[]]}'])
def test_a_damaged_record_is_passed_over(load, text):
    proto = exported()
    proto.graph.metadata_props.add(key="secant.weights", value=text)
    assert set(load(proto).parameters()) == TRAINED


def test_a_folded_batch_norm_does_not_stand_for_its_convolution(load):
    constants = {"conv.weight": floats(2, 1, 1), "conv.weight_bias": floats(2)}
    proto = build([inside("norm", "Conv", "x,conv.weight,conv.weight_bias", "y")], {"x": floats(1, 1, 3)}, constants)
    kinds = {"conv.weight": "PARAMETER", "norm.weight": "PARAMETER", "norm.running_mean": "BUFFER"}
    signature = "\n".join(f"p: {kind} target='{path}'" for path, kind in kinds.items())
    proto.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    assert frozen_by(load(proto), "norm.*") == {"conv.weight_bias"}
    assert frozen_by(load(proto), "conv.*") == set(constants)


def test_a_torchscript_export_trains_initializers_and_finds_them_by_path(load, tmp_path):
    nodes = [
        node("MatMul", "x,onnx::MatMul_7", "a", name="/blocks/blocks.0/fc/MatMul"),
        node("Constant", "", "fixed", value=numpy_helper.from_array(floats(4))),
        node("Exp", "logit_scale", "scale"),
        node("Add", "a,fixed", "b"),
        node("Mul", "b,scale"),
    ]
    proto = build(nodes, {"x": X}, {"onnx::MatMul_7": floats(4, 4), "logit_scale": np.float32(1)})
    proto.producer_name = "pytorch"
    assert set(load(proto).parameters()) == {"onnx::MatMul_7", "logit_scale"}
    assert frozen_by(load(proto), "blocks.0.fc.weight") == {"onnx::MatMul_7"}
    sc.save(sc.nn.Sequential(load(proto), sc.nn.ReLU()), tmp_path / "saved.onnx")
    assert frozen_by(sc.load(tmp_path / "saved.onnx"), "0.blocks.*.MatMul") == {"0.onnx::MatMul_7"}


PREPENDED = [node("Expand", "c,shape", "row"), node("Concat", "row,x", axis=0)]
TILED = [node("Tile", "c,ones", "row"), node("Concat", "row,x", axis=0)]
ANGLES = [node("Mul", "x,c", "half"), node("Concat", "half,half", "angles", axis=1), node("Sin", "angles", "sines")]
ROTARY = [*ANGLES, node("Cos", "angles", "cosines"), node("Add", "sines,cosines")]
LOOKED_UP = [node("Gather", "c,ones", "rows"), node("Mul", "x,rows")]
FREQUENCIES = np.float32(10000 ** -np.arange(0, 1, 0.25))
PHASES = np.outer(np.arange(16), FREQUENCIES)


@pytest.mark.parametrize(
    ("nodes", "constant", "trains"),
    [
        (PREPENDED, floats(1, 4), True),
        (TILED, floats(1, 4) / 50, True),
        (PREPENDED, np.zeros((1, 4), "f"), False),
        (PREPENDED, np.float32([[0, 0.5, 8, 4]]), False),
        (ROTARY, FREQUENCIES, False),
        ([*ANGLES, node("Neg", "sines")], floats(4), True),  # a sine as an activation
        (LOOKED_UP, np.cos(PHASES).astype("f"), False),
        (LOOKED_UP, np.hstack([np.sin(PHASES[:, :2]), np.cos(PHASES[:, :2])]).astype("f"), False),
        (LOOKED_UP, np.vstack([np.zeros(4), floats(15, 4) / 1000]).astype("f"), True),  # with a row for padding
        (LOOKED_UP, (np.sin(PHASES) * (1 + floats(16, 4) / 100)).astype("f"), True),
    ],
)
def test_a_file_that_says_nothing_is_guessed(load, nodes, constant, trains):
    model = load(build(nodes, {"x": X}, {"c": constant, "shape": ints(1, 4), "ones": ints(1, 1)}))
    assert list(model.state_dict()) == ["c"] and bool(model.parameters()) == trains


def test_the_summary_tells_why(load):
    model = load(exported()).freeze("token")
    lines = [" ".join(line.split()) for line in model.summary().splitlines()]
    assert "val_1 (encoder.query.weight) float32[4, 4] 16 16 folded from a parameter" in lines
    assert "token float32[4] 4 0 a parameter in the source, now frozen" in lines
    assert "offset float32[4] not a parameter in the source" in lines
    lines = [" ".join(line.split()) for line in sc.nn.Sequential(model).summary().splitlines()]
    assert "weights: 2 28 28 folded from a parameter" in lines


@pytest.mark.parametrize("trained", [lambda x: x, lambda x: x[0], lambda x: x[0].parameters()])
def test_a_checkpoint_from_when_other_weights_trained_resumes(load, tmp_path, trained):
    """Then the offset was a parameter, the token a buffer, and the gate no weight at all."""
    old = sc.nn.Sequential(load(exported()).unfreeze("offset").freeze("token", "gate"))
    optimizer = sc.optim.Adam(trained(old))
    optimizer.step(dict(sc.optim.naming.named(trained(old))))
    save_checkpoint(file := tmp_path / "old.safetensors", old, optimizer)
    checkpoint = checkpoint_file.read(file)
    del checkpoint.groups["model"]["0.gate"]
    checkpoint_file.write(file, checkpoint)

    new = sc.nn.Sequential(load(exported()))
    load_checkpoint(file, new, optimizer := sc.optim.Adam(trained(new)))
    np.testing.assert_equal(*({name: np.asarray(x) for name, x in each.state_dict().items()} for each in (old, new)))
    counts = {key[5:].removeprefix("0."): int(x) for key, x in optimizer.state_dict().items() if key[:5] == "step/"}
    assert counts == dict.fromkeys(TRAINED, 1) | {"token": 0, "gate": 0}


def tuned(model, optimizer, file, epochs):
    options = {"checkpoint": file, "epochs": epochs, "progress": False, "after_epoch": lambda _: model.freeze("0.ramp")}
    return sc.fit(model, [(X,)], loss=lambda m, batch: sc.mean(m(batch[0]) ** 2), optimizer=optimizer, **options)


def test_a_run_that_was_begun_with_version_1_goes_on(load, tmp_path):
    model = sc.nn.Sequential(load(exported()))
    history = tuned(model, optimizer := sc.optim.Adam(model), shutil.copy(VERSION_1, tmp_path), epochs=2)
    assert history.epochs == 2
    counts = {key.removeprefix("step/0."): int(x) for key, x in optimizer.state_dict().items() if key[:5] == "step/"}
    assert counts == dict.fromkeys(TRAINED, 2) | {"token": 1, "gate": 1}
    saved = checkpoint_file.read(VERSION_1).groups["model"]
    np.testing.assert_array_equal(model.state_dict()["0.offset"], saved["0.offset"])


def test_state_dicts_of_version_1_load(load):
    model, saved = sc.nn.Sequential(load(exported())), checkpoint_file.read(VERSION_1).groups
    model.load_state_dict(saved["model"])
    (optimizer := sc.optim.Adam(model)).load_state_dict(saved["optimizer"])
    np.testing.assert_equal({k: np.asarray(x) for k, x in model.state_dict().items()}, {**saved["model"], "0.gate": 2})
    np.testing.assert_array_equal(optimizer.state_dict()["exp_avg/0.val_1"], saved["optimizer"]["exp_avg/0.val_1"])


def test_a_pattern_may_hold_back_what_does_not_train_anyway(load):
    model = load(exported())
    assert frozen_by(model, "off*") == set()
    sc.optim.SGD(model, groups={"offset": {"lr_scale": 0}})
    with pytest.raises(sc.ArgumentError, match="matches no parameter"):
        model.unfreeze("off*")
