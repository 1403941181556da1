"""Plain ops between layers, against the results that the real Keras gave. make_operations.py saves the models."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import secant as sc

ARCHIVE = Path(__file__).with_name("operations.zip")


def differs(got, want):
    got = np.asarray(got)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return True
    return not np.allclose(got, want, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("name", ["keras.keras", "tf_keras.h5"])
def test_each_op_gives_what_keras_gave(tmp_path, name):
    if not (folder := os.environ.get("KERAS_OPERATIONS")):
        zipfile.ZipFile(ARCHIVE).extractall(folder := tmp_path)
    path = Path(folder, name)
    arrays, expressions = dict(np.load(path.with_suffix(".npz"))), json.loads(path.with_suffix(".json").read_text())
    model = sc.load(path, device="reference")
    found = zip(expressions, model({name: arrays[name] for name in model.inputs}).values(), strict=True)
    assert not [text for number, (text, y) in enumerate(found) if differs(y, arrays[f"arr_{number}"])]


def test_a_program_may_still_supply_its_own_op_for_one_that_is_built_in():
    with sc.extend.importer_op("ops.Cumsum", lambda x: x, format="keras"):
        assert "ops.Cumsum" in sc.extend.registered().importer_ops["keras"]
    with pytest.raises(sc.ArgumentError, match="replace"):
        sc.extend.importer_op("Dense", lambda x: x, format="keras")
