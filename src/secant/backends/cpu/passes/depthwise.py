"""Rules that give depthwise convolutions, and their filter gradients, to kernels of their own."""

from secant.backends.cpu.kernels.depthwise import WIDEST_WINDOW
from secant.backends.cpu.passes.expansion import padded
from secant.base.dtypes import float32, float64
from secant.base.sizes import Shape, hint
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.convolution import Geometry, conv
from secant.primitives.movement import broadcast
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import reshape_to

rules = Rules()
depthwise_conv = Primitive("depthwise_conv", conv.type_rule, family="product")
# Each image's share of the filter gradient.
depthwise_gradients = Primitive(
    "depthwise_gradients", lambda x, dy, geometry, window: ArrayType((x.shape[0], *window, x.shape[-1]), x.dtype)
)


def _is_depthwise(x: Value, geometry: Geometry, window: Shape) -> bool:
    return bool(window) and x.dtype in (float32, float64) and 1 < geometry.groups == hint(x.shape[-1])


@rules.on("conv")
def by_channel(_: Primitive, x: Value, filters: Value, geometry: Geometry) -> Value | None:
    if not _is_depthwise(x, geometry, filters.shape[:-2]):
        return None
    x, geometry = padded(x, geometry)
    if (copies := hint(filters.shape[-1]) // geometry.groups) > 1:  # several filters read each channel
        repeated = broadcast(reshape_to(x, (*x.shape, 1)), shape=(*x.shape, copies))
        x = reshape_to(repeated, (*x.shape[:-1], copies * geometry.groups))
    return depthwise_conv(x, filters, geometry=geometry._replace(groups=copies * geometry.groups))


@rules.on("conv_filter_gradient")
def gradient_by_channel(_: Primitive, x: Value, dy: Value, geometry: Geometry, window: Shape) -> Value | None:
    if (
        not _is_depthwise(x, geometry, window)
        or hint(dy.shape[-1]) != geometry.groups
        or hint(window[-1]) > WIDEST_WINDOW
    ):
        return None
    x, geometry = padded(x, geometry)
    shares = depthwise_gradients(x, dy, geometry=geometry, window=window)
    return reshape_to(reduce_sum(shares, axes=(0,)), (*window, 1, x.shape[-1]))
