"""Rules that restate ops in the forms that the CPU's kernels want, after those that all targets share."""

from typing import Any

from secant.base.sizes import same
from secant.compiler.expansion import zero_padded
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.convolution import Geometry

rules = Rules()


@rules.on("conv", "conv_filter_gradient")
def pad_first(primitive: Primitive, x: Value, other: Value, geometry: Geometry, **params: Any) -> Value | None:
    """With the zeros in memory, every window is a strided view, and the inner loop has no edge cases."""
    if all(same(width, 0) for pair in geometry.padding for width in pair):
        return None
    bare = geometry._replace(padding=((0, 0),) * len(geometry.padding))
    return primitive(zero_padded(x, geometry.padding), other, geometry=bare, **params)
