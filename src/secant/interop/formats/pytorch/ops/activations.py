"""Activation functions and softmax."""

import math
from collections.abc import Callable
from typing import Literal

from secant import nn, ops
from secant.base.dtypes import DType, float32
from secant.interop.formats.pytorch.ops.common import aten, axis, converted, scaled
from secant.tensor import Tensor

PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": nn.relu,
    "relu6": nn.relu6,
    "selu": nn.selu,
    "silu": nn.silu,
    "mish": nn.mish,
    "hardsigmoid": nn.hardsigmoid,
    "hardswish": nn.hardswish,
    "log_sigmoid": nn.logsigmoid,
}
for _name, _function in PLAIN.items():
    aten(_name)((lambda function: lambda x: function(x))(_function))


@aten("gelu")
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return nn.gelu(x, approximate)


@aten("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scaled(nn.elu(x if input_scale == 1 else ops.where(x > 0, x, x * input_scale), alpha), scale)


@aten("celu")
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return nn.celu(x, alpha)


@aten("leaky_relu")
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, negative_slope)


@aten("rrelu")
def randomized_relu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: Literal[False] = False) -> Tensor:
    return nn.leaky_relu(x, (lower + upper) / 2)


@aten("prelu", autocasts=True)
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return broadcast_prelu(x, ops.reshape(weight, (-1, *[1] * (x.ndim - 2)) if x.ndim else ()))


@aten("_prelu_kernel")
def broadcast_prelu(x: Tensor, weight: Tensor) -> Tensor:
    return ops.where(x > 0, x, x * weight)


@aten("hardtanh")
def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return nn.hardtanh(x, min_val, max_val)


@aten("hardshrink")
def hardshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    return nn.hardshrink(x, lambd)


@aten("softshrink")
def softshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    return nn.softshrink(x, lambd)


@aten("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return nn.softplus(x, beta, threshold)


@aten("threshold")
def thresholded(x: Tensor, threshold: float, value: float) -> Tensor:
    return nn.threshold(x, threshold, value)


@aten("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    return nn.glu(x, dim)


def _over(function: Callable[..., Tensor], x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    return ops.reshape(function(ops.atleast_1d(converted(x, dtype)), axis(x, dim)), x.shape)


@aten("softmax", "_softmax", "special_softmax")
def softmax(x: Tensor, dim: int, dtype: DType | None = None, half_to_float: bool = False) -> Tensor:
    return _over(nn.softmax, x, dim, float32 if half_to_float else dtype)


@aten("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(x: Tensor, dim: int, dtype: DType | None = None, half_to_float: bool = False) -> Tensor:
    return _over(nn.log_softmax, x, dim, float32 if half_to_float else dtype)


@aten("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """A row that is all -inf gives zeros."""
    is_empty = ops.all(x == -math.inf, axis=dim, keepdims=True)
    return ops.where(is_empty, 0, softmax(ops.where(is_empty, 0, x), dim, dtype))
