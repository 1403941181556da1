"""Parsing a protobuf file without the bytes of its large tensors.

Protobuf would copy each weight three times: with the file, into its message, and out of that. So the large messages
are walked here, field by field, and protobuf gets a ticket in each weight's place, by which it is later read once.
See https://protobuf.dev/programming-guides/encoding/ for the wire format.
"""

import itertools
import os
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from secant.interop.io.files import ModelFile, read_weight

VARINT, SIZED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}  # wire type -> bytes

WEIGHT_FIELDS = ("raw_data", "tensor_content")
SMALLEST_LEFT_OUT = 4096
DEEPEST = 100  # as protobuf's own limit
MOST_WALKED = 500_000  # fields of a file. Protobuf, which is far quicker, reads any more as they are

_SEAL = os.urandom(16)  # so that no file can hold a ticket of its own making
_TICKET = struct.Struct("16sqq")  # the seal, the offset and the length, and then the path


def parse(message: Any, file: ModelFile) -> Any:
    with file.mapped() as content:
        whole, path = range(len(content)), os.fsencode(file.path)
        message.ParseFromString(_without_weights(message.DESCRIPTOR, content, whole, path, 0, itertools.count()))
    return message


def weight_bytes(field: bytes) -> np.ndarray:
    """The bytes of a tensor, from what its message holds."""
    if not is_ticket(field):
        return np.frombuffer(field, np.uint8)
    _, offset, length = _TICKET.unpack_from(field)
    with open(field[_TICKET.size :], "rb") as file:
        return read_weight(file, offset, length)


def is_ticket(field: bytes) -> bool:
    return field.startswith(_SEAL)


def _without_weights(kind: Any, content: mmap, place: range, path: bytes, depth: int, walked: Iterator[int]) -> bytes:
    """The message at `place`, encoded again with tickets for its large weights."""
    if depth > DEEPEST:
        raise DecodeError("messages nest too deeply")
    parts, resume = [], place.start
    for start, key, payload in _fields(content, place):
        if next(walked) > MOST_WALKED:
            break
        field = kind.fields_by_number.get(key >> 3) if key & 7 == SIZED and len(payload) >= SMALLEST_LEFT_OUT else None
        if field is not None and field.name in WEIGHT_FIELDS:
            shorter = _TICKET.pack(_SEAL, payload.start, len(payload)) + path
        elif field is not None and field.message_type is not None:
            shorter = _without_weights(field.message_type, content, payload, path, depth + 1, walked)
        else:
            continue
        parts += [content[resume:start], _encoded(key), _encoded(len(shorter)), shorter]
        resume = payload.stop
    return b"".join([*parts, content[resume : place.stop]])


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _fields(content: mmap, place: range) -> Iterator[tuple[int, int, range]]:
    """Each field's start, its key, and the place of its payload."""
    start = place.start
    while start < place.stop:
        key, at = _varint(content, start)
        wire_type = key & 7
        if not key >> 3:
            raise DecodeError("no field has the number 0")
        if wire_type == SIZED:
            length, at = _varint(content, at)
        elif wire_type == VARINT:
            length = _varint(content, at)[1] - at
        elif wire_type in FIXED_WIDTHS:
            length = FIXED_WIDTHS[wire_type]
        else:
            raise DecodeError(f"no model format uses the wire type {wire_type}")
        if at + length > place.stop:
            raise DecodeError("a field runs past the end of its message")
        yield start, key, range(at, at + length)
        start = at + length


def _varint(content: mmap, start: int) -> tuple[int, int]:
    """The number, and where the next thing starts."""
    number = 0
    for index, byte in enumerate(content[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError("a number does not end")
