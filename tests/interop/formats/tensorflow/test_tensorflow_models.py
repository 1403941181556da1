"""Small models that TensorFlow wrote, against what TensorFlow computed. models/make.py makes both."""

import json
import pickle
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from secant.base.errors import ArgumentError, MissingFileError, ModelError
from secant.interop.formats.tensorflow.ops import TABLE
from secant.interop.formats.tensorflow.ports import PORTS

FOLDER = Path(__file__).parent / "models"
CASES = json.loads((FOLDER / "cases.json").read_text())


def arrays(named):
    return {name: np.array(x["data"], x["dtype"]).reshape(x["shape"]) for name, x in named.items()}


def load(case, **options):
    name, _, signature = case.partition(":")
    return sc.load(FOLDER / f"{name}.zip", signature=signature or None, **options)


def unpacked(name, folder):
    shutil.unpack_archive(FOLDER / f"{name}.zip", folder)
    return folder


def assert_matches(results, call):
    expected = arrays(call["out"])
    assert results.keys() == expected.keys()
    for name, want in expected.items():
        got = np.asarray(results[name])
        if want.dtype.kind == "U":
            assert got.tolist() == want.tolist(), name
        else:
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, err_msg=name, strict=True)


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("gradient")])
def test_calls_in_turn_match_tensorflow(case, device):
    model = load(case, device=device, outputs=list(CASES[case][0]["out"]) if case == "counted" else None)
    for call in CASES[case]:
        assert_matches(model(arrays(call["in"])), call)


def test_gradients_go_through_loops_branches_and_lists():
    (call,) = CASES["gradient"]
    gradient = sc.grad(lambda model: model(arrays(call["in"]))["rows"].sum())
    assert_matches(gradient(load("second:control")), call)


def test_a_constant_inside_a_frozen_loop_trains():
    inputs, model = arrays(CASES["frozen"][2]["in"]), load("frozen", outputs="y", device="reference")
    (name, gradient), step = *sc.grad(lambda model: model(inputs)["y"].sum())(model).items(), 1e-2
    before = float(model(inputs)["y"].sum())
    model.parameters()[name][0, 1] += step
    assert float(gradient[0, 1]) == pytest.approx((float(model(inputs)["y"].sum()) - before) / step, rel=0.05)


def test_the_file_says_what_trains():
    assert [x.shape for x in load("second:dense").parameters().values()] == [(3, 3)]
    assert sorted(load("first:only").parameters()) == ["parts/part_0", "parts/part_1", "w"]


def test_a_loop_is_not_traced_again_for_each_turn():
    model, x = load("frozen", outputs="y", device="reference"), np.ones((2, 3), np.float32)
    model(x=x, n=4)
    count = model.trace_count
    model(x=x, n=9)
    assert model.trace_count == count


@pytest.mark.parametrize("case", ["counted", "counted_frames"])
def test_counted_loops_are_one_program_for_every_length(case):
    calls = [call | {"out": {k: x for k, x in call["out"].items() if not k.startswith("odd")}} for call in CASES[case]]
    model = load(case, outputs=list(calls[0]["out"]))
    for call in (calls[0], calls[3]):
        assert_matches(model(arrays(call["in"])), call)
    assert model.trace_count == 1
    assert_matches(sc.jit(model)(arrays(calls[3]["in"])), calls[3])


@pytest.mark.parametrize("case", ["counted", "counted_frames"])
def test_gradients_go_through_counted_loops(case):
    (call,), model = CASES[f"gradient:{case}"], load(case, outputs=["all", "lagged"], device="reference")
    gradient = sc.grad(lambda inputs: sum(y.sum() for y in model(inputs).values()))
    assert_matches(gradient(arrays(call["in"])), call)


@pytest.mark.parametrize("name", ["x", "features", "features:0"])
@pytest.mark.parametrize("output", ["y", "sum", "sum:0"])
def test_keys_and_node_names_both_name_values(name, output):
    call = CASES["first:only"][0]
    result = load("first:only", outputs=output, device="reference")({name: arrays(call["in"])["x"]})
    np.testing.assert_allclose(result[output], arrays(call["out"])["y"], rtol=1e-5)


def test_a_choice_of_signatures_is_listed():
    with pytest.raises(ArgumentError, match="signature='control' or signature='dense'"):
        load("second")
    assert load("first").metadata["signatures"] == ["only"]


@pytest.mark.parametrize("case", ["second:stateful", "second:tables"])
def test_a_pickled_model_has_its_own_state(case):
    model, (first, second, *_) = load(case, device="reference"), CASES[case]
    model(arrays(first["in"]))
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert_matches(each(arrays(second["in"])), second)


def test_missing_and_cut_off_files_are_named(tmp_path):
    (shard,) = unpacked("first", tmp_path).glob("variables/*.data-*")
    shard.write_bytes(shard.read_bytes()[:20])
    with pytest.raises(ModelError, match=f"{shard.name}.*cut off"):
        sc.load(tmp_path / "saved_model.pb")
    shard.unlink()
    with pytest.raises(MissingFileError, match=shard.name):
        sc.load(tmp_path)


def test_an_asset_outside_the_folder_is_refused(tmp_path):
    path = unpacked("first", tmp_path / "model") / "saved_model.pb"
    (tmp_path / "lary.txt").write_text("secret\n")
    path.write_bytes(path.read_bytes().replace(b"vocabulary.txt", b"../../lary.txt"))
    with pytest.raises(ModelError, match="only inside its own folder"):
        sc.load(path)


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("frozen", "frozen.pb"),
        ("first:only", "saved_model.pb"),
        ("first:only", "variables/variables.index"),
        ("second:control", "saved_model.pb"),
    ],
)
def test_a_damaged_file_loads_or_gets_an_error_of_ours(case, target, tmp_path, rounds=40):
    name, _, signature = case.partition(":")
    path, draw = unpacked(name, tmp_path) / target, random.Random(0)
    original = path.read_bytes()
    for _ in range(rounds):
        content = bytearray(original[: draw.randrange(len(original))] if draw.random() < 0.1 else original)
        for _ in range(draw.randint(1, 4) if content else 0):
            content[draw.randrange(len(content))] = draw.choice([draw.randrange(128), draw.randrange(256)])
        path.write_bytes(content)
        with suppress(sc.SecantError):
            sc.load(tmp_path, signature=signature or None, device="reference")


def test_every_op_with_several_outputs_has_their_names():
    assert [name for name, (op,) in TABLE.items() if (op.outputs or 0) > len(PORTS.get(name, "y"))] == []
