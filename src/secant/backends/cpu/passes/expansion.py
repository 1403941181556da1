"""Rules that restate ops in the forms that the CPU's kernels want, after those that all targets share."""

from typing import Any

from secant.base.dtypes import HALVES, DType, float32, float64
from secant.base.sizes import is_one, product, same
from secant.compiler.passes.expansion import zero_padded
from secant.compiler.rewriting import Rules, made_by
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.convolution import Geometry, windows
from secant.primitives.matmul import matmul
from secant.primitives.reductions import reduce_sum

rules = Rules()


def operand_dtypes(primitive: Primitive, x: Value, y: Value, dtype: DType) -> tuple[DType, DType]:
    """The GEMM and GEMV kernels widen a matmul's 16-bit right operand as they read it."""
    return dtype, y.dtype if primitive is matmul and dtype == float32 and y.dtype in HALVES else dtype


@rules.on("conv", "conv_filter_gradient")
def pad_first(primitive: Primitive, x: Value, other: Value, geometry: Geometry, **params: Any) -> Value | None:
    """With the zeros in memory, every window is a strided view, and the inner loop has no edge cases."""
    if all(same(width, 0) for pair in geometry.padding for width in pair):
        return None
    x, bare = padded(x, geometry)
    return primitive(x, other, geometry=bare, **params)


def padded(x: Value, geometry: Geometry) -> tuple[Value, Geometry]:
    return zero_padded(x, geometry.padding), geometry.unpadded


@rules.on("reduce_sum")
def in_two_stages(_: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    """A sum over all the pixels would be one long walk for each few channels. Summing each line first reads memory
    in order, and gives every thread some work."""
    is_tall = len(axes) > 1 and not is_one(product(x.shape[axes[-1] + 1 :])) and not made_by(x, windows)
    if not is_tall or x.dtype not in (float32, float64):
        return None
    return reduce_sum(reduce_sum(x, axes=axes[1:]), axes=axes[:1])
