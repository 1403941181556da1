"""Which convolutions go by Winograd's method.

The choice never depends on a dimension that may be dynamic, so that it cannot change a call's bits.
"""

import numpy as np

from secant.backends.cpu.kernels.winograd import (
    WINDOW,
    Points,
)
from secant.base.dtypes import float32
from secant.base.sizes import is_one
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import Value, from_host
from secant.primitives.convolution import Geometry, conv, fixed_filters
from secant.primitives.elementwise import floor, select
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import reshape_to

FEWEST_INPUTS, FEWEST_OUTPUTS = 16, 8  # channels; with fewer, the transforms cost more than they save
LARGE_FILTERS = 256 * 256  # pairs of channels; beyond this, reading four times the weights costs more than it saves
TWO_PAIRS, ONE_PAIR = Points((0.625, 1.5)), Points((1.0,))  # the first rounds less than the usual 1 and 2

rules = Rules()
winograd_conv = Primitive(
    "winograd_conv", lambda x, filters, *_, geometry, points: conv.type_rule(x, filters, geometry), family="product"
)


@rules.on("conv")
def by_winograd(_: Primitive, x: Value, filters: Value, geometry: Geometry) -> Value | None:
    *window, inputs, outputs = fixed_filters(filters.shape, geometry)
    is_plain = geometry.groups == 1 and {*geometry.strides, *geometry.dilations} == {1} and x.dtype == float32
    if not is_plain or window != [WINDOW] * 2:
        return None
    is_one_pixel = all(map(is_one, conv.type_rule(x.type, filters.type, geometry).shape[1:3]))
    if inputs < FEWEST_INPUTS or outputs < FEWEST_OUTPUTS or is_one_pixel:
        return None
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
