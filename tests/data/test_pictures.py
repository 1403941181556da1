"""Images from a folder for each class."""

import sys

import numpy as np
import pytest
from PIL import Image

import secant as sc

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 10


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_classes_are_numbered_by_name_and_other_files_are_left_out(tmp_path):
    for name in ("dog/a.PNG", "cat/more/b.png", "cat/.hidden.png", ".cache/c.png"):
        put(tmp_path / name, Image.fromarray(PIXELS))
    (tmp_path / "cat/notes.txt").write_text("no image")
    data = sc.data.images(tmp_path)
    ((images, labels),) = data.batches(8)
    assert data.classes == data.split(0.5)[0].classes == ("cat", "dog") and labels.tolist() == [0, 1]
    np.testing.assert_array_equal(images[0], PIXELS.transpose(2, 0, 1) / np.float32(255), strict=True)


def test_every_kind_of_image_gets_one_shape_and_range(tmp_path):
    put(tmp_path / "a/gray.png", Image.new("L", (9, 7), 51))
    put(tmp_path / "a/deep.png", Image.fromarray(np.full((3, 3), 51 * 257, np.uint16)))
    put(tmp_path / "a/alpha.png", Image.new("RGBA", (2, 2), (51, 51, 51, 255)))
    put(tmp_path / "a/palette.gif", Image.new("RGB", (2, 2), (51, 51, 51)))
    for channels in (1, 3):
        ((images, _),) = sc.data.images(tmp_path, (4, 6), channels=channels, channels_last=True).batches(4)
        np.testing.assert_array_equal(images, np.full((4, 4, 6, channels), 0.2, np.float32), strict=True)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    put(tmp_path / "a/photo.png", Image.fromarray(PIXELS), exif=exif)
    image, _ = sc.data.images(tmp_path, channels_last=True)[0]
    np.testing.assert_array_equal(np.rint(image * 255), np.rot90(PIXELS, -1))


def test_mistakes_name_the_file_and_the_way_out(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        sc.data.images(tmp_path / "nowhere")
    (tmp_path / "a").mkdir()
    with pytest.raises(sc.ArgumentError, match="for each class"):
        sc.data.images(tmp_path)
    (tmp_path / "a/broken.jpg").write_text("<html>")
    with pytest.raises(sc.ArgumentError, match=r"broken\.jpg"):
        sc.data.images(tmp_path)[0]
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(sc.MissingPackageError, match=r"secant\[images\]"):
        sc.data.images(tmp_path)
