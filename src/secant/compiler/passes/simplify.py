"""Rules that leave fewer or cheaper ops. Broadcasts and reshapes move after elementwise ops, out of fusion's way."""

import cmath
import math
from typing import Any

from secant.base import dtypes
from secant.base.sizes import Shape, Size, hint, is_one, same, same_shape
from secant.compiler.rewriting import Rules, is_computed, is_zeros, made_by, uniform_number
from secant.core.graph import Graph
from secant.core.primitive import Composite, Primitive
from secant.core.value import Value
from secant.primitives.elementwise import add
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import Widths, broadcast, concat, permuted, reshape, transpose, update_slice
from secant.primitives.rules import broadcast_shapes, broadcast_to, full, reshape_to

MOST_PARTS = 16  # of a split

rules = Rules()


@rules.on("composite")
def decompose(composite: Composite, *operands: Value, **params: Any) -> Any:
    composite.type_rule(*(operand.type for operand in operands), **params)
    return composite.decomposition(*operands, **params)


@rules.on("call")
def inline(_: Primitive, *operands: Value, graph: Graph, sizes: Shape) -> list[Value]:
    return graph.evaluate(operands, sizes)


@rules.on("stop_gradient")
def drop(_: Primitive, x: Value) -> Value:
    return x


@rules.on("reshape")
def merge_reshapes(_: Primitive, x: Value, shape: Shape) -> Value | None:
    if made := made_by(x, reshape):
        return reshape_to(made.operands[0], shape)
    if (made := made_by(x, broadcast)) and is_one(made.operands[0].size):
        return broadcast_to(reshape_to(made.operands[0], ()), shape)
    return x if same_shape(x.shape, shape) else None


@rules.on("transpose")
def merge_transposes(_: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    if made := made_by(x, transpose):
        return permuted(made.operands[0], [made.params["axes"][axis] for axis in axes])
    return x if list(axes) == sorted(axes) else None


@rules.on("transpose")
def transpose_of_matmul(_: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    """(aᵀ b)ᵀ, which is the gradient of a weight that is stored transposed, is bᵀ a."""
    made = made_by(x, matmul) if x.ndim == 2 else None
    transposed = made and made_by(made.operands[0], transpose)
    return matmul(swap_last(made.operands[1]), transposed.operands[0], **made.params) if made and transposed else None


@rules.on("broadcast")
def merge_broadcasts(_: Primitive, x: Value, shape: Shape) -> Value | None:
    if made := made_by(x, broadcast):
        return broadcast_to(made.operands[0], shape)
    return x if same_shape(x.shape, shape) else None


@rules.on("slice")
def whole_slice(_: Primitive, x: Value, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> Value | None:
    return x if same_shape(x.shape, shape) and set(steps) <= {1} else None


@rules.on("pad")
def no_padding(_: Primitive, x: Value, filler: Value, widths: Widths) -> Value | None:
    return x if all(same(width, 0) for pair in widths for width in pair) else None


@rules.on("concat")
def one_part(_: Primitive, *parts: Value, axis: int) -> Value | None:
    return parts[0] if len(parts) == 1 else None


@rules.on("add")
def parts_side_by_side(_: Primitive, x: Value, y: Value) -> Value | None:
    """The gradient of a split is a sum of parts, each among zeros. If they fill an axis, it is their concat."""
    terms = [x, y]
    parts: list[tuple[Shape, Value]] = []  # each with its starts
    while terms and len(terms) + len(parts) <= MOST_PARTS:
        if not same_shape((term := terms.pop()).shape, x.shape) or x.dtype not in dtypes.FLOATS:
            return None
        if made := made_by(term, add):
            terms += made.operands
        elif (made := made_by(term, update_slice)) and is_zeros(made.operands[0]) and {*made.params["steps"]} == {1}:
            parts.append((made.params["starts"], made.operands[1]))
        else:
            return None
    axes = {axis for _, part in parts for axis, size in enumerate(part.shape) if not same(size, x.shape[axis])}
    if terms or len(axes) != 1:
        return None
    axis = axes.pop()
    end: Size = 0
    parts.sort(key=lambda pair: hint(pair[0][axis]))
    for starts, part in parts:
        if not same(starts[axis], end):
            return None
        end += part.shape[axis]
    # Adding zero turns -0.0 into 0.0, as the sum does.
    return concat(*(part + 0 for _, part in parts), axis=axis) if same(end, x.shape[axis]) else None


@rules.on("reduction")
def axes_of_one(reduction: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    longer = tuple(axis for axis in axes if not is_one(x.shape[axis]))
    return x if not longer else reduction(x, axes=longer) if longer != axes else None


@rules.on("product")
def empty_product(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    result = primitive.type_rule(*(operand.type for operand in operands), **params)
    return full(result.shape, 0, result.dtype) if any(same(x.size, 0) for x in operands) else None


@rules.on("chain", "scale")
def chain_by_constant(_: Primitive, x: Value, y: Value) -> Value | None:
    numbers = [number for number in map(uniform_number, (x, y)) if number is not None]
    return x * y if x.dtype in dtypes.FLOATS and any(n != 0 and cmath.isfinite(n) for n in numbers) else None


@rules.on("multiply")
def times_one(_: Primitive, x: Value, y: Value) -> Value | None:
    for one, other in ((x, y), (y, x)):
        if x.dtype in dtypes.REAL and uniform_number(one) == 1:
            return broadcast_to(other, broadcast_shapes(x.shape, y.shape))
    return None


@rules.on("divide")
def by_power_of_two(_: Primitive, x: Value, y: Value) -> Value | None:
    divisor = uniform_number(y) if x.dtype in dtypes.FLOATS else None
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return broadcast_to(x * (1 / divisor), broadcast_shapes(x.shape, y.shape))


@rules.on("pow")
def small_power(_: Primitive, x: Value, y: Value) -> Value | None:
    exponent = uniform_number(y)
    if exponent not in ((1, 2) if x.dtype in dtypes.HALVES else (1, 2, 3)) or x.dtype in dtypes.COMPLEX:
        return None
    return broadcast_to(math.prod([x] * (int(exponent) - 1), start=x), broadcast_shapes(x.shape, y.shape))


@rules.on("elementwise")
def broadcast_afterwards(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    """Elementwise ops broadcast by themselves, so the work is done on the smaller operands."""
    sources = [made_by(operand, broadcast) for operand in operands]
    if not any(sources):
        return None
    result = primitive(*(made.operands[0] if made else x for made, x in zip(sources, operands)), **params)
    return broadcast_to(result, broadcast_shapes(*(x.shape for x in operands)))


@rules.on("elementwise")
def reshape_afterwards(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    """Beside scalars alone, a reshaped operand can be used as it was computed."""
    shaped = [x for x in operands if not is_one(x.size) or (x.ndim and is_computed(x))]
    sources = {x: made.operands[0] for x in shaped if (made := made_by(x, reshape)) and is_computed(made.operands[0])}
    if not shaped or any(x not in sources for x in shaped):
        return None
    first = shaped[0]
    if not all(same_shape(x.shape, first.shape) and same_shape(sources[x].shape, sources[first].shape) for x in shaped):
        return None
    result = primitive(*(sources.get(x) or reshape_to(x, ()) for x in operands), **params)
    return reshape_to(result, broadcast_shapes(*(x.shape for x in operands)))
