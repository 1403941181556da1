"""Helpers for stacks of matrices, which the rules of linear algebra share."""

from typing import Any

from secant.base.dtypes import COMPLEX, complex64, complex128, float32, float64
from secant.base.sizes import Shape, Size, hint, product
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import chain, conj, real, select
from secant.primitives.matmul import swap_last
from secant.primitives.movement import iota, slice_axis
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import broadcast_shapes, common_dtype, reshape_to

FACTORABLE = frozenset({float32, float64, complex64, complex128})

LEAST_REDUCED = 1 << 11  # elements

# Why a kernel fails
SINGULAR = "the matrix is singular. Use lstsq or pinv, or add a small multiple of the identity."
INDEFINITE = "the matrix is not positive definite. Add a small multiple of the identity, or use eigh."
NOT_FINITE = "the matrix holds NaN or infinity. Find those elements with sc.isfinite."


def is_oblong(x: ArrayType | Value) -> bool:
    """Whether the CPU reduces these real matrices to square ones before it finds their singular values."""
    if x.dtype in COMPLEX or not all(isinstance(size, int) for size in x.shape[-2:]) or not hint(product(x.shape)):
        return False
    shorter, longer = sorted(map(hint, x.shape[-2:]))
    return longer >= 2 * shorter and shorter * longer >= LEAST_REDUCED


def conjugate(x: Value) -> Value:
    return conj(x) if x.dtype in COMPLEX else x


def real_of(x: Value) -> Value:
    return real(x) if x.dtype in COMPLEX else x


def adjoint(x: Value) -> Value:
    return conjugate(swap_last(x))


def hermitian_part(x: Value) -> Value:
    return chain(x + adjoint(x), x.like(0.5))


def heights(shape: Shape) -> Value:
    """How far above the main diagonal each element of a matrix lies."""
    rows, columns = shape[-2:]
    return iota(shape=(1, columns), start=0) - iota(shape=(rows, 1), start=0)


def triangle(x: Value, lower: bool) -> Value:
    return select(heights(x.shape) <= 0 if lower else heights(x.shape) >= 0, x, 0)


def as_row(vector: Value) -> Value:
    return reshape_to(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Value) -> Value:
    return reshape_to(vector, (*vector.shape, 1))


def column_sums(x: Value) -> Value:
    return reshape_to(reduce_sum(x, axes=(x.ndim - 2,)), (*x.shape[:-2], x.shape[-1]))


def total(x: Value) -> Value:
    """The sum of each matrix."""
    return reshape_to(reduce_sum(x, axes=(x.ndim - 2, x.ndim - 1)), x.shape[:-2])


def first_columns(x: Value, count: Size) -> Value:
    return slice_axis(x, x.ndim - 1, 0, count)


def broadcast_type(*operands: ArrayType, **params: Any) -> ArrayType:
    """Matrices like the last operand's, in a stack to which those of all the operands broadcast."""
    stack = broadcast_shapes(*(operand.shape[:-2] for operand in operands))
    return ArrayType((*stack, *operands[-1].shape[-2:]), common_dtype(operands, FACTORABLE))
