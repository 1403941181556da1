"""What ONNX rules out is an error, and what it leaves in doubt follows the specification or the source framework."""

import time

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import secant as sc
from tests.interop.building import assert_close, build, floats, ints, node, onnxruntime_session, save
from tests.interop.formats.onnx.test_onnx_fused import ANGLES, IDS, MICROSOFT, ROW, fused, grouped, i32
from tests.interop.formats.onnx.test_onnx_ops import case, f32

X, IMAGE = floats(2, 3, 4), floats(2, 1, 4, 4)
RNN = X, floats(1, 5, 4), floats(1, 5, 5), None
TABLES = floats(5, 8), floats(3, 8)
COPYING = helper.make_graph(
    [node("Identity", "a", "b")], "body", *([helper.make_empty_tensor_value_info(name)] for name in "ab")
)


def saved(sample, folder):
    proto = sample.proto(free=False)
    proto.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return save(proto, folder)


def result(sample, folder, device="reference"):
    return np.asarray(sc.load(saved(sample, folder), device=device)(sample.inputs[0])["out0"])


INVALID = [
    (case("Slice", X, ints(0, 1), ints(1, 2), ints(1, -2)), "twice"),
    (case("Pad", X, ints(1, 0, 0, 1), None, ints(1, 1)), "twice"),
    (case("Resize", X, None, f32(2, 3), axes=[1, 1]), "twice"),
    (case("ReverseSequence", X, ints(1, -1, 2)), "sequence_lens"),
    *((case("RNN", *RNN, i32(1, length, 2), hidden_size=5), "sequence_lens") for length in (-1, 3)),
    (case("RNN", *RNN, hidden_size=4), "hidden_size"),
    (case("NegativeLogLikelihoodLoss", X[0], ints(0, -1, 2)), "out of range"),
    (case("RoiAlign", IMAGE, f32([0, 0, 3, 3]), ints(-1)), "out of range"),
    (case("MaxRoiPool", IMAGE, f32([-1, 0, 0, 3, 3]), pooled_shape=[1, 1]), "out of range"),
    (case("MaxUnpool", f32([[1, 2]]), ints([[0, -1]]), kernel_shape=[2], strides=[2]), "out of range"),
    (case("DeformConv", IMAGE, floats(1, 1, 1, 1), floats(2, 2, 4, 4), kernel_shape=[2, 2]), "kernel_shape"),
    (case("TensorScatter", X, X[:, :1], ints(0, -1), opset=24), "out of range"),
    (case("GatherND", X, ints([1]), batch_dims=1), "batch axes"),
    (case("OneHot", ints(1), ints(3), f32(0, 1, 2)), "off_value"),
    (case("NonMaxSuppression", X[:1], X[:1, :1, :3], ints(2), f32(50)), "iou_threshold"),
    (case("RotaryEmbedding", floats(1, 1, 2, 16), *ANGLES, ints([0, -1]), opset=23), "out of range"),
    (fused("EmbedLayerNormalization", -IDS, None, *TABLES, None, ROW, ROW, outputs=2), "out of range"),
    (fused("EmbedLayerNormalization", IDS, None, *TABLES, floats(2, 8), ROW, ROW, outputs=2), "segment_ids"),
    (grouped(1, 3, (3, 8), 9, outputs=3), "more keys"),
    (grouped(1, 9, (3, 8), 4, outputs=3), "total_sequence_length"),
    (grouped(1, 3, (3, -1), 4, outputs=3), "total_sequence_length"),
]


@pytest.mark.parametrize(("sample", "cause"), INVALID, ids=str)
def test_invalid_inputs_are_refused(sample, cause, device, tmp_path):
    with pytest.raises(sc.SecantError, match=cause):
        result(sample, tmp_path, device)


@pytest.mark.parametrize("lengths", [ints(3, -1), ints(3)])
def test_a_scan_of_a_batch_needs_a_valid_length_for_each_row(lengths, tmp_path):
    proto = build([node("Scan", "n,x", body=COPYING, num_scan_inputs=1)], {"x": X}, {"n": lengths}, opset=8)
    with pytest.raises(sc.SecantError, match="sequence_lens"):
        sc.load(save(proto, tmp_path), device="reference")(X)


def test_a_file_without_a_version_for_its_ops_is_refused(tmp_path):
    proto = case("Softmax", X).proto(free=False)
    proto.opset_import[0].domain = MICROSOFT
    with pytest.raises(sc.ModelError, match=r"Softmax.*no opset version"):
        sc.load(save(proto, tmp_path))


def test_a_split_into_too_many_tensors_is_refused_before_any_is_made(tmp_path):
    nodes = [
        node("ConstantOfShape", "shape", "x"),
        node("SplitToSequence", "x", "parts"),
        node("SequenceLength", "parts"),
    ]
    model = sc.load(save(build(nodes, {"shape": ints(0, 0)}), tmp_path))
    assert model(ints(1000, 0))["y"] == 1000
    with pytest.raises(sc.UnsupportedError, match="not 100,000,000"):
        model(ints(10**8, 0))


@pytest.mark.parametrize("filling", [b"\0\0", b"\x08\x01"], ids=["zeros", "one field again and again"])
def test_a_large_file_of_nothing_is_refused_quickly(filling, tmp_path):
    (tmp_path / "model.onnx").write_bytes(filling * 45_000_000)
    start = time.process_time()
    with pytest.raises(sc.ModelError, match="not an ONNX model"):
        sc.load(tmp_path / "model.onnx")
    assert time.process_time() - start < 5


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("taps", "stride"), [(1, 2), (2, 4), (1, 4)])
@pytest.mark.parametrize("op", ["ConvTranspose", "Conv", "LpPool", "AveragePool", "MaxPool"])
def test_same_padding_is_never_negative(op, taps, stride, auto_pad, tmp_path):
    """The result has the size that the specification gives, and the first window starts at the first element."""
    x, weights = floats(1, 1, 8), [floats(1, 1, taps)] if op.startswith("Conv") else []
    window = {"kernel_shape": [taps], "strides": [stride]}
    rest = {"output_padding": [stride - taps]} if op == "ConvTranspose" else {}
    (want,) = onnxruntime_session(saved(case(op, x, *weights, **window, **rest), tmp_path)).run(None, {"in0": x})
    assert want.size == (8 * stride if rest else 8 // stride)
    assert_close(result(case(op, x, *weights, auto_pad=auto_pad, **window), tmp_path), want)


def test_the_phase_that_an_exporter_computes_from_an_stft_is_the_angle(device, tmp_path):
    """PyTorch's exporter writes atan2 so. The first and last bins are real, and the angle of a negative one is +pi."""
    nodes = [
        node("STFT", "x,step,window", "bins"),
        node("Gather", "bins,first", "real", axis=3),
        node("Gather", "bins,second", "imaginary", axis=3),
        node("Div", "imaginary,real", "slope"),
        node("Atan", "slope", "angle"),
        node("Add", "angle,pi", "above"),
        node("Sub", "angle,pi", "below"),
        node("Greater", "imaginary,zero", "is_above"),
        node("Less", "real,zero", "is_left"),
        node("Where", "is_above,above,below", "left"),
        node("Where", "is_left,left,angle"),
    ]
    x, window = floats(1, 100, 1), np.hanning(21)[:20].astype(np.float32)
    constants = {"step": 5, "window": window, "first": 0, "second": 1, "pi": np.float32(np.pi), "zero": np.float32(0)}
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), 20, axis=1)[:, ::5]
    want = np.angle(np.fft.rfft(frames * window)).astype(np.float32)
    assert_close(sc.load(save(build(nodes, {"x": x}, constants), tmp_path), device=device)(x)["y"], want)


@pytest.mark.parametrize(
    ("name", "action", "want"),
    [
        ("en_US", "UPPER", ["STRAßE", "ΟΔΟΣ", "Iİ", "II"]),
        ("en_US", "LOWER", ["straße", "οδοσ", "ii", "iı"]),
        ("tr_TR.UTF-8", "UPPER", ["STRAßE", "ΟΔΟΣ", "Iİ", "İI"]),
        ("tr_TR.UTF-8", "LOWER", ["straße", "οδοσ", "ıi", "iı"]),
    ],
)
def test_case_changes_letter_by_letter_in_the_locale(name, action, want, tmp_path):
    words = np.array(["Straße", "ΟΔΟΣ", "Iİ", "iı"], object)
    assert result(case("StringNormalizer", words, case_change_action=action, locale=name), tmp_path).tolist() == want


def test_a_block_size_of_0_gathers_rows_of_one_block(device, tmp_path):
    table, scales = floats(5, 32).astype(ml_dtypes.float8_e4m3fn), floats(5, 1)
    gather = node("GatherBlockQuantized", "table,x,scales", domain=MICROSOFT, block_size=0)
    path = save(build([gather], {"x": IDS}, {"table": table, "scales": scales}, opset=21), tmp_path)
    assert_close(sc.load(path, device=device)(IDS)["y"], (table.astype(np.float32) * scales)[IDS])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_pads_with_zeros_even_beside_an_infinite_edge(mode, device, tmp_path):
    image, far_outside = np.full((1, 1, 2, 2), np.inf, np.float32), np.full((1, 1, 2, 2), 9, np.float32)
    assert result(case("GridSample", image, far_outside, mode=mode), tmp_path, device).tolist() == [[[[0, 0]]]]
