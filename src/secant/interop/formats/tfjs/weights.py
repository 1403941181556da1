"""The weights of a TF.js model. Its manifest lists groups; a group's shards, end to end, hold its weights in order."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.errors import ModelError, SecantError, UnsupportedError
from secant.interop.io.files import ModelFile, refuse_impostor

DTYPES = {"float32": np.float32, "int32": np.int32, "bool": np.bool_, "complex64": np.complex64}
QUANTIZED = {"uint8": np.uint8, "uint16": np.uint16, "float16": np.float16}
HEADER_FIELDS = ("format", "generatedBy", "convertedBy")
METADATA = "metadata.json"  # where Teachable Machine keeps the labels


class Skeleton(NamedTuple):
    """A TF.js model without its weights."""

    name: str
    document: bytes
    shard_sizes: list[list[int]]  # by group
    metadata: bytes | None


def skeleton_of(file: ModelFile, document: bytes, manifest: Any, metadata: bytes | None = None) -> Skeleton:
    sizes = [[file.beside(name).stat().st_size for name in group["paths"]] for group in manifest]
    return Skeleton(file.path.name, document, sizes, metadata)


def read_weights(manifest: Any, file: ModelFile) -> dict[str, np.ndarray]:
    """Each weight of a `weightsManifest` by name. Quantized ones get the dtype that they had before."""
    weights: dict[str, np.ndarray] = {}
    try:
        for group in manifest:
            shards = _Shards(group["paths"], file)
            for entry in group["weights"]:
                subject = f"in {file.label}, the weight {entry['name']!r}"
                array = _weight(entry, shards, subject)
                first = weights.setdefault(entry["name"], array)
                if first is not array and not np.array_equal(first, array):
                    raise ModelError(f"{subject} is stored twice, with different values. Give each its own name.")
            if shards.left:
                raise ModelError(
                    f"{', '.join(group['paths'])} holds {shards.left:,} bytes more than the weights of {file.label}. "
                    "It belongs to another model, or was changed on its way, as by a transfer in text mode."
                )
    except SecantError:
        raise
    except OSError as error:
        raise ModelError(f"the weights of {file.label} cannot be read: {error}.") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{file.label} is damaged: its weightsManifest is malformed ({error!r}).") from error
    return weights


class _Shards:
    """The files of a group as one stream of bytes."""

    def __init__(self, names: Sequence[str], file: ModelFile) -> None:
        if not isinstance(names, list) or len(set(names)) < len(names):
            raise ModelError(f"{file.label} is damaged: the paths of a group of weights must be distinct names.")
        self._names, self._paths = names, [file.beside(name) for name in names]
        self._sizes = [path.stat().st_size for path in self._paths]
        self._shard, self._offset, self.left = 0, 0, sum(self._sizes)
        for name, path in zip(names, self._paths):
            with path.open("rb") as shard:
                refuse_impostor(shard.read(256), f"{name}, which holds weights of {file.label},")

    def take(self, size: int, subject: str) -> np.ndarray:
        if size > self.left:
            raise ModelError(
                f"{subject} needs {size:,} bytes, but only {self.left:,} are left in {', '.join(self._names)}. "
                "A shard is cut off, or the model is damaged."
            )
        data, filled = np.empty(size, np.uint8), 0
        while filled < size:
            count = min(size - filled, self._sizes[self._shard] - self._offset)
            with self._paths[self._shard].open("rb") as shard:
                shard.seek(self._offset)
                shard.readinto(data[filled : filled + count].data)
            filled, self._offset = filled + count, self._offset + count
            if self._offset == self._sizes[self._shard]:
                self._shard, self._offset = self._shard + 1, 0
        self.left -= size
        return data


def _weight(entry: dict[str, Any], shards: _Shards, subject: str) -> np.ndarray:
    shape, kind, quantization = tuple(entry["shape"]), entry["dtype"], entry.get("quantization")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ModelError(f"{subject} has the shape {list(shape)}. The file is damaged.")
    count = math.prod(shape)
    if kind == "string":  # each is its length in four bytes, then UTF-8
        texts = [shards.take(int(shards.take(4, subject).view(np.uint32)[0]), subject).tobytes() for _ in range(count)]
        return np.array([text.decode(errors="surrogateescape") for text in texts], object).reshape(shape)
    if kind not in DTYPES or (quantization and quantization["dtype"] not in QUANTIZED):
        stored = f" stored as {quantization['dtype']}" if quantization else ""
        raise UnsupportedError(f"{subject} is {kind}{stored}, which TF.js does not define.")
    dtype = np.dtype(QUANTIZED[quantization["dtype"]] if quantization else DTYPES[kind])
    raw = shards.take(count * dtype.itemsize, subject)
    numbers = raw != 0 if dtype == np.bool_ else raw.view(dtype)
    return (dequantized(numbers, quantization, kind) if quantization else numbers).reshape(shape)


def dequantized(stored: np.ndarray, quantization: dict[str, Any], kind: str) -> np.ndarray:
    if stored.dtype == np.float16:
        return stored.astype(DTYPES[kind])
    # JavaScript computes in float64, and rounds halves upwards.
    with np.errstate(all="ignore"):
        table = np.arange(np.iinfo(stored.dtype).max + 1) * float(quantization["scale"]) + float(quantization["min"])
        return (np.floor(table + 0.5) if kind == "int32" else table).astype(DTYPES[kind])[stored]
