"""The checkpoint as a safetensors file. docs/training.md describes the format."""

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from secant.base.atomic import remove_drafts, replacing
from secant.base.errors import CheckpointError, MissingFileError, WriteError

FORMAT = "secant-checkpoint"
VERSION = 1
FILE_NAME = "checkpoint.safetensors"
GROUPS = ("model", "optimizer", "best")


class Checkpoint(NamedTuple):
    groups: Mapping[str, Mapping[str, Any]]  # for each of GROUPS, arrays by name
    state: dict[str, Any]  # the rest, as JSON


def file_at(path: str | os.PathLike[str]) -> Path:
    """A path that ends in .safetensors is the file, and any other is its folder."""
    given = Path(path).expanduser().absolute()
    return given if given.suffix.lower() == ".safetensors" else given / FILE_NAME


def prepare(file: Path) -> None:
    """Make the folder, and remove what a run that was killed while writing has left there."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot make the folder {str(file.parent)!r}: {error.strerror}.") from error
    if not os.access(file.parent, os.W_OK):
        raise WriteError(f"cannot write a checkpoint in {str(file.parent)!r}. Choose another folder.")
    remove_drafts(file)


def write(file: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{group}/{name}": np.asarray(tensor, order="C")
        for group, tensors in checkpoint.groups.items()
        for name, tensor in tensors.items()
    }
    # safetensors has no complex128, so such an array is stored as pairs of float64.
    paired = [name for name, array in arrays.items() if array.dtype == np.complex128]
    arrays |= {name: arrays[name][..., None].view(np.float64) for name in paired}
    state = json.dumps(checkpoint.state | ({"complex128": paired} if paired else {}))
    metadata = {"format": FORMAT, "version": str(VERSION), "state": state, "crc32": _checksum(arrays, state)}
    # safetensors makes its own temporary file beside its target. In this folder, `prepare` can clean that up.
    with replacing(file) as draft, tempfile.TemporaryDirectory(prefix=draft.path.name, dir=file.parent) as folder:
        written = Path(folder, FILE_NAME)
        try:
            safetensors.numpy.save_file(arrays, written, metadata)
        except safetensors.SafetensorError as error:
            raise WriteError(f"cannot save {str(file)!r}: {error}.") from error
        draft.path.touch()
        shutil.copymode(draft.path, written)
        written.replace(draft.path)


def read(file: Path) -> Checkpoint:
    if not file.is_file():
        raise MissingFileError(f"there is no checkpoint at {str(file)!r}.")
    damaged, advice = f"{str(file)!r} is damaged", "Restore it from a copy, or remove it to start again."
    try:
        with safetensors.safe_open(file, "np") as opened:
            metadata = opened.metadata() or {}
            _require_format(file, metadata)
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118  (it is no dict)
    except (safetensors.SafetensorError, OSError) as error:
        raise CheckpointError(f"{damaged}: {error}. {advice}") from error
    if metadata.get("crc32") != _checksum(arrays, metadata.get("state", "")):
        raise CheckpointError(f"{damaged}: its checksum is wrong. {advice}")
    state = json.loads(metadata["state"])
    arrays |= {name: arrays[name].view(np.complex128)[..., 0] for name in state.pop("complex128", ())}
    groups = {
        group: {name.removeprefix(f"{group}/"): x for name, x in arrays.items() if name.startswith(f"{group}/")}
        for group in GROUPS
    }
    return Checkpoint(groups, state)


def stored_checksum(file: Path) -> str | None:
    """It tells one checkpoint from another without reading their tensors. None if there is no such file."""
    try:
        with safetensors.safe_open(file, "np") as opened:
            return (opened.metadata() or {}).get("crc32")
    except (safetensors.SafetensorError, OSError):
        return None


def _require_format(file: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CheckpointError(f"{str(file)!r} is no checkpoint of secant. For bare weights, use load_state_dict.")
    if metadata.get("version") != str(VERSION):
        raise CheckpointError(
            f"{str(file)!r} has the format version {metadata.get('version')}, but this secant reads version {VERSION}. "
            "Upgrade secant."
        )


def _checksum(arrays: Mapping[str, np.ndarray], state: str) -> str:
    checksum = zlib.crc32(state.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
