"""Inputs from NumPy's files, and outputs to them. Nothing is ever pickled or unpickled."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.atomic import replacing
from secant.base.errors import ArgumentError, MissingFileError, some
from secant.cli.media import MediaReader, is_media
from secant.transforms.spec import Spec

STARTS = (b"\x93NUM", b"PK\3\4", b"PK\5\6")  # an .npy, an .npz, and an empty one


def read_inputs(
    arguments: Sequence[str], specs: Mapping[str, Spec], reader: MediaReader | None = None
) -> dict[str, np.ndarray]:
    """Each argument is FILE or NAME=FILE. Arrays without a name go to the remaining inputs, in order.

    With a reader, a file may also be an image or a sound.
    """
    names, named = list(specs), dict[str, Any]()
    nameless = []
    for argument in arguments:
        name, path = argument.split("=", 1) if "=" in argument and not os.path.exists(argument) else ("", argument)
        arrays: dict[str, Any] = {"": Path(path)} if reader and is_media(path) else _read(path)
        if name and len(arrays) != 1:
            raise ArgumentError(f"{path} holds {len(arrays)} arrays, but the input {name!r} takes one.")
        for number, (key, array) in enumerate(arrays.items()):
            if not name and key in ("", f"arr_{number}") and key not in names:  # as np.savez(file, x, y) calls them
                nameless.append(array)
            elif named.setdefault(name or key, array) is not array:
                raise ArgumentError(f"the input {name or key!r} is given twice.")
    remaining = [name for name in names if name not in named]
    if len(nameless) > len(remaining):
        takes = ", ".join(map(repr, names)) or "no inputs"
        raise ArgumentError(f"{len(named) + len(nameless)} arrays are too many. The model takes {takes}.")
    found = named | dict(zip(remaining, nameless))
    if reader is None:
        return found
    if unknown := [name for name, x in found.items() if isinstance(x, Path) and name not in specs]:
        raise ArgumentError(f"there is no input {unknown[0]!r}. The model takes {some(names)}.")
    return {name: reader.read(x, name, specs[name]) if isinstance(x, Path) else x for name, x in found.items()}


def _read(path: str) -> dict[str, np.ndarray]:
    if not os.path.isfile(path):
        raise MissingFileError(f"there is no file {path!r}.")
    with open(path, "rb") as file:
        if file.read(4) not in STARTS:
            raise ArgumentError(f"{path} is not an .npy or .npz file. Write inputs with np.save or np.savez.")
        file.seek(0)
        try:
            content = np.load(file, allow_pickle=False)
            arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
            return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}
        except Exception as error:  # NumPy passes on whatever zipfile, zlib and Python's parser raise
            if "allow_pickle" in str(error):
                raise ArgumentError(
                    f"{path} holds pickled objects, which could run code. Save strings as np.array(texts, dtype=str)."
                ) from error
            raise ArgumentError(f"{path} is cut off or damaged, or holds more than arrays: {error}.") from error


def flattened(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A model's outputs as arrays. A sequence's are NAME.0, NAME.1 and so on, and an absent optional has none."""
    arrays: dict[str, np.ndarray] = {}
    for name, output in outputs.items():
        if _is_table(output):
            arrays[name] = np.array([list(row.values()) for row in output], np.float32)
        elif isinstance(output, list):
            arrays |= flattened({f"{name}.{number}": item for number, item in enumerate(output)})
        elif output is not None:
            array = np.asarray(output)
            array = array.astype(object) if array.dtype.kind == "T" else array  # an .npy has only fixed widths
            if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
                raise ArgumentError(f"the value {name!r} is a {type(output).__name__}, not an array.")
            # An .npy cannot name bfloat16 and its like, but float32 holds them exactly.
            kind = str if array.dtype == object else np.float32 if array.dtype.isbuiltin == 2 else array.dtype
            arrays[name] = array.astype(kind, copy=False)
    return arrays


def _is_table(output: Any) -> bool:
    """Whether it is what ZipMap gives: for each row, a dict from the same classes to their scores."""
    if not isinstance(output, list) or not output or not all(isinstance(row, dict) for row in output):
        return False
    return all(list(row) == list(output[0]) and all(isinstance(x, float) for x in row.values()) for row in output)


def check_target(path: Path, suffixes: Sequence[str], sources: Sequence[str] = ()) -> None:
    """Refuse a file that cannot be written, before the work that it would hold."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ArgumentError(f"cannot write {str(path)!r}: name a file that ends with {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise MissingFileError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}.")
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in sources):
        raise ArgumentError(f"cannot write {str(path)!r}: it is an input. Name another file.")


def write_outputs(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    is_single = path.suffix.lower() == ".npy"
    if is_single and len(arrays) != 1:
        raise ArgumentError(f"an .npy holds one array, but there are {len(arrays)}. Write an .npz, or pass --value.")
    with replacing(path.resolve() if path.is_symlink() else path) as draft, draft.path.open("wb") as file:
        if is_single:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take an array named "file"
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
