"""sc.quantize and its rounding, beside the gguf package's quantizers, which are llama.cpp's."""

import json

import gguf
import numpy as np
import pytest
from typer.testing import CliRunner

import secant as sc
from secant.cli.app import app
from secant.interop.common.rounding import rounded
from tests.interop.formats.gguf.building import logits, stored
from tests.language import models


@pytest.mark.parametrize(("name", "usual"), [("q4_0", "Q4_0"), ("q8_0", "Q8_0"), ("q6_k", "Q5_0")])
def test_rounding_loses_less_than_taking_the_largest_weight_as_the_scale(name, usual):
    x = np.random.default_rng(0).standard_normal((520, 256), np.float32) / 50
    x[0], x[1, :32], x[2] = 0, 0, 1e-38
    kind, usual = gguf.GGMLQuantizationType[name.upper()], gguf.GGMLQuantizationType[usual]
    ours = gguf.dequantize(rounded(x, name), kind)
    theirs = gguf.dequantize(gguf.quantize(x[3:], usual), usual)
    # The package cannot write Q6_K, which has one more bit than Q5_0 and so at most half of its error.
    assert np.std(ours[3:] - x[3:]) < (0.45 if name == "q6_k" else 0.98) * np.std(theirs - x[3:])
    assert not ours[0].any() and not ours[1, :32].any() and not ours[2].any()


@pytest.mark.filterwarnings("ignore:llama.cpp ignores")
@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral"])
@pytest.mark.parametrize(("scheme", "error"), [("q4_0", 0.5), ("q8_0", 0.05), ("float16", 0.005)])
def test_a_quantized_model_is_near_the_first_and_is_saved_as_it_is(name, scheme, error, tmp_path):
    lm = models.decoder(name)
    before, small = logits(lm), sc.quantize(lm, scheme)
    assert np.array_equal(logits(lm), before)
    assert 0 < np.median(np.abs(logits(small) - before)) < error * np.std(before)
    sc.save(small, tmp_path / "small.gguf")
    assert np.array_equal(logits(sc.load(tmp_path / "small.gguf")), logits(small))
    types = {key: type for key, (type, _) in stored(tmp_path / "small.gguf").items()}
    assert types["blk.0.attn_output.weight"] == {"float16": "F16"}.get(scheme, scheme.upper())
    assert types.get("output.weight", types["token_embd.weight"]) == ("F16" if scheme == "float16" else "Q8_0")
    assert {types[key] for key in types if "norm" in key or "position" in key or "gate_inp" in key} == {"F32"}


def test_what_cannot_be_quantized_is_refused():
    lm = models.decoder("llama")
    with pytest.raises(sc.UnsupportedError, match="'float16', 'q8_0', 'q4_0', not 'q3'"):
        sc.quantize(lm, "q3")
    with pytest.raises(sc.UnsupportedError, match="not for the graph of a Linear"):
        sc.quantize(sc.nn.Linear(2, 2), "q8_0")
    with pytest.raises(sc.ArgumentError, match="no calibration"):
        sc.quantize(lm, "q8_0", calibration=[])
    lm.parameters()["model.layers.1.mlp.up_proj.weight"][3, 4] = np.nan
    with pytest.raises(sc.NonFiniteError, match=r"layers\.1\.mlp\.up_proj"):
        sc.quantize(lm, "q4_0")


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_the_command_line_converts_quantizes_and_inspects(name, tmp_path):
    def report(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    sc.save(models.decoder(name), tmp_path / "folder")
    assert report("convert", tmp_path / "folder", tmp_path / "a.gguf", "--quantize", "q4_0")["matches"]
    assert report("convert", tmp_path / "a.gguf", tmp_path / "back")["matches"]
    found = report("inspect", tmp_path / "a.gguf")
    assert found["parameters"] == sum(x.size for x in models.arrays(name).values())
    assert {weight["dtype"] for weight in found["weights"]} == {"q4_0", "q8_0", "float32"}
    assert "q8_0" in CliRunner().invoke(app, ["inspect", str(tmp_path / "a.gguf"), "--weights"]).stdout
