"""Normalisation layers. `affine` is gamma and beta, less those that `scale` and `center` leave out."""

from typing import Any

import numpy as np

import secant as sc
from secant import nn
from secant.base import dtypes
from secant.interop.keras.ops.common import Axes, floating, layer, sorted_axes, spread, widened
from secant.interop.keras.ops.core import unit_length
from secant.interop.statistics import moments, track
from secant.interop.table import Weight
from secant.tensor import Tensor


def _affine(weights: tuple[Tensor, ...], scale: bool, center: bool) -> tuple[Tensor | None, Tensor | None]:
    return weights[0] if scale else None, weights[-1] if center else None


def _wide(x: Tensor) -> Tensor:
    """Squares overflow float16 from 256 on, so Keras takes them in float32."""
    return x.astype(dtypes.promote(x.dtype, sc.float32))


def _shifted(y: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: tuple[int, ...]) -> Tensor:
    y = y if gamma is None else y * spread(gamma, y, axes)
    return y if beta is None else y + spread(beta, y, axes)


@layer("BatchNormalization")
def batch_normalization(
    x: Tensor,
    mask: Tensor | None = None,
    *weights: Weight,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.99,
    training: bool = True,
    learning: bool = False,
    writer: Any,
) -> Tensor:
    axes, (mean, variance) = sorted_axes(axis, x.ndim), weights[-2:]
    x, (gamma, beta) = floating(x, mean), _affine(weights[:-2], scale, center)
    if learning and training:
        # Keras 2 came to follow masks, but not in its fused kernel for images.
        follows = writer.version >= (3, 0) or (writer.version >= (2, 12) and x.ndim < 4)
        counted = widened(mask, x) if mask is not None and follows else None
        mean, variance = moments(x, axes, counted)
        track(weights[-2:], (mean, variance), momentum)
    if not axes[1:]:
        y = nn.batch_norm(sc.moveaxis(x, axes[0], 1), mean, variance, gamma, beta, eps=epsilon)
        return sc.moveaxis(y, 1, axes[0])
    return _shifted((x - spread(mean, x, axes)) * sc.rsqrt(spread(variance, x, axes) + epsilon), gamma, beta, axes)


@layer("LayerNormalization")
def layer_normalization(
    x: Tensor,
    *affine: Weight,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Tensor:
    x, axes = floating(x, *affine[:1]), sorted_axes(axis, x.ndim)
    if rms_scaling:  # despite its name, it divides by the deviation
        y = x * sc.rsqrt(sc.var(_wide(x), axis=axes, keepdims=True) + epsilon)
        return _shifted(y, affine[0], None, axes).astype(x.dtype)
    last = tuple(range(x.ndim - len(axes), x.ndim))
    shape = [x.shape[a] for a in axes]
    affine = tuple(weight.reshape(shape) for weight in affine)  # as Keras 2 does if the axes are not in order
    y = nn.layer_norm(sc.moveaxis(x, axes, last), shape, *_affine(affine, scale, center), epsilon)
    return sc.moveaxis(y, last, axes)


@layer("RMSNormalization")
def rms_normalization(x: Tensor, scale: Weight, *, axis: Axes = -1, epsilon: float = 1e-6) -> Tensor:
    x = _wide(floating(x, scale))
    return (x * sc.rsqrt(sc.mean(x * x, axis=axis, keepdims=True) + epsilon) * scale).astype(scale.dtype)


@layer("GroupNormalization")
def group_normalization(
    x: Tensor,
    mask: Tensor | None = None,
    *affine: Weight,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    writer: Any,
) -> Tensor:
    moved = sc.moveaxis(floating(x, *affine[:1]), axis, 1)
    grouped = moved.reshape(x.shape[0], x.shape[axis] if groups == -1 else groups, -1)
    if mask is None or writer.version >= (3, 0):
        y = nn.layer_norm(grouped, grouped.shape[-1:], eps=epsilon)
    else:  # only Keras 2 leaves what is masked out of the statistics
        live = sc.moveaxis(sc.broadcast_to(widened(mask, x), x.shape), axis, 1).reshape(grouped.shape).astype(x.dtype)
        share = live / sc.maximum(sc.sum(live, axis=-1, keepdims=True), 1)
        centred = grouped - sc.sum(grouped * share, axis=-1, keepdims=True)
        y = centred * sc.rsqrt(sc.sum(centred * centred * share, axis=-1, keepdims=True) + epsilon)
    y = sc.moveaxis(y.reshape(moved.shape), 1, axis)
    return _shifted(y, *_affine(affine, scale, center), sorted_axes(axis, x.ndim))


@layer("UnitNormalization")
def unit_normalization(x: Tensor, *, axis: Axes = -1, writer: Any) -> Tensor:
    return unit_length(floating(x), axis, 1e-12 if writer.version >= (3, 6) else 1e-6)


@layer("Normalization")
def normalization(
    x: Tensor, *adapted: Tensor, axis: Axes | None = -1, invert: bool = False, mean: Any = None, variance: Any = None
) -> Tensor:
    x, axes = floating(x), sorted_axes(() if axis is None else axis, x.ndim)
    statistics = adapted[:2] or [sc.asarray(np.asarray(given, x.dtype)) for given in (mean, variance)]
    shape = tuple(x.shape[axis] for axis in axes)
    statistics = [sc.broadcast_to(part, shape) if 0 < part.ndim < len(axes) else part for part in statistics]
    centre, square = (part.reshape(()) if part.size == 1 else spread(part, x, axes) for part in statistics)
    deviation = sc.maximum(sc.sqrt(square), 1e-7)
    return centre + x * deviation if invert else (x - centre) / deviation
