"""From a GGUF file, or the parts of a split one, to a Decoder."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from secant.base.dtypes import float16, float32
from secant.base.errors import ModelError, UnsupportedError, some
from secant.core.value import from_host
from secant.interop.formats.gguf.architectures import ROPE_FREQS, ROPE_LONG, ROPE_SHORT, rearranged, tensor_names
from secant.interop.formats.gguf.container import FLOAT_TYPES, Header, Metadata, Stored, TensorInfo, plain, read_header
from secant.interop.formats.gguf.settings import read_config, read_sampling, settings_of
from secant.interop.formats.gguf.vocabulary import ABSENT, END_KEYS, KEY, Vocabulary
from secant.interop.formats.record import LoadOptions
from secant.interop.io.files import ModelFile, read_weight
from secant.language.config import LARGEST_HEAD
from secant.language.decoder import Decoder
from secant.language.tokenizer import Tokenizer
from secant.language.weights import Weight
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.quantized import Quantized
from secant.tensor import wrap

PART = re.compile(r"(.+)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)


class Location(NamedTuple):
    file: ModelFile
    info: TensorInfo

    def read(self) -> Stored:
        type, shape, offset = self.info
        with self.file.path.open("rb") as file:
            content = read_weight(file, offset, self.info.size)
        if len(content) < self.info.size:
            raise ModelError(f"{self.file.label} was cut short while it was being read.")
        return Stored(type, content.view(FLOAT_TYPES.get(type, np.uint8)).reshape(*shape[:-1], -1))


def read(file: ModelFile, options: LoadOptions) -> Decoder:
    label, (metadata, tensors) = file.label, _contents(file)
    if (kind := settings_of(metadata, "", label).values.get("general.type", "model")) != "model":
        raise UnsupportedError(f"{label} has general.type={kind!r:.40}. secant opens GGUF files of whole models.")
    factors = {name: _factors(tensors.pop(name)) for name in (ROPE_FREQS, ROPE_SHORT, ROPE_LONG) if name in tensors}
    config = read_config(metadata, {name: place.info.shape for name, place in tensors.items()}, factors, label)
    names = tensor_names(config)
    if unknown := [name[:80] for name in tensors if name not in names]:
        raise UnsupportedError(
            f"{label} has tensors that secant does not know in a {config.model_type}: {some(unknown)}."
        )
    has_tokenizer = settings_of(metadata, KEY, label).values.get("model", ABSENT[0]) not in ABSENT
    vocabulary = Vocabulary(metadata, label) if has_tokenizer else None
    weights: dict[str, Weight] = {}
    for name, place in tensors.items():
        type, array = place.read()
        value = from_host(np.ascontiguousarray(rearranged(name, array, config, to_file=False)))
        weights[names[name]] = wrap(value) if type in FLOAT_TYPES else Quantized(BLOCK_SCHEMES[type], (value,))
    is_quantized = any(isinstance(weight, Quantized) for weight in weights.values())
    model = Decoder(
        config,
        weights,
        tokenizer=Tokenizer(vocabulary) if vocabulary else None,
        generation_config=read_sampling(metadata, label) | _special_ids(metadata, vocabulary),
        cache_dtype=float16 if is_quantized else float32,
        precision=options.precision,
        label=label,
    )
    model.origin = file.address
    model.metadata = {key: field for key, field in metadata.items() if key.startswith("general.")}
    return model.to_device(options.device)


def _contents(file: ModelFile) -> tuple[Metadata, dict[str, Location]]:
    """The metadata, which is in the first part, and the tensors of all parts."""
    parts = list(_parts(file))
    metadata = parts[0][1].metadata
    tensors = {name: Location(part, info) for part, header in parts for name, info in header.tensors.items()}
    count = sum(len(header.tensors) for _, header in parts)
    if not len(tensors) == count == settings_of(metadata, "", file.label).count("split.tensors.count", count, least=0):
        raise ModelError(f"the parts of {file.label} do not belong together. Download them again.")
    return metadata, tensors


def _parts(file: ModelFile) -> Iterator[tuple[ModelFile, Header]]:
    header = _header(file)
    count = settings_of(header.metadata, "", file.label).count("split.count", 1, least=0)
    if count <= 1:
        yield file, header
        return
    if not (named := PART.fullmatch(file.path.name)) or int(named[2]) != count:
        raise ModelError(f"{file.label} is one of {count} parts, which need names like model-00001-of-{count:05}.gguf.")
    for index in range(count):
        name = f"{named[1]}-{index + 1:05}-of-{count:05}{named[3]}"
        part = file if name == file.path.name else ModelFile(file.beside(name), f"{name} of {file.label}")
        own = header if part is file else _header(part)
        if plain(own.metadata.get("split.no", "")) != index:
            raise ModelError(f"{part.label} is not part {index + 1} of its model. Download it again.")
        yield part, own


def _header(file: ModelFile) -> Header:
    with file.mapped() as content:
        return read_header(content, file.label)


def _factors(place: Location) -> np.ndarray:
    type, shape, _ = place.info
    if type not in FLOAT_TYPES or len(shape) != 1 or shape[0] > LARGEST_HEAD:
        raise ModelError(f"{place.file.label} is damaged: its rotary factors are {type.upper()} {shape}.")
    return place.read().array


def _special_ids(metadata: Metadata, vocabulary: Vocabulary | None) -> dict[str, object]:
    if vocabulary is None:
        fields = (metadata.get(KEY + key) for key in END_KEYS)
        ids = {"eos_token_id": [int(field) for field in fields if isinstance(field, np.unsignedinteger)] or None}
        return {key: id for key, id in ids.items() if id is not None}
    found = {
        "eos_token_id": vocabulary.end_ids or None,
        "bos_token_id": vocabulary.token_id("bos_token_id"),
        "pad_token_id": vocabulary.token_id("padding_token_id"),
    }
    return {key: id for key, id in found.items() if id is not None}
