"""LoRA adapters in PEFT's format: adapter_config.json, and the two factors of each layer in a safetensors file."""

import copy
import functools
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from secant.base.dtypes import float32
from secant.base.errors import ArgumentError, ModelError, UnsupportedError, some
from secant.interop.formats.huggingface import layout
from secant.interop.formats.huggingface.folders import as_json, existing_json, refuse_to_replace, write_folder
from secant.interop.formats.huggingface.members import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG
from secant.interop.formats.huggingface.tensors import PendingTensor, list_tensors, read_tensor
from secant.interop.formats.record import AdapterFile
from secant.interop.io.files import ModelFile
from secant.interop.io.side_files import json_object, sibling
from secant.language.decoder import Decoder
from secant.language.settings import Settings
from secant.language.weights import Matrix
from secant.nn.adapter import Adapter
from secant.nn.module import Module
from secant.tensor import Parameter

PREFIX = "base_model.model."
FACTOR = re.compile(rf"{re.escape(PREFIX)}(?P<layer>.+)\.lora_(?:(?P<linear>[AB])\.weight|embedding_(?P<table>[AB]))")
# Variants of LoRA that compute something else
REFUSED = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
)
PLAIN_INITIALIZATIONS = (True, False, None, "gaussian", "eva", "orthogonal")  # the others change the base's weights
MERGE_IT = "Merge the adapter with PEFT's merge_and_unload, and save the whole model"

Factors = dict[str, np.ndarray]  # "A" is (rank, inputs) and "B" (outputs, rank)


def _matrices(model: Decoder) -> dict[str, Matrix]:
    """By name. A tied head has two."""
    found = {name: layer for name, layer in model.named_modules().items() if isinstance(layer, Matrix)}
    return found | {layout.HEAD: model.lm_head}


def write(model: Decoder, folder: Path) -> None:
    matrices = _matrices(model)
    adapters: dict[str, Adapter] = {name: x.base.adapter for name, x in matrices.items() if x.base.adapter}
    if not adapters:
        raise ArgumentError("the model has no adapters. Call sc.nn.lora before training, or leave out adapters_only.")
    if others := [name for name in model.parameters() if not name.endswith((".lora_A", ".lora_B"))]:
        raise ArgumentError(
            f"the weights {some(others)} train too, which an adapter cannot hold. Leave out adapters_only."
        )
    arrays: dict[str, np.ndarray] = {}
    ranks, alphas = {}, {}
    for own, adapter in adapters.items():
        name = own.replace("model.", "model.language_model.", 1) if model.config.is_multimodal else own
        down, up = np.asarray(adapter.lora_A), np.asarray(adapter.lora_B)
        if not matrices[own].is_projection and own != layout.HEAD:  # PEFT takes a table's rows as its inputs
            arrays |= {f"{name}.lora_embedding_A": up.T, f"{name}.lora_embedding_B": down.T}
        else:
            arrays |= {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}
        alpha = round(adapter.scale * len(down), 12)
        ranks[name], alphas[name] = len(down), int(alpha) if alpha.is_integer() else alpha
    rank, alpha = (Counter(numbers.values()).most_common(1)[0][0] for numbers in (ranks, alphas))
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.origin and model.origin.removeprefix("hf://"),
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": {name: own for name, own in ranks.items() if own != rank},
        "alpha_pattern": {name: own for name, own in alphas.items() if own != alpha},
        "target_modules": list(ranks),
        "fan_in_fan_out": model.config.family.transposed,
        "inference_mode": True,
    }
    refuse_to_replace(folder, [CONFIG], "belongs to a whole model, which an adapter beside it would change")
    if "peft_type" not in existing_json(folder / ADAPTER_CONFIG):
        refuse_to_replace(folder, [ADAPTER_CONFIG, ADAPTER_WEIGHTS], "belongs to something else than a PEFT adapter")
    tensors = {PREFIX + name: PendingTensor(float32, x.shape, x.copy) for name, x in arrays.items()}
    write_folder(folder, {ADAPTER_CONFIG: as_json(config), ADAPTER_WEIGHTS: tensors})


def read(file: ModelFile) -> AdapterFile:
    settings = Settings(json_object(file.path.read_bytes(), file.label), file.label)
    settings.choice("peft_type", ["LORA"])
    for key in filter(settings.values.get, REFUSED):
        settings.refuse(key, MERGE_IT)
    if settings.values.get("init_lora_weights") not in PLAIN_INITIALIZATIONS:
        settings.refuse("init_lora_weights", MERGE_IT)
    factors: dict[str, Factors] = {}
    copies: dict[str, np.ndarray] = {}
    for name, tensor in list_tensors(file.beside(ADAPTER_WEIGHTS), sibling(file, ADAPTER_WEIGHTS)).items():
        if layout.UNUSED.search(name.removeprefix(PREFIX)):
            continue
        if name.endswith(".base_layer.weight"):  # PEFT saves an embedding table or a head beside its adapter
            copies[name.removeprefix(PREFIX).removesuffix(".base_layer.weight")] = read_tensor(tensor)
        elif found := FACTOR.fullmatch(name):
            numbers = read_tensor(tensor).astype(float32)
            key = found["linear"] or {"A": "B", "B": "A"}[found["table"]]
            factors.setdefault(found["layer"], {})[key] = numbers if found["linear"] else numbers.T
        else:
            raise UnsupportedError(f"{tensor.label} is no factor of a LoRA adapter. {MERGE_IT}.")
    return AdapterFile(_base_address(settings), functools.partial(_attach, settings, factors, copies))


def _base_address(settings: Settings) -> str | None:
    name, revision = settings.values.get("base_model_name_or_path"), settings.values.get("revision")
    if not isinstance(name, str) or not name or "\0" in name:
        return None
    is_local = os.path.exists(name) or not re.fullmatch(r"\w[\w.-]*(/[\w.@%-]+)*", name)
    return name if is_local else f"hf://{name}@{revision}" if revision else f"hf://{name}"


def _attach(
    settings: Settings, factors: Mapping[str, Factors], copies: Mapping[str, np.ndarray], model: Module
) -> None:
    label = settings.label
    if not isinstance(model, Decoder):
        raise ArgumentError(f"{label} is an adapter for a language model from a transformers folder or a GGUF file.")
    matrices, adapters = _matrices(model), {}
    for stored, pair in factors.items():
        name = layout.usual_name(stored, model.config)
        site = next(matrices[name].adapter_sites(), None) if name in matrices else None
        if site is None:
            raise ModelError(f"{label} adapts {stored!r}, but the base model has no such layer that takes an adapter.")
        (inputs, outputs), shapes = site.layout.features, {key: x.shape for key, x in pair.items()}
        rank = (shapes.get("A") or (0,))[0]
        if shapes != {"A": (rank, inputs), "B": (outputs, rank)}:
            raise ModelError(
                f"{label} has the factors {shapes} for {stored!r}, which has {inputs} inputs and {outputs} outputs. "
                "It belongs to another base model."
            )
        scale = _alpha(settings, stored) / (math.sqrt(rank) if settings.flag("use_rslora") else rank)
        down, up = (Parameter(pair[key], device=model.device) for key in "AB")
        adapters[name] = Adapter(down, up, scale, site.layout)
    for stored, numbers in copies.items():
        matrix = matrices.get(layout.usual_name(stored, model.config))
        if matrix is None or not _is_held_by(matrix, numbers):
            raise UnsupportedError(f"{label} has another weight for {stored!r} than the base model. {MERGE_IT}.")
    if not adapters:
        raise ModelError(f"{label} has no factors.")
    model.freeze()
    _untie_if_needed(model, adapters)
    for name, matrix in _matrices(model).items():
        matrix.base.adapter = matrix.base.adapter or adapters.get(name)
        matrix._version += 1


def _is_held_by(matrix: Matrix, numbers: np.ndarray) -> bool:
    """To the rounding of a 16-bit copy. Of a quantized weight only the shape can be compared."""
    if matrix.shape != numbers.shape or matrix.scheme:
        return matrix.shape == numbers.shape
    blocks = (np.array_split(x, 64) for x in (np.asarray(matrix.base), numbers))
    return all(np.allclose(a.astype(float32), b.astype(float32), rtol=2**-7, atol=1e-7) for a, b in zip(*blocks))


def _untie_if_needed(model: Decoder, adapters: Mapping[str, Adapter]) -> None:
    """PEFT adapts a tied head and its table apart. They still share the weight's memory."""
    table, head = adapters.get(layout.embedding_name(model.config)), adapters.get(layout.HEAD)
    if table and head and table.scale == head.scale:
        pairs = zip(table.factors().values(), head.factors().values())
        if all(np.array_equal(*pair) for pair in pairs):
            return
    if (table or head) and model.lm_head is model.model.embed_tokens:
        model.lm_head = copy.deepcopy(model.lm_head)


def _alpha(settings: Settings, layer: str) -> float:
    """PEFT matches each key as a regular expression. One from a file could run for ever, so only names are taken."""
    pattern = Settings(settings.section("alpha_pattern"), settings.label)
    for key in pattern.values:
        name = key.replace("\\.", ".")
        if not re.fullmatch(r"\^?[\w.]+", name):
            settings.refuse("alpha_pattern", "Its keys must be the names of layers, or their endings")
        if f"^{layer}" == name or f".{layer}".endswith(f".{name}"):
            return pattern.number(key)
    return settings.number("lora_alpha", 8)
