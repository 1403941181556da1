"""Rules that give the kernels of linear systems one matrix for each right side."""

from secant.base.sizes import is_one, product, same_shape
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.movement import permuted
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to

rules = Rules()


@rules.on("solve")
def with_equal_stacks(solve: Primitive, a: Value, b: Value, part: str) -> Value | None:
    """A single matrix is factorised once, with every right side among the columns."""
    if same_shape(a.shape[:-2], b.shape[:-2]):
        return None
    stack, (rows, columns) = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    if not is_one(product(a.shape[:-2])):
        return solve(broadcast_to(a, (*stack, rows, rows)), broadcast_to(b, (*stack, rows, columns)), part=part)
    count = product(stack)
    sides = reshape_to(permuted(reshape_to(b, (count, rows, columns)), (1, 0, 2)), (rows, count * columns))
    found = reshape_to(solve(reshape_to(a, (rows, rows)), sides, part=part), (rows, count, columns))
    return reshape_to(permuted(found, (1, 0, 2)), (*stack, rows, columns))
