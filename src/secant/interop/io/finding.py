"""Finding the model that a path stands for: a file, or the one model in a folder, a zip or a repository on the Hub."""

import functools
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePath, PurePosixPath

from secant.base.errors import ArgumentError, MissingFileError, ModelError, SecantError
from secant.interop.io.detection import ZIP_START, Catalog, Detector, Sample
from secant.interop.io.files import BYTES_LABEL, ModelFile

DEEPEST = 4  # levels of folders that are searched


@contextmanager
def opened(path: str | os.PathLike[str] | bytes, catalog: Catalog) -> Iterator[ModelFile]:
    """The model's main file. What is unpacked from a zip lasts only as long as the context."""
    with ExitStack() as stack:
        if isinstance(path, bytes | bytearray | memoryview):
            file = ModelFile(_temporary_folder(stack) / "bytes", BYTES_LABEL)
            file.path.write_bytes(path)
        elif isinstance(path, str | os.PathLike):
            file = _downloaded(label, catalog) if (label := os.fsdecode(path)).startswith("hf://") else _local(label)
        else:
            advice = " Pass its bytes, from .read()." * hasattr(path, "read")
            raise ArgumentError(f"load: path must be a str, a Path or bytes, not {type(path).__name__}.{advice}")
        if file.path.is_dir():
            file = _in_folder(file.path, file.label, catalog)
        yield _in_zip(file, _temporary_folder(stack), catalog) if _is_zip(file.path) else file


def _temporary_folder(stack: ExitStack) -> Path:
    import tempfile  # with zipfile, it would add milliseconds to `import secant`

    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="secant-")))


def _local(label: str) -> ModelFile:
    path = Path(os.path.expanduser(label))
    if not label or not os.path.exists(path):
        advice = " Download it first, or use hf://owner/repo/file." if "://" in label else ""
        if re.fullmatch(r"\w[\w-]*/\w[\w.-]*", label) and not os.path.exists(path.parent):
            advice = f" If that is a repository on the Hugging Face Hub, write hf://{label}."
        raise MissingFileError(f"there is no file {label!r}.{advice}")
    return ModelFile(path, label)


def _has_ending(path: PurePath, detector: Detector) -> bool:
    name = path.name.lower()
    return name.endswith(detector.endings) and not any(fnmatchcase(name, other) for other in detector.not_models)


def _heads_folder(path: PurePath, others: Iterable[PurePath], detector: Detector) -> bool:
    """Whether this is the main file of a model that is a folder, and the model's other files are beside it."""
    if not detector.folder or path.name != detector.folder[0]:
        return False
    beside = [other.name for other in others if other.parent == path.parent]
    if any(name.lower().endswith(detector.gives_way_to) for name in beside):
        return False
    return all(any(fnmatchcase(name, pattern) for name in beside) for pattern in detector.folder[1:])


def _is_supported(detector: Detector, content: Callable[[], bytes]) -> bool:
    try:
        return detector.is_supported is None or detector.is_supported(content())
    except OSError:
        return False


def _in_folder(folder: Path, label: str, catalog: Catalog) -> ModelFile:
    """The one model in a folder, or else in the folders inside it."""
    seen: list[str] = []
    for depth in range(1, DEEPEST + 1):
        paths = sorted(filter(os.path.isfile, folder.glob("/".join(["[!.]*"] * depth))))
        names = {path: path.relative_to(folder).as_posix() for path in paths}
        if name := _only([names[path] for path in paths if _is_model(path, paths, catalog)], label, catalog):
            return ModelFile(folder / name, os.path.join(label, name))
        seen += names.values()
    name = _near_miss(seen, label, catalog)
    return ModelFile(folder / name, os.path.join(label, name))


def _is_model(path: Path, others: Sequence[Path], catalog: Catalog) -> bool:
    if any(_heads_folder(path, others, each) and _is_supported(each, path.read_bytes) for each in catalog.detectors):
        return True
    markers = {detector.marker for detector in catalog.detectors if _has_ending(path, detector)}
    if not markers or b"" in markers:
        return bool(markers)
    with suppress(SecantError), ModelFile(path, path.name).mapped() as content:
        return any(content.find(marker) >= 0 for marker in markers)
    return False


def _only(names: Sequence[str], label: str, catalog: Catalog) -> str | None:
    copies = tuple(ending for detector in catalog.detectors if detector.is_last_resort for ending in detector.endings)
    names = [name for name in names if not name.lower().endswith(copies)] or names
    if len(names) > 1:
        raise ArgumentError(f"{label} holds several models: {', '.join(names)}. Pass the path of one.")
    return names[0] if names else None


def _near_miss(names: Sequence[str], label: str, catalog: Catalog) -> str:
    """The file whose own error best tells why there is no model: one that lacks its marker, or that is refused."""
    paths, checked = list(map(PurePosixPath, names)), [each for each in catalog.detectors if each.is_supported]
    if unsupported := [str(path) for path in paths if any(_heads_folder(path, paths, each) for each in checked)]:
        return unsupported[0]
    unmarked = [(each.usual_name,) if each.usual_name else each.endings for each in catalog.detectors if each.marker]
    for endings in (*unmarked, *(refusal.endings for refusal in catalog.refusals)):
        if found := [name for name in names if name.lower().endswith(endings)]:
            return found[0]
    if alone := [str(path) for path in paths if any(path.name == each.folder[0] for each in checked)]:
        return alone[0]
    suffixes = ", ".join(ending for ending in catalog.endings if ending.startswith("."))
    raise MissingFileError(f"{label} holds no model. secant looks for one in the files that end with {suffixes}.")


def _is_zip(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == ZIP_START


def _in_zip(file: ModelFile, folder: Path, catalog: Catalog) -> ModelFile:
    """The zip itself if a format recognises it, and otherwise the model in it."""
    import zipfile

    try:
        with zipfile.ZipFile(file.path) as archive:
            if catalog.by_content(Sample(file.path.name.lower(), b"", {}, archive.namelist()), file.label):
                return file
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(folder).free // 2:
                raise ModelError(f"{file.label} would unpack to {size:,} bytes, more than half of the free disk.")
            archive.extractall(folder)  # which keeps every member inside the folder, and makes no links
    except SecantError:
        raise
    except Exception as error:  # zipfile passes on the errors of each decompressor, and many built-in ones
        raise ModelError(
            f"{file.label} is a zip that cannot be unpacked, so it is cut off or damaged: {error}."
        ) from error
    return _in_folder(folder, file.label, catalog)


def _downloaded(address: str, catalog: Catalog) -> ModelFile:
    from secant.interop.io.hub import Repository

    repository = Repository(address)
    try:
        name, path = repository.fetch_model(
            lambda names: _in_listing(names, repository.path, address, catalog, repository.peek)
        )
    except MissingFileError as error:
        if not repository.path and (suffix := PurePosixPath(repository.id).suffix) in catalog.endings:
            raise ArgumentError(f"{error} If that is a file, write hf://owner/repo/file{suffix}.") from error
        raise
    folder = PurePosixPath(name).parent
    for detector in catalog.detectors:
        if detector.assets and path.name in detector.folder[:1]:
            for asset in repository.names():
                if PurePosixPath(asset).is_relative_to(folder / detector.assets):
                    repository.fetch(asset)
    return ModelFile(path, address, functools.cache(lambda other: repository.fetch(posixpath.normpath(folder / other))))


def _in_listing(names: Sequence[str], folder: str, label: str, catalog: Catalog, peek: Callable[[str], bytes]) -> str:
    """The one model in a folder of a repository, as far as names and a peek at a small main file tell."""
    if folder in names:
        return folder
    paths = [path for path in map(PurePosixPath, sorted(names)) if path.is_relative_to(folder)]
    if folder and not paths:
        raise MissingFileError(f"{folder} could not be fetched for {label}: there is no such file or folder.")

    def is_certain(path: PurePath, detector: Detector) -> bool:
        is_named = path.name == detector.usual_name or (_has_ending(path, detector) and not detector.marker)
        return is_named or (_heads_folder(path, paths, detector) and _is_supported(detector, lambda: peek(str(path))))

    certain = [path for path in paths if any(is_certain(path, detector) for detector in catalog.detectors)]
    depth = min((len(path.parts) for path in certain), default=0)
    nearest = [str(path) for path in certain if len(path.parts) == depth]
    unnamed = [detector for detector in catalog.detectors if not detector.usual_name]
    likely = [str(path) for path in paths if any(_has_ending(path, detector) for detector in unnamed)]
    return _only(nearest or likely, label, catalog) or _near_miss(list(map(str, paths)), label, catalog)
