"""Replacing a folder's model without touching whatever else is there."""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from secant.base.atomic import folder_lock, remove_drafts, replacing_together
from secant.base.errors import MissingFileError, ModelError, WriteError
from secant.interop.formats.huggingface.tensors import PendingTensor, write_tensors
from secant.interop.io.side_files import json_object


def existing_json(path: Path) -> dict[str, object]:
    """What a file that is about to be replaced holds. Nothing if it is missing or unreadable."""
    with suppress(OSError, ModelError):
        return json_object(path.read_bytes(), path.name) if path.is_file() else {}
    return {}


def as_json(document: Mapping[str, object]) -> bytes:
    return f"{json.dumps(document, indent=2)}\n".encode()


def write_folder(
    folder: Path, files: Mapping[str, bytes | Mapping[str, PendingTensor]], stale: Collection[str] = ()
) -> None:
    """The first file must be the one that marks the folder as a model. `stale` files of the old model are removed."""
    if not os.path.isdir(folder.absolute().parent):
        raise MissingFileError(f"cannot save {str(folder)!r}: there is no folder {str(folder.absolute().parent)!r}.")
    is_new = not os.path.lexists(folder)
    try:
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
        with folder_lock(folder):
            _replace_files(folder, files, stale)
    except BaseException as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and not isinstance(error, WriteError):
            raise WriteError(f"cannot save {str(folder)!r}: {error.strerror or error}.") from error
        raise


def _replace_files(
    folder: Path, files: Mapping[str, bytes | Mapping[str, PendingTensor]], stale: Collection[str]
) -> None:
    """Usually only the weights have changed, and a single rename replaces the model."""
    removed = [folder / name for name in dict.fromkeys(stale) if name not in files and os.path.lexists(folder / name)]
    changed = [name for name, content in files.items() if not _holds(folder / name, content)]
    names = changed if len(changed) == 1 and not removed else list(files)
    for name in files:
        remove_drafts(folder / name)
    with replacing_together([folder / name for name in names], removed) as drafts:
        for name, draft in zip(names, drafts):
            if isinstance(content := files[name], bytes):
                draft.path.write_bytes(content)
            else:
                write_tensors(draft.path, content)


def _holds(path: Path, content: object) -> bool:
    return isinstance(content, bytes) and path.is_file() and path.read_bytes() == content


def refuse_to_replace(folder: Path, names: Collection[str], why: str) -> None:
    if found := [name for name in names if os.path.lexists(folder / name)]:
        raise WriteError(f"cannot save {str(folder)!r}: its {found[0]} {why}. Choose another folder.")
