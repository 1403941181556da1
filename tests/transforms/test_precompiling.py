"""After precompile, no call traces or compiles, whatever its sizes."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu.backend import CpuBackend
from tests.interop.building import build, dense, dense_result, floats, node, save


@pytest.fixture
def forbid_compiling(monkeypatch):
    return lambda: monkeypatch.setattr(CpuBackend, "compile", lambda *_: pytest.fail("it compiled again"))


def test_every_size_is_served_for_arrays_and_tensors_alike(forbid_compiling):
    weight = sc.asarray(floats(5, 4))
    f = sc.jit(lambda x, mask, scale: (x @ weight * mask[..., None]).sum(axis=1) * scale)
    f.precompile(sc.Spec(("batch", "length", 5)), sc.Spec(("batch", "length")), scale=2.0)
    assert f.trace_count == 4
    forbid_compiling()
    for batch, length in [(1, 1), (1, 9), (3, 1), (3, 3), (70, 2)]:
        x, mask = floats(batch, length, 5), floats(batch, length)
        expected = (x @ floats(5, 4) * mask[..., None]).sum(axis=1) * 3
        for arguments in [(x, mask), (sc.asarray(x), mask), (sc.asarray(x), sc.asarray(mask))]:
            np.testing.assert_allclose(f(*arguments, scale=3.0), expected, atol=1e-4)
    assert f.trace_count == 4


def test_an_earlier_trace_for_fixed_or_tied_sizes_does_not_stand_in(forbid_compiling):
    f = sc.jit(lambda x, y: x.sum() + y.sum())
    for n in (8, 9):
        f(np.ones(n, np.float32), np.ones(n, np.float32))
    for _ in range(2):
        f.precompile(sc.Spec(("n",)), sc.Spec(("m",)), sizes={"n": 8, "m": 8})
    forbid_compiling()
    assert f(np.ones(3, np.float32), np.ones(5, np.float32)).item() == 8 and f.trace_count == 3


def test_a_training_step_is_not_taken_and_later_gives_the_same_weights(forbid_compiling):
    def trainer():
        sc.random.seed(0)
        model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5))
        optimizer = sc.optim.AdamW(model)
        return sc.jit(lambda x: optimizer.step(sc.grad(lambda model: model(x).sum())(model))), model

    def train(step):
        for batch in (4, 1, 7):
            step(floats(batch, 3))

    step, expected = trainer()
    train(step)
    step, model = trainer()
    step.precompile(sc.Spec(("batch", 3)))
    forbid_compiling()
    train(step)
    np.testing.assert_array_equal(model[0].weight, expected[0].weight)


@pytest.mark.parametrize("is_precompiled", [False, True])
def test_a_tensor_is_written_where_an_array_is_copied(is_precompiled):
    @sc.jit
    def f(x):
        own = sc.asarray(x)
        own += 1
        return own.sum()

    if is_precompiled:
        f.precompile(sc.Spec(("n",)))
    array, tensor = np.zeros(3, np.float32), sc.zeros(3)
    assert [f(x).item() for x in (array, tensor, array, tensor)] == [3, 3, 3, 6]
    assert not array.any() and tensor.tolist() == [2, 2, 2]
    assert f.trace_count == (3 if is_precompiled else 2)


def test_a_spec_goes_with_weights_on_any_device(device):
    weight = sc.asarray(floats(3, 2), device=device)
    f, x = sc.jit(lambda x: x @ weight).precompile(sc.Spec(("n", 3))), floats(5, 3)
    np.testing.assert_allclose(f(x), x @ floats(3, 2), atol=1e-5)
    assert f(x).device == device and f.trace_count == 2


def test_python_state_is_left_as_it_was():
    log, calls = {}, []

    def f(x):
        calls.append(1)
        log["total"] = x.sum()

    sc.jit(f).precompile(sc.Spec(("n",)))
    assert not log and not calls


def test_a_size_of_one_that_the_function_rejects_is_left_out_unless_it_was_asked_for():
    f = sc.jit(lambda x: x[1])
    assert f.precompile(sc.Spec(("n",))).trace_count == 1
    with pytest.raises(IndexError) as caught:
        f.precompile(sc.Spec(("n",)), sizes={"n": [1, 5]})
    assert "{'n': 1}" in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    ("spec", "sizes", "message"),
    [
        (("n",), {"m": 2}, "no dynamic dimension 'm'. The inputs have 'n'"),
        (("n",), {"n": [2, -1]}, "a count or a list of counts"),
        (("n",), {"n": "many"}, "a count or a list of counts"),
        (("n",), [1, 2], "must be a dict"),
        (("n",), {"n": range(10**12)}, "the limit is 1,024"),
        (None, None, "needs a shape"),
    ],
)
def test_bad_sizes_are_named(spec, sizes, message):
    with pytest.raises(sc.SecantError, match=message):
        sc.jit(sc.exp).precompile(sc.Spec(spec), sizes=sizes)


def test_more_programs_than_are_kept_are_refused():
    with pytest.raises(sc.ArgumentError, match=r"more than the 32 programs.*assumed"):
        sc.jit(lambda x: x * len(x)).precompile(sc.Spec(("n",)), sizes={"n": range(2, 99)})


def test_a_model_is_compiled_from_its_declared_shapes(tmp_path, forbid_compiling):
    model = sc.load(save(dense(), tmp_path)).precompile()
    forbid_compiling()
    for x in (floats(1, 3), floats(2, 3), sc.asarray(floats(1, 3)), floats(99, 3)):
        np.testing.assert_allclose(model(x)["y"], dense_result(np.asarray(x)), atol=1e-5)
    assert model.trace_count == 2


def test_dimensions_that_the_file_leaves_unnamed_vary_together(tmp_path):
    proto = build([node("Add", "a,b")], dict.fromkeys("ab", sc.Spec(("?", "?"))))
    assert sc.load(save(proto, tmp_path)).precompile().trace_count == 4


def test_an_input_without_a_shape_needs_an_example(tmp_path):
    model = sc.load(save(build([node("Relu", "x")], {"x": sc.Spec(None)}), tmp_path))
    with pytest.raises(sc.ArgumentError, match=r"model.precompile\(\{'x': example"):
        model.precompile()
    assert model.precompile({"x": floats(3)}).trace_count == 1


def test_a_models_state_is_left_as_it_was(tmp_path):
    constants = {name: np.full(3, 2, np.float32) for name in ("scale", "bias", "mean", "variance")}
    proto = build([node("BatchNormalization", "x,scale,bias,mean,variance")], {"x": sc.Spec(("n", 3))}, constants)
    model = sc.load(save(proto, tmp_path)).train().precompile()
    mean = dict(model.members())["mean"]
    assert mean.tolist() == [2, 2, 2]
    model(floats(5, 3))
    assert mean.tolist() != [2, 2, 2]
