"""Which convolutions go by Winograd's method.

The choice never depends on a dimension that may be dynamic, so that it cannot change a call's bits. Sums of
integers are exact either way.
"""

import numpy as np

from secant.backends.cpu.kernels.int16_winograd import CHANNEL_STEP, FILTER_MATRIX, MOST_CHANNELS
from secant.backends.cpu.kernels.winograd import Points
from secant.backends.cpu.kernels.winograd_patches import WINDOW
from secant.backends.cpu.passes.int16_activations import int16_steps, prefers_int16
from secant.backends.cpu.passes.requantization import as_native_bytes
from secant.base.dtypes import float32, int16, int32
from secant.base.sizes import hint, hints, is_one, product
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value, from_host
from secant.primitives.convolution import Geometry, conv, fixed_filters
from secant.primitives.elementwise import floor, select
from secant.primitives.movement import permuted
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import reshape_to
from secant.quantization.products import centered

FEWEST_INPUTS, FEWEST_OUTPUTS = 16, 8  # channels; with fewer, the transforms cost more than they save
LARGE_FILTERS = 256 * 256  # pairs of channels; beyond this, reading four times the weights costs more than it saves
TWO_PAIRS, ONE_PAIR = Points((0.625, 1.5)), Points((1.0,))  # the first rounds less than the usual 1 and 2
# Evaluated integer filters are nearly three times as large, so small and large ones must serve this many pixels.
FEWEST_PIXELS = 36, 144

rules = Rules()
in_integers = Rules()  # these come before the composites are decomposed
winograd_conv = Primitive(
    "winograd_conv", lambda x, filters, *_, geometry, points: conv.type_rule(x, filters, geometry), family="product"
)


def _int16_type(x: ArrayType, pairs: ArrayType, geometry: Geometry) -> ArrayType:
    return ArrayType((x.shape[0], *geometry.positions(x.shape[1:-1], (WINDOW, WINDOW)), pairs.shape[-1] // 2), int32)


# The filters are (points, inputs / 2, 2 * outputs), in which two neighbouring inputs lie side by side.
int16_winograd_conv = Primitive("int16_winograd_conv", _int16_type, family="product")


def _channels(x: Value, filters: Value, geometry: Geometry) -> tuple[int, int] | None:
    """The inputs and the outputs, if the method fits."""
    *window, inputs, outputs = hints(fixed_filters(filters.shape, geometry))
    if geometry.groups > 1 or {*geometry.strides, *geometry.dilations} != {1} or window != [WINDOW] * 2:
        return None
    is_one_pixel = all(map(is_one, geometry.positions(x.shape[1:-1], (WINDOW, WINDOW))))
    return None if inputs < FEWEST_INPUTS or outputs < FEWEST_OUTPUTS or is_one_pixel else (inputs, outputs)


@in_integers.on("integer_conv")
def bytes_by_winograd(
    _: Primitive, x: Value, filters: Value, x_zero: Value, filter_zero: Value, geometry: Geometry
) -> Value | None:
    if not prefers_int16() or not is_one(x_zero.size) or not (channels := _channels(x, filters, geometry)):
        return None
    (inputs, outputs), pixels = channels, x.shape[0] * product(geometry.positions(x.shape[1:-1], (WINDOW, WINDOW)))
    if (
        inputs % CHANNEL_STEP
        or not 2 * FEWEST_INPUTS <= inputs <= MOST_CHANNELS
        or hint(pixels) < FEWEST_PIXELS[inputs * outputs > LARGE_FILTERS]
    ):
        return None
    matrix = from_host(np.kron(FILTER_MATRIX, FILTER_MATRIX).astype(float32))
    evaluated = matrix @ reshape_to(centered(filters, filter_zero, float32), (WINDOW**2, inputs * outputs))
    pairs = permuted(reshape_to(evaluated.astype(int16), (matrix.shape[0], inputs // 2, 2, outputs)), (0, 1, 3, 2))
    steps = int16_steps(as_native_bytes(x), as_native_bytes(x_zero))
    return int16_winograd_conv(steps, reshape_to(pairs, (*pairs.shape[:2], 2 * outputs)), geometry=geometry)


@rules.on("conv")
def by_winograd(_: Primitive, x: Value, filters: Value, geometry: Geometry) -> Value | None:
    if x.dtype != float32 or not (channels := _channels(x, filters, geometry)):
        return None
    inputs, outputs = channels
    points = TWO_PAIRS if inputs * outputs <= LARGE_FILTERS else ONE_PAIR
    is_direct = _has_whole_filter(filters)
    matrices = np.eye(points.count**2, WINDOW**2), np.kron(*[points.filter_matrix()] * 2)
    matrix = select(is_direct > 0, *(from_host(matrix.astype(np.float32)) for matrix in matrices))
    evaluated = matrix @ reshape_to(filters, (WINDOW**2, inputs * outputs))
    evaluated = reshape_to(evaluated, (points.count**2, inputs, outputs))
    return winograd_conv(x, filters, evaluated, is_direct, geometry=geometry, points=points)


def _has_whole_filter(filters: Value) -> Value:
    """1 if the taps of any output channel are whole numbers, else 0. Zeros alone do not count: they are exact anyway,
    and pruned networks have them."""
    kinds = select(floor(filters).equals(filters), (~filters.equals(0)).astype(float32), 2)
    is_whole = reduce_max(kinds, axes=(0, 1, 2)).equals(1)
    return reshape_to(reduce_max(is_whole.astype(float32), axes=(3,)), ())
