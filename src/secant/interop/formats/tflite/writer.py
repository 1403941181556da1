"""Saving a model back as the .tflite or .task file that it came from. Only the bytes of its weights change."""

import struct
from collections.abc import Mapping
from pathlib import Path

import flatbuffers
import numpy as np

from secant.base.atomic import replacing
from secant.base.errors import UnsupportedError
from secant.interop.formats.record import TemplateContents
from secant.interop.formats.tflite.constants import Place
from secant.interop.formats.tflite.records import BUFFERS_SLOT, ROOT_SLOTS
from secant.interop.formats.tflite.schema import IDENTIFIER
from secant.interop.formats.tflite.skeleton import Skeleton

ALIGNMENT = 64  # LiteRT needs 16 for a buffer, and some files have more


def write(contents: TemplateContents, path: Path) -> None:
    skeleton: Skeleton = contents.skeleton
    is_bundle = path.suffix.lower() == ".task"
    if is_bundle and not skeleton.bundle:
        raise UnsupportedError(
            f"{path.name!r} stands for a MediaPipe bundle, which only a model loaded from one can be saved as. "
            "End the path with .tflite."
        )
    parts = _model(skeleton, contents.arrays)
    with replacing(path) as draft, draft.path.open("wb") as file:
        file.writelines([skeleton.bundle.packed(b"".join(parts))] if is_bundle and skeleton.bundle else parts)


def _model(skeleton: Skeleton, arrays: Mapping[Place, np.ndarray]) -> list[bytearray]:
    def encoded(place: Place) -> np.ndarray:
        return skeleton.encodings[place].encoded(arrays[place])

    data = bytearray().join(piece if isinstance(piece, bytes) else encoded(piece).data for piece in skeleton.pieces)
    added: list[bytes] = []
    for place, ((start, _), references) in skeleton.shared.items():
        if (content := encoded(place).tobytes()) != data[start : start + len(content)]:
            for position in references:
                struct.pack_into("<I", data, position, len(skeleton.buffer_tables) + len(added))
            added.append(content)
    if not added:
        return [data]
    head = _new_root(skeleton, added)
    for position in skeleton.absolute_offsets:
        struct.pack_into("<Q", data, position, struct.unpack_from("<Q", data, position)[0] + len(head))
    return [head, data]


def _new_root(skeleton: Skeleton, added: list[bytes]) -> bytearray:
    """A root table with more buffers, to go in front of the old file.

    A flatbuffer's offsets are relative and point forward, so the old tables stay valid. A Builder counts back from its
    end, so to it they lie at negative offsets.
    """
    builder = flatbuffers.Builder()
    builder.Prep(ALIGNMENT, 0)
    buffers = [-start for start in skeleton.buffer_tables]
    for content in added:
        builder.Prep(16, len(content))
        vector = builder.CreateByteVector(content)
        builder.StartObject(1)
        builder.PrependUOffsetTRelativeSlot(0, vector, 0)
        buffers.append(builder.EndObject())
    builder.StartVector(4, len(buffers), 4)
    for buffer in reversed(buffers):
        builder.PrependUOffsetTRelative(buffer)
    fields = {slot: -target for slot, target in skeleton.root_targets.items()} | {BUFFERS_SLOT: builder.EndVector()}
    builder.StartObject(ROOT_SLOTS)
    builder.PrependUint32Slot(0, skeleton.version, 0)
    for slot, target in fields.items():
        builder.PrependUOffsetTRelativeSlot(slot, target, 0)
    builder.Finish(builder.EndObject(), IDENTIFIER)
    return builder.Output()
