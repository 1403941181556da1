"""Activations as layers."""

from secant.nn.activations import relu
from secant.nn.module import Module
from secant.ops.conversion import TensorLike
from secant.tensor import Tensor

__all__ = ["ReLU"]


class ReLU(Module):
    """`relu` as a layer.

    >>> sc.nn.ReLU()([-1.0, 2.0])
    Tensor([0., 2.], dtype=float32)
    """

    def forward(self, x: TensorLike) -> Tensor:
        return relu(x)
