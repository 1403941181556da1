"""A SavedModel's variables: shards of raw tensors, and an index that says where each one lies.

The index is a LevelDB table (https://github.com/google/leveldb/blob/main/doc/table_format.md) of protobuf messages.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from secant.base.errors import ModelError, UnsupportedError
from secant.interop.files import ModelFile, read_weight, refuse_impostor
from secant.interop.tensorflow import schema
from secant.interop.tensorflow.tensors import dtype_of, from_bytes, shape_of, strings

PREFIX = "variables/variables"
FOOTER_SIZE = 48
MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
LONGEST_KEY = 4096


class Bundle:
    def __init__(self, file: ModelFile) -> None:
        self._file, index = file, file.beside(f"{PREFIX}.index").read_bytes()
        subject = f"{PREFIX}.index of {file.label}"
        refuse_impostor(index[:256], subject)
        try:
            self._entries = dict(_table(index))
            header = schema.parse("BundleHeader", self._entries[b""])
        except (ValueError, LookupError, *schema.PARSE_ERRORS) as error:
            raise ModelError(f"{subject} is cut off or damaged: {error}.") from error
        if header.endianness:
            raise UnsupportedError(f"the variables of {file.label} are big-endian.")
        self._shard_count = header.num_shards

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def read(self, key: str, part: str = "") -> np.ndarray | str:
        """A tensor, or the name of its type if secant has none such. `part` names a slice that was saved by itself."""
        stored_as = _slice_key(key, part) if part else key.encode()
        if stored_as not in self._entries:
            stored_as = key.encode() if _is_whole(part) else stored_as
        if stored_as not in self._entries:
            raise ModelError(f"{self._file.label} restores {key!r} {part}, which {PREFIX}.index does not list.")
        entry = schema.parse("BundleEntry", self._entries[stored_as])
        dtype, shape = dtype_of(entry.dtype), shape_of(entry.shape) or ()
        if isinstance(dtype, str):
            return dtype
        raw = self._bytes(entry, key)
        if dtype is str:
            return _strings(raw.tobytes(), math.prod(shape)).reshape(shape)
        return from_bytes(raw, dtype, shape, key)

    def _bytes(self, entry: Any, key: str) -> np.ndarray:
        name = f"{PREFIX}.data-{entry.shard_id:05}-of-{self._shard_count:05}"
        path = self._file.beside(name)
        with path.open("rb") as shard:
            refuse_impostor(shard.read(256), f"{name} of {self._file.label}")
            if entry.size < 0 or not 0 <= entry.offset <= path.stat().st_size - entry.size:
                raise ModelError(
                    f"in {self._file.label}, {key!r} needs {entry.size:,} bytes from offset {entry.offset:,} of "
                    f"{name}, which has only {path.stat().st_size:,}. That file is cut off, or the model is damaged."
                )
            return read_weight(shard, entry.offset, entry.size)


def _table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(content) < FOOTER_SIZE or not content.endswith(MAGIC):
        raise ValueError("it does not end as a table does")
    (_, _, offset, size), _ = _varints(content, len(content) - FOOTER_SIZE, 4)
    end = 0
    for _, handle in _block(content, offset, size):
        (offset, size), _ = _varints(handle, 0, 2)
        if offset < end:
            raise ValueError("its blocks overlap")
        end = offset + size
        yield from _block(content, offset, size)


def _block(content: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Its keys and values. A key is stored as what it does not share with the one before."""
    if content[offset + size]:
        raise ValueError("a block is compressed, which TensorFlow never does")
    block, at, key = content[offset : offset + size], 0, b""
    end = size - 4 * (int.from_bytes(block[-4:], "little") + 1)  # offsets for searching follow the entries
    while at < end:
        (shared, own, length), at = _varints(block, at, 3)
        if shared + own > LONGEST_KEY:
            raise ValueError(f"a key is longer than {LONGEST_KEY} bytes")
        key = key[:shared] + block[at : at + own]
        at += own + length
        yield key, block[at - length : at]


def _varints(content: bytes, at: int, count: int) -> tuple[list[int], int]:
    """The numbers, and where the next thing starts."""
    numbers = []
    for _ in range(count):
        piece = content[at : at + 10]
        length = next((index + 1 for index, byte in enumerate(piece) if byte < 0x80), None)
        if length is None:
            raise ValueError("a number does not end")
        numbers.append(sum((byte & 0x7F) << 7 * index for index, byte in enumerate(piece[:length])))
        at += length
    return numbers, at


def _strings(content: bytes, count: int) -> np.ndarray:
    lengths, at = _varints(content, 0, count)
    items, at = [], at + 4  # past a checksum of the lengths
    for length in lengths:
        items.append(content[at : at + length])
        at += length
    return strings(items)


def _extents(part: str) -> tuple[list[int], list[tuple[int, int]]]:
    """ "6 4 0,3:-" is rows 0 to 2 of a 6 by 4 tensor. Gives that shape, and a start and a length (or -1) an axis."""
    *shape, axes = part.split()
    pairs = [("0,-1" if axis == "-" else axis).split(",") for axis in axes.split(":")]
    return list(map(int, shape)), [(int(start), int(length)) for start, length in pairs]


def _is_whole(part: str) -> bool:
    return not part or all(length in (-1, size) for size, (_, length) in zip(*_extents(part)))


def _slice_key(key: str, part: str) -> bytes:
    """A slice's key is its tensor's, then its rank and extents, in a code that sorts as the numbers do."""
    _, extents = _extents(part)
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + key.encode() + b"\0\1" + bytes([1, len(extents)]) + numbers


def _ordered(number: int) -> bytes:
    """As many one bits as there are bytes, then the number. -1 is the only negative one in use."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return ((2**size - 1) << 7 * size | number).to_bytes(size, "big")
