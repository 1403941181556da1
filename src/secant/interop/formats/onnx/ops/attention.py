"""Attention and rotary embeddings, and the steps that their relatives in com.microsoft share with them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Size, hints
from secant.interop.formats.onnx.ops.common import from_zero, onnx_op, wide
from secant.interop.formats.onnx.tensors import dtype_of
from secant.interop.graph.op_table import Flag
from secant.tensor import Tensor


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """(batch, heads, length, width), which x may be already."""
    if x.ndim == 4:
        return x
    if not heads or x.ndim != 3 or x.shape[2] % heads:
        raise ShapeError(f"{hints(x.shape)} does not split into {heads} heads.")
    return ops.swapaxes(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return ops.reshape(ops.swapaxes(x, 1, 2), (batch, length, heads * width))


def after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else ops.concat([past, new], axis=2)


def grouped_product(x: Tensor, shared: Tensor) -> Tensor:
    """x @ shared, where each head of `shared` serves several neighbouring heads of x without being copied."""
    (batch, heads, length, width), groups = x.shape, shared.shape[1]
    if heads == groups:
        return x @ shared
    y = ops.reshape(x, (batch, groups, heads // groups * length, width)) @ shared
    return ops.reshape(y, (batch, heads, length, shared.shape[3]))


def scores_of(query: Tensor, key: Tensor, scale: float | None, softcap: float = 0.0) -> Tensor:
    dtype = dtypes.promote(query.dtype, dtypes.float32)
    scores = grouped_product(ops.astype(query, dtype), ops.astype(key, dtype).mT) * (scale or int(key.shape[3]) ** -0.5)
    return softcap * ops.tanh(scores / softcap) if softcap > 0 else scores


def distances(queries: Size, keys: Size, offset: Tensor | Size) -> Tensor:
    """How far each key lies behind each query, where the first query is at `offset`."""
    return ops.arange(queries)[:, None] + offset - ops.arange(keys)


def by_batch(numbers: Tensor) -> Tensor:
    return ops.reshape(numbers, (-1, 1, 1, 1))


def _softmax_or_zeros(scores: Tensor, bias: Tensor | None) -> Tensor:
    """A query that may see no key gets no weights, where a softmax would give NaN."""
    if bias is None:
        return nn.softmax(scores)
    blind = ops.all(bias == -math.inf, axis=-1, keepdims=True)
    return ops.where(blind, 0, nn.softmax(ops.where(blind, 0, scores)))


def _bias(mask: Tensor | None, allowed: Sequence[Tensor], keys: Size, zero: Tensor) -> Tensor | None:
    """What is added to the scores. A mask that is too short hides the keys beyond it."""
    if mask is None and not allowed:
        return None
    bias = zero
    if mask is not None:
        bias = ops.where(mask, zero, -math.inf) if mask.dtype == dtypes.bool_ else ops.astype(mask, zero.dtype)
        bias = ops.pad(bias, [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])], constant_values=-math.inf)
    return ops.where(functools.reduce(ops.logical_and, allowed), bias, -math.inf) if allowed else bias


@onnx_op("Attention", since=23, outputs=4)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Tensor]:
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together.")
    heads = split_heads(query, q_num_heads)
    key, value = after(past_key, split_heads(key, kv_num_heads)), after(past_value, split_heads(value, kv_num_heads))
    queries, keys = heads.shape[2], key.shape[2]
    offset = 0 if past_key is None else past_key.shape[2]
    if past_key is None and key_lengths is not None:
        offset = by_batch(key_lengths) - queries
    behind, ahead = distances(queries, keys, offset), 0 if is_causal else right_window_size
    allowed = [behind >= -ahead] if ahead >= 0 else []
    allowed += [behind <= left_window_size] if left_window_size >= 0 else []
    allowed += [] if key_lengths is None else [ops.arange(keys) < by_batch(key_lengths)]

    # Every step rounds to the inputs' dtype, as the specification's does. But float16 cannot hold the scores.
    root = math.sqrt(int(key.shape[3]) ** -0.5 if scale is None else scale)
    raw = grouped_product(wide(heads) * root, (wide(key) * root).mT)
    capped = softcap * ops.tanh(raw / softcap) if softcap > 0 else raw
    bias = _bias(mask, allowed, keys, ops.zeros((), dtype=raw.dtype))
    biased = capped if bias is None else capped + bias
    precision = dtype_of(softmax_precision) if softmax_precision else biased.dtype
    precise = biased if precision == query.dtype else ops.astype(biased, precision)
    weights = ops.astype(_softmax_or_zeros(precise, bias), query.dtype)
    y = ops.astype(grouped_product(weights, value), query.dtype)
    shown = ops.astype((raw, capped, biased, weights)[qk_matmul_output_mode], query.dtype)
    return [join_heads(y) if query.ndim == 3 else y, key, value, shown]


@onnx_op("ai.onnx.preview.FlexAttention", since=1)
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    prob_mod: Callable[[Tensor], list[Tensor]] | None = None,
    scale: float | None = None,
    score_mod: Callable[[Tensor], list[Tensor]] | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    scores = scores_of(query, key, scale)
    scores = ops.astype(scores, dtype_of(softmax_precision)) if softmax_precision else scores
    weights = nn.softmax(score_mod(scores)[0] if score_mod else scores)
    weights = prob_mod(weights)[0] if prob_mod else weights
    return ops.astype(grouped_product(weights, ops.astype(value, weights.dtype)), query.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """x (batch, heads, length, width) with pairs of its first features turned by angles (batch, length, pairs)."""
    count, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    front = x[..., : 2 * count]
    first, second = (front[..., ::2], front[..., 1::2]) if interleaved else (front[..., :count], front[..., count:])
    turned = ops.stack([cos * first - sin * second, sin * first + cos * second], axis=-1 if interleaved else -2)
    return ops.concat([ops.reshape(turned, front.shape), x[..., 2 * count :]], axis=-1)


@onnx_op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    count = (rotary_embedding_dim or heads.shape[3]) // 2
    if positions is not None:
        positions = from_zero(positions, cos.shape[0], "position_ids")
        cos, sin = cos[positions], sin[positions]
    y = rotated(heads, cos[..., :count], sin[..., :count], interleaved)
    return join_heads(y) if x.ndim == 3 else y
