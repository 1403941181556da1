"""A .tflite file without its weights, and what the writer must know to put them back.

The converter stores equal tensors once. Within a signature each of them is a weight of its own, which gets a new buffer
if it changes. Other signatures use the same weights, so their tensors follow.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from secant.interop.formats.tflite.bundle import Bundle
from secant.interop.formats.tflite.constants import Constants, Place
from secant.interop.formats.tflite.records import ModelRecord, Span, TensorRecord
from secant.interop.formats.tflite.tensors import Encoding


class Shared(NamedTuple):
    """A constant whose buffer other tensors need as it is."""

    span: Span
    references: list[int]  # where the buffer's number lies in the file, for the constant and those that follow it


class Skeleton(NamedTuple):
    pieces: list[bytes | Place]  # the file in order, with a constant in place of each buffer that only it uses
    shared: dict[Place, Shared]
    encodings: dict[Place, Encoding]
    version: int
    root_targets: dict[int, int]
    buffer_tables: list[int]
    absolute_offsets: list[int]
    bundle: Bundle | None


def skeleton_of(model: ModelRecord, constants: Constants, bundle: Bundle | None) -> Skeleton:
    users: dict[Span, dict[Place, TensorRecord]] = defaultdict(dict)
    for index, subgraph in enumerate(model.subgraphs):
        for number, tensor in enumerate(subgraph.tensors):
            users[model.span(tensor.buffer)][Place(index, number)] = tensor
    opened = {place.subgraph for place in constants.arrays}
    own, shared = {}, {}
    for span, tensors in users.items():
        loaded = [place for place in tensors if place in constants.arrays]
        others = [tensor for place, tensor in tensors.items() if place.subgraph not in opened]
        followers = defaultdict(list)
        for other in others:
            followers[_identity(other, by_name=len(loaded) > 1)].append(other.buffer_position)
        for place in loaded if span.size else ():
            tensor = tensors[place]
            references = [tensor.buffer_position, *followers.pop(_identity(tensor, by_name=len(loaded) > 1), ())]
            if tensor.type.dtype is str:
                continue
            if len(references) == len(tensors):
                own[span.start] = place
            else:
                shared[place] = Shared(span, references)
    pieces = list(_pieces(model.content.data, own, constants))
    tables = model.root_targets, model.buffer_tables, model.absolute_offsets
    return Skeleton(pieces, shared, constants.encodings, model.version, *tables, bundle)


def _identity(tensor: TensorRecord, by_name: bool) -> tuple[object, ...]:
    """The converter makes names unique by adding a number."""
    return tensor.type.name, tensor.shape, by_name and tensor.name.rstrip("0123456789")


def _pieces(data: bytes, own: dict[int, Place], constants: Constants) -> Iterator[bytes | Place]:
    end = 0
    for start, place in sorted(own.items()):
        if start < end:
            raise ValueError("two of its buffers overlap")
        yield from (data[end:start], place)
        end = start + constants.encodings[place].size(constants.arrays[place])
    yield data[end:]
