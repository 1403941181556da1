"""Attention."""

import math

from secant import ops
from secant.base.dtypes import FLOATS, bool_
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.composites.precision import widened
from secant.nn.activations import softmax
from secant.nn.checks import beside, floats, has_shape, named_in_errors
from secant.nn.dropout import dropout
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor, wrap

__all__ = ["scaled_dot_product_attention"]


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
    dtype = ops.result_type(query, key, value)
    query, key, value = (wrap(widened(x.value)) for x in (query, key, value))
    biases = [] if attn_mask is None else [mask_bias(attn_mask, "attn_mask", query, hides=False)]
    biases += [causal_bias(query, key)] if is_causal else []
    return ops.astype(attention_weights(query, key, biases, dropout_p, scale) @ value, dtype)


def mask_bias(mask: TensorLike, name: str, query: Tensor, hides: bool) -> Tensor:
    """What a mask adds to the scores. `hides` is the bool that shuts a position out."""
    found = beside(mask, name, query)
    if found.dtype == bool_:
        found = ops.where(found == hides, -math.inf, 0.0)
    if found.dtype not in FLOATS:
        raise DTypeError(
            f"{name} must be bool, with {hides} where attention may not go, or floats to add to the scores, not "
            f"{found.dtype}. For a tokenizer's mask of ones and zeros, pass mask {'==' if hides else '!='} 0."
        )
    return ops.astype(found, query.dtype)


def causal_bias(query: Tensor, key: Tensor) -> Tensor:
    queries, keys = (ops.arange(x.shape[-2], device=query.device) for x in (query, key))
    return mask_bias(keys > queries[:, None], "the causal mask", query, hides=True)


def attention_weights(
    query: Tensor, key: Tensor, biases: list[Tensor], dropout_p: float, scale: float | None = None
) -> Tensor:
    scores = (query * (max(int(query.shape[-1]), 1) ** -0.5 if scale is None else scale)) @ key.mT
    if biases:
        bias = sum(biases[1:], biases[0])
        sees_nothing = ops.all(ops.atleast_1d(bias) == -math.inf, axis=-1, keepdims=True)
        biased = scores + ops.where(sees_nothing, 0, bias)
        if not has_shape(biased, scores.shape):
            raise ShapeError(f"the mask {hints(bias.shape)} must broadcast to the scores {hints(scores.shape)}.")
        weights = ops.where(sees_nothing, 0, softmax(biased))
    else:
        weights = softmax(scores)
    return dropout(weights, dropout_p) if dropout_p else weights
