"""Least squares as one op, so that the CPU factorises a tall matrix once and never forms its pseudo-inverse."""

from secant.base.dtypes import real_part
from secant.base.sizes import Size
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.primitives.factorisations import svdvals
from secant.primitives.linear_systems import pinv
from secant.primitives.rules import broadcast_shapes


def _least_squares(a: Value, b: Value, rtol: Value, inner: Size) -> list[Value]:
    """The solution, and the `inner` singular values of a."""
    return [pinv(a, rtol) @ b, svdvals(a, inner=inner)]


def _result_types(a: ArrayType, b: ArrayType, rtol: ArrayType, inner: Size) -> list[ArrayType]:
    solution = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1])
    return [ArrayType(solution, a.dtype), ArrayType((*a.shape[:-2], inner), real_part(a.dtype))]


least_squares = Composite(_least_squares, _result_types, name="least_squares", many_results=True)
