"""The fused ops that ONNX Runtime's optimiser writes into transformers."""

from typing import Any, Literal

import numpy as np

from secant import nn, ops
from secant.base import dtypes
from secant.base.errors import ModelError, UnsupportedError
from secant.composites.norms import inverse_rms
from secant.interop.common.checks import axis_of, one_each
from secant.interop.formats.onnx.ops.attention import (
    after,
    join_heads,
    rotary_embedding,
    split_heads,
)
from secant.interop.formats.onnx.ops.common import from_zero, in_float32, onnx_op, wide
from secant.interop.formats.onnx.ops.layers import layer_normalization, rms_normalization
from secant.interop.formats.onnx.ops.quantization import dequantize_linear
from secant.interop.formats.onnx.tensors import FLOAT
from secant.interop.graph.op_table import Flag, Ints, Weight
from secant.nn.attention import Scoring, attend
from secant.tensor import Tensor, wrap


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@onnx_op("com.microsoft.Gelu", since=1)
def gelu(x: Tensor) -> Tensor:
    return nn.gelu(x)


@onnx_op("com.microsoft.BiasGelu", since=1)
@in_float32
def bias_gelu(x: Tensor, bias: Weight) -> Tensor:
    return nn.gelu(x + bias)


@onnx_op("com.microsoft.FastGelu", since=1)
@in_float32
def fast_gelu(x: Tensor, bias: Weight | None = None) -> Tensor:
    return nn.gelu(_plus(x, bias), approximate="tanh")


@onnx_op("com.microsoft.QuickGelu", since=1)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * ops.sigmoid(alpha * x)


@onnx_op("com.microsoft.FusedMatMul", since=1)
@in_float32
def fused_matmul(
    a: Weight,
    b: Weight,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    def arranged(x: Tensor, batch_last: int, transposed: int) -> Tensor:
        x = ops.moveaxis(x, 0, -2) if batch_last else x
        return x.mT if transposed and x.ndim > 1 else x

    return arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB) * alpha


# ONNX Runtime puts these two into the default domain, at any version.
onnx_op("LayerNormalization", since=1, outputs=3)(layer_normalization)


@onnx_op("SimplifiedLayerNormalization", since=1, outputs=2)
def simplified_layer_normalization(
    x: Tensor, scale: Weight, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = FLOAT
) -> list[Tensor]:
    single, over = x.value.astype(dtypes.float32), tuple(range(axis_of(axis, x.ndim), x.ndim))
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, wrap(inverse_rms(single, over, single.like(epsilon)))]


@onnx_op("com.microsoft.SkipLayerNormalization", since=1, outputs=4)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Weight,
    shift: Weight | None = None,
    bias: Weight | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _plus(wide(x) + skip, bias)
    y, mean, inverse = layer_normalization(total, scale, shift, epsilon=epsilon, output_count=3)
    return [ops.astype(y, x.dtype), mean, inverse, ops.astype(total, x.dtype)]


@onnx_op("com.microsoft.SkipSimplifiedLayerNormalization", since=1, outputs=4)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, scale: Weight, bias: Weight | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _plus(wide(x) + skip, bias)
    y, inverse = simplified_layer_normalization(total, scale, epsilon=epsilon)
    return [y, ops.zeros_like(inverse), inverse, ops.astype(total, x.dtype)]


@onnx_op("com.microsoft.EmbedLayerNormalization", since=1, outputs=3)
def embed_layer_normalization(
    words: Tensor,
    segments: Tensor | None = None,
    word_table: Weight | None = None,
    position_table: Weight | None = None,
    segment_table: Weight | None = None,
    scale: Weight | None = None,
    shift: Weight | None = None,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    if word_table is None or position_table is None or scale is None:
        raise ModelError("word_embedding, position_embedding and gamma must be given.")
    if (segments is None) != (segment_table is None):
        raise ModelError("segment_ids and segment_embedding must be given together.")
    total = wide(nn.embedding(words, word_table))
    total = total + nn.embedding(ops.arange(words.shape[1]) if positions is None else positions, position_table)
    if segments is not None:
        total = total + nn.embedding(segments, segment_table)
    lengths = ops.zeros(words.shape[:1]) if mask is None else ops.sum(mask == 1, axis=1)
    (y,) = layer_normalization(total, scale, shift, epsilon=epsilon, output_count=1)
    return [ops.astype(y, scale.dtype), ops.astype(lengths, dtypes.int32), ops.astype(total, scale.dtype)]


@onnx_op("com.microsoft.QEmbedLayerNormalization", since=1, outputs=2)
def quantized_embed_layer_normalization(
    words: Tensor, segments: Tensor | None = None, *rest: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    """`rest` is three tables, the norm's two weights, the mask, and then those five's scales and zero points."""
    stored, mask, scales, zero_points = rest[:5], rest[5], rest[6:11], rest[11:]
    weights = [
        x if x is None else dequantize_linear(x, *own) for x, *own in zip(stored, scales, zero_points, strict=True)
    ]
    return embed_layer_normalization(words, segments, *weights, mask, epsilon=epsilon)[:2]  # type: ignore[misc]


@onnx_op("com.microsoft.RotaryEmbedding", since=1)
def rotary_embedding_by_position(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    if scale != 1:
        raise UnsupportedError(f"a scale of {scale} is not supported.")
    if positions.ndim < 2:  # only the first position is given
        positions = ops.reshape(positions, (1, 1)) + ops.arange(x.shape[-2])
    heads = num_heads or int(x.shape[-1] // (2 * cos.shape[1]))
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@onnx_op("com.microsoft.MRotaryEmbedding", since=1)
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Ints,
    interleaved: Flag = 0,
    is_packed_batching: Literal[0] = 0,
    mrope_layout: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Each token has a position in time, height and width, and each frequency follows one of the three."""
    sections, count = np.array(one_each(mrope_section, 3, "mrope_section")), int(cos.shape[1])
    if sections.min() < 0 or sections.sum() != (rotary_embedding_dim // 2 or count):
        raise ModelError(f"mrope_section {mrope_section} does not add up to half of the rotated width.")
    places = np.arange(sections.sum())
    axes = np.where(places < 3 * sections[places % 3], places % 3, 0) if mrope_layout else np.repeat(range(3), sections)
    rows = ops.moveaxis(from_zero(positions, cos.shape[0], "position_ids")[axes], 0, -1)
    angles = cos[rows, places] * scale, sin[rows, places] * scale
    heads = num_heads or int(x.shape[-1] // (2 * count))
    return rotary_embedding(
        x, *angles, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


def _by_batch(numbers: Tensor) -> Tensor:
    return ops.reshape(numbers, (-1, 1, 1, 1))


def _visible(mask: Tensor, batch: Any, keys: Any) -> Tensor:
    """From a mask of ones and zeros, or from each sequence's end, perhaps followed by each one's start."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim != 1 or mask.shape[0] not in (batch, 2 * batch):
        raise UnsupportedError(f"a mask of the shape {mask.shape} is not supported.")
    before_end = ops.arange(keys) < _by_batch(mask[:batch])
    return before_end if mask.shape[0] == batch else before_end & (ops.arange(keys) >= _by_batch(mask[batch:]))


def _attend(
    parts: list[Tensor], mask: Tensor | None, bias: Tensor | None, causal: int, filler: float, scale: float | None
) -> Tensor:
    query, key, value = parts
    queries, keys = query.shape[2], key.shape[2]
    scoring = Scoring(scale=scale or None, causal=bool(causal))
    if causal and bias is not None:
        # ONNX Runtime gives later keys the lowest finite score, so they get the weight if the bias hides all others.
        is_earlier = ops.arange(keys) <= ops.arange(queries)[:, None] + (keys - queries)
        scoring |= {"causal": False, "mask": is_earlier, "mask_fill": float(np.finfo(np.float32).min)}
    if mask is not None:
        bias = _plus(ops.where(_visible(mask, query.shape[0], keys), np.float32(0), np.float32(filler)), bias)
    scoring["bias"] = bias
    return join_heads(attend(query, key, value, **scoring).output)


def _refuse(**inputs: Tensor | None) -> None:
    if given := [name for name, x in inputs.items() if x is not None]:
        raise UnsupportedError(f"the input {given[0]!r} is not supported.")


@onnx_op("com.microsoft.Attention", since=1, outputs=2)
def projected_attention(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float | None = None,
    unidirectional: Flag = 0,
    output_count: int,
) -> list[Tensor]:
    _refuse(past_sequence_length=past_sequence_length)
    first, second, _ = one_each(qkv_hidden_sizes or [int(weight.shape[1]) // 3] * 3, 3, "qkv_hidden_sizes")
    projections = ops.split(_plus(wide(x) @ weight, bias), [first, first + second], axis=2)
    query, key, value = (split_heads(part, num_heads) for part in projections)
    present = None
    if past is not None or output_count > 1:
        present = after(past, ops.stack([key, value]))
        key, value = present[0], present[1]
    y = _attend([query, key, value], mask, attention_bias, unidirectional, mask_filter_value, scale)
    return [ops.astype(part, x.dtype) for part in (y, present) if part is not None]


@onnx_op("com.microsoft.QAttention", since=1, outputs=2)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    scale: float | None = None,
    unidirectional: Flag = 0,
    output_count: int,
) -> list[Tensor]:
    operands = dequantize_linear(x, x_scale, x_zero_point), dequantize_linear(weight, weight_scale, weight_zero_point)
    settings: Any = {"mask_filter_value": mask_filter_value, "scale": scale, "unidirectional": unidirectional}
    return projected_attention(*operands, bias, mask, past, num_heads=num_heads, output_count=output_count, **settings)


@onnx_op("com.microsoft.MultiHeadAttention", since=1, outputs=3)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Weight | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: Flag = 0,
) -> list[Tensor]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None or value is None:
        raise UnsupportedError("a packed query, key and value are not supported.")
    if unidirectional and key.shape[-2] != query.shape[1]:
        raise UnsupportedError("unidirectional attention needs as many new keys as queries.")
    dtype = query.dtype
    if bias is not None:
        width = query.shape[2]
        query = wide(query) + bias[:width]
        if key.ndim == 3:  # those that come split into heads have theirs already
            key, value = wide(key) + bias[width : 2 * width], wide(value) + bias[2 * width :]
    key, value = after(past_key, split_heads(key, num_heads)), after(past_value, split_heads(value, num_heads))
    y = _attend(
        [split_heads(query, num_heads), key, value], mask, attention_bias, unidirectional, mask_filter_value, scale
    )
    return [ops.astype(part, dtype) for part in (y, key, value)]
