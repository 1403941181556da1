"""Activations as layers. `inplace` is accepted for PyTorch's sake and changes nothing: the input is never written."""

from typing import Any

from secant import ops
from secant.nn import activations
from secant.nn.building import Layer, Weights, plain_layer
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


@plain_layer
class ReLU(Layer):
    """`relu` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.relu(x)


@plain_layer
class ReLU6(Layer):
    """`relu6` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.relu6(x)


@plain_layer
class LeakyReLU(Layer):
    """`leaky_relu` as a layer."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.leaky_relu(x, self.negative_slope)


@plain_layer
class ELU(Layer):
    """`elu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.elu(x, self.alpha)


@plain_layer
class CELU(Layer):
    """`celu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.celu(x, self.alpha)


@plain_layer
class SELU(Layer):
    """`selu` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.selu(x)


@plain_layer
class GELU(Layer):
    """`gelu` as a layer."""

    approximate: str = "none"

    def forward(self, x: TensorLike) -> Tensor:
        return activations.gelu(x, self.approximate)


@plain_layer
class SiLU(Layer):
    """`silu` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.silu(x)


@plain_layer
class Mish(Layer):
    """`mish` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.mish(x)


@plain_layer
class Sigmoid(Layer):
    """`sigmoid` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return ops.sigmoid(x)


@plain_layer
class LogSigmoid(Layer):
    """`logsigmoid` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return activations.logsigmoid(x)


@plain_layer
class Tanh(Layer):
    """`tanh` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return ops.tanh(x)


@plain_layer
class Softplus(Layer):
    """`softplus` as a layer."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, x: TensorLike) -> Tensor:
        return activations.softplus(x, self.beta, self.threshold)


@plain_layer
class Softsign(Layer):
    """`softsign` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return activations.softsign(x)


@plain_layer
class Hardsigmoid(Layer):
    """`hardsigmoid` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.hardsigmoid(x)


@plain_layer
class Hardswish(Layer):
    """`hardswish` as a layer."""

    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.hardswish(x)


@plain_layer
class Hardtanh(Layer):
    """`hardtanh` as a layer."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.hardtanh(x, self.min_val, self.max_val)


@plain_layer
class Hardshrink(Layer):
    """`hardshrink` as a layer."""

    lambd: float = 0.5

    def forward(self, x: TensorLike) -> Tensor:
        return activations.hardshrink(x, self.lambd)


@plain_layer
class Softshrink(Layer):
    """`softshrink` as a layer."""

    lambd: float = 0.5

    def forward(self, x: TensorLike) -> Tensor:
        return activations.softshrink(x, self.lambd)


@plain_layer
class Tanhshrink(Layer):
    """`tanhshrink` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return activations.tanhshrink(x)


@plain_layer
class Threshold(Layer):
    """`threshold` as a layer."""

    threshold: float
    value: float
    inplace: bool = False

    def forward(self, x: TensorLike) -> Tensor:
        return activations.threshold(x, self.threshold, self.value)


@plain_layer
class GLU(Layer):
    """`glu` as a layer."""

    dim: int = -1

    def forward(self, x: TensorLike) -> Tensor:
        return activations.glu(x, self.dim)


@plain_layer
class Softmax(Layer):
    """`softmax` as a layer."""

    dim: int = -1

    def forward(self, x: TensorLike) -> Tensor:
        return activations.softmax(x, self.dim)


@plain_layer
class LogSoftmax(Layer):
    """`log_softmax` as a layer."""

    dim: int = -1

    def forward(self, x: TensorLike) -> Tensor:
        return activations.log_softmax(x, self.dim)


class PReLU(Layer):
    """`prelu` as a layer, which learns one slope, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: str | None = None, dtype: Any = None
    ) -> None:
        self.num_parameters = as_int(num_parameters, "num_parameters", 1)
        self.weight = Weights(device, dtype).full((self.num_parameters,), init)

    def forward(self, x: TensorLike) -> Tensor:
        return activations.prelu(x, self.weight)
