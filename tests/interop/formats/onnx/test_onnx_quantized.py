"""Quantized models against ONNX Runtime, and whether their matmuls reach the kernels that are made for them."""

import gc

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import secant as sc
from tests.devices import DEVICES
from tests.interop.building import assert_close, build, floats, node, onnxruntime_session, save


def integers(*shape, dtype=np.int8, low=-64, high=64):
    """Small enough that ONNX Runtime does not saturate."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(floats(*shape)) / 50 + 0.01, np.float32)


def check(nodes, x, constants, kernel, folder, precision=None):
    proto = build(nodes, {"x": sc.Spec(("batch", *x.shape[1:]), x.dtype)}, constants, opset=21)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    path = save(proto, folder)
    (want,) = onnxruntime_session(path).run(None, {"x": x})
    for device in reversed(DEVICES):  # the CPU last, since its kernel is looked for
        model = sc.load(path, device=device, precision=precision)
        assert_close(model(x)["y"], want)
    with sc.debug.profile() as profile:
        model(x)
    assert kernel in {own.name.split(",")[0] for own in profile.kernels}
    return model


QUANTIZED_X = [node("QuantizeLinear", "x,step,zero", "q"), node("DequantizeLinear", "q,step,zero", "a")]


@pytest.mark.parametrize(
    ("product", "x", "weights", "axis", "kernel"),
    [
        (node("MatMul", "a,w"), floats(2, 5, 70), integers(70, 19), 1, "int8_gemm"),
        (node("Gemm", "a,w", transB=1, alpha=0.5), floats(3, 70), integers(19, 70), 0, "int8_gemm"),
        (node("Conv", "a,w", pads=[1, 2, 0, 1]), floats(2, 5, 9, 8), integers(19, 5, 3, 3), 0, "int8_gemm"),
        (node("MatMul", "x,w"), floats(2, 301), integers(301, 19), 1, "weight_only_gemm"),
        (node("MatMul", "a,w"), floats(3, 70), integers(70, 70), 0, "matmul"),  # a scale for each place along K
    ],
)
def test_products_of_dequantized_values(product, x, weights, axis, kernel, tmp_path):
    count = weights.shape[axis]
    constants = {
        "step": np.float32(0.02),
        "zero": np.uint8(120),
        "b": weights,
        "s": scales(count),
        "z": integers(count),
    }
    check([*QUANTIZED_X, node("DequantizeLinear", "b,s,z", "w", axis=axis), product], x, constants, kernel, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "shape", "settings", "transposed"),
    [
        (ml_dtypes.int4, (3, 19), {"axis": 0, "block_size": 32}, 0),
        (ml_dtypes.uint4, (19, 5), {"axis": 1, "block_size": 16}, 1),
        (ml_dtypes.int4, (19,), {"axis": 1}, 0),
        (ml_dtypes.uint4, (), {}, 0),
    ],
)
def test_four_bit_weights_stay_packed(dtype, shape, settings, transposed, tmp_path):
    low = int(ml_dtypes.iinfo(dtype).min)
    weights, zeros = (integers(*own, dtype=dtype, low=low, high=low + 16) for own in ((71, 19), shape))
    nodes = [node("DequantizeLinear", "b,s,z", "w", **settings), node("Gemm", "x,w", transB=transposed)]
    constants = {"b": weights.T if transposed else weights, "s": scales(*shape), "z": zeros}
    check(
        nodes, floats(3, 71), constants, "weight_only_gemm", tmp_path, precision="bfloat16"
    )  # which leaves them alone


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("zeros", [None, integers(19, 2, dtype=np.uint8), floats(19, 3) + 8])
def test_matmul_n_bits_and_its_gradient(rows, zeros, tmp_path):
    inputs, sizes = "x,b,s" if zeros is None else "x,b,s,z", {"K": 71, "N": 19, "block_size": 32}
    constants = {"b": integers(19, 3, 16, dtype=np.uint8), "s": scales(19, 3)} | ({} if zeros is None else {"z": zeros})
    x, product = floats(rows, 71), node("MatMulNBits", inputs, domain="com.microsoft", **sizes)
    model = check([product], x, constants, "weight_only_gemm", tmp_path)
    weights = np.asarray(model(np.eye(71, dtype=np.float32))["y"])
    assert_close(sc.grad(lambda x: model(x)["y"].sum())(x), np.tile(weights.sum(axis=1), (rows, 1)))


def test_dynamic_quantization(tmp_path):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q,step,zero"),
        node("MatMulInteger", "q,b,zero,z", "total"),
        node("Cast", "total", "numbers", to=1),
        node("Mul", "numbers,step"),
    ]
    constants = {"b": integers(70, 19), "z": integers(19)}
    model = check(nodes, floats(4, 5, 70), constants, "int8_gemm", tmp_path)
    assert model(floats(0, 5, 70))["y"].shape == (0, 5, 19)
    batches = floats(3, 4, 5, 70)  # each has a range of its own
    assert_close(sc.vmap(model)(batches)["y"], np.stack([model(x)["y"] for x in batches]))


def test_values_of_the_wrong_dtype_are_refused(tmp_path):
    path = save(
        build([node("MatMulInteger", "x,b,z")], {"x": integers(2, 3)}, {"b": integers(3, 4), "z": np.uint8(1)}),
        tmp_path,
    )
    with pytest.raises(sc.DTypeError, match=r"both int8 or both uint8(.|\n)*MatMulInteger"):
        sc.load(path)(integers(2, 3))


@pytest.mark.parametrize("last", [",,wide,zero", ""], ids=["levels", "floats"])
def test_gradients_pass_through_ops_on_integers(last, tmp_path):
    nodes = [
        node("QuantizeLinear", "x,step,zero", "q"),
        node("QLinearAdd", "q,step,zero,q,step,zero,wide,zero", "twice", domain="com.microsoft"),
        node("QGemm", f"twice,wide,zero,b,s,z{last}", "out", domain="com.microsoft"),
        node("DequantizeLinear", "out,wide,zero") if last else node("Identity", "out"),
    ]
    parameters = {"step": np.float32(0.05), "wide": np.float32(0.11), "zero": np.uint8(128)}
    weights, x = {"b": integers(70, 19), "s": np.float32(0.002), "z": np.int8(1)}, floats(3, 70)
    model = check(nodes, x, parameters | weights, "int8_gemm", tmp_path)
    want = np.tile(2 * weights["s"] * (weights["b"] - np.float32(1)).sum(axis=1), (3, 1))
    assert_close(sc.grad(lambda x: model(x)["y"].sum())(x), want)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("inputs", ["table,x,s", "table,x,s,z"])
def test_rows_of_a_four_bit_table(dtype, inputs, tmp_path):
    table, zeros = (integers(*shape, dtype=dtype, low=0, high=16) for shape in ((5, 40), (5, 3)))
    gather = node("GatherBlockQuantized", inputs, domain="com.microsoft", block_size=16)
    check(
        [gather], np.array([[4, 0, 2], [1, 1, -1]]), {"table": table, "s": scales(5, 3), "z": zeros}, "take", tmp_path
    )


LARGE = {
    "MatMulNBits": (
        [node("MatMulNBits", "x,b,s", domain="com.microsoft", K=512, N=512, block_size=32)],
        floats(8, 512),
        {"b": integers(512, 16, 16, dtype=np.uint8), "s": scales(512, 16)},
    ),
    "dequantized matrix": (
        [node("DequantizeLinear", "b,s", "w", axis=0), node("Gemm", "x,w", transB=1)],
        floats(8, 512),
        {"b": integers(512, 512), "s": scales(512)},
    ),
    "DynamicQuantizeMatMul": (
        [node("DynamicQuantizeMatMul", "x,b,s", domain="com.microsoft")],
        floats(8, 512),
        {"b": integers(512, 512), "s": scales(512)},
    ),
    "QDQ convolution": (
        [*QUANTIZED_X, node("DequantizeLinear", "b,s", "w", axis=0), node("Conv", "a,w")],
        floats(2, 512, 2, 2),
        {"b": integers(512, 512, 1, 1), "s": scales(512), "step": np.float32(0.05), "zero": np.uint8(120)},
    ),
}


@pytest.mark.parametrize("case", LARGE)
def test_a_backward_pass_keeps_no_float_copy_of_the_weights(case, tmp_path):
    nodes, x, constants = LARGE[case]
    proto = build(nodes, {"x": x}, constants, opset=21)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model = sc.load(save(proto, tmp_path))
    model(x)
    gc.collect()
    before = sc.debug.memory()
    y, pull_back = sc.vjp(lambda x: model(x)["y"], x)
    assert np.any(pull_back(y)[0])
    after = sc.debug.memory()
    added = after.tensor_bytes + after.prepared_bytes - before.tensor_bytes - before.prepared_bytes
    assert added < 2 * 512 * 512  # half of a float32 copy


def test_an_embedding_dequantizes_only_its_rows(tmp_path):
    nodes = [node("DequantizeLinear", "table,s", "w", axis=0), node("Gather", "w,x")]
    model = check(
        nodes, np.array([[4, 0, 2], [1, 1, -1]]), {"table": integers(99, 8), "s": scales(99)}, "take", tmp_path
    )
    with sc.debug.profile() as profile:
        model(np.array([[3, 3, 0]]))
    assert "float32[99, 8]" not in str(profile)


def test_a_compiled_caller_still_multiplies_in_integers(tmp_path):
    constants = {"step": np.float32(0.02), "zero": np.uint8(120), "b": integers(70, 19), "s": scales(19)}
    nodes, x = [*QUANTIZED_X, node("DequantizeLinear", "b,s", "w"), node("MatMul", "a,w")], floats(3, 70)
    model = check(nodes, x, constants, "int8_gemm", tmp_path)
    with sc.debug.profile() as profile:
        np.testing.assert_array_equal(sc.jit(model)(x)["y"], model(x)["y"])
        np.testing.assert_array_equal(sc.vjp(model, x)[0]["y"], model(x)["y"])
    assert "weight_only_gemm" not in str(profile)
