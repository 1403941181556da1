"""Writes a TF.js model back: its JSON as it was, and its shards with the weights as they are now."""

import itertools
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.atomic import folder_lock, remove_companions, replacing, write_file
from secant.base.errors import ArgumentError, WriteError
from secant.base.sizes import ceil_divide, rounded_up
from secant.interop.formats.tfjs.weights import DTYPES, HEADER_FIELDS, METADATA, QUANTIZED, Skeleton, dequantized
from secant.interop.graph.source import as_json

MODEL = "model.json"  # in a folder or a zip
PLAIN_NAME = re.compile(r"\w[\w .-]*")


def write(skeleton: Skeleton, numbers: Mapping[str, np.ndarray], metadata: Mapping[str, Any], path: Path) -> None:
    """`path` is the JSON, a zip or a folder."""
    document = json.loads(skeleton.document)
    shards: list[tuple[str, memoryview]] = []
    for group, sizes in zip(document.get("weightsManifest") or [], skeleton.shard_sizes, strict=True):
        content = b"".join([_encoded(entry, numbers[entry["name"]]) for entry in group["weights"]])
        shards += zip(group["paths"], _split(memoryview(content), sizes))
    labels = _with_metadata(document, skeleton.metadata, metadata)
    if path.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory(prefix="secant-") as folder, replacing(path) as draft:
            _write_files(document, shards, labels, Path(folder, MODEL))
            with zipfile.ZipFile(draft.path, "w", zipfile.ZIP_DEFLATED) as archive:
                for file in sorted(Path(folder).iterdir()):
                    archive.write(file, file.name)
    elif path.suffix.lower() == ".json" and not path.is_dir():
        with folder_lock(path.parent):
            _write_files(document, shards, labels, path)
    else:
        try:
            path.mkdir(exist_ok=True)
        except OSError as error:
            raise WriteError(f"cannot make the folder {str(path)!r}: {error.strerror}.") from error
        is_own = (path / skeleton.name).is_file() and not (path / MODEL).exists()  # else the folder would hold two
        with folder_lock(path):
            _write_files(document, shards, labels, path / (skeleton.name if is_own else MODEL))


def _encoded(entry: dict[str, Any], array: np.ndarray) -> bytes:
    """A weight's bytes. It stays quantized only if that loses nothing, and otherwise its entry is changed."""
    if entry["dtype"] == "string":
        texts = [text.encode(errors="surrogateescape") for text in array.flat]
        return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
    numbers: np.ndarray = array.astype(DTYPES[entry["dtype"]], copy=False)
    if quantization := entry.get("quantization"):
        dtype: Any = QUANTIZED[quantization["dtype"]]
        with np.errstate(all="ignore"):
            if dtype is np.float16:
                stored = numbers.astype(dtype)
            else:
                steps = (numbers.astype(np.float64) - quantization["min"]) / (quantization["scale"] or 1)
                stored = np.clip(np.rint(steps), 0, np.iinfo(dtype).max).astype(dtype)
        if np.array_equal(dequantized(stored, quantization, entry["dtype"]), numbers, equal_nan=True):
            return stored.tobytes()
        del entry["quantization"]
    return numbers.tobytes()


def _split(content: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    """Shards of the sizes that they had, or of equal sizes if the weights have grown."""
    if sum(sizes) != len(content):
        sizes = [rounded_up(ceil_divide(len(content), len(sizes)), 4)] * len(sizes)
    return [content[start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _with_metadata(document: dict[str, Any], labels: bytes | None, metadata: Mapping[str, Any]) -> bytes | None:
    """Put each entry where its key came from, and give what becomes of `labels`, the content of metadata.json."""
    beside, changes = json.loads(labels or "{}"), dict[str, Any]()
    for key, item in json.loads(as_json(metadata)).items():
        own = "wordLabels" if key == "labels" and key not in beside else key
        if own in beside:
            if item != beside[own]:
                changes[own] = item
        elif key in HEADER_FIELDS:
            document[key] = item
        else:
            document["userDefinedMetadata"] = (document.get("userDefinedMetadata") or {}) | {key: item}
    return as_json(beside | changes).encode() if changes else labels


def _write_files(document: Any, shards: Sequence[tuple[str, memoryview]], labels: bytes | None, path: Path) -> None:
    """The shards get new names, so that one rename replaces the whole model. Then they take their own names back."""
    if path.name.lower() == METADATA:
        raise ArgumentError(f"{METADATA} is where a model's labels go. Name the model {MODEL}.")
    replaced = _shard_names(path)
    with ExitStack() as drafts:  # nothing is renamed until everything is written
        if labels is not None:
            drafts.enter_context(replacing(path.with_name(METADATA))).path.write_bytes(labels)
        draft = drafts.enter_context(replacing(path))
        names = [draft.companion(".bin").name for _ in shards]
        for name, (_, content) in zip(names, shards):
            path.with_name(name).write_bytes(content)
        draft.path.write_bytes(_naming(document, names).encode())
    own = [name for name, _ in shards]
    files = list(map(_file_name, own))
    with suppress(OSError):  # the model is saved, under whichever names
        if len(set(files)) == len(files) and all(_is_free(name, path, replaced) for name in files):
            for passing, name in zip(names, files):
                with replacing(path.with_name(name)) as draft:
                    shutil.copyfile(path.with_name(passing), draft.path)
            write_file(path, _naming(document, own))
    remove_companions(path, [*replaced, *names])


def _naming(document: Any, names: Sequence[str]) -> str:
    remaining = iter(names)
    for group in document.get("weightsManifest") or []:
        group["paths"] = [next(remaining) for _ in group["paths"]]
    return as_json(document)


def _file_name(listed: str) -> str:
    return listed.removeprefix("./")  # as a browser's download lists it


def _shard_names(path: Path) -> list[str]:
    """Those that a file lists, if it is a TF.js model."""
    try:
        manifest = json.loads(path.read_bytes())["weightsManifest"]
        return [_file_name(str(name)) for group in manifest for name in group["paths"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _is_free(name: str, model: Path, replaced: Sequence[str]) -> bool:
    """Whether a shard may take this name: nothing has it, or only a shard of the model that was replaced."""
    if not PLAIN_NAME.fullmatch(name):
        return False
    if not os.path.lexists(model.with_name(name)):
        return True
    others = (file for file in model.parent.iterdir() if ".json" in map(str.lower, file.suffixes))
    return name in replaced and not any(name in _shard_names(other) for other in others)
