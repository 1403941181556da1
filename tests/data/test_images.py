"""Images from a folder for each class."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import secant as sc

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 10


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def only(folder, channels=3):
    ((image, _),) = sc.data.images(folder, channels=channels, channels_last=True)
    return image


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


@pytest.mark.parametrize("name", ["photo.png", "photo.tif", "photo.webp"])
@pytest.mark.parametrize(
    ("orientation", "shown"), [(2, np.fliplr), (3, lambda x: np.rot90(x, 2)), (6, lambda x: np.rot90(x, -1))]
)
def test_a_photo_is_turned_upright(tmp_path, name, orientation, shown):
    exif = Image.Exif()
    exif[0x0112] = orientation
    put(tmp_path / "a" / name, Image.fromarray(PIXELS), exif=exif, lossless=True)
    np.testing.assert_array_equal(np.rint(only(tmp_path) * 255), shown(PIXELS))


@pytest.mark.parametrize("name", ["scan.png", "scan.tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_gray_is_turned_upright_too(tmp_path, name, dtype):
    exif, gray = Image.Exif(), PIXELS[..., 0]
    exif[0x0112] = 6
    put(tmp_path / "a" / name, Image.fromarray(gray.astype(dtype)), exif=exif)
    np.testing.assert_array_equal(np.rint(only(tmp_path, 1)[..., 0] * np.iinfo(dtype).max), np.rot90(gray, -1))


def ink(mode):
    """Black that is transparent, a fifth opaque, and opaque."""
    if mode != "P":
        return Image.fromarray(np.uint8([[[0, 0], [0, 51], [0, 255]]])).convert(mode)
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette(bytes(9))
    image.info["transparency"] = bytes([0, 51, 255])
    return image


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "x.png"), ("LA", "x.png"), ("P", "x.png"), ("RGBA", "x.tif"), ("RGBA", "x.webp")]
)
def test_what_is_transparent_is_white_unless_alpha_is_asked_for(tmp_path, mode, name):
    put(tmp_path / "a" / name, ink(mode), lossless=True)
    for channels in (1, 3):
        np.testing.assert_allclose(only(tmp_path, channels)[0].T, [[1, 0.8, 0]] * channels, rtol=1e-6)
    np.testing.assert_allclose(only(tmp_path, 4)[0, :, 3], [0, 0.2, 1], rtol=1e-6)


def png(bits, color_type, row, transparent):
    """Two pixels, in bit depths that Pillow does not write."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, bits, color_type, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(transparent)}H", *transparent),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )


@pytest.mark.parametrize(
    "content",
    [
        png(2, 0, b"\x40", [1]),
        png(4, 0, b"\x30", [3]),
        png(8, 0, b"\x07\0", [7]),
        png(16, 0, b"\x12\x34\0\0", [0x1234]),
        png(8, 2, b"\1\2\3\0\0\0", [1, 2, 3]),
        png(16, 2, b"\x12\x34" * 3 + bytes(6), [0x1234] * 3),
    ],
    ids=["gray 2", "gray 4", "gray 8", "gray 16", "color 8", "color 16"],
)
def test_one_color_may_be_the_transparent_one(tmp_path, content):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/x.png").write_bytes(content)
    assert only(tmp_path)[0].T.tolist() == [[1, 0]] * 3
    assert only(tmp_path, 4)[0, :, 3].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("x.png", "<u2", 65535), ("x.tif", "<u2", 65535), ("x.tif", ">u2", 65535), ("x.tif", "f4", 1)],
)
def test_deep_gray_keeps_its_precision(tmp_path, name, dtype, white):
    gray = np.array([[0, 1, 300, 65535]]) / 65535
    put(tmp_path / "a" / name, Image.fromarray(np.round(gray * white, 12).astype(dtype)))
    np.testing.assert_allclose(only(tmp_path), np.dstack([gray] * 3), rtol=1e-6)


def test_a_tiff_may_count_from_white(tmp_path):
    put(tmp_path / "a/x.tif", Image.fromarray(np.uint16([[0, 65535]])), tiffinfo={262: 0})
    assert only(tmp_path, 1).ravel().tolist() == [1, 0]


@pytest.mark.parametrize("values", [np.float32([0, 255]), np.float32([0, np.nan]), np.int32([-1000, 3000])])
def test_values_beyond_black_and_white_are_not_flattened(tmp_path, values):
    put(tmp_path / "a/depth.tif", Image.fromarray(values[None]))
    with pytest.raises(sc.ArgumentError, match=r"depth\.tif.*black is 0"):
        only(tmp_path)


def gray_ink_profile():
    """An ICC profile for CMYK by which cyan is the gray of L* = 50, or 119 in sRGB."""
    corners = bytes([255, 128, 128]) + bytes([0, 128, 128, 128, 128, 128]) * 7 + bytes([0, 128, 128])
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("name", ["x.jpg", "x.tif"])
@pytest.mark.parametrize(
    ("profile", "shown"), [(None, [0, 255, 255]), (gray_ink_profile(), [119] * 3)], ids=["", "icc"]
)
def test_cmyk_is_shown_by_its_profile(tmp_path, name, profile, shown):
    put(tmp_path / "a" / name, Image.new("CMYK", (8, 8), (255, 0, 0, 0)), icc_profile=profile)
    np.testing.assert_allclose(only(tmp_path)[0, 0] * 255, shown, atol=2)


def test_an_image_is_found_by_its_suffix_or_its_content(tmp_path):
    names = {"a.jfif": "JPEG", "b.JPE": "JPEG", "c.tga": "TGA", "d.pcx": "PCX", "e": "PNG", "f.jpg_large": "JPEG"}
    for name, format in names.items():
        put(tmp_path / "a" / name, Image.new("RGB", (2, 2), "white"), format=format)
    for name in (".DS_Store", "Thumbs.db", "cars.txt", "README", "features.h5"):
        (tmp_path / "a" / name).write_text("BMW, and other words that are no image")
    assert [image.min() for image, _ in sc.data.images(tmp_path)] == [1] * len(names)


def test_linked_folders_are_read_once(tmp_path):
    for name, gray in {"data/cat/a.png": 0, "store/one/b.png": 1, "store/dogs/c.png": 2}.items():
        put(tmp_path / name, Image.new("L", (1, 1), gray))
    links = {"data/cat/more": "store/one", "data/dog": "store/dogs", "data/dog/d.png": "store/one/b.png"}
    cycles = {"store/one/back": "data/cat", "store/one/here": "store/one", "data/cat/up": "data", "data/top": ""}
    for link, target in (links | cycles).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    data = sc.data.images(tmp_path / "data")
    assert data.classes == ("cat", "dog")
    assert [(round(image.max() * 255), label) for image, label in data] == [(0, 0), (1, 0), (2, 1), (1, 1)]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a/phone.heic", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic")),
        ("a/empty.png", lambda path: path.touch()),
        ("a/half.png", lambda path: path.write_bytes(path.with_name("good.png").read_bytes()[:50])),
        ("a/unmounted", lambda path: path.symlink_to("nowhere")),
        ("a/itself.png", lambda path: path.symlink_to(path)),
        ("stray.png", lambda path: put(path, Image.fromarray(PIXELS))),
    ],
)
def test_no_image_is_left_out_without_an_error(tmp_path, name, make):
    put(tmp_path / "a/good.png", Image.fromarray(PIXELS))
    make(tmp_path / name)
    with pytest.raises(sc.ArgumentError, match=name):
        list(sc.data.images(tmp_path))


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
