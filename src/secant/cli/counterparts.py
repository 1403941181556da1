"""How secant's functions and other formats' ops correspond, beyond what their registries say."""

from secant.interop.graph.op_table import table_of
from secant.ops._support.definition import foreign_names

# Functions that register no foreign name, since its arguments or layout differ -> the nearest in ONNX and TensorFlow
NEAREST = {
    "argmax": ("ArgMax", ""),
    "argmin": ("ArgMin", ""),
    "arange": ("Range", ""),
    "astype": ("Cast CastLike", ""),
    "avg_pool avg_pool2d": ("AveragePool", "AvgPool"),
    "avg_pool1d": ("AveragePool", ""),
    "avg_pool3d": ("AveragePool", "AvgPool3D"),
    "batch_norm": ("BatchNormalization", "FusedBatchNormV3 FusedBatchNorm"),
    "bitwise_left_shift bitwise_right_shift": ("BitShift", ""),
    "broadcast_shapes": ("", "BroadcastArgs"),
    "broadcast_to": ("Expand", ""),
    "clip": ("Clip", ""),
    "concat": ("Concat", ""),
    "conv": ("Conv", "Conv"),
    "conv1d": ("Conv", ""),
    "conv2d": ("Conv", "Conv2D DepthwiseConv2dNative"),
    "conv3d": ("Conv", "Conv3D"),
    "conv_transpose conv_transpose2d": ("ConvTranspose", "Conv2DBackpropInput"),
    "conv_transpose1d": ("ConvTranspose", ""),
    "conv_transpose3d": ("ConvTranspose", "Conv3DBackpropInputV2"),
    "copy": ("Identity", ""),
    "cumsum cumulative_sum": ("CumSum", "Cumsum"),
    "cumprod cumulative_prod": ("CumProd", "Cumprod"),
    "depth_to_space": ("DepthToSpace", ""),
    "diag": ("", "Diag"),
    "diagonal": ("", "MatrixDiagPartV3"),
    "divide": ("Div", ""),
    "dot linear": ("MatMul Gemm", "MatMul"),
    "dropout": ("Dropout", ""),
    "elu": ("Elu", ""),
    "embedding take": ("Gather", "GatherV2"),
    "empty": ("", "Empty"),
    "expand_dims": ("Unsqueeze", ""),
    "eye identity": ("EyeLike", ""),
    "fft.fft fft.ifft fft.rfft fft.irfft": ("DFT", ""),
    "fft.fftn": ("", "FFTND"),
    "fft.ifftn": ("", "IFFTND"),
    "fft.rfftn": ("", "RFFTND"),
    "fft.irfftn": ("", "IRFFTND"),
    "flatten ravel": ("Flatten", "Reshape"),
    "fmod remainder": ("Mod", ""),
    "full full_like ones zeros": ("ConstantOfShape", "Fill"),
    "gather_nd": ("GatherND", ""),
    "gelu": ("Gelu", ""),
    "getitem": ("Slice", "StridedSlice Slice"),
    "hardsigmoid": ("HardSigmoid", ""),
    "histogram": ("", "HistogramFixedWidth"),
    "image.non_max_suppression": ("NonMaxSuppression", ""),
    "image.resize": ("Resize Upsample", "ResizeBilinear ResizeNearestNeighbor"),
    "isinf isneginf isposinf": ("IsInf", ""),
    "layer_norm": ("LayerNormalization", ""),
    "leaky_relu": ("LeakyRelu", ""),
    "linalg.vector_norm": ("ReduceL1 ReduceL2", "EuclideanNorm"),
    "local_response_norm": ("LRN", "LRN"),
    "log_softmax special.log_softmax": ("LogSoftmax", "LogSoftmax"),
    "logsumexp": ("ReduceLogSumExp", ""),
    "max": ("ReduceMax", ""),
    "max_pool max_pool2d max_pool_with_indices": ("MaxPool", "MaxPool"),
    "max_pool1d": ("MaxPool", ""),
    "max_pool3d": ("MaxPool", "MaxPool3D"),
    "maximum": ("Max", ""),
    "mean": ("ReduceMean", ""),
    "min": ("ReduceMin", ""),
    "minimum": ("Min", ""),
    "nonzero argwhere": ("NonZero", "Where"),
    "one_hot": ("OneHot", "OneHot"),
    "pad": ("Pad", "Pad PadV2 MirrorPad"),
    "permute_dims transpose": ("Transpose", "Transpose"),
    "pow": ("Pow", ""),
    "prelu": ("PRelu", ""),
    "prod": ("ReduceProd", ""),
    "reshape": ("Reshape", ""),
    "scatter scatter_add": ("ScatterElements", ""),
    "scatter_nd tensor_scatter_add tensor_scatter_update": ("ScatterND", ""),
    "searchsorted": ("", "LowerBound UpperBound"),
    "segment_max": ("", "UnsortedSegmentMax"),
    "segment_mean": ("", "SegmentMean"),
    "segment_min": ("", "UnsortedSegmentMin"),
    "selu": ("Selu", ""),
    "setitem": ("", "TensorStridedSliceUpdate"),
    "signal.hamming_window": ("HammingWindow", ""),
    "signal.hann_window": ("HannWindow", ""),
    "signal.stft": ("STFT", ""),
    "silu": ("Swish", ""),
    "softmax special.softmax": ("Softmax", "Softmax"),
    "space_to_depth": ("SpaceToDepth", ""),
    "split array_split": ("Split", "Split SplitV"),
    "squeeze": ("Squeeze", ""),
    "strings.split": ("StringSplit", ""),
    "sum": ("ReduceSum", ""),
    "take_along_axis": ("GatherElements", ""),
    "topk": ("TopK", ""),
    "tril triu band_part": ("Trilu", "MatrixBandPart"),
    "unique unique_all unique_counts unique_inverse unique_values": ("Unique", "Unique UniqueWithCounts"),
}

# A reader turns these into inputs, weights and subgraphs, so they need not be in the format's table.
RESOLVED = {
    "onnx": "Constant",
    "tensorflow": "RefEnter RefExit RefIdentity RefMerge RefNextIteration RefSwitch",
    "keras": "InputLayer Sequential Functional RNN StackedRNNCells SimpleRNNCell GRUCell LSTMCell ConvLSTM2DCell",
}

FORMATS = ("onnx", "tensorflow")

_nearest = {name: dict(zip(FORMATS, others)) for names, others in NEAREST.items() for name in names.split()}


def counterparts(name: str, format: str) -> tuple[list[str], bool]:
    """A function's names in a format, and whether they mean just the same."""
    if same := getattr(foreign_names[name], format):
        return [same], True
    return _nearest.get(name, {}).get(format, "").split(), False


def loadable_ops(format: str) -> set[str]:
    return {*table_of(format), *RESOLVED[format].split()}
