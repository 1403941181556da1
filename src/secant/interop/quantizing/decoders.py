"""Quantizing a language model to GGUF's types."""

import numpy as np

from secant.base.dtypes import float16
from secant.base.errors import NonFiniteError
from secant.core.value import from_host
from secant.interop.common.rounding import rounded
from secant.language.decoder import Decoder
from secant.language.weights import Matrix, Weight, as_float32, named_holders
from secant.primitives.movement import on_device
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.quantized import Quantized

BLOCK, SUPER_BLOCK = 32, 256  # the lengths of which a row must be a multiple, for Q4_0 and Q8_0, and for Q6_K


def quantized_decoder(model: Decoder, scheme: str) -> Decoder:
    """In "q8_0", "q4_0" or "float16". The matrices that llama.cpp keeps wider stay wider here too, such as the head."""
    weights = {
        name: _converted(name, holder, model, scheme) if isinstance(holder, Matrix) else holder
        for name, holder in named_holders(model).items()
    }
    result = Decoder(
        model.config,
        weights,
        tokenizer=model.tokenizer,
        generation_config=model.generation_config,
        cache_dtype=model.cache_dtype if scheme == "float16" else float16,
        precision=model.precision,
    )
    result.metadata = model.metadata
    return result.to_device(model.device)


def _type_for(name: str, matrix: Matrix, model: Decoder, scheme: str) -> str | None:
    """llama.cpp's choice for this matrix. None if it stays as it is."""
    experts, width = model.config.experts, matrix.shape[0 if matrix.transposed else -1]
    if name.endswith(".gate.weight") or matrix is getattr(model.model, "embed_positions", None):
        return None
    if scheme == "float16" or width % BLOCK:
        return "float16"
    if scheme == "q4_0" and matrix is model.lm_head:
        return "q8_0" if width % SUPER_BLOCK else "q6_k"
    is_small_and_shared = experts and experts.count == 8 and name.endswith(("k_proj.weight", "v_proj.weight"))
    return "q8_0" if is_small_and_shared else scheme


def _converted(name: str, matrix: Matrix, model: Decoder, scheme: str) -> Weight:
    weight, type = matrix.merged(), _type_for(name, matrix, model, scheme)
    if type is None or (isinstance(weight, Quantized) and weight.scheme == BLOCK_SCHEMES.get(type)):
        return weight
    floats = as_float32(weight) if isinstance(weight, Quantized) else weight
    largest = float(np.maximum(float(floats.max()), -float(floats.min())))
    if not largest <= float(np.finfo(float16).max):
        raise NonFiniteError(f"{name!r} holds {largest:g}, which {type} cannot.")
    # GPT-2's float matrices are (inputs, outputs), but blocks always run along the inputs.
    is_transposed = type == "float16" and matrix.is_projection and model.config.family.transposed
    floats = floats if matrix.transposed == is_transposed else floats.mT
    if type == "float16":
        return floats.astype(float16)
    return Quantized(BLOCK_SCHEMES[type], (on_device(from_host(rounded(np.asarray(floats), type)), model.device),))
