import os
import shutil

import pytest

import secant as sc
from secant.base import atomic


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
    save(path, "new")
    assert weights_of(path) == "new"
    assert len(os.listdir(tmp_path)) == 2
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("failure", "seen"), [(KeyboardInterrupt(),) * 2, (OSError(28, "full"), sc.WriteError())])
def test_a_failure_leaves_only_the_old_files(tmp_path, failure, seen):
    path = tmp_path / "model.onnx"
    save(path, "old")
    with pytest.raises(type(seen)):
        save(path, "new", failure)
    assert weights_of(path) == "old"
    assert len(os.listdir(tmp_path)) == 2


def test_a_copy_of_the_old_file_keeps_its_companion(tmp_path):
    path = tmp_path / "model.onnx"
    save(path, "old")
    shutil.copy(path, tmp_path / "backup")
    save(path, "new")
    assert weights_of(tmp_path / "backup") == "old"


def test_files_that_others_wrote_are_never_removed(tmp_path):
    (tmp_path / "model.data").write_text("theirs")
    atomic.remove_companions(tmp_path / "model.onnx", ["model.data"])
    assert (tmp_path / "model.data").exists()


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
