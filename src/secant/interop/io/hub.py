"""The files that an hf:// URI stands for, all from one commit, by way of huggingface_hub and its cache."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

import huggingface_hub as hf
from huggingface_hub import errors

from secant.base.errors import ArgumentError, MissingFileError, SecantError, UnsupportedError

Chooser = Callable[[Sequence[str]], str]  # from the names of a repository's files to that of the model


class DownloadError(SecantError, OSError):
    """A file may exist, but did not arrive. It is no MissingFileError, which readers ignore for an optional file."""


class Repository:
    """A repository on the Hub. Fetching the model's file pins the commit, so all its files are of one version."""

    def __init__(self, address: str) -> None:
        try:
            uri = hf.parse_hf_uri(address)
        except errors.HfUriError as error:
            raise ArgumentError(
                f"{error} A model's address is hf://owner/repo/file.onnx, or …/repo@revision/…."
            ) from error
        if uri.is_bucket:
            raise UnsupportedError(f"{address} is in a bucket, which has no commits. Copy it with `hf buckets sync`.")
        self.id, self.path = uri.id, uri.path_in_repo
        self._address, self._peeked = address, set[str]()
        self._where: dict[str, Any] = {"repo_id": uri.id, "repo_type": uri.type, "revision": uri.revision}

    def fetch_model(self, choose: Chooser) -> tuple[str, Path]:
        """The name and the local path of the file at the URI's path, or of the one that is chosen in that folder."""
        name, path = self._pin(choose)
        if name != self.path and (chosen := choose(self.names())) != name:  # the guess came from another commit
            return chosen, self._download(chosen) or self._refuse(chosen)
        return name, path

    def fetch(self, name: str) -> None:
        """Put a file into the cache, if the commit has it."""
        listed = self._cached_listing()
        if (listed is not None and name not in listed) or self._cached(name) is hf._CACHED_NO_EXIST:
            return
        try:
            self._download(name)
        except MissingFileError as error:
            if hf.is_offline_mode():  # the cache is then all that there is, like a local folder
                raise
            raise DownloadError(str(error)) from error.__cause__

    def peek(self, name: str) -> bytes:
        """A small file that helps to choose the model, from the cache if it is there."""
        self._peeked.add(name)
        cached = self._cached(name)
        return (Path(cached) if isinstance(cached, str) else self._download(name) or self._refuse(name)).read_bytes()

    def names(self) -> list[str]:
        """The names of the commit's files."""
        return self._cached_listing() or self._listing()

    def _pin(self, choose: Chooser) -> tuple[str, Path]:
        for name in self._guesses(choose):
            before = self._cached(name)
            if path := self._download(name):
                # The cache keeps a file at snapshots/<commit>/<name>.
                self._where["revision"] = path.parents[len(PurePosixPath(name).parts) - 1].name
                if str(path) != before or (name in self._peeked and self._cached_listing() is None):
                    self._keep_listing(name)
                return name, path
        self._refuse(name)

    def _guesses(self, choose: Chooser) -> Iterator[str]:
        """Names that the model may have, starting with those that cost no request."""
        if PurePosixPath(self.path).suffix:
            yield self.path
        with suppress(SecantError):
            yield choose(self._cached_names())
        for _ in range(2):  # a push may rename the file just after the first listing
            yield choose(self._listing())

    def _download(self, name: str) -> Path | None:
        """None if the revision has no such file."""
        try:
            path = Path(hf.hf_hub_download(filename=name, **self._where))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's errors share no base class with those of its HTTP client
            raise MissingFileError(f"{name} could not be fetched for {self._address}: {error}") from error
        return path if path.is_file() else None  # the cache answers for folders too

    def _refuse(self, name: str) -> NoReturn:
        raise MissingFileError(f"{name} could not be fetched for {self._address}: it is listed, but not served.")

    def _listing(self) -> list[str]:
        try:
            return hf.list_repo_files(**self._where)
        except Exception as error:
            if names := self._cached_names():
                return names
            raise MissingFileError(f"the list of files could not be fetched for {self._address}: {error}") from error

    def _keep_listing(self, cached_name: str) -> None:
        """A snapshot, even of one file, caches the commit's listing. Offline, a folder then means the same model as
        online, and not whichever was downloaded."""
        with suppress(Exception):  # the model itself has arrived
            hf.snapshot_download(allow_patterns=glob.escape(cached_name), **self._where)

    def _cached(self, name: str) -> Any:
        return hf.try_to_load_from_cache(filename=name, **self._where)

    def _cached_listing(self) -> list[str] | None:
        with suppress(errors.CachedRepoTreeNotFoundError):
            return [file.path for file in hf.get_cached_repo_tree(**self._where)]
        return None

    def _cached_names(self) -> list[str]:
        """The listing, or else the files themselves, as in a cache that hf_hub_download has filled."""
        if listed := self._cached_listing():
            return listed
        with suppress(errors.LocalEntryNotFoundError):
            folder = Path(hf.snapshot_download(local_files_only=True, **self._where))
            return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        return []
