"""Whole models: their storage, control flow, state, signatures, bundles and metadata."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import secant as sc
from tests.interop.building import floats
from tests.interop.formats.tflite import models
from tests.interop.formats.tflite.building import (
    File,
    LiteRt,
    Type,
    assert_matches_litert,
    assert_same,
    const,
    ints,
    one_op,
    opened,
)
from tests.interop.test_loading import field

I32, X = np.int32, floats(2, 3)


@pytest.mark.parametrize("storage", models.STORAGES)
@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_each_storage_matches_litert_at_any_batch_size(storage, device, tmp_path):
    content = models.classifier(storage)
    model, tolerance = opened(content, tmp_path, device=device), 0.02 if storage in ("dynamic", "integer") else 1e-5
    for batch in (2, 5):
        feeds = {"images": floats(batch, 6, 6, 3)}
        assert_same(model(feeds), LiteRt(content)(feeds), tolerance=tolerance)
    assert model.trace_count == 1


def test_labels_and_metadata(tmp_path):
    model = opened(models.classifier(), tmp_path)
    assert (model.labels, model.metadata["name"]) == ({"y": models.LABELS}, "pets")
    assert model.inputs == {"images": sc.Spec(("images_0", 6, 6, 3))}
    assert model.logits == {"y": "logits"} and model.cut(outputs="logits").labels == {}


def test_a_block_sparse_matrix(tmp_path):
    graph, matrix = File().graph(), floats(3, 8) * np.repeat(floats(3, 2, seed=1) > 0, 4, axis=1)
    model = assert_matches_litert(graph.returning(graph.op("NEG", models.sparse(graph, matrix, block=4))), tmp_path)
    np.testing.assert_array_equal(*model().values(), -matrix)


def test_blockwise_int4_weights(tmp_path):
    graph, values = File().graph(), np.random.default_rng(0).integers(-8, 8, (4, 64))
    x, scales = floats(3, 64), np.float16(np.abs(floats(4, 2)))
    weights = graph.add(const(values)._replace(type=Type("int4")))
    details = schema.BlockwiseQuantizationT(graph.add(const(scales)), -1, 32)
    graph.subgraph.tensors[weights].quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    graph.returning(graph.op("FULLY_CONNECTED", x, weights, None, out=Type(shape=(3, 4)), name="y", version=13))
    model = assert_matches_litert(graph, tmp_path, kernels="xnnpack", tolerance=0.02)  # LiteRT rounds x to 8 bits
    np.testing.assert_allclose(model(x)["y"], x @ (values * scales.repeat(32, axis=1)).T, atol=1e-4)


def unary(file, op):
    graph = file.graph()
    return graph.returning(graph.op(op, X, out=Type(shape=X.shape))).index


@pytest.mark.parametrize("choice", [0, 1, 7])
def test_branches(choice, tmp_path):
    graph = File().graph()
    x, sides = graph.add(X), [unary(graph.file, op) for op in ("NEG", "EXP", "ABS")]
    one_of_two = graph.op("IF", np.array([bool(choice)]), x, thenSubgraphIndex=1, elseSubgraphIndex=2)
    one_of_three = graph.op("STABLEHLO_CASE", np.int32([choice]), x, branchSubgraphIndices=sides)
    model = assert_matches_litert(graph.returning(one_of_two, one_of_three), tmp_path)
    assert_same(sc.jit(model)(graph.feeds), {name: np.asarray(y) for name, y in model(graph.feeds).items()})


def test_a_composite_runs_its_decomposition(tmp_path):
    graph = File().graph()
    y = graph.op("STABLEHLO_COMPOSITE", X, decompositionSubgraphIndex=unary(graph.file, "EXP"), compositeAttributes=[0])
    graph.subgraph.operators[0].builtinOptions2.name = "test.exp"
    assert_matches_litert(graph.returning(y), tmp_path)


def test_a_loop_whose_state_grows_until_a_condition_fails(tmp_path):
    file = File()
    main, cond, body = file.graph(), file.graph(), file.graph()
    ones = np.ones(2, np.float32)
    cond.returning(cond.op("LESS", cond.op("SUM", ones, ints(0), keepDims=False), const(20, np.float32), out=bool))
    x = body.add(ones)
    body.returning(body.op("CONCATENATION", x, x, axis=0))
    assert_matches_litert(main.returning(main.op("WHILE", ones, condSubgraphIndex=1, bodySubgraphIndex=2)), tmp_path)


def test_a_recurrent_loop_is_one_program_with_gradients(tmp_path):
    graph = models.recurrence()
    model = assert_matches_litert(graph, tmp_path)
    assert model.trace_count == 1 and list(model.parameters()) == ["matrix"]

    def unrolled(matrix, x):
        return -sum(sc.sum(x := sc.tanh(x @ matrix.T)) for _ in range(5))

    found = sc.jit(sc.grad(lambda model: sc.sum(model(graph.feeds)["y"])))(model)["matrix"]
    np.testing.assert_allclose(found, sc.grad(unrolled)(model.parameters()["matrix"], graph.feeds["x"]), atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_variables_last_between_calls(device, tmp_path):
    assert_matches_litert(models.ring_buffer(), tmp_path, device, calls=4)


def test_a_hash_table(tmp_path):
    file = File()
    main, first = file.graph(), file.graph()
    table = {"out": Type("resource", shape=(1,)), "tableId": 1, "keyDtype": 5, "valueDtype": 4}
    first.op("HASHTABLE_IMPORT", first.op("HASHTABLE", **table), const(["a", "b"]), const([7, 8], np.int64), out=[])
    main.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    handle = main.op("HASHTABLE", **table)
    found = main.op("HASHTABLE_FIND", handle, np.array(["b", "c", "a"]), const([-1], np.int64), out=np.int64)
    assert_matches_litert(main.returning(found, main.op("HASHTABLE_SIZE", handle, out=np.int64)), tmp_path)


@pytest.mark.parametrize("reducer", ["STABLEHLO_ADD", "STABLEHLO_MAXIMUM"])
def test_ops_with_a_reducer(reducer, tmp_path):
    graph = File().graph()
    body = graph.file.graph()
    body.returning(body.op(reducer, np.float32(0), np.float32(0)))
    window = {"windowDimensions": [2, 2], "windowStrides": [1, 2], "baseDilations": [2, 1], "windowDilations": [1, 2]}
    operands = floats(4, 5), const(0, np.float32)
    pooled = graph.op("STABLEHLO_REDUCE_WINDOW", *operands, padding=[1, 0, -1, 2], bodySubgraphIndex=1, **window)
    places = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    operands = floats(4, 2), np.int64([[1], [3], [1]]), floats(3, 2, seed=1)
    scattered = graph.op("STABLEHLO_SCATTER", *operands, updateComputationSubgraphIndex=1, **places)
    assert_matches_litert(graph.returning(pooled, scattered), tmp_path)


def test_a_flex_op_is_tensorflows(tmp_path):
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String("Softsign")
        builder.String((field(1, "y") + field(2, "Softsign")).decode())
    graph = one_op("FlexSoftsign", X, custom=bytes(builder.Finish()), name="y")
    np.testing.assert_allclose(opened(graph.file.content(), tmp_path)(X)["y"], X / (1 + abs(X)), rtol=1e-6)


def test_every_missing_op_is_named_and_a_custom_one_can_be_supplied(tmp_path):
    graph = File().graph()
    scaled = graph.op("Scale", X, custom=bytes(flexbuffers.Dumps({"factor": 3.0})), name="scaled")
    content = graph.returning(graph.op("Mystery", scaled)).file.content()
    with pytest.raises(sc.UnsupportedError, match=r"(?s)model\.tflite(?=.*Scale)(?=.*Mystery)"):
        opened(content, tmp_path)
    registration = sc.extend.importer_op("Scale", lambda x, *, factor: x * factor, format="tflite")
    try:
        np.testing.assert_allclose(opened(content, tmp_path, outputs="scaled")(X)["scaled"], 3 * X)
    finally:
        registration.restore()


def test_signatures(tmp_path):
    content = models.two_signatures().content()
    with pytest.raises(sc.ArgumentError, match="signature='plain' or signature='shifted'"):
        opened(content, tmp_path)
    for key, feeds in {"plain": {"x": X}, "shifted": {"x": X, "shift": floats(3)}}.items():
        model = opened(content, tmp_path, signature=key)
        assert list(model.inputs) == list(feeds) and model.metadata["signatures"] == ["plain", "shifted"]
        assert_same(model(feeds), LiteRt(content).interpreter.get_signature_runner(key)(**feeds))


def test_a_bundle_names_its_members(tmp_path):
    path = tmp_path / "models.task"
    path.write_bytes(models.bundle())
    with pytest.raises(sc.ArgumentError, match=r"member='pets.tflite' or member='inner.task/gestures.tflite'"):
        sc.load(path)
    for member, storage in {"pets.tflite": "float32", "gestures.tflite": "float16"}.items():
        model, feeds = sc.load(path, member=member), {"images": models.IMAGES}
        assert_same(model(feeds), LiteRt(models.classifier(storage))(feeds))
        assert model.labels == {"y": models.LABELS}
    assert sc.load(path / "inner.task/gestures.tflite").metadata["member"] == "inner.task/gestures.tflite"
    with pytest.raises(sc.ArgumentError, match="no bundle"):
        opened(models.classifier(), tmp_path, member="pets.tflite")
