"""A quantized graph is near the float one, is smaller, and gives the same numbers in ONNX Runtime."""

import json
from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

import secant as sc
from secant import nn
from secant.cli.app import app
from secant.interop.common.rounding import rounded_with_zero_points
from secant.interop.formats.onnx.quantizing.layers import int8_rows
from tests.language import models

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.normal(size=shape).astype(dtype)


def distance(found, wanted):
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def parsed(folder, text, opset=17, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(proto, folder / "float.onnx")
    return sc.load(folder / "float.onnx")


def in_onnx_runtime(model, folder, inputs):
    """The first output of the saved file, and the ops that ONNX Runtime made of it."""
    sc.save(model, folder / "small.onnx")
    onnx.checker.check_model(folder / "small.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 3
    found = onnxruntime.InferenceSession(folder / "small.onnx", options).run(None, inputs)[0]
    return found, Counter(node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


def first(model, inputs):
    return next(iter(model(inputs).values()))


def tied_language_model(folder, width=64):
    text = """g (int64[b, t] ids) => (float[b, t, 300] y) {
        x = Gather(table, ids)  h = MatMul(x, w)  r = Relu(h)  head = Transpose(table)  y = MatMul(r, head) }"""
    return parsed(folder, text, table=normal(300, width), w=normal(width, width))


@pytest.mark.parametrize(
    ("scheme", "width", "error", "share", "op"),
    [
        ("int8", 64, 0.02, 0.29, "DynamicQuantizeMatMul"),
        ("int4", 64, 0.16, 0.19, "GatherBlockQuantized"),
        ("int4", 50, 0.16, 0.5, "MatMulNBits"),
        ("float16", 64, 5e-4, 0.51, "Gather"),
    ],
)
def test_each_scheme_stores_a_tied_table_once_in_a_fast_form(scheme, width, error, share, op, tmp_path):
    model, inputs = tied_language_model(tmp_path, width), {"ids": RNG.integers(-300, 300, (3, 20))}
    wanted, small = first(model, inputs), sc.quantize(model, scheme)
    found, ops = in_onnx_runtime(small, tmp_path, inputs)
    assert 0 < distance(found, wanted) < error
    assert distance(first(small, inputs), found) < error / 10
    assert (tmp_path / "small.onnx").stat().st_size < share * (tmp_path / "float.onnx").stat().st_size
    assert op in ops and "Transpose" not in ops
    np.testing.assert_array_equal(first(model, inputs), wanted)


class Residual(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False)
        self.block = nn.Sequential(depthwise, nn.BatchNorm2d(16), nn.ReLU6(), nn.Conv2d(16, 16, 1))
        self.head = nn.Sequential(nn.Conv2d(16, 32, 3), nn.Flatten(), nn.Linear(32 * 25, 10))

    def forward(self, x):
        x = self.stem(x)
        return self.head(nn.relu(x + self.block(x)))


def test_a_calibrated_network_stays_in_int8_from_layer_to_layer(tmp_path):
    model, x = Residual(), normal(4, 3, 16, 16)
    for _ in range(10):
        model(normal(8, 3, 16, 16) + 1)  # so that the batch norms do something
    small = sc.quantize(model, "int8", normal(50, 3, 16, 16))
    assert model.training
    found, ops = in_onnx_runtime(small, tmp_path, {"x": x})
    assert distance(found, model.eval()(x)) < 0.04
    assert distance(first(small, x), found) < 0.02
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["MatMulInteger"], ops["QuantizeLinear"]) == (4, 1, 1, 1)


def test_without_calibration_a_convolution_only_stores_int8(tmp_path):
    model, x = Residual().eval(), normal(2, 3, 16, 16)
    small = sc.quantize(model, "int8", inputs={"x": sc.Spec(("batch", 3, 16, 16))})
    found, ops = in_onnx_runtime(small, tmp_path, {"x": x})
    assert distance(found, model(x)) < 0.02
    assert small.named_weights()["head.0.weight_int8"].shape == (32, 16, 3, 3)
    assert not {"ConvInteger", "DequantizeLinear"} & ops.keys()


@pytest.mark.parametrize(("scheme", "is_calibrated"), [("int8", False), ("int8", True), ("int4", False)])
@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float16, "float16")])
def test_every_attribute_of_an_old_gemm_is_kept(scheme, is_calibrated, dtype, name, tmp_path):
    text = f"""g ({name}[40, n] x) => ({name}[n, 6] y) {{
        y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 3.0>(x, w, b) }}"""
    model = parsed(tmp_path, text, opset=9, w=normal(6, 40, dtype=dtype), b=normal(6, dtype=dtype))
    inputs = {"x": normal(40, 5, dtype=dtype)}
    small = sc.quantize(model, scheme, [inputs] if is_calibrated else None)
    found, _ = in_onnx_runtime(small, tmp_path, inputs)
    assert found.dtype == dtype and distance(found, first(model, inputs)) < (0.08 if scheme == "int4" else 0.01)


@pytest.mark.parametrize("scheme", ["int8", "int4", "float16"])
def test_branches_share_the_weights_of_the_graph_around_them(scheme, tmp_path):
    text = """g (float[n, 64] x, bool c) => (float[n, 64] y) { y = If(c) <
        then_branch = a () => (float[n, 64] p) { p = MatMul(x, w) },
        else_branch = b () => (float[n, 64] q) { t = Neg(x)  q = MatMul(t, w) }> }"""
    model = parsed(tmp_path, text, w=normal(64, 64))
    small = sc.quantize(model, scheme)
    for choice in (True, False):
        inputs = {"x": normal(3, 64), "c": np.array(choice)}
        assert 0 < distance(in_onnx_runtime(small, tmp_path, inputs)[0], first(model, inputs)) < 0.1
    assert sum(weight.size >= 2048 for weight in small.named_weights().values()) == 1


def test_a_large_bias_beside_tiny_filters_does_not_overflow(tmp_path):
    text = "g (float[n, 4, 5, 5] x) => (float[n, 2, 5, 5] y) { y = Conv(x, w, b) }"
    model = parsed(tmp_path, text, w=normal(2, 4, 1, 1) * np.float32(1e-9), b=np.float32([3, -2]))
    inputs = {"x": normal(2, 4, 5, 5)}
    assert (
        distance(in_onnx_runtime(sc.quantize(model, "int8", inputs), tmp_path, inputs)[0], first(model, inputs)) < 0.01
    )


def test_excluded_weights_and_those_beyond_float16_stay_as_they_are(tmp_path):
    text = """g (float[n, 16] x) => (float[n, 16] y) {
        p = MatMul(x, a)  q = MatMul(p, b)  r = MatMul(q, c)  y = MatMul(r, d) }"""
    model = parsed(tmp_path, text, a=normal(16, 16), b=normal(16, 16) * 1e5, c=normal(16, 16) * 1e-7, d=normal(16, 16))
    dtypes = {name: x.dtype for name, x in sc.quantize(model, "float16", exclude="d").parameters().items()}
    assert dtypes == {"a_float16": sc.float16, "b": sc.float32, "c": sc.float32, "d": sc.float32}


def test_what_an_adapter_learnt_is_quantized_too_and_the_result_takes_one(tmp_path):
    model, inputs = tied_language_model(tmp_path), {"ids": RNG.integers(0, 300, (3, 20))}
    before = first(model, inputs)
    nn.lora(model, "w", rank=2)
    for factor in model.parameters().values():
        factor[...] = normal(*factor.shape)
    small = sc.quantize(model, "int8")
    assert distance(first(small, inputs), first(model, inputs)) < 0.03 < 0.3 < distance(before, first(model, inputs))
    nn.lora(small, "w", rank=2)
    assert len(small.parameters()) == 2


def test_no_two_neighbouring_int8_products_overflow_int16():
    rows = np.concatenate([normal(200, 33), RNG.uniform(0.9, 1, (200, 33)).astype(np.float32), np.zeros((1, 33), "f")])
    values, scale = int8_rows(rows, is_paired=True)
    assert 127 <= np.abs(values[:, :-1:2].astype(int) + values[:, 1::2]).max() <= 32767 // 255
    assert (np.abs(values * scale[:, None] - rows) <= 0.5001 * scale[:, None]).all()


@pytest.mark.parametrize("size", [1, 1e-25, 1e25])
def test_four_bits_lose_less_than_by_each_groups_plain_range(size):
    groups = np.concatenate([normal(5000, 32), np.abs(normal(50, 32)), np.zeros((1, 32), "f")])
    values, scale, zero_point = rounded_with_zero_points(groups * np.float32(size), 4)
    found = (values.astype(float) - zero_point[:, None]) * scale[:, None] / size
    low, high = np.minimum(groups.min(1, keepdims=True), 0), groups.max(1, keepdims=True)
    step = np.maximum(high - low, 1e-9) / 15
    zero = np.rint(-low / step)
    plain = (np.clip(np.rint(groups / step) + zero, 0, 15) - zero) * step
    assert values.max() == 15 and distance(found, groups) < 0.96 * distance(plain, groups)


def test_bad_arguments_are_refused(tmp_path):
    model = parsed(tmp_path, "g (float[n, 16] x) => (float[n, 16] y) { y = MatMul(x, w) }", w=normal(16, 16))
    cases = [
        (sc.ArgumentError, "takes no calibration", (model, "int4", [normal(1, 16)])),
        (sc.ArgumentError, "holds no batch", (model, "int8", [])),
        (sc.DTypeError, "must be batches", (model, "int8", "data.npz")),
        (sc.ShapeError, r"has the shape \(1, 3\)", (model, "int8", [normal(1, 3)])),
        (sc.NonFiniteError, "batch 2, the value 'x'", (model, "int8", [normal(1, 16), normal(1, 16) * np.nan])),
        (sc.UnsupportedError, "quantized already", (sc.quantize(model, "int8"), "int8")),
        (sc.UnsupportedError, "Use 'int4'", (model, "q4_0")),
        (sc.ArgumentError, "inputs=", (nn.Linear(2, 2), "int8")),
    ]
    for error, message, arguments in cases:
        with pytest.raises(error, match=f"^quantize: .*{message}"):
            sc.quantize(*arguments)


def test_the_command_reports_the_size_and_the_error_before_it_replaces_a_file(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, ["convert", *map(str, arguments)], catch_exceptions=False)

    tied_language_model(tmp_path)
    source, target, data = tmp_path / "float.onnx", tmp_path / "small.onnx", tmp_path / "ids.npy"
    np.save(data, RNG.integers(0, 300, (20, 7)))
    target.write_bytes(b"old")
    refused = run(source, target, "--quantize", "int4", "--tolerance", "0.01")
    assert refused.exit_code == 1 and "Error of quantizing" in refused.stdout and target.read_bytes() == b"old"
    cost = json.loads(run(source, target, "--quantize", "int8", "--calibration", data, "--json").stdout)["quantization"]
    assert cost["file_bytes"] == target.stat().st_size < cost["weight_bytes"][0] / 3
    assert 0.001 < cost["outputs"]["y"]["rms_error"] < 0.03
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(target).graph.node}
    with pytest.raises(sc.ArgumentError, match="in place"):
        run(source, source, "--quantize", "int8")


def test_a_language_model_that_goes_to_onnx_is_quantized_as_a_graph(tmp_path):
    sc.save(models.decoder("llama"), tmp_path / "folder")
    arguments = ["convert", str(tmp_path / "folder"), str(tmp_path / "a.onnx"), "--quantize", "int4"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert {"MatMulNBits", "GatherBlockQuantized"} <= {x.op_type for x in onnx.load(tmp_path / "a.onnx").graph.node}
