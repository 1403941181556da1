"""What ONNX Runtime's optimizer, quantizers and model builder write, and the retired ops that it still runs."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime import quantization

import secant as sc
from tests.interop.building import assert_matches, build, floats, ints, node, onnxruntime_session, save
from tests.interop.formats.onnx import test_onnx_fused
from tests.interop.formats.onnx.test_onnx_fused import ANGLES, GRID, IDS, IMAGE, OTHER_GRID, fused, i32, levels
from tests.interop.formats.onnx.test_onnx_ops import case, f32

TOKENS, ROUTER = floats(2, 3, 32), floats(6, 4)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 2.0, "normalize_routing_weights": 1}
TEXTS = np.array([["a bc, déf", ""], ["xy;z  w", "q"]], object)
NHWC = levels(2, 6, 5, 4)


def experts(inner, **settings):
    first, second = floats(4, inner, 32) / 4, floats(4, 32, 64) / 4
    return fused("MoE", TOKENS, ROUTER, first, floats(4, inner), second, floats(4, 32), **settings)


def quantized_experts(bits, block, has_zero_points=False, shares=None, **settings):
    layers, zero_points = [], []
    for rows, length in ((128, 32), (32, 64)):
        scales = np.abs(floats(4, rows, length // block) if block else floats(4, rows)) / 2**bits
        layers += [levels(4, rows, length * bits // 8), scales, floats(4, rows)]
        zero_points.append(levels(*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)) if has_zero_points else None)
    settings |= {"expert_weight_bits": bits, "block_size": block or None}
    return fused("QMoE", TOKENS, ROUTER, *layers, None, None, None, *zero_points, None, shares, **settings)


def linear_attention(queries, keys, heads, rule, decay=1):
    gates = -np.abs(floats(2, 3, heads * decay)) if "gated" in rule else None
    rates = np.abs(floats(2, 3, heads)) / 3 if "delta" in rule else None
    inputs = (
        floats(2, 3, queries * 4),
        floats(2, 3, keys * 4, seed=1) / 2,
        floats(2, 3, heads * 5),
        floats(2, heads, 4, 5),
    )
    settings = {"q_num_heads": queries, "kv_num_heads": heads, "update_rule": rule}
    return fused("LinearAttention", *inputs, gates, rates, outputs=2, **settings)


def quantized_lstm(ways, channels, dtype):
    kernels = levels(ways, 4, 12, dtype=dtype) // 2, levels(ways, 3, 12, dtype=dtype) // 2
    scales = np.abs(floats(ways, *channels)) / 64
    parameters = [scales, np.full(scales.shape, 0 if dtype == np.int8 else 60, dtype)] * 2
    state = floats(ways, 2, 3), floats(ways, 2, 3, seed=1), floats(ways, 9)
    settings = {"direction": "bidirectional" if ways == 2 else "forward", "hidden_size": 3, "outputs": 3}
    return fused(
        "DynamicQuantizeLSTM", floats(5, 2, 4), *kernels, floats(ways, 24), None, *state, *parameters, **settings
    )


def tokenizer(**settings):
    return fused("Tokenizer", TEXTS, pad_value="#", **{"mark": 0, "mincharnum": 1} | settings)


CASES = [
    case("Affine", IMAGE, opset=7, alpha=2.0, beta=0.5),
    case("Scale", IMAGE, opset=7, scale=3.0),
    case("ScaledTanh", IMAGE, opset=7, alpha=2.0, beta=0.5),
    case("ParametricSoftplus", IMAGE, opset=7, alpha=2.0, beta=0.5),
    case("ThresholdedRelu", IMAGE, opset=7, alpha=0.3),
    case("ImageScaler", IMAGE, opset=7, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
    case("Crop", IMAGE, opset=7, border=[1, 2, 2, 0]),
    case("Crop", IMAGE, opset=7, border=[1, 2, 0, 0], scale=[3, 4]),
    case("DynamicSlice", IMAGE, ints(1, -3), ints(3, 99), ints(1, 3), opset=9),
    case("MeanVarianceNormalization", IMAGE, opset=7, across_channels=1),
    case("MeanVarianceNormalization", IMAGE, opset=7, normalize_variance=0),
    case("Reshape", IMAGE, opset=4, shape=[0, -1]),
    fused("FusedConv", IMAGE, floats(6, 2, 3, 3), floats(6), group=2, activation="Clip", activation_params=[0.0, 2.0]),
    fused("FusedConv", IMAGE, floats(4, 4, 1, 1), floats(4), floats(2, 4, 7, 6, seed=1), activation="Relu"),
    fused("FusedConv", IMAGE, floats(3, 4, 2, 2), activation="HardSigmoid", activation_params=[0.3, 0.4]),
    fused("FusedGemm", ROUTER, floats(5, 4), floats(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    fused("FusedGemm", ROUTER, floats(4, 5), activation="Selu", activation_alpha=1.2, activation_gamma=0.7),
    fused("TransposeMatMul", ROUTER, floats(6, 5), transA=1),
    fused("ExpandDims", ROUTER, np.int32(-1)),
    fused("Trilu", ROUTER, upper=0),
    fused("GridSample", IMAGE, np.tanh(floats(2, 3, 3, 2))),
    fused("Inverse", floats(3, 3) + 3 * np.eye(3, dtype=np.float32)),
    fused("CDist", ROUTER, floats(5, 4), metric="euclidean"),
    fused("NhwcMaxPool", NHWC, kernel_shape=[2, 3], strides=[2, 1]),
    fused("QLinearGlobalAveragePool", NHWC, *GRID, *OTHER_GRID, channels_last=1),
    fused("QLinearAveragePool", NHWC, *GRID, *OTHER_GRID, kernel_shape=[2, 3], channels_last=1),
    fused("QLinearConv", NHWC, *GRID, levels(3, 4, 2, 2), f32(0.001), np.uint8(128), *OTHER_GRID, channels_last=1),
    fused(
        "QEmbedLayerNormalization",
        IDS,
        IDS % 2,
        *(levels(*shape) for shape in ((5, 8), (4, 8), (2, 8), (8,), (8,))),
        i32([1, 1, 0], [1, 1, 1]),
        *f32(0.1, 0.2, 0.3, 0.01, 0.02),
        *np.uint8([120, 3, 99, 0, 128]),
        outputs=2,
    ),
    quantized_lstm(1, (), np.uint8),
    quantized_lstm(2, (12,), np.int8),
    fused("MatMulBnb4", TOKENS, levels(80), floats(5), K=32, N=5, block_size=32, quant_type=1),
    fused("MatMulBnb4", floats(2, 7), levels(18), floats(3), K=7, N=5, block_size=16, quant_type=0),
    experts(128, **OSS),
    experts(128, **SWIGLU),
    *(experts(64, activation_type=name, k=3) for name in ("relu", "gelu", "silu", "identity")),
    quantized_experts(4, 32, **OSS),
    quantized_experts(4, 16, has_zero_points=True, **SWIGLU),
    quantized_experts(4, 0, has_zero_points=True, **OSS),
    quantized_experts(8, 0, shares=np.abs(ROUTER), **SWIGLU),
    quantized_experts(2, 16, shares=np.abs(ROUTER), **OSS),
    linear_attention(4, 2, 2, "gated_delta"),
    linear_attention(2, 2, 4, "gated_delta"),
    linear_attention(2, 2, 2, "gated", decay=4),
    linear_attention(1, 1, 1, "linear"),
    fused(
        "CausalConvWithState",
        floats(2, 4, 5),
        floats(4, 1, 3),
        floats(4),
        floats(2, 4, 2),
        outputs=2,
        activation="silu",
    ),
    fused("CausalConvWithState", floats(2, 5, 2, 2), floats(4, 1, 3), outputs=2, channels_last=1, dilation=2),
    fused(
        "GatedDeltaNet",
        *(floats(2, 3, 2, 4), floats(2, 3, 2, 4, seed=1), floats(2, 3, 4, 5), None),
        *(floats(2, 3, 4), floats(2, 3, 4, seed=1), floats(2, 4, 5, 4), floats(4), floats(4, seed=1)),
        outputs=2,
        gate_activation="softplus",
        beta_activation="sigmoid",
        qk_l2_norm=1,
    ),
    fused("LinearAttentionGate", TOKENS, floats(32), floats(32, seed=1), floats(2, 3, 32, seed=1), outputs=2),
    fused("GatedRMSNorm", TOKENS, floats(8), floats(2, 3, 32, seed=1)),
    fused("GatedAdd", TOKENS, floats(2, 3, 32, seed=1), floats(2, 3, 1)),
    *(
        fused("MRotaryEmbedding", TOKENS, levels(3, 2, 3).astype(int) % 9, *ANGLES, mrope_section=[4, 2, 2], **x)
        for x in ({"num_heads": 2}, {"num_heads": 2, "mrope_layout": 1, "interleaved": 1, "scale": 0.5})
    ),
    tokenizer(tokenexp="[a-z]+", mincharnum=2),
    tokenizer(tokenexp="."),
    tokenizer(separators=[" ", "(,|;)"], mark=1),
    fused("MurmurHash3", TEXTS, positive=0, seed=7),
    fused("MurmurHash3", i32(0, -5, 70000)),
]


@pytest.mark.parametrize("sample", CASES, ids=str)
def test_op_matches_onnxruntime(sample, tmp_path):
    test_onnx_fused.test_op_matches_onnxruntime(sample, "cpu", tmp_path)


def test_a_gradient_passes_through_a_quantized_lstm(tmp_path):
    sample = quantized_lstm(1, (), np.uint8)
    proto, x = sample.proto(free=True), sc.asarray(sample.inputs[0])
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    kernels = [((q.astype(np.float32) - 60) * sample.inputs[-2]).mT for q in sample.inputs[1:3]]
    plain = case("LSTM", sample.inputs[0], *kernels, *sample.inputs[3:8], hidden_size=3).proto(free=True)
    gradient = sc.grad(lambda x, model: model(x)["out0"].sum())
    got, want = (gradient(x, sc.load(save(one, tmp_path))) for one in (proto, plain))
    np.testing.assert_allclose(got, want, atol=0.03 * float(abs(want).max()))


def network(folder):
    nodes = [
        node("Conv", "x,w1,b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2]),
        node("Conv", "p1,w2", "c2"),
        node("Add", "c2,p1", "sum"),
        node("Sigmoid", "sum", "s2"),
        node("GlobalAveragePool", "s2", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat,w3,b3", "dense"),
        node("Tanh", "dense"),
    ]
    weights = {
        "w1": floats(16, 4, 3, 3),
        "b1": floats(16),
        "w2": floats(16, 16, 1, 1),
        "w3": floats(16, 3),
        "b3": floats(3),
    }
    proto = build(nodes, {"x": IMAGE}, {name: x / 4 for name, x in weights.items()})
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (2, 3)))
    return save(proto, folder)


def optimized(path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = getattr(onnxruntime.GraphOptimizationLevel, level), 4
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    return path.with_name("optimized.onnx")


def test_an_optimized_network_runs_and_takes_adapters(tmp_path):
    path = optimized(network(tmp_path), "ORT_ENABLE_EXTENDED")
    assert {"FusedConv", "FusedGemm"} <= {x.op_type for x in onnx.load(path).graph.node}
    model = sc.load(path)
    assert_matches(model, onnxruntime_session(path), {"x": IMAGE})
    sc.nn.lora(model, rank=2)
    for factor in (weight for name, weight in model.parameters().items() if "lora" in name):
        factor[...] = floats(*factor.shape) / 9
    sc.save(model, tmp_path / "tuned.onnx")
    assert_matches(model, onnxruntime_session(tmp_path / "tuned.onnx"), {"x": IMAGE}, 1e-4)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGE}])

    def get_next(self):
        return next(self.batches, None)


def test_a_quantized_network_runs_after_every_optimization(tmp_path):
    quantization.quantize_static(
        network(tmp_path),
        tmp_path / "int8.onnx",
        Calibration(),
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # without VNNI, ONNX Runtime's sums of full-range weights saturate
    )
    path = optimized(tmp_path / "int8.onnx", "ORT_ENABLE_ALL")
    assert_matches(sc.load(path), onnxruntime_session(path), {"x": IMAGE}, 0.02)  # a step or two of the 8 bits


def test_a_layout_of_one_cpu_is_refused_with_the_way_out(tmp_path):
    proto = build([node("ReorderInput", "x", domain="com.microsoft.nchwc")], {"x": IMAGE})
    with pytest.raises(sc.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        sc.load(save(proto, tmp_path))
