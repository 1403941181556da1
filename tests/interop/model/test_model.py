"""A loaded model as a Module: calls, cuts, weights and gradients."""

import copy
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import secant as sc
from tests.interop.building import assert_close, build, dense, dense_result, floats, ints, node, save

X = floats(2, 3)


@pytest.fixture
def load(tmp_path):
    return lambda proto, device="reference", **options: sc.load(save(proto, tmp_path), device=device, **options)


def difference(dtype=np.float32):
    return build([node("Sub", "a,b")], {"a": sc.Spec(("n",), dtype), "b": sc.Spec(("n",), dtype)})


def test_a_model_is_a_compiled_module_in_eval_mode(load, device):
    model = load(dense(), device)
    assert isinstance(model, sc.nn.Module) and not model.training
    for batch in (3, 2, 4, 9):
        y = model(floats(batch, 3))["y"]
        assert_close(y, dense_result(floats(batch, 3)))
    assert (y.device, model.trace_count) == (device, 1)
    assert model(floats(0, 3))["y"].shape == (0, 4)


def test_it_describes_itself(load):
    proto = dense()
    proto.producer_name = "a test"
    helper.set_model_props(proto, {"labels": "cat,dog"})
    model = load(proto)
    assert model.inputs == {"x": sc.Spec(("batch", 3))}
    assert model.outputs == {"y": sc.Spec(("batch", 4))}
    assert (model.values["hidden"], model.values["w"]) == (sc.Spec(("batch", 4)), sc.Spec((3, 4)))
    assert model.metadata == {"producer_name": "a test", "labels": "cat,dog"}


def test_sizes_without_a_name_are_free_and_unrelated(load):
    proto = build([node("Neg", "x")], {"x": sc.Spec(("?", "?", "?", "?"))})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    proto.graph.input[0].type.tensor_type.shape.dim[1].Clear()
    model = load(proto)
    for shape in [(2, 2, 2, 2), (2, 3, 4, 5)]:
        assert model(floats(*shape))["y"].shape == shape
    assert model.trace_count == 1


def test_a_size_computed_in_floats_is_still_described_as_free(load):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "length", to=TensorProto.FLOAT),
        node("Sqrt", "length", "root"),
        node("Cast", "root", "side", to=TensorProto.INT64),
        node("ConstantOfShape", "side"),
    ]
    model = load(build(nodes, {"x": sc.Spec(("n",))}))
    assert model.outputs == {"y": sc.Spec(("y_0",))}
    assert [model(floats(n))["y"].shape for n in (9, 16)] == [(3,), (4,)]


def test_inputs_come_as_a_dict_by_position_or_by_keyword(load):
    model, a, b = load(difference()), floats(3), sc.asarray([1.0, 2.0, 3.0])
    for outputs in (model({"b": b, "a": a}), model(a, b), model(b=b, a=a), model(a, b=[1, 2, 3]), model({"a": a}, b=b)):
        assert_close(outputs["y"], a - np.asarray(b))


@pytest.mark.parametrize(
    ("positional", "keywords", "cause"),
    [
        (1, "", "'b' is missing"),
        (2, "c", "no input 'c'"),
        (3, "", "3 inputs are too many"),
        (2, "a", "'a' is given twice"),
    ],
)
def test_a_wrong_set_of_inputs_lists_the_right_one(load, positional, keywords, cause):
    with pytest.raises(sc.ArgumentError, match=rf"model\.onnx: .*{cause}.*takes 'a': Spec.*'b': Spec"):
        load(difference())(*[floats(3)] * positional, **dict.fromkeys(keywords, floats(3)))


@pytest.mark.parametrize(
    ("declared", "given", "fits"),
    [
        (np.float32, np.array([0.1]), True),
        (np.float64, [0.1], True),
        (np.float32, np.array([255], np.uint8), True),
        (np.int64, np.array([7.0]), True),
        (np.int32, ints(7), True),
        (np.int64, np.array([True]), True),
        (np.int64, np.array([0.5]), False),
        (np.int64, np.array([np.nan]), False),
        (np.int32, ints(2**31), False),
        (np.uint64, ints(-1), False),
        (np.float32, ints(2**24 + 1), False),
        (np.float32, ["text"], False),
    ],
)
def test_an_input_is_cast_if_both_are_floats_or_it_fits_exactly(load, declared, given, fits):
    model, zero = load(difference(declared)), np.zeros(1, declared)
    if fits:
        assert_close(model(given, zero)["y"], np.array(given, declared), tolerance=0)
    else:
        with pytest.raises(sc.DTypeError, match="the input 'a'"):
            model(given, zero)


def test_a_traced_integer_input_is_checked_as_it_is_narrowed(load):
    step = sc.jit(load(difference(np.int32)))
    assert step(ints(5), ints(3))["y"].tolist() == [2]
    with pytest.raises(sc.IntegerOverflowError, match="the input 'a'"):
        step(ints(2**31), ints(3))


def test_a_fixed_size_is_checked_and_can_be_overridden(load):
    proto = build([node("Neg", "x")], {"x": floats(1, 3)})
    for wrong in (X, floats(3)):
        with pytest.raises(sc.ShapeError, match=r"'x' has the shape .* declares \(1, 3\).*vmap.*inputs="):
            load(proto)(wrong)
    model = load(proto, inputs={"x": sc.Spec(("batch", 3))})
    assert_close(model(X)["y"], -X)
    assert model.outputs == {"y": sc.Spec(("batch", 3))}


def test_an_error_names_the_node(load):
    model = load(dense(), inputs={"x": sc.Spec(None)})
    with pytest.raises(sc.ShapeError, match=r'In model\.onnx, node "/fc1/MatMul" \(MatMul\)'):
        model(floats(2, 5))


def test_everything_unsupported_is_listed_after_pruning(load):
    branch = helper.make_graph([node("Inner", "a", "out")], "branch", [], [helper.make_empty_tensor_value_info("out")])
    nodes = [
        node("Relu", "x", "a"),
        node("Mystery", "a,words", "b", domain="com.example", body=branch),
        node("LeakyRelu", "b", "c", beta=1.0),
        node("DepthToSpace", "c", blocksize=2, mode="RDC"),
    ]
    proto = build(nodes, {"x": X}, {"words": np.array(["a"], object)})
    with pytest.raises(sc.UnsupportedError) as error:
        load(proto)
    for what in ("com.example.Mystery", "Inner", "LeakyRelu with the attribute 'beta'", "mode='RDC'", "importer_op"):
        assert what in str(error.value)
    assert_close(load(proto, outputs=["a"])(X)["a"], np.maximum(X, 0))


def test_an_input_that_decides_a_shape_selects_a_program(load):
    model = load(build([node("Reshape", "x,shape")], {"x": X, "shape": ints(0, 0)}))
    for shape in [(3, 2), (6, 1), (3, 2)]:
        assert_close(model(X, ints(*shape))["y"], X.reshape(shape))
    assert model.trace_count == 2
    assert sc.jit(lambda x: model(x, ints(1, 6)))(X)["y"].shape == (1, 6)
    jitted = sc.jit(sc.grad(lambda x, shape: model(x, shape)["y"][0].sum()))
    for shape in [(3, 2), (2, 3), (3, 2)]:
        assert jitted(X, ints(*shape).astype(np.int32)).sum().item() == shape[1]
    assert jitted.trace_count == 2
    with pytest.raises(sc.TraceError, match="depends on numbers that are being traced"):
        sc.jit(lambda x, shape: model(x, shape[::-1]))(X, ints(3, 2))


def test_a_buffer_that_is_unfrozen_stays_shared_with_a_cut(load):
    model = load(build([node("Pow", "x,w", "h"), node("Relu", "h")], {"x": X}, {"w": np.float32([1, 2, 3])}))
    part = model.cut(outputs="h")
    model.unfreeze("w").load_state_dict({"w": np.float32([2, 2, 2])})
    assert_close(part(X)["h"], X * X)


def test_unfreeze_takes_names_not_a_list_of_them(load):
    with pytest.raises(sc.ArgumentError, match="unfreeze must be names"):
        load(dense()).unfreeze(["w"])


def test_a_shape_may_depend_on_data(load):
    nodes = [node("ArgMax", "x", "place", axis=1, keepdims=0), node("ConstantOfShape", "place")]
    assert load(build(nodes, {"x": X}))(X)["y"].shape == tuple(X.argmax(axis=1))


def test_cuts_share_weights_and_compose(load):
    model = load(dense())
    body, head = model.cut(outputs=["hidden"]), model.cut(inputs=["hidden"])
    assert (head.inputs, head.parameters()) == ({"hidden": sc.Spec(("batch", 4))}, {})
    assert_close(head(body(X))["y"], dense_result(X))
    assert body.parameters()["w"] is model.parameters()["w"]
    with pytest.raises(sc.ArgumentError, match=r"no value named 'hiden'\. Did you mean 'hidden'"):
        model.cut(outputs="hiden")


def test_a_cut_ignores_the_inputs_that_it_does_not_need(load):
    body = load(build([node("Neg", "a", "c"), node("Sub", "c,b")], {"a": X, "b": X})).cut(outputs=["c"])
    assert list(body.inputs) == ["a"]
    assert_close(body(a=X, b=X)["c"], -X)


def test_weights_are_read_afresh_on_each_call(load, device):
    model = load(dense(), device)
    before = model.state_dict()
    model(X)
    model.load_state_dict({"w": 0 * floats(3, 4), "b": np.ones(4, np.float32)})
    assert_close(model(X)["y"], np.full((2, 4), 2, np.float32))
    model.load_state_dict(before)
    assert_close(model(X)["y"], dense_result(X))
    assert model.trace_count == 1


def test_outputs_alias_neither_inputs_nor_weights(load, device):
    model, x = load(build([node("Identity", "x")], {"x": X}, {"w": floats(3)}, outputs="y,w"), device), X.copy()
    outputs = model(x)
    x[:] = 0
    outputs["w"] += 1
    assert_close(outputs["y"], X)
    assert_close(model(x)["w"], floats(3))


def test_what_trains_follows_from_how_it_is_used(load):
    constants = {
        "stored_narrow": floats(3, 3).astype(np.float16),
        **{name: floats(3) for name in ("scale", "bias", "mean", "variance", "offset")},
        "epsilon": np.float32([1e-5]),
        "exponent": np.float32([2]),
        "mask": np.float32([0, 0, -np.inf]),
        "keep": np.float32([1, 0, 1]),
        "scalar": np.float32(3),
        "shape": ints(-1, 3),
    }
    nodes = [
        node("Constant", "", "in_a_node", value=numpy_helper.from_array(floats(3))),
        node("Cast", "stored_narrow", "wide", to=TensorProto.FLOAT),
        node("Transpose", "wide", "matrix"),
        node("MatMul", "x,matrix", "a", name="/layer/query/MatMul"),
        node("BatchNormalization", "a,scale,bias,mean,variance", "b"),
        node("Sum", "b,epsilon,mask,scalar,in_a_node", "c"),
        node("Pow", "c,exponent", "d"),
        node("Mul", "d,keep", "e"),
        node("Sub", "e,offset", "f"),
        node("Reshape", "f,shape"),
    ]
    model = load(build(nodes, {"x": X}, constants))
    assert set(model.parameters()) == {"stored_narrow", "scale", "bias", "in_a_node"}
    assert set(model.state_dict()) == {*constants, "in_a_node"} - {"scalar", "shape"}
    assert set(model.freeze("*.query.*", "in_*").parameters()) == {"scale", "bias"}
    assert set(model.unfreeze("*").parameters()) == {"stored_narrow", "scale", "bias", "in_a_node"}
    assert "offset" in model.unfreeze("offset").parameters()
    with pytest.raises(sc.ArgumentError, match="matches no parameter"):
        model.freeze("*.key.*")


def test_gradients_leave_frozen_weights_out(load):
    model = load(dense()).freeze("fc1.MatMul")
    gradients = sc.grad(lambda model: model(X)["y"].sum())(model)
    assert list(gradients) == ["b"]
    assert_close(gradients["b"], (2 * (dense_result(X) > 0).sum(0)).astype(np.float32))


@pytest.mark.parametrize("pool", [node("LpPool", "x", kernel_shape=[2]), node("GlobalLpPool", "x", p=3)])
def test_lp_pooling_of_zeros_has_the_subgradient_zero(load, pool):
    x = np.zeros((1, 1, 2), np.float32)
    model = load(build([pool], {"x": x}))
    assert sc.grad(lambda x: model(x)["y"].sum())(sc.asarray(x, device="reference")).tolist() == x.tolist()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_weights_of_its_own(load, duplicate):
    model = load(dense()).freeze("b")
    model(X)
    twin = duplicate(model)
    assert list(twin.parameters()) == ["w"]
    assert_close(twin(X)["y"], dense_result(X))
    twin.load_state_dict({"w": 0 * floats(3, 4), "b": 0 * floats(4)})
    assert not np.asarray(twin(X)["y"]).any()
    assert_close(model(X)["y"], dense_result(X))


def convolutional(dtype):
    nodes = [
        node("Conv", "x,w1,b1", "a", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("BatchNormalization", "a,scale,bias,mean,variance", "b"),
        node("Tanh", "b", "c"),
        node("Resize", "c,,scales", "d", mode="linear"),
        node("MaxPool", "d", "e", kernel_shape=[3, 3], strides=[2, 2]),
        node("ConvTranspose", "e,w2", "f", group=2, strides=[2, 1]),
        node("GlobalAveragePool", "f", "g"),
        node("Flatten", "g", "h"),
        node("Gemm", "h,w3,b3", transB=1),
    ]
    shapes = {"w1": (4, 2, 3, 3), "w2": (4, 1, 2, 2), "w3": (3, 2), "b3": (3,)}
    shapes |= dict.fromkeys(["b1", "scale", "bias", "mean"], (4,))
    constants = {name: floats(*shape, seed=seed).astype(dtype) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    constants |= {"variance": np.ones(4, dtype), "scales": np.float32([1, 1, 2, 2])}
    return build(nodes, {"x": sc.Spec(("batch", 2, "height", "width"), dtype)}, constants)


@pytest.mark.parametrize(("device", "compile"), [("reference", lambda f: f), ("cpu", lambda f: f), ("cpu", sc.jit)])
def test_gradients_of_a_convolutional_model_agree_with_finite_differences(load, device, compile):
    def loss(model, x):
        return (model(x)["y"] ** 2).sum()

    x, exact = floats(2, 2, 7, 6), load(convolutional(np.float64))
    model = load(convolutional(np.float32), device)
    by_weight, by_input = compile(sc.grad(loss, argnums=(0, 1)))(model, sc.asarray(x, device=device))
    assert set(by_weight) == {"w1", "b1", "scale", "bias", "w2", "w3", "b3"}
    point = {name: np.asarray(weight) for name, weight in exact.state_dict().items()} | {"x": x.astype(np.float64)}

    def loss_at(moved):
        exact.load_state_dict(moved, strict=False)
        return float(loss(exact, moved["x"]))

    for name, gradient in (by_weight | {"x": by_input}).items():
        direction = floats(*gradient.shape, seed=99).astype(np.float64)
        ahead, behind = (loss_at(point | {name: point[name] + step * direction}) for step in (1e-6, -1e-6))
        terms = np.asarray(gradient) * direction
        assert terms.sum() == pytest.approx((ahead - behind) / 2e-6, abs=1e-4 * np.abs(terms).sum()), name


def test_a_model_moves_to_another_device_as_a_copy(load):
    model, x = load(dense(), "cpu"), floats(2, 3)
    moved = model.to_device("reference")
    (result,), (original,) = moved(x).values(), model(x).values()
    assert (moved.device, result.device, original.device) == ("reference", "reference", "cpu")
    assert_close(result, original)
