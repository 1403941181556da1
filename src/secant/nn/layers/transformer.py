"""The transformer of Vaswani and others (2017). Layouts and masks are those of `MultiheadAttention`."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

from secant import ops
from secant.nn import init
from secant.nn.activations import gelu, relu
from secant.nn.building import Layer
from secant.nn.checks import floats
from secant.nn.layers.attention import MultiheadAttention
from secant.nn.layers.containers import ModuleList
from secant.nn.layers.dense import Linear
from secant.nn.layers.dropout import Dropout
from secant.nn.layers.normalization import LayerNorm
from secant.nn.module import Module
from secant.ops._support.arguments import as_choice, as_int
from secant.ops._support.conversion import TensorLike
from secant.tensor import Tensor

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


class _Layer(Layer):
    """Attention blocks and then a feed-forward block, each added to its input."""

    has_memory: ClassVar[bool]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
        if self.has_memory:
            self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, **common) for _ in range(2))
        if self.has_memory:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, **common)
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        if not callable(activation):
            activation = ACTIVATIONS[as_choice(activation, "activation", ACTIVATIONS)]
        self.activation = activation

    def _block(self, x: Tensor, norm: LayerNorm, function: Callable[[Tensor], Tensor]) -> Tensor:
        return x + self.dropout(function(norm(x))) if self.norm_first else norm(x + self.dropout(function(x)))

    def _self_attention(self, x: TensorLike, mask: TensorLike, padding_mask: TensorLike, is_causal: bool) -> Tensor:
        def attend(y: Tensor) -> Tensor:
            return self.self_attn(y, y, y, padding_mask, need_weights=False, attn_mask=mask, is_causal=is_causal)[0]

        return self._block(floats(x, "the input", self.norm1.weight), self.norm1, attend)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block. With `norm_first` each block's norm comes before it, not after.

    >>> sc.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(sc.ones((2, 5, 8))).shape
    (2, 5, 8)
    """

    has_memory = False

    def forward(
        self,
        src: TensorLike,
        src_mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._self_attention(src, src_mask, src_key_padding_mask, is_causal)
        return self._block(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output `memory`, and a feed-forward block."""

    has_memory = True

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: TensorLike = None,
        memory_mask: TensorLike = None,
        tgt_key_padding_mask: TensorLike = None,
        memory_key_padding_mask: TensorLike = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        def recall(x: Tensor) -> Tensor:
            masks = memory_key_padding_mask, False, memory_mask
            return self.multihead_attn(x, memory, memory, *masks, is_causal=memory_is_causal)[0]

        x = self._self_attention(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        return self._block(self._block(x, self.norm2, recall), self.norm3, self._feed_forward)


class _Stack(Layer):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(as_int(num_layers, "num_layers", 1)))
        self.norm = norm

    def _through_layers(self, x: TensorLike, *arguments: Any, **keywords: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **keywords)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of an encoder layer, one after another, and then a norm if one is given."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: TensorLike, mask: TensorLike = None, src_key_padding_mask: TensorLike = None, is_causal: bool = False
    ) -> Tensor:
        return self._through_layers(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """Copies of a decoder layer, one after another, and then a norm if one is given. It takes the layer's masks."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: TensorLike, memory: TensorLike, *masks: Any, **named_masks: Any) -> Tensor:
        return self._through_layers(tgt, memory, *masks, **named_masks)


class Transformer(Layer):
    """An encoder and a decoder. It has no embeddings and no encoding of positions."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        common = bias, device, dtype
        layer = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, *common
        norms = [LayerNorm(d_model, layer_norm_eps, True, *common) for _ in range(2)]
        self.encoder = TransformerEncoder(TransformerEncoderLayer(*layer), num_encoder_layers, norms[0])
        self.decoder = TransformerDecoder(TransformerDecoderLayer(*layer), num_decoder_layers, norms[1])
        for weight in self.parameters().values():
            if weight.ndim > 1:
                init.xavier_uniform_(weight)

    def forward(
        self,
        src: TensorLike,
        tgt: TensorLike,
        src_mask: TensorLike = None,
        tgt_mask: TensorLike = None,
        memory_mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        tgt_key_padding_mask: TensorLike = None,
        memory_key_padding_mask: TensorLike = None,
        src_is_causal: bool = False,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(size: int, device: str | None = None, dtype: Any = None) -> Tensor:
        """The mask with which no position looks ahead."""
        return ops.triu(ops.full((size, size), -math.inf, dtype=dtype, device=device), k=1)
