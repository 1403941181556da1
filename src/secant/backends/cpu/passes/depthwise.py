"""Rules that give depthwise convolutions, and their filter gradients, to kernels of their own."""

from secant.backends.cpu.kernels import separable
from secant.backends.cpu.kernels.depthwise import WIDEST_WINDOW
from secant.backends.cpu.passes.expansion import padded
from secant.backends.cpu.passes.int16_activations import int16_steps, prefers_int16
from secant.backends.cpu.passes.requantization import as_native_bytes
from secant.base.dtypes import float32, float64, int32
from secant.base.sizes import Shape, hint, hints, is_one, is_static, product
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.convolution import Geometry, conv
from secant.primitives.movement import broadcast
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import reshape_to
from secant.quantization.products import centered

LARGE_RESULT = 2048  # elements; a smaller one does not repay compiling a kernel for its epilogue

rules = Rules()
in_integers = Rules()  # these come before the composites are decomposed


def _separable_type(x: ArrayType, filters: ArrayType, *zero: ArrayType, geometry: Geometry) -> ArrayType:
    shape = conv.type_rule(ArrayType(x.shape, float32), filters, geometry).shape
    return ArrayType(shape, float32 if x.dtype == float32 else int32)


# It may join the convolutions around it. Bytes come with their zero point, and integers with whole float32 filters.
separable_conv = Primitive("separable_conv", _separable_type, family="product")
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
    size = hint(product(conv.type_rule(x.type, filters.type, geometry).shape))
    if x.dtype == float32 and _fits_ring(filters, geometry) and size >= LARGE_RESULT:
        x, geometry = _one_filter_each(x, filters, geometry)
        return separable_conv(x, filters, geometry=geometry)
    x, geometry = padded(x, geometry)
    x, geometry = _one_filter_each(x, filters, geometry)
    return depthwise_conv(x, filters, geometry=geometry)


@in_integers.on("integer_conv")
def bytes_by_channel(
    _: Primitive, x: Value, filters: Value, x_zero: Value, filter_zero: Value, geometry: Geometry
) -> Value | None:
    if not 1 < geometry.groups == hint(x.shape[-1]) or not is_one(x_zero.size) or not _fits_ring(filters, geometry):
        return None
    x, zero = as_native_bytes(x), as_native_bytes(reshape_to(x_zero, ()))
    x, *zeros = (int16_steps(x, zero),) if prefers_int16() else (x, zero)
    x, geometry = _one_filter_each(x, filters, geometry)
    return separable_conv(x, centered(filters, filter_zero, float32), *zeros, geometry=geometry)


def _fits_ring(filters: Value, geometry: Geometry) -> bool:
    window = hints(filters.shape[:-2])
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(window, geometry.dilations)]
    is_plain = len(window) in (1, 2) and is_static(filters.shape) and all(filters.shape) and not geometry.margins
    return is_plain and max(spans) <= separable.WIDEST_WINDOW and max(geometry.strides) <= separable.LONGEST_STRIDE


def _one_filter_each(x: Value, filters: Value, geometry: Geometry) -> tuple[Value, Geometry]:
    """A channel that several filters read is repeated."""
    if (copies := hint(filters.shape[-1]) // geometry.groups) > 1:
        repeated = broadcast(reshape_to(x, (*x.shape, 1)), shape=(*x.shape, copies))
        x = reshape_to(repeated, (*x.shape[:-1], copies * geometry.groups))
    return x, geometry._replace(groups=copies * geometry.groups)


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
