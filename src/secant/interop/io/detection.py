"""Telling a file's format: by its content first, and by its name second. Each format describes its own files."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from secant.base.errors import ModelError, SecantError, UnsupportedError
from secant.base.json_files import parsed_object
from secant.interop.io.files import ModelFile

ZIP_START = b"PK\3\4"
JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*(\"|\}|\Z)")


class Sample(NamedTuple):
    """What a file is recognised by. Only one of `start`, `document` and `members` is filled."""

    name: str  # in lower case
    start: bytes  # the first bytes of a file that is neither JSON nor a zip
    document: dict[str, Any]  # the content of a JSON file
    members: Sequence[str]  # the names in a zip

    def begins(self, pattern: bytes) -> bool:
        return re.match(pattern, self.start, re.DOTALL) is not None


class Refusal(NamedTuple):
    """A kind of file that secant knows, but does not open."""

    sniff: Callable[[Sample], bool]
    message: str  # what follows the file's name: what it is, and what to do instead
    endings: tuple[str, ...] = ()  # in a folder without a model, such a file is what the user took for one
    error: type[SecantError] = UnsupportedError


class Detector(NamedTuple):
    """How to recognise a format's files. A zip that no format recognises is unpacked, and searched like a folder."""

    sniff: Callable[[Sample], bool]
    endings: tuple[str, ...]  # of the names by which a model is found in a folder, in lower case
    marker: bytes = b""  # what such a file must contain, if other files have the ending too
    usual_name: str = ""  # stands in for the marker where only names are known, as on the Hub
    not_models: tuple[str, ...] = ()  # globs of files with one of the endings that only accompany a model
    folder: tuple[str, ...] = ()  # of a model that is a folder: its main file's name, then globs that others must match
    assets: str = ""  # a subfolder of that, which must be downloaded although no file names its contents
    is_supported: Callable[[bytes], bool] | None = None  # of that main file. If not, other models there are preferred
    gives_way_to: tuple[str, ...] = ()  # the endings of files beside it that are preferred in any case
    is_last_resort: bool = False  # such a file is often a copy of the model beside it, which is then preferred
    refusals: tuple[Refusal, ...] = ()  # related files that are not models


class Catalog(NamedTuple):
    """All the kinds of file that secant knows."""

    detectors: Sequence[Detector]
    refusals: Sequence[Refusal]

    @property
    def endings(self) -> list[str]:
        return list(dict.fromkeys(ending for detector in self.detectors for ending in detector.endings))

    def by_content(self, sample: Sample, label: str) -> Detector | None:
        """Refusals come first, since protocol buffers have no magic number and their sniffers can only guess."""
        for refusal in self.refusals:
            if refusal.sniff(sample):
                raise refusal.error(f"{label} {refusal.message}.")
        return next((detector for detector in self.detectors if detector.sniff(sample)), None)

    def identify(self, file: ModelFile) -> Detector | None:
        """Where the content says nothing the name decides, so that the format's reader can say what is wrong."""
        with file.mapped() as content:
            name, start = file.path.name.lower(), content[:512]
            is_json = JSON_START.match(start) and b"\x12" not in start  # a protocol buffer may begin with a brace too
            document = parsed_object(content[:], file.label) if is_json else {}
        is_zip = start.startswith(ZIP_START)
        sample = Sample(name, b"" if is_json or is_zip else start, document, _members(file) if is_zip else ())
        if detector := self.by_content(sample, file.label):
            return detector
        if is_json:
            raise ModelError(f"{file.label} is JSON, but not a model. It begins {document!s:.80}")
        binary = (detector for detector in self.detectors if ".json" not in detector.endings)
        return next((detector for detector in binary if name.endswith(detector.endings)), None)


def _members(file: ModelFile) -> list[str]:
    import zipfile

    # zipfile raises many kinds of error for a damaged zip. The reader that the file's name selects reports that.
    with suppress(Exception), zipfile.ZipFile(file.path) as archive:
        return archive.namelist()
    return []
