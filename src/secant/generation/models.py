"""The models that can generate, and what is kept for each between calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from secant.base.caching import compiling
from secant.base.errors import ArgumentError
from secant.base.weak import WeakKeys
from secant.generation.decoder_step import DecoderStep
from secant.generation.graph_step import graph_step
from secant.generation.step import Step
from secant.interop.model.model import Model
from secant.language.decoder import Decoder
from secant.nn.module import Module

if TYPE_CHECKING:
    from secant.language.tokenizer import Tokenizer

# They lie outside their models, so that none is saved, copied or pickled with one.
_steps: WeakKeys[Step] = WeakKeys()


def step_for(lm: Module) -> Step:
    if (step := _steps.get(lm)) and step.is_current(lm):
        return step
    with compiling:  # so that threads which start together share their traces
        if not ((step := _steps.get(lm)) and step.is_current(lm)):
            _steps.discard(lm)
            step = _new_step(lm)
            if step.may_be_kept:
                _steps[lm] = step
        return step


def _new_step(lm: Module) -> Step:
    if isinstance(lm, Decoder):
        return DecoderStep(lm)
    if isinstance(lm, Model):
        return graph_step(lm)
    raise ArgumentError(
        f"the first argument must be a language model from sc.load, but is a {type(lm).__name__}. That is a GGUF file, "
        "a transformers folder or an ONNX decoder."
    )


def generation_config_of(lm: Module) -> Mapping[str, object]:
    return lm.generation_config


def tokenizer_of(lm: Module, needed_by: str) -> Tokenizer:
    if (tokenizer := getattr(lm, "tokenizer", None)) is None:
        raise ArgumentError(
            f"{needed_by} needs a tokenizer, and this model has none. Put its tokenizer.json beside it, or pass ids."
        )
    return tokenizer
