"""Writes a Decoder as a transformers folder. A weight keeps its dtype, unless it was quantized or has an adapter."""

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from secant.base.dtypes import float32
from secant.interop.formats.huggingface import layout
from secant.interop.formats.huggingface.folders import as_json, existing_json, refuse_to_replace, write_folder
from secant.interop.formats.huggingface.members import (
    ADAPTER_CONFIG,
    CONFIG,
    GENERATION_CONFIG,
    INDEX,
    PREFERRED_ENDINGS,
    WEIGHTS,
)
from secant.interop.formats.huggingface.tensors import PendingTensor
from secant.language import tokenizer_files
from secant.language.config import DecoderConfig
from secant.language.decoder import Decoder
from secant.language.families import FAMILIES
from secant.language.weights import Matrix, Weight, as_float32, named_holders
from secant.quantization.quantized import Quantized
from secant.tensor import Tensor, wrap

OUTDATED_SETTINGS = ("auto_map", "torch_dtype", "_name_or_path", "transformers_weights")
TOKENIZER_FILES = (
    tokenizer_files.ENGINE,
    tokenizer_files.CONFIG,
    tokenizer_files.SPECIAL_TOKENS,
    tokenizer_files.ADDED_TOKENS,
    tokenizer_files.SENTENCEPIECE,
    *tokenizer_files.TEMPLATES.values(),
)


def write(model: Decoder, folder: Path) -> None:
    tensors = dict(_tensors(model))
    dtypes = {tensor.dtype for tensor in tensors.values()}
    dtype = dtypes.pop() if len(dtypes) == 1 else float32  # transformers rounds every weight to the config's dtype
    config = {key: value for key, value in model.config.source.items() if key not in OUTDATED_SETTINGS} | {
        "architectures": [model.config.family.architecture],
        "tie_word_embeddings": model.lm_head is model.model.embed_tokens,
        "dtype": dtype.name,
    }
    files = {CONFIG: as_json(config), GENERATION_CONFIG: as_json(model.generation_config)}
    files |= model.tokenizer.files() if model.tokenizer else {}
    stale = _replaced_files(folder, [*files, WEIGHTS])
    if stale and model.tokenizer:  # an old template or list of tokens would override the new tokenizer's
        stale += TOKENIZER_FILES
    write_folder(folder, {**files, WEIGHTS: tensors}, stale)
    if exports := [path.name for path in folder.iterdir() if path.suffix.lower() in PREFERRED_ENDINGS]:
        warnings.warn(
            f"{str(folder)!r} also holds {exports[0]}, which has not changed, and which sc.load opens for that folder. "
            f"Remove it, or load {str(folder / CONFIG)!r}.",
            stacklevel=4,
        )


def _replaced_files(folder: Path, written: list[str]) -> list[str]:
    """The weights' files of the model that is in the folder. Only a model like the new one may be replaced."""
    refuse_to_replace(folder, [ADAPTER_CONFIG], "would be applied on top of the new weights")
    if (folder / CONFIG).is_symlink():
        refuse_to_replace(folder, [CONFIG], "is a link, as in the Hugging Face cache")
    if existing_json(folder / CONFIG).get("model_type") not in tuple(FAMILIES):
        refuse_to_replace(folder, written, "belongs to something else than a text-only language model")
        return []
    places = existing_json(folder / INDEX).get("weight_map")
    named = set(map(str, places.values())) if isinstance(places, dict) else set()
    return [WEIGHTS, INDEX, *(path.name for path in folder.glob("*.safetensors") if path.name in named)]


def _tensors(model: Decoder) -> Iterator[tuple[str, PendingTensor]]:
    config = model.config
    for name, holder in named_holders(model).items():
        if isinstance(holder, Tensor):
            yield (
                name,
                PendingTensor(holder.dtype, tuple(map(int, holder.shape)), functools.partial(np.asarray, holder)),
            )
        elif len(holder.shape) == 3:
            yield from _experts(name, holder, config)
        else:
            is_flipped = config.family.transposed and not holder.transposed and holder.is_projection
            dtype = float32 if holder.scheme or holder.base.adapter else holder.base.dtype
            shape = holder.shape[::-1] if is_flipped else holder.shape
            yield (
                layout.stored_name(name, config),
                PendingTensor(dtype, shape, functools.partial(_whole, holder, is_flipped)),
            )


def _numbers(weight: Weight) -> np.ndarray:
    return np.asarray(as_float32(weight) if isinstance(weight, Quantized) else weight)


def _whole(matrix: Matrix, is_flipped: bool) -> np.ndarray:
    numbers = _numbers(matrix.merged())
    return numbers.T if is_flipped else numbers


def _experts(name: str, stack: Matrix, config: DecoderConfig) -> Iterator[tuple[str, PendingTensor]]:
    """Files hold each expert's matrices apart."""
    names, (count, rows, columns) = layout.expert_parts(name, config), stack.shape
    per_expert, weight = len(names) // count, stack.stored

    def part(expert: int, place: int) -> np.ndarray:
        if isinstance(weight, Quantized):
            numbers = _numbers(Quantized(weight.scheme, tuple(wrap(x)[expert].value for x in weight.arrays)))
        else:
            numbers = np.asarray(weight)[expert]
        return np.split(numbers, per_expert)[place]

    dtype = float32 if stack.scheme else stack.base.dtype
    for index, own in enumerate(names):
        compute = functools.partial(part, *divmod(index, per_expert))
        yield layout.stored_name(own, config), PendingTensor(dtype, (rows // per_expert, columns), compute)
