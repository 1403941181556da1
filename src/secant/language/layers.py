"""One layer of a decoder: attention, then an MLP or a mixture of experts, each on a normalized residual stream."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from secant import ops
from secant.base.sizes import Size
from secant.language.config import ACTIVATIONS, DecoderConfig, LayerConfig
from secant.language.experts import MixtureOfExperts
from secant.language.rotary import Rotary
from secant.language.weights import Checkpoint, Norm, Projection
from secant.nn.attention import attend
from secant.nn.module import Module
from secant.nn.rotary import rotary_embedding
from secant.primitives.dynamic_slices import dynamic_update_slice
from secant.tensor import Tensor

LayerCache = tuple[Tensor, Tensor]  # keys and values, each (batch, key-value heads, capacity, head_dim)


class Context(NamedTuple):
    """Where the tokens of one call stand, which every layer needs to know."""

    angles: Mapping[Rotary, tuple[Tensor, Tensor]]  # the cosines and sines of their positions
    mask: Tensor | None = None  # (batch, 1, 1, tokens), False at padding
    starts: Tensor | None = None  # (batch,): their place in the KV cache, checked against its capacity
    ends: Tensor | None = None  # (batch,): the end of the cache's live part, with these tokens


class Block(Module):
    """Its attributes have Llama's names, and its weights those of the model's own family."""

    config: DecoderConfig

    def members(self) -> Iterable[tuple[str, object]]:
        names = self.config.family.names
        return [(names.get(name, name), member) for name, member in vars(self).items() if name[0] != "_"]


class Attention(Block):
    def __init__(self, checkpoint: Checkpoint, layer: LayerConfig) -> None:
        config = self.config = checkpoint.config
        self.layer, family, width = layer, config.family, config.hidden_size
        queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
        has_bias = config.attention_bias or family.qkv_bias
        if family.fused_qkv:
            self.qkv_proj = Projection(checkpoint / "qkv_proj", width, queries + 2 * keys, has_bias)
        else:
            self.q_proj = Projection(checkpoint / "q_proj", width, queries, has_bias)
            self.k_proj = Projection(checkpoint / "k_proj", width, keys, has_bias)
            self.v_proj = Projection(checkpoint / "v_proj", width, keys, has_bias)
        self.o_proj = Projection(checkpoint / "o_proj", queries, width, config.attention_bias)
        if family.qk_norm:
            self.q_norm = Norm(checkpoint / "q_norm", config.head_dim)
            self.k_norm = Norm(checkpoint / "k_norm", config.head_dim)

    def forward(self, x: Tensor, context: Context, cache: LayerCache | None = None) -> Tensor:
        config, layer = self.config, self.layer
        query, key, value = self._heads(x)
        if config.family.qk_norm:
            query, key = self.q_norm(query), self.k_norm(key)
        if layer.rotary:
            query, key = (rotary_embedding(part, *context.angles[layer.rotary]) for part in (query, key))
        query, key, value = map(_swap_tokens_and_heads, (query, key, value))
        if cache is not None:
            assert context.starts is not None
            key, value = (_written(*pair, context.starts) for pair in zip(cache, (key, value)))
        attended = attend(
            query,
            key,
            value,
            scale=layer.scale,
            causal=True,
            window=(layer.window and layer.window - 1, None),
            softcap=config.attn_logit_softcapping,
            mask=context.mask,
            kv_lengths=context.ends,
            query_start=context.starts,
        )
        width = config.num_attention_heads * config.head_dim
        return self.o_proj(ops.reshape(_swap_tokens_and_heads(attended.output), (*x.shape[:2], width)))

    def _heads(self, x: Tensor) -> list[Tensor]:
        """The query, key and value, each (batch, tokens, heads, head_dim)."""
        heads, kv_heads = self.config.num_attention_heads, self.config.num_key_value_heads

        def split(y: Tensor, count: Size) -> Tensor:
            return ops.reshape(y, (*x.shape[:2], count, self.config.head_dim))

        if not self.config.family.fused_qkv:
            return [split(self.q_proj(x), heads), split(self.k_proj(x), kv_heads), split(self.v_proj(x), kv_heads)]
        fused = split(self.qkv_proj(x), heads + 2 * kv_heads)
        return [fused[:, :, :heads], fused[:, :, heads : heads + kv_heads], fused[:, :, heads + kv_heads :]]


def _swap_tokens_and_heads(x: Tensor) -> Tensor:
    return ops.permute_dims(x, (0, 2, 1, 3))


def _written(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    """The cache, after `new` has been written into it at each row's start."""
    cache.value = dynamic_update_slice(cache.value, new.value.astype(cache.dtype), starts[:, None].value, axes=(2,))
    return cache


class MLP(Block):
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = self.config = checkpoint.config
        width, inner, has_bias = config.hidden_size, config.intermediate_size, config.mlp_bias
        if config.family.fused_gate:
            self.gate_up_proj = Projection(checkpoint / "gate_up_proj", width, 2 * inner, has_bias)
        else:
            if config.family.gated:
                self.gate_proj = Projection(checkpoint / "gate_proj", width, inner, has_bias)
            self.up_proj = Projection(checkpoint / "up_proj", width, inner, has_bias)
        self.down_proj = Projection(checkpoint / "down_proj", inner, width, has_bias)

    def forward(self, x: Tensor) -> Tensor:
        family, activation = self.config.family, ACTIVATIONS[self.config.hidden_act]
        if not family.gated:
            return self.down_proj(activation(self.up_proj(x)))
        gate, up = ops.split(self.gate_up_proj(x), 2, -1) if family.fused_gate else (self.gate_proj(x), self.up_proj(x))
        return self.down_proj(activation(gate) * up)


class DecoderLayer(Block):
    def __init__(self, checkpoint: Checkpoint, layer: LayerConfig) -> None:
        config = self.config = checkpoint.config
        self.input_layernorm = Norm(checkpoint / "input_layernorm", config.hidden_size)
        self.self_attn = Attention(checkpoint / "self_attn", layer)
        self.post_attention_layernorm = Norm(checkpoint / "post_attention_layernorm", config.hidden_size)
        self.mlp = (MixtureOfExperts if layer.has_experts else MLP)(checkpoint / "mlp")
        if config.family.post_norms:
            self.pre_feedforward_layernorm = Norm(checkpoint / "pre_feedforward_layernorm", config.hidden_size)
            self.post_feedforward_layernorm = Norm(checkpoint / "post_feedforward_layernorm", config.hidden_size)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.feed_forward(self.attention(x, context))

    def attention(self, x: Tensor, context: Context, cache: LayerCache | None = None) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), context, cache)
        return x + (self.post_attention_layernorm(attended) if self.config.family.post_norms else attended)

    def feed_forward(self, x: Tensor) -> Tensor:
        if self.config.family.post_norms:
            return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        return x + self.mlp(self.post_attention_layernorm(x))
