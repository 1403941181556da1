"""Layers whose weight is one matrix."""

from typing import Any

from secant.nn.dense import linear
from secant.nn.layers.weights import Weights
from secant.nn.module import Module
from secant.ops.arguments import as_int
from secant.ops.conversion import TensorLike
from secant.tensor import Tensor

__all__ = ["Linear"]


class Linear(Module):
    """x @ weight.T + bias, on the last axis. The weight is (out features, in features).

    >>> sc.nn.Linear(4, 3)(sc.ones((2, 4))).shape
    (2, 3)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: str | None = None, dtype: Any = None
    ) -> None:
        self.in_features = as_int(in_features, "Linear: in_features", 1)
        self.out_features = as_int(out_features, "Linear: out_features", 1)
        make = Weights(device, dtype)
        self.weight = make.uniform((self.out_features, self.in_features), self.in_features)
        self.bias = make.uniform((self.out_features,), self.in_features) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return linear(x, self.weight, self.bias)
