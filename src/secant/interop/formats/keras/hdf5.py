"""Reading an HDF5 file that may be damaged: nothing outside it is touched, and no size in it is believed."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import h5py
import ml_dtypes
import numpy as np

from secant.base.errors import ModelError

MOST_EXPANSION = 1100  # a little over what deflate can reach
HEAP, HEAP_HEADER = b"GCOL\1", struct.Struct("<H6xQ")  # of a heap and of each object in it: a number and a size
MOST_ENTRIES = 1_000_000
OWN_FILTERS = (1, 2, 3, 32000)  # deflate, shuffle, checksum and LZF. Another would have HDF5 search for a plugin


class _Checked(io.RawIOBase):
    """The stream that HDF5 reads. It checks each heap of strings, where a wrong size makes HDF5 loop for ever."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size = stream, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        if self._stream.read(len(HEAP)) == HEAP:
            self._check_heap(start)
        self.seek(start)
        return self._stream.readinto(buffer)  # type: ignore[attr-defined]

    def _check_heap(self, start: int) -> None:
        place, end = start + HEAP_HEADER.size, start + self._header(start)[1]
        while place + HEAP_HEADER.size <= end <= self._size:
            number, size = self._header(place)
            step = HEAP_HEADER.size + (size + 7) // 8 * 8 if number else size  # number 0 is the free space
            if not 0 < step <= end - place:
                raise ModelError("its HDF5 text is damaged.")
            place += step

    def _header(self, place: int) -> tuple[int, int]:
        self.seek(place)
        return HEAP_HEADER.unpack(self._stream.read(HEAP_HEADER.size).ljust(HEAP_HEADER.size, b"\0"))


@contextmanager
def opened(stream: IO[bytes], size: int) -> Iterator["Contents"]:
    with h5py.File(_Checked(stream, size), "r") as root:
        yield Contents(root, stream, size)


class Skeleton(NamedTuple):
    """An HDF5 file without the bytes of its weights."""

    size: int
    pieces: dict[int, bytes]  # by offset


class Contents:
    """An open file's groups and arrays. Together the arrays may be only so much larger than the file."""

    def __init__(self, root: h5py.File, stream: IO[bytes], size: int) -> None:
        self.root, self._stream, self._size = root, stream, size
        self.arrays: dict[str, np.ndarray] = {}  # those that were read, by path
        self._spans: list[tuple[int, int]] = []  # where they lie, unless they are chunked
        self._allowance = size * MOST_EXPANSION

    def find(self, path: str, start: h5py.Group | None = None) -> Any:
        """The group or array at a path, or None. Each step is looked at before it is taken."""
        here = self.root if start is None else start
        for part in filter(None, path.split("/")):
            if not isinstance(here, h5py.Group) or not here.id.links.exists(part.encode()):
                return None
            if not isinstance(here.get(part, getlink=True), h5py.HardLink):
                raise ModelError(f"{path!r} is a link, but a model may read only what is in its own file.")
            here = here[part]
        return here

    def datasets(self, group: str = "") -> dict[str, h5py.Dataset]:
        """Every array in a group, by its path from there."""
        found, seen, pending = {}, set(), [("", self.find(group))]
        while pending:
            path, entry = pending.pop()
            if isinstance(entry, h5py.Dataset):
                found[path[1:]] = entry
            elif isinstance(entry, h5py.Group) and entry.id not in seen:
                seen.add(entry.id)
                pending += [(f"{path}/{name}", self.find(name, entry)) for name in entry]
            if len(found) + len(seen) > MOST_ENTRIES:
                raise ModelError(f"it has more than {MOST_ENTRIES:,} groups and arrays.")
        return found

    def array(self, dataset: Any, name: str) -> np.ndarray:
        if not isinstance(dataset, h5py.Dataset):
            raise ModelError(f"the weight {name!r} is missing.")
        layout = dataset.id.get_create_plist()
        if dataset.is_virtual or layout.get_external_count():
            raise ModelError(f"the weight {name!r} is stored elsewhere, but a model may read only its own file.")
        filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
        is_bfloat16 = dataset.dtype == np.dtype("V2")
        if not set(filters) <= set(OWN_FILTERS) or not (dataset.dtype.kind in "biuf" or is_bfloat16):
            raise ModelError(f"the weight {name!r} is not stored as plain numbers.")
        stored = min(dataset.id.get_storage_size(), self._size)
        self._allowance -= dataset.nbytes * (1 if filters else MOST_EXPANSION // 2)
        if dataset.nbytes > stored * (MOST_EXPANSION if filters else 1) or self._allowance < 0:
            raise ModelError(f"the weight {name!r} claims {dataset.nbytes:,} bytes, more than the file holds.")
        array = np.asarray(dataset[...])
        if (offset := dataset.id.get_offset()) is not None:
            self._spans.append((offset, offset + dataset.nbytes))
        native = (
            array.view(ml_dtypes.bfloat16) if is_bfloat16 else array.astype(array.dtype.newbyteorder("="), copy=False)
        )
        return self.arrays.setdefault(dataset.name, native)

    def skeleton(self) -> Skeleton:
        """The file, less the arrays that were read."""
        pieces, start = {}, 0
        for begin, end in [*sorted(self._spans), (self._size, self._size)]:
            if start < begin <= self._size:
                self._stream.seek(start)
                pieces[start] = self._stream.read(begin - start)
            start = max(start, end)
        return Skeleton(self._size, pieces)


def texts(group: h5py.Group, name: str) -> list[str]:
    """The strings in an attribute, if there is one. Its type is checked first, since HDF5 crashes on a damaged one."""
    if name not in group.attrs or (attribute := group.attrs.get_id(name)).shape in (None, (0,)):
        return []
    if not isinstance(attribute.get_type(), h5py.h5t.TypeStringID):
        raise ModelError(f"its attribute {name!r} is damaged: it holds no text.")
    return [text.decode() if isinstance(text, bytes) else text for text in np.array(group.attrs[name], object).flat]
