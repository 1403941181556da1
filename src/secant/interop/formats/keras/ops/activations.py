"""Activations by name, and the layers that are activations."""

from collections.abc import Callable

from secant import nn, ops
from secant.base.dtypes import bool_, float16
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import Axes, floating, layer, sorted_axes
from secant.interop.graph.op_table import Weight
from secant.tensor import Tensor
from secant.transforms import stop_gradient

HIDDEN, HIDDEN_IN_FLOAT16 = -1e9, -3e4  # Keras's value for a masked score


def _glu(x: Tensor) -> Tensor:
    value, gate = ops.split(x, 2, axis=-1)
    return value * ops.sigmoid(gate)


def _sparsemax(x: Tensor) -> Tensor:
    """The projection onto the simplex: the threshold is the largest of (sum of the top k, less 1) / k."""
    sums = ops.cumsum(-ops.sort(-x, axis=-1), axis=-1)
    return nn.relu(x - ops.max((sums - 1) / ops.cumsum(ops.ones_like(x), axis=-1), axis=-1, keepdims=True))


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "celu": nn.elu,
    "elu": nn.elu,
    "exponential": ops.exp,
    "gelu": nn.gelu,
    "gelu_new": lambda x: nn.gelu(x, "tanh"),
    "glu": _glu,
    "hard_shrink": lambda x: ops.where(ops.abs(x) > 0.5, x, 0),
    "hard_sigmoid": nn.hardsigmoid,
    "hard_silu": nn.hardswish,
    "hard_swish": nn.hardswish,
    "hard_tanh": lambda x: ops.clip(x, -1, 1),
    "keras2_hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0, 1),
    "leaky_relu": lambda x: nn.leaky_relu(x, 0.2),
    "linear": lambda x: x,
    "log_sigmoid": lambda x: -nn.softplus(-x),
    "log_softmax": nn.log_softmax,
    "log_softmax_v2": nn.log_softmax,
    "mish": lambda x: x * ops.tanh(nn.softplus(x)),
    "relu": nn.relu,
    "relu6": nn.relu6,
    "selu": nn.selu,
    "sigmoid": ops.sigmoid,
    "silu": nn.silu,
    "soft_shrink": lambda x: x - ops.clip(x, -0.5, 0.5),
    "softmax": nn.softmax,
    "softmax_v2": nn.softmax,
    "softplus": nn.softplus,
    "softsign": lambda x: x / (1 + ops.abs(x)),
    "sparse_plus": lambda x: ops.where(x >= 1, x, ops.square(nn.relu(x + 1)) / 4),
    "sparse_sigmoid": lambda x: ops.clip((x + 1) / 2, 0, 1),
    "sparsemax": _sparsemax,
    "squareplus": lambda x: (x + ops.sqrt(x * x + 4)) / 2,
    "swish": nn.silu,
    "tanh": ops.tanh,
    "tanh_shrink": lambda x: x - ops.tanh(x),
}


def _register(name: str, function: Callable[[Tensor], Tensor]) -> None:
    layer(f"activations.{name}")(lambda x: function(x if name in ("linear", "relu") else floating(x)))


for _name, _function in ACTIVATIONS.items():
    _register(_name, _function)


@layer("Activation")
def activation_layer(x: Tensor, *, activation: str = "linear") -> Tensor:
    return ACTIVATIONS[activation](x)


@layer("ReLU")
def relu(x: Tensor, *, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0) -> Tensor:
    if not negative_slope and not threshold and max_value in (None, 6):
        return nn.relu(x) if max_value is None else nn.relu6(floating(x))
    x = floating(x)
    y = ops.where(x > threshold, x, 0)
    y = y if max_value is None else ops.clip(y, 0, max_value)
    return y - negative_slope * nn.relu(threshold - x) if negative_slope else y


@layer("LeakyReLU")
def leaky_relu(x: Tensor, *, alpha: float = 0.3, negative_slope: float | None = None) -> Tensor:
    return nn.leaky_relu(x, alpha if negative_slope is None else negative_slope)


@layer("PReLU")
def prelu(x: Tensor, alpha: Weight, *, shared_axes: Axes | None = None) -> Tensor:
    return ops.where(x > 0, x, alpha * x)  # alpha already has the size 1 along the shared axes


@layer("ELU")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha)


@layer("ThresholdedReLU")
def thresholded_relu(x: Tensor, *, theta: float = 1.0) -> Tensor:
    return ops.where(x > theta, x, 0)


@layer("Softmax")
def softmax(
    x: Tensor, mask: Tensor | None = None, *, axis: Axes = -1, robust_masking: bool = False, writer: Writer
) -> Tensor:
    return masked_softmax(x, mask, axis, zeroes=writer.version >= (3, 0))


def masked_softmax(x: Tensor, mask: Tensor | None, axis: Axes, zeroes: bool) -> Tensor:
    """A row that the mask hides altogether gets even weights, unless `zeroes`."""
    axes = sorted_axes(axis, x.ndim)
    if mask is not None:
        mask = mask.astype(bool_)
        x = ops.where(mask, x, HIDDEN_IN_FLOAT16 if x.dtype == float16 else HIDDEN)
    if axes[1:]:
        y = ops.exp(x - stop_gradient(ops.max(x, axis=axes, keepdims=True)))
        y = y / ops.sum(y, axis=axes, keepdims=True)
    else:
        y = nn.softmax(x, axes[0])
    return ops.where(mask, y, 0) if zeroes and mask is not None else y
