"""Attention as one op, and its derivative. This is the contract that every back end's kernels keep.

    scores  = query @ key.mT * scale
    scores  = softcap * tanh(scores / softcap)          if there is a softcap
    scores  = where(mask, scores + bias, mask_fill)     or where(mask, scores, mask_fill) + bias, with `bias_after_mask`
    scores  = where(in the window and before kv_lengths, scores, -inf)
    weights = softmax(scores)                           a sink is one more score, with a value of zero
    output  = weights @ value

`Operands` gives the shapes and `Options` the settings. Query, key and value may each have any float dtype. All
arithmetic, the bias, the sinks and every result are in the accumulator dtype: float64 if one of the three is, else
float32. A kernel widens 16-bit operands in registers. If all three have one 16-bit dtype, it may instead round the
other operand of each matmul to that, as FlashAttention does on tensor cores.

Keys and values from `kv_lengths` on may hold anything, and a kernel never reads them. It may also skip other keys that
no query of a block sees, so a NaN or an infinity in the value of a hidden key may or may not reach the results.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import FLOATS, DType, bool_, float32, float64, int64
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import Shape, Size, hint, hints, is_one, must_equal, product, same
from secant.composites.activations import softmax
from secant.core.primitive import Composite
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import ArrayType, Linear, Value
from secant.primitives.elementwise import exp, log, maximum, minimum, scale, select, tanh
from secant.primitives.matmul import swap_last
from secant.primitives.movement import concat, iota, slice_axis, stop_gradient
from secant.primitives.reductions import reduce_max, reduce_sum
from secant.primitives.rules import (
    Tangents,
    add_tangents,
    broadcast_to,
    common_dtype,
    full,
    reshape_to,
    sum_to,
    zeros_like,
)


class Operands(NamedTuple):
    """Values, or their types or views. All have rank 4, and the optional ones broadcast to the shapes shown."""

    query: Any  # (batch, heads, queries, d)
    key: Any  # (batch, kv_heads, keys, d). Each serves heads / kv_heads neighbouring heads
    value: Any  # (batch, kv_heads, keys, dv)
    mask: Any = None  # (batch, heads, queries, keys), bool: True where a query may look
    bias: Any = None  # (batch, heads, queries, keys)
    sinks: Any = None  # (batch, heads, 1, 1)
    kv_lengths: Any = None  # (batch, 1, 1, 1), int64: how many keys are live. It is clamped to 0..keys
    # (batch, 1, 1, 1), int64: the first query's position among the keys, from which the window is measured. By default
    # the last query is at the last live key. Zero is PyTorch's top-left alignment.
    query_start: Any = None

    @property
    def given(self) -> tuple[str, ...]:
        return tuple(name for name, x in zip(self._fields, self) if x is not None)

    @property
    def flat(self) -> list[Any]:
        return [x for x in self if x is not None]

    @property
    def accumulator(self) -> DType:
        return float64 if any(x is not None and x.dtype == float64 for x in self[:3]) else float32

    @property
    def scores_shape(self) -> Shape:
        return (*self.query.shape[:3], self.key.shape[2])


class Options(NamedTuple):
    scale: float
    # How many positions (before, after) its own a query sees. None is no limit, so (None, 0) is causal.
    window: tuple[int | None, int | None] = (None, None)
    softcap: float | None = None
    mask_fill: float = -math.inf  # the score of a key that `mask` hides. Some models use a finite one, such as -1e9
    bias_after_mask: bool = False  # whether the bias is added to `mask_fill` too, as in GPT-2
    zero_empty_rows: bool = True  # whether a query whose scores are all -inf gives zeros, or NaN as a softmax does
    given: tuple[str, ...] = Operands._fields[:3]  # the names of the op's operands, in order

    def named(self, flat: Sequence[Any]) -> Operands:
        return Operands(**dict(zip(self.given, flat, strict=True)))

    @property
    def has_window(self) -> bool:
        return self.window != (None, None)


DIFFERENTIABLE = ("query", "key", "value", "bias")  # by the two linear ops. The sinks' derivative needs no kernel


def fused_attention(x: Operands, options: Options) -> list[Value]:
    """The results of `attention`."""
    return attention(*x.flat, options=options._replace(given=x.given))


def check_operands(x: Operands) -> None:
    """`value` may be None."""
    query, key, value = x.query.shape, x.key.shape, (x.key if x.value is None else x.value).shape
    fits = len(query) == len(key) == len(value) == 4
    fits = fits and all(map(must_equal, (query[0], query[3], *key[:3]), (key[0], key[3], *value[:3])))
    if not fits or not (same(query[1], key[1]) or (hint(key[1]) and must_equal(query[1] % key[1], 0))):
        raise ShapeError(
            f"query {hints(query)}, key {hints(key)} and value {hints(value)} must be (batch, heads, queries, d), "
            "(batch, kv_heads, keys, d) and (batch, kv_heads, keys, dv), where kv_heads divides heads."
        )
    for operand in filter(None, x[:3]):
        common_dtype([operand], FLOATS)
    per_head, per_sequence = (*query[:2], 1, 1), (query[0], 1, 1, 1)
    expected = {
        "mask": (x.scores_shape, bool_),
        "bias": (x.scores_shape, x.accumulator),
        "sinks": (per_head, x.accumulator),
        "kv_lengths": (per_sequence, int64),
        "query_start": (per_sequence, int64),
    }
    for name, (shape, dtype) in expected.items():
        if (operand := getattr(x, name)) is None:
            continue
        if len(operand.shape) != 4 or not all(is_one(a) or must_equal(a, b) for a, b in zip(operand.shape, shape)):
            raise ShapeError(f"the {name} {hints(operand.shape)} must broadcast to {hints(shape)}.")
        if operand.dtype != dtype:
            raise DTypeError(f"the {name} must be {dtype}, not {operand.dtype}.")


def _composite(type_rule: Callable[..., list[ArrayType]]) -> Callable[[Callable[..., list[Value]]], Composite]:
    return lambda decomposition: Composite(decomposition, type_rule, many_results=True)


def _attention_type(*operands: ArrayType, options: Options) -> list[ArrayType]:
    check_operands(x := options.named(operands))
    return [ArrayType((*x.query.shape[:3], width), x.accumulator) for width in (x.value.shape[3], 1, 1)]


@_composite(_attention_type)
def attention(*operands: Value, options: Options) -> list[Value]:
    """The output (batch, heads, queries, dv), then `peak` and `log_sum`, each (batch, heads, queries, 1).

    `peak` is a row's highest score or sink, and has no derivative. `log_sum` is log(sum(exp(scores - peak))), with the
    sink. Their sum is the log-sum-exp. They are kept apart because a peak such as -1e9 would round `log_sum` away.
    A row whose scores are all -inf has the lowest finite number as its peak, and a `log_sum` of -inf.
    """
    x = _widened(options.named(operands))
    logits = _with_sinks(attention_scores(x, options), x)
    peak = maximum(_row_max(logits), logits.like(np.finfo(logits.dtype).min))
    log_sum = log(reduce_sum(exp(logits - peak), axes=(3,)))
    return [grouped_matmul(_normalized(logits, x, options), x.value), peak, log_sum]


def attention_weights(x: Operands, options: Options) -> Value:
    """All the weights, for those who need to see them or drop some. `value` may be None."""
    x = _widened(x)
    return _normalized(_with_sinks(attention_scores(x, options), x), x, options)


def attention_scores(x: Operands, options: Options) -> Value:
    """Of operands in the accumulator dtype."""
    scores = _raw_scores(x, options)
    if options.softcap:
        scores = options.softcap * tanh(scores / options.softcap)
    if x.bias and not options.bias_after_mask:
        scores = scores + x.bias
    if x.mask:
        scores = select(x.mask, scores, options.mask_fill)
    if x.bias and options.bias_after_mask:
        scores = scores + x.bias
    visible = _visible(x, options)
    return scores if visible is None else select(visible, scores, -math.inf)


def grouped_matmul(x: Value, shared: Value) -> Value:
    """x @ shared, where each head of `shared` serves several neighbouring heads of x without being copied."""
    return reshape_to(_by_group(x, shared.shape[1]) @ shared, (*x.shape[:3], shared.shape[3]))


def _by_group(x: Value, groups: Size) -> Value:
    """With the rows of a group's heads as one matrix."""
    batch, heads, rows, columns = x.shape
    return x if same(heads, groups) else reshape_to(x, (batch, groups, heads // groups * rows, columns))


def _raw_scores(x: Operands, options: Options) -> Value:
    return grouped_matmul(x.query * options.scale, swap_last(x.key))


def _widened(x: Operands) -> Operands:
    """In the accumulator dtype, and with zeros for the keys and values that are not live."""
    query, key, value = (operand and operand.astype(x.accumulator) for operand in x[:3])
    return x._replace(query=query, key=_live_rows(key, x), value=value and _live_rows(value, x))


def _live_rows(rows: Value, x: Operands) -> Value:
    return rows if x.kv_lengths is None else select(iota(shape=(rows.shape[2], 1), start=0) < x.kv_lengths, rows, 0)


def _visible(x: Operands, options: Options) -> Value | None:
    """Which keys the lengths and the window let each query see. None if all."""
    queries, keys = x.scores_shape[2:]
    positions = iota(shape=(keys,), start=0)
    tests = [] if x.kv_lengths is None else [positions < x.kv_lengths]
    if options.has_window:
        length = iota(shape=(), start=keys)
        length = length if x.kv_lengths is None else minimum(maximum(x.kv_lengths, length.like(0)), length)
        own = iota(shape=(queries, 1), start=0) + (x.query_start or length - iota(shape=(), start=queries))
        before, after = options.window
        tests += [] if before is None else [positions >= own - before]
        tests += [] if after is None else [positions <= own + after]
    return functools.reduce(operator.and_, tests) if tests else None


def _with_sinks(scores: Value, x: Operands) -> Value:
    return scores if x.sinks is None else concat(scores, broadcast_to(x.sinks, (*scores.shape[:3], 1)), axis=3)


def _row_max(logits: Value) -> Value:
    if same(logits.shape[3], 0):
        return full((*logits.shape[:3], 1), -math.inf, logits.dtype)
    return reduce_max(stop_gradient(logits), axes=(3,))


def _normalized(logits: Value, x: Operands, options: Options) -> Value:
    if options.zero_empty_rows:
        is_empty = _row_max(logits).equals(-math.inf)
        weights = select(is_empty, 0, softmax(select(is_empty, 0, logits), axis=3))
    else:
        weights = softmax(logits, axis=3)
    return weights if x.sinks is None else slice_axis(weights, 3, 0, x.key.shape[2])


# The derivative. Two ops, each the transpose of the other, hold all of it that is as large as the scores. After their
# linear operands both take `peak`, `log_sum` and attention's own operands. A kernel gets the weights back as
# exp(scores - peak - log_sum), or zeros where log_sum is -inf. `varying` names some of DIFFERENTIABLE, in that order.


def _tangent_type(*operands: ArrayType, options: Options, varying: tuple[str, ...]) -> list[ArrayType]:
    return _attention_type(*operands[len(varying) + 2 :], options=options)[:2]


@_composite(_tangent_type)
def attention_tangent(*operands: Value, options: Options, varying: tuple[str, ...]) -> list[Value]:
    """From the tangents of the varying operands, in the accumulator dtype, with `moved = weights * d_scores`:
    `moved @ value + weights @ d_value`, and the sum of each row of `moved`."""
    x, tangents = _widened(options.named(operands[len(varying) + 2 :])), dict(zip(varying, operands))
    d_query, d_key, d_value, d_bias = map(tangents.get, DIFFERENTIABLE)
    weights, by_bias, by_product = _slopes(x, options)
    d_product = add_tangents(
        [
            d_query and grouped_matmul(d_query, swap_last(x.key)),
            d_key and grouped_matmul(x.query, swap_last(_live_rows(d_key, x))),
        ]
    )
    moved = add_tangents([d_product and scale(d_product, by_product), d_bias and scale(d_bias, by_bias)])
    total: Any = add_tangents(
        [moved and grouped_matmul(moved, x.value), d_value and grouped_matmul(weights, _live_rows(d_value, x))]
    )
    return [total, reduce_sum(moved, axes=(3,)) if moved else full((*total.shape[:3], 1), 0, total.dtype)]


def _backward_type(*operands: ArrayType, options: Options, varying: tuple[str, ...]) -> list[ArrayType]:
    x = options.named(operands[4:])
    return [ArrayType(getattr(x, name).shape, x.accumulator) for name in varying]


@_composite(_backward_type)
def attention_backward(
    d_output: Value, d_row: Value, peak: Value, log_sum: Value, *operands: Value, options: Options, varying: Any
) -> list[Value]:
    """FlashAttention's backward pass: the gradients of the varying operands, in the accumulator dtype.

        d_value  = weights.mT @ d_output
        d_scores = weights * (d_output @ value.mT + d_row), and 0 where `mask` is False
        d_bias   = d_scores, summed over the axes that the bias is broadcast along. With `bias_after_mask` it is
                   taken before the mask's zeros
        d_query  = (d_scores * slope) @ key;  d_key = (d_scores * slope).mT @ query

    `slope` is the scale, times 1 - tanh² under a softcap. `d_row` (batch, heads, queries, 1) is the paper's -D, plus
    the cotangent of `log_sum`. The gradients of keys and values from `kv_lengths` on are zeros.
    """
    x = _widened(options.named(operands))
    weights, by_bias, by_product = _slopes(x, options)
    d_weights, groups = grouped_matmul(d_output, swap_last(x.value)) + d_row, x.key.shape[1]
    d_product = scale(d_weights, by_product)

    def over_queries(left: Value, right: Value) -> Value:
        return _live_rows(swap_last(_by_group(left, groups)) @ _by_group(right, groups), x)

    formulas = {
        "query": lambda: grouped_matmul(d_product, x.key),
        "key": lambda: over_queries(d_product, x.query),
        "value": lambda: over_queries(weights, d_output),
        "bias": lambda: sum_to(scale(d_weights, by_bias), x.bias.shape),
    }
    return [formulas[name]() for name in varying]


def _slopes(x: Operands, options: Options) -> tuple[Value, Value, Value]:
    """The weights, then those times the derivative of a score by the bias, and by `query @ key.mT`."""
    weights = attention_weights(x, options)
    unmasked = weights if x.mask is None else select(x.mask, weights, 0)
    by_bias, by_product = weights if options.bias_after_mask else unmasked, unmasked * options.scale
    if options.softcap:
        capped = tanh(_raw_scores(x, options) / options.softcap)
        by_product = by_product * ((1 - capped) * (1 + capped))
    return weights, by_bias, by_product


@gradients.register("attention")
def _attention_derivative(primals: Sequence[Value], tangents: Tangents, options: Options) -> tuple[Any, Tangents]:
    output, peak, log_sum = results = attention(*primals, options=options)
    x, dx = options.named(primals), options.named(tangents)
    total = d_log_sum = None
    if varying := tuple(name for name in dx.given if name in DIFFERENTIABLE):
        linear = [getattr(dx, name).astype(output.dtype) for name in varying]
        total, d_log_sum = attention_tangent(*linear, peak, log_sum, *primals, options=options, varying=varying)
    if dx.sinks:
        d_log_sum = add_tangents([d_log_sum, scale(dx.sinks, exp(x.sinks - peak - log_sum))])
    return results, [add_tangents([total, d_log_sum and scale(-d_log_sum, output)]), None, d_log_sum]


@transposes.register("attention_tangent")
def _tangent_transpose(cotangents: Tangents, *operands: Any, options: Options, varying: tuple[str, ...]) -> Tangents:
    saved = operands[len(varying) :]
    types = _attention_type(*saved[2:], options=options)
    given = [cotangent or zeros_like(type) for cotangent, type in zip(cotangents, types)]
    wanted = tuple(name for name, x in zip(varying, operands) if isinstance(x, Linear))
    found = dict(zip(wanted, attention_backward(*given, *saved, options=options, varying=wanted)))
    return [*map(found.get, varying), *[None] * len(saved)]


@transposes.register("attention_backward")
def _backward_transpose(cotangents: Tangents, *operands: Any, options: Options, varying: tuple[str, ...]) -> Tangents:
    saved, given = operands[2:], {name: cotangent for name, cotangent in zip(varying, cotangents) if cotangent}
    return [*attention_tangent(*given.values(), *saved, options=options, varying=tuple(given)), *[None] * len(saved)]


def fold_batch(x: Value, batch: Shape, *, may_broadcast: bool = False) -> Value:
    """x, whose axes before the last three broadcast to `batch`, with those as one. If x is the same along all of them
    and may broadcast, that axis has size 1."""
    last = (1, 1, 1, *x.shape)[-3:]
    if may_broadcast and all(map(is_one, x.shape[:-3])):
        return reshape_to(x, (1, *last))
    return reshape_to(broadcast_to(x, (*batch, *last)), (product(batch), *last))


def _lanes_as_batch(op: Composite, linear_count: int) -> None:
    """Register a batching rule under which the lanes are further sequences. Attention's operands come after
    `linear_count` others."""

    def rule(operands: Sequence[Value], is_batched: Sequence[bool], options: Options, **params: Any) -> list[Value]:
        size = next(x.shape[0] for x, flag in zip(operands, is_batched) if flag)
        batch = operands[linear_count].shape[-4]
        names = ("",) * linear_count + options.given
        # Each lane needs its own gradient of the bias.
        shared = set(Operands._fields[3:]).difference(params.get("varying", ()))
        folded = [fold_batch(x, (size, batch), may_broadcast=name in shared) for name, x in zip(names, operands)]
        results = [reshape_to(y, (size, batch, *y.shape[1:])) for y in op(*folded, options=options, **params)]
        if "bias" in params.get("varying", ()):
            results[-1] = sum_to(results[-1], (size, *operands[names.index("bias")].shape[-4:]))
        return results

    batchers[op.name] = rule


_lanes_as_batch(attention, 0)
_lanes_as_batch(attention_backward, 4)
