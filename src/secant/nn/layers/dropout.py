"""Layers that add noise in training, and nothing in evaluation. They draw from the default generator."""

import math
from typing import ClassVar

from secant import ops, random
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints
from secant.composites.activations import SELU_ALPHA, SELU_SCALE
from secant.nn.building import Layer
from secant.nn.checks import floats, fraction
from secant.nn.dropout import dropout
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "GaussianDropout", "GaussianNoise"]


class Dropout(Layer):
    """`dropout` as a layer. `inplace` is accepted for PyTorch's sake and changes nothing.

    >>> sc.nn.Dropout(0.5).eval()([1.0, 2.0])
    Tensor([1., 2.], dtype=float32)
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = fraction(p, "p")

    def forward(self, x: TensorLike) -> Tensor:
        return self._noisy(floats(x)) if self.training and self.p else floats(x)

    def _noisy(self, x: Tensor) -> Tensor:
        return dropout(x, self.p)


class _ChannelDropout(Dropout):
    rank: ClassVar[int]

    def _noisy(self, x: Tensor) -> Tensor:
        if x.ndim not in (self.rank + 1, self.rank + 2):
            raise ShapeError(f"x {hints(x.shape)} must have a batch axis (or none), channels and {self.rank} more.")
        channels = ops.ones((*x.shape[: -self.rank], *(1,) * self.rank), dtype=x.dtype, device=x.device)
        return x * dropout(channels, self.p)


class Dropout1d(_ChannelDropout):
    """Dropout of whole channels of (batch, channels, length)."""

    rank = 1


class Dropout2d(_ChannelDropout):
    """Dropout of whole channels of (batch, channels, height, width)."""

    rank = 2


class Dropout3d(_ChannelDropout):
    """Dropout of whole channels of (batch, channels, depth, height, width)."""

    rank = 3


class AlphaDropout(Dropout):
    """The dropout that goes with `selu`: it keeps a mean of 0 and a variance of 1 (Klambauer and others, 2017)."""

    def _noisy(self, x: Tensor) -> Tensor:
        if self.p == 1:
            return ops.zeros_like(x)
        lowest = -SELU_ALPHA * SELU_SCALE
        dropped = ops.where(random.bernoulli(x.shape, self.p, device=x.device), lowest, x)
        return (dropped - lowest * self.p) / math.sqrt((1 - self.p) * (1 + self.p * lowest**2))


class GaussianDropout(Dropout):
    """Multiplies by normal noise with a mean of 1 and the variance that `Dropout(p)` has, p / (1 - p)."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)
        if p == 1:
            raise ArgumentError("p must be below 1, where the variance is infinite.")

    def _noisy(self, x: Tensor) -> Tensor:
        return x * random.normal(x.shape, 1.0, math.sqrt(self.p / (1 - self.p)), dtype=x.dtype, device=x.device)


class GaussianNoise(Layer):
    """Adds normal noise with a mean of 0 and this standard deviation."""

    def __init__(self, std: float) -> None:
        self.std = std

    def forward(self, x: TensorLike) -> Tensor:
        x = floats(x)
        return x + random.normal(x.shape, 0.0, self.std, dtype=x.dtype, device=x.device) if self.training else x
