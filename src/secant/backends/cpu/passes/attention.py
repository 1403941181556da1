"""Rules that give attention and its backward pass to their kernels. Float64 and empty operands are decomposed.

Heads are usually split off a projection by a transpose. Each result is stored in the order in which its operand was
before that, so the transpose that joins the heads again cancels.
"""

from typing import Any

from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, is_one, same
from secant.compiler.rewriting import Rules, made_by
from secant.composites.attention import Operands, Options, attention
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.movement import inverse, permuted, transpose
from secant.primitives.rules import full, sum_to

BACKWARD_TASKS = 16  # the backward pass splits its matrices into parts, to have about so many tasks

Order = tuple[int, ...]  # the axes of a result, from the outermost in memory to the innermost

rules = Rules()


def _stored(shape: Any, order: Order) -> ArrayType:
    return ArrayType(tuple(shape[axis] for axis in order), float32)


def _forward_type(*operands: ArrayType, options: Options, order: Order) -> list[ArrayType]:
    output, *statistics = attention.type_rule(*operands, options=options)
    return [_stored(output.shape, order), *statistics]


def _backward_type(*operands: ArrayType, options: Options, orders: tuple[tuple[str, Order], ...]) -> list[ArrayType]:
    x = options.named(operands[-len(options.given) :])
    return [operands[0] if name == "bias" else _stored(getattr(x, name).shape, order) for name, order in orders]


flash_attention = Primitive("flash_attention", _forward_type, many_results=True)
# If the bias varies, a first operand holds the zeros that its gradient is added to: (parts, batch, heads, 1, keys), or
# (1, batch, heads, queries, keys). The others are those of `attention_backward`.
flash_attention_backward = Primitive("flash_attention_backward", _backward_type, many_results=True)


def most_backward_parts(x: Operands) -> Size:
    return ceil_divide(BACKWARD_TASKS, x.key.shape[0] * x.key.shape[1])


@rules.on("attention")
def fuse_forward(_: Primitive, *operands: Value, options: Options) -> list[Value] | None:
    if not _has_kernel(x := options.named(operands)):
        return None
    order = _order_of(x.query)
    output, *statistics = flash_attention(*_with_wide_query(x), options=options, order=order)
    return [permuted(output, inverse(order)), *statistics]


@rules.on("attention_backward")
def fuse_backward(_: Primitive, *operands: Value, options: Options, varying: tuple[str, ...]) -> list[Value] | None:
    if not _has_kernel(x := options.named(operands[4:])):
        return None
    orders, zeros = tuple((name, _order_of(getattr(x, name))) for name in varying), []
    if "bias" in varying:
        (batch, heads), keys = x.query.shape[:2], x.key.shape[2]
        parts = most_backward_parts(x) if is_one(x.bias.shape[2]) else 1
        zeros = [full((parts, batch, heads, x.bias.shape[2], keys), 0, float32)]
    results = flash_attention_backward(*zeros, *operands[:4], *_with_wide_query(x), options=options, orders=orders)
    return [
        sum_to(result, x.bias.shape) if name == "bias" else permuted(result, inverse(order))
        for result, (name, order) in zip(results, orders)
    ]


def _has_kernel(x: Operands) -> bool:
    return x.accumulator == float32 and not any(same(operand.size, 0) for operand in x[:3])


def _with_wide_query(x: Operands) -> list[Value]:
    return x._replace(query=x.query.astype(float32)).flat


def _order_of(x: Value) -> Order:
    made = made_by(x, transpose)
    return inverse(made.params["axes"]) if made and made.params["axes"][-1] == 3 else (0, 1, 2, 3)
