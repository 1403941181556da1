"""ONNX Runtime's GroupQueryAttention: rotary embedding, a KV cache and causal attention in one op."""

import math
from typing import Literal, NamedTuple

from secant import ops
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.base.sizes import Size, hint, hints, must_equal, must_reach, same, settled
from secant.interop.common.checks import only
from secant.interop.formats.onnx.ops.attention import appended, join_heads, rotated, split_heads
from secant.interop.formats.onnx.ops.common import from_zero, onnx_op, up_to
from secant.interop.formats.onnx.ops.layers import rms_normalization
from secant.interop.graph.op_table import Flag, Sizes, Weight
from secant.nn.attention import Scoring, attend, attention_scores, attention_weights
from secant.primitives.dynamic_slices import dynamic_slice
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap


class _Step(NamedTuple):
    """Where a call stands in each sequence of the batch. The tensors are int64 (batch,)."""

    before: Tensor  # how many tokens came before the new ones
    lengths: Tensor  # and how many there are with them
    total: Size  # no sequence is longer


class _Cache(NamedTuple):
    present: list[Tensor]  # the keys and the values that the op returns
    attended: list[Tensor]  # and those that the queries see
    evicted: Tensor | None = None  # the position of their first row, if that may not be 0


@onnx_op("com.microsoft.GroupQueryAttention", since=1, outputs=4)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_positions: Tensor | None = None,
    total_length: Sizes | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Weight | None = None,
    key_norm: Weight | None = None,
    query_lengths: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: Flag = 1,
    clears_cache: Flag = 1,  # secant's own. With 0, what follows the new rows in the cache stays as it is
    do_rotary: Flag = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: int = 0,  # of a quantized cache
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0, 1, 2] = 0,
    rotary_interleaved: Flag = 0,
    scale: float | None = None,
    sliding_window_cache: Flag = 0,
    smooth_softmax: Literal[-1, 0, 1] = 0,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Tensor]:
    if key_scale is not None or value_scale is not None:
        raise UnsupportedError("a quantized KV cache is not supported. Export the model with a cache of floats.")
    if last_positions is None or total_length is None:
        raise ModelError("seqlens_k and total_sequence_length must be given.")
    if (past_key is None) != (past_value is None) or (query_norm is None) != (key_norm is None):
        raise ModelError("past_key must come with past_value, and q_norm_weight with k_norm_weight.")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = ops.split(packed, [num_heads, num_heads + kv_num_heads], axis=1)
    query, key, value = split_heads(query, num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    queries, total = query.shape[2], only(total_length, "total_sequence_length")
    # A layer without new keys reads the cache of an earlier layer, which holds this call's tokens already.
    has_keys = not same(key.shape[2], 0)
    if has_keys and not must_equal(key.shape[2], queries):
        raise ShapeError(f"key must have a row for each of the {hint(queries)} queries, not {hint(key.shape[2])}.")
    step = _step(query, last_positions, query_lengths, total)

    if query_norm is not None and key_norm is not None:
        query = rms_normalization(query, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = rms_normalization(key, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache.")
        if positions is None:
            positions = step.before[:, None] + ops.arange(queries)
            if query_lengths is not None:  # a chunk's padding may reach beyond the tables
                positions = ops.minimum(positions, step.lengths[:, None] - 1)
        elif query_lengths is None and total == queries:  # a first prompt counts on from the first position
            positions = positions[:1, :1] + ops.arange(queries)
        positions = from_zero(positions, cos.shape[0], "position_ids")
        cos, sin = cos[positions], sin[positions]
        query = rotated(query, cos, sin, rotary_interleaved)
        key = rotated(key, cos, sin, rotary_interleaved) if has_keys else key

    new = [key, value]
    pasts = [x[:, :, :0] if past is None else past for past, x in zip((past_key, past_value), new)]
    new = [ops.astype(x, past.dtype) for past, x in zip(pasts, new)]  # sc.generate may keep a narrower cache
    capacity = pasts[0].shape[2]
    if sliding_window_cache and not (local_window_size > 0 and must_reach(capacity, local_window_size)):
        raise ShapeError(
            f"a sliding-window cache needs a positive local_window_size, and room for it. That is {local_window_size}, "
            f"and past_key has room for {hint(capacity)}."
        )
    if sliding_window_cache and (query_lengths is not None or total > capacity or queries > capacity):
        cache = _sliding_cache(pasts, new, step, local_window_size)
    else:
        cache = _full_cache(pasts, new, step, is_padded=query_lengths is not None, clears=bool(clears_cache))

    first, keys = 0 if cache.evicted is None else cache.evicted, cache.attended[0].shape[2]
    scoring = Scoring(scale=scale or None, softcap=max(softcap, 0), causal=bool(causal))
    scoring |= {"kv_lengths": step.lengths - first, "query_start": step.before - first}
    if local_window_size > 0:
        scoring["window"] = local_window_size - 1, 0
    if head_sink is not None or smooth_softmax == 1:
        scoring["sinks"] = ops.zeros(1) if head_sink is None else head_sink
    if attention_bias is not None:
        scoring["bias"] = _columns(attention_bias, cache.evicted, keys, total)
    results = [join_heads(attend(query, *cache.attended, **scoring).output), *cache.present]
    if qk_output and cache.evicted is not None:
        raise UnsupportedError("output_qk is not supported once a sliding-window cache has evicted keys.")
    return [*results, _shown(query, cache.attended[0], scoring, qk_output)] if qk_output else results


def _step(query: Tensor, last_positions: Tensor, query_lengths: Tensor | None, total: Size) -> _Step:
    batch, _, queries, _ = query.shape
    for name, numbers in (("seqlens_k", last_positions), ("query_seqlens", query_lengths)):
        if numbers is not None and not must_equal(numbers.size, batch):
            raise ShapeError(f"{name} {hints(numbers.shape)} must have a number for each of {hint(batch)} sequences.")
    lengths = up_to(ops.ravel(last_positions), total - 1, "seqlens_k must be from 0 to total_sequence_length - 1.") + 1
    if query_lengths is not None:
        message = "query_seqlens must be from 0 to the number of queries, and at most seqlens_k + 1."
        before = up_to(lengths - up_to(ops.ravel(query_lengths), queries, message), total, message)
    elif same(queries, 1):
        before = lengths - 1
    elif total == queries:  # a first prompt, which may be padded at its end
        before = ops.zeros_like(lengths)
    else:
        before = up_to(lengths - queries, total, "after a first prompt, seqlens_k + 1 must count all the queries.")
    return _Step(before, lengths, total)


def _full_cache(pasts: list[Tensor], new: list[Tensor], step: _Step, is_padded: bool, clears: bool) -> _Cache:
    """A cache that grows, or one of a fixed capacity."""
    length, added = pasts[0].shape[2], new[0].shape[2]
    if not is_padded and not must_reach(length + added, step.total):
        raise ShapeError(
            f"total_sequence_length is {hint(step.total)}, which counts more keys than past_key and key hold: "
            f"{hint(length)} and {hint(added)}. In a model, the attention mask must be no longer than they are."
        )
    size = length + settled(step.total - length) if step.total > length else length
    starts = step.before if hint(added) else step.lengths
    if is_padded:
        starts = up_to(starts, length, "seqlens_k counts more keys than past_key and key hold.")
        starts = up_to(starts, size - added, "the cache has no room for the whole padded chunk of keys.")
    present = [appended(past, x, starts, size, clears=clears) for past, x in zip(pasts, new)]
    return _Cache(present, [x[:, :, : step.total] for x in (present if hint(added) else pasts)])


def _sliding_cache(pasts: list[Tensor], new: list[Tensor], step: _Step, window: int) -> _Cache:
    """Whenever the cache would overflow, it evicts all but the latest `window - 1` keys."""
    capacity, added = pasts[0].shape[2], new[0].shape[2]
    at_once = capacity - window + 1

    def evicted(length: Tensor) -> Tensor:
        return (ops.maximum(length - capacity, 0) + (at_once - 1)) // at_once * at_once

    if not hint(added):
        return _Cache(pasts, pasts, evicted(step.lengths))
    first = evicted(step.before)
    staged = [appended(past, x, step.before - first, capacity + added + at_once - 1) for past, x in zip(pasts, new)]
    return _Cache([_rows(x, evicted(step.lengths) - first, capacity, axis=2) for x in staged], staged, first)


def _rows(x: Tensor, starts: Tensor, count: Size, axis: int) -> Tensor:
    """So many along an axis, from each sequence's own start."""
    return wrap(dynamic_slice(x.value, starts[:, None].value, axes=(axis,), shape=replaced(x.shape, axis, count)))


def _columns(bias: Tensor, evicted: Tensor | None, keys: Size, total: Size) -> Tensor:
    """The bias of the keys that are attended. It has a column for every position, evicted or not."""
    if bias.ndim != 4 or not must_reach(bias.shape[3], total):
        raise ShapeError(f"attention_bias {hints(bias.shape)} must have four axes, and {hint(total)} columns.")
    if evicted is None:
        return bias[..., :keys]
    padded = ops.pad(bias, [(0, 0), (0, 0), (0, 0), (0, keys)])
    return _rows(ops.broadcast_to(padded, (evicted.shape[0], *padded.shape[1:])), evicted, keys, axis=3)


def _shown(query: Tensor, key: Tensor, scoring: Scoring, mode: int) -> Tensor:
    """The scores or the weights, with zeros for the keys that a query does not see."""
    if mode == 2:
        return ops.astype(attention_weights(query, key, **scoring), query.dtype)
    unbiased = scoring.copy()
    unbiased["bias"] = None
    is_hidden = attention_scores(query, key, **unbiased) == -math.inf
    return ops.astype(ops.where(is_hidden, 0, attention_scores(query, key, **scoring)), query.dtype)
