"""`secant run` on an image or a sound, and its labels."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import secant as sc
from tests.cli.test_commands import secant as secant


def export(function, shape, dtype=sc.float32):
    sc.export(function, "other.onnx", inputs={"x": sc.Spec(shape, dtype)}, outputs="logits")


@pytest.mark.parametrize(
    "shape, axes, dtype, option, expected",
    [
        (("batch", 3, 8, 6), (2, 3), sc.float32, "", [0.2, 1, 0]),
        ((1, "height", "width", 3), (1, 2), sc.float32, "--pixels -1..1", [-0.6, 1, -1]),
        ((1, 5, 5, 3), (1, 2), sc.uint8, "", [51, 255, 0]),
        ((3, 5, 5), (1, 2), sc.int8, "", [-77, 127, -128]),
    ],
)
def test_an_image_takes_the_inputs_layout_and_scale(secant, shape, axes, dtype, option, expected):
    Image.new("RGB", (20, 10), (51, 255, 0)).save("green.PNG")
    Path("labels.txt").write_text("red\r\ngreen\r\nblue\r\n\r\n", encoding="utf-8-sig", newline="")
    export(lambda x: x.astype(sc.float32).mean(axes), shape, dtype)
    report = secant(f"run other.onnx green.PNG --labels labels.txt --top 2 --json {option}").json
    np.testing.assert_allclose(np.ravel(report["outputs"]["logits"]["values"]), expected, atol=1e-5)
    assert [each["label"] for each in report["outputs"]["logits"]["top"]] == ["green", "red"]
    assert ("guess" in report["prepared"]["x"]) == (dtype == sc.float32 and not option)


def test_a_sound_is_resampled_and_fitted(secant):
    soundfile.write("half.wav", np.full(4000, 0.5), 8000)
    Path("config.json").write_text(json.dumps({"id2label": {"1": "late", "0": "early"}}))
    export(lambda x: sc.stack([x[:, 1000], x[:, 12000]], 1), ("batch", 16000))
    assert secant("run other.onnx half.wav --labels config.json").out.splitlines() == [
        "x: 0.50 s at 16000 Hz, padded to 1.00 s. That rate is a guess: check it, and set --sample-rate.",
        "logits  float32[1, 2]",
        "        0.5  early",
        "          0  late",
    ]


@pytest.mark.parametrize(
    "command, message",
    [
        ("run model.onnx a.png", "a.png does not fit the input 'x'"),
        ("run other.onnx a.wav", "no waveform"),
        ("run other.onnx y=a.png", "there is no input 'y'"),
        ("run other.onnx b.png", "there is no file"),
        ("run other.onnx a.png --pixels 0-1", "--pixels must be one of"),
        ("run other.onnx a.png --labels labels.txt", "there are 2 labels"),
    ],
)
def test_what_does_not_fit_is_refused(secant, command, message):
    Image.new("RGB", (4, 4)).save("a.png")
    Path("labels.txt").write_text("a\nb\n")
    export(lambda x: x.mean((2, 3)), (1, 3, 5, 5))
    result = secant(command)
    assert result.status == 1 and message in result.err
