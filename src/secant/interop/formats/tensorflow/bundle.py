"""A SavedModel's variables: shards of raw tensors, and an index that says where each one lies.

The index is a LevelDB table (https://github.com/google/leveldb/blob/main/doc/table_format.md) of protobuf messages.
"""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.tensorflow import schema
from secant.interop.formats.tensorflow.tensors import dtype_of, from_bytes, shape_of, strings
from secant.interop.io.files import ModelFile, read_weight, refuse_impostor

PREFIX = "variables/variables"
FOOTER_SIZE = 48
MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
LONGEST_KEY = 4096
CHECKSUM_OFFSET = 0xA282EAD8
WHOLE_AXIS = (0, -1)

Extents: TypeAlias = list[tuple[int, int]]  # a start and a length for each axis
Region: TypeAlias = list[range]  # the indices along each axis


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
        """A tensor, or the name of its type if secant has none such. `part` asks for a slice of it."""
        entry = self._entry(key.encode(), key)
        dtype, shape = dtype_of(entry.dtype), shape_of(entry.shape) or ()
        if isinstance(dtype, str):
            return dtype
        wanted = _region(_extents(part, shape) if part else [WHOLE_AXIS] * len(shape), shape)
        if entry.slices:
            return self._assembled(entry, key, wanted)
        return self._tensor(entry, key)[_within(wanted, [range(size) for size in shape])]

    def _entry(self, stored_as: bytes, key: str) -> Any:
        if stored_as not in self._entries:
            raise ModelError(f"{self._file.label} restores {key!r}, which {PREFIX}.index does not list in full.")
        return schema.parse("BundleEntry", self._entries[stored_as])

    def _assembled(self, entry: Any, key: str, wanted: Region) -> np.ndarray:
        """A region of a tensor that was saved in slices, which need not be those that are asked for."""
        shape, pieces = shape_of(entry.shape) or (), []
        for stored in entry.slices:
            extents = [(axis.start, axis.length) if axis.HasField("length") else WHOLE_AXIS for axis in stored.extent]
            own = _region(extents, shape)
            shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(own, wanted)]
            if all(shared):
                piece = self._tensor(self._entry(_slice_key(key, extents), key), key).reshape(list(map(len, own)))
                pieces.append((_within(shared, wanted), piece[_within(shared, own)]))
        sizes = tuple(map(len, wanted))
        # The elements are counted first, so that no more is allocated than the file holds.
        if sum(piece.size for _, piece in pieces) == math.prod(sizes):
            dtype = dtype_of(entry.dtype)
            whole, is_filled = np.empty(sizes, object if dtype is str else dtype), np.zeros(sizes, bool)
            for place, piece in pieces:
                whole[place], is_filled[place] = piece, True
            if is_filled.all():
                return whole
        raise ValueError(f"the slices of {key!r} overlap or leave a gap")

    def _tensor(self, entry: Any, key: str) -> np.ndarray:
        dtype, shape, raw = dtype_of(entry.dtype), shape_of(entry.shape) or (), self._bytes(entry, key)
        summed: bytes | np.ndarray
        if dtype is str:
            content, summed = _strings(raw.tobytes(), math.prod(shape))
        else:
            content, summed = from_bytes(raw, dtype, shape, key), raw
        if _checksum(summed) != entry.crc32c:
            raise ModelError(
                f"in {self._file.label}, {key!r} does not match its checksum, so {self._shard(entry)} is damaged or "
                "belongs to another model. Download or export the model again."
            )
        return content.reshape(shape)

    def _shard(self, entry: Any) -> str:
        return f"{PREFIX}.data-{entry.shard_id:05}-of-{self._shard_count:05}"

    def _bytes(self, entry: Any, key: str) -> np.ndarray:
        name = self._shard(entry)
        path = self._file.beside(name)
        with path.open("rb") as shard:
            refuse_impostor(shard.read(256), f"{name} of {self._file.label}")
            if entry.size < 0 or not 0 <= entry.offset <= path.stat().st_size - entry.size:
                raise ModelError(
                    f"in {self._file.label}, {key!r} needs {entry.size:,} bytes from offset {entry.offset:,} of "
                    f"{name}, which has only {path.stat().st_size:,}. That file is cut off, or the model is damaged."
                )
            return read_weight(shard, entry.offset, entry.size)


def _checksum(content: bytes | np.ndarray) -> int:
    """CRC32C, rotated and offset as LevelDB stores it."""
    import google_crc32c

    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + CHECKSUM_OFFSET) % 2**32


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
    summed = offset + size + 1  # with the byte that tells its compression
    if _checksum(content[offset:summed]).to_bytes(4, "little") != content[summed : summed + 4]:
        raise ValueError("a block does not match its checksum")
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


def _strings(content: bytes, count: int) -> tuple[np.ndarray, bytes]:
    """The strings, and the bytes that their checksum covers, in which each length has 32 bits."""
    lengths, start = _varints(content, 0, count)
    items, at = [], start + 4  # past a checksum of the lengths alone
    for length in lengths:
        items.append(content[at : at + length])
        at += length
    return strings(items), np.array(lengths, "<u4").tobytes() + content[start:]


def _extents(part: str, shape: tuple[int, ...]) -> Extents:
    """ "6 4 0,3:-" is rows 0 to 2 of a 6 by 4 tensor."""
    *sizes, axes = part.split()
    if tuple(map(int, sizes)) != shape:
        raise ValueError(f"it restores the slice {part!r} from a tensor of the shape {list(shape)}")
    pairs = [WHOLE_AXIS if axis == "-" else axis.split(",") for axis in axes.split(":")]
    return [(int(start), int(length)) for start, length in pairs]


def _region(extents: Extents, shape: tuple[int, ...]) -> Region:
    region = [range(at, size if n < 0 else at + n) for (at, n), size in zip(extents, shape, strict=True)]
    if not all(0 <= axis.start <= axis.stop <= size for axis, size in zip(region, shape)):
        raise ValueError(f"a slice lies outside its tensor of the shape {list(shape)}")
    return region


def _within(inner: Region, outer: Region) -> Any:
    """The index of one region in an array that holds the other."""
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer)), ...)


def _slice_key(key: str, extents: Extents) -> bytes:
    """A slice's key is its tensor's, then its rank and extents, in a code that sorts as the numbers do."""
    rank = bytes([1, len(extents)] if extents else [0])
    return b"\0" + key.encode() + b"\0\1" + rank + b"".join(_ordered(n) for extent in extents for n in extent)


def _ordered(number: int) -> bytes:
    """As many one bits as there are bytes, then the number. -1 is the only negative one in use."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return ((2**size - 1) << 7 * size | number).to_bytes(size, "big")
