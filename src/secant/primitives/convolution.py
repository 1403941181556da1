"""Convolution and sliding windows, in any number of spatial dimensions and always with channels last.

Images are (batch, *spatial, channels) and filters (*window, channels / groups, out channels). A convolution and its
two gradients are three views of one trilinear form, so each is the transpose of the others. All three take the
accumulator `dtype` of `accumulation.py`.
"""

import math
from typing import Any, NamedTuple

from secant.base.dtypes import DType
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, fixed, hint, hints, may_specialise, must_equal, must_reach
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.accumulation import in_operand_dtypes, result_dtype
from secant.primitives.movement import Widths
from secant.primitives.rules import Tangents, bilinear, if_linear, linear


class Geometry(NamedTuple):
    """How a window moves over each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Widths  # zeros; a negative width crops
    groups: int = 1
    is_mapped: bool = False  # whether the groups are lanes of a `vmap`, which may run after the guards are final
    # Edges of the padded image that are skipped, so that an infinite tap does not make NaN of their zeros. Only the
    # compiler sets them, when it restates a transposed convolution.
    margins: Widths = ()

    @property
    def unpadded(self) -> "Geometry":
        return self._replace(padding=((0, 0),) * len(self.padding))

    def positions(self, spatial: Shape, window: Shape) -> Shape:
        """How many places the window takes along each axis."""
        counts = []
        for size, taps, stride, dilation, (before, after) in zip(spatial, window, *self[:3], strict=True):
            room = before + size + after - ((taps - 1) * dilation + 1)
            if not must_reach(room, 0):
                raise ShapeError(
                    f"the window {hints(window)} with dilation {self.dilations} is larger than the input "
                    f"{hints(spatial)} and its padding. Give a larger input or more padding."
                )
            counts.append(room // stride + 1)
        return tuple(counts)


def channels_decide(window: Shape, geometry: Geometry) -> bool:
    """Whether the channels may choose the algorithm: true of grouped convolutions, and where the window, or one
    phase of its stride, may be 3×3 (Winograd's case)."""
    steps = [stride // math.gcd(stride, dilation) for stride, dilation in zip(geometry.strides, geometry.dilations)]
    return geometry.groups > 1 or (len(window) == 2 and all(taps > 2 * step for taps, step in zip(window, steps)))


def fixed_filters(filters: Shape, geometry: Geometry) -> Shape:
    """Make static the sizes that choose the algorithm and the order of its sums: the window, and some channels."""
    window = tuple(map(fixed, filters[:-2]))
    decide = channels_decide(window, geometry)
    return (*window, *(fixed(size) if decide and may_specialise(size) else size for size in filters[-2:]))


def _conv_type(x: ArrayType, filters: ArrayType, geometry: Geometry, dtype: DType | None = None) -> ArrayType:
    *window, channels, out_channels = fixed_filters(filters.shape, geometry)
    if not must_equal(x.shape[-1], channels * geometry.groups):
        raise ShapeError(
            f"the input has {hint(x.shape[-1])} channels, but the weight expects {hint(channels)} in each of "
            f"{geometry.groups} groups."
        )
    if not must_equal(out_channels % geometry.groups, 0):
        raise ShapeError(
            f"the weight's {hint(out_channels)} output channels do not split into {geometry.groups} groups."
        )
    positions = geometry.positions(x.shape[1:-1], tuple(window))
    return ArrayType((x.shape[0], *positions, out_channels), result_dtype(x, filters, dtype))


def _input_gradient_type(
    dy: ArrayType, filters: ArrayType, geometry: Geometry, spatial: Shape, dtype: DType | None = None
) -> ArrayType:
    if not must_equal(dy.shape[-1], filters.shape[-1]):
        raise ShapeError(f"the input has {hint(dy.shape[-1])} channels, but the weight has {hint(filters.shape[-1])}.")
    shape = (dy.shape[0], *spatial, fixed_filters(filters.shape, geometry)[-2] * geometry.groups)
    return ArrayType(shape, result_dtype(dy, filters, dtype))


def _filter_gradient_type(
    x: ArrayType, dy: ArrayType, geometry: Geometry, window: Shape, dtype: DType | None = None
) -> ArrayType:
    width = fixed(x.shape[-1]) // geometry.groups if geometry.groups > 1 else x.shape[-1]
    return ArrayType((*window, width, dy.shape[-1]), result_dtype(x, dy, dtype))


conv = Primitive("conv", _conv_type, family="product")
conv_input_gradient = Primitive("conv_input_gradient", _input_gradient_type, family="product")
conv_filter_gradient = Primitive("conv_filter_gradient", _filter_gradient_type, family="product")


def _conv_transpose(dy: Value, x: Any, filters: Any, **params: Any) -> Tangents:
    return [
        if_linear(x, lambda: conv_input_gradient(dy, filters, spatial=x.shape[1:-1], **params)),
        if_linear(filters, lambda: conv_filter_gradient(x, dy, window=filters.shape[:-2], **params)),
    ]


def _input_gradient_transpose(x: Value, dy: Any, filters: Any, spatial: Shape, **params: Any) -> Tangents:
    return [
        if_linear(dy, lambda: conv(x, filters, **params)),
        if_linear(filters, lambda: conv_filter_gradient(x, dy, window=filters.shape[:-2], **params)),
    ]


def _filter_gradient_transpose(filters: Value, x: Any, dy: Any, window: Shape, **params: Any) -> Tangents:
    return [
        if_linear(x, lambda: conv_input_gradient(dy, filters, spatial=x.shape[1:-1], **params)),
        if_linear(dy, lambda: conv(x, filters, **params)),
    ]


bilinear(conv, in_operand_dtypes(_conv_transpose))
bilinear(conv_input_gradient, in_operand_dtypes(_input_gradient_transpose))
bilinear(conv_filter_gradient, in_operand_dtypes(_filter_gradient_transpose))


def _windows_type(x: ArrayType, window: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]) -> ArrayType:
    positions = Geometry(strides, dilations, ((0, 0),) * len(window)).positions(x.shape[1:-1], window)
    return ArrayType((x.shape[0], *positions, *window, x.shape[-1]), x.dtype)


# Every window of an image, as (batch, *positions, *window, channels). Pooling is a reduction of this.
windows = Primitive("windows", _windows_type, family="view")
linear(windows, lambda ct, x, window, **steps: [overlap_add(ct, spatial=x.shape[1:-1], **steps)])

# Windows laid back where they came from, and summed where they overlap.
overlap_add: Primitive = Primitive(
    "overlap_add", lambda x, spatial, strides, dilations: ArrayType((x.shape[0], *spatial, x.shape[-1]), x.dtype)
)
linear(overlap_add, lambda ct, x, spatial, **steps: [windows(ct, window=x.shape[1 + len(spatial) : -1], **steps)])
