"""Each ONNX op against ONNX Runtime, on every device, with fixed sizes and with free ones."""

import inspect
import itertools
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import secant as sc
from secant.interop.formats.onnx.ops.complete import TABLE
from secant.interop.graph.source import SourceNode
from tests.devices import DEVICES
from tests.interop.building import (
    assert_close,
    assert_matches,
    build,
    floats,
    ints,
    node,
    onnxruntime_session,
    save,
)


class Case(NamedTuple):
    """One node. Its first input is the model's, and the others are constants."""

    op: str
    inputs: tuple[Any, ...]
    opset: int
    outputs: int
    attributes: dict[str, Any]

    def proto(self, free):
        names = ["" if x is None else f"in{i}" for i, x in enumerate(self.inputs)]
        outputs, first = ",".join(f"out{i}" for i in range(self.outputs)), self.inputs[0]
        spec = sc.Spec([f"n{axis}" for axis in range(first.ndim)], first.dtype) if free else first
        constants = {name: x for name, x in zip(names[1:], self.inputs[1:]) if name}
        nodes = [node(self.op, ",".join(names), outputs, **self.attributes)]
        return build(nodes, {"in0": spec}, constants, outputs, self.opset)

    def __str__(self):
        settings = (value for value in self.attributes.values() if not isinstance(value, TensorProto))
        return "-".join(map(str, [self.op, self.opset, *settings])).replace(" ", "")


def case(op, *inputs, opset=21, outputs=1, **attributes):
    return Case(op, inputs, opset, outputs, attributes)


def f32(*numbers):
    return np.array(numbers, np.float32)


X, ROW, IMAGE = floats(2, 3, 4), floats(4), floats(2, 4, 7, 6)
UNIT, POSITIVE = np.tanh(X), np.abs(X) + 1
WHOLE, DIVISORS = (X * 9).astype(np.int64), ints(2, -2, 3, -5)
CHANNELS = [floats(4, seed=seed) for seed in range(3)]
FILTERS = floats(4, 4, 4, 3)
SPECIAL = f32(np.nan, np.inf, -np.inf, 0, 1)
NONE = f32()
END = 2**63 - 1

UNARY = "Abs Neg Sign Ceil Floor Round Exp Erf Sigmoid Sin Cos Tan Atan Sinh Cosh Tanh Asinh Identity"
ACTIVATIONS = "Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish HardSigmoid HardSwish Softplus Softsign Shrink"
BINARY = "Add Sub Mul Div Max Min Sum Mean PRelu Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = [op for op in TABLE if op.startswith("Reduce")]

CASES = [
    *(case(op, 2 * X) for op in f"{UNARY} {ACTIVATIONS}".split()),
    *(case(op, UNIT) for op in ["Asin", "Acos", "Atanh"]),
    *(case(op, POSITIVE) for op in ["Sqrt", "Log", "Reciprocal", "Acosh"]),
    *(case(op, X, X[0, 0]) for op in BINARY.split()),
    *(case(op, X > 0, ROW > 0) for op in ["And", "Or", "Xor"]),
    *(case(op, WHOLE, DIVISORS) for op in ["Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *(case(op, X, alpha=0.3) for op in ["LeakyRelu", "ThresholdedRelu", "Elu", "Celu"]),
    case("Selu", X, alpha=2.0, gamma=3.0),
    case("Swish", X, alpha=2.0, opset=24),
    case("Gelu", X, approximate="tanh"),
    case("HardSigmoid", X, alpha=0.5, beta=0.6),
    case("Shrink", X, bias=0.2, lambd=1.0),
    case("Not", X > 0),
    case("BitwiseNot", WHOLE),
    case("BitShift", np.abs(WHOLE).astype(np.uint32), np.uint32(2), direction="RIGHT"),
    case("Mod", X, ROW, fmod=1),
    case("Pow", POSITIVE, ROW),
    case("Pow", X, np.int64(3)),
    case("Pow", WHOLE, np.float32(2)),
    case("Max", X, ROW, X[:, :1]),
    case("IsNaN", SPECIAL),
    case("IsInf", SPECIAL, detect_negative=0),
    case("Clip", X, opset=7, max=0.5),
    case("Clip", X, None, np.float32(0.5)),
    case("Clip", X, np.float32(1), np.float32(-1)),
    case("Where", X > 0, X, ROW),
    *(case("Cast", 9 * X, to=to) for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16)),
    case("CastLike", WHOLE, ROW),
    *(case(op, X, opset=opset, axis=1) for op in ["Softmax", "LogSoftmax", "Hardmax"] for opset in (11, 13)),
    # Reductions
    *(case(op, POSITIVE, opset=11, axes=[0, -1], keepdims=0) for op in REDUCTIONS),
    *(case(op, POSITIVE, ints(1)) for op in REDUCTIONS),
    case("ReduceSum", X),
    case("ReduceSum", X, ints(), noop_with_empty_axes=1),
    case("ReduceMean", WHOLE, ints(1)),
    case("ReduceMax", floats(2, 0), ints(1)),
    case("ArgMax", WHOLE.astype(np.float32) // 9, axis=-1, select_last_index=1),
    case("ArgMin", X, keepdims=0),
    case("CumSum", X, np.int64(1)),
    case("CumSum", WHOLE, np.int64(-1), exclusive=1, reverse=1),
    case("CumProd", X, np.int64(1), exclusive=1, opset=26),
    # Shapes
    case("Shape", X, start=-2),
    case("Size", X),
    case("ConstantOfShape", ints(2, 3)),
    case("ConstantOfShape", ints(2, 0), value=numpy_helper.from_array(ints(7))),
    case("EyeLike", X[0], k=1, dtype=TensorProto.INT64),
    case("Range", np.array(10), np.int64(3), np.int64(-3)),
    case("Range", np.array(1, np.float32), np.float32(2), np.float32(0.3)),
    case("Reshape", X, ints(0, -1, 2)),
    case("Reshape", floats(2, 0), ints(0, 5), allowzero=1),
    *(case("Flatten", X, axis=axis) for axis in (0, -1, 3)),
    case("Squeeze", floats(1, 3, 1)),
    case("Squeeze", floats(1, 3, 1), opset=11, axes=[-1]),
    case("Unsqueeze", X, ints(-1, 1)),
    case("Unsqueeze", X, opset=11, axes=[0]),
    case("Transpose", X),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Expand", floats(3, 1), ints(2, 1, 4)),
    case("Tile", X, ints(2, 1, 3)),
    case("Concat", X, X[:, :1], axis=-2),
    case("Split", X, opset=11, outputs=2, axis=2),
    case("Split", X, ints(1, 0, 3), outputs=3, axis=-1),
    case("Split", X, outputs=2, axis=1, num_outputs=2),
    case("Pad", X, opset=7, pads=[0, 1, 2, 0, 0, 1], value=1.5),
    *(case("Pad", X, ints(0, 2, -1, 0, 1, 2), mode=mode) for mode in ("constant", "reflect", "edge")),
    case("Pad", X, ints(1, 2), None, ints(-1), mode="wrap"),
    case("Pad", WHOLE, ints(1, 2), np.int64(7), ints(1)),
    # Indexing
    case("Slice", X, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 2]),
    case("Slice", X, ints(0, 1), ints(END, 3)),
    case("Slice", X, ints(-1, 100), ints(-END, 0), ints(-1, 1), ints(-2, -1)),
    case("Slice", X, ints(-100), ints(-END), ints(2), ints(-1)),
    case("Slice", X, ints(3), ints(1), ints(2)),
    case("Gather", X, np.int32([[0, -1], [2, 1]]), axis=1),
    case("Gather", X, np.int64(1)),
    case("GatherElements", X, ints(0, -1, 2, 1).reshape(1, 2, 2), axis=2),
    case("GatherND", X, ints(0, 1, 1, -1).reshape(2, 2)),
    case("GatherND", X, ints(0, 1, 2, -1).reshape(2, 2, 1), batch_dims=1),
    case("Trilu", X),
    case("Trilu", X > 0, np.int64(-1), upper=0),
    case("OneHot", ints(0, -1, 2, 9).reshape(2, 2), np.int64(3), f32(-1, 5), axis=1),
    # Layers
    case("MatMul", X, floats(4, 5)),
    case("MatMul", X, ROW),
    case("Gemm", X[0], floats(5, 3), floats(5), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Gemm", X[0], floats(4, 5)),
    case("BatchNormalization", IMAGE, *CHANNELS, POSITIVE[0, 0], epsilon=0.1),
    case("BatchNormalization", X, *X, X[0], POSITIVE[0], opset=7, spatial=0),
    case("LayerNormalization", X, *CHANNELS[:2]),
    case("LayerNormalization", X, X[0], outputs=3, axis=1, epsilon=0.1),
    case("RMSNormalization", X, ROW, opset=23),
    case("InstanceNormalization", IMAGE, *CHANNELS[:2]),
    case("GroupNormalization", IMAGE, *CHANNELS[:2], num_groups=2),
    case("MeanVarianceNormalization", IMAGE),
    *(case("LpNormalization", X, p=p, axis=1) for p in (1, 2)),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Dropout", X, opset=7),
    case("Dropout", X, np.float32(0.5), np.bool_(False), outputs=2),
    # Images
    case("Conv", IMAGE, floats(6, 2, 3, 2), floats(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]),
    case("Conv", X, floats(2, 3, 2)),
    case("ConvTranspose", IMAGE, floats(4, 3, 3, 2), floats(6), group=2, pads=[1, 0, 2, 1], dilations=[2, 1]),
    case("ConvTranspose", IMAGE, floats(4, 1, 3, 3), strides=[3, 2], output_padding=[2, 1]),
    case("ConvTranspose", IMAGE, floats(4, 1, 3, 3), strides=[3, 2], output_shape=[22, 12]),
    *(
        case(op, IMAGE, *weights, auto_pad=auto_pad, kernel_shape=[4, 3], strides=[2, 2])
        for op, *weights in [("Conv", FILTERS), ("ConvTranspose", FILTERS), ("MaxPool",), ("AveragePool",)]
        for auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER")
    ),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 3], dilations=[1, 2], pads=[0, 1, 0, 1], ceil_mode=1),
    case("MaxPool", X, kernel_shape=[2]),
    *(
        case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=n)
        for n in (0, 1)
    ),
    *(case(op, IMAGE) for op in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]),
    *(case("DepthToSpace", floats(2, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", IMAGE, f32(1, 1, 2, 1.5), opset=9, mode="linear"),
    case("Resize", IMAGE, f32(1, 1, 0.6, 1.5), opset=10),
    case("Resize", IMAGE, NONE, f32(1, 1, 2, 3), opset=11),
    case("Resize", floats(1, 1, 10, 10), None, f32(1, 1, 0.7, 1.3)),
    case("Resize", IMAGE, NONE, NONE, ints(2, 4, 9, 4), opset=11, mode="linear"),
    case("Resize", IMAGE, None, None, ints(9, 4), axes=[3, 2], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    *(case("Resize", IMAGE, None, f32(1, 1, 0.5, 0.4), mode=mode, antialias=1) for mode in ("linear", "cubic")),
    *(
        case("Resize", IMAGE, None, None, ints(5, 9), axes=[2, 3], keep_aspect_ratio_policy=policy)
        for policy in ("not_larger", "not_smaller")
    ),
]


def check(sample, folder, device, free):
    path = save(sample.proto(free), folder)
    assert_matches(sc.load(path, device=device), onnxruntime_session(path), {"in0": sample.inputs[0]})


@pytest.mark.parametrize(("device", "free"), [("reference", False), *((device, True) for device in DEVICES)])
@pytest.mark.parametrize("sample", CASES, ids=str)
def test_op_matches_onnxruntime(sample, device, free, tmp_path):
    check(sample, tmp_path, device, free)


COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric align_corners tf_crop_and_resize"
SAMPLINGS = [
    *({"nearest_mode": rounding} for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    *({"mode": mode} for mode in ("linear", "cubic")),
]


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=lambda sampling: next(iter(sampling.values())))
@pytest.mark.parametrize("coordinates", [*COORDINATES.split(), "tf_half_pixel_for_nn"])
def test_resize_in_every_mode(coordinates, sampling, tmp_path):
    settings = {"coordinate_transformation_mode": coordinates, "extrapolation_value": 9.0, **sampling}
    settings["opset"] = 11 if coordinates == "tf_half_pixel_for_nn" else 19
    region = f32(0, 0, 0.125, -0.25, 1, 1, 0.75, 1.125)
    targets = [(f32(1, 1, 2, 4),), (f32(1, 1, 0.5, 1.25),), (NONE, ints(2, 4, 1, 12)), (NONE, ints(2, 4, 17, 3))]
    image = floats(2, 4, 8, 6)
    for target, free in itertools.product(targets, (False, True)):
        check(case("Resize", image, region, *target, **settings), tmp_path, "reference", free)


@pytest.mark.parametrize("sampling", SAMPLINGS[:5], ids=lambda sampling: next(iter(sampling.values())))
@pytest.mark.parametrize("coordinates", COORDINATES.split()[:5])
def test_resize_rounds_sizes_and_positions_as_onnxruntime(coordinates, sampling, tmp_path):
    device = "cpu" if coordinates == "half_pixel" else "reference"
    for target in [*((f32(1, scale),) for scale in (0.7, 1.1, 1.3)), (None, ints(1, 1)), (None, ints(1, 46))]:
        sample = case("Resize", floats(1, 2), None, *target, coordinate_transformation_mode=coordinates, **sampling)
        path = save(sample.proto(free=True), tmp_path)
        model, session = sc.load(path, device=device), onnxruntime_session(path)
        for width in (3, 7, 10, 14, 26, 90, 170):
            assert_matches(model, session, {"in0": np.arange(width, dtype=np.float32)[None]})
        assert model.trace_count <= 3, model.trace_reasons


def test_resize_multiplies_a_size_in_float32(device, tmp_path):
    sample = case("Resize", floats(90), None, f32(1.3), nearest_mode="floor")
    path = save(sample.proto(free=True), tmp_path)
    model = sc.load(path, device=device)
    assert [model(floats(width))["out0"].size for width in (10, 90)] == [13, 116]
    assert_matches(model, onnxruntime_session(path), {"in0": floats(90)})


@pytest.mark.parametrize(("op", "oracle"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_ops_newer_than_onnxruntime_match_numpy(op, oracle, device, tmp_path):
    model = sc.load(save(case(op, UNIT, opset=29).proto(free=True), tmp_path), device=device)
    assert_close(model(UNIT)["out0"], oracle(UNIT))


@pytest.mark.parametrize(("auto_pad", "want"), [("SAME_UPPER", [1, 10, 102, 20]), ("SAME_LOWER", [10, 102, 20, 200])])
def test_conv_transpose_crops_the_side_that_auto_pad_names(auto_pad, want, device, tmp_path):
    sample = case("ConvTranspose", f32([[1, 2]]), f32([[1, 10, 100]]), strides=[2], auto_pad=auto_pad)
    model = sc.load(save(sample.proto(free=False), tmp_path), device=device)
    assert_close(model(sample.inputs[0])["out0"], f32([want]))


def test_one_trace_serves_a_pyramid_at_every_size(device, tmp_path):
    nodes = [
        node("Conv", "x,w", "half", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("MaxPool", "half", "quarter", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", "quarter,,twice", "repeated"),
        node("Add", "half,repeated", "joined"),
        node("Shape", "x", "shape"),
        node("Resize", "joined,,,shape", mode="linear"),
    ]
    inputs = {"x": sc.Spec((1, 2, "height", "width"))}
    path = save(build(nodes, inputs, {"w": floats(2, 2, 3, 3), "twice": f32(1, 1, 2, 2)}), tmp_path)
    model, session = sc.load(path, device=device), onnxruntime_session(path)
    for size in [(8, 8), (12, 20), (15, 8)]:
        assert_matches(model, session, {"x": floats(1, 2, *size)})
    assert model.trace_count == 1


def test_arithmetic_on_shapes_leaves_sizes_free(device, tmp_path):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape,one", "length"),
        node("Div", "length,two", "half"),
        node("Unsqueeze", "half,first", "end"),
        node("Slice", "x,first,end,second", "front"),
        node("Range", "zero,half,one", "places"),
        node("Cast", "places", "ramp", to=TensorProto.FLOAT),
        node("Mul", "front,ramp", "scaled"),
        node("Concat", "second,end", "size", axis=0),
        node("Equal", "size,minus_one", "is_open"),
        node("Where", "is_open,second,size", "target"),
        node("ConstantOfShape", "target", "zeros"),
        node("Add", "scaled,zeros", "sum"),
        node("Reshape", "sum,minus_one"),
    ]
    constants = {"zero": 0, "one": 1, "two": 2, "first": [0], "second": [1], "minus_one": [-1]}
    path = save(build(nodes, {"x": sc.Spec(("batch", "length"))}, constants), tmp_path)
    model, session = sc.load(path, device=device), onnxruntime_session(path)
    for shape in [(2, 6), (3, 7), (5, 20)]:
        assert_matches(model, session, {"x": floats(*shape)})
    assert model.trace_count == 1


@pytest.mark.parametrize("op", TABLE)
def test_every_version_takes_the_attributes_and_inputs_of_its_schema(op):
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == op and not s.domain]
    oldest = max((s.since_version for s in schemas if s.since_version <= 7), default=0)
    for schema in (s for s in schemas if s.since_version >= oldest and not (s.deprecated and op == "Upsample")):
        defaults = {name: a.default_value for name, a in schema.attributes.items()}
        values = {name: helper.get_attribute_value(a) if a.type else None for name, a in defaults.items()}
        inputs = tuple(formal.name for formal in schema.inputs)
        full = SourceNode("", op, max(schema.since_version, 7), inputs, ("y",), values)
        foreign = TABLE.find(full)
        assert foreign.fault(full) is None
        assert not [lack for lack in foreign.lacks(full) if "attribute" in lack]
        for name in (name for name, value in values.items() if value is not None):
            want, got = values[name], inspect.signature(foreign.function).parameters[name].default
            if np.asarray(want).dtype.kind == "S":
                assert np.array_equal(got, np.char.decode(want)), name
            else:
                assert got == pytest.approx(want, abs=0, rel=1e-6), name


@pytest.mark.parametrize(("op", "last"), [("Mean", 4e4), ("Sum", -4e4)])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_partial_sum_in_float16_does_not_overflow(op, last, device, tmp_path):
    inputs = {"a": np.float16([4e4, 1]), "b": np.float16([4e4, 2]), "c": np.float16([last, 3])}
    path = save(build([node(op, "a,b,c")], inputs), tmp_path)
    assert_matches(sc.load(path, device=device), onnxruntime_session(path), inputs)
