"""Attention layers. Each gives its result and then its scores."""

import functools
import math
from typing import Any, Literal

from secant import ops
from secant.base.dtypes import bool_
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.activations import masked_softmax, softmax
from secant.interop.formats.keras.ops.common import Axes, Off, floating, in_training, layer, sorted_axes, widened
from secant.interop.formats.keras.ops.noise import dropout as dropped
from secant.interop.graph.op_table import Weight
from secant.tensor import Tensor


def _visible(scores: Tensor, causal: bool, *masks: Tensor | None) -> Tensor | None:
    """The logical and of the masks that are given."""
    given = [mask.astype(bool_) for mask in masks if mask is not None]
    if causal:
        given.append((ops.arange(scores.shape[-2])[:, None] >= ops.arange(scores.shape[-1]))[None])
    return functools.reduce(ops.logical_and, given) if given else None


def _along(mask: Tensor | None, new_axis: int) -> Tensor | None:
    return None if mask is None else ops.expand_dims(mask, axis=new_axis)


def _projected(x: Tensor, kernel: Tensor, *bias: Tensor, inner: int = 1) -> Tensor:
    y = ops.tensordot(floating(x, kernel), kernel, inner)
    return y + bias[0] if bias else y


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
    if (copies := q.shape[-2] // k.shape[-2]) > 1:
        k, v = (ops.repeat(x, copies, axis=-2) for x in (k, v))
    # Each becomes (batch…, heads, positions, features), with the axes that are attended over as one.
    axes = tuple(range(1, query.ndim - 1)) if attention_axes is None else sorted_axes(attention_axes, query.ndim)
    places = tuple(range(q.ndim - 1 - len(axes), q.ndim - 1))
    q, k, v = (ops.moveaxis(x, axes, places) for x in (q, k, v))
    outer, asking, asked = q.shape[: places[0]], q.shape[places[0] : -1], k.shape[places[0] : -1]
    q, k, v = (x.reshape([*outer, math.prod(x.shape[places[0] : -1]), x.shape[-1]]) for x in (q, k, v))
    flat = (q * (1 / math.sqrt(q.shape[-1]))) @ ops.swapaxes(k, -1, -2)
    scores = flat.reshape([*outer, *asking, *asked])
    given = (_along(query_mask, -1), _along(value_mask, -2), _along(key_mask, -2), attention_mask)
    mask = _visible(scores, use_causal_mask, *given)
    while mask is not None and mask.ndim < scores.ndim:
        mask = ops.expand_dims(mask, axis=-2 * len(axes) - 1)
    # Keras 3 zeroes a row that is all hidden, but not in its fused attention.
    is_fused = writer.version >= (3, 7) and not (dropout or return_attention_scores or query.ndim != 3)
    zeroes = writer.version >= (3, 0) and not is_fused
    scores = masked_softmax(scores, mask, tuple(range(-len(axes), 0)), zeroes)
    shares = dropped(scores, rate=dropout, training=training, learning=learning)
    y = (shares.reshape(flat.shape) @ v).reshape([*outer, *asking, v.shape[-1]])
    y = _projected(ops.moveaxis(y, places, axes), *outward, inner=2)
    return y, scores


def _attend(
    scores: Tensor,
    value: Tensor,
    query_mask: Tensor | None,
    value_mask: Tensor | None,
    causal: bool,
    rate: float,
    writer: Writer,
) -> tuple[Tensor, Tensor]:
    scores = softmax(scores, _visible(scores, causal, _along(value_mask, -2)), writer=writer)
    scores = dropped(scores, rate=rate, learning=True)  # unlike MultiHeadAttention, these give their scores after it
    y = scores @ value
    return y if query_mask is None else ops.where(widened(query_mask, y), y, 0), scores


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
        scores = query @ ops.swapaxes(key, -1, -2) * scale
    else:
        scores = weights[-1] * ops.sum(ops.tanh(scale * (query[..., None, :] + key[..., None, :, :])), axis=-1)
    rate = dropout if in_training(training, learning) else 0.0
    return _attend(scores, value, query_mask, value_mask, causal or use_causal_mask, rate, writer)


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
    rate = dropout if in_training(training, learning) else 0.0
    return _attend(scores, value, query_mask, value_mask, causal or use_causal_mask, rate, writer)
