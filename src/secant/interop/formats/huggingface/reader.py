"""Reads a transformers folder: config.json, safetensors in one file or several, and the tokenizer's files."""

import functools
from dataclasses import replace

import numpy as np

from secant.base.dtypes import float32, float64
from secant.base.errors import MissingFileError, ModelError
from secant.core.value import from_host
from secant.interop.formats.huggingface import layout
from secant.interop.formats.huggingface.members import CONFIG, GENERATION_CONFIG, INDEX, WEIGHTS
from secant.interop.formats.huggingface.tensors import StoredTensor, list_tensors, read_joined, read_tensor
from secant.interop.formats.record import LoadOptions
from secant.interop.io.files import ModelFile, refuse_impostor
from secant.interop.io.side_files import json_object, optional_file, sibling
from secant.language.config import DecoderConfig
from secant.language.decoder import Decoder
from secant.language.tokenizer_files import SENTENCEPIECE, read_tokenizer
from secant.tensor import Tensor, wrap

TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


def read(file: ModelFile, options: LoadOptions) -> Decoder:
    """`file` is the config, or one of the weights' files beside it."""
    content = optional_file(file, CONFIG)
    if content is None:
        raise MissingFileError(f"{file.label} is a part of a safetensors model, and there is no {CONFIG} beside it.")
    file = replace(file, label=sibling(file, CONFIG)) if file.label.endswith(f"/{file.path.name}") else file
    config = DecoderConfig.from_dict(json_object(content, file.label), file.label)
    stored = _stored_tensors(file)
    tokenizer = read_tokenizer(functools.partial(_tokenizer_file, file), file.label, config.model_type)
    generation = {key: config.source[key] for key in TOKEN_IDS if config.source.get(key) is not None}
    if (content := optional_file(file, GENERATION_CONFIG)) is not None:
        generation |= json_object(content, sibling(file, GENERATION_CONFIG))
    weights = _weights(stored, config, file.label)
    model = Decoder(config, weights, tokenizer, generation, precision=options.precision, label=file.label)
    model.origin = file.address.removesuffix(f"/{file.path.name}")
    return model.to_device(options.device)


def _tokenizer_file(file: ModelFile, name: str) -> bytes | None:
    """A large tokenizer.json is kept in Git LFS, and its pointer would pass for a chat template."""
    content = optional_file(file, name)
    if content is not None and name != SENTENCEPIECE:  # which is never parsed
        refuse_impostor(content[:256], sibling(file, name))
    return content


def _stored_tensors(file: ModelFile) -> dict[str, StoredTensor]:
    """Every shard is fetched and checked before any is read. As in transformers, a single file comes first."""
    try:
        return list_tensors(file.beside(WEIGHTS), sibling(file, WEIGHTS))
    except MissingFileError as error:
        if (index := optional_file(file, INDEX)) is None:
            raise MissingFileError(
                f"there is no {WEIGHTS} or {INDEX} beside {file.label}. secant does not open pickled weights, such as "
                "pytorch_model.bin: load those with transformers, and call save_pretrained."
            ) from error
    label = sibling(file, INDEX)
    places = json_object(index, label).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise ModelError(f"{label} is damaged: its weight_map must give each weight's file.")
    shards = {
        name: list_tensors(replace(file, label=label).beside(name), sibling(file, name))
        for name in dict.fromkeys(places.values())
    }
    for name, shard in places.items():
        if name not in shards[shard]:
            raise ModelError(f"{label} places {name!r} in {shard!r}, which does not hold it. Download them again.")
    return {name: shards[shard][name] for name, shard in places.items()}


def _weights(stored: dict[str, StoredTensor], config: DecoderConfig, label: str) -> dict[str, Tensor]:
    used = [name for name in stored if not layout.UNUSED.search(name)]
    tensors = {layout.usual_name(name, config): stored[name] for name in used}
    if len(tensors) < len(used):
        raise ModelError(f"{label} has one weight twice, under names with different prefixes.")
    arrays = _tied_weights(tensors, config) if config.tie_word_embeddings else {}
    arrays |= _stacked_experts(tensors, config, label)
    arrays |= {name: read_tensor(tensor) for name, tensor in tensors.items()}
    return {name: wrap(from_host(x.astype(float32) if x.dtype == float64 else x)) for name, x in arrays.items()}


def _tied_weights(tensors: dict[str, StoredTensor], config: DecoderConfig) -> dict[str, np.ndarray]:
    """Take the embedding table and the head out of `tensors`. A file may hold either, or two copies."""
    names = f"{layout.embedding_name(config)}.weight", f"{layout.HEAD}.weight"
    found = [read_tensor(tensors.pop(name)) for name in names if name in tensors]
    return dict(zip(names, found[:1] if len(found) == 2 and _is_copy(found[0], found[1]) else found))


def _is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    """Row by row, which takes no memory to speak of."""
    is_alike = first.dtype == second.dtype and first.shape == second.shape and first.ndim == 2
    return is_alike and all(a.tobytes() == b.tobytes() for a, b in zip(first, second))


def _stacked_experts(tensors: dict[str, StoredTensor], config: DecoderConfig, label: str) -> dict[str, np.ndarray]:
    """Take the experts' matrices out of `tensors`, each read straight into its place in a stack."""
    if config.experts is None:
        return {}
    count, stacks = config.experts.count, {}
    prefixes = [f"model.layers.{index}.mlp.experts" for index, layer in enumerate(config.layers) if layer.has_experts]
    for stack in (f"{prefix}.{kind}" for prefix in prefixes for kind in ("gate_up_proj", "down_proj")):
        if stack in tensors:
            continue
        if count > len(tensors):
            raise ModelError(f"{label} lacks the weights of the {count:,} experts that it calls for in {stack!r}.")
        names = layout.expert_parts(stack, config)
        if missing := [name for name in names if name not in tensors]:
            raise ModelError(f"{label} lacks the weight {layout.stored_name(missing[0], config)!r}.")
        parts = [tensors.pop(name) for name in names]
        stacks[stack] = read_joined(parts, (count, -1, *parts[0].shape[1:]))
    return stacks
