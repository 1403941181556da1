"""Weights that training has ruined never replace a good model."""

import numpy as np
import pytest

import secant as sc

INPUTS = {"x": sc.Spec((1, 2))}


@pytest.mark.parametrize("write", [sc.save, sc.export])
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_good_model_is_kept_and_another_name_is_free(tmp_path, write, number):
    model = sc.nn.Linear(2, 2)
    write(model, path := tmp_path / "model.onnx", INPUTS)
    before = path.read_bytes()
    model.bias[0] = number
    with pytest.raises(sc.NonFiniteError, match="'bias' is NaN or infinite"):
        write(model, path, INPUTS)
    assert path.read_bytes() == before
    for _ in range(2):  # the second replaces a file that has the same numbers
        write(model, tmp_path / "other.onnx", INPUTS)


def test_a_mask_is_no_ruin(tmp_path):
    model = sc.nn.Linear(2, 2)
    sc.save(model, tmp_path / "model.onnx", INPUTS)
    model.bias = sc.nn.Buffer([0, -np.inf])
    sc.save(model, tmp_path / "model.onnx", INPUTS)
    assert sc.load(tmp_path / "model.onnx").state_dict()["bias"].tolist() == [0, -np.inf]
