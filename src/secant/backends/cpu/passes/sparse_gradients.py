"""Rules for a training step, where an embedding's gradient is a few rows among zeros. It is never stored whole.

The rows are summed in a small table, which the update reads through an index. Plain gradient descent touches only those
rows of the weight. The bits are those of the dense update.
"""

from secant.base.dtypes import float32, float64, int64
from secant.base.sizes import hint, same_shape
from secant.compiler.rewriting import Rules, is_zeros, made_by
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.elementwise import multiply, select
from secant.primitives.indexing import scatter, take
from secant.primitives.movement import iota
from secant.primitives.rules import full, reshape_to
from secant.primitives.sorting import argsort, searchsorted

LARGE_TABLE = 1 << 18  # elements
NARROWEST = 16
SMALL_SHARE = 8  # at most one row in so many is touched

rules = Rules()
slot_of_row = Primitive("slot_of_row", scatter.type_rule)  # a scatter, by which the second rule knows such a gradient


@rules.on("scatter")
def compact_rows(_: Primitive, x: Value, indices: Value, rows: Value, axis: int, add: bool) -> Value | None:
    if not add or axis or x.ndim != 2 or x.dtype not in (float32, float64) or not is_zeros(x):
        return None
    (height, width), count = x.shape, indices.size
    if hint(x.size) < LARGE_TABLE or hint(width) < NARROWEST or not 0 < hint(count) * SMALL_SHARE <= hint(height):
        return None
    places = reshape_to(indices, (count,))
    places = select(places < 0, places + iota(shape=(), start=height), places)
    ordered = take(places, argsort(places, count=count, descending=False), axis=0)
    slots = searchsorted(ordered, places, side="left") + 1  # equal places share one, and slot 0 stays zeros
    sums = scatter(full((count + 1, width), 0, x.dtype), slots, reshape_to(rows, (count, width)), axis=0, add=True)
    return take(sums, slot_of_row(full((height,), 0, int64), places, slots, axis=0, add=False), axis=0)


@rules.on("subtract")
def descend_by_rows(_: Primitive, weight: Value, step: Value) -> Value | None:
    """`weight - rate * gradient`. The other rows lose `rate * 0`, a pass that is skipped if it changes nothing."""
    factors = made_by(step, multiply) if same_shape(weight.shape, step.shape) else None
    rate, gradient = sorted(factors.operands, key=lambda x: x.ndim) if factors else (step, step)
    lookup = None if rate.ndim else made_by(gradient, take)
    index = lookup and made_by(lookup.operands[1], slot_of_row)
    if not (lookup and index):
        return None
    sums, (_zeros, places, slots) = lookup.operands[0], index.operands
    rows = take(weight, places, axis=0) - rate * take(sums, slots, axis=0)
    return scatter(weight - rate * 0, places, rows, axis=0, add=False)
