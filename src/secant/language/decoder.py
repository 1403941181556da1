"""Decoder: the causal language model of every family, for whole sequences and for steps of generation."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from secant import ops
from secant.base.dtypes import INTEGERS, DType, float32, int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError, named_by_default
from secant.base.sizes import Shape, hint, hints, is_one, must_equal, must_reach
from secant.language.config import DecoderConfig
from secant.language.layers import Block, Context, DecoderLayer
from secant.language.weights import Checkpoint, Matrix, Norm, Weight, as_float32, named_holders
from secant.nn.describing import results_seen
from secant.ops._support.conversion import TensorLike, value_of
from secant.primitives.dynamic_slices import checked_start
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap
from secant.transforms.control import checkpoint as gradient_checkpoint
from secant.transforms.jit import Jitted
from secant.transforms.precision import at_precision

if TYPE_CHECKING:
    from secant.language.examples import Example
    from secant.language.tokenizer import Tokenizer

INPUTS = ("input_ids", "attention_mask", "position_ids", "labels")
Inputs = Mapping[str, TensorLike] | TensorLike  # by name, or just the ids


class Transformer(Block):
    """The embeddings, the layers and the last norm: all but the head."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = self.config = checkpoint.config
        width = config.hidden_size
        self.embed_tokens = Matrix((checkpoint / "embed_tokens").take("weight", config.vocab_size, width))
        if config.family.learned_positions:
            table = (checkpoint / "embed_positions").take("weight", config.max_position_embeddings, width)
            self.embed_positions = Matrix(table)
        self.layers = [DecoderLayer(checkpoint / "layers" / i, layer) for i, layer in enumerate(config.layers)]
        self.norm = Norm(checkpoint / "norm", width)

    def embedded(self, ids: Tensor, positions: Tensor, lengths: Tensor) -> tuple[Tensor, Context]:
        config, x = self.config, self.embed_tokens.rows(ids)
        if config.family.scaled_embedding:
            x = x * config.hidden_size**0.5
        if config.family.learned_positions:
            x = x + self.embed_positions.rows(positions)
        rotaries = dict.fromkeys(layer.rotary for layer in config.layers if layer.rotary)
        return x, Context({rotary: rotary.cos_sin(positions, lengths) for rotary in rotaries})

    def forward(self, inputs: Mapping[str, Tensor], recomputes: bool = False) -> Tensor:
        """The hidden states that the head reads: (batch, tokens, hidden_size)."""
        ids, mask, positions = inputs["input_ids"], inputs.get("attention_mask"), inputs.get("position_ids")
        if positions is None:
            positions = ops.arange(ids.shape[1], device=ids.device)[None]
        x, context = self.embedded(ids, positions, ops.max(positions)[None] + 1)
        if mask is not None:
            context = context._replace(mask=(mask != 0)[:, None, None])
        for layer in self.layers:
            x = (gradient_checkpoint(layer) if recomputes else layer)(x, context)
        return self.norm(x)


class Decoder(Block):
    """A causal language model. `lm({"input_ids": ids})["logits"]` is float32 (batch, tokens, vocab_size).

    It takes over `weights`, which have transformers' names, without copying them. With no "lm_head.weight" among them,
    the head is the embedding table. `cache_dtype` is that of the KV cache, `precision` is as for `jit`, and `label`
    names the file in errors.
    """

    def __init__(
        self,
        config: DecoderConfig,
        weights: Mapping[str, Weight],
        tokenizer: Tokenizer | None = None,
        generation_config: Mapping[str, object] | None = None,
        cache_dtype: DType = float32,
        precision: str | None = None,
        label: str = "the model",
    ) -> None:
        self.config, self.tokenizer, self.cache_dtype = config, tokenizer, cache_dtype
        self.generation_config, self.precision = dict(generation_config or {}), precision
        self.origin: str | None = None  # where `sc.load` finds the model again, which a saved adapter records
        self.metadata: Mapping[str, object] = {}  # what its file says of it, such as its name and licence
        self.gradient_checkpointing = False  # whether a backward pass computes each layer again, to save memory
        checkpoint = Checkpoint(config, dict(weights), label)
        self.model = Transformer(checkpoint / "model")
        is_tied = config.tie_word_embeddings and "lm_head.weight" not in checkpoint
        shape = config.vocab_size, config.hidden_size
        self.lm_head = self.model.embed_tokens if is_tied else Matrix(checkpoint.take("lm_head.weight", *shape))
        checkpoint.require_all_used()
        self._compiled = Jitted(Decoder._outputs, dynamic_dims=_batch_and_tokens)
        self.eval()

    @property
    def device(self) -> str:
        return self.lm_head.base.device

    def weights(self, merged: bool = True) -> Mapping[str, Weight]:
        """The weights as the constructor takes them. LoRA's adapters are `merged` into float32, or else left out."""
        holders = named_holders(self).items()
        return {name: x if isinstance(x, Tensor) else x.merged() if merged else x.stored for name, x in holders}

    def with_weights(self, weights: Mapping[str, Weight]) -> Decoder:
        """A new model like this one, with other weights."""
        model = Decoder(self.config, weights, self.tokenizer, self.generation_config, self.cache_dtype, self.precision)
        model.metadata, model.gradient_checkpointing = self.metadata, self.gradient_checkpointing
        return model

    def to_float32(self) -> Decoder:
        """A copy whose weights are all float32 and all train, with the adapters merged into them."""
        return self.with_weights({name: as_float32(weight) for name, weight in self.weights().items()})

    def _prepare_training(self) -> None:
        super()._prepare_training()
        matrices = [x for x in named_holders(self).values() if isinstance(x, Matrix)]
        is_untouched = not any(x.adapter or getattr(x, "frozen", False) for x in self.named_weights().values())
        if is_untouched and any(matrix.scheme for matrix in matrices):
            warnings.warn(
                "this model's matrices are quantized, so only its norms and biases would train. Call sc.nn.lora(lm) "
                "before you make the optimizer, or train lm.to_float32().",
                stacklevel=5,
            )

    def forward(self, inputs: Inputs = None, /, **named: TensorLike) -> dict[str, Tensor]:
        """The inputs are `input_ids` (batch, tokens), and optionally an `attention_mask` and `position_ids`. With
        `labels`, the result also has the "loss"."""
        run = self._compiled if results_seen.get() is None else Decoder._outputs  # a summary watches each layer run
        return run(self, self._checked(inputs, named))

    def loss(self, batch: Inputs = None, /, **named: TensorLike) -> Tensor:
        """The mean cross-entropy of each next token, which `sc.fit` uses by default. It never holds all the logits.

        The `labels` line up with `input_ids`, and -100 is left out. Without them, every token but padding is learnt.
        """
        return self._compiled(self, self._checked(batch, named), only_loss=True)["loss"]

    def training_batch(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        """Padded `input_ids` and `labels`. A text is learnt whole, and of a conversation the assistant's messages."""
        from secant.language.examples import training_batch

        with named_by_default("training_batch"):
            if self.tokenizer is None:
                raise ArgumentError("the model has no tokenizer.")
            stop_ids = {self.tokenizer.eos_id, *np.ravel(np.array(self.generation_config.get("eos_token_id"))).tolist()}
            return training_batch(
                examples, self.tokenizer, {id for id in stop_ids if id is not None}, self.config.context_length
            )

    def _outputs(self, inputs: dict[str, Tensor], only_loss: bool = False) -> dict[str, Tensor]:
        with at_precision(self.precision):
            hidden = self.model(inputs, self.gradient_checkpointing)
            outputs = {} if only_loss else {"logits": self.logits(hidden)}
            if only_loss or "labels" in inputs:
                from secant.language.loss import labels_of, next_token_loss  # generation needs none of its imports

                weights = list(self.lm_head.parameters().values())
                outputs["loss"] = next_token_loss(self.logits, weights, hidden, labels_of(inputs))
            return outputs

    def logits(self, hidden: Tensor) -> Tensor:
        logits, cap = self.lm_head(hidden), self.config.final_logit_softcapping
        return ops.tanh(logits / cap) * cap if cap else logits

    def new_cache(self, batch: int, capacity: int) -> list[Tensor]:
        """An empty KV cache for `step`: each layer's keys, then its values, (batch, KV heads, capacity, head_dim)."""
        shape = batch, self.config.num_key_value_heads, capacity, self.config.head_dim
        return [
            ops.zeros(shape, dtype=self.cache_dtype, device=self.device) for _ in range(2 * len(self.config.layers))
        ]

    def step(
        self, ids: Tensor, starts: Tensor, counts: Tensor, cache: Sequence[Tensor], lengths: Tensor | None = None
    ) -> Tensor:
        """Extend each row's sequence, and give the logits after its last token: (batch, vocab_size). Call it in `jit`.

        Row r has `starts[r]` tokens in the cache, and gains the first `counts[r]` of `ids[r]`. The rest is padding. All
        of ids (batch, n) are written to the cache, which needs room for `starts + n`. Where a prompt comes in chunks,
        `lengths` holds each row's whole length, on which some rotary scalings depend. All are int64.
        """
        width, ends = ids.shape[1], starts + counts
        starts = wrap(checked_start(starts.value, width, cache[0].shape[2], 2, "the KV cache"))
        last = ops.maximum(counts - 1, 0)[:, None]
        offsets = ops.minimum(ops.arange(width, device=ids.device), last)  # padding must not pass the last position
        x, context = self.model.embedded(ids, starts[:, None] + offsets, ends if lengths is None else lengths)
        context = context._replace(starts=starts, ends=ends)
        with at_precision(self.precision):
            for layer, keys, values in zip(self.model.layers, cache[::2], cache[1::2], strict=True):
                x = layer.attention(x, context, (keys, values))
                if values is cache[-1] and not is_one(width):  # past the last attention, no other token matters
                    x = ops.take_along_axis(x, last[:, :, None], axis=1)
                x = layer.feed_forward(x)
            return self.logits(self.model.norm(x[:, 0]))

    def _checked(self, inputs: Inputs, named: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        given = {**(inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}), **named}
        if given.get("input_ids") is None or given.keys() - set(INPUTS):
            raise ArgumentError(
                f"a language model takes input_ids, and optionally {', '.join(INPUTS[1:])}, but not {list(given)}."
            )
        values = {name: value_of(given[name], name) for name in INPUTS if given.get(name) is not None}
        shape = values["input_ids"].shape
        for name, value in values.items():
            is_shared = name == "position_ids" and value.ndim == 2 and is_one(value.shape[0])
            sizes = zip(value.shape[is_shared:], shape[is_shared:])
            if value.ndim != 2 or not must_reach(shape[1], 1) or not all(must_equal(*pair) for pair in sizes):
                like = "" if name == "input_ids" else f", as input_ids {hints(shape)} is"
                raise ShapeError(
                    f"{name} must be (batch, tokens){like}, with a token or more, not {hints(value.shape)}."
                )
            if name != "attention_mask" and value.dtype not in INTEGERS:
                raise DTypeError(f"{name} must be integers, not {value.dtype}.")
        limit = self.config.max_position_embeddings
        if self.config.family.learned_positions and "position_ids" not in values and hint(shape[1]) > limit:
            raise ShapeError(f"input_ids has {hint(shape[1]):,} tokens, but the model has {limit:,} positions.")
        return {name: wrap(on_device(value.astype(int64), self.device)) for name, value in values.items()}


def _batch_and_tokens(shapes: Sequence[Shape]) -> list[list[str | None]]:
    return [[None if is_one(batch) else "batch", "tokens"] for batch, _ in shapes]
