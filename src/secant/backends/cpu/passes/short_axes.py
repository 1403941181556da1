"""Rules for ops whose last axis is too short to fill a vector. They lay the vectors along another axis instead."""

from secant.backends.cpu.kernels.loops import CHEAP, accumulator_dtype
from secant.base.dtypes import DType, float32, float64
from secant.base.sizes import hint, is_one, product
from secant.compiler.rewriting import Rules, made_by, maker_of
from secant.core.primitive import Primitive
from secant.core.registry import primitives
from secant.core.value import Value
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import broadcast, slice_axis, transpose
from secant.primitives.reductions import Reduction, reduce_sum
from secant.primitives.rules import reshape_to

LONGEST_UNROLLED = 4  # no target's vectors are narrower, so the terms combine in the order of a reduction's lanes
MANY_ROWS = 1024
DEEPEST_RECOMPUTED = 4  # levels of elementwise ops

rules = Rules()


@rules.on("matmul")
def matrix_by_vectors(_: Primitive, x: Value, y: Value, dtype: DType | None = None) -> Value | None:
    """One matrix times columns is those columns, as rows, times its transpose: a GEMV, or a GEMM for a batch."""
    count, k_size, rows = product(y.shape[:-2]), y.shape[-2], product(x.shape[:-1])
    is_one_matrix = is_one(product(x.shape[:-2])) or (is_one(count) and maker_of(x) not in (broadcast, transpose))
    if not is_one(y.shape[-1]) or is_one(rows) or dtype or not is_one_matrix:
        return None
    shape, matrix = matmul.type_rule(x.type, y.type).shape, swap_last(reshape_to(x, (rows, k_size)))
    if x.dtype == float32 or (x.dtype == float64 and not is_one(count)):
        return reshape_to(matmul(reshape_to(y, (count, k_size)), matrix), shape)
    if x.dtype == float64 and made_by(x, transpose):  # there is no GEMV, but the sum can still run along memory
        return reshape_to(reduce_sum(matrix * reshape_to(y, (k_size, 1)), axes=(0,)), shape)
    return None


@rules.on("reduce_sum", "reduce_max", "reduce_min")
def unroll_short_rows(reduction: Reduction, x: Value, axes: tuple[int, ...]) -> Value | None:
    """Many rows of a few elements, such as the coordinates of points, are combined column by column."""
    length = x.shape[-1] if axes == (x.ndim - 1,) and x.dtype in (float32, float64) else None
    if not isinstance(length, int) or not 1 < length <= LONGEST_UNROLLED or hint(x.size) < MANY_ROWS * length:
        return None
    combine, wide = primitives[reduction.combine], accumulator_dtype(reduction.name, x.dtype)
    terms = [_column(x, i, DEEPEST_RECOMPUTED).astype(wide) for i in range(length)]
    for half in (2, 1):
        terms = [combine(term, terms[i + half]) if terms[i + half :] else term for i, term in enumerate(terms[:half])]
    total = terms[0].astype(x.dtype)
    return total + 0 if reduction is reduce_sum else total  # a sum of negative zeros is positive


def _column(x: Value, place: int, depth: int) -> Value:
    """It is computed from the operands' columns where that is cheap, so that x need not be stored."""
    if not x.ndim or is_one(x.shape[-1]):
        return x
    primitive = maker_of(x)
    if depth and primitive and primitive.name in CHEAP and (made := made_by(x, primitive)):
        return primitive(*(_column(operand, place, depth - 1) for operand in made.operands), **made.params)
    return slice_axis(x, x.ndim - 1, place, 1)
