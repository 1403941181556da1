"""Attention. `attend` is what the layers and the importers call, and `composites/attention.py` defines what it does."""

import math
from typing import Any, NamedTuple, TypedDict, Unpack

from secant import ops
from secant.base.dtypes import FLOATS, bool_, int64
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import Size, hints, is_one, must_equal, same
from secant.composites import attention as composite
from secant.composites.attention import Operands, Options, check_operands, fold_batch, fused_attention, grouped_matmul
from secant.core.value import Value
from secant.interpreters.staging import from_sizes
from secant.nn.checks import beside, floats, named_in_errors
from secant.nn.dropout import dropout
from secant.ops._support.conversion import TensorLike
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["scaled_dot_product_attention"]


class Scoring(TypedDict, total=False):
    """The keywords of `attend` and `attention_weights`."""

    scale: float | None  # 1 / sqrt(d) by default
    mask: Tensor | None  # bool, True where a query may look. It broadcasts to (batch, heads, queries, keys)
    mask_fill: float  # the score of a key that the mask hides, -inf by default
    bias: Tensor | None  # added to the scores, after the softcap. It broadcasts as the mask does
    bias_after_mask: bool  # whether it is added to `mask_fill` too
    causal: bool
    window: tuple[int | None, int | None]  # how many positions (before, after) its own a query sees. None is no limit
    softcap: float | None
    sinks: Tensor | None  # (heads,), or one for all: a further score that takes its share of the softmax
    kv_lengths: Tensor | None  # (batch,), or one for all: the keys from there on are never read
    # (batch,), or one for all: the first query's position among the keys, for `causal` and `window`. By default the
    # last query is at the last live key. 0 is PyTorch's top-left alignment.
    query_start: Tensor | Size | None


class Attended(NamedTuple):
    output: Tensor  # (batch, heads, queries, dv), in the query's dtype
    peak: Value
    log_sum: Value

    @property
    def logsumexp(self) -> Tensor:
        """Of each query's scores: (batch, heads, queries), in float32 at least."""
        return wrap(reshape_to(self.peak + self.log_sum, self.peak.shape[:3]))


def attend(query: Tensor, key: Tensor, value: Tensor, **scoring: Unpack[Scoring]) -> Attended:
    """Fused attention, which never stores the scores. A query that sees no key gives zeros.

    query is (batch, heads, queries, d), key (batch, kv_heads, keys, d) and value (batch, kv_heads, keys, dv), where
    kv_heads divides heads. Their float dtypes may differ, and the arithmetic is in float32 at least.
    """
    output, peak, log_sum = fused_attention(*_arguments(query, key, value, scoring))
    return Attended(wrap(output.astype(query.dtype)), peak, log_sum)


def attention_gradients(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    grad: Tensor,
    **scoring: Unpack[Scoring],
) -> list[Tensor]:
    """Those of query, key and value, for a caller that has saved the results of `attend` itself."""
    x, options = _arguments(query, key, value, scoring)
    d_output, peak = ops.astype(grad, x.accumulator), ops.astype(logsumexp[..., None], x.accumulator)
    d_row = -ops.sum(d_output * output, axis=3, keepdims=True)
    saved = d_output.value, d_row.value, peak.value, ops.zeros_like(peak).value
    found = composite.attention_backward(
        *saved, *x.flat, options=options._replace(given=x.given), varying=composite.DIFFERENTIABLE[:3]
    )
    return [wrap(gradient.astype(operand.dtype)) for gradient, operand in zip(found, x)]


def attention_weights(query: Tensor, key: Tensor, **scoring: Unpack[Scoring]) -> Tensor:
    """The weights of `attend`, in float32 at least, for callers that show them or drop some."""
    return wrap(composite.attention_weights(*_arguments(query, key, None, scoring)))


def attention_scores(query: Tensor, key: Tensor, **scoring: Unpack[Scoring]) -> Tensor:
    """What the softmax of `attend` is taken of, in float32 at least."""
    x, options = _arguments(query, key, None, scoring)
    wide = x._replace(query=x.query.astype(x.accumulator), key=x.key.astype(x.accumulator))
    return wrap(composite.attention_scores(wide, options))


def weighted_values(weights: Tensor, value: Tensor) -> Tensor:
    """weights @ value with grouped heads, in the weights' dtype."""
    return wrap(grouped_matmul(weights.value, value.value.astype(weights.dtype)))


def _arguments(query: Tensor, key: Tensor, value: Tensor | None, scoring: Scoring) -> tuple[Operands, Options]:
    x = Operands(query.value, key.value, None if value is None else value.value)
    before, after = scoring.get("window", (None, None))
    window = before, (min(after or 0, 0) if scoring.get("causal") else after)

    def operand(given: Any, dtype: Any, shape: Any = None) -> Value | None:
        if given is None:
            return None
        found = (given.value if isinstance(given, Tensor) else from_sizes(given)).astype(dtype)
        return reshape_to(found, shape(found.size) if shape else (1,) * (4 - found.ndim) + found.shape)

    start = None if window == (None, None) else scoring.get("query_start")
    x = x._replace(
        mask=operand(scoring.get("mask"), bool_),
        bias=operand(scoring.get("bias"), x.accumulator),
        sinks=operand(scoring.get("sinks"), x.accumulator, lambda heads: (1, heads, 1, 1)),
        kv_lengths=operand(scoring.get("kv_lengths"), int64, lambda batch: (batch, 1, 1, 1)),
        query_start=operand(start, int64, lambda batch: (batch, 1, 1, 1)),
    )
    check_operands(x)
    starts_at_zero = same(*x.scores_shape[2:]) if start is None else not isinstance(start, Tensor) and same(start, 0)
    sees_first_key = window == (None, None) or (window == (None, 0) and starts_at_zero)
    scale, softcap = scoring.get("scale"), scoring.get("softcap")
    return x, Options(
        scale=max(int(query.shape[-1]), 1) ** -0.5 if scale is None else float(scale),
        window=window,
        softcap=float(softcap) if softcap else None,
        mask_fill=float(scoring.get("mask_fill", -math.inf)),
        bias_after_mask=scoring.get("bias_after_mask", False),
        zero_empty_rows=bool(x.mask or x.bias or x.kv_lengths) or not sees_first_key,
    )


@named_in_errors
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.mT * scale) @ value, over the last two axes, which are (positions, features).

    A bool mask is True where a query may look, and a float one is added to the scores. With `is_causal` none looks
    ahead. A query that may look nowhere gives zeros. The default scale is 1 / sqrt(features).

    >>> sc.nn.scaled_dot_product_attention(sc.ones((2, 4)), sc.ones((2, 4)), [[0.0], [2.0]], is_causal=True)
    Tensor([[0.],
            [1.]], dtype=float32)
    """
    query = floats(query, "query")
    key, value = floats(key, "key", query), floats(value, "value", query)
    if not (
        min(query.ndim, key.ndim, value.ndim) >= 2
        and must_equal(query.shape[-1], key.shape[-1])
        and must_equal(key.shape[-2], value.shape[-2])
    ):
        raise ShapeError(
            f"query {hints(query.shape)} must have the features (last axis) of key {hints(key.shape)}, and value "
            f"{hints(value.shape)} its positions (the axis before)."
        )
    if scale is not None and not isinstance(scale, int | float):  # a tensor, which may be learnt
        query, scale = query * scale, 1.0
    leading = broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
    *batch, heads = leading or (1,)
    kv_heads = 1 if all(is_one(size) for x in (key, value) for size in x.shape[-3:-2]) else heads

    def in_heads(x: Tensor, count: Size) -> Tensor:
        return wrap(fold_batch(broadcast_to(x.value, (*batch, count, *x.shape[-2:])), tuple(batch)))

    scoring = Scoring(scale=scale, causal=is_causal, query_start=0)
    if attn_mask is not None:
        mask = checked_mask(attn_mask, "attn_mask", query, hides=False)
        scores = (*leading, query.shape[-2], key.shape[-2])
        pairs = zip(mask.shape[::-1], scores[::-1])
        if mask.ndim > len(scores) or not all(is_one(own) or must_equal(own, size) for own, size in pairs):
            raise ShapeError(f"the mask {hints(mask.shape)} must broadcast to the scores {hints(scores)}.")
        mask = wrap(fold_batch(mask.value, tuple(batch), may_broadcast=True))
        scoring |= {"mask": mask} if mask.dtype == bool_ else {"bias": mask}
    dtype = ops.result_type(query, key, value)
    query, key, value = in_heads(ops.astype(query, dtype), heads), in_heads(key, kv_heads), in_heads(value, kv_heads)
    if dropout_p:
        weights = dropout(attention_weights(query, key, **scoring), dropout_p)
        output = ops.astype(weighted_values(weights, value), dtype)
    else:
        output = attend(query, key, value, **scoring).output
    return wrap(reshape_to(output.value, (*leading, *output.shape[2:])))


def checked_mask(mask: TensorLike, name: str, query: Tensor, hides: bool) -> Tensor:
    """A mask of bools or floats. `hides` is the bool that shuts a position out."""
    found = beside(mask, name, query)
    if found.dtype != bool_ and found.dtype not in FLOATS:
        raise DTypeError(
            f"{name} must be bool, with {hides} where attention may not go, or floats to add to the scores, not "
            f"{found.dtype}. For a tokenizer's mask of ones and zeros, pass mask {'==' if hides else '!='} 0."
        )
    return found
