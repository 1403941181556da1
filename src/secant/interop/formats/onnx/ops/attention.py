"""Attention and rotary embeddings, and the steps that their relatives in com.microsoft share with them."""

import itertools
import math
from collections.abc import Callable
from typing import Literal

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Size, hints, must_equal, must_reach, same
from secant.composites.kv_cache import append
from secant.interop.formats.onnx.ops.common import from_zero, onnx_op
from secant.interop.formats.onnx.tensors import dtype_of
from secant.interop.graph.op_table import Flag
from secant.nn.attention import Scoring, attend, attention_scores, attention_weights, weighted_values
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap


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
    return new if past is None else ops.concat([past, new], axis=-2)


def appended(past: Tensor, new: Tensor, starts: Tensor, size: Size, axis: int = 2, clears: bool = True) -> Tensor:
    """A KV cache of `size` rows, with `new` at each sequence's start. The caller checks that it fits there."""
    others = zip(replaced(past.shape, axis), replaced(new.shape, axis))
    is_alike = past.ndim == new.ndim and all(itertools.starmap(must_equal, others))
    if not is_alike or not must_reach(size, new.shape[axis]):
        raise ShapeError(f"the cache {hints(past.shape)} does not fit the new rows {hints(new.shape)}.")
    by_sequence = ops.broadcast_to(starts[:, None], (past.shape[0], 1))
    return wrap(append(past.value, new.value, by_sequence.value, axis=axis, size=size, clears=clears))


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
    output_count: int,
) -> list[Tensor]:
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together.")
    heads = split_heads(query, q_num_heads)
    key, value = after(past_key, split_heads(key, kv_num_heads)), after(past_value, split_heads(value, kv_num_heads))
    if softmax_precision and dtype_of(softmax_precision) == dtypes.float64:
        heads = ops.astype(heads, dtypes.float64)

    raw = Scoring(scale=scale)
    capped = raw | Scoring(softcap=max(softcap, 0))
    window = (
        left_window_size if left_window_size >= 0 else None,
        right_window_size if right_window_size >= 0 else None,
    )
    scoring = capped | Scoring(causal=bool(is_causal), window=window, kv_lengths=key_lengths)
    if past_key is not None or key_lengths is None:
        scoring["query_start"] = 0 if past_key is None else past_key.shape[2]
    else:
        scoring["query_start"] = key_lengths - heads.shape[2]
    if mask is not None:
        is_bool, missing = mask.dtype == dtypes.bool_, key.shape[2] - mask.shape[-1]
        if not same(missing, 0):  # a mask that is too short hides the keys beyond it
            mask = ops.pad(
                mask, [*[(0, 0)] * (mask.ndim - 1), (0, missing)], constant_values=0 if is_bool else -math.inf
            )
        scoring |= {"mask": mask} if is_bool else {"bias": mask}

    y = ops.astype(attend(heads, key, value, **scoring).output, query.dtype)
    results = [join_heads(y) if query.ndim == 3 else y, key, value]
    if output_count < 4:
        return results
    if qk_matmul_output_mode == 3:
        return [*results, ops.astype(attention_weights(heads, key, **scoring), query.dtype)]
    shown = attention_scores(heads, key, **(raw, capped, scoring)[qk_matmul_output_mode])
    return [*results, ops.astype(shown, query.dtype)]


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
    if not (score_mod or prob_mod or softmax_precision):
        return attend(query, key, value, scale=scale or None).output
    scores = attention_scores(query, key, scale=scale or None)
    scores = ops.astype(scores, dtype_of(softmax_precision)) if softmax_precision else scores
    weights = nn.softmax(score_mod(scores)[0] if score_mod else scores)
    weights = prob_mod(weights)[0] if prob_mod else weights
    return ops.astype(weighted_values(weights, value), query.dtype)


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """The angles are (batch, length, pairs), and the same for every head."""
    return nn.rotary_embedding(heads, cos[:, None], sin[:, None], interleaved=bool(interleaved))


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
