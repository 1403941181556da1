"""Parsing an ONNX file without the bytes of its initializers.

Protobuf would copy each weight three times: with the file, into its message, and out of that. So the three messages
round a weight are walked here, field by field, and protobuf gets all but the weight, which is then read once.
See https://protobuf.dev/programming-guides/encoding/ for the wire format.
"""

from collections.abc import Iterator
from mmap import mmap

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

VARINT, SIZED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}  # wire type -> bytes


def parse(content: mmap) -> tuple[ModelProto, list[range | None]]:
    """The model, and for each initializer of its main graph, where in the file its raw data lies."""
    model = ModelProto()
    places: list[range | None] = []
    for graph in _merge_except(model, content, range(len(content)), ModelProto.GRAPH_FIELD_NUMBER):
        for tensor in _merge_except(model.graph, content, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            raw = _merge_except(model.graph.initializer.add(), content, tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
            places.append(raw[-1] if raw else None)
    return model, places


def _merge_except(message: Message, content: mmap, place: range, number: int) -> list[range]:
    """Parse the bytes at `place` into the message, except the fields of one number, whose places are returned."""
    left_out, resume = [], place.start
    for start, key, payload in _fields(content, place):
        if key == number << 3 | SIZED:
            message.MergeFromString(content[resume:start])
            left_out.append(payload)
            resume = payload.stop
    message.MergeFromString(content[resume : place.stop])
    return left_out


def _fields(content: mmap, place: range) -> Iterator[tuple[int, int, range]]:
    """Each field's start, its key, and the place of its payload."""
    start = place.start
    while start < place.stop:
        key, at = _varint(content, start)
        wire_type = key & 7
        if wire_type == SIZED:
            length, at = _varint(content, at)
        elif wire_type == VARINT:
            length = _varint(content, at)[1] - at
        elif wire_type in FIXED_WIDTHS:
            length = FIXED_WIDTHS[wire_type]
        else:
            raise DecodeError(f"ONNX does not use the wire type {wire_type}")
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
