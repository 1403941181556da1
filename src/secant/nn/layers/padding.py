"""Padding as layers. `padding` is one number, or two for each axis from the last backwards: (left, right, top, bottom).

A negative number crops.
"""

from typing import ClassVar

from secant import ops
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.nn.building import Layer, plain_layer
from secant.nn.spatial import PerAxis, spread
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import TensorLike, value_of
from secant.tensor import Tensor, wrap

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


@plain_layer
class _Pad(Layer):
    rank: ClassVar[int]
    mode: ClassVar[str] = "constant"

    padding: PerAxis

    def forward(self, x: TensorLike) -> Tensor:
        return self._padded(x, 0)

    def _padded(self, x: TensorLike, filler: float) -> Tensor:
        x = wrap(value_of(x, "x"))
        if x.ndim < self.rank:
            raise ShapeError(f"x {hints(x.shape)} must have {self.rank} axes or more.")
        sides = [as_int(side, "padding") for side in spread(self.padding, 2 * self.rank, "padding")]
        pairs = [(0, 0)] * (x.ndim - self.rank) + list(zip(sides[::2], sides[1::2]))[::-1]
        widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
        kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
        if self.mode == "wrap":  # as in PyTorch, cropped elements do not wrap around
            return ops.pad(x[kept], widths, self.mode)
        return ops.pad(x, widths, self.mode, constant_values=filler)[kept]


@plain_layer
class _ConstantPad(_Pad):
    value: float

    def forward(self, x: TensorLike) -> Tensor:
        return self._padded(x, self.value)


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with a number."""

    rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with a number."""

    rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with a number."""

    rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis by mirroring x, without repeating its edge."""

    mode = "reflect"
    rank = 1


class ReflectionPad2d(_Pad):
    """Pads the last two axes by mirroring x, without repeating its edge."""

    mode = "reflect"
    rank = 2


class ReflectionPad3d(_Pad):
    """Pads the last three axes by mirroring x, without repeating its edge."""

    mode = "reflect"
    rank = 3


class ReplicationPad1d(_Pad):
    """Pads the last axis by repeating the edge of x."""

    mode = "edge"
    rank = 1


class ReplicationPad2d(_Pad):
    """Pads the last two axes by repeating the edge of x."""

    mode = "edge"
    rank = 2


class ReplicationPad3d(_Pad):
    """Pads the last three axes by repeating the edge of x."""

    mode = "edge"
    rank = 3


class CircularPad1d(_Pad):
    """Pads the last axis from the opposite side of x."""

    mode = "wrap"
    rank = 1


class CircularPad2d(_Pad):
    """Pads the last two axes from the opposite side of x."""

    mode = "wrap"
    rank = 2


class CircularPad3d(_Pad):
    """Pads the last three axes from the opposite side of x."""

    mode = "wrap"
    rank = 3
