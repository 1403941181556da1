"""An op of several steps on float16 works in float32, so only its result has to be in range."""

import numpy as np
import pytest

import secant as sc
from tests.interop.building import assert_close, floats, ints, onnxruntime_session
from tests.interop.formats.onnx.test_onnx_checks import saved
from tests.interop.formats.onnx.test_onnx_fused import fused, i32, levels
from tests.interop.formats.onnx.test_onnx_ops import case, f32


def large(*shape, seed=0):
    """Any two of these add up to more than 65,504."""
    return np.random.default_rng(seed).uniform(40_000, 60_000, shape).astype(np.float32)


X, ROW, IMAGE, ONES = large(2, 3, 8), floats(8), large(1, 2, 4, 4), np.ones((8, 8), np.float32)
HEADS = np.abs(floats(1, 2, 3, 8)) * 300
TWO_TAPS, DEBT = np.ones((1, 2, 1, 1), np.float32), f32(-60_000)
GATES = np.concatenate([ONES[None, :1, :2]] * 4, axis=1)

CASES = [
    fused("SkipLayerNormalization", X, large(2, 3, 8, seed=1), ROW, ROW, large(8)),
    fused("SkipSimplifiedLayerNormalization", X, large(2, 3, 8, seed=1), ROW),
    fused("EmbedLayerNormalization", i32([1, 0]), None, large(2, 8), large(2, 8, seed=1), None, ROW, ROW, outputs=2),
    *(fused(op, -X, -large(8)) for op in ("BiasGelu", "FastGelu")),
    fused("FusedMatMul", X, ONES, alpha=1 / 16),
    fused("Attention", X, np.tile(ONES, 3) * np.repeat(f32(1, 1, 1 / 16), 8), floats(24), num_heads=1),
    fused("MultiHeadAttention", X, X, X / 2, np.r_[large(16), ROW], num_heads=1),
    fused(
        "MatMulNBits",
        large(1, 16),
        np.full((1, 1, 8), 0x99, np.uint8),
        f32(1 / 8),
        None,
        None,
        DEBT,
        K=16,
        N=1,
        block_size=16,
    ),
    fused("MatMulIntegerToFloat", levels(2, 800), levels(800, 3), f32(1e-4), f32(1e-4)),
    case("Gemm", X[0], ONES, alpha=1 / 16),
    case("Gemm", X[0, :, :2], ONES[:2], DEBT),
    case("Einsum", X[0], ONES, ONES / 128, equation="ij,jk,kl->il"),
    case("Conv", IMAGE, TWO_TAPS, DEBT),
    case("ConvTranspose", IMAGE, TWO_TAPS.swapaxes(0, 1), DEBT),
    case("DeformConv", IMAGE, TWO_TAPS, 0 * IMAGE, DEBT),
    case("Attention", HEADS, HEADS, floats(1, 2, 3, 8), opset=23),
    case("LpPool", IMAGE / 100, kernel_shape=[2, 2]),
    case("GlobalLpPool", IMAGE / 100),
    case("AveragePool", IMAGE, kernel_shape=[2, 2], pads=[1] * 4),
    case("GlobalAveragePool", IMAGE),
    case("MeanVarianceNormalization", IMAGE * f32(1, 1, 1, -1)),
    case("LayerNormalization", X, ROW, ROW),
    case("RMSNormalization", X, ROW, opset=23),
    case("InstanceNormalization", f32(1, 0, 0, 0).reshape(1, 1, 4), f32(40_000), f32(-20_000)),
    case("BatchNormalization", IMAGE, ROW[:2], ROW[:2], -large(2), large(2)),
    case("LpNormalization", X),
    case("LRN", IMAGE, size=3),
    *(case(op, X) for op in ("ReduceMean", "ReduceLogSum", "ReduceLogSumExp")),
    case("CumSum", f32(-6e4, 6e4, 6e4, -6e4), np.int64(0)),
    case("Col2Im", f32(6e4, 6e4, 6e4, 0, -6e4, 0, 0, 0, 0).reshape(1, 3, 3)[..., ::-1].copy(), ints(1, 5), ints(1, 3)),
    case("ScatterElements", f32(6e4), ints(0, 0), f32(6e4, -6e4), reduction="add"),
    case("RoiAlign", IMAGE, f32([0, 0, 3, 3]), ints(0)),
    case("NegativeLogLikelihoodLoss", -X[0], ints(0, 1, 2)),
    case("SoftmaxCrossEntropyLoss", f32([6e4, -6e4], [0, 0], [0, 0]), ints(1, 0, 0)),
    case("LSTM", large(2, 1, 2), GATES, GATES[..., :1], np.full((1, 8), -60_000, np.float32), hidden_size=1),
]


def rounded(sample, dtype):
    def convert(x):
        return x.astype(np.float16).astype(dtype) if x is not None and x.dtype == np.float32 else x

    return sample._replace(inputs=tuple(map(convert, sample.inputs)))


@pytest.mark.parametrize("sample", CASES, ids=str)
def test_an_inner_sum_may_pass_the_largest_float16(sample, device, tmp_path):
    single, half = rounded(sample, np.float32), rounded(sample, np.float16)
    want, *_ = onnxruntime_session(saved(single, tmp_path)).run(None, {"in0": single.inputs[0]})
    assert np.abs(want).max() < 65_504
    got = sc.load(saved(half, tmp_path), device=device)(half.inputs[0])["out0"]
    assert_close(got, want.astype(np.float16), tolerance=2e-3)
