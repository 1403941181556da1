"""GGUF's container: a header of typed metadata and a list of tensors, then the tensors' bytes.

The gguf package is not used. Its reader makes a NumPy view for every string, which takes seconds for a vocabulary,
and it trusts the counts in a file.
"""

import math
import mmap
import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple, NoReturn

import numpy as np

from secant.base.dtypes import bfloat16, float16, float32
from secant.base.errors import ModelError, UnsupportedError
from secant.quantization.blocks import BLOCK_SCHEMES, Blocks

Field = (
    str | list[str] | np.generic | np.ndarray
)  # numbers keep their types, so that they are written back as they came
Metadata = Mapping[str, Field]

MAGIC, VERSIONS, ALIGNMENT = b"GGUF", (2, 3), 32
LARGEST_HEADER, MOST_STRINGS, MOST_ENTRIES, MOST_AXES = 128 << 20, 1 << 21, 1 << 16, 4

STRING, ARRAY = 8, 9
NUMBERS = {
    code: np.dtype(name)
    for code, name in enumerate(["u1", "i1", "u2", "i2", "u4", "i4", "f4", "?", None, None, "u8", "i8", "f8"])
    if name
}
# The tensor types by their codes, in lower case as in BLOCK_SCHEMES
TYPES = dict(
    enumerate(
        "f32 f16 q4_0 q4_1 - - q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl "  # noqa: SIM905
        "iq3_s iq2_s iq4_xs i8 i16 i32 i64 f64 iq1_m bf16 - - - tq1_0 tq2_0 - - - mxfp4 nvfp4 q1_0 q2_0 f8_e4m3".split()
    )
)
FLOAT_TYPES = {"f32": float32, "f16": float16, "bf16": bfloat16}
SUPPORTED_TYPES = [name for name in TYPES.values() if name in FLOAT_TYPES or name in BLOCK_SCHEMES]


def block_of(type: str) -> tuple[int, int]:
    """How many numbers a block has, and how many bytes."""
    if type in FLOAT_TYPES:
        return 1, FLOAT_TYPES[type].itemsize
    layout = BLOCK_SCHEMES[type].layout
    assert isinstance(layout, Blocks)
    return layout.values.length, layout.size


class TensorInfo(NamedTuple):
    type: str
    shape: tuple[int, ...]  # in NumPy's order, which is the reverse of the file's
    offset: int  # from the start of the file

    @property
    def size(self) -> int:
        """In bytes."""
        length, size = block_of(self.type)
        return math.prod(self.shape) // length * size


class Stored(NamedTuple):
    """A tensor as it lies in a file: floats, or uint8 (..., a row's bytes)."""

    type: str
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        length, size = block_of(self.type)
        return (*self.array.shape[:-1], self.array.shape[-1] * self.array.itemsize // size * length)


class Header(NamedTuple):
    metadata: dict[str, Field]
    tensors: dict[str, TensorInfo]


class _Cursor:
    """Reads the header's fields in turn. No count is believed before the bytes that it needs are known to be there."""

    def __init__(self, content: mmap.mmap, label: str) -> None:
        self.content, self.label = content, label
        self.position, self.end, self.strings_left = 0, min(len(content), LARGEST_HEADER), MOST_STRINGS

    def damaged(self, reason: str) -> NoReturn:
        raise ModelError(f"{self.label} is cut off or damaged: {reason}. Download it again.")

    def past_end(self) -> NoReturn:
        limit = "the end of the file" if self.end == len(self.content) else f"{LARGEST_HEADER >> 20} MiB"
        self.damaged(f"its header goes on past {limit}")

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        return self.content[start : self.position] if self.position <= self.end else self.past_end()

    def integers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def strings(self, count: int) -> list[str]:
        self.strings_left -= count
        if self.strings_left < 0:
            self.damaged(f"it claims more than {MOST_STRINGS:,} strings")
        # This loop runs for each token of the vocabulary, so it is written for speed.
        content, position, end, length_at = self.content, self.position, self.end, struct.Struct("<Q").unpack_from
        found = []
        for _ in range(count):
            start = position + 8
            if start > end or (position := start + length_at(content, position)[0]) > end:
                self.past_end()
            found.append(content[start:position].decode("utf-8", "surrogateescape"))
        self.position = position
        return found

    def field(self, key: str) -> Field:
        (code,) = self.integers("I")
        is_array = code == ARRAY
        code, count = self.integers("IQ") if is_array else (code, 1)
        if code != STRING and code not in NUMBERS:
            self.damaged(f"its metadata {key[:80]!r} has the unknown type {code}")
        dtype = NUMBERS.get(code)
        items = self.strings(count) if dtype is None else np.frombuffer(self.take(count * dtype.itemsize), dtype)
        return items if is_array else items[0]

    def tensor(self, name: str) -> TensorInfo:
        (rank,) = self.integers("I")
        if not 1 <= rank <= MOST_AXES:
            self.damaged(f"its tensor {name[:80]!r} has {rank} axes")
        *sizes, code, offset = self.integers(f"{rank}QIQ")
        if (type := TYPES.get(code, "-")) not in SUPPORTED_TYPES:
            raise UnsupportedError(
                f"{self.label} keeps {name[:80]!r} in the type {code if type == '-' else type.upper()}, which secant "
                f"does not read. It reads {', '.join(SUPPORTED_TYPES).upper()}."
            )
        if not all(sizes) or sizes[0] % block_of(type)[0]:
            self.damaged(f"its tensor {name[:80]!r} of {type.upper()} cannot have the shape {tuple(sizes[::-1])}")
        return TensorInfo(type, tuple(sizes[::-1]), offset)


def read_header(content: mmap.mmap, label: str) -> Header:
    """The tensors lie inside the file and apart from each other, so together they are no larger than it."""
    cursor = _Cursor(content, label)
    if cursor.take(4) != MAGIC:
        cursor.damaged("it does not begin with GGUF")
    version, tensor_count, field_count = cursor.integers("IQQ")
    if version not in VERSIONS:
        kind = "is big-endian" if version >> 24 in VERSIONS else f"has version {version} of GGUF"
        raise UnsupportedError(f"{label} {kind}. secant reads little-endian files of versions 2 and 3.")
    if max(tensor_count, field_count) > MOST_ENTRIES:
        cursor.damaged(f"it claims {tensor_count:,} tensors and {field_count:,} items of metadata")
    metadata = {(key := cursor.strings(1)[0]): cursor.field(key) for _ in range(field_count)}
    listed = {(name := cursor.strings(1)[0]): cursor.tensor(name) for _ in range(tensor_count)}
    if len(metadata) < field_count or len(listed) < tensor_count:
        cursor.damaged("it has two tensors or two items of metadata of one name")
    alignment = metadata.get("general.alignment", np.uint32(ALIGNMENT))
    if not isinstance(alignment, np.uint32) or alignment.bit_count() != 1:
        cursor.damaged("its general.alignment is no power of two")
    start = end = cursor.position + -cursor.position % int(alignment)
    tensors = {name: info._replace(offset=start + info.offset) for name, info in listed.items()}
    for name, info in sorted(tensors.items(), key=lambda item: item[1].offset):
        if info.offset < end or info.offset % int(alignment):
            cursor.damaged(f"its tensor {name[:80]!r} overlaps another, or is not aligned")
        if (end := info.offset + info.size) > len(content):
            cursor.damaged(f"its tensor {name[:80]!r} ends at byte {end:,} of {len(content):,}")
    return Header(metadata, tensors)


def write_container(file: BinaryIO, metadata: Metadata, tensors: Mapping[str, Stored]) -> None:
    codes = {name: code for code, name in TYPES.items()}
    header = [MAGIC, struct.pack("<IQQ", VERSIONS[-1], len(tensors), len(metadata))]
    for key, field in metadata.items():
        header += [_packed_strings([key]), _packed_field(field)]
    offset = 0
    for name, tensor in tensors.items():
        rank, size = tensor.array.ndim, tensor.array.nbytes
        header.append(_packed_strings([name]))
        header.append(struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], codes[tensor.type], offset))
        offset += size + -size % ALIGNMENT
    file.write(b"".join(header))
    for tensor in tensors.values():
        file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(np.ascontiguousarray(tensor.array).view(np.uint8).data)
    file.write(bytes(-file.tell() % ALIGNMENT))


def _packed_strings(texts: Sequence[str]) -> bytes:
    encoded = (text.encode("utf-8", "surrogateescape") for text in texts)
    return b"".join(len(text).to_bytes(8, "little") + text for text in encoded)


def _packed_field(field: Field) -> bytes:
    if isinstance(field, str | list):
        code, content = STRING, _packed_strings([field] if isinstance(field, str) else field)
    else:
        code, content = next(code for code, dtype in NUMBERS.items() if dtype == field.dtype), field.tobytes()
    if isinstance(field, list | np.ndarray):
        return struct.pack("<IIQ", ARRAY, code, len(field)) + content
    return struct.pack("<I", code) + content


def plain(field: Field) -> object:
    """As Python's own types. A float32 becomes the shortest decimal that gives it back, such as 1e-05."""
    if isinstance(field, np.float32):
        return float(str(field))
    return field.tolist() if isinstance(field, np.generic | np.ndarray) else field
