"""One or more nodes of each op, with LiteRT's own names for the options."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.interop.formats.tflite.building import Stored, Type, const, ints, one_op, variable

RNG = np.random.default_rng(0)
CASES = {}  # by name: a function that gives the graph, and the settings of the comparison
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
I8, U8, I16, I32, I64 = np.int8, np.uint8, np.int16, np.int32, np.int64


def case(ops, *operands, levels=0, tolerance=1e-5, calls=1, kernels="optimized", **settings):
    for op in ops.split():
        name = f"{op}-{sum(name.partition('-')[0] == op for name in CASES)}"
        comparison = {"levels": levels, "tolerance": tolerance, "calls": calls, "kernels": kernels}
        CASES[name] = (lambda op=op: one_op(op, *operands, **settings)), comparison


def f(*shape):
    return RNG.normal(0, 2, shape).astype(np.float32)


def positive(*shape):
    return np.abs(f(*shape)) + np.float32(0.1)


def w(*shape):
    return const(f(*shape) / 5)


def n(*shape, low=-9, high=10, dtype=I32):
    return RNG.integers(low, high, shape).astype(dtype)


def flags(*shape):
    return np.asarray(f(*shape) > 0)


def longs(*values):
    return const(values, I64)


def scalar(value, dtype=I32):
    return const(value, dtype)


def act(code):
    return {"fusedActivationFunction": code}


def options(**entries):
    return bytes(flexbuffers.Dumps(entries))


# Elementwise

case("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", f(3, 7))
case("SIGN SIN SQUARE TANH ZEROS_LIKE L2_NORMALIZATION", f(3, 7))
case("L2_NORMALIZATION", np.float32([[0, 0], [1e-7, 0]]), **act(0))
case("ROUND", np.float32([-2.5, -0.5, 0.5, 1.5, 2.5, 2.6]))
case("LOG RSQRT SQRT", positive(3, 7))
case("GELU", f(3, 7), approximate=False)
case("GELU", f(3, 7), approximate=True)
case("LEAKY_RELU", f(3, 7), alpha=1.3)
case("SOFTMAX", f(2, 3, 7), beta=0.6)
case("PRELU", f(2, 3, 3, 4), w(1, 1, 4))
case("ADD SUB MUL DIV", f(3, 1, 4), f(5, 4), **act(RELU6))
case("ADD SUB MUL DIV", n(3, 4), n(4, low=1), out=I32, **act(RELU_N1_TO_1))
case("DIV", n(3, 4), n(4, low=1), out=I32, **act(0))
case("MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD", f(3, 1, 4), f(5, 4))
case("FLOOR_DIV FLOOR_MOD", n(3, 4), np.int32([-3, -2, 2, 5]), out=I32)
case("ATAN2 STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", f(3, 4), f(3, 4))
case("POW", positive(3, 4), f(4))
case("POW", n(3, 4), n(4, low=0, high=4), out=I32)
case("ADD_N", f(3, 4), f(3, 4), f(3, 4))
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", n(5, 6, low=0, high=3), n(6, low=0, high=3), out=bool)
case("EQUAL NOT_EQUAL", np.array(["a", "b"]), const(["a"]), out=bool)
case("LOGICAL_AND LOGICAL_OR", flags(3, 4), flags(4), out=bool)
case("LOGICAL_NOT", flags(3, 4), out=bool)
case("BITWISE_XOR STABLEHLO_AND RIGHT_SHIFT STABLEHLO_SHIFT_LEFT", n(3, 4) * 99, n(3, 4, low=0), out=I32)
case("SELECT", flags(3), f(3, 3), f(3, 3))
case("SELECT_V2", flags(3), f(3, 3), f(3, 1))
case("CAST", f(3, 4), out=I32)
case("CAST", n(3, 4), out=bool)
case("CAST", n(3, 4) * 99, out=U8)
case("BITCAST", f(3, 4), out=U8)
case("BITCAST", n(3, 2, dtype=I16), out=I32)
case("REAL IMAG COMPLEX_ABS", (f(3, 4) + 1j * f(3, 4)).astype(np.complex64))
case("RFFT2D", f(2, 5, 7), ints(4, 8), out=np.complex64)
case("BUCKETIZE", np.float32([-1, 0, 0.5, 1, 9]), out=I32, boundaries=[0.0, 1.0, 2.0])
case("FAKE_QUANT", f(4, 7), min=-1.3, max=2.1, numBits=5)
case("DEQUANTIZE", const(f(3, 4), np.float16))

# Reductions and searches

case("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", f(2, 3, 4), ints(0, -1), keepDims=True)
case("MEAN SUM", n(2, 3, 4), ints(1, 1, -2), out=I32, keepDims=False)
case("REDUCE_ALL REDUCE_ANY", flags(9, 2), scalar(1), out=bool, keepDims=False)
case("ARG_MAX ARG_MIN", n(4, 9, high=-6), ints(1), out=I64, outputType=4)
case("CUMSUM", f(3, 4), scalar(1), exclusive=True, reverse=True)
case("TOPK_V2", n(3, 9, high=-5), scalar(4), out=[I32, I32])
case("UNIQUE", n(12, low=0, high=5), out=[I32, I32], idxOutType=2)
case("WHERE", flags(3, 4), out=I64)
case("SEGMENT_SUM", f(5, 2), np.int32([0, 0, 1, 2, 2]))
SEGMENTS = "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"
case(SEGMENTS, f(5, 2), np.int32([2, 0, -1, 2, 1]), scalar(3))
case(SEGMENTS, n(3, 2), np.int32([2, 0, 2]), scalar(4), out=I32)

# Shapes

case("SHAPE", f(2, 3), out=I64, outType=4)
case("RANK", f(2, 3), out=I32)
case("RESHAPE", f(2, 6), ints(-1, 4))
case("RESHAPE", f(2, 6), np.int32([3, 4]))
case("RESHAPE", f(2, 6), newShape=[4, 3])
case("RESHAPE", f(1, 1), newShape=[0])
case("SQUEEZE", f(1, 3, 1), squeezeDims=[-1])
case("SQUEEZE", f(1, 3, 1), squeezeDims=[])
case("EXPAND_DIMS", f(2, 3), scalar(-1))
case("TRANSPOSE", f(2, 3, 4), ints(2, 0, 1))
case("TRANSPOSE", f(2, 3, 4), ints(-1, 0, 1))
case("CONCATENATION", f(2, 3), f(2, 1), axis=-1)
case("PACK", f(2, 3), f(2, 3), valuesCount=2, axis=-1)
case("UNPACK", f(3, 2), out=[np.float32] * 2, num=2, axis=1)
case("SPLIT", scalar(-1), f(2, 6), out=[np.float32] * 3, numSplits=3)
case("SPLIT_V", f(2, 6), ints(1, -1, 2), scalar(1), out=[np.float32] * 3, numSplits=3)
case("SLICE", f(4, 5), ints(1, 2), ints(-1, 2))
case("SLICE", f(4, 5), np.int32([1, 2]), ints(3, 2))
case("STRIDED_SLICE", f(4, 5, 3), ints(1, -1, 0), ints(2, 0, 9), ints(1, -2, 2), shrinkAxisMask=1, endMask=2)
case("STRIDED_SLICE", f(4, 5, 3), ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), ellipsisMask=2, newAxisMask=1)
case("STRIDED_SLICE", f(4, 5), ints(1, -4), ints(2, 2), ints(1, 1), offset=True)
case("DYNAMIC_UPDATE_SLICE", f(4, 5), f(2, 2), np.int32([-1, 9]))
case("GATHER", f(3, 4, 2), n(2, 2, low=0, high=4), axis=1)
case("GATHER", f(3, 4, 2), n(3, 5, low=0, high=4), axis=1, batchDims=1)
case("GATHER", const(["a", "bb", ""]), np.int32([2, 1]), out=str, axis=0)
case("GATHER_ND", f(3, 4, 2), n(5, 2, low=0, high=3))
case("SCATTER_ND", np.int32([[1], [3], [1]]), f(3, 2), ints(4, 2))
case("SPARSE_TO_DENSE", np.int32([[0, 1], [2, 0]]), ints(3, 2), f(2), scalar(7, np.float32), validateIndices=False)
case("SPARSE_TO_DENSE", np.int32([0, 2]), ints(4), f(), scalar(7, np.float32), validateIndices=False)
case("ONE_HOT", n(2, 3, low=-1, high=5), scalar(4), scalar(2, np.float32), scalar(-1, np.float32), axis=1)
case("PAD", f(2, 3), ints([1, 0], [2, 1]))
case("PADV2", f(2, 3), ints([1, 0], [2, 1]), const([5], np.float32))
case("MIRROR_PAD", f(3, 4), ints([1, 2], [2, 1]), mode=0)
case("MIRROR_PAD", f(3, 4), ints([1, 2], [2, 1]), mode=1)
case("TILE", f(2, 3), ints(2, 3))
case("REVERSE_V2", f(2, 3, 4), ints(1, 2))
case("REVERSE_SEQUENCE", f(4, 3), np.int32([2, 4, 1]), seqDim=0, batchDim=1)
case("BROADCAST_TO", f(3, 1), ints(2, 3, 4), version=2)
case("BROADCAST_ARGS", np.int32([3, 1]), np.int32([2, 1, 4]), out=I32)
case("FILL", ints(2, 3), f())
case("RANGE", scalar(9), scalar(-2), np.int32(-3), out=I32)
case("RANGE", *(scalar(x, np.float32) for x in (0.5, 2, 0.4)))
case("MATRIX_DIAG", f(2, 3))
case("MATRIX_SET_DIAG", f(2, 3, 4), f(2, 3))
case("SPACE_TO_DEPTH DEPTH_TO_SPACE", f(2, 4, 6, 8), blockSize=2)
case("SPACE_TO_BATCH_ND", f(2, 3, 5, 2), ints(2, 3), ints([1, 0], [0, 1]))
case("BATCH_TO_SPACE_ND", f(6, 2, 2, 2), ints(2, 3), ints([1, 0], [0, 1]))
case("DILATE", f(2, 3), ints(2, 3), scalar(5, np.float32))
PADDING = {"edgePaddingLow": [1, -1], "edgePaddingHigh": [-2, 2], "interiorPadding": [2, 1]}
case("STABLEHLO_PAD", f(3, 4), const([5], np.float32), **PADDING)
SLICES = {"offsetDims": [1, 2], "collapsedSliceDims": [0], "startIndexMap": [1, 0], "indexVectorDim": 1}
case(
    "STABLEHLO_GATHER",
    f(3, 4, 2),
    np.int64([[0, 0], [1, 2], [9, 1]]),
    out=Type(shape=(3, 2, 2)),
    sliceSizes=[1, 2, 2],
    **SLICES,
)
for algorithm, words, type in [(0, 2, np.uint32), (1, 3, np.uint64), (2, 2, I32), (2, 2, I64)]:
    state = np.uint64([0x123456789ABCDEF0, 2**64 - 2, 7][:words])
    out = [Type(np.uint64, shape=(words,)), Type(type, shape=(3, 3))]
    case("STABLEHLO_RNG_BIT_GENERATOR", state, out=out, algorithm=algorithm)
case("REDUCE_WINDOW", f(5, 7), scalar(0, np.float32), longs(2, 3), longs(1, 2), longs(2, 1), reduceFunction=1)
case("REDUCE_WINDOW", f(5, 7), scalar(-9, np.float32), longs(2, 3), longs(2, 2), longs(1, 1), reduceFunction=4)

# Layers

STRIDES, DILATIONS = {"strideH": 2, "strideW": 3}, {"dilationHFactor": 2, "dilationWFactor": 1}
ONES = {"strideH": 1, "strideW": 1}
case("FULLY_CONNECTED", f(2, 3, 4), w(5, 6), w(5), **act(RELU))
case("FULLY_CONNECTED", f(2, 3, 4), w(5, 4), None, keepNumDims=True)
case("BATCH_MATMUL", f(2, 1, 4, 3), f(3, 5, 4), adjX=True, adjY=True)
case("CONV_2D", f(2, 8, 7, 3), w(4, 3, 2, 3), w(4), padding=SAME, **STRIDES, **act(RELU6))
case("CONV_2D", f(1, 8, 7, 4), w(6, 3, 2, 2), w(6), padding=VALID, **ONES, **DILATIONS)
case("DEPTHWISE_CONV_2D", f(2, 8, 7, 3), w(1, 3, 2, 6), w(6), padding=SAME, depthMultiplier=2, **STRIDES, **DILATIONS)
case("TRANSPOSE_CONV", ints(2, 7, 9, 4), w(4, 3, 4, 3), f(2, 4, 3, 3), w(4), padding=SAME, **STRIDES, **act(RELU))
case("TRANSPOSE_CONV", ints(1, 9, 10, 4), w(4, 3, 4, 3), f(1, 4, 3, 3), padding=VALID, **STRIDES)
case("CONV_3D", f(1, 4, 8, 7, 2), w(2, 3, 2, 2, 3), w(3), padding=SAME, strideD=1, **STRIDES, **DILATIONS)
case("CONV_3D_TRANSPOSE", ints(1, 3, 6, 6, 3), w(2, 3, 2, 3, 2), f(1, 3, 3, 2, 2), w(3), strideD=1, **STRIDES)
POOL = {"filterHeight": 3, "filterWidth": 2, **STRIDES}
case("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", f(2, 8, 7, 3), padding=SAME, **POOL, **act(RELU6))
case("LOCAL_RESPONSE_NORMALIZATION", f(1, 2, 2, 7), radius=2, bias=1.5, alpha=0.3, beta=0.7)
for corners, centers in [(False, False), (True, False), (False, True)]:
    sampling = {"alignCorners": corners, "halfPixelCenters": centers}
    case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", f(2, 4, 7, 3), ints(9, 5), **sampling)

# Lookups

case("EMBEDDING_LOOKUP", np.int32([2, 0, 2]), w(4, 2, 3))
for combiner in range(3):
    bags = np.int32([1, 3, 0]), np.int32([[0, 0], [2, 0], [2, 1]]), ints(3, 2), positive(3)
    case("EMBEDDING_LOOKUP_SPARSE", *bags, w(4, 3), combiner=combiner)
case("HASHTABLE_LOOKUP", np.int32([5, -4, 7, 99]), ints(-4, 0, 7), w(3, 2), out=[np.float32, U8])
case("LSH_PROJECTION", w(3, 2), n(5, 2), positive(5), out=I32, type=1)
case("LSH_PROJECTION", w(3, 2), n(5), out=I32, type=2)
case("SKIP_GRAM", np.array(["a bb  c d e"]), out=str, ngramSize=3, maxSkipSize=1, includeAllNgrams=True)
case("SKIP_GRAM", np.array(["a bb c d"]), out=str, ngramSize=2, maxSkipSize=0, includeAllNgrams=False)

# Recurrent layers, of 3 features and 4 units. A second call shows that the state is kept.


def rnn():
    return w(4, 3), w(4, 4), w(4), variable(2, 4)


def lstm(has_input_gate=True, has_peepholes=False, width=4):
    gates = [has_input_gate, True, True, True]
    peepholes = [has_peepholes and has_input_gate, has_peepholes, has_peepholes]
    shapes = [(gates, (4, 3)), (gates, (4, width)), (peepholes, (4,)), (gates, (4,))]
    weights = [w(*shape) if has else None for own, shape in shapes for has in own]
    return [*weights, *([w(width, 4), w(width)] if width != 4 else [None, None])]


def state(width=4):
    return variable(2, width), variable(2, 4)


TWO = [np.float32] * 2
CLIPS = {"cellClip": 0.8, "projClip": 0.4, **act(TANH)}
case("RNN", f(2, 3), *rnn(), calls=2, **act(RELU))
case("UNIDIRECTIONAL_SEQUENCE_RNN", f(2, 5, 3), *rnn(), calls=2, timeMajor=False, **act(TANH))
BOTH = "BIDIRECTIONAL_SEQUENCE_RNN"
case(BOTH, f(5, 2, 3), *rnn(), *rnn(), None, None, None, out=TWO, calls=2, timeMajor=True, **act(TANH))
case(BOTH, f(2, 5, 3), *rnn(), *rnn(), f(2, 5, 2), w(4, 2), w(4, 2), mergeOutputs=True, **act(TANH))
case(BOTH, f(5, 2, 3), *rnn(), *rnn(), f(5, 2, 3), None, None, out=TWO, timeMajor=True, **act(TANH))
case("SVDF", f(2, 3), w(4, 3), w(4, 5), w(2), variable(2, 20), calls=3, rank=2, **act(RELU))
case("LSTM", f(2, 3), *lstm(), *state(), calls=2, **act(TANH))
case("LSTM", f(2, 3), *lstm(False, True, 5), *state(5), None, w(4), w(4), w(4), calls=2, **CLIPS)
case("LSTM", f(2, 3), f(2, 4), w(16, 7), w(16), f(2, 4), out=TWO * 2, kernelType=1, version=2, **act(TANH))
ONE_WAY = "UNIDIRECTIONAL_SEQUENCE_LSTM"
case(ONE_WAY, f(2, 5, 3), *lstm(True, True, 5), *state(5), calls=2, timeMajor=False, **CLIPS)
case(ONE_WAY, f(5, 2, 3), *lstm(), *state(), w(4), w(4), w(4), w(4), calls=2, timeMajor=True, **act(TANH))
BOTH = "BIDIRECTIONAL_SEQUENCE_LSTM"
case(BOTH, f(2, 5, 3), *lstm(), *lstm(), *state(), *state(), *[None] * 9, out=TWO, calls=2, timeMajor=False, **CLIPS)
AUXILIARY = f(5, 2, 3), *(w(4, 3) for _ in range(8))
case(BOTH, f(5, 2, 3), *lstm(), *lstm(), *state(), *state(), *AUXILIARY, mergeOutputs=True, **CLIPS)

# Detection and custom ops

CORNERS = RNG.uniform(0, 1, (30, 2))
BOXES, SCORES = np.float32(np.hstack([CORNERS, CORNERS + 0.4])), np.float32(RNG.uniform(0, 1, 30))
LIMITS = scalar(25), scalar(0.3, np.float32), scalar(0.2, np.float32)
case("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, *LIMITS, out=[I32, I32])
case("NON_MAX_SUPPRESSION_V5", BOXES, SCORES, *LIMITS, scalar(0.5, np.float32), out=[I32, np.float32, I32])
ANCHORS = const(np.hstack([CORNERS, np.full((30, 2), 0.4)]), np.float32)
DETECTOR = {"max_detections": 6, "num_classes": 3, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
DETECTOR |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0, "max_classes_per_detection": 1}
for extra in [{}, {"use_regular_nms": True, "detections_per_class": 2}, {"max_classes_per_detection": 2}]:
    custom = options(**DETECTOR | extra)
    case("TFLite_Detection_PostProcess", f(1, 30, 4), positive(1, 30, 4), ANCHORS, out=TWO * 2, custom=custom)
SPECTROGRAM = options(window_size=16, stride=5, magnitude_squared=False)
case("AudioSpectrogram", f(50, 2), custom=SPECTROGRAM)
MEL = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20, "filterbank_channel_count": 10}
case("Mfcc", positive(1, 3, 129), ints(16000), custom=options(**MEL, dct_coefficient_count=5))
case(
    "aeq.hadamard_rotation",
    f(1, 2, 16),
    out=Type(shape=(1, 2, 16)),
    custom=options(hadamard_size=8, random_binary_vector=[1] * 8),
)
for padding, size in [(1, (6, 8)), (2, (7, 9))]:
    custom, out = struct.pack("<3i", padding, 2, 2), Type(shape=(1, *size, 4))
    case("Convolution2DTransposeBias", f(1, 3, 4, 2), w(4, 3, 3, 2), w(4), out=out, custom=custom, kernels="xnnpack")

# Quantized ops. LiteRT's own kernels differ from each other by a level.


def q(*shape, dtype=I8, scale=0.05, zero_point=3, kind="input", axis=0, most=None):
    low, high = (-most, most) if most else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    array = n(*shape, low=low, high=high + 1, dtype=I8 if isinstance(dtype, str) else dtype)
    return Stored(array, kind, Type(dtype, scale, zero_point, axis))


def q_layer(op, x, shape, axis, out, dtype=I8, most=127, **settings):
    """With a scale for each channel, or for all if `axis` is None."""
    channels = shape[-1 if op == "DEPTHWISE_CONV_2D" else 0]
    scale = 0.3 / (most or 127) * (1 if axis is None else RNG.uniform(0.5, 1, channels))
    weights = q(
        *shape, dtype=dtype, scale=scale, zero_point=0 if most else 120, kind="constant", axis=axis or 0, most=most
    )
    if not isinstance(x, Stored):
        return case(op, x, weights, w(channels), tolerance=0.02, **settings)  # LiteRT rounds x to 8 bits
    bias = const(n(channels) * 50, I64 if x.type.dtype == I16 else I32, x.type.scale * scale)
    operands = (ints(1, 8, 9, 4), weights, x, bias) if op == "TRANSPOSE_CONV" else (x, weights, bias)
    case(op, *operands, out=out, levels=1, **settings)


for dtype, zero, step in [(I8, 3, 0.05), (U8, 131, 0.05), (I16, 0, 2**-12)]:
    x, y = (q(2, 4, 6, 8, dtype=dtype, scale=step * k, zero_point=zero) for k in (1, 1.3))
    same, other = x.type, Type(dtype, 1.7 * step, zero and zero - 9)
    low, levels = np.iinfo(dtype).min if dtype != I16 else 0, 2**15 if dtype == I16 else 256
    case("QUANTIZE", f(4, 9), out=same, levels=1)
    case("DEQUANTIZE", x)
    case("QUANTIZE", x, out=Type(I8, 0.07, -5), levels=1)
    case("ADD SUB MUL", x, y, out=other, levels=1, **act(RELU6))
    case("MEAN", x, ints(1, 2), out=other, levels=1, keepDims=True)
    case("RELU RELU6", x, out=other, levels=1)
    case("LEAKY_RELU", x, out=other, levels=1, alpha=0.2)
    # In 16 bits LiteRT interpolates in a table.
    case("LOGISTIC", x, out=Type(dtype, 1 / levels, low), levels=8 if dtype == I16 else 1)
    case("SOFTMAX", x, out=Type(dtype, 1 / levels, low), levels=16 if dtype == I16 else 1, beta=1.0)
    case("AVERAGE_POOL_2D MAX_POOL_2D", x, out=same, levels=1, padding=SAME, **POOL, **act(RELU))
    case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", x, ints(8, 12), out=same, levels=1, halfPixelCenters=True)
    case("PAD", x, ints([0, 0], [1, 2], [0, 1], [0, 0]), out=same)
    case("CONCATENATION", x, y if dtype == U8 else x, out=same, levels=int(dtype == U8), axis=3)
    per_tensor = dtype == U8
    weights = {"dtype": U8, "most": None} if per_tensor else {}
    q_layer("CONV_2D", x, (5, 3, 3, 8), None if per_tensor else 0, other, **weights, **STRIDES, **act(RELU6))
    q_layer(
        "DEPTHWISE_CONV_2D", x, (1, 3, 3, 8), None if per_tensor else 3, other, **weights, **ONES, depthMultiplier=1
    )
    q_layer("FULLY_CONNECTED", x, (5, 48), None if per_tensor else 0, other, **weights, **act(RELU))
    image = q(1, 4, 3, 3, dtype=dtype, scale=step, zero_point=zero)
    q_layer("TRANSPOSE_CONV", image, (4, 3, 3, 3), None if per_tensor else 0, other, **weights, **STRIDES)

x, other = q(2, 4, 6, 8), Type(I8, 0.085, -6)
case("ABS HARD_SWISH EXP", x, out=other, levels=1)
case("GELU", x, out=other, levels=1, approximate=False)
case("RSQRT", q(4, 9, zero_point=-128), out=Type(I8, 0.02, -128), levels=1)
case("TANH", x, out=Type(I8, 1 / 128), levels=1)
case("L2_NORMALIZATION", x, out=Type(I8, 1 / 128), levels=1, **act(0))
case("LOG_SOFTMAX", x, out=Type(I8, 1 / 16, 127), levels=1)
case("PRELU", x, q(1, 1, 8, scale=0.004, kind="constant"), out=other, levels=1)
case("SQUARED_DIFFERENCE", x, q(8, scale=0.02), out=Type(I8, 0.3, -128), levels=1)
case("MAXIMUM MINIMUM", x, q(8), out=x.type)
case("LESS EQUAL", x, q(8), out=bool)
case("SUM", x, ints(3), out=Type(I8, 0.2, 1), levels=1, keepDims=False)
case("REDUCE_MAX REDUCE_MIN", x, ints(3), out=x.type, keepDims=False)
case("ARG_MAX", x, ints(3), out=I32, outputType=2)
case("TOPK_V2", x, scalar(2), out=[x.type, I32])
case("BATCH_MATMUL", x, q(8, 5, scale=0.003), out=other, levels=1, adjX=False)
case("BATCH_MATMUL", x, q(5, 8, zero_point=-7), out=I32, adjY=True)
case("BATCH_MATMUL", x.array, q(8, 5).array, out=I32, adjY=False)
case("SPACE_TO_BATCH_ND", x, ints(2, 2), ints([1, 1], [0, 2]), out=x.type)
case("MIRROR_PAD", x, ints([0, 0], [1, 2], [0, 1], [0, 0]), out=x.type, mode=0)
case("GATHER", x, np.int32([1, 0, 3]), out=x.type, axis=1)
q_layer("FULLY_CONNECTED", x, (5, 48), 0, other, dtype="int4", most=7, **act(0))
q_layer("CONV_2D", x, (5, 3, 3, 8), 0, other, dtype="int4", most=7, **ONES)

# Dynamic-range quantization
q_layer("FULLY_CONNECTED", f(3, 32), (16, 32), None, None, **act(0))
q_layer("FULLY_CONNECTED", f(3, 32), (16, 32), 0, None, dtype="int4", most=7, **act(0))
q_layer("CONV_2D", f(1, 5, 5, 8), (4, 3, 3, 8), 0, None, **ONES)
q_layer("DEPTHWISE_CONV_2D", f(1, 5, 5, 8), (1, 3, 3, 8), 3, None, **ONES, depthMultiplier=1)
for dtype, most in [(I8, 127), ("int4", 7), ("int2", 1)]:
    table = q(5, 8, dtype=dtype, scale=positive(5), zero_point=0, kind="constant", most=most)
    case("EMBEDDING_LOOKUP", np.int32([4, 0, 4]), table)
