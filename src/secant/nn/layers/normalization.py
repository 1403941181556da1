"""Normalization as layers."""

from typing import Any, ClassVar

from secant import ops
from secant.base.dtypes import int64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_equal, must_reach, product
from secant.composites.precision import widened
from secant.nn.building import Layer, Weights, plain_layer
from secant.nn.checks import floats, fraction
from secant.nn.normalization import batch_norm, group_norm, layer_norm, local_response_norm, rms_norm
from secant.nn.spatial import with_rank
from secant.ops._support.arguments import ShapeLike, as_int, as_shape
from secant.ops._support.conversion import TensorLike, value_of
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "LocalResponseNorm",
    "RMSNorm",
]


class _ChannelNorm(Layer):
    """Standardises each channel by the statistics of the input, or in evaluation by their running averages."""

    rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_features, self.eps = as_int(num_features, "num_features", 1), eps
        self.momentum = None if momentum is None else fraction(momentum, "momentum")
        self.affine, self.track_running_stats = affine, track_running_stats
        make, shape = Weights(device, dtype), (self.num_features,)
        self.weight, self.bias = make.scale_and_shift(shape, affine, affine)
        if track_running_stats:
            self.running_mean, self.running_var = make.buffer(shape, 0), make.buffer(shape, 1)
            self.num_batches_tracked = make.buffer((), 0, int64)

    def _normalised(self, x: TensorLike, over_batch: bool) -> Tensor:
        x = floats(x, "x", self.running_mean if self.track_running_stats else self.weight)
        if not must_equal(x.shape[1], self.num_features):
            raise ShapeError(f"x {hints(x.shape)} must have {self.num_features} channels on axis 1.")
        if self.track_running_stats and not self.training:
            return batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        axes = (0,) * over_batch + tuple(range(2, x.ndim))
        count = product(x.shape[axis] for axis in axes)
        if not must_reach(count, 2):
            raise ShapeError(
                f"x {hints(x.shape)} has fewer than two values a channel, which have no variance. Use a larger batch, "
                "or call model.eval() to use the running statistics."
            )
        wide = wrap(widened(x.value))
        mean = ops.mean(wide, axis=axes, keepdims=True)
        centred = wide - mean
        variance = ops.mean(centred * centred, axis=axes, keepdims=True)
        if self.track_running_stats:
            self._track(mean, variance * count / (count - 1), over_batch)
        scale, shape = ops.rsqrt(variance + self.eps), mean.shape[1:]
        if self.weight is None:
            return ops.astype(centred * scale, x.dtype)
        return ops.astype(centred * (scale * ops.reshape(self.weight, shape)) + ops.reshape(self.bias, shape), x.dtype)

    def _track(self, mean: Tensor, variance: Tensor, over_batch: bool) -> None:
        if over_batch or self.momentum is None:
            self.num_batches_tracked += 1
        share = 1 / ops.astype(self.num_batches_tracked, mean.dtype) if self.momentum is None else self.momentum
        for running, found in ((self.running_mean, mean), (self.running_var, variance)):
            new = ops.reshape(ops.mean(stop_gradient(found), axis=0), running.shape)
            running.value = ((1 - share) * ops.astype(running, new.dtype) + share * new).value.astype(running.dtype)


class _BatchNorm(_ChannelNorm):
    def forward(self, x: TensorLike) -> Tensor:
        x = value_of(x, "x")
        if x.ndim != self.rank + 2 and (self.rank, x.ndim) != (1, 2):
            raise ShapeError(f"x {hints(x.shape)} must have a batch axis, channels and {self.rank} more.")
        return self._normalised(x, over_batch=True)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(self.rank, self._normalised, x, False)


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of (batch, channels[, length]), in evaluation by running statistics."""

    rank = 1


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of (batch, channels, height, width), in evaluation by running statistics."""

    rank = 2


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of (batch, channels, depth, height, width), in evaluation by running statistics."""

    rank = 3


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each example of (batch, channels, length)."""

    rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each example of (batch, channels, height, width)."""

    rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each example of (batch, channels, depth, height, width)."""

    rank = 3


class GroupNorm(Layer):
    """`group_norm` as a layer."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_groups = as_int(num_groups, "num_groups", 1)
        self.num_channels = as_int(num_channels, "num_channels", 1)
        if self.num_channels % self.num_groups:
            raise ArgumentError(f"{num_groups} groups must divide num_channels, {num_channels}.")
        self.eps, self.affine = eps, affine
        self.weight, self.bias = Weights(device, dtype).scale_and_shift((self.num_channels,), affine, affine)

    def forward(self, x: TensorLike) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Layer):
    """`layer_norm` as a layer."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = as_shape(normalized_shape, "normalized_shape")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        make = Weights(device, dtype)
        self.weight, self.bias = make.scale_and_shift(shape, elementwise_affine, elementwise_affine and bias)

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    """`rms_norm` as a layer."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape, "normalized_shape")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = Weights(device, dtype).full(self.normalized_shape, 1) if elementwise_affine else None

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


@plain_layer
class LocalResponseNorm(Layer):
    """`local_response_norm` as a layer."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, x: TensorLike) -> Tensor:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.k)
