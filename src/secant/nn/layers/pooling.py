"""Pooling as layers. The batch axis may be left out."""

from typing import ClassVar

from secant import ops
from secant.nn.building import Layer, plain_layer
from secant.nn.pooling import avg_pool, max_pool, max_pool_with_indices
from secant.nn.resizing import adaptive_pool
from secant.nn.spatial import Padding, PerAxis, with_rank
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


@plain_layer
class _MaxPool(Layer):
    rank: ClassVar[int]

    kernel_size: PerAxis
    stride: PerAxis = None
    padding: Padding = 0
    dilation: PerAxis = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, x: TensorLike) -> Tensor | tuple[Tensor, Tensor]:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        largest = with_rank(self.rank, max_pool, x, *settings)
        if not self.return_indices:
            return largest
        return largest, with_rank(self.rank, lambda x: max_pool_with_indices(x, *settings)[1], x)


@plain_layer
class _AvgPool(Layer):
    rank: ClassVar[int]

    kernel_size: PerAxis
    stride: PerAxis = None
    padding: Padding = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: TensorLike) -> Tensor:
        settings = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return with_rank(self.rank, avg_pool, x, *settings)


@plain_layer
class _AdaptiveAvgPool(Layer):
    rank: ClassVar[int]

    output_size: PerAxis

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(self.rank, adaptive_pool, x, self.output_size, ops.mean)


@plain_layer
class _AdaptiveMaxPool(Layer):
    rank: ClassVar[int]

    output_size: PerAxis

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(self.rank, adaptive_pool, x, self.output_size, ops.max)


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a layer."""

    rank = 1


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a layer."""

    rank = 2


class MaxPool3d(_MaxPool):
    """`max_pool3d` as a layer."""

    rank = 3


class AvgPool1d(_AvgPool):
    """`avg_pool1d` as a layer."""

    rank = 1


class AvgPool2d(_AvgPool):
    """`avg_pool2d` as a layer."""

    rank = 2


class AvgPool3d(_AvgPool):
    """`avg_pool3d` as a layer."""

    rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool1d` as a layer. An output size of 1 is global average pooling."""

    rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool2d` as a layer. An output size of 1 is global average pooling."""

    rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool3d` as a layer. An output size of 1 is global average pooling."""

    rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool1d` as a layer. An output size of 1 is global max pooling."""

    rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool2d` as a layer. An output size of 1 is global max pooling."""

    rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool3d` as a layer. An output size of 1 is global max pooling."""

    rank = 3
