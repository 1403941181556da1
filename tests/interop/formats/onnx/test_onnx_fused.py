"""Recurrent, quantized, sampling and com.microsoft ops against ONNX Runtime, in modes that the node tests leave out."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import secant as sc
from tests.interop.building import assert_close, build, floats, ints, node, onnxruntime_session, save
from tests.interop.formats.onnx.test_onnx_ops import case, f32

MICROSOFT = "com.microsoft"


def fused(op, *inputs, **settings):
    return case(op, *inputs, domain=MICROSOFT, **settings)


def i32(*numbers):
    return np.array(numbers, np.int32)


def levels(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def softmax_of_levels(**settings):
    sample = fused("QLinearSoftmax", levels(2, 3, 4), *GRID, np.float32(1 / 256), np.uint8(0))
    return sample._replace(attributes=sample.attributes | settings)


def recurrent(op, gates, states, *more, ways=2, **settings):
    weights = floats(ways, gates * 3, 4), floats(ways, gates * 3, 3), floats(ways, gates * 6)
    initial = [floats(ways, 2, 3, seed=seed) for seed in range(states)]
    settings |= {"direction": "bidirectional" if ways == 2 else "reverse", "hidden_size": 3}
    return case(op, floats(5, 2, 4), *weights, i32(5, 2), *initial, *more, outputs=1 + states, **settings)


def grouped(length, past, last, total, *more, **settings):
    parts = floats(2, length, 64), floats(2, length, 32), floats(2, length, 32, seed=1)
    caches = [floats(2, 2, past, 16, seed=seed) if past else None for seed in (0, 1)]
    inputs = (*parts, *caches, i32(*last), np.int32(total), *more)
    return fused("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, **settings)


X, OTHER, ROW, IMAGE = floats(2, 3, 8), floats(2, 3, 8, seed=1), floats(8), floats(2, 4, 7, 6)
QKV, PAST, IDS = (floats(8, 24) / 3, floats(24)), floats(2, 2, 2, 4, 4), i32([1, 4, 2], [0, 3, 3])
ANGLES = np.cos(floats(9, 8)), np.sin(floats(9, 8))
REGIONS, STEP = f32([0.5, 1, 4.2, 6], [-3, 2, 3, 11], [2, 2, 2.2, 2.1]), np.float32(0.05)
WORDS = np.array([["a", "bc", "a"], ["", "é", "bc"]], object)
GRID, OTHER_GRID = (STEP, np.uint8(120)), (np.float32(0.0713), np.uint8(99))
SIGNED_GRID = STEP, np.int8(-3)
OVERHANGING = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [0, 1, 0, 1], "ceil_mode": 1}
CORNERS = np.abs(floats(2, 30, 4))

CASES = [
    recurrent(
        "RNN", 1, 1, activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.1, 0.3], activation_beta=[0.4]
    ),
    recurrent("GRU", 3, 1, clip=0.7),
    recurrent("GRU", 3, 1, ways=1, linear_before_reset=1),
    recurrent("LSTM", 4, 2, floats(2, 9), clip=0.8),
    recurrent("LSTM", 4, 2, ways=1, input_forget=1, activations=["Sigmoid", "Softsign", "Relu"]),
    case("QuantizeLinear", X, f32(0.01, 0.02, 0.5), levels(3, dtype=np.int8)),
    case("DequantizeLinear", levels(2, 7), floats(2, 3), levels(2, 3), block_size=3),
    case("DynamicQuantizeLinear", X, outputs=3),
    case("MatMulInteger", levels(2, 3, 1100) | 240, levels(1100, 4) | 240, np.uint8(1), levels(4) & 3),
    case(
        "QLinearMatMul",
        levels(3, 9),
        STEP,
        np.uint8(120),
        levels(9, 2),
        f32(0.01, 0.02),
        levels(2),
        STEP * 9,
        np.uint8(99),
    ),
    case("ConvInteger", levels(1, 4, 5, 5), levels(2, 2, 3, 3), np.uint8(7), np.uint8(9), group=2, pads=[1] * 4),
    case(
        "QLinearConv",
        *(levels(1, 2, 5, 5), STEP, np.uint8(120)),
        *(levels(2, 2, 3, 3), f32(0.01, 0.02), np.uint8([128, 128])),
        *(STEP * 9, np.uint8(99), i32(500, -900)),
        auto_pad="SAME_UPPER",
    ),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 3], pads=[1, 0, 0, 1], storage_order=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], p=3, ceil_mode=1),
    case("MaxRoiPool", IMAGE, np.c_[f32(1, 0, 1), REGIONS], pooled_shape=[3, 2], spatial_scale=0.9),
    *(
        case("RoiAlign", IMAGE, REGIONS, ints(1, 0, 1), mode=mode, output_height=2, output_width=3)
        for mode in ("avg", "max")
    ),
    case("RoiAlign", IMAGE, REGIONS, ints(1, 0, 1), opset=10, sampling_ratio=2, output_height=2),
    *(
        case("GridSample", IMAGE, floats(2, 3, 5, 2), mode=mode, padding_mode=padding, align_corners=aligned)
        for mode in ("linear", "nearest", "cubic")
        for padding, aligned in [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
    ),
    case(
        "DeformConv",
        IMAGE,
        floats(6, 2, 2, 2),
        floats(2, 16, 3, 5),
        floats(6),
        floats(2, 8, 3, 5),
        group=2,
        offset_group=2,
        strides=[2, 1],
    ),
    case("Col2Im", floats(2, 8, 12), ints(5, 4), ints(2, 2), pads=[1, 0, 0, 0], dilations=[2, 1]),
    case("NonMaxSuppression", CORNERS, floats(2, 3, 30), ints(9), f32(0.2), f32(-0.5)),
    case("NonMaxSuppression", CORNERS, floats(2, 3, 30), ints(9), center_point_box=1),
    case("NonMaxSuppression", CORNERS[:, [0, 0, 1]], floats(2, 1, 3), ints(9), f32(1)),
    case("TopK", np.round(X), ints(3), outputs=2, largest=0),
    case("ScatterND", X, ints([[1, -1], [1, 2]]), floats(1, 2, 8), reduction="mul"),
    case("ScatterElements", X, ints([[1, -1], [1, 2]]), floats(1, 2, 2), axis=1, reduction="max"),
    case("Unique", np.round(floats(9, 2)), outputs=4, axis=0, sorted=0),
    case("NonZero", X > 0),
    case("DFT", floats(2, 5, 3, 2), np.int64(8), opset=17, inverse=1),
    case("STFT", floats(2, 40, 1), np.int64(4), floats(16)),
    case("Unique", WORDS, outputs=4),
    case("Gather", WORDS, ints(2, -3), axis=1),
    case("Concat", WORDS, WORDS[:1], axis=0),
    case("Split", WORDS, ints(1, 2), outputs=2, axis=1),
    case("Where", floats(2, 3) > 0, WORDS, WORDS[:1, :1]),
    case("Shape", WORDS),
    case("Cast", f32(0.1, -2, 1e20, np.nan, -np.inf), to=TensorProto.STRING),
    case("Cast", np.array(["1e-3", "-INF", "NaN", "7"], object), to=TensorProto.FLOAT),
    case("Cast", np.array(["9007199254740993", "-4"], object), to=TensorProto.INT64),
    case("SimplifiedLayerNormalization", X, ROW),
    case("LayerNormalization", X, ROW, ROW, opset=12),
    *(fused(op, X) for op in ("Gelu", "QuickGelu", "FastGelu")),
    *(fused(op, X, ROW) for op in ("BiasGelu", "FastGelu")),
    fused("FusedMatMul", X, OTHER, alpha=0.5, transB=1),
    fused("FusedMatMul", floats(3, 2, 4), floats(3, 2, 5), transA=1, transBatchA=1, transBatchB=1),
    fused("SkipLayerNormalization", X, OTHER, ROW, ROW + 1, ROW * 2),
    fused("SkipSimplifiedLayerNormalization", X, OTHER[0], ROW, epsilon=0.1),
    fused(
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        floats(5, 8),
        floats(4, 8),
        floats(2, 8),
        ROW,
        ROW,
        i32([1, 1, 0], [1, 1, 1]),
        outputs=3,
    ),
    fused("RotaryEmbedding", floats(2, 3, 32), ints(2), *ANGLES),
    fused(
        "RotaryEmbedding",
        floats(2, 2, 3, 20),
        IDS.astype(np.int64),
        *ANGLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    fused("Attention", X, *QKV, i32(2, 3), num_heads=2),
    fused("Attention", X, *QKV, i32(2, 3, 0, 1), None, floats(1, 2, 3, 3), num_heads=2),
    fused("Attention", X, *QKV, i32([0, 1, 1, 1, 1, 1, 1], [1] * 7), PAST, num_heads=2, unidirectional=1, outputs=2),
    fused("Attention", X, *QKV, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3),
    fused("MultiHeadAttention", X, floats(2, 5, 8), floats(2, 5, 4), floats(20), i32(5, 2), num_heads=2),
    fused(
        "MultiHeadAttention",
        X,
        OTHER,
        X,
        None,
        None,
        floats(2, 2, 3, 7),
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    grouped(3, 0, (2, 2), 3, outputs=3),
    grouped(1, 4, (4, 4), 5, *ANGLES, do_rotary=1, outputs=3),
    grouped(1, 6, (4, 2), 5, *ANGLES, do_rotary=1, rotary_interleaved=1, softcap=2.0, outputs=3),
    grouped(5, 0, (4, 4), 5, None, None, None, floats(2, 1, 5, 5), floats(4), local_window_size=2, outputs=3),
    fused(
        "MatMulNBits",
        floats(2, 40),
        levels(3, 3, 8),
        floats(3, 3),
        levels(3, 2),
        None,
        floats(3),
        K=40,
        N=3,
        block_size=16,
    ),
    fused("MatMulNBits", floats(2, 32), levels(3, 2, 16), floats(3, 2), K=32, N=3, block_size=16, bits=8),
    fused("MatMulNBits", floats(2, 32), levels(3, 2, 8), floats(3, 2), floats(3, 2), K=32, N=3, block_size=16),
    fused("MatMulNBits", floats(2, 32), levels(3, 2, 4), floats(3, 2), levels(3, 1), K=32, N=3, block_size=16, bits=2),
    fused("MultiHeadAttention", X, *PAST, floats(24), num_heads=2),
    grouped(3, 0, (2, 1), 3, *ANGLES, ints([2, 5, 1], [0, 1, 2]), do_rotary=1, outputs=3),
    case(
        "GRU",
        floats(5, 2, 4),
        floats(1, 9, 4),
        floats(1, 9, 3),
        None,
        i32(0, 2),
        floats(1, 2, 3),
        hidden_size=3,
        outputs=2,
    ),
    case(
        "TfIdfVectorizer",
        ints([1, 2, 1, 2, 3]),
        **{"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "mode": "TFIDF"},
        **{"ngram_counts": [0, 2], "ngram_indexes": [2, 0, 1], "pool_int64s": [1, 2, 1, 2], "weights": [2.0, 3.0, 5.0]},
    ),
    fused("QLinearAdd", levels(2, 8), *GRID, levels(8), STEP / 3, np.uint8(7), *OTHER_GRID),
    fused(
        "QLinearMul",
        levels(2, 8, dtype=np.int8),
        *SIGNED_GRID,
        levels(8, dtype=np.int8),
        *SIGNED_GRID,
        STEP * 3.1,
        np.int8(0),
    ),
    fused("QLinearSigmoid", levels(2, 8), *GRID, STEP / 9, np.uint8(0)),
    fused("QLinearLeakyRelu", levels(2, 8), *GRID, *OTHER_GRID, alpha=0.3),
    softmax_of_levels(axis=1, opset=11),
    softmax_of_levels(axis=1, opset=13),
    fused("QLinearGlobalAveragePool", levels(2, 3, 4, 5), *GRID, *OTHER_GRID),
    fused("QLinearAveragePool", levels(2, 3, 4, 5), *GRID, *OTHER_GRID, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    fused(
        "QLinearConcat",
        np.array(0.0713, np.float32),
        np.uint8(99),
        levels(2, 3),
        *GRID,
        levels(2, 4),
        *OTHER_GRID,
        axis=1,
    ),
    fused("QLinearWhere", levels(2, 3) > 99, levels(2, 3), *GRID, levels(3), *OTHER_GRID, *OTHER_GRID),
    fused(
        "QGemm", levels(2, 8), *GRID, levels(3, 8), np.abs(floats(3)), levels(3), i32(900, 5, -7), transB=1, alpha=2.0
    ),
    fused("QGemm", levels(2, 8), *GRID, levels(8, 3), STEP / 50, np.uint8(120), None, *OTHER_GRID),
    fused(
        "QAttention",
        levels(2, 3, 8),
        levels(8, 24),
        floats(24),
        STEP / 9,
        STEP / 9,
        None,
        np.uint8(99),
        np.uint8(130),
        num_heads=2,
    ),
    fused("QuantizeLinear", X, STEP / 999, np.int16(5)),
    fused("DequantizeLinear", levels(2, 3, dtype=np.int16), floats(3), levels(3, dtype=np.int16), axis=1),
    fused("GatherBlockQuantized", levels(5, 24), IDS, floats(5, 3), levels(5, 2), block_size=16),
    fused("GatherBlockQuantized", levels(5, 32), IDS - 2, floats(5, 2), block_size=16, bits=8),
    fused("GatherBlockQuantized", levels(5, 16), i32(7, 1, -6, -5), floats(5, 1), block_size=32),
    *(
        fused("QLinearAveragePool", levels(1, 2, 5, 6), *GRID, *OTHER_GRID, count_include_pad=counts, **OVERHANGING)
        for counts in (0, 1)
    ),
    fused("DynamicQuantizeMatMul", X, levels(8, 3), floats(3), levels(3), floats(3)),
    fused("MatMulIntegerToFloat", levels(2, 8), levels(8, 3), STEP, floats(3), np.uint8(9), levels(3), floats(3)),
]


COMPILED = ["LSTM", "MatMulInteger", "QLinearConv", "ScatterND", "Attention", "GroupQueryAttention", "MatMulNBits"]
FIRST = {sample.op: sample for sample in reversed(CASES)}


@pytest.mark.parametrize(
    ("sample", "device"),
    [
        *((sample, "reference") for sample in CASES),
        *((FIRST[op], device) for op in COMPILED for device in ("cpu", "webgpu", "cuda")),
    ],
    ids=str,
)
def test_op_matches_onnxruntime(sample, device, tmp_path):
    proto, inputs = sample.proto(free=True), {"in0": sample.inputs[0]}
    proto.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    path = save(proto, tmp_path)
    results = sc.load(path, device=device)(inputs).values()
    for got, want in zip(results, onnxruntime_session(path).run(None, inputs), strict=True):
        if want.dtype == object:
            assert got.tolist() == want.tolist()
        else:
            assert_close(got, want)


RANDOM = [  # each with its mean and its standard deviation
    (node("RandomNormal", "", shape=[4000], mean=2.0, scale=3.0), 2, 3),
    (node("RandomNormalLike", "x"), 0, 1),
    (node("RandomUniform", "", shape=[4000], low=1.0, high=7.0), 4, 3**0.5),
    (node("RandomUniformLike", "x"), 0.5, 12**-0.5),
    (node("Bernoulli", "x"), 0.2, 0.4),
    (node("Multinomial", "logits", sample_size=4000), 0.8, 0.4),
    (node("Dropout", "x,half,yes"), 0.2, 0.2),
]


@pytest.mark.parametrize(("draw", "mean", "deviation"), RANDOM, ids=[row[0].op_type for row in RANDOM])
def test_random_ops_draw_anew_from_their_distribution(draw, mean, deviation, tmp_path):
    x = np.full(4000, 0.2, np.float32)
    constants = {"logits": np.log(f32([1, 4])), "half": np.float32(0.5), "yes": True}
    model = sc.load(save(build([draw], {"x": x}, constants), tmp_path))
    sc.random.seed(0)
    first, second = (np.asarray(model(x)["y"]) for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.06 * deviation)
    assert not np.array_equal(first, second)
    sc.random.seed(0)
    assert np.array_equal(model(x)["y"], first)
