"""What `secant inspect` and `secant convert` need for a language model, which has no graph of ops."""

import math
from collections.abc import Mapping

import numpy as np

from secant.base.dtypes import float32, int64
from secant.cli import terminal
from secant.cli.terminal import Report
from secant.language.decoder import Decoder
from secant.language.weights import Matrix, Weight, as_float32, named_holders
from secant.nn.module import Module
from secant.quantization.blocks import block_name
from secant.quantization.quantized import Quantized
from secant.transforms.spec import Spec

INPUTS = {"input_ids": Spec(("batch", "tokens"), int64)}
SAMPLE_TOKENS = 16


def described(model: Decoder) -> Report:
    """With the keys of a graph's report, and with the config and the tokenizer."""
    weights = [_described_weight(name, weight) for name, weight in model.weights(merged=False).items()]
    source = model.tokenizer and model.tokenizer.source
    return {
        "inputs": {name: terminal.described(spec) for name, spec in INPUTS.items()},
        "outputs": {"logits": terminal.described(Spec(("batch", "tokens", model.config.vocab_size), float32))},
        "logits": {},
        "parameters": sum(weight["size"] for weight in weights),
        "weight_bytes": sum(weight["bytes"] for weight in weights),
        "weights": weights,
        "ops": {},
        "unsupported": [],
        "config": dict(model.config.source),
        "tokenizer": {**source.special_tokens, "chat templates": ", ".join(source.templates) or "none"}
        if source
        else {},
        "metadata": dict(model.metadata),
        "picture": None,
    }


def _described_weight(name: str, weight: Weight) -> Report:
    shape = tuple(map(int, weight.shape))
    if isinstance(weight, Quantized):
        arrays, type, why = weight.arrays, block_name(weight.scheme), "quantized, but it can take an adapter"
    else:
        arrays, type, why = (weight.value,), weight.dtype.name, "floats"
    return {
        "name": name,
        "paths": [],
        **terminal.described(Spec(shape, float32)),
        "dtype": type,
        "size": math.prod(shape),
        "bytes": sum(math.prod(map(int, array.shape)) * array.dtype.itemsize for array in arrays),
        "trains": not isinstance(weight, Quantized),
        "why": why,
    }


def sample_inputs(model: Decoder, chosen: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Ids that differ from each other, since equal ones would hide a fault in attention."""
    limit = model.config.context_length
    shape = min(chosen.get("batch", 1), limit), min(chosen.get("tokens", SAMPLE_TOKENS), limit)
    return {"input_ids": np.random.default_rng(0).integers(0, model.config.vocab_size, shape)}


def computing_like(model: Decoder, written: Module) -> Decoder:
    """The model, with floats for the weights that were written as floats. Those take no int8 activations."""
    theirs = written.weights(merged=False) if isinstance(written, Decoder) else {}
    weights = dict(model.weights())
    widened = [name for name, x in weights.items() if _is_quantized(x) and not _is_quantized(theirs.get(name))]
    for name, holder in named_holders(model).items():
        if name in widened:
            is_flipped = model.config.family.transposed and isinstance(holder, Matrix) and holder.is_projection
            weights[name] = as_float32(weights[name]).mT if is_flipped else as_float32(weights[name])
    return Decoder(model.config, weights) if widened else model


def _is_quantized(weight: Weight | None) -> bool:
    return isinstance(weight, Quantized)
