"""Attention layers. Each gives its result and then its scores."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from secant import ops
from secant.base.dtypes import bool_
from secant.base.sizes import Shape
from secant.composites.attention import fold_batch
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.activations import HIDDEN, softmax
from secant.interop.formats.keras.ops.common import Axes, Off, floating, in_training, layer, sorted_axes, widened
from secant.interop.formats.keras.ops.noise import dropout as dropped
from secant.interop.graph.op_table import Weight
from secant.nn.attention import Scoring, attend, attention_weights, weighted_values
from secant.primitives.rules import broadcast_shapes
from secant.tensor import Tensor, wrap


def _visible(scores: Shape, causal: bool, *masks: Tensor | None) -> Tensor | None:
    """The logical and of the masks that are given."""
    given = [mask.astype(bool_) for mask in masks if mask is not None]
    if causal:
        given.append((ops.arange(scores[-2])[:, None] >= ops.arange(scores[-1]))[None])
    return functools.reduce(ops.logical_and, given) if given else None


def _along(mask: Tensor | None, new_axis: int) -> Tensor | None:
    return None if mask is None else ops.expand_dims(mask, axis=new_axis)


def _projected(x: Tensor, kernel: Tensor, *bias: Tensor, inner: int = 1) -> Tensor:
    y = ops.tensordot(floating(x, kernel), kernel, inner)
    return y + bias[0] if bias else y


def _dot_product_attention(
    parts: Sequence[Tensor], mask: Tensor | None, causal: bool, zeroes: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The result and the weights, of which a compiled model computes only those that it uses.

    The query, key and value are (batch…, heads, positions, features). A query that sees no key gets even weights,
    unless `zeroes`.
    """
    *batch, heads, queries, _ = parts[0].shape
    keys = parts[1].shape[-2]
    if mask is not None and not zeroes:  # the even weights reach later keys too
        mask, causal = _visible((queries, keys), causal, mask), False
    scoring = Scoring(scale=scale, causal=causal, query_start=0, mask_fill=-math.inf if zeroes else HIDDEN)
    if mask is not None:
        scoring["mask"] = wrap(fold_batch(mask.value, tuple(batch), may_broadcast=True))
    q, k, v = (wrap(fold_batch(x.value, tuple(batch))) for x in parts)
    y, weights = attend(q, k, v, **scoring).output, attention_weights(q, k, **scoring).astype(q.dtype)
    return y.reshape([*batch, heads, queries, v.shape[-1]]), weights.reshape([*batch, heads, queries, keys])


@layer("MultiHeadAttention", "GroupedQueryAttention", outputs=2)
def multi_head_attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    *weights: Weight,
    attention_axes: Axes | None = None,
    use_causal_mask: bool = False,
    use_gate: Off = False,
    dropout: float = 0.0,
    softmax_robust_masking: bool = False,
    return_attention_scores: bool = False,
    training: bool | None = None,
    learning: bool = False,
    writer: Writer,
    # Unused, since the weights' shapes imply them.
    num_heads: int = 0,
    num_query_heads: int = 0,
    num_key_value_heads: int = 0,
    key_dim: int = 0,
    head_dim: int = 0,
    value_dim: int | None = None,
    output_shape: Any = None,
    use_bias: bool = True,
) -> tuple[Tensor, Tensor]:
    step = len(weights) // 4
    *inward, outward = (weights[start : start + step] for start in range(0, len(weights), step))
    q, k, v = (_projected(x, *part) for x, part in zip((query, value if key is None else key, value), inward))
    # Each becomes (batch…, heads, positions, features), with the axes that are attended over as one.
    axes = tuple(range(1, query.ndim - 1)) if attention_axes is None else sorted_axes(attention_axes, query.ndim)
    places = tuple(range(q.ndim - 1 - len(axes), q.ndim - 1))
    q, k, v = (ops.moveaxis(x, axes, places) for x in (q, k, v))
    outer, asking, asked = q.shape[: places[0]], q.shape[places[0] : -1], k.shape[places[0] : -1]
    q, k, v = (x.reshape([*x.shape[: places[0]], math.prod(x.shape[places[0] : -1]), x.shape[-1]]) for x in (q, k, v))
    given = (_along(query_mask, -1), _along(value_mask, -2), _along(key_mask, -2), attention_mask)
    mask = _visible((*asking, *asked), use_causal_mask and len(axes) > 1, *given)
    while mask is not None and mask.ndim < len(outer) + 2 * len(axes):
        mask = ops.expand_dims(mask, axis=-2 * len(axes) - 1)
    if mask is not None and len(axes) > 1:
        leading = mask.shape[: len(outer)]
        mask = ops.broadcast_to(mask, (*leading, *asking, *asked)).reshape([*leading, q.shape[-2], k.shape[-2]])
    # Keras 3 zeroes a row that is all hidden, but not in its fused attention.
    is_fused = writer.version >= (3, 7) and not (dropout or return_attention_scores or query.ndim != 3)
    zeroes = writer.version >= (3, 0) and not is_fused
    y, scores = _dot_product_attention((q, k, v), mask, use_causal_mask and len(axes) == 1, zeroes, scale=None)
    scores = scores.reshape([*outer, *asking, *asked])
    if dropout and in_training(training, learning):
        shares = dropped(scores, rate=dropout, learning=True).reshape(
            [math.prod(outer[:-1]), *q.shape[-3:-1], k.shape[-2]]
        )
        y = weighted_values(shares, wrap(fold_batch(v.value, outer[:-1])))
    y = y.reshape([*outer, *asking, v.shape[-1]])
    return _projected(ops.moveaxis(y, places, axes), *outward, inner=2), scores


def _weighed(
    scores: Tensor, value: Tensor, value_mask: Tensor | None, causal: bool, writer: Writer
) -> tuple[Tensor, Tensor]:
    """The result and the weights, for scores that are no dot products."""
    weights = softmax(scores, _visible(scores.shape, causal, _along(value_mask, -2)), writer=writer)
    return weights @ value, weights


def _finished(
    y: Tensor, weights: Tensor, value: Tensor, query_mask: Tensor | None, rate: float
) -> tuple[Tensor, Tensor]:
    if rate:  # unlike MultiHeadAttention, these layers give their weights after the dropout
        weights = dropped(weights, rate=rate, learning=True)
        y = weights @ value
    return y if query_mask is None else ops.where(widened(query_mask, y), y, 0), weights


@layer("Attention", outputs=2)
def attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    *weights: Weight,
    use_scale: bool = False,
    score_mode: Literal["dot", "concat"] = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    dropout: float = 0.0,
    training: bool | None = None,
    learning: bool = False,
    writer: Writer,
) -> tuple[Tensor, Tensor]:
    key, scale = value if key is None else key, weights[0] if use_scale else 1
    if score_mode == "dot":
        batch = broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
        one_head = [ops.broadcast_to(x, (*batch, *x.shape[-2:]))[..., None, :, :] for x in (query * scale, key, value)]
        mask = _along(_along(_visible((), False, value_mask), -2), -2)
        found = _dot_product_attention(one_head, mask, causal or use_causal_mask, writer.version >= (3, 0), scale=1)
        y, shares = (ops.squeeze(x, axis=-3) for x in found)
    else:
        scores = weights[-1] * ops.sum(ops.tanh(scale * (query[..., None, :] + key[..., None, :, :])), axis=-1)
        y, shares = _weighed(scores, value, value_mask, causal or use_causal_mask, writer)
    return _finished(y, shares, value, query_mask, dropout if in_training(training, learning) else 0.0)


@layer("AdditiveAttention", outputs=2)
def additive_attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    scale: Weight | None = None,
    *,
    use_scale: bool = True,
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    dropout: float = 0.0,
    training: bool | None = None,
    learning: bool = False,
    writer: Writer,
) -> tuple[Tensor, Tensor]:
    terms = ops.tanh(query[..., None, :] + (value if key is None else key)[..., None, :, :])
    scores = ops.sum(terms if scale is None else scale * terms, axis=-1)
    y, shares = _weighed(scores, value, value_mask, causal or use_causal_mask, writer)
    return _finished(y, shares, value, query_mask, dropout if in_training(training, learning) else 0.0)
