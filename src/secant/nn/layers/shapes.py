"""Layers that rearrange or resize."""

from typing import Any

from secant import ops
from secant.base.errors import ArgumentError
from secant.base.sizes import product
from secant.nn.building import Layer, plain_layer
from secant.nn.folding import fold, unfold
from secant.nn.resizing import interpolate
from secant.nn.spatial import Padding, PerAxis, with_rank
from secant.ops._support.arguments import ShapeLike, as_axis
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops.manipulation.shapes import reshaped
from secant.tensor import Tensor

__all__ = [
    "Flatten",
    "Fold",
    "Identity",
    "Permute",
    "PixelShuffle",
    "PixelUnshuffle",
    "Reshape",
    "Unflatten",
    "Unfold",
    "Upsample",
]


class Identity(Layer):
    """Gives its input. It ignores its own arguments, so that it can stand in for any layer."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


@plain_layer
class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim` into one.

    >>> sc.nn.Flatten()(sc.ones((2, 3, 4))).shape
    (2, 12)
    """

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: TensorLike) -> Tensor:
        value = value_of(x, "x")
        start, end = as_axis(self.start_dim, value.ndim, "start_dim"), as_axis(self.end_dim, value.ndim, "end_dim") + 1
        if start >= end:
            raise ArgumentError(f"start_dim {self.start_dim} must not come after end_dim {self.end_dim}.")
        return ops.reshape(value, (*value.shape[:start], product(value.shape[start:end]), *value.shape[end:]))


@plain_layer
class Unflatten(Layer):
    """Splits one axis into several. One of their sizes may be -1."""

    dim: int
    unflattened_size: ShapeLike

    def forward(self, x: TensorLike) -> Tensor:
        value = value_of(x, "x")
        axis = as_axis(self.dim, value.ndim, "dim")
        sizes = reshaped((value.shape[axis],), self.unflattened_size)
        return ops.reshape(value, (*value.shape[:axis], *sizes, *value.shape[axis + 1 :]))


@plain_layer
class Reshape(Layer):
    """Gives each example this shape, in which one size may be -1. The batch axis stays."""

    shape: ShapeLike

    def forward(self, x: TensorLike) -> Tensor:
        value = value_of(x, "x")
        return ops.reshape(value, (*value.shape[:1], *reshaped(value.shape[1:], self.shape)))


@plain_layer
class Permute(Layer):
    """Puts all the axes in this order. `Permute((0, 3, 1, 2))` moves the channels of images from last to first."""

    dims: tuple[int, ...]

    def forward(self, x: TensorLike) -> Tensor:
        return ops.permute_dims(x, self.dims)


@plain_layer
class Upsample(Layer):
    """`interpolate` as a layer."""

    size: PerAxis = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, x: TensorLike) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


@plain_layer
class PixelShuffle(Layer):
    """Turns (batch, channels * r * r, height, width) into (batch, channels, height * r, width * r)."""

    upscale_factor: int

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(2, lambda x: ops.depth_to_space(x, self.upscale_factor, channels_first=True, mode="CRD"), x)


@plain_layer
class PixelUnshuffle(Layer):
    """Undoes `PixelShuffle`."""

    downscale_factor: int

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(2, lambda x: ops.space_to_depth(x, self.downscale_factor, channels_first=True, mode="CRD"), x)


@plain_layer
class Unfold(Layer):
    """`unfold` as a layer."""

    kernel_size: PerAxis
    dilation: PerAxis = 1
    padding: Padding = 0
    stride: PerAxis = 1

    def forward(self, x: TensorLike) -> Tensor:
        return unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


@plain_layer
class Fold(Layer):
    """`fold` as a layer."""

    output_size: PerAxis
    kernel_size: PerAxis
    dilation: PerAxis = 1
    padding: Padding = 0
    stride: PerAxis = 1

    def forward(self, x: TensorLike) -> Tensor:
        return fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
