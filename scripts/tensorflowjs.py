"""Write docs/tensorflowjs.md: `python scripts/tensorflowjs.py`."""

# ruff: noqa: E501  (a row of a Markdown table is one line)

import functools
from pathlib import Path
from typing import NamedTuple

import secant as sc
from secant.ops._support.definition import foreign_names
from secant.tensor import functions

PAGE = Path(__file__).parents[1] / "docs" / "tensorflowjs.md"


def _names(text: str) -> list[str]:
    return text.split()


# The kernels of TensorFlow.js 4.22, and those for which it registers a gradient.
KERNELS = _names("""
Abs Acos Acosh Add AddN All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad
BatchMatMul BatchToSpaceND Bincount BitwiseAnd BroadcastArgs BroadcastTo Cast Ceil ClipByValue Complex ComplexAbs Concat
Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2 Cos Cosh
CropAndResize Cumprod Cumsum DenseBincount DepthToSpace DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
DepthwiseConv2dNativeBackpropInput Diag Dilation2D Dilation2DBackpropFilter Dilation2DBackpropInput Draw Einsum Elu
EluGrad Equal Erf Exp ExpandDims Expm1 FFT Fill FlipLeftRight Floor FloorDiv FromPixels FusedBatchNorm FusedConv2D
FusedDepthwiseConv2D GatherNd GatherV2 Greater GreaterEqual IFFT Identity Imag IsFinite IsInf IsNan LRN LRNGrad
LeakyRelu Less LessEqual LinSpace Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr LogicalXor LowerBound
MatrixBandPart Max MaxPool MaxPool3D MaxPool3DGrad MaxPoolGrad MaxPoolWithArgmax Maximum Mean Min Minimum MirrorPad Mod
Multinomial Multiply Neg NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual OneHot OnesLike Pack PadV2
Pool Pow Prelu Prod RaggedGather RaggedRange RaggedTensorToTensor Range Real RealDiv Reciprocal Relu Relu6 Reshape
ResizeBilinear ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad Reverse RotateWithOffset Round Rsqrt
ScatterNd SearchSorted Select Selu Sigmoid Sign Sin Sinh Slice Softmax Softplus SpaceToBatchND SparseFillEmptyRows
SparseReshape SparseSegmentMean SparseSegmentSum SparseToDense SplitV Sqrt Square SquaredDifference StaticRegexReplace
Step StridedSlice StringNGrams StringSplit StringToHashBucketFast Sub Sum Tan Tanh TensorScatterUpdate Tile TopK
Transform Transpose Unique Unpack UnsortedSegmentSum UpperBound ZerosLike _FusedMatMul
""")
WITH_GRADIENT = _names("""
Abs Acos Acosh Add AddN ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchMatMul BatchToSpaceND
BroadcastTo Cast Ceil ClipByValue ComplexAbs Concat Conv2D Conv2DBackpropInput Conv3D Cos Cosh Cumsum
DepthwiseConv2dNative Dilation2D Elu Erf Exp ExpandDims Expm1 Floor FloorDiv FusedBatchNorm GatherV2 GreaterEqual
Identity IsFinite IsInf IsNan LRN LeakyRelu Log Log1p LogSoftmax Max MaxPool MaxPool3D Maximum Mean Min Minimum
MirrorPad Mod Multiply Neg OneHot OnesLike Pack PadV2 Pow Prelu Prod RealDiv Reciprocal Relu Relu6 Reshape
ResizeBilinear ResizeNearestNeighbor Reverse Round Rsqrt Select Selu Sigmoid Sign Sin Sinh Slice Softmax Softplus
SpaceToBatchND SplitV Sqrt Square SquaredDifference Step Sub Sum Tan Tanh Tile Transpose Unpack UnsortedSegmentSum
ZerosLike
""")

# The registry has TensorFlow's names, which for these kernels are not TensorFlow.js's.
IN_TENSORFLOW = {
    "Add": "AddV2",
    "BatchMatMul": "BatchMatMulV2",
    "Concat": "ConcatV2",
    "Mod": "FloorMod",
    "Multiply": "Mul",
    "Reverse": "ReverseV2",
    "Select": "SelectV2",
    "TopK": "TopKV2",
    "Transform": "ImageProjectiveTransformV3",
}

# The kernels that no op is registered for, because their arguments differ.
FUNCTIONS = {
    "AddN": "add",
    "AvgPool": "nn.avg_pool2d",
    "AvgPool3D": "nn.avg_pool3d",
    "BroadcastArgs": "broadcast_shapes",
    "ComplexAbs": "abs",
    "Conv2D": "nn.conv2d",
    "Conv2DBackpropInput": "nn.conv_transpose2d",
    "Conv3D": "nn.conv3d",
    "Conv3DBackpropInputV2": "nn.conv_transpose3d",
    "DenseBincount": "bincount",
    "DepthwiseConv2dNative": "nn.conv2d",
    "Diag": "diag",
    "FusedBatchNorm": "nn.batch_norm",
    "LRN": "nn.local_response_norm",
    "LogicalXor": "logical_xor",
    "LowerBound": "searchsorted",
    "MaxPool": "nn.max_pool2d",
    "MaxPool3D": "nn.max_pool3d",
    "MirrorPad": "pad",
    "Multinomial": "random.categorical",
    "OneHot": "one_hot",
    "PadV2": "pad",
    "Pool": "nn.max_pool",
    "Prelu": "nn.prelu",
    "ResizeBilinear": "image.resize",
    "ResizeNearestNeighbor": "image.resize",
    "SearchSorted": "searchsorted",
    "Slice": "getitem",
    "SplitV": "split",
    "Step": "step",
    "StridedSlice": "getitem",
    "Unique": "unique_inverse",
    "UpperBound": "searchsorted",
}

# The kernels that are the gradient of another.
GRADIENT_OF = {
    "AvgPool3DGrad": "AvgPool3D",
    "AvgPoolGrad": "AvgPool",
    "Conv2DBackpropFilter": "Conv2D",
    "Conv3DBackpropFilterV2": "Conv3D",
    "DepthwiseConv2dNativeBackpropFilter": "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput": "DepthwiseConv2dNative",
    "Dilation2DBackpropFilter": "Dilation2D",
    "Dilation2DBackpropInput": "Dilation2D",
    "EluGrad": "Elu",
    "LRNGrad": "LRN",
    "MaxPool3DGrad": "MaxPool3D",
    "MaxPoolGrad": "MaxPool",
    "ResizeBilinearGrad": "ResizeBilinear",
    "ResizeNearestNeighborGrad": "ResizeNearestNeighbor",
}

# The kernels that are another with a bias and an activation.
FUSION_OF = {"FusedConv2D": "Conv2D", "FusedDepthwiseConv2D": "DepthwiseConv2dNative", "_FusedMatMul": "BatchMatMul"}

NOT_NEEDED = {
    "Draw": "It paints a browser's canvas. Pass `np.asarray(x)` to Pillow or Matplotlib.",
    "FromPixels": "It reads a browser's image. `sc.asarray` takes a Pillow image or an array.",
}

# Their floats are piecewise constant.
ZERO_DERIVATIVE = _names("Ceil Floor FloorDiv OneHot OnesLike Range Round Sign Step ZerosLike")

# They give integers, bools or strings.
NO_DERIVATIVE = _names("""
All Any ArgMax ArgMin BitwiseAnd BroadcastArgs Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd
LogicalNot LogicalOr LogicalXor LowerBound Multinomial NonMaxSuppressionV3 NotEqual SearchSorted SparseReshape
StaticRegexReplace StringNGrams StringSplit StringToHashBucketFast UpperBound
""")

NOTES = {
    "AddN": "Python's `sum(tensors)`.",
    "AvgPool": "With `count_include_pad=False`.",
    "AvgPool3D": "With `count_include_pad=False`.",
    "Bincount": "`size` is `length=`.",
    "Cumprod": "`include_initial=True` for `exclusive`, less its last element; `sc.flip` for `reverse`.",
    "Cumsum": "`include_initial=True` for `exclusive`, less its last element; `sc.flip` for `reverse`.",
    "CropAndResize": "A box index out of range raises.",
    "DenseBincount": "Under `sc.vmap` for a matrix, and `> 0` for `binaryOutput`.",
    "DepthwiseConv2dNative": "With `groups=c`. A filter (h, w, c, m) is `f.reshape(h, w, 1, -1).transpose(3, 2, 0, 1)`.",
    "Diag": "Of a vector.",
    "Dilation2D": "The weight is (channels, height, width).",
    "LRN": "`size` is `2 * depthRadius + 1`, `alpha` is TF.js's times `size`, and `k` is `bias`.",
    "LeakyRelu": "TF.js's default slope is 0.2.",
    "MaxPoolWithArgmax": "An index `i` counts within its channel `c`. TF.js's is `i * channels + c`.",
    "MirrorPad": 'With `mode="reflect"` or `"symmetric"`.',
    "Multinomial": "It takes logits, and draws other numbers from the same seed.",
    "NonMaxSuppressionV4": "Always padded to `max_output_size`. It takes batches, and works under `jit`.",
    "Pool": "Or `sc.nn.avg_pool`.",
    "Prelu": "The slopes lie along axis 1. For any others, `sc.where(x > 0, x, alpha * x)`.",
    "RaggedTensorToTensor": "For sorted row ids, the splits are `sc.searchsorted(ids, sc.arange(rows + 1))`.",
    "ResizeBilinear": "TF.js's default is `half_pixel_centers=False`.",
    "ResizeNearestNeighbor": 'With `method="nearest"`. TF.js\'s default is `half_pixel_centers=False`.',
    "RotateWithOffset": "TF.js's default is `center=0.5`, which is half a pixel from the middle.",
    "SplitV": "It takes the places to cut at, not the sizes.",
    "StaticRegexReplace": "Python's syntax: `\\1` for `$1`.",
    "StringSplit": "It cuts at characters, where TF.js cuts at bytes.",
    "Transform": '`"wrap"` repeats the image exactly, which TF.js\'s does not.',
    "Unique": "Of elements, and sorted. `sc.unique_all` tells where each first occurs.",
    "UpperBound": 'With `side="right"`.',
}

INTRODUCTION = """\
# Coming from TensorFlow.js

<!-- Generated by scripts/tensorflowjs.py. -->

This page maps each of the {kernels} kernels of TensorFlow.js 4.22 to secant. {functions} have a function,
{transforms} are what `sc.grad` or `sc.jit` makes of one, and {unneeded} need a browser.

```python
import secant as sc

images = sc.ones((1, 32, 32, 3))
small = sc.image.resize(images, (8, 8), half_pixel_centers=False)  # tf.image.resizeBilinear(images, [8, 8])
pooled = sc.nn.max_pool2d(sc.moveaxis(small, -1, 1), 2)  # tf.maxPool(small, 2, 2, 'valid'), channels first
slope = sc.grad(lambda x: sc.sum(sc.nn.relu6(x)))(pooled)  # tf.grad(x => tf.relu6(x).sum())(pooled)
```

## What differs everywhere

| Topic | In secant |
|---|---|
| Layout | `sc.image` has channels last, as TF.js does. `sc.nn` has them first, with weights (out, in, *window), as PyTorch does. |
| `'same'` padding | `sc.nn.conv` takes it with a stride of 1. Otherwise, and for pooling, give a pair (before, after) for each axis. |
| Indices | They are int64. One that is out of range raises, in compiled code too. |
| Ties | Equal elements share the gradient of a maximum, pooling and dilation included. |
| Strings | They are NumPy arrays, not tensors. |
| Sparse and ragged data | They are plain tensors: (indices, values, shape) and (splits, values). |
| Data-dependent shapes | Such ops work eagerly and under `grad`. Under `jit` and `vmap` they need the size as an argument, or constant indices. |
| Memory | Python frees tensors, so there is no `tidy` or `dispose`. |

## Functions without a kernel

| TF.js | secant | Notes |
|---|---|---|
| `tf.signal.frame` | `sc.signal.frame` | It takes batches. |
| `tf.signal.hannWindow`, `hammingWindow` | `sc.signal.hann_window`, `sc.signal.hamming_window` | TF.js's windows of odd length are `periodic=False`. |
| `tf.signal.stft` | `sc.signal.stft` | `window` is a tensor. For an odd `frame_length`, pass TF.js's as above. |
| `tf.image.rgbToGrayscale`, `grayscaleToRGB` | `sc.image.rgb_to_grayscale`, `sc.image.grayscale_to_rgb` | The gray of integers is a float. |

## Kernels

A derivative is *zero* where the result is piecewise constant, and *none* where it holds no floats. The {gradients}
kernels that have a gradient in TF.js are marked †. Every derivative works in both modes and to any order.

| Kernel | secant | Derivative | Notes |
|---|---|---|---|
"""


class Row(NamedTuple):
    function: str  # its path below `sc`, or nothing
    derivative: str
    note: str


def function_for(kernel: str) -> str:
    if kernel in FUNCTIONS:
        return FUNCTIONS[kernel]
    wanted = IN_TENSORFLOW.get(kernel, kernel)
    (name,) = (name for name, foreign in foreign_names.items() if foreign.tensorflow == wanted)
    return f"nn.{name}" if "." not in name and functions[name].__module__.startswith("secant.nn.") else name


def spelling(function: str) -> str:
    if function == "getitem":
        return "`x[start:stop:step]`"
    assert callable(functools.reduce(getattr, function.split("."), sc))
    return f"`sc.{function}`"


def row_for(kernel: str) -> Row:
    if kernel in NOT_NEEDED:
        return Row("", "", NOT_NEEDED[kernel])
    if kernel in GRADIENT_OF:
        return Row("", "yes", f"`sc.grad` of {spelling(function_for(GRADIENT_OF[kernel]))}.")
    if kernel in FUSION_OF:
        return Row("", "yes", f"`sc.jit` of {spelling(function_for(FUSION_OF[kernel]))}, the bias and the activation.")
    derivative = "none" if kernel in NO_DERIVATIVE else "zero" if kernel in ZERO_DERIVATIVE else "yes"
    return Row(function_for(kernel), derivative, NOTES.get(kernel, ""))


def page() -> str:
    rows = {kernel: row_for(kernel) for kernel in KERNELS}
    text = INTRODUCTION.format(
        kernels=len(rows),
        functions=sum(bool(row.function) for row in rows.values()),
        transforms=len(GRADIENT_OF) + len(FUSION_OF),
        unneeded=len(NOT_NEEDED),
        gradients=len(WITH_GRADIENT),
    )
    for kernel, (function, derivative, note) in rows.items():
        cells = [f"`{kernel}`" + " †" * (kernel in WITH_GRADIENT), function and spelling(function), derivative, note]
        text += f"| {' | '.join(cells)} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
