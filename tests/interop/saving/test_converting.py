"""TensorFlow and Keras models as ONNX. ONNX Runtime must give what their own runtimes gave."""

import zipfile

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import secant as sc
from secant.cli.app import app
from secant.interop.formats.tensorflow.ops.resources import Table
from secant.interop.model.model import Model
from tests.interop.building import assert_close, floats, onnxruntime_session
from tests.interop.formats.keras.test_keras_models import ARCHIVE, case
from tests.interop.formats.tensorflow import op_cases
from tests.interop.formats.tensorflow.test_tensorflow_models import CASES, FOLDER, arrays
from tests.interop.formats.tensorflow.test_tensorflow_ops import assert_same, graph_of, recorded
from tests.interop.formats.tfjs.test_tfjs_graph import FLOAT, node, placeholder, weight, write
from tests.interop.saving.tuning import load

INT = {"type": "DT_INT32"}


def converted(model, folder, **options):
    sc.save(model, path := folder / "converted.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime_session(path)
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})))


def tensorflow(name):
    file, _, signature = name.partition(":")
    return load(FOLDER / f"{file}.zip", signature=signature or None)


@pytest.mark.parametrize("name", ["masks", "nested", "recurrent"])
def test_keras_layers(tmp_path, name):
    zipfile.ZipFile(ARCHIVE).extractall(tmp_path, [f"keras-{name}.keras", f"keras-{name}.npz"])
    model, (inputs, expected) = load(tmp_path / f"keras-{name}.keras"), case(tmp_path / f"keras-{name}")
    found = converted(model, tmp_path)(inputs)
    assert list(found) == list(model.outputs)
    for got, want in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_keras_lookup_layers(tmp_path):
    """All but those that hash or split strings."""
    zipfile.ZipFile(ARCHIVE).extractall(tmp_path, ["keras-lookups.keras", "keras-lookups.npz"])
    model, (inputs, expected) = load(tmp_path / "keras-lookups.keras"), case(tmp_path / "keras-lookups")
    wanted = dict(list(zip(model.outputs, expected))[1:8])
    for name, found in converted(model.cut(outputs=list(wanted)), tmp_path)(inputs).items():
        assert found.tolist() == wanted[name].tolist()
    with pytest.raises(sc.UnsupportedError, match="Hashing, TextVectorization"):
        sc.save(model, tmp_path / "refused.onnx")


def test_a_batch_norm_that_is_called_in_training_mode(tmp_path):
    zipfile.ZipFile(ARCHIVE).extractall(tmp_path, ["keras-pinned.keras", "keras-pinned.npz"])
    model, (inputs, expected) = load(tmp_path / "keras-pinned.keras"), case(tmp_path / "keras-pinned")
    (y,) = converted(model.cut(outputs=next(iter(model.outputs))), tmp_path)(inputs).values()
    np.testing.assert_allclose(y, expected[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["second:control", "frozen"])
def test_branches_loops_and_lists(tmp_path, name):
    run = converted(tensorflow(name), tmp_path)
    for call in CASES[name]:
        found = run(arrays(call["in"]))
        for output, want in arrays(call["out"]).items():
            assert_close(found[output], want)


@pytest.mark.parametrize(
    ("name", "output", "words"),
    [
        ("second:tables", "found", "strings as 'words'.*LookupTableInsertV2"),
        ("first:only", "count", "'calls'.*no state"),
        ("second:stateful", "before", "no state.*cond"),
        ("second:lists", "joined", "TensorListSplit"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(tmp_path, name, output, words):
    with pytest.raises(sc.UnsupportedError, match=words):
        sc.save(tensorflow(name), tmp_path / "refused.onnx", outputs=output)
    assert not list(tmp_path.iterdir())


def graph_model(folder, nodes, **constants):
    stored = {
        name: np.array(x, np.int32 if np.array(x).dtype.kind == "i" else np.float32) for name, x in constants.items()
    }
    nodes = [*nodes, *(node(name, "Const", dtype=INT if x.dtype == np.int32 else FLOAT) for name, x in stored.items())]
    entries = [weight(name, list(x.shape), x.dtype.name) for name, x in stored.items()]
    return load(write(folder, nodes, entries, b"".join(x.tobytes() for x in stored.values())))


def test_sizes_that_depend_on_data(tmp_path):
    """A detector's tail: it keeps the boxes above a score, suppresses overlaps, and pads or clips them to three."""
    nodes = [
        placeholder("boxes", shape=(-1, 4)),
        placeholder("scores", shape=(-1,)),
        node("is_good", "Greater", "scores", "half"),
        node("places", "Where", "is_good"),
        node("good", "Reshape", "places", "flat"),
        node("good_boxes", "GatherV2", "boxes", "good", "zero"),
        node("good_scores", "GatherV2", "scores", "good", "zero"),
        node("kept", "NonMaxSuppressionV2", "good_boxes", "good_scores", "ten", "half"),
        node("found", "GatherV2", "good_scores", "kept", "zero"),
        node("count", "Shape", "found"),
        node("shown", "Minimum", "count", "three"),
        node("clipped", "Slice", "found", "start", "shown"),
        node("lacking", "Sub", "three", "shown"),
        node("filler", "Fill", "lacking", "half"),
        node("y", "ConcatV2", "clipped", "filler", "zero"),
    ]
    run = converted(graph_model(tmp_path, nodes, half=0.5, flat=[-1], zero=0, ten=10, three=[3], start=[0]), tmp_path)
    boxes = np.float32([[start, 0, start + 1, 1] for start in (0, 0.1, 2, 4, 6, 8)])
    for scores, wanted in [([7, 9, 0], [9, 0.5, 0.5]), ([0, 0], [0.5] * 3), ([7, 6, 3, 0, 8, 2], [8, 7, 3])]:
        assert run({"boxes": boxes[: len(scores)], "scores": np.float32(scores)})["y"].tolist() == wanted


def test_a_size_that_is_computed_in_floats_stays_free(tmp_path):
    nodes = [
        placeholder("x", shape=(-1,)),
        node("length", "Shape", "x"),
        node("real", "Cast", "length", DstT=FLOAT),
        node("scaled", "Mul", "real", "factor"),
        node("count", "Cast", "scaled", DstT=INT),
        node("extra", "Fill", "count", "factor"),
        node("y", "ConcatV2", "x", "extra", "zero"),
    ]
    run = converted(graph_model(tmp_path, nodes, factor=0.75, zero=0), tmp_path)
    for length in (1, 10, 99):
        assert_close(run({"x": floats(length)})["y"], np.float32([*floats(length), *[0.75] * (length * 3 // 4)]))


def test_an_op_without_a_form_for_its_sizes_is_named(tmp_path):
    model = graph_model(tmp_path, [placeholder("x", shape=(-1,)), node("y", "ListDiff", "x", "x")])
    with pytest.raises(sc.UnsupportedError, match=r'outputs=.*"y" \(ListDiff\)'):
        sc.save(model, tmp_path / "unique.onnx")


def test_a_slice_whose_bounds_are_data(tmp_path):
    masks = {"ellipsis_mask": {"i": "1"}, "shrink_axis_mask": {"i": "4"}, "end_mask": {"i": "2"}}
    nodes = [
        placeholder("x", shape=(2, -1, 3)),
        placeholder("begin", "DT_INT32", (3,)),
        node("y", "StridedSlice", "x", "begin", "begin", "steps", **masks),
    ]
    run, x = converted(graph_model(tmp_path, nodes, steps=[1, 2, 1]), tmp_path), floats(2, 6, 3)
    for row, column in [(1, 2), (-2, -3), (6, 0)]:
        assert_close(run({"x": x, "begin": np.int32([0, row, column])})["y"], x[..., row::2, column])


def test_an_input_without_a_shape_gets_what_its_reader_implies(tmp_path):
    unshaped = node("x", "Placeholder", dtype=FLOAT, shape={"shape": {"unknownRank": True}})
    model = graph_model(tmp_path, [unshaped, node("y", "MatMul", "x", "w")], w=floats(3, 2))
    assert_close(converted(model, tmp_path)({"x": floats(4, 3)})["y"], floats(4, 3) @ floats(3, 2))
    with pytest.raises(sc.ShapeError, match="inputs="):
        sc.save(graph_model(tmp_path, [unshaped, node("y", "Relu", "x")]), tmp_path / "unknown.onnx")


def test_a_range_of_floats_is_counted_in_their_precision(tmp_path):
    nodes = [placeholder("x", shape=(1,)), node("limit", "Squeeze", "x"), node("y", "Range", "start", "limit", "delta")]
    run = converted(graph_model(tmp_path, nodes, start=2.0, delta=0.7), tmp_path)
    for limit, count in [(9, 10), (3, 2), (2, 0)]:
        assert_close(run({"x": np.float32([limit])})["y"], np.float32(2 + 0.7 * np.arange(count)))


def operands(case):
    return [x for item in map(op_cases.tensor, case.inputs) for x in (item if isinstance(item, list) else [item])]


COUNTED = [
    name
    for name, case in op_cases.CASES.items()
    if (case.op.startswith("Ragged") or case.op in ("Bincount", "DenseBincount", "Unique", "UniqueWithCounts"))
    and all(x.dtype.kind not in "OT" for x in operands(case))
]


@pytest.mark.parametrize("name", COUNTED)
def test_counts_and_ragged_rows_that_are_inputs(tmp_path, name):
    case, expected = op_cases.CASES[name], recorded()[name]
    inputs, outputs = (
        {f"x{i}": x for i, x in enumerate(operands(case))},
        " ".join(f"y{i}" for i in range(len(expected))),
    )
    specs = {name: sc.Spec(x.shape, x.dtype) for name, x in inputs.items()}
    model = Model(graph_of([(case.op, " ".join(inputs), outputs, case.attributes)], specs, {}, outputs), "reference")
    for found, wanted in zip(converted(model, tmp_path)(inputs).values(), expected, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("keys", [["a", "é", "other"], [3, 2**40, -1]])
@pytest.mark.parametrize("values", [["x", "ü", "?"], [5, 2**50, -1], [0.5, 1.5, 9.0]])
def test_a_lookup_table(tmp_path, keys, values):
    """The last key is not in the table, and the last value is its default."""
    keys, values = np.array(keys), np.array(values)
    key_type, value_type = (str if x.dtype.kind == "U" else x.dtype for x in (keys, values))
    table = Table(value_type, ())
    table.insert(keys[:2], values[:2])
    nodes = [("LookupTableFindV2", "table x default", "y", {})]
    graph = graph_of(nodes, {"x": sc.Spec(("n", 2), key_type)}, {}, "y")
    graph.constants.update(table=table, default=values[-1, ...])
    order = np.array([[2, 1], [0, 0], [1, 2]])
    found = converted(Model(graph, "reference"), tmp_path)({"x": keys[order]})
    assert found["y"].tolist() == values[order].tolist()


def test_random_outputs_do_not_keep_a_model_from_being_converted(tmp_path, monkeypatch):
    nodes = [placeholder("x", shape=(-1,)), node("n", "Shape", "x"), node("y", "RandomUniform", "n", dtype=FLOAT)]
    graph_model(tmp_path, nodes)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["convert", "model.json", "drawn.onnx"])
    assert result.exit_code == 0 and "y came from random draws" in result.output
    (y,) = onnxruntime_session("drawn.onnx").run(None, {"x": floats(9999)})
    assert y.shape == (9999,) and abs(y.mean() - 0.5) < 0.03
