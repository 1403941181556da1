"""Calls of TensorFlow's ops. scripts/tensorflow_ops.py records what TensorFlow gives for each, in op_results.npz.

An input that is a Python list stands for a list of tensors, and a tuple for an int32 tensor.
"""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

RESULTS = Path(__file__).with_name("op_results.npz")


class Case(NamedTuple):
    op: str
    inputs: list[Any]
    attributes: dict[str, Any]
    compared: int | None  # how many outputs are defined, if not all


CASES: dict[str, Case] = {}


def tensor(x):
    if isinstance(x, list):
        return [tensor(item) for item in x]
    array = np.asarray(x)
    narrow = {"i": np.int32, "f": np.float32, "U": np.dtypes.StringDType()}
    return array if isinstance(x, np.ndarray | np.generic) else array.astype(narrow.get(array.dtype.kind, array.dtype))


def case(ops, *inputs, compared=None, into=CASES, **attributes):
    for op in ops.split():
        number = sum(other.op == op for other in into.values())
        into[f"{op}-{number}"] = Case(op, [tensor(x) for x in inputs], attributes, compared)


def f(*shape, seed=0):
    """Floats from -2 to 2 that depend on nothing but the arguments."""
    hashes = [zlib.crc32(f"{shape}{seed}{i * i}".encode()) for i in range(int(np.prod(shape)))]
    return (np.array(hashes, np.float64).reshape(shape) % 4001 / 1000 - 2).astype(np.float32)


def z(*shape):
    return (f(*shape) + 1j * f(*shape, seed=1)).astype(np.complex64)


def long(*numbers):
    return np.array(numbers, np.int64)


i32, i64, f32, f64 = map(np.dtype, ["int32", "int64", "float32", "float64"])
x, y, cube, none = f(2, 3), f(2, 3, seed=1), f(2, 3, 4), np.zeros(0, np.float32)
positive, unit = abs(x) + 0.1, x / 2.1
whole, divisors = (7, -7, 7, -7, 0, 6), (2, 2, -2, -2, 3, 3)
words = (("a", "é", ""), ("bc", "a", "d"))

# Elementwise

case("Abs Neg Sign Square Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Erf Erfc Floor Ceil", x)
case("Relu Elu Selu Softplus Softsign Softmax LogSoftmax LeakyRelu BesselI0 BesselI0e BesselI1 BesselI1e L2Loss", x)
case("Sqrt Rsqrt Log Log1p Reciprocal Inv Lgamma Digamma", positive)
case("Asin Acos Atanh Erfinv", unit)
case("Acosh", positive + 1)
case("Ndtri", abs(unit))
case("Relu6 Softplus", x * 20)
case("LeakyRelu", x, alpha=0.3)
case("Round Rint", (0.5, 1.5, -2.5, 2.4))
case("Round Abs Neg Sign Square Invert Relu", whole)
case("IsNan IsInf IsFinite", (0.0, np.nan, -np.inf))
case("Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod TruncateDiv Maximum Minimum Atan2", x, y[0])
case("SquaredDifference NextAfter Less LessEqual Greater GreaterEqual Equal NotEqual ApproximateEqual", x, y)
case("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod BitwiseAnd BitwiseOr BitwiseXor", whole, divisors)
case("FloorDiv", 1.0, 0.1)
case("LeftShift RightShift", whole, (0, 1, 2, 40, -1, 3))
case("Pow Igamma Igammac Xlogy Xlog1py", positive, abs(y))
case("Pow", whole, 2)
case("Zeta Polygamma", (2.0, 3.0), (1.5, 0.7))
case("DivNoNan MulNoNan Xdivy", (0.0, 0.0, 3.0, np.inf), (0.0, 2.0, 4.0, 0.0))
case("LogicalAnd LogicalOr", (True, True, False), (True, False, False))
case("LogicalNot", (True, False))
case("AddN", [x, y, x])
case("Print", x, [y], first_n=0)
case("Add Equal NotEqual", words, "a")
case("Equal NotEqual", x, f(4), incompatible_shape_error=False)
case("ClipByValue", x, -0.5, 1.0)
case("Select", (True, False), x, y)
case("Select SelectV2", x > 0, words, words[::-1])
case("SelectV2", (True, False, True), x, 0.0)
for dtype in (i32, np.dtype(bool), np.dtype("float16"), np.dtype("complex64")):
    case("Cast", x, DstT=dtype)
case("Cast", z(3), DstT=f32)
case("Bitcast", x, type=np.dtype("uint8"))
case("Bitcast", ((1, 2), (3, 4)), type=i64)
case("Bucketize", (0.1, -1.0, 0.0, 5.0), boundaries=(0.0, 0.1, 1.0))
case("Complex", x, y)
case("Real Imag Angle ComplexAbs Conj Exp", z(3))
case("Cast", np.array([0, 1j, 1], np.complex64), DstT=np.dtype(bool))

# Shapes

case("Identity Snapshot DeepCopy StopGradient PreventGradient GuaranteeConst OnesLike", x)
case("Shape Size Rank ZerosLike", cube)
case("Shape Size Rank ZerosLike Identity", words)
case("Shape Size", cube, out_type=i64)
case("IdentityN ShapeN", [x, cube])
case("CheckNumerics CheckNumericsV2", x, message="")
case("EnsureShape", x, shape=(-1, 3))
case("BroadcastArgs", (2, 1, 3), (4, 1))
case("ConcatOffset", 1, [(2, 3), (2, 5), (2, 1)])
case("Fill", (2, 3), 1.5)
case("Fill", (2,), "a")
case("Empty", (2, 1), dtype=i32, init=True)
case("Range", 7, -3, -4)
case("Range", 0.5, 2.0, 0.4)
case("LinSpace", 1.0, 2.0, 5)
case("Reshape", cube, (4, -1))
case("Reshape", words, (-1,))
case("Reshape", f(0, 6), (0, -1, 2))
case("ExpandDims", x, -1)
case("Squeeze", f(1, 2, 1))
case("Squeeze", f(1, 2, 1), squeeze_dims=(-1,))
case("Squeeze", ("a",))
case("Transpose ConjugateTranspose", z(2, 3, 2), (2, 0, 1))
case("BroadcastTo", x, (2, 2, 3))
case("Tile", x, (2, 2))
case("Tile", words, (1, 2))
case("Concat", 0, [x, y])
case("ConcatV2", [x, f(2, 1)], -1)
case("ConcatV2", [words, words], 1)
case("Pack", [x, y], axis=-1)
case("Pack", ["a", "b"])
case("Unpack", cube, num=3, axis=1)
case("Unpack", ("a", "b"), num=2)
case("Split", -1, cube, num_split=2)
case("SplitV", cube, (1, -1, 0), 2, num_split=3)
case("Pad", x, ((1, 0), (0, 2)))
case("PadV2", x, ((1, 0), (0, 2)), 7.0)
case("PadV2", words, ((1, 0), (0, 2)), "-")
case("MirrorPad", x, ((1, 0), (2, 2)), mode="REFLECT")
case("MirrorPad", x, ((2, 0), (1, 3)), mode="SYMMETRIC")
case("ReverseV2", cube, (0, -1))
case("Reverse", x, (False, True))
case("Roll", cube, (1, -5, 1), (2, 1, 2))
case("SpaceToBatchND", f(2, 3, 4, 1), (2, 3), ((1, 0), (0, 2)))
case("BatchToSpaceND", f(6, 2, 2, 1), (2, 3), ((1, 0), (0, 2)))
case("SpaceToBatch BatchToSpace", f(4, 2, 2, 1), ((1, 1), (0, 0)), block_size=2)
case("DepthToSpace SpaceToDepth", f(1, 2, 4, 8), block_size=2)

# Indexing

case("Slice", cube, (0, 1, 1), (-1, 2, 0))
case("Slice", cube, (1, 1, 1), (1, -1, 2))
for bounds, masks in [
    (((0, 5), (9, -9), (1, -2)), {}),
    (((1, 1, 3), (0, 0, 0), (1, 1, -1)), {"begin_mask": 1, "end_mask": 6}),
    (((0, -1), (0, 0), (1, 1)), {"ellipsis_mask": 1, "shrink_axis_mask": 2}),
    (((0, 1, 0, 0), (0, 2, 0, 0), (1, 1, 1, 1)), {"new_axis_mask": 9, "ellipsis_mask": 4, "shrink_axis_mask": 3}),
]:
    case("StridedSlice", cube, *bounds, **masks)
case("StridedSlice", ("a", "b"), (1,), (2,), (1,), shrink_axis_mask=1)
case("TensorStridedSliceUpdate", cube, (0, 2), (0, 0), (1, -1), f(2, 3, 2), ellipsis_mask=1)
case("StridedSliceGrad", (2, 3, 4), (1, 0), (2, 3), (1, 2), f(2, 4), shrink_axis_mask=1)
case("Gather", x, ((1, 0), (1, 1)))
case("GatherV2", cube, (3, 0), -1)
case("GatherV2", words, 1, 1)
case("GatherV2", cube, ((2, 0), (1, 1)), 1, batch_dims=1)
case("GatherV2", f(2, 3, 4, 2), ((2, 0), (1, 3)), 2, batch_dims=-1)
case("GatherV2", cube, (2, 0), 2, batch_dims=1)
case("GatherNd", cube, ((1, 2), (0, 0)))
case("GatherNd", words, ((1, 0),))
case("ScatterNd", ((1,), (3,), (1,)), f(3, 2), (4, 2))
case("TensorScatterUpdate", cube, ((1, 2), (0, 0)), f(2, 4))
case("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", cube, ((1, 2), (1, 2)), f(2, 4))
case("OneHot", ((0, 2), (-1, 5)), 3, 2.0, -1.0)
case("OneHot", (0, 2), 3, 1, 0, axis=0)
case("ReverseSequence", cube, (2, 0, 4), seq_dim=2, batch_dim=1)
case("InvertPermutation", (2, 0, 1))
case("UnravelIndex", (5, 7), (3, 4))
case("DynamicPartition", cube, ((0, 2, 0), (2, 2, 0)), num_partitions=3)
case("DynamicStitch ParallelDynamicStitch", [(2, 0), 1], [x, y[0]])
case("Where", cube > 0)
case("Where", whole)
case("TopKV2", (whole, divisors), 3)
case("TopKV2", x, 2, index_type=i64)
case("InTopKV2", f(4, 3), (0, 1, 2, 7), 2)
case("NthElement", cube, 1)
case("NthElement", cube, 1, reverse=True)
case("LowerBound UpperBound", ((1, 3, 3), (0, 2, 4)), ((3, 0), (4, 5)))
case("Unique UniqueWithCounts", whole)
case("Unique", ("b", "a", "b"), out_idx=i64)
case("UniqueV2 UniqueWithCountsV2", ((3, 1, 3), (2, 2, 2)), (1,))
case("ListDiff", whole, (7, 1))

# Reductions

case("Sum Prod Mean Max Min EuclideanNorm", cube, (0, -1))
case("Sum Prod Mean Max Min", (whole, divisors), 0, keep_dims=True)
case("Sum Prod Max Min", f(2, 0), 1)
case("Sum Mean Max", x, np.zeros(0, np.int32))
case("All Any", cube > -1, (1,))
case("ArgMax ArgMin", cube, 1)
case("ArgMax ArgMin", whole, 0, output_type=i32)
case("Cumsum Cumprod", cube, -1)
case("Cumsum Cumprod", divisors, 0, exclusive=True, reverse=True)
case("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", f(4, 2), (0, 0, 2, 2))
case("SegmentMean", whole, (0, 1, 1, 1, 3, 3))
case("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", f(4, 2), (2, -1, 0, 2), 4)
case("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", f(4, 2), (3, 0, 1), (0, 0, 2))
for kind in ("Sum", "Mean", "SqrtN"):
    case(f"SparseSegment{kind}WithNumSegments", f(4, 2), (3, 0, 1), (0, 0, 2), 4)
case("Bincount DenseBincount", (1, 1, 3, 9), 4, none)
case("Bincount", (1, 1, 3, 9), 4, f(4))
case("DenseBincount", ((1, 1, 5), (0, 2, 2)), 3, x)
case("DenseBincount", ((1, 1, 5), (0, 2, 2)), 3, none, binary_output=True)
case("HistogramFixedWidth", cube, (-1.0, 1.5), 4)
case("ArgMax ArgMin", ((np.nan, 1, 3), (2, np.nan, 0), (np.nan,) * 3, (np.nan, -np.inf, np.nan)), 1)

# Layers

case("MatMul SparseMatMul", x, y, transpose_a=True)
case("MatMul", x, y, transpose_b=True)
case("BatchMatMul", z(2, 3, 2), z(2, 3, 1), adj_x=True)
case("BatchMatMulV2", cube, f(2, 4), adj_y=True)
case("BatchMatMulV3", np.int8([[100, 100]]), np.int8([[3], [4]]), Tout=i32)
case("Einsum", [cube, f(4, 2)], equation="...c,cd->d...")
case("BiasAdd BiasAddV1", cube, f(4))
case("BiasAdd", f(2, 3, 2, 2), f(3), data_format="NCHW")
pictures, statistics = f(2, 5, 6, 4), (f(4), f(4, seed=1), f(4, seed=2), abs(f(4, seed=3)))
case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", f(2, 2, 1, 4), *statistics, is_training=False, compared=3)
case("FusedBatchNormV3", f(2, 2, 1, 4), *statistics, exponential_avg_factor=0.25, compared=5)
case("FusedBatchNormV3", f(2, 4, 1, 2), *statistics[:2], none, none, data_format="NCHW", epsilon=0.1, compared=5)
case("LRN", f(1, 2, 1, 7))
case("LRN", f(1, 2, 1, 7), depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
case("SoftmaxCrossEntropyWithLogits", x, positive / positive.sum(1, keepdims=True))
case("SparseSoftmaxCrossEntropyWithLogits", x, (2, 0))
case("_FusedMatMul", x, f(3, 4), [f(4)], fused_ops=("BiasAdd", "LeakyRelu"), leakyrelu_alpha=0.1)

# Windows

one, two, volume = (1, 1, 1, 1), (1, 2, 2, 1), f(1, 3, 4, 5, 2)
explicit = {"padding": "EXPLICIT", "explicit_paddings": (0, 0, 1, 0, 1, 1, 0, 0)}
for window, places in [
    ({"strides": two, "padding": "SAME"}, (3, 3)),
    ({"strides": (1, 2, 3, 1), "padding": "VALID"}, (2, 2)),
    ({"strides": one, "padding": "VALID", "dilations": two}, (1, 4)),
    ({"strides": two, **explicit}, (2, 4)),
]:
    case("Conv2D", pictures, f(3, 2, 4, 2), **window)
    if "dilations" not in window:  # TensorFlow has no such kernel for a CPU
        case("Conv2DBackpropInput", (1, 5, 6, 1), f(3, 2, 1, 2), f(1, *places, 2), **window)
    if window["strides"] == two:
        case("DepthwiseConv2dNative", pictures, f(3, 2, 4, 2), **window)
        case("DepthwiseConv2dNativeBackpropInput", (1, 5, 6, 2), f(3, 2, 2, 2), f(1, *places, 4), **window)
        case("MaxPool", pictures, ksize=(1, 3, 2, 1), **window)
case("Conv2D", pictures, f(2, 2, 2, 4), strides=two, padding="VALID")
case("Conv2D", pictures[:1], f(2, 2, 4, 1), strides=one, padding="SAME", dilations=(1, 3, 2, 1))
case("Conv2DBackpropInput", (5, 6), f(1, 1, 1, 2), f(1, 2, 2, 2), strides=(1, 3, 3, 1), padding="SAME")
case("Conv", f(2, 1, 4, 4, 2), f(2, 2, 2, 3), strides=two, padding="SAME", batch_dims=2)
case("Conv3D", volume, f(2, 2, 3, 2, 2), strides=(1, 1, 2, 2, 1), padding="SAME")
case(
    "Conv3DBackpropInputV2",
    (1, 3, 4, 5, 1),
    f(2, 2, 3, 1, 2),
    f(1, 3, 2, 3, 2),
    strides=(1, 1, 2, 2, 1),
    padding="SAME",
)
for extra, names in [([f(2)], ("BiasAdd", "Relu6")), ([x[:2] for x in statistics], ("FusedBatchNorm", "Elu"))]:
    fusing = {"num_args": len(extra), "fused_ops": names}
    case("_FusedConv2D", pictures, f(3, 2, 4, 2), extra, [], strides=two, padding="SAME", **fusing)
for border in ("SAME", "VALID"):
    case("MaxPool AvgPool MaxPoolWithArgmax", pictures, ksize=(1, 3, 3, 1), strides=two, padding=border)
    case("MaxPool3D AvgPool3D", volume, ksize=(1, 2, 3, 2, 1), strides=(1, 2, 2, 2, 1), padding=border)
    case("Dilation2D", pictures, f(2, 2, 4), strides=two, rates=(1, 2, 1, 1), padding=border)
    levels = [(60 * part).astype(np.int8) for part in (pictures, f(2, 2, 4))]
    case("Dilation2D", *levels, strides=two, rates=(1, 2, 1, 1), padding=border)
    case("ExtractImagePatches", f(1, 5, 4, 2), ksizes=(1, 2, 3, 1), strides=two, rates=(1, 2, 1, 1), padding=border)
case("ExtractVolumePatches", volume, ksizes=(1, 2, 1, 2, 1), strides=(1, 2, 3, 2, 1), padding="SAME")
case("MaxPoolV2", pictures, two, two, padding="SAME")
case("MaxPoolWithArgmax", pictures, ksize=two, strides=two, padding="VALID", include_batch_in_index=True)

# Images

picture, colours = f(1, 4, 7, 1), abs(f(1, 2, 4, 3)) / 2
for centres in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    case("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", picture, (7, 3), **centres)
case("ResizeBilinear ResizeNearestNeighbor", (abs(picture) * 100).astype(np.uint8), (3, 2))
case("ResizeArea", picture, (6, 3))
case("ResizeArea", picture, (6, 3), align_corners=True)
for kernel in ("box", "gaussian", "keyscubic", "lanczos1", "lanczos3", "lanczos5", "mitchellcubic", "triangle"):
    case("ScaleAndTranslate", picture, (6, 3), (1.5, 3 / 7), (0.0, 0.0), kernel_type=kernel)
case("ScaleAndTranslate", picture, (4, 3), (1.2, 0.5), (1.0, -0.3), antialias=False)
for method in ("bilinear", "nearest"):
    crops = ((0.1, 0.2, 0.8, 0.85), (0.9, -0.2, 0.3, 1.1))
    case("CropAndResize", pictures[..., :1], crops, (1, 0), (2, 3), method=method, extrapolation_value=3.0)
warp = ((0.9, 0.2, -1.3, -0.1, 1.1, 0.8, 0.01, 0.0),)
for mode in ("CONSTANT", "REFLECT", "NEAREST", "WRAP"):
    for method in ("BILINEAR", "NEAREST"):
        case("ImageProjectiveTransformV3", picture, warp, (5, 4), 2.0, interpolation=method, fill_mode=mode)
case("ImageProjectiveTransformV2", picture, warp, (5, 4), interpolation="NEAREST")
case("RGBToHSV HSVToRGB", colours)
case("AdjustHue AdjustSaturation AdjustContrastv2", colours, 0.7)
corners = abs(f(8, 2)) / 4
boxes, scores = np.concatenate([corners, corners + 0.6], axis=1), abs(f(8))
case("NonMaxSuppression", boxes, scores, 5)
case("NonMaxSuppressionV2", boxes, scores, 20, 0.4)
case("NonMaxSuppressionV2", f(0, 4), none, 20, 0.4)
case("NonMaxSuppressionV3 NonMaxSuppressionV4", boxes, scores, 5, 0.4, 0.5)
case("NonMaxSuppressionV4", boxes, scores, 10, 0.4, 0.5, pad_to_max_output_size=True)
case("NonMaxSuppressionV5", boxes, scores, 6, 1.0, 0.3, 0.5)
case("NonMaxSuppressionV5", boxes, scores, 10, 0.4, 0.3, 0.0, pad_to_max_output_size=True)
case("CombinedNonMaxSuppression", boxes.reshape(2, 4, 1, 4), abs(f(2, 4, 3)), 2, 7, 0.4, 0.5)
case(
    "CombinedNonMaxSuppression",
    boxes.reshape(1, 4, 2, 4),
    abs(f(1, 4, 2)),
    2,
    7,
    0.4,
    0.5,
    pad_per_class=True,
    clip_boxes=False,
)
for centres in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    for old, new in [(140, 30), (2, 82), (26, 22), (14, 23), (3, 9), (3, 12), (4, 1)]:  # float32 decides at borders
        case("ResizeNearestNeighbor", np.arange(old, dtype=np.uint8).reshape(1, 1, old, 1), (1, new), **centres)
case("AdjustHue", colours - 0.8, 0.2)
# The second box covers exactly half of the first, the third is the first again, and the last lies apart.
tied, ranks = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 2], [5, 5, 6, 6]]), np.float32([4, 3, 2, 1])
for overlap in (0.0, 0.5, 1.0):
    case("NonMaxSuppressionV3", tied, ranks, 4, overlap, 0.0)
    case("NonMaxSuppressionV4", tied, ranks, 5, overlap, 0.0, pad_to_max_output_size=True)
    case("CombinedNonMaxSuppression", tied[None, :, None], ranks[None, :, None], 4, 4, overlap, 0.0, clip_boxes=False)
for pads in (False, True):
    case("NonMaxSuppressionV5", tied, ranks, 5, 0.1, 0.0, 0.5, pad_to_max_output_size=pads)
case("NonMaxSuppressionV5", f(0, 4), none, 5, 0.1, 0.0, 0.5)

# Matrices

square = f(2, 3, 3)
definite = square @ square.mT + np.eye(3, dtype=np.float32)
case("MatrixBandPart", cube, 1, -1)
case("MatrixBandPart", cube, 0, 1)
case("Diag MatrixDiag MatrixDiagPart", x)
case("DiagPart", f(2, 3, 2, 3))
case("MatrixSetDiag", cube, x)
case("MatrixDiagV2 MatrixDiagV3", cube, (-1, 1), -1, -1, 9.0)
case("MatrixDiagV3", x, 1, 3, -1, 9.0)
case("MatrixDiagPartV2 MatrixDiagPartV3", cube, (-2, 2), 9.0)
case("MatrixDiagPartV3", cube, (-1, 2), 9.0, align="LEFT_RIGHT")
case("MatrixSetDiagV2 MatrixSetDiagV3", cube, f(2, 4, 3), (-1, 2))
case("Cross", x, y)
case("Cholesky", np.tril(definite))
case("MatrixDeterminant LogMatrixDeterminant MatrixInverse", definite + np.triu(square))
case("MatrixInverse", definite + np.triu(square), adjoint=True)
case("MatrixSolve MatrixTriangularSolve", definite + np.triu(square), cube, adjoint=True)
case("MatrixTriangularSolve", definite, cube, lower=False)
case("MatrixSolveLs", x, f(2, 2), np.float64(0.5))
case("MatrixSolveLs", x.T, f(3, 2), np.float64(0.5))
case("MatrixSolveLs", x.T, f(3, 2), np.float64(0), fast=False)
case("Qr", x.T)
case("Svd", cube, compared=1)
case("Svd", cube, compute_uv=False, compared=1)
case("SelfAdjointEigV2", np.tril(definite), compared=1)
case("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", z(2, 3, 4))
for rank, suffix in enumerate(["", "2D", "3D"], 1):
    case(f"RFFT{suffix}", cube, (2, 2, 4)[-rank:])
    case(f"IRFFT{suffix}", np.fft.rfftn(cube, axes=range(-rank, 0)), (2, 3, 4)[-rank:])

# Quantization

case("FakeQuantWithMinMaxArgs", cube * 4)
case("FakeQuantWithMinMaxVars", cube, -0.7, 1.3, num_bits=4, narrow_range=True)
case("FakeQuantWithMinMaxVars", x, 0.0, 0.0)
case("FakeQuantWithMinMaxVarsPerChannel", x, (-1.0, 0.2, -2.0), (1.1, 1.0, -0.5))
case("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", cube, 0.0, 0.0, num_bits=4)
case("QuantizeAndDequantizeV2", cube, 0.0, 1.5, signed_input=False, range_given=True, round_mode="HALF_UP")
case("QuantizeAndDequantizeV2", x, (-1.0, -0.5), (1.0, 2.0), narrow_range=True, axis=0)
for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
    case("Dequantize", np.uint8([0, 7, 255]), -0.7, 1.3, mode=mode)
    case("Dequantize", np.int8([-127, 7, 100]), -1.7, 1.3, mode=mode, narrow_range=True)
case("Dequantize", np.int8([[-127, 7], [100, 0]]), (-1.7, 0.0), (1.3, 2.0), mode="SCALED", axis=0)
case("QuantizeAndDequantizeV4", f(0, 3), 0.0, 0.0)

# Speech, and numbers from seeds

state, cell_weights = (x, y), (f(5, 12), f(3), f(3, seed=1), f(3, seed=2), f(12))
case("LSTMBlockCell", f(2, 2), *state, *cell_weights, cell_clip=0.5, use_peephole=True)
case("BlockLSTM BlockLSTMV2", np.int64(4), f(4, 2, 2), *state, *cell_weights)
case("GRUBlockCell", f(2, 2), x, f(5, 6), f(5, 3), f(6), f(3))
case("AudioSpectrogram", f(20, 2), window_size=7, stride=5)
case("AudioSpectrogram", f(20, 1), window_size=8, stride=5, magnitude_squared=True)
case("Mfcc", abs(f(1, 2, 129)), 16000)
case("CTCGreedyDecoder", f(9, 2, 3), (9, 6))
case("CTCGreedyDecoder", f(9, 2, 3), (9, 6), merge_repeated=True, blank_index=0)
case("StatelessRandomUniform StatelessRandomNormal", (3, 3), (7, -2))
case("StatelessRandomGetKeyCounter", long(7, 2**40))
case("StatelessRandomUniformV2 StatelessRandomNormalV2", (9,), np.uint64([2**63 + 5]), np.uint64([2**64 - 1, 3]), 3)

# Sparse and ragged

places, dense_shape, tokens = long((0, 1), (2, 0), (2, 2)), long(4, 3), ("a", "b", "c")
case("SparseToDense", places, dense_shape, f(3), 9.0)
case("SparseToDense", places, dense_shape, tokens, "-")
case("SparseToDense", (1, 3), (5,), 1, 0)
case("SparseReshape", places, dense_shape, long(-1, 2))
case("SparseFillEmptyRows", places, f(3), dense_shape, 9.0)
case("SparseFillEmptyRows", places, tokens, dense_shape, "-")
case("SparseReorder", places[::-1], tokens, dense_shape)
case("SparseConcat", [places, places[:1]], [f(3), f(1)], [dense_shape, long(4, 2)], concat_dim=1)
case("SparseSlice", places, f(3), dense_shape, long(1, 1), long(9, 2))
for dense in (f(4, 3), f(4, 1), f(3), 2.0):
    case("SparseDenseCwiseMul SparseDenseCwiseDiv", places, f(3), dense_shape, dense)
case("SparseDenseCwiseDiv", places, (7, -7, 1), dense_shape, (2,))
case("SparseReduceSum SparseReduceMax", places, -abs(f(3)), dense_shape, -1)
case("SparseReduceSum SparseReduceMax", places, (1, -2, 3), dense_shape, 0, keep_dims=True)
case("SparseReduceSum SparseReduceMax", places, f(3), dense_shape, (0, 1))
case("SparseTensorDenseAdd", places, f(3), dense_shape, f(4, 3))
case("SparseTensorDenseMatMul", places, f(3), dense_shape, f(3, 2))
case("SparseTensorDenseMatMul", places, f(3), dense_shape, f(2, 4), adjoint_a=True, adjoint_b=True)
splits = long(0, 2, 2, 3)
case("RaggedRange", (0, 5), (3, 9), 2, Tsplits=i32)
case("RaggedGather", [splits], tokens, (2, 0), OUTPUT_RAGGED_RANK=1)
case("RaggedGather", [splits], f(3), ((2, 0), (1, 1)), OUTPUT_RAGGED_RANK=2)
case("RaggedTensorToSparse", [long(0, 1, 3), splits], f(3, 2))
case("RaggedTensorToTensor", np.int64(-1), tokens, "-", [splits], row_partition_types=("ROW_SPLITS",))
by_row = ("FIRST_DIM_SIZE", "VALUE_ROWIDS")
case("RaggedTensorToTensor", long(-1, 3, 2), f(3, 2), 9.0, [np.int64(4), long(0, 0, 2)], row_partition_types=by_row)

# Strings

lines = (" Héllo,  wÖrld! ", "", "a,b,,c\n", "x_1 [2]")
case("StringSplit", lines, " ,")
case("StringSplit", lines, ",", skip_empty=False)
case("StringSplit", lines, "")
case("Substr", ("é", "é"), (0, 1), (1, 1))
case("StringSplitV2", lines, "")
case("StringSplitV2", lines, ",")
case("StringSplitV2", lines, ",", maxsplit=1)
grams = {"separator": "|", "ngram_widths": (1, 3), "left_pad": "<", "right_pad": ">"}
case("StringNGrams", tokens, splits, **grams, pad_width=-1, preserve_short_sequences=False)
case("StringJoin", [words, "x", words], separator="-")
case("ReduceJoin", words, (0, 1), separator="-")
case("ReduceJoin", words, -1, keep_dims=True)
case("UnsortedSegmentJoin", words, (2, 2), 3, separator="-")
case("Substr", ("hello", "wörld"), 1, 3)
case("Substr", ("hello", "wörld"), (-2, 1), (5, 2), unit="UTF8_CHAR")
case("StringLower StringUpper StringStrip StringLength", lines)
case("StringLower StringUpper", lines, encoding="utf-8")
case("StringLength", lines, unit="UTF8_CHAR")
case("StringToHashBucketFast", lines, num_buckets=1000)
for pattern in (
    r"[[:punct:]]",
    r"\w+",
    r"[^\W\d]",
    r"\p{Lu}|\s$",
    r"l*",
    r"(?i)é|\Q[2]\E",
    r"""[!"#\[\\\]^_`{|}~\',]""",
):
    case("StaticRegexReplace", lines, pattern=pattern, rewrite=r"<\0>")
case("RegexReplace", lines, r"(\w),(\w)?", r"\2\\\1", replace_global=False)
case("StaticRegexFullMatch", lines, pattern=r".*\d\]|")
case("RegexFullMatch", lines, "a.*")
case("StringToNumber", ("1.5", " -2e3 ", "inf"))
case("StringToNumber", ("15", "-2"), out_type=i64)
case("AsString", whole, width=3, fill="0")
case("AsString", x, precision=2, scientific=True)
case("AsString", x)
case("AsString", (True, False))
case("AsString", (np.inf, -1.5), width=6, precision=1, fill="0")
case("AsString", ("é", "ab"), width=3)
for most in (0, 1, 2):
    for separator in ("", " "):
        case("StringSplitV2", (" a  b c ", "a ", "a b", " ", ""), separator, maxsplit=most)
case("UnicodeDecode UnicodeDecodeWithOffsets", lines, input_encoding="UTF-8")
case("UnicodeEncode", (72, 0xD800, 233), splits, output_encoding="UTF-8")

# A pixel that is not finite reaches only the results that it has a share in.
spoiled = np.float32([[1, 2, np.nan, 4, 5, 6, np.inf, 8, 9, -np.inf, 11, 12], range(12)]).reshape(1, 2, 12, 1)
case("ResizeArea", spoiled, (2, 8))

# Samples on an image's edge or half way between pixels, where rounding decides
line = np.arange(1, 32, dtype=np.float32).reshape(1, 1, 31, 1)
tenths = tuple((0.0, left / 10, 1.0, right / 10) for left, right in ((0, 10), (1, 10), (10, 0), (7, 0), (3, 8)))
for width in (1, 13, 30):
    for method in ("bilinear", "nearest"):
        case("CropAndResize", line, tenths, (0,) * 5, (1, width), method=method, extrapolation_value=-1.0)
for mode in ("CONSTANT", "REFLECT", "NEAREST", "WRAP"):
    for step, shift in ((0.7, -4.0), (1.0, -2.5), (-0.9, 35.0)):
        slide = ((step, 0.0, shift, 0.0, 1.0, 0.0, 0.0, 0.0),)
        case("ImageProjectiveTransformV3", line, slide, (1, 46), -1.0, interpolation="NEAREST", fill_mode=mode)

# Negative scores rise as they decay.
strips = tuple((0.0, left, 1.0, left + 1) for left in (0.0, 0.1, 5.0, 0.2, 5.3, 9.0))
for floor in (-np.inf, -1.25):
    logits = (-1.2, 2.0, -0.5, -3.0, -0.9, 0.0)
    case("NonMaxSuppressionV5", strips, logits, 7, 0.5, floor, 0.1, pad_to_max_output_size=floor > -2)

# Calls that TensorFlow rejects. The script that records the results makes sure of that.

REJECTED: dict[str, Case] = {}


def rejected(ops, *inputs, **attributes):
    case(ops, *inputs, into=REJECTED, **attributes)


for bad in (np.nan, np.inf, -np.inf):
    rejected("CheckNumerics CheckNumericsV2", (1.0, bad), message="")
rejected("EnsureShape", x, shape=(-1, 2))
rejected("Div FloorDiv FloorMod Mod", whole, 0)
rejected("Pow", whole, -1)
rejected("AddN", [x, f(1, 3)])
rejected("BiasAdd", x, f(1))
rejected("BiasAdd", f(2, 1), f(3))
rejected("MatMul", cube, f(4, 2))
rejected("Select", (True,), x, y)
rejected("Select", x > 0, x, f(1, 3))
rejected("Range", 0, 3, -1)
rejected("Range", 3.0, 0.0, 1.0)
rejected("Pad", x, ((0, 0), (-1, 0)))
rejected("MirrorPad", x, ((2, 0), (0, 0)), mode="REFLECT")
rejected("MirrorPad", x, ((0, 3), (0, 0)), mode="SYMMETRIC")
rejected("Tile", x, (-1, 1))
rejected("GatherV2", x, (0, -1), 1)
rejected("GatherV2", x, (0, -1), 1, batch_dims=1)
rejected("GatherV2", words, (-1,), 0)
rejected("Gather", x, (-2,))
rejected("GatherNd", x, ((0, -1),))
rejected("ScatterNd", ((-1,),), f(1), (3,))
rejected("ScatterNd", ((0,), (1,)), f(1), (3,))
scatters = " ".join(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max"))
rejected(scatters, x, ((-1,),), f(1, 3))
rejected(scatters, x, ((1,),), f(1, 1))
rejected("InvertPermutation", (0, -1))
rejected("InvertPermutation", (0, 0))
rejected("ReverseSequence", x, (1, -1), seq_dim=1)
rejected("ReverseSequence", x, (1, 4), seq_dim=1)
rejected("DynamicStitch", [(1, -1)], [f(2)])
rejected("NthElement", x, -1)
rejected("NthElement", x, 3)
rejected("TopKV2", x, 4)
rejected("UnravelIndex", (-1,), (2, 3))
rejected("SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax", x, (-1, 0))
rejected("SegmentSum SegmentMax", f(3), (0, 2, 1))
rejected("UnsortedSegmentSum", x, (0, 2), 2)
rejected("SparseSegmentSum SparseSegmentMean", x, (0, -1), (0, 0))
rejected("SparseSegmentSum", x, (0, 1), (1, 0))
rejected("SparseSegmentSumWithNumSegments", x, (0, 1), (-1, 0), 2)
rejected("Bincount DenseBincount", (1, -1), 3, none)
rejected("HistogramFixedWidth", x, (1.0, 1.0), 3)
rejected("SparseSoftmaxCrossEntropyWithLogits", x, (0, -1))
rejected("SparseToDense", ((1,), (0,)), (3,), f(2), 0.0)
rejected("SparseToDense", ((1,), (1,)), (3,), f(2), 0.0)
rejected("SparseTensorDenseAdd", long(0, -1)[None], f(1), long(2, 3), x)
rejected("SparseDenseCwiseMul", long(0, -1)[None], f(1), long(2, 3), x)
rejected("SparseDenseCwiseMul", long(0, 3)[None], f(1), long(2, 3), x)
rejected("SparseTensorDenseMatMul", long(0, -1)[None], f(1), long(2, 2), x)
rejected("SparseTensorDenseMatMul", long(-1, 0)[None], f(1), long(2, 2), x)
rejected("MatrixBandPart", x, 3, 0)
rejected("FakeQuantWithMinMaxArgs", x, min=1.0, max=0.0)
rejected("QuantizeAndDequantizeV2", x, 1.0, 0.0, range_given=True)
rejected("Bucketize", x, boundaries=(1.0, 0.0))
rejected("RandomUniformInt", (2,), 3, 3)
rejected("CropAndResize", f(1, 2, 2, 1), f(1, 4), (-1,), (1, 1))
rejected("CropAndResize", f(1, 2, 2, 1), ((0.0, 0.0, 1.0, np.nan),), (0,), (1, 1))
rejected("ImageProjectiveTransformV2", f(1, 2, 2, 1), f(2, 8), (2, 2), interpolation="NEAREST")
rejected("ImageProjectiveTransformV2", f(1, 2, 2, 1), f(1, 8), (0, 2), interpolation="NEAREST")
rejected("NonMaxSuppressionV3", f(2, 4), f(2), 1, 1.5, 0.0)
rejected("ScaleAndTranslate", f(1, 2, 2, 1), (2, 2), (-1.0, 1.0), (0.0, 0.0))
rejected("CTCGreedyDecoder", cube, (1, 1, 3))
rejected("UnsortedSegmentJoin", words, (0, -1), 2)
rejected("Substr", "ab", 3, 1)
rejected("RaggedRange", (0,), (3,), 0)
rejected("RaggedGather", [splits], f(3), (-1,), OUTPUT_RAGGED_RANK=1)
