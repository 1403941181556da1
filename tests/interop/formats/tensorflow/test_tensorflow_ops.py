"""TensorFlow's plain ops, against the results that TensorFlow gave for tests/interop/formats/tensorflow/op_cases.py."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from secant.interop.formats.tensorflow.dialect import DIALECT
from secant.interop.formats.tensorflow.ops import TABLE
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.model.model import Model
from tests.interop.formats.tensorflow.op_cases import CASES, REJECTED, RESULTS, f, line, tensor


@functools.cache
def recorded():
    with np.load(RESULTS) as file:
        index, data = json.loads(file["index"].item()), file["data"].tobytes()

    def array(dtype, shape, content):
        if dtype == "T":
            return np.array(content, object).reshape(shape)
        return np.frombuffer(data, dtype, int(np.prod(shape)), content).reshape(shape)

    return {name: [array(*result) for result in results] for name, results in index.items()}


def graph_of(nodes, inputs, constants, outputs):
    """Each node is (op, inputs, outputs, attributes), with the names in one string."""
    made = tuple(SourceNode(op, op, 1, tuple(ins.split()), tuple(outs.split()), more) for op, ins, outs, more in nodes)
    arrays = {name: tensor(value) for name, value in constants.items()}
    return SourceGraph(DIALECT, "test.pb", tuple(inputs), tuple(outputs.split()), made, arrays, inputs)


def run(op, inputs, attributes=None, count=1, device="reference"):
    """The op's results. Its first input is the model's, and the others are constants."""
    flat = [x for item in map(tensor, inputs) for x in (item if isinstance(item, list) else [item])]
    named, outputs = {f"x{i}": x for i, x in enumerate(flat)}, " ".join(f"y{i}" for i in range(count))
    nodes, first = [(op, " ".join(named), outputs, attributes or {})], named.pop("x0")
    spec = sc.Spec(first.shape, str if first.dtype.kind in "OT" else first.dtype)
    return [np.asarray(y) for y in Model(graph_of(nodes, {"x0": spec}, named, outputs), device)(first).values()]


def assert_same(found, expected):
    found = found.astype(object) if found.dtype.kind in "TU" else found
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-5)
    else:
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_what_tensorflow_gives(name):
    case, expected = CASES[name], recorded()[name]
    assert expected
    for found, wanted in zip(run(case.op, case.inputs, case.attributes, len(expected)), expected, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if np.array_equal(case.inputs[0], line)])
def test_compiled_sampling_picks_the_pixels_that_tensorflow_picks(name):
    assert_same(*run(*CASES[name][:3], device="cpu"), *recorded()[name])


@pytest.mark.parametrize("name", REJECTED)
def test_an_op_rejects_what_tensorflow_rejects(name):
    with pytest.raises(sc.SecantError, match=f'node "{REJECTED[name].op}"'):
        run(*REJECTED[name][:3])


def test_a_pixel_that_is_not_finite_reaches_only_its_neighbours():
    x = np.float32([0, 4, np.nan, 4, 8, -np.inf]).reshape(1, 1, 6, 1)
    (y,) = run("ScaleAndTranslate", [x, (1, 12), (1.0, 2.0), (0.0, 0.0)], {"kernel_type": "triangle"}, device="cpu")
    assert_same(y.ravel(), np.float32([0, 1, 3, *[np.nan] * 4, 5, 7, *[-np.inf] * 3]))


ones, twos = (1, 1, 1, 1), (1, 2, 2, 1)
WINDOWS = {"Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth", "_FusedConv2D"}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.op in WINDOWS])
def test_channels_may_come_first(name):
    """TensorFlow has few kernels for that on a CPU, so its results with channels last are turned."""
    (op, (x, *others), attributes, _), order = CASES[name], [0, 3, 1, 2]
    turned = {
        key: tuple(np.reshape(value, (4, -1))[order].ravel().tolist())
        for key, value in attributes.items()
        if key in ("strides", "dilations", "ksize", "explicit_paddings")
    }
    (found,) = run(op, [x.transpose(order), *others], attributes | turned | {"data_format": "NCHW"})
    assert_same(found, recorded()[name][0].transpose(order))


def test_a_dilated_transposed_convolution_is_the_adjoint():
    window = {"strides": ones, "padding": "SAME", "dilations": (1, 2, 3, 1)}
    x, weight, y = f(1, 5, 6, 2), f(3, 2, 2, 3), f(1, 5, 6, 3)
    (forward,), (back,) = run("Conv2D", [x, weight], window), run("Conv2DBackpropInput", [x.shape, weight, y], window)
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, back), rel=1e-5)


def test_an_old_op_gives_what_its_formula_says():
    x, y = f(2, 5), f(2, 5, seed=1)
    values, indices = run("TopK", [x], {"k": 2}, count=2)
    assert_same(indices, np.argsort(-x)[:, :2].astype(np.int32))
    assert_same(values, -np.sort(-x)[:, :2])
    assert_same(run("AccumulateNV2", [[x, y, x]], {"shape": (2, 5)})[0], 2 * x + y)


@pytest.mark.parametrize("scales", [False, True])
def test_the_first_batch_norm_takes_its_inputs_in_its_own_order(scales):
    x, (mean, variance, beta, gamma) = f(2, 2, 2, 3), (abs(f(3, seed=seed)) for seed in range(4))
    options = {"variance_epsilon": 0.01, "scale_after_normalization": scales}
    (found,) = run("BatchNormWithGlobalNormalization", [x, mean, variance, beta, gamma], options)
    assert_same(found, (x - mean) / np.sqrt(variance + 0.01) * (gamma if scales else 1) + beta)


@pytest.mark.parametrize(
    ("op", "plain", "rank", "channels"),
    [("_FusedConv3D", "Conv3D", 3, 3), ("_FusedDepthwiseConv2dNative", "DepthwiseConv2dNative", 2, 6)],
)
def test_a_fused_convolution_is_its_steps_in_turn(op, plain, rank, channels):
    x, weight, bias = f(1, *[4] * rank, 2), f(*[2] * rank, 2, 3), f(channels)
    window = {"strides": (1, *[2] * rank, 1), "padding": "SAME"}
    (found,) = run(op, [x, weight, bias], window | {"fused_ops": ("BiasAdd", "Relu"), "num_args": 1})
    assert_same(found, np.maximum(run(plain, [x, weight], window)[0] + bias, 0))


def test_the_default_algorithm_draws_what_a_seed_alone_does():
    nodes = [
        ("StatelessRandomGetKeyCounter", "seed", "key counter", {}),
        ("StatelessRandomGetAlg", "", "alg", {}),
        ("StatelessRandomUniformV2", "shape key counter alg", "y", {}),
    ]
    found = Model(graph_of(nodes, {}, {"seed": (1, 2), "shape": (5,)}, "alg y"), "reference")()
    assert_same(np.asarray(found["alg"]), np.array(1, np.int32))  # Philox
    assert_same(np.asarray(found["y"]), run("StatelessRandomUniform", [(5,), (1, 2)])[0])


def test_the_ops_that_only_tensorflow_js_has():
    x, weight, bias, slopes = f(1, 4, 4, 2), f(2, 2, 2, 1), f(2), f(1, 1, 2)
    window = {"strides": twos, "padding": "SAME"}
    y = run("DepthwiseConv2dNative", [x, weight], window)[0]
    assert_same(run("DepthwiseConv2d", [x, weight], window)[0], y)
    assert_same(run("Prelu", [x, slopes])[0], np.where(x > 0, x, x * slopes))
    fusing = window | {"fused_ops": ("BiasAdd", "Prelu"), "num_args": 2}
    (found,) = run("FusedDepthwiseConv2dNative", [x, weight, bias, slopes], fusing)
    assert_same(found, np.where(y + bias > 0, y + bias, (y + bias) * slopes))
    (found,) = run("FusedDepthwiseConv2dNative", [x, weight], window | {"fused_ops": ("NoOp", "Relu")})
    assert_same(found, np.maximum(y, 0))
    (lines,) = run("Conv1D", [x[0], weight[0]], {"stride": 2, "padding": "SAME"})
    assert_same(lines, run("Conv2D", [x, weight[:1]], {"strides": (1, 1, 2, 1), "padding": "SAME"})[0][0])
    assert run("GatherNd", [np.array(["é\udcc3"], object), ((0,),)], {"decodes": True})[0].tolist() == ["é\ufffd"]
    assert_same(run("Ones", [(2, 1)], {"T": sc.int32})[0], np.ones((2, 1), np.int32))
    assert_same(run("Zeros", [(2, 1)])[0], np.zeros((2, 1), np.float32))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "dtype", "mean", "deviation"),
    [
        ("RandomUniform", [(2, 2000)], {"dtype": sc.float32, "seed": 1}, "float32", 0.5, 12**-0.5),
        ("RandomStandardNormal", [(2, 2000)], {"dtype": sc.float64}, "float64", 0, 1),
        ("TruncatedNormal", [(2, 2000)], {"dtype": sc.float32}, "float32", 0, 0.88),
        ("RandomUniformInt", [(2, 2000), 2, 4], {}, "int32", 2.5, 0.5),
        ("Multinomial", [np.log(np.float32([[1, 3], [2, 6]])), 2000], {}, "int64", 0.75, 0.433),
        ("RandomGamma", [(2, 2000), 1.0], {}, "float32", 1, 1),
        ("RandomPoissonV2", [(2, 2000), 1.0], {}, "int64", 1, 1),
        ("RandomShuffle", [np.indices((2, 2000))[0]], {}, "int64", 0.5, 0.5),
    ],
)
def test_random_ops_draw_from_their_distributions(op, inputs, attributes, dtype, mean, deviation):
    sc.random.seed(0)
    (drawn,) = run(op, inputs, attributes)
    assert (drawn.shape, drawn.dtype) == ((2, 2000), dtype)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.08)


def test_strings_may_be_cut_inside_a_character():
    grams = {"separator": "", "ngram_widths": (2,), "left_pad": "", "right_pad": "", "pad_width": 0}
    nodes = [
        ("StringSplit", "x nothing", "places bytes", {}),
        ("GatherV2", "bytes order axis", "picked", {}),
        ("StringNGrams", "picked splits", "pairs", grams | {"preserve_short_sequences": False}),
        ("StringToHashBucketFast", "pairs", "buckets", {"num_buckets": 1000}),
    ]
    constants = {"nothing": "", "order": (1, 2, 0), "axis": 0, "splits": (0, 3)}
    found = Model(graph_of(nodes, {"x": sc.Spec((1,), str)}, constants, "pairs buckets"), "reference")(["hé"])
    assert found["pairs"].tolist() == ["é", "\udca9h"]
    assert found["buckets"].tolist() == sc.strings.to_hash_bucket_fast(["é", b"\xa9h"], 1000).tolist()


def test_a_character_counts_where_its_first_byte_is():
    (found,) = run("StringLength", [np.array(["\udca9é", "a\udcc3"], object)], {"unit": "UTF8_CHAR"})
    assert found.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("op", "others", "attributes", "expected"),
    [
        ("ResourceScatterUpdate", [(0, 2), 7.0], {}, [7, 2, 7]),
        ("ResourceScatterAdd", [(0, 0), (1.0, 2.0)], {}, [4, 2, 3]),
        ("ResourceScatterSub", [1, 5.0], {}, [1, -3, 3]),
        ("ResourceScatterMax", [(0, 0, 2), (5.0, 4.0, 0.0)], {}, [5, 2, 3]),
        ("ResourceScatterNdMin", [((0,), (2,)), (5.0, 0.0)], {}, [1, 2, 0]),
        ("ResourceScatterNdUpdate", [((1,),), (9.0,)], {}, [1, 9, 3]),
        ("ResourceStridedSliceAssign", [(0,), (0,), (-1,), (8.0, 9.0)], {"begin_mask": 1}, [1, 9, 8]),
    ],
)
def test_a_part_of_a_variable_is_assigned(op, others, attributes, expected):
    constants = {"v": (1.0, 2.0, 3.0)} | {f"x{i}": x for i, x in enumerate(others)}
    nodes = [("ReadVariableOp", "v", "before", {}), (op, " ".join(constants), "after", attributes)]
    model = Model(graph_of(nodes, {}, constants, "before after"), "cpu")
    assert [y.tolist() for y in model().values()] == [[1, 2, 3], expected]
    assert model()["before"].tolist() == expected


def test_a_variable_of_strings_is_not_assigned():
    graph = graph_of([("AssignVariableOp", "v x", "y", {})], {"x": sc.Spec((1,), str)}, {"v": ("a",)}, "y")
    with pytest.raises(sc.SecantError, match="a variable of strings"):
        Model(graph, "cpu")(["b"])


def test_nearest_pixels_are_tensorflows_at_a_dynamic_dim():
    nodes = [("ResizeNearestNeighbor", "x size", "y", {"half_pixel_centers": True})]
    model = Model(graph_of(nodes, {"x": sc.Spec((1, 1, "w", 1), sc.uint8)}, {"size": (1, 30)}, "y"), "cpu")
    name = next(n for n, c in CASES.items() if (c.op, c.attributes) == nodes[0][::3] and c.inputs[0].size == 140)
    model(np.zeros((1, 1, 50, 1), np.uint8))
    assert_same(np.asarray(model(CASES[name].inputs[0])["y"]), recorded()[name][0])


def test_arithmetic_on_shapes_leaves_sizes_free():
    nodes = [
        ("Conv2D", "x filter", "features", {"strides": twos, "padding": "SAME"}),
        ("Shape", "features", "shape", {}),
        ("StridedSlice", "shape zero one one", "batch", {"shrink_axis_mask": 1}),
        ("Slice", "shape one two", "sides", {}),
        ("Prod", "sides zero", "pixels", {}),
        ("Cast", "pixels", "wide", {"DstT": sc.int64}),
        ("Cast", "wide", "narrow", {"DstT": sc.int32}),
        ("Pack", "batch narrow", "leading", {}),
        ("ConcatV2", "leading rest axis", "target", {}),
        ("Reshape", "features target", "flat", {}),
        ("Max", "flat one", "largest", {}),
        ("Range", "axis batch step", "rows", {}),
        ("GatherV2", "largest rows axis", "y", {}),
    ]
    constants = {"filter": f(3, 3, 1, 2), "zero": (0,), "one": (1,), "two": (2,), "rest": (2,), "axis": 0, "step": 1}
    model = Model(graph_of(nodes, {"x": sc.Spec(("n", "h", "w", 1), sc.float32)}, constants, "y"), "cpu")
    for shape in [(2, 6, 8, 1), (3, 9, 5, 1), (4, 7, 10, 1)]:
        (features,) = run("Conv2D", [f(*shape), constants["filter"]], nodes[0][3])
        assert_same(np.asarray(model(f(*shape))["y"]), features.max((1, 2)))
    assert model.trace_count == 1


@pytest.mark.parametrize("is_fused", [False, True])
def test_filters_and_biases_train_and_statistics_do_not(is_fused):
    window = {"strides": ones, "padding": "SAME"}
    nodes = [
        ("_FusedConv2D", "x filter bias", "a", window | {"fused_ops": ("BiasAdd",)}),
        ("FusedBatchNormV3", "a scale offset mean variance", "y", {"is_training": False}),
    ]
    if is_fused:
        steps = {"fused_ops": ("BiasAdd", "FusedBatchNorm", "Relu")}
        nodes = [("_FusedConv2D", "x filter bias scale offset mean variance", "y", window | steps)]
    vectors = {name: abs(f(2, seed=i)) for i, name in enumerate(["bias", "scale", "offset", "mean", "variance"])}
    graph = graph_of(nodes, {"x": sc.Spec((1, 2, 2, 1), sc.float32)}, {"filter": f(1, 1, 1, 2)} | vectors, "y")
    trained = {name for name, weight in Model(graph, "reference").members() if isinstance(weight, sc.nn.Parameter)}
    assert trained == {"filter", "bias", "scale", "offset"}


@pytest.mark.parametrize(
    ("op", "others", "slopes"),
    [
        ("DivNoNan", [(0.0, 2.0)], [0, 0.5]),
        ("FakeQuantWithMinMaxVars", [-1.0, 1.0], [1, 0]),
        ("StopGradient", [], [0, 0]),
    ],
)
def test_gradients_where_the_formula_does_not_tell(op, others, slopes):
    function = TABLE[op][0].function
    total = sc.grad(lambda x: sc.sum(sc.asarray(function(x, *(sc.asarray(tensor(y)) for y in others)))))
    assert total(sc.asarray([0.3, 5.0])).tolist() == slopes


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Relu", [f(2)], {"slope": 1}, "the attribute 'slope'"),
        ("DepthToSpace", [f(1, 1, 1, 4)], {"block_size": 2, "data_format": "NCHW_VECT_C"}, "NCHW_VECT_C"),
        ("_FusedMatMul", [f(1, 1), f(1, 1)], {"fused_ops": ("Mish",)}, "Mish"),
        ("MaxPool", [f(1, 1, 1, 4)], {"ksize": (1, 1, 1, 2), "strides": ones, "padding": "VALID"}, "the channels"),
        ("Slice", [f(3), (2,), (2,)], {}, "not within"),
        ("EnsureShape", [f(3)], {"shape": (2,)}, r"requires the shape \(2,\)"),
        ("StaticRegexFullMatch", ["a"], {"pattern": r"\p{Greek}"}, "Greek"),
        ("StringToNumber", ["1_0"], {}, "not a number"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(op, inputs, attributes, message):
    with pytest.raises(sc.SecantError, match=message):
        run(op, inputs, attributes)


def test_every_op_of_tensorflow_js_is_in_the_table():
    names = Path(__file__).with_name("tfjs_graph_ops.txt").read_text().split()
    assert len(names) > 200
    assert [name for name in names if name not in TABLE] == []
