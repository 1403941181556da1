"""What a model says about itself: a second flatbuffer in one of its buffers, and the files in a zip at its end."""

import io
import zipfile
from typing import Any

import numpy as np

from secant.interop.formats.tflite.records import ModelRecord
from secant.interop.io.flatbuffer import Content, Table

TEXTS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}  # their slots in ModelMetadata
LABEL_FILES = (2, 3)  # the types of a file that names the indices of an output's last axis, or its values
NORMALIZATION = 1  # in the union ProcessUnitOptions
LONGEST_LABELS = 2**26  # bytes, of all label files together
ZIP_END = b"PK\5\6"


class Metadata:
    """Only the first subgraph has any. Its inputs and outputs are described in their order."""

    def __init__(self, model: ModelRecord) -> None:
        self._model, stored = model, model.metadata("TFLITE_METADATA")
        self._root = Content(stored).root() if stored else None
        subgraphs = self._root.tables(3) if self._root else []
        self._inputs, self._outputs = (subgraphs[0].tables(slot) if subgraphs else [] for slot in (2, 3))

    def entries(self) -> dict[str, Any]:
        runtime = self._model.metadata("min_runtime_version").rstrip(b"\0").decode(errors="replace")
        entries = {"producer": self._model.description, "min_runtime_version": runtime}
        entries |= {key: self._root.text(slot) for key, slot in TEXTS.items() if self._root}
        return {key: text for key, text in entries.items() if text}

    def normalizations(self) -> dict[int, dict[str, list[float]]]:
        """By the input's tensor: the model takes (x - mean) / std."""
        found = {}
        for tensor, described in zip(self._model.subgraph(0).inputs, self._inputs):
            for unit in described.tables(4):
                if unit.scalar(0, np.uint8) == NORMALIZATION and (options := unit.table(1)):
                    found[tensor] = {key: list(options.numbers(n, np.float32)) for n, key in enumerate(["mean", "std"])}
        return found

    def labels(self) -> dict[int, list[str]]:
        """By the output's tensor. Of several languages, the first is taken. A file that is not packed is left out."""
        outputs = zip(self._model.subgraph(0).outputs, self._outputs)
        names = {tensor: files[0] for tensor, described in outputs if (files := _label_files(described))}
        texts = self._packed(list(names.values()))
        return {tensor: _lines(texts[name]) for tensor, name in names.items() if name in texts}

    def _packed(self, names: list[str]) -> dict[str, bytes]:
        data = self._model.content.data
        if not names or ZIP_END not in data[-(2**16) - 22 :]:
            return {}
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                if sum(sizes.get(name, 0) for name in names) > LONGEST_LABELS:
                    raise ValueError(f"they have more than {LONGEST_LABELS:,} bytes")
                return {name: archive.open(name).read(sizes[name]) for name in set(names) & sizes.keys()}
        except Exception as error:  # zipfile passes on the errors of each decompressor, and many built-in ones
            raise ValueError(f"its labels cannot be unpacked: {error}") from error


def _label_files(tensor: Table) -> list[str]:
    return [file.text(0) for file in tensor.tables(6) if file.scalar(2, np.int8) in LABEL_FILES]


def _lines(content: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in content.splitlines()]
