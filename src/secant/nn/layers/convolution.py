"""Convolutions as layers. The batch axis may be left out."""

import math
from typing import Any, ClassVar

from secant import ops
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.core.value import Value
from secant.nn.building import Layer, Weights
from secant.nn.checks import beside
from secant.nn.convolution import conv, conv_transpose, named_padding
from secant.nn.spatial import Padding, PerAxis, as_widths, per_axis, with_rank
from secant.ops._support.arguments import as_choice, as_int
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

# PyTorch's names -> the modes of `pad`
PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Filters(Layer):
    """What a convolution and its transpose share."""

    rank: ClassVar[int]

    def _set_up(
        self, channels: tuple[int, int], window: PerAxis, stride: PerAxis, dilation: PerAxis, groups: int
    ) -> None:
        self.in_channels = as_int(channels[0], "in_channels", 1)
        self.out_channels = as_int(channels[1], "out_channels", 1)
        self.kernel_size = per_axis(window, self.rank, "kernel_size")
        self.stride, self.dilation = per_axis(stride, self.rank, "stride"), per_axis(dilation, self.rank, "dilation")
        self.groups = as_int(groups, "groups", 1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ArgumentError(f"{groups} groups must divide both in_channels and out_channels, {channels}.")

    def _make_weights(self, rows: int, columns: int, bias: bool, make: Weights) -> None:
        shape = (rows, columns // self.groups, *self.kernel_size)
        self.weight = make.uniform(shape, math.prod(shape[1:]))
        self.bias = make.uniform((self.out_channels,), math.prod(shape[1:])) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return with_rank(self.rank, self._checked, x)

    def _checked(self, x: Value) -> Tensor:
        if not must_equal(x.shape[1], self.in_channels):
            advice = " For channels last, pass sc.moveaxis(x, -1, 1)." * (hints(x.shape)[-1] == self.in_channels)
            raise ShapeError(f"x {hints(x.shape)} must have {self.in_channels} channels on axis 1.{advice}")
        return self._filtered(x)

    def _filtered(self, x: TensorLike) -> Tensor:
        raise NotImplementedError


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding, self.padding_mode = padding, as_choice(padding_mode, "padding_mode", PADDING_MODES)
        self._widths()  # refuse an invalid padding at construction
        self._make_weights(self.out_channels, self.in_channels, bias, Weights(device, dtype))

    def _widths(self) -> Padding:
        if isinstance(self.padding, str):
            return named_padding(self.padding, self.kernel_size, self.stride, self.dilation)
        return as_widths(self.padding, self.rank)

    def _filtered(self, x: TensorLike) -> Tensor:
        widths = self._widths()
        if self.padding_mode != "zeros":
            x = ops.pad(beside(x, "x", self.weight), ((0, 0), (0, 0), *widths), PADDING_MODES[self.padding_mode])
            widths = 0
        return conv(x, self.weight, self.bias, self.stride, widths, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding, self.output_padding = padding, output_padding
        self._make_weights(self.in_channels, self.out_channels, bias, Weights(device, dtype))

    def _filtered(self, x: TensorLike) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose(x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """`conv1d` as a layer. The weight is (out channels, in channels / groups, length)."""

    rank = 1


class Conv2d(_Conv):
    """`conv2d` as a layer. The weight is (out channels, in channels / groups, height, width)."""

    rank = 2


class Conv3d(_Conv):
    """`conv3d` as a layer. The weight is (out channels, in channels / groups, depth, height, width)."""

    rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` as a layer. The weight is (in channels, out channels / groups, length)."""

    rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` as a layer. The weight is (in channels, out channels / groups, height, width)."""

    rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` as a layer. The weight is (in channels, out channels / groups, depth, height, width)."""

    rank = 3
