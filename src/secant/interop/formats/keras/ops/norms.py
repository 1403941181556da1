"""Normalisation layers. `affine` is gamma and beta, less those that `scale` and `center` leave out."""

import math
from typing import Any

import numpy as np

from secant import nn, ops
from secant.base import dtypes
from secant.base.dtypes import float32
from secant.base.errors import UnsupportedError
from secant.base.sizes import Size
from secant.interop.common.batch_norm import moments, track
from secant.interop.formats.keras.ops.common import Axes, floating, in_training, layer, sorted_axes, spread, widened
from secant.interop.formats.keras.ops.core import unit_length
from secant.interop.graph.op_table import Measured, Use, Weight
from secant.interop.graph.source import SourceNode
from secant.interop.runtime.export_scope import current_exporter
from secant.tensor import Tensor, wrap
from secant.transforms import stop_gradient


def _affine(weights: tuple[Tensor, ...], scale: bool, center: bool) -> tuple[Tensor | None, Tensor | None]:
    return weights[0] if scale else None, weights[-1] if center else None


def _wide(x: Tensor) -> Tensor:
    """Squares overflow float16 from 256 on, so Keras takes them in float32."""
    return x.astype(dtypes.promote(x.dtype, float32))


def _shifted(y: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: tuple[int, ...]) -> Tensor:
    y = y if gamma is None else y * spread(gamma, y, axes)
    return y if beta is None else y + spread(beta, y, axes)


@layer("BatchNormalization")
def batch_normalization(
    x: Tensor,
    mask: Tensor | None = None,
    distributed_input: Measured | None = None,  # of a TimeDistributed that takes statistics for each step
    *weights: Weight,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.99,
    renorm: bool = False,
    renorm_clipping: dict[str, float] | None = None,
    renorm_momentum: float = 0.99,
    training: bool | None = None,
    learning: bool = False,
    writer: Any,
) -> Tensor:
    axes, running = sorted_axes(axis, x.ndim), weights[scale + center :]
    (mean, variance), (gamma, beta) = running[:2], _affine(weights[: scale + center], scale, center)
    x = floating(x, mean)
    if in_training(training, learning):
        if not learning and current_exporter():  # an exported file has no state, so update copies
            running = tuple(wrap(statistic.value) for statistic in running)
        # Later versions of Keras 2 respect masks, but not in its fused kernel for images.
        follows = writer.version >= (3, 0) or (writer.version >= (2, 12) and x.ndim < 4)
        counted = widened(mask, x) if mask is not None and follows else None
        if distributed_input is not None:
            if renorm:
                raise UnsupportedError("renorm=True cannot train inside a TimeDistributed. Fine-tune in eval mode.")
            y = _by_step(x, distributed_input.shape[0], axes, counted, running, momentum, epsilon)
            return _shifted(y, gamma, beta, axes)
        mean, variance = moments(x, axes, counted)
        if renorm:
            r, d = _renormalized(mean, variance, running, renorm_clipping or {}, momentum, renorm_momentum, epsilon)
            gamma, d = (r, d) if gamma is None else (r * gamma, d * gamma)
            beta = d if beta is None else d + beta
        else:
            track(running, (mean, variance * _bessel_factor(x, axes, writer)), momentum)
    if not axes[1:]:
        y = nn.batch_norm(ops.moveaxis(x, axes[0], 1), mean, variance, gamma, beta, eps=epsilon)
        return ops.moveaxis(y, 1, axes[0])
    return _shifted((x - spread(mean, x, axes)) * ops.rsqrt(spread(variance, x, axes) + epsilon), gamma, beta, axes)


def _uses_of_weights(node: SourceNode) -> list[Use]:
    """Renormalization's three statistics come last, and never train."""
    count = len(node.inputs) - 3
    return [Use.WEIGHT] * (count - 3) + [Use.DATA] * 3 if node.attributes.get("renorm") else []


batch_normalization.last_uses = _uses_of_weights  # type: ignore[attr-defined]


def _bessel_factor(x: Tensor, axes: tuple[int, ...], writer: Any) -> Any:
    """Keras 2's fused kernel for images and volumes tracks the unbiased variance."""
    if writer.version >= (3, 0) or writer.is_tfjs or x.ndim < 4 or axes not in ((1,), (x.ndim - 1,)):
        return 1
    count = ops.asarray(x.size // x.shape[axes[0]]).astype(float32)
    return count / ops.maximum(count - 1, 1)


def _by_step(
    x: Tensor,
    batch: Size,
    axes: tuple[int, ...],
    counted: Tensor | None,
    running: tuple[Tensor, ...],
    momentum: float,
    epsilon: float,
) -> Tensor:
    """Normalize each step by itself. The running statistics move once for each, in order."""
    shape, kept = (batch, x.shape[0] // batch, *x.shape[1:]), (1, *(axis + 1 for axis in axes))
    steps = x.reshape(shape)
    mean, variance = moments(steps, kept, None if counted is None else counted.reshape(shape[:2] + counted.shape[1:]))
    decays = momentum ** ops.flip(ops.arange(shape[1])).astype(mean.dtype)
    for cell, statistic in zip(running, (mean, variance)):
        moved = ops.tensordot(decays, statistic - cell, 1) * (1 - momentum)
        track([cell], [cell + moved], 0.0)
    y = (steps - spread(mean, steps, kept)) * ops.rsqrt(spread(variance, steps, kept) + epsilon)
    return y.reshape(x.shape).astype(x.dtype)


def _renormalized(
    mean: Tensor,
    variance: Tensor,
    running: tuple[Tensor, ...],
    limits: dict[str, float],
    momentum: float,
    renorm_momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor]:
    """The corrections r and d of Batch Renormalization (Ioffe, 2017). The running statistics are updated."""
    moving_mean, moving_variance, moving_deviation, renorm_mean, renorm_deviation = running
    deviation, unit = ops.sqrt(variance + epsilon), ops.maximum(renorm_deviation, epsilon**0.5)
    given = {"rmin": 0, "rmax": math.inf, "dmax": math.inf} | {k: v for k, v in limits.items() if v is not None}
    r = ops.clip(deviation / unit, given["rmin"], given["rmax"])
    d = ops.clip((mean - renorm_mean) / unit, -given["dmax"], given["dmax"])
    track((renorm_mean, renorm_deviation), (mean, deviation), renorm_momentum)
    track((moving_mean, moving_deviation), (mean, deviation), momentum)
    track([moving_variance], [nn.relu(moving_deviation**2 - epsilon)], 0.0)
    return stop_gradient(r), stop_gradient(d)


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
        y = x * ops.rsqrt(ops.var(_wide(x), axis=axes, keepdims=True) + epsilon)
        return _shifted(y, affine[0], None, axes).astype(x.dtype)
    last = tuple(range(x.ndim - len(axes), x.ndim))
    shape = [x.shape[a] for a in axes]
    affine = tuple(weight.reshape(shape) for weight in affine)  # as Keras 2 does if the axes are not in order
    y = nn.layer_norm(ops.moveaxis(x, axes, last), shape, *_affine(affine, scale, center), epsilon)
    return ops.moveaxis(y, last, axes)


@layer("RMSNormalization")
def rms_normalization(x: Tensor, scale: Weight, *, axis: Axes = -1, epsilon: float = 1e-6) -> Tensor:
    x, axes = _wide(floating(x, scale)), sorted_axes(axis, x.ndim)
    last = tuple(range(x.ndim - len(axes), x.ndim))
    y = nn.rms_norm(ops.moveaxis(x, axes, last), [x.shape[a] for a in axes], eps=epsilon)
    return (ops.moveaxis(y, last, axes) * scale).astype(scale.dtype)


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
    moved = ops.moveaxis(floating(x, *affine[:1]), axis, 1)
    grouped = moved.reshape(x.shape[0], x.shape[axis] if groups == -1 else groups, -1)
    if mask is None or writer.version >= (3, 0):
        y = nn.layer_norm(grouped, grouped.shape[-1:], eps=epsilon)
    else:  # only Keras 2 leaves what is masked out of the statistics
        live = ops.moveaxis(ops.broadcast_to(widened(mask, x), x.shape), axis, 1).reshape(grouped.shape).astype(x.dtype)
        share = live / ops.maximum(ops.sum(live, axis=-1, keepdims=True), 1)
        centred = grouped - ops.sum(grouped * share, axis=-1, keepdims=True)
        y = centred * ops.rsqrt(ops.sum(centred * centred * share, axis=-1, keepdims=True) + epsilon)
    y = ops.moveaxis(y.reshape(moved.shape), 1, axis)
    return _shifted(y, *_affine(affine, scale, center), sorted_axes(axis, x.ndim))


@layer("UnitNormalization")
def unit_normalization(x: Tensor, *, axis: Axes = -1, writer: Any) -> Tensor:
    return unit_length(floating(x), axis, 1e-12 if writer.version >= (3, 6) else 1e-6)


@layer("Normalization")
def normalization(
    x: Tensor, *adapted: Tensor, axis: Axes | None = -1, invert: bool = False, mean: Any = None, variance: Any = None
) -> Tensor:
    x, axes = floating(x), sorted_axes(() if axis is None else axis, x.ndim)
    statistics = adapted[:2] or [ops.asarray(np.asarray(given, x.dtype)) for given in (mean, variance)]
    shape = tuple(x.shape[axis] for axis in axes)
    statistics = [ops.broadcast_to(part, shape) if 0 < part.ndim < len(axes) else part for part in statistics]
    centre, square = (part.reshape(()) if part.size == 1 else spread(part, x, axes) for part in statistics)
    deviation = ops.maximum(ops.sqrt(square), 1e-7)
    return centre + x * deviation if invert else (x - centre) / deviation
