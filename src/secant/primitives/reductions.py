"""Reductions, and the recurrence behind running sums and products.

A reduced axis stays, with size 1; `axes` are sorted.
"""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import NUMERIC, ORDERED, DType, float32, promote
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_reach
from secant.core.primitive import Primitive
from secant.core.registry import gradients, primitives, transposes
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import isnan, scale, select
from secant.primitives.movement import pad
from secant.primitives.rules import Tangents, add_tangents, broadcast_to, common_dtype, linear


class Reduction(Primitive):
    """Folds axes with the elementwise primitive named `combine`. With no identity, an axis must not be empty."""

    def __init__(self, name: str, combine: str, accepts: frozenset[DType], identity: int | None) -> None:
        super().__init__(name, self._type, family="reduction")
        self.combine, self.accepts, self.identity = combine, accepts, identity

    def _type(self, x: ArrayType, axes: tuple[int, ...]) -> ArrayType:
        if self.identity is None and not all(must_reach(x.shape[axis], 1) for axis in axes):
            raise ShapeError(f"there is no {self.combine} of nothing, and {hints(x.shape)} is empty along {axes}.")
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return ArrayType(shape, common_dtype([x], self.accepts))


def reduction_named(name: str) -> Reduction:
    reduction = primitives[name]
    assert isinstance(reduction, Reduction)
    return reduction


reduce_sum = Reduction("reduce_sum", "add", NUMERIC, identity=0)
reduce_prod = Reduction("reduce_prod", "multiply", NUMERIC, identity=1)
reduce_max = Reduction("reduce_max", "maximum", ORDERED, identity=None)
reduce_min = Reduction("reduce_min", "minimum", ORDERED, identity=None)

linear(reduce_sum, lambda ct, x, axes: [broadcast_to(ct, x.shape)])


def _extreme_derivative(reduction: Reduction) -> Any:
    def rule(primals: Sequence[Value], tangents: Any, axes: tuple[int, ...]) -> tuple[Value, Value]:
        (x,), (dx,) = primals, tangents
        result = reduction(x, axes=axes)
        wins = x.equals(result) | isnan(x)
        ties = reduce_sum(wins.astype(promote(x.dtype, float32)), axes=axes)  # float16 cannot count past 65504
        return result, scale(reduce_sum(select(wins, dx, 0), axes=axes), (1 / ties).astype(x.dtype))

    return rule


gradients["reduce_max"] = _extreme_derivative(reduce_max)
gradients["reduce_min"] = _extreme_derivative(reduce_min)


@gradients.register("reduce_prod")
def _prod_derivative(primals: Sequence[Value], tangents: Any, axes: tuple[int, ...]) -> tuple[Value, Value]:
    (x,), (dx,) = primals, tangents
    return reduce_prod(x, axes=axes), reduce_sum(scale(dx, product_of_others(x, axes)), axes=axes)


def product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    """For each element, the product of the rest: that of those before it times that of those after it.

    Dividing the whole product by the element would fail at zeros, at infinities, and wherever it underflows.
    """
    *leading, axis = axes
    before, after = (running_product_before(x, axis, reverse) for reverse in (False, True))
    if not leading:
        return before * after
    return before * after * product_of_others(reduce_prod(x, axes=(axis,)), tuple(leading))


def running_product_before(x: Value, axis: int, reverse: bool) -> Value:
    shifted = _shifted(x, 1, axis, reverse)
    first = _shifted(broadcast_to(x.like(0), x.shape), 1, axis, reverse)
    return recurrence(first, shifted, axis=axis, reverse=reverse)


def _shifted(x: Value, filler: int, axis: int, reverse: bool) -> Value:
    """x moved one place in the direction of travel."""
    move = (-1, 1) if reverse else (1, -1)
    return pad(x, x.like(filler), widths=tuple(move if a == axis else (0, 0) for a in range(x.ndim)))


# y[i] = terms[i] + factors[i] * y[i - 1] along an axis, with y[0] = terms[0]. It gives running sums and products, and
# it is its own derivative. `factors` broadcast to `terms`. A scalar one is always 1, and makes a running sum.
recurrence = Primitive(
    "recurrence", lambda terms, factors, axis, reverse: ArrayType(terms.shape, common_dtype([terms, factors], NUMERIC))
)


@gradients.register("recurrence")
def _recurrence_derivative(primals: Sequence[Value], tangents: Any, axis: int, reverse: bool) -> tuple[Value, Value]:
    (terms, factors), (d_terms, d_factors) = primals, tangents
    y = recurrence(terms, factors, axis=axis, reverse=reverse)
    driven: Any = add_tangents([d_terms, d_factors and scale(d_factors, _shifted(y, 0, axis, reverse))])
    return y, recurrence(driven, factors, axis=axis, reverse=reverse)


@transposes.register("recurrence")
def _recurrence_transpose(ct: Value, terms: Any, factors: Value, axis: int, reverse: bool) -> Tangents:
    if factors.ndim:
        factors = _shifted(broadcast_to(factors, ct.shape), 0, axis, not reverse)
    return [recurrence(ct, factors, axis=axis, reverse=not reverse), None]


def cumulative_sum(x: Value, axis: int, reverse: bool = False) -> Value:
    return recurrence(x, x.like(1), axis=axis, reverse=reverse)
