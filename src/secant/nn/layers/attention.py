"""Multi-head attention."""

import functools
import operator
from typing import Any

from secant import ops
from secant.base.dtypes import bool_
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Shape, hints, must_equal
from secant.composites.precision import widened
from secant.nn import init
from secant.nn.attention import Scoring, attend, attention_weights, checked_mask, weighted_values
from secant.nn.building import Layer, Weights
from secant.nn.checks import floats, fraction, has_shape
from secant.nn.dense import linear
from secant.nn.dropout import dropout
from secant.nn.layers.dense import Linear
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor, wrap

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Layer):
    """Attention in several heads, between projections (Vaswani and others, 2017).

    Inputs are (positions, batch, features), or (batch, positions, features) with `batch_first`, or have no batch axis.

    >>> x = sc.ones((2, 5, 8))
    >>> output, weights = sc.nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.embed_dim = width = as_int(embed_dim, "embed_dim", 1)
        self.num_heads, self.dropout = as_int(num_heads, "num_heads", 1), fraction(dropout, "dropout")
        self.kdim, self.vdim = as_int(kdim or width, "kdim", 1), as_int(vdim or width, "vdim", 1)
        self.batch_first = batch_first
        if width % self.num_heads:
            raise ArgumentError(f"{num_heads} heads must divide embed_dim, {embed_dim}.")
        make = Weights(device, dtype)
        if self.kdim == self.vdim == width:
            self.in_proj_weight = init.xavier_uniform_(make.full((3 * width, width), 0))
        else:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                init.xavier_uniform_(make.full((width, features), 0)) for features in (width, self.kdim, self.vdim)
            )
        self.in_proj_bias = make.full((3 * width,), 0) if bias else None
        self.out_proj = Linear(width, width, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike = None,
        need_weights: bool = True,
        attn_mask: TensorLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if they are needed.

        `key_padding_mask` is (batch, keys), and `attn_mask` is (queries, keys) or (batch * heads, queries, keys). A
        bool mask is True where attention may not go, and a float one is added to the scores.
        """
        given = {"query": query, "key": key, "value": value}
        inputs = [floats(x, name, self.out_proj.weight) for name, x in given.items()]
        self._require_fitting(*inputs)
        is_swapped = inputs[0].ndim == 3 and not self.batch_first
        inputs = [ops.swapaxes(x, 0, 1) if is_swapped else x for x in inputs]
        projected = self._projected(inputs, query is key is value)
        dtype = ops.result_type(*projected)
        queries, keys, values = (self._heads(ops.astype(x, dtype)) for x in projected)
        scoring = self._masks(inputs[0].shape[:-2], queries, keys, key_padding_mask, attn_mask)
        scoring |= {"causal": is_causal, "query_start": 0}
        drops = self.training and self.dropout > 0
        if need_weights or drops:
            weights = attention_weights(queries, keys, **scoring)
            weights = dropout(weights, self.dropout) if drops else weights
            attended = ops.astype(weighted_values(weights, values), dtype)
        else:
            attended = attend(queries, keys, values, **scoring).output
        output = self.out_proj(ops.reshape(ops.swapaxes(attended, 1, 2), inputs[0].shape))
        output = ops.swapaxes(output, 0, 1) if is_swapped else output
        if not need_weights:
            return output, None
        weights = weights if inputs[0].ndim == 3 else weights[0]
        return output, ops.astype(ops.mean(weights, axis=-3) if average_attn_weights else weights, dtype)

    def _require_fitting(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim in (2, 3)
            and must_equal(query.shape[-1], self.embed_dim)
            and must_equal(key.shape[-1], self.kdim)
            and has_shape(value, (*key.shape[:-1], self.vdim))
            and (query.ndim == 2 or must_equal(query.shape[batch_axis], key.shape[batch_axis]))
        ):
            layout = "batch, positions" if self.batch_first else "positions, batch"
            raise ShapeError(
                f"query {hints(query.shape)}, key {hints(key.shape)} and value {hints(value.shape)} must be ({layout}, "
                f"features) with {self.embed_dim}, {self.kdim} and {self.vdim} features, one batch size, and as many "
                f"values as keys. batch_first is {self.batch_first}."
            )

    def _projected(self, inputs: list[Tensor], is_one_input: bool) -> list[Tensor]:
        if not self.kdim == self.vdim == self.embed_dim:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif is_one_input:
            return ops.split(linear(inputs[0], self.in_proj_weight, self.in_proj_bias), 3, axis=-1)
        else:
            weights = ops.split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else ops.split(self.in_proj_bias, 3)
        return list(map(linear, inputs, weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """([batch], positions, features) as (batch, heads, positions, a head's features)."""
        leading = x.shape[:2] if x.ndim == 3 else (1, x.shape[0])
        return ops.swapaxes(ops.reshape(x, (*leading, self.num_heads, self.embed_dim // self.num_heads)), 1, 2)

    def _masks(
        self, batch: Shape, queries: Tensor, keys: Tensor, padding_mask: TensorLike, attn_mask: TensorLike
    ) -> Scoring:
        """The bool masks as one, and the sum of the float ones."""
        pairs, masks = (queries.shape[2], keys.shape[2]), []
        if padding_mask is not None:
            mask, shape = checked_mask(padding_mask, "key_padding_mask", queries, hides=True), (*batch, pairs[1])
            if not has_shape(mask, shape):
                raise ShapeError(f"key_padding_mask must be {hints(shape)}, not {hints(mask.shape)}.")
            masks.append(mask[..., None, None, :])
        if attn_mask is not None:
            mask = checked_mask(attn_mask, "attn_mask", queries, hides=True)
            shape = (queries.shape[0] * self.num_heads, *pairs)
            if not (has_shape(mask, pairs) or has_shape(mask, shape)):
                raise ShapeError(f"attn_mask must be {hints(pairs)} or {hints(shape)}, not {hints(mask.shape)}.")
            masks.append(mask if mask.ndim == 2 else ops.reshape(mask, (*queries.shape[:2], *pairs)))
        hidden = [mask for mask in masks if mask.dtype == bool_]
        biases = [wrap(widened(mask.value)) for mask in masks if mask.dtype != bool_]
        return Scoring(
            mask=~functools.reduce(operator.or_, hidden) if hidden else None,
            bias=functools.reduce(operator.add, biases) if biases else None,
        )
