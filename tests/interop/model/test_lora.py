"""LoRA on loaded models. The oracle is ONNX Runtime on a file whose weight has the adapter added by NumPy."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import secant as sc
from tests.interop.building import assert_close, build, dense, floats, ints, node, onnxruntime_session, save
from tests.interop.formats.keras.test_keras_files import BIAS, KERNEL, sequential, tfjs
from tests.interop.formats.keras.test_keras_files import dense as keras_dense

RANK, ALPHA = 2, 3


@pytest.fixture(autouse=True)
def seeded():
    sc.random.seed(0)


def load(proto, folder, device="reference"):
    return sc.load(save(proto, folder), device=device)


def perturb(model):
    """Move every B off zero, as training would."""
    state = {name: 2 * floats(*x.shape) for name, x in model.parameters().items() if name.endswith("lora_B")}
    model.load_state_dict(state, strict=False)
    return model


def change(model, name):
    """(outputs, inputs)"""
    state = model.state_dict()
    return np.float32(ALPHA / RANK) * np.asarray(state[f"{name}.lora_B"]) @ np.asarray(state[f"{name}.lora_A"])


def run(proto, folder, x):
    return onnxruntime_session(save(proto, folder, "oracle.onnx")).run(None, {"x": x})[0]


# nodes, x, the weight's shape, whether its first axes are its outputs
FLOAT_CASES = {
    "matmul": ([node("MatMul", "x,w")], floats(2, 5, 3), (3, 4), False),
    "from the left": ([node("MatMul", "w,x")], floats(3, 5), (4, 3), True),
    "gemm": ([node("Gemm", "x,w", transA=1, transB=1, alpha=0.5)], floats(3, 5), (4, 3), True),
    "transposed": ([node("Transpose", "w", "t"), node("MatMul", "x,t")], floats(5, 3), (4, 3), True),
    "sliced": ([node("Split", "w", "a,b", axis=1), node("MatMul", "x,b")], floats(5, 3), (3, 4), False),
    "conv": ([node("Conv", "x,w", group=2, strides=[2, 1])], floats(1, 4, 6, 6), (6, 2, 3, 3), True),
    "conv transpose": ([node("ConvTranspose", "x,w")], floats(1, 4, 3, 3), (4, 3, 2, 2), False),
    "embedding": ([node("Gather", "w,x")], ints(4, 0, 4), (5, 3), False),
    "gru": ([node("GRU", "x,w,r", hidden_size=2)], floats(4, 1, 3), (1, 6, 3), True),
}


@pytest.mark.parametrize("case", FLOAT_CASES)
def test_an_adapter_acts_as_a_change_of_the_weight(case, tmp_path):
    nodes, x, shape, outputs_first = FLOAT_CASES[case]
    weights = {"w": floats(*shape)} | ({"r": floats(1, 6, 2)} if case == "gru" else {})
    model = sc.nn.lora(load(build(nodes, {"x": x}, weights), tmp_path), "w", rank=RANK, alpha=ALPHA)
    assert list(model.parameters()) == ["w.lora_A", "w.lora_B"]
    assert_close(model(x)["y"], run(build(nodes, {"x": x}, weights), tmp_path, x))
    delta = change(perturb(model), "w")
    weights["w"] = weights["w"] + (delta if outputs_first else delta.T).reshape(shape)
    assert_close(model(x)["y"], run(build(nodes, {"x": x}, weights), tmp_path, x))


def tied():
    nodes = [
        node("Gather", "w,x", "rows", "/embed"),
        node("Transpose", "w", "t"),
        node("MatMul", "rows,t", name="/head"),
    ]
    return build(nodes, {"x": ints(0, 0)}, {"w": floats(5, 3)})


def test_a_nodes_name_adapts_only_that_use_of_a_tied_weight(tmp_path):
    model = perturb(sc.nn.lora(load(tied(), tmp_path), "head", rank=RANK, alpha=ALPHA))
    w = floats(5, 3)
    assert_close(model(ints(1, 4))["y"], w[[1, 4]] @ (w + change(model, "w")).T)
    sc.nn.lora(model, "embed", rank=RANK, alpha=ALPHA)
    w = w + change(model, "w")
    assert_close(model(ints(1, 4))["y"], w[[1, 4]] @ w.T)


def levels(*shape, dtype=np.int8):
    return np.clip(np.round(floats(*shape) * 30), -127, 127).astype(dtype)


def dynamic(op, x, shape, **attributes):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q,s,z"),
        node(op, "q,w,z,wz", "sums", **attributes),
        node("Cast", "sums", "whole", to=1),
        node("Mul", "s,ws", "scale"),
        node("Mul", "whole,scale"),
    ]
    return nodes, x, {"w": levels(*shape), "wz": np.int8(0), "ws": np.float32([0.02])}


def static(op, x, shape, **attributes):
    nodes = [
        node("QuantizeLinear", "x,s,z", "q"),
        node(op, "q,s,z,w,ws,wz,ys,z", "r", **attributes),
        node("Identity", "r", "moved"),
        node("DequantizeLinear", "moved,ys,z"),
    ]
    grid = {"s": np.float32(0.03), "z": np.uint8(128), "ys": np.float32(0.1), "ws": np.float32(0.02), "wz": np.int8(0)}
    return nodes, x, {"w": levels(*shape), **grid}


def dequantized(op, x, shape):
    nodes = [node("DequantizeLinear", "w,ws", "f"), node(op, "x,f")]
    return nodes, x, {"w": levels(*shape), "ws": np.float32(0.02)}


IMAGE, FILTER = floats(1, 2, 5, 5), (3, 2, 2, 2)
QUANTIZED_CASES = {
    "MatMulInteger": dynamic("MatMulInteger", floats(6, 8), (8, 4)),
    "ConvInteger": dynamic("ConvInteger", IMAGE, FILTER),
    "QLinearMatMul": static("QLinearMatMul", floats(6, 8), (8, 4)),
    "QLinearConv": static("QLinearConv", IMAGE, FILTER),
    "dequantized matrix": dequantized("MatMul", floats(6, 8), (8, 4)),
    "dequantized filter": dequantized("Conv", IMAGE, FILTER),
}


def in_floats(x, w):
    return x @ w if w.ndim == 2 else sc.nn.conv(x, w)


@pytest.mark.parametrize("case", QUANTIZED_CASES)
def test_a_quantized_weight_stays_frozen_and_takes_an_adapter(case, tmp_path):
    nodes, x, stored = QUANTIZED_CASES[case]
    model, w = load(build(nodes, {"x": x}, stored), tmp_path), stored["w"] * np.float32(0.02)
    assert not model.parameters()
    before = np.asarray(model(x)["y"])
    delta = change(perturb(sc.nn.lora(model, rank=RANK, alpha=ALPHA)), "w")
    added = np.asarray(in_floats(x, delta.T if w.ndim == 2 else delta.reshape(w.shape)))
    assert np.abs(added).max() > 1
    np.testing.assert_allclose(model(x)["y"], before + added, atol=0.15 if case.startswith("QLinear") else 1e-5)
    assert all(np.asarray(g).any() for g in sc.grad(lambda model: model(x)["y"].sum())(model).values())


@pytest.mark.parametrize("case", QUANTIZED_CASES)
@pytest.mark.parametrize("inside", [lambda f: f, sc.jit, lambda f: lambda x: sc.vmap(f)(x[None])[0]], ids="-jv")
def test_gradients_pass_straight_through_integers(case, inside, tmp_path):
    nodes, x, stored = QUANTIZED_CASES[case]
    model, w = load(build(nodes, {"x": x}, stored), tmp_path), stored["w"] * np.float32(0.02)
    plain, x = np.asarray(model(x)["y"]), sc.asarray(x, device="reference")
    y, pull = sc.vjp(inside(lambda x: model(x)["y"]), x)
    np.testing.assert_array_equal(y, plain)
    cotangent = floats(*y.shape)
    assert_close(pull(cotangent)[0], np.asarray(sc.vjp(lambda x: in_floats(x, w), x)[1](cotangent)[0]))


def test_a_cut_among_the_integers_of_an_adapted_product_is_refused(tmp_path):
    nodes, x, stored = QUANTIZED_CASES["MatMulInteger"]
    model = sc.nn.lora(load(build(nodes, {"x": x}, stored), tmp_path))
    with pytest.raises(sc.SecantError, match="among the integers"):
        model.cut(outputs="whole")(x)


SAVED_CASES = {
    **{
        name: (nodes, x, {"w": floats(*shape), "r": floats(1, 6, 2)})
        for name, (nodes, x, shape, _) in FLOAT_CASES.items()
    },
    **QUANTIZED_CASES,
    "tied": (tied().graph.node, ints(1, 4), {"w": floats(5, 3)}),
}


@pytest.mark.parametrize("case", SAVED_CASES)
def test_a_saved_file_holds_the_adapter_and_takes_another(case, tmp_path):
    nodes, x, stored = SAVED_CASES[case]
    path = save(build(nodes, {"x": x}, stored), tmp_path)
    for _ in range(2):
        model = perturb(sc.nn.lora(sc.load(path, device="reference"), "w", rank=RANK, alpha=ALPHA))
        factors = model.named_weights()["w"].adapter.factors().values()
        assert list(map(id, model.parameters().values())) == list(map(id, factors))  # not the file's earlier ones
        sc.save(model, path)
        assert_close(model(x)["y"], onnxruntime_session(path).run(None, {"x": x})[0])
        assert (len(onnx.load(path).graph.node) == len(nodes)) == (case in FLOAT_CASES)
        if case.startswith(("QLinear", "dequantized")):  # the adapted weight is now computed, so it takes no other
            break


def with_microsoft(nodes, x, stored):
    proto = build(nodes, {"x": x}, stored)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


@pytest.mark.parametrize("op", ["QGemm", "QAttention"])
def test_an_adapted_op_on_levels_computes_in_floats(op, tmp_path):
    scales, bias = np.linspace(0.01, 0.02, 12, dtype=np.float32), levels(12, dtype=np.int32)
    stored = {"s": np.float32(0.03), "z": np.uint8(128), "ws": scales, "wz": np.zeros(12, np.int8)}
    if op == "QGemm":
        x, options = floats(5, 4), {"transB": 1, "alpha": 0.5}
        stored |= {"w": levels(12, 4), "c": bias, "b": bias.astype(np.float32) * scales * stored["s"]}
        quantized = node(op, "q,s,z,w,ws,wz,c", domain="com.microsoft", **options)
        plain = node("Gemm", "f,w,b", beta=0.5, **options)
    else:
        x, options = floats(1, 5, 4), {"domain": "com.microsoft", "num_heads": 2}
        stored |= {"w": levels(4, 12), "b": floats(12)}
        quantized, plain = node(op, "q,w,b,s,ws,,z,wz", **options), node("Attention", "f,w,b", **options)
    grid = [node("QuantizeLinear", "x,s,z", "q"), node("DequantizeLinear", "q,s,z", "f")]
    model = load(with_microsoft([grid[0], quantized], x, stored), tmp_path)
    delta = change(perturb(sc.nn.lora(model, rank=RANK, alpha=ALPHA)), "w")
    stored["w"] = stored["w"] * scales[:, None] + delta if op == "QGemm" else stored["w"] * scales + delta.T
    assert_close(model(x)["y"], run(with_microsoft([*grid, plain], x, stored), tmp_path, x))


def test_a_4_bit_product_takes_an_adapter(tmp_path):
    product = node("MatMulNBits", "x,w,scales", domain="com.microsoft", K=32, N=3, block_size=16)
    x, stored = floats(5, 32), {"w": levels(3, 2, 8).view(np.uint8), "scales": floats(6)}
    proto = with_microsoft([product], x, stored)
    model = perturb(sc.nn.lora(load(proto, tmp_path), rank=RANK, alpha=ALPHA))
    assert_close(model(x)["y"], run(proto, tmp_path, x) + x @ change(model, "w").T)


def test_a_keras_layer_takes_an_adapter_by_its_name(tmp_path):
    tfjs(tmp_path, sequential(keras_dense()), {"dense/kernel": KERNEL, "dense/bias": BIAS})
    model, x = perturb(sc.nn.lora(sc.load(tmp_path), "dense", rank=RANK, alpha=ALPHA)), floats(3, 2)
    assert_close(model(x)["dense"], x @ (KERNEL + change(model, "dense/kernel").T) + BIAS)


def test_no_gradient_passes_where_quantizing_saturates(tmp_path):
    nodes = [node("QuantizeLinear", "x,s", "q"), node("DequantizeLinear", "q,s")]
    model = load(build(nodes, {"x": floats(4)}, {"s": np.float32(0.5)}), tmp_path, "cpu")
    assert sc.grad(lambda x: model(x)["y"].sum())(np.float32([-3, 0.3, 127, 200])).tolist() == [0, 1, 1, 0]


def test_a_weight_inside_a_branch_takes_an_adapter(tmp_path):
    def branch(w):
        nodes = [node("Constant", "", "w", value=numpy_helper.from_array(w)), node("MatMul", "x,w", "out")]
        return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("out")])

    x, w = floats(2, 3), floats(3, 4)
    proto = build([node("If", "c", then_branch=branch(w), else_branch=branch(-w))], {"x": x, "c": np.array(True)})
    model = perturb(sc.nn.lora(load(proto, tmp_path), rank=RANK, alpha=ALPHA))
    assert len(model.parameters()) == 4
    for flag in (True, False):
        gradients = sc.grad(lambda model, flag: model(x, flag)["y"].sum())(model, flag)
        (name,) = {name.partition(".")[0] for name, gradient in gradients.items() if np.asarray(gradient).any()}
        assert_close(model(x, flag)["y"], x @ ((w if flag else -w) + change(model, name).T))


def test_whatever_ran_before_answers_with_the_adapter(tmp_path):
    model, x = load(dense(), tmp_path, "cpu"), floats(2, 3)
    part = model.cut(outputs="hidden")
    calls = [lambda: part(x)["hidden"], sc.jit(lambda: part(x)["hidden"])]
    for call in calls:
        call()
    perturb(sc.nn.lora(model, "fc1.*", rank=RANK, alpha=ALPHA))
    copies = [model.cut(outputs="hidden"), copy.deepcopy(part), pickle.loads(pickle.dumps(part))]
    want = x @ (floats(3, 4) + change(model, "w").T) + floats(4)
    for got in [*(call() for call in calls), *(other(x)["hidden"] for other in copies)]:
        assert_close(got, want)
    copies[1].load_state_dict({"w.lora_B": np.zeros((4, RANK))}, strict=False)
    assert_close(copies[1](x)["hidden"], x @ floats(3, 4) + floats(4))
    assert_close(part(x)["hidden"], want)


def test_a_second_call_keeps_the_adapters(tmp_path):
    model = perturb(sc.nn.lora(load(dense(), tmp_path), "w", rank=RANK, alpha=ALPHA))
    before = change(model, "w")
    sc.nn.lora(model, "fc1.*", rank=RANK, alpha=ALPHA)
    np.testing.assert_array_equal(change(model, "w"), before)
    assert list(model.state_dict()) == ["w", "w.lora_A", "w.lora_B", "b"]
    with pytest.raises(sc.SecantError, match="'w' already has an adapter, with rank=2 and alpha=3"):
        sc.nn.lora(model, "w", rank=4)
    assert not model.freeze("fc1.MatMul").parameters()


@pytest.mark.parametrize(
    ("patterns", "options", "cause"),
    [
        (["w", "b"], {}, "'b' matches no matrix or filter. There are '/fc1/MatMul'"),
        (["w", 8], {}, "must be a string"),
        (["w"], {"rank": 0}, "rank"),
        (["w"], {"alpha": float("nan")}, "alpha"),
    ],
)
def test_a_mistake_leaves_the_model_as_it_was(patterns, options, cause, tmp_path):
    model = load(dense(), tmp_path)
    with pytest.raises(sc.SecantError, match=cause):
        sc.nn.lora(model, *patterns, **options)
    assert list(model.parameters()) == list(model.state_dict()) == ["w", "b"]


class Own(sc.nn.Module):
    def __init__(self):
        self.first = sc.nn.Linear(3, 4)
        self.table = sc.nn.Parameter(floats(2, 4))

    def forward(self, x):
        return self.first(x) @ self.table.T


def test_layers_take_adapters():
    model, x = Own(), floats(5, 3)
    jitted, state = sc.jit(model), {name: np.asarray(w) for name, w in model.state_dict().items()}
    jitted(x)
    perturb(sc.nn.lora(model, "first", "table", rank=RANK, alpha=ALPHA))
    first, table = (state[name] + change(model, name) for name in ("first.weight", "table"))
    for call in (model, jitted, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(call(x), (x @ first.T + state["first.bias"]) @ table.T)
    gradients = sc.grad(lambda model: model(x).sum())(model)
    assert list(gradients) == ["first.weight.lora_A", "first.weight.lora_B", "table.lora_A", "table.lora_B"]
    by_weight = np.outer(table.sum(0), x.sum(0))
    lora_a = np.asarray(model.state_dict()["first.weight.lora_A"])
    assert_close(gradients["first.weight.lora_B"], np.float32(ALPHA / RANK) * by_weight @ lora_a.T)
    with pytest.raises(sc.SecantError, match="would be lost"):
        model.table[0] = 1
