"""Layers and losses give PyTorch's outputs, gradients and state. benchmarks/train_like_torch.py stores those."""

import json
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from tests.nn.cases import CASES, fingerprint, on_secant

FROM_TORCH = json.loads(Path(__file__).with_name("from_torch.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_layer_agrees_with_torch(name):
    tolerance = 1e-7 if name == "Hardsigmoid-0" else 1e-9  # PyTorch's slope of 1/6 is a float32, whatever the dtype
    assert fingerprint(on_secant(CASES[name], np.float64, "reference")) == pytest.approx(
        FROM_TORCH[name], abs=tolerance
    )


@pytest.mark.parametrize("name", ["small_network-0", "LSTM-0", "MultiheadAttention-0", "CrossEntropyLoss-2"])
def test_compiled_in_float32(name):
    assert fingerprint(on_secant(CASES[name], np.float32, "cpu", sc.jit)) == pytest.approx(FROM_TORCH[name], abs=1e-4)


def test_every_layer_is_tried():
    layers = {name for name in dir(sc.nn) if name[0].isupper() and issubclass(getattr(sc.nn, name), sc.nn.Module)}
    elsewhere = {name for name in layers if name.endswith(("List", "Dict")) or "Dropout" in name}
    elsewhere |= {"Module", "Sequential", "GaussianNoise", "HingeLoss", "Permute", "Reshape"}
    assert layers - elsewhere - {name.split("-")[0] for name in CASES} == {"TransformerEncoder", "TransformerDecoder"}
