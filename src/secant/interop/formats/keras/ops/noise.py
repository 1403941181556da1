"""Dropout and noise, which do nothing until `model.train()`. Their draws come from random's default generator."""

import math
from typing import Any

from secant import nn, ops, random
from secant.base.sizes import Shape
from secant.composites.activations import SELU_ALPHA, SELU_SCALE
from secant.interop.formats.keras.ops.common import DataFormat, floating, in_training, layer, ranks, spatial_axes
from secant.tensor import Tensor

NoiseShape = tuple[int | None, ...] | None

SELU_FLOOR = -SELU_ALPHA * SELU_SCALE  # where selu levels off, which is what AlphaDropout drops to


def _is_on(learning: bool, training: bool | None, amount: float) -> bool:
    return in_training(training, learning) and amount > 0


def _noise_shape(x: Tensor, given: NoiseShape) -> Shape:
    return x.shape if given is None else tuple(own if size is None else size for size, own in zip(given, x.shape))


def kept_share(shape: Shape, rate: float, like: Tensor) -> Tensor:
    """What dropout multiplies by: 0 with the probability `rate`, and otherwise what keeps the mean."""
    return nn.dropout(ops.ones(shape, dtype=like.dtype), rate)


@layer("Dropout")
def dropout(
    x: Tensor,
    *,
    rate: float = 0.0,
    noise_shape: NoiseShape = None,
    training: bool | None = None,
    learning: bool = False,
) -> Tensor:
    return x * kept_share(_noise_shape(x, noise_shape), rate, floating(x)) if _is_on(learning, training, rate) else x


@layer(*ranks("SpatialDropout{}D"))
def spatial_dropout(
    x: Tensor,
    *,
    rate: float = 0.0,
    noise_shape: Any = None,  # some writers repeat what the layer implies
    data_format: DataFormat = "channels_last",
    training: bool | None = None,
    learning: bool = False,
) -> Tensor:
    whole_channels = tuple(1 if axis in spatial_axes(x, data_format) else None for axis in range(x.ndim))
    return dropout(x, rate=rate, noise_shape=whole_channels, training=training, learning=learning)


@layer("AlphaDropout")
def alpha_dropout(
    x: Tensor,
    *,
    rate: float = 0.0,
    noise_shape: NoiseShape = None,
    training: bool | None = None,
    learning: bool = False,
) -> Tensor:
    if not _is_on(learning, training, rate):
        return x
    scale = ((1 - rate) * (1 + rate * SELU_FLOOR**2)) ** -0.5  # it keeps a mean of 0 and a variance of 1
    dropped = random.bernoulli(_noise_shape(x, noise_shape), rate)
    return scale * (ops.where(dropped, SELU_FLOOR, floating(x)) - SELU_FLOOR * rate)


@layer("GaussianDropout")
def gaussian_dropout(x: Tensor, *, rate: float = 0.0, training: bool | None = None, learning: bool = False) -> Tensor:
    if not _is_on(learning, training, rate):
        return x
    x = floating(x)
    return x * random.normal(x.shape, 1.0, math.sqrt(rate / (1 - rate)), dtype=x.dtype)


@layer("GaussianNoise")
def gaussian_noise(x: Tensor, *, stddev: float = 0.0, training: bool | None = None, learning: bool = False) -> Tensor:
    if not _is_on(learning, training, stddev):
        return x
    x = floating(x)
    return x + random.normal(x.shape, 0.0, stddev, dtype=x.dtype)
