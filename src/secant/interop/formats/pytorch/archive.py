"""The zip of a `.pt2` file: its JSON documents, and the raw storages that its weights are strided views of.

Its pickles, such as the example's, are never parsed. They are only copied when the file is saved back.
"""

import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from secant.base.atomic import replacing
from secant.base.dtypes import DType, bool_
from secant.base.errors import ModelError, UnsupportedError
from secant.base.json_files import parsed_object
from secant.interop.formats.pytorch.serialization import meta_of, of_type
from secant.interop.io.files import weight_memory

# What a file may grow to in memory, by compression and by weights that repeat their elements
ALLOWANCE, MOST_GROWTH = 256 << 20, 20
CHUNK = 1 << 20


class Place(NamedTuple):
    """Where a weight lies. Tied weights have the same."""

    member: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, as the offset is
    offset: int

    @property
    def span(self) -> tuple[int, int]:
        """The start and the end of its bytes in the member."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        length = 0 if 0 in self.shape else last + 1
        return self.offset * self.dtype.itemsize, (self.offset + length) * self.dtype.itemsize

    def overlaps(self, other: "Place") -> bool:
        starts, ends = zip(self.span, other.span)
        return self.member == other.member and max(starts) < min(ends)

    def within(self, storage: np.ndarray) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        if self.span[1] > storage.size:  # NumPy's own check overflows for huge strides
            raise ValueError(f"a weight lies outside {self.member}")
        size = self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, storage, self.offset * size, [size * x for x in self.strides])


class Stored(NamedTuple):
    place: Place
    requires_grad: bool


class Skeleton(NamedTuple):
    members: dict[str, bytes]
    storages: dict[str, int]  # the size of each member that holds weights


class Archive:
    def __init__(self, archive: zipfile.ZipFile, label: str) -> None:
        self._archive, self._label = archive, label
        self._budget = ALLOWANCE + MOST_GROWTH * os.path.getsize(archive.filename or "")
        self._spend(sum(member.file_size for member in archive.infolist()))
        self._storages: dict[str, np.ndarray] = {}
        self.arrays: dict[Place, np.ndarray] = {}
        self._root = next(name for name in archive.namelist() if name.endswith("/archive_format")).partition("/")[0]
        self._model = self._only_model()
        if f"{self._root}/byteorder" in archive.namelist() and archive.read(f"{self._root}/byteorder") != b"little":
            raise UnsupportedError(f"{label} is big-endian. Export it on a little-endian machine.")

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise ModelError(f"{self._label} would unpack to more than {MOST_GROWTH} times its size, so it is damaged.")

    def _only_model(self) -> str:
        paths = [name.removeprefix(f"{self._root}/") for name in self._archive.namelist()]
        models = [Path(path).stem for path in paths if path.startswith("models/") and path.endswith(".json")]
        if not models and any(path.startswith("data/aotinductor/") for path in paths):
            raise UnsupportedError(
                f"{self._label} holds only AOTInductor's machine code. Save the program with torch.export.save."
            )
        if not models:
            raise ValueError("it has no model")
        if len(models) > 1:
            raise UnsupportedError(f"{self._label} holds several models: {', '.join(models)}. Save each on its own.")
        if f"data/weights/{models[0]}.pt" in paths:
            raise UnsupportedError(
                f"{self._label} has its weights in a pickle, which could run code. Save it with PyTorch 2.9 or later."
            )
        return models[0]

    def _document(self, path: str) -> dict[str, Any]:
        return parsed_object(self._archive.read(f"{self._root}/{path}"), self._label)

    def program(self) -> dict[str, Any]:
        return self._document(f"models/{self._model}.json")

    def tensors(self) -> dict[str, Stored]:
        """The parameters, buffers and constants, by PyTorch's names. Their numbers are then in `arrays`."""
        found = {}
        for kind in ("weights", "constants"):
            for name, entry in self._document(f"data/{kind}/{self._model}_{kind}_config.json")["config"].items():
                if entry["use_pickle"]:
                    raise UnsupportedError(
                        f"{self._label} has {name!r} as a pickle, which could run code. It is a tensor subclass or a "
                        "custom object. Export the model with plain tensors."
                    )
                place = self._place(name, f"{self._root}/data/{kind}/{entry['path_name']}", entry["tensor_meta"])
                if place not in self.arrays:
                    self.arrays[place] = self._array(place)
                found[name] = Stored(place, bool(entry["tensor_meta"]["requires_grad"]))
        return found

    def _place(self, name: str, member: str, tensor: Any) -> Place:
        meta = meta_of(tensor)
        if meta.dtype is None:
            raise UnsupportedError(f"in {self._label}, {name!r} is sparse or has a dtype that secant lacks.")
        shape, strides, (offset,) = (tuple(of_type(int, x) for x in each) for each in (*meta[1:3], [meta.offset]))
        if min((*shape, *strides, offset)) < 0:
            raise ValueError(f"{name!r} has a negative size")
        return Place(member, meta.dtype, shape, strides, offset)

    def _array(self, place: Place) -> np.ndarray:
        self._spend(math.prod(place.shape) * place.dtype.itemsize)
        if place.member not in self._storages:
            self._storages[place.member] = storage = weight_memory(self._archive.getinfo(place.member).file_size)
            with self._archive.open(place.member) as member:
                for start in range(0, storage.size, CHUNK):
                    storage[start : start + CHUNK] = np.frombuffer(member.read(CHUNK), np.uint8)
            is_first = True
        else:
            is_first = False
        if 0 not in place.shape and not self._storages[place.member].size:
            raise ModelError(f"{self._label} has no numbers for its weights. Export a module with real tensors.")
        view = place.within(self._storages[place.member])
        if place.dtype == bool_:
            return np.asarray(view.view(np.uint8) != 0, order="C")
        return np.array(view, order="C", copy=None if is_first else True)  # no two weights share memory

    def skeleton(self) -> Skeleton:
        others = [name for name in self._archive.namelist() if name not in self._storages]
        sizes = {name: storage.size for name, storage in self._storages.items()}
        return Skeleton({name: self._archive.read(name) for name in others}, sizes)


def write(skeleton: Skeleton, arrays: Mapping[Place, np.ndarray], path: Path) -> None:
    places: dict[str, list[Place]] = {member: [] for member in skeleton.storages}
    for place in arrays:
        places[place.member].append(place)
    with replacing(path) as draft, zipfile.ZipFile(draft.path, "w") as archive:
        for member, size in skeleton.storages.items():
            storage = np.zeros(size, np.uint8)
            for place in places[member]:
                place.within(storage)[...] = arrays[place]
            shared = [place for place in places[member] if len(places[member]) > 1 or 0 in place.strides]
            if any(place.within(storage).tobytes() != arrays[place].tobytes() for place in shared):
                raise UnsupportedError(f"weights that now differ share their memory in {member}. Save as .onnx.")
            archive.writestr(member, storage.data)
        for member, content in skeleton.members.items():
            archive.writestr(member, content)
