import contextlib
import os
import shutil
import threading

import pytest

import secant as sc
from secant.base import atomic, system
from tests.systems import needs_links, needs_unix_files


def save(path, weights, failure=None):
    old = [path.read_text()] if path.exists() else []
    with atomic.replacing(path) as draft:
        companion = draft.companion(".data")
        companion.write_text(weights)
        draft.path.write_text(companion.name)
        if failure:
            raise failure
    atomic.remove_companions(path, old)


def weights_of(path):
    return path.with_name(path.read_text()).read_text()


def test_a_new_file_replaces_the_old_one_and_its_companion(tmp_path):
    path = tmp_path / "mödel one.onnx"
    save(path, "old")
    path.chmod(0o600)
    mode = path.stat().st_mode
    save(path, "new")
    assert weights_of(path) == "new"
    assert len(os.listdir(tmp_path)) == 2
    assert path.stat().st_mode == mode


@pytest.mark.parametrize(("failure", "seen"), [(KeyboardInterrupt(),) * 2, (OSError(28, "full"), sc.WriteError())])
def test_a_failure_leaves_only_the_old_files(tmp_path, failure, seen):
    path = tmp_path / "model.onnx"
    save(path, "old")
    with pytest.raises(type(seen)):
        save(path, "new", failure)
    assert weights_of(path) == "old"
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("backup", ["backup", "model-202401311200.onnx"])
def test_a_copy_of_the_old_file_keeps_its_companion(tmp_path, backup):
    path = tmp_path / "model.onnx"
    save(path, "old")
    shutil.copy(path, tmp_path / backup)
    save(path, "new")
    assert weights_of(tmp_path / backup) == "old"


def test_files_that_others_wrote_are_never_removed(tmp_path):
    (tmp_path / "model.data").write_text("theirs")
    atomic.remove_companions(tmp_path / "model.onnx", ["model.data"])
    assert (tmp_path / "model.data").exists()


@needs_links
def test_a_link_is_replaced_and_not_followed(tmp_path):
    (tmp_path / "blob").write_text("shared")
    (tmp_path / "link").symlink_to(tmp_path / "blob")
    atomic.write_file(tmp_path / "link", "mine")
    assert [(tmp_path / name).read_text() for name in ("blob", "link")] == ["shared", "mine"]


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(sc.MissingFileError, match="no folder"):
        atomic.write_file(tmp_path / "absent" / "file", b"")
    with pytest.raises(sc.WriteError, match="is a folder"):
        atomic.write_file(tmp_path, b"")


@needs_unix_files
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(sc.WriteError, match="pipe"):
        atomic.write_file(path, "text")
    assert path.is_fifo()


def test_a_name_that_is_too_long_is_named(tmp_path):
    with pytest.raises(sc.WriteError, match=r"cannot save .*x{300}"):
        atomic.write_file(tmp_path / ("x" * 300), "text")
    assert not os.listdir(tmp_path)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    atomic.write_file("~/file", "text")
    assert (tmp_path / "file").read_text() == "text"


@needs_unix_files
def test_a_private_file_is_private_while_it_is_written_and_afterwards(tmp_path):
    (path := tmp_path / "file").touch(0o400)
    with atomic.replacing(path) as draft:
        draft.companion(".data").write_text("weights")
        draft.path.write_text("text")
        assert not any(entry.stat().st_mode & 0o077 for entry in tmp_path.iterdir())
    assert [entry.stat().st_mode & 0o777 for entry in tmp_path.iterdir()] == [0o400, 0o400]


def test_a_locked_folder_makes_the_next_writer_wait_and_gains_no_file(tmp_path):
    order = []

    def second():
        with atomic.folder_lock(tmp_path):
            order.append("second")

    with atomic.folder_lock(tmp_path):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.2)
        order.append("first")
    thread.join()
    assert order == ["first", "second"] and not os.listdir(tmp_path)


def test_a_file_that_is_being_read_stays_whole_for_its_reader(tmp_path):
    """Windows refuses to replace it."""
    atomic.write_file(path := tmp_path / "file", "old")
    with path.open() as reader:
        with pytest.raises(sc.WriteError) if system.IS_WINDOWS else contextlib.nullcontext():
            atomic.write_file(path, "new")
        assert reader.read() == "old"
    assert os.listdir(tmp_path) == ["file"] and path.read_text() == ("old" if system.IS_WINDOWS else "new")
