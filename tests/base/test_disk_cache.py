"""The folders of the disk cache: their size, and who can write to them."""

import os

import pytest

from secant.base import disk_cache
from tests.systems import needs_unix_files

KEY = disk_cache.digest(b"")


def test_the_cache_is_bounded_and_keeps_what_is_in_use(tmp_path, settings, monkeypatch):
    settings(cache_dir=tmp_path)
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 1 << 20)
    keys = [disk_cache.digest(bytes(number)) for number in range(300)]
    (tmp_path / "section").mkdir()
    (tmp_path / "section/notes.txt").write_text("not ours")
    for key in keys:
        disk_cache.write("section", key, bytes(20_000))
        assert disk_cache.read("section", keys[0])
        assert sum(file.stat().st_size for file in (tmp_path / "section").iterdir()) <= 1 << 20
    assert (tmp_path / "section/notes.txt").exists()


@needs_unix_files
def test_only_the_owner_can_write_what_it_creates(tmp_path, settings, request):
    before = os.umask(0)
    request.addfinalizer(lambda: os.umask(before))
    settings(cache_dir=tmp_path / "cache")
    disk_cache.write("section", KEY, b"code")
    assert disk_cache.read("section", KEY) == b"code"
    assert [path.stat().st_mode & 0o022 for path in tmp_path.rglob("*")] == [0, 0, 0]


@needs_unix_files
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777], ids=oct)
@pytest.mark.parametrize("folder", [".", "section"])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(tmp_path, settings, folder, mode):
    settings(cache_dir=tmp_path)
    disk_cache.write("section", KEY, b"code")
    (tmp_path / folder).chmod(mode)
    with pytest.warns(UserWarning, match="chmod -R go-w"):
        assert disk_cache.read("section", KEY) is None
        disk_cache.write("section", disk_cache.digest(b"other"), b"code")
    assert len(list((tmp_path / "section").iterdir())) == 1


@needs_unix_files
def test_another_users_folder_is_not_read(tmp_path, settings, monkeypatch):
    settings(cache_dir=tmp_path)
    disk_cache.write("section", KEY, b"code")
    if os.geteuid() == 0:  # root's folders are trusted
        os.chown(tmp_path, 1234, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    with pytest.warns(UserWarning, match="another user"):
        assert disk_cache.read("section", KEY) is None


@needs_unix_files
def test_an_entry_that_others_can_write_is_not_read(tmp_path, settings):
    settings(cache_dir=tmp_path)
    disk_cache.write("section", KEY, b"code")
    (tmp_path / "section" / KEY).chmod(0o666)
    assert disk_cache.read("section", KEY) is None
