"""State dicts in safetensors files, and models from bytes."""

import numpy as np
import onnx
import pytest
import safetensors.numpy

import secant as sc
from tests.interop.building import assert_close, dense, dense_result, floats


def test_a_state_dict_keeps_its_dtypes_shapes_and_strided_numbers(tmp_path):
    state = {
        "t": sc.arange(6.0).reshape(2, 3).T,
        "n": np.int64(3),
        "b": sc.zeros(0, sc.bool),
        "h": sc.ones(2, sc.bfloat16),
    }
    sc.save(state, path := tmp_path / "w.safetensors")
    for found in (sc.load_weights(path), safetensors.numpy.load_file(path)):
        assert found.keys() == state.keys()
        for name, x in state.items():
            np.testing.assert_array_equal(np.asarray(found[name]), np.asarray(x), strict=True)


@pytest.mark.parametrize(
    "state, message",
    [({"w": sc.full(1, sc.nan)}, "holds NaN"), ({"model": {"w": 1}}, "holds a dict"), ({"w": "text"}, "'w'")],
)
def test_a_bad_state_leaves_the_old_file(tmp_path, state, message):
    sc.save({"w": sc.ones(1)}, path := tmp_path / "w.safetensors")
    with pytest.raises(sc.SecantError, match=message):
        sc.save(state, path)
    assert sc.load_weights(path)["w"].tolist() == [1] and list(tmp_path.iterdir()) == [path]


def test_a_module_that_has_overflowed_leaves_the_old_file(tmp_path):
    sc.save(layer := sc.nn.Linear(3, 2), path := tmp_path / "w.safetensors")
    before, layer.bias[0] = path.read_bytes(), sc.inf
    with pytest.raises(sc.NonFiniteError, match="'bias'"):
        sc.save(layer, path)
    assert path.read_bytes() == before


def test_a_cut_off_file_is_named_and_load_points_to_load_weights(tmp_path):
    sc.save(sc.nn.Linear(3, 2), path := tmp_path / "w.safetensors")
    with pytest.raises(sc.SecantError, match=r"sc\.load_weights"):
        sc.load(path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(sc.ModelError, match=r"w\.safetensors is damaged"):
        sc.load_weights(path)


def test_a_model_from_bytes_runs_and_saves(tmp_path):
    x = floats(2, 3)
    sc.save(sc.load(dense().SerializeToString()), tmp_path / "again.onnx")
    (y,) = sc.load((tmp_path / "again.onnx").read_bytes())(x).values()
    assert_close(y, dense_result(x))
    with pytest.raises(sc.ModelError, match="<bytes>"):
        sc.load(b"no model")


def test_bytes_that_need_another_file_ask_for_the_path(tmp_path):
    onnx.save(dense(), path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(sc.MissingFileError, match="Pass the model's path"):
        sc.load(path.read_bytes())


def test_what_is_no_file_of_weights_is_refused(tmp_path):
    (tmp_path / "w.pt").write_bytes(b"PK\3\4" + bytes(300))
    with pytest.raises(sc.ModelError, match="weights_only=True"):
        sc.load_weights(tmp_path / "w.pt")
    with pytest.raises(sc.ArgumentError, match="not bytes"):
        sc.load_weights(b"w")
    with pytest.raises(sc.ArgumentError, match="__metadata__"):
        sc.save({"__metadata__": sc.ones(1)}, tmp_path / "w.safetensors")
