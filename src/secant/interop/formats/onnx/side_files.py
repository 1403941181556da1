"""The files beside an ONNX language model: its tokenizer, and the configs of transformers and of onnxruntime-genai."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from secant.base.errors import ModelError
from secant.interop.graph.source import SourceGraph
from secant.interop.io.files import ModelFile
from secant.interop.io.side_files import json_object, optional_file
from secant.language.tokenizer import Tokenizer
from secant.language.tokenizer_files import read_tokenizer

CONFIG, GENERATION_CONFIG, GENAI_CONFIG = "config.json", "generation_config.json", "genai_config.json"


class ModelSettings(NamedTuple):
    """What the configs tell of the model, if anything."""

    vocabulary: int | None
    context: int | None
    head_size: int | None


def read_side_files(file: ModelFile) -> dict[str, bytes]:
    """They are parsed only when they are needed, so that a damaged one does not keep the model from loading."""
    found: dict[str, bytes] = {}
    # On the Hub, a repository's ONNX files are in a folder of that name, and the others above it.
    places = [file, file.one_level_up()] if file.path.absolute().parent.name == "onnx" else [file]

    def read(name: str) -> bytes | None:
        for place in places:
            with suppress(ModelError):  # a link that leaves the folder, or a file that may not be read
                if (content := optional_file(place, name)) is not None:
                    return found.setdefault(name, content)
        return None

    for name in (CONFIG, GENERATION_CONFIG, GENAI_CONFIG):
        read(name)
    read_tokenizer(read, file.label)
    return found


def tokenizer(graph: SourceGraph) -> Tokenizer | None:
    model_type = _section(graph, CONFIG).get("model_type") or _section(graph, GENAI_CONFIG, "model").get("type")
    return read_tokenizer(graph.side_files.get, graph.file, str(model_type or ""))


def generation_config(graph: SourceGraph) -> dict[str, object]:
    """onnxruntime-genai's `search` has transformers' names. Its max_length is the context, unless a user lowered it."""
    if GENAI_CONFIG not in graph.side_files:
        eos = _section(graph, CONFIG).get("eos_token_id")
        return ({} if eos is None else {"eos_token_id": eos}) | dict(_section(graph, GENERATION_CONFIG))
    model, search = _section(graph, GENAI_CONFIG, "model"), dict(_section(graph, GENAI_CONFIG, "search"))
    if search.get("max_length") == model.get("context_length"):
        search.pop("max_length", None)
    return search | {"eos_token_id": model.get("eos_token_id")}


def model_settings(graph: SourceGraph) -> ModelSettings:
    genai = {**_section(graph, GENAI_CONFIG, "model", "decoder"), **_section(graph, GENAI_CONFIG, "model")}
    known = {**_section(graph, CONFIG), **genai}

    def count(*names: str) -> int | None:
        return next((known[name] for name in names if type(known.get(name)) is int and known[name] > 0), None)

    context = count("context_length", "max_position_embeddings", "n_positions")
    return ModelSettings(count("vocab_size"), context, count("head_size", "head_dim"))


def _section(graph: SourceGraph, name: str, *path: str) -> Mapping[str, Any]:
    """An object inside a JSON file. It is empty if the file, or that part of it, is absent."""
    section: object = json_object(graph.side_files.get(name, b"{}"), f"{name} beside {graph.file}")
    for key in path:
        section = section.get(key, {}) if isinstance(section, dict) else None
    if not isinstance(section, dict):
        raise ModelError(f"{name} beside {graph.file} is damaged: {'.'.join(path)} must be a JSON object.")
    return section
