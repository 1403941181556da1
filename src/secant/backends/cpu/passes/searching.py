"""Rules that keep sorts, searches, segment reductions and interpolation whole, where they have a kernel."""

from typing import Any

from secant.base.dtypes import COMPLEX
from secant.base.sizes import is_one
from secant.compiler.passes.layout import through_take
from secant.compiler.rewriting import KEEP, Rules
from secant.core.primitive import Primitive
from secant.core.value import Value

rules = Rules()


@rules.on("sort")
def unless_complex(_: Primitive, x: Value, **params: Any) -> object:
    return None if x.dtype in COMPLEX else KEEP


@rules.on("true_indices", "reduce_segments", "order_of_random_keys")
def always(_: Primitive, *operands: Value, **params: Any) -> object:
    return KEEP


@rules.on("weighted_take")
def in_the_operand_layout(primitive: Primitive, x: Value, *tables: Value, axis: int) -> object:
    moved = through_take(primitive, x, *tables, axis=axis)
    return moved if moved is not None else None if x.dtype in COMPLEX else KEEP


@rules.on("arg_extreme")
def along_rows(_: Primitive, x: Value, axis: int, largest: bool) -> object:
    """Along any other axis, the two reductions that it decomposes into have a lane for each result."""
    return KEEP if all(map(is_one, x.shape[axis + 1 :])) else None
