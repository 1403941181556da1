"""MediaPipe's .task files: zips of models, of other such zips, and of settings.

MediaPipe runs a model where it lies in the zip, so members are not compressed, and their data is aligned.
"""

import io
import re
import struct
import zipfile
from typing import NamedTuple

from secant.base.errors import ArgumentError, ModelError
from secant.interop.formats.tflite.names import BUNDLE_START
from secant.interop.formats.tflite.schema import IDENTIFIER

MOST_NESTING = 4
MOST_EXPANSION = 16  # of a bundle that was compressed after all
ALIGNMENT = 16
HEADER_SIZE = 30  # of a member, without its name and its extra field
PADDING_FIELD = 0xD935  # the extra field that Android's zipalign pads with


class Bundle(NamedTuple):
    """The members in their order. None stands for the model that was opened, whose weights are not kept twice."""

    members: dict[str, "bytes | Bundle | None"]

    def packed(self, model: bytes) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, member in self.members.items():
                data = model if member is None else member.packed(model) if isinstance(member, Bundle) else member
                entry = zipfile.ZipInfo(name)
                is_large = len(data) * 1.05 > zipfile.ZIP64_LIMIT  # then zipfile adds a field of 20 bytes
                size = -(file.tell() + HEADER_SIZE + len(name.encode()) + 4 + 20 * is_large) % ALIGNMENT
                entry.extra = struct.pack("<HH", PADDING_FIELD, size) + bytes(size)
                archive.writestr(entry, data)
        return file.getvalue()


def is_bundle(data: bytes) -> bool:
    return re.match(BUNDLE_START, data[:16]) is not None


def opened(data: bytes, wanted: str | None, label: str) -> tuple[str, bytes, Bundle]:
    """A model's path in the bundle, its bytes, and the rest. `wanted` is that path, or the end of it."""
    bundle = _Unpacker(len(data), label).bundle(data, 0)
    models = _models(bundle)
    found = [path for path in models if wanted is None or f"/{path}".endswith(f"/{wanted}")]
    found = [wanted] if wanted in models else found
    if not models:
        raise ModelError(f"{label} is a bundle with no TensorFlow Lite model in it.")
    if len(found) != 1:
        fault = "holds several models" if found else f"has no model {wanted!r}"
        choices = " or ".join(f"member={path!r}" for path in models)
        raise ArgumentError(f"load: {label} {fault}. Pass {choices}, or add a slash and that name to the path.")
    holder, name = models[found[0]]
    model, holder.members[name] = holder.members[name], None
    assert isinstance(model, bytes)
    return found[0], model, bundle


def _models(bundle: Bundle) -> dict[str, tuple[Bundle, str]]:
    """Each model's path, with the bundle that holds it and its name there. Some have no ending."""
    found: dict[str, tuple[Bundle, str]] = {}
    for name, member in bundle.members.items():
        if isinstance(member, Bundle):
            found |= {f"{name}/{path}": place for path, place in _models(member).items()}
        elif member is not None and (member[4:8] == IDENTIFIER or name.endswith(".tflite")):
            found[name] = bundle, name
    return found


class _Unpacker:
    def __init__(self, size: int, label: str) -> None:
        self._left, self._label = MOST_EXPANSION * size + 2**24, label

    def bundle(self, data: bytes, depth: int) -> Bundle:
        members: dict[str, bytes | Bundle | None] = {}
        for name, content in self._members(data).items():
            is_nested = name.endswith(".task") and is_bundle(content) and depth < MOST_NESTING
            members[name] = self.bundle(content, depth + 1) if is_nested else content
        return Bundle(members)

    def _members(self, data: bytes) -> dict[str, bytes]:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                self._left -= sum(member.file_size for member in archive.infolist())
                if self._left < 0:
                    raise ValueError(f"it would grow more than {MOST_EXPANSION} times")
                return {x.filename: archive.open(x).read(x.file_size) for x in archive.infolist()}
        except Exception as error:  # zipfile passes on the errors of each decompressor, and many built-in ones
            raise ModelError(f"{self._label} is a bundle that is cut off or damaged: {error}.") from error
