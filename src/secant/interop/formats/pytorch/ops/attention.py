"""Attention. Each of these ops is one call of secant's fused attention."""

import math
from typing import Literal

from secant import nn, ops
from secant.base.dtypes import bool_
from secant.interop.formats.pytorch.ops.common import aten
from secant.interop.formats.pytorch.ops.shapes import repeat_each
from secant.nn.attention import Scoring, attend, attention_gradients
from secant.tensor import Tensor


def _scoring(attn_mask: Tensor | None, is_causal: bool, scale: float | None) -> Scoring:
    scoring = Scoring(scale=scale, causal=is_causal, query_start=0)
    if attn_mask is not None:
        scoring |= {"mask": attn_mask} if attn_mask.dtype == bool_ else {"bias": attn_mask}
    return scoring


@aten("scaled_dot_product_attention", autocasts=True)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if (
        enable_gqa
        and query.ndim == 4
        and not dropout_p
        and (key.shape[0], *key.shape[:2]) == (query.shape[0], *value.shape[:2])
    ):
        return attend(query, key, value, **_scoring(attn_mask, is_causal, scale)).output
    if enable_gqa:
        key, value = (repeat_each(query.shape[-3] // x.shape[-3], x, -3) for x in (key, value))
    return nn.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)


@aten("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: Literal[0] = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    attended = attend(query, key, value, **_scoring(attn_mask, is_causal, scale))
    return [attended.output, ops.where(attended.logsumexp == -math.inf, 0, attended.logsumexp)]


@aten("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: Literal[0],
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    return attention_gradients(query, key, value, out, logsumexp, grad_out, **_scoring(attn_mask, is_causal, scale))
