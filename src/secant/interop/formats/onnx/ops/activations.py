"""Activations, and the family of Softmax."""

from collections.abc import Callable
from typing import Literal

from secant import nn, ops
from secant.base import dtypes
from secant.interop.common.checks import axis_of
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.ops.shapes import flatten
from secant.interop.graph.op_table import Weight
from secant.tensor import Tensor


@onnx_op("Relu", since=6)
def relu(x: Tensor) -> Tensor:
    return nn.relu(x)


@onnx_op("LeakyRelu", since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha)


@onnx_op("PRelu", since=7)
def prelu(x: Tensor, slope: Weight) -> Tensor:
    return ops.where(x < 0, slope * x, x)  # the slope broadcasts from the last axis, unlike that of nn.prelu


@onnx_op("ThresholdedRelu", since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > alpha, x, 0)


@onnx_op("Elu", since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha)


@onnx_op("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * nn.elu(x, alpha)


@onnx_op("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > 0, x, alpha * ops.expm1(x / alpha))


@onnx_op("Gelu", since=20)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return nn.gelu(x, approximate=approximate)


@onnx_op("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * ops.sigmoid(alpha * x)


@onnx_op("SwiGLU", since=28)
def swish_gate(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(gate, alpha=alpha) * x


@onnx_op("GeGLU", since=29)
def gelu_gate(gate: Tensor, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    wide = ops.astype(gate, dtypes.promote(gate.dtype, dtypes.float32))
    return ops.astype(nn.gelu(wide, approximate=approximate) * x, x.dtype)


@onnx_op("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    return x * ops.tanh(nn.softplus(x))


@onnx_op("HardSigmoid", since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.minimum(ops.maximum(alpha * x + beta, 0), 1)


@onnx_op("HardSwish", since=14)
def hard_swish(x: Tensor) -> Tensor:
    return nn.hardswish(x)


@onnx_op("Softplus", since=1)
def softplus(x: Tensor) -> Tensor:
    return nn.softplus(x)


@onnx_op("Softsign", since=1)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + ops.abs(x))


@onnx_op("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return ops.astype(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX asks for relative accuracy even in a probability next to 1, so that one is found from all the others."""
    y = nn.log_softmax(ops.astype(x, dtypes.promote(x.dtype, dtypes.float32)), axis)
    leads = y > -0.5
    others = ops.sum(ops.where(leads, 0, ops.exp(y)), axis=axis, keepdims=True)
    return ops.astype(ops.where(leads, ops.log1p(-others), y), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = ops.reshape(ops.arange(x.shape[axis]), (x.shape[axis], *(1,) * (x.ndim - axis - 1)))
    return ops.astype(places == ops.argmax(x, axis=axis, keepdims=True), x.dtype)


def over_the_rest(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Until version 13, ops such as Softmax took all the axes from `axis` on as one."""
    if axis_of(axis, x.ndim) == x.ndim - 1:
        return function(x, x.ndim - 1)
    return ops.reshape(function(flatten(x, axis=axis), 1), x.shape)


def _register_along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @onnx_op(name, since=1)
    def over_many(x: Tensor, *, axis: int = 1) -> Tensor:
        return over_the_rest(function, x, axis)

    @onnx_op(name, since=13)
    def over_one(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis_of(axis, x.ndim))


_register_along_axis("Softmax", nn.softmax)
_register_along_axis("LogSoftmax", log_softmax)
_register_along_axis("Hardmax", _hardmax)
