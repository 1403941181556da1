"""Arithmetic, comparisons, activations, casts and reductions."""

from collections.abc import Callable
from typing import Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.interop.formats.tensorflow.ops import draws, elementwise, indexing, quantization, reductions
from secant.interop.formats.tflite.ops.common import ACTIVATIONS, Activation, as_in_tensorflow, lite_op
from secant.interop.graph.op_table import Carried, Integers, Sizes, Term
from secant.tensor import Tensor

L2_EPSILON = 1e-6

as_in_tensorflow("""
    ABS=Abs ADD_N=AddN ATAN2=Atan2 BITWISE_XOR=BitwiseXor BUCKETIZE=Bucketize CEIL=Ceil COMPLEX_ABS=ComplexAbs COS=Cos
    ELU=Elu EQUAL=Equal EXP=Exp FLOOR=Floor FLOOR_DIV=FloorDiv FLOOR_MOD=FloorMod GREATER=Greater
    GREATER_EQUAL=GreaterEqual IMAG=Imag LEAKY_RELU=LeakyRelu LESS=Less LESS_EQUAL=LessEqual LOG=Log
    LOG_SOFTMAX=LogSoftmax LOGICAL_AND=LogicalAnd LOGICAL_NOT=LogicalNot LOGICAL_OR=LogicalOr LOGISTIC=Sigmoid
    MAXIMUM=Maximum MINIMUM=Minimum NEG=Neg NOT_EQUAL=NotEqual POW=Pow PRELU=Prelu REAL=Real RIGHT_SHIFT=RightShift
    ROUND=Round RSQRT=Rsqrt SELECT=Select SELECT_V2=SelectV2 SIGN=Sign SIN=Sin SQRT=Sqrt SQUARE=Square
    SQUARED_DIFFERENCE=SquaredDifference TANH=Tanh

    CUMSUM=Cumsum MEAN=Mean REDUCE_ALL=All REDUCE_ANY=Any REDUCE_MAX=Max REDUCE_MIN=Min REDUCE_PROD=Prod SUM=Sum
    SEGMENT_SUM=SegmentSum UNSORTED_SEGMENT_MAX=UnsortedSegmentMax UNSORTED_SEGMENT_MIN=UnsortedSegmentMin
    UNSORTED_SEGMENT_PROD=UnsortedSegmentProd UNSORTED_SEGMENT_SUM=UnsortedSegmentSum

    RANDOM_STANDARD_NORMAL=RandomStandardNormal RANDOM_UNIFORM=RandomUniform RFFT2D=RFFT2D
    AudioSpectrogram=AudioSpectrogram Mfcc=Mfcc
""")


@lite_op("ADD")
def add(x: Term, y: Term, *, activation: Activation = "NONE") -> Tensor:
    return ACTIVATIONS[activation](x + y)


@lite_op("SUB")
def subtract(x: Tensor, y: Tensor, *, activation: Activation = "NONE") -> Tensor:
    return ACTIVATIONS[activation](x - y)


@lite_op("MUL")
def multiply(x: Term, y: Term, *, activation: Activation = "NONE") -> Tensor:
    return ACTIVATIONS[activation](x * y)


@lite_op("DIV")
def divide(x: Tensor, y: Tensor, *, activation: Activation = "NONE") -> Tensor:
    return ACTIVATIONS[activation](elementwise.divide(x, y))


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: ACTIVATIONS[name] for name in ("RELU", "RELU6", "RELU_N1_TO_1")},
    "RELU_0_TO_1": lambda x: ops.clip(x, 0, 1),
    "HARD_SWISH": lambda x: nn.hardswish(x),
}
for _name, _function in UNARY.items():
    lite_op(_name)(_function)


@lite_op("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return nn.gelu(x, "tanh" if approximate else "none")


@lite_op("SOFTMAX")
def softmax(x: Tensor, *, beta: float = 0.0) -> Tensor:
    return nn.softmax(x if beta == 1 else x * beta)


@lite_op("L2_NORMALIZATION")
def l2_normalize(x: Tensor, *, activation: Literal["NONE"] = "NONE") -> Tensor:
    return x / ops.sqrt(ops.maximum(ops.sum(x * x, axis=-1, keepdims=True), L2_EPSILON**2))


@lite_op("DEQUANTIZE", "QUANTIZE")
def as_float32(x: Carried) -> Tensor:
    """Integers are converted by the nodes that the reader puts around every op, so only float16 is left."""
    return ops.astype(x, dtypes.float32)


@lite_op("FAKE_QUANT")
def fake_quantize(
    x: Tensor, *, min: float = 0.0, max: float = 0.0, num_bits: int = 0, narrow_range: bool = False
) -> Tensor:
    return quantization.fake_quantize_by_attributes(x, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range)


# `dtype` is that of the output in the file.


@lite_op("CAST")
def cast(x: Carried, *, dtype: DType) -> Tensor:
    return elementwise.cast(x, DstT=dtype)


@lite_op("BITCAST")
def bitcast(x: Tensor, *, dtype: DType) -> Tensor:
    return elementwise.bitcast(x, type=dtype)


@lite_op("ARG_MAX")
def argmax(x: Tensor, axis: Integers, *, dtype: DType) -> Tensor:
    return reductions.argmax(x, axis, output_type=dtype)


@lite_op("ARG_MIN")
def argmin(x: Tensor, axis: Integers, *, dtype: DType) -> Tensor:
    return reductions.argmin(x, axis, output_type=dtype)


@lite_op("TOPK_V2", outputs=2)
def top_k(x: Tensor, k: Sizes, *, dtype: DType) -> list[Tensor]:
    return indexing.top_k(x, k, index_type=dtype)


@lite_op("UNIQUE", outputs=2)
def unique(x: Tensor, *, dtype: DType) -> list[Tensor]:
    return indexing.unique(x, out_idx=dtype)


@lite_op("MULTINOMIAL")
def multinomial(logits: Tensor, count: Sizes, *, dtype: DType) -> Tensor:
    return draws.multinomial(logits, count, output_dtype=dtype)
