"""Writes a Keras file back: the same bytes, with the weights as they are now."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from secant.base.atomic import replacing
from secant.interop.formats.keras.hdf5 import Skeleton
from secant.interop.formats.keras.members import WEIGHTS


def write_hdf5(skeleton: Skeleton, numbers: Mapping[str, np.ndarray], path: Path) -> None:
    with replacing(path) as draft:
        _fill(skeleton, numbers, draft.path)


def write_archive(skeleton: tuple[dict[str, bytes], Skeleton], numbers: Mapping[str, np.ndarray], path: Path) -> None:
    members, weights = skeleton
    with replacing(path) as draft, tempfile.TemporaryDirectory(prefix="secant-") as folder:
        _fill(weights, numbers, Path(folder, WEIGHTS))
        with zipfile.ZipFile(draft.path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
            archive.write(Path(folder, WEIGHTS), WEIGHTS)


def _fill(skeleton: Skeleton, numbers: Mapping[str, np.ndarray], path: Path) -> None:
    # Through Python's own file, so that a full disk is an OSError and HDF5 takes no lock.
    with path.open("w+b") as file:
        for offset, piece in skeleton.pieces.items():
            file.seek(offset)
            file.write(piece)
        file.truncate(skeleton.size)
        with h5py.File(file, "r+") as root:
            for place, array in numbers.items():
                dataset = root[place]
                dataset[...] = array.view(dataset.dtype) if dataset.dtype.kind == "V" else array  # V2 is bfloat16
