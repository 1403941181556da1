"""A replacement takes effect everywhere at once, and a restore undoes it."""

import numpy as np
import onnx
import onnx.parser
import pytest

import secant as sc
from secant import extend
from tests.devices import GPUS

X = np.float32([0.5, 1.0])


@pytest.mark.parametrize(
    "replace",
    [
        lambda device: extend.kernel("exp", np.square, device="cpu" if device in GPUS else device, replace=True),
        lambda device: extend.kernel(sc.exp, np.square, replace=True),
        lambda device: extend.elementwise("exp", lambda x: x * x, replace=True),
        lambda device: extend.composite("exp", lambda x: x * x, replace=True),
    ],
)
def test_everything_that_exists_follows(replace, device):
    x = sc.asarray(X, device=device)
    fused, graph = sc.jit(lambda x: sc.exp(x + 0.0) * 1.0), sc.trace(sc.exp, x)
    ways = [
        lambda: sc.exp(x),
        lambda: fused(x),
        lambda: graph(x),
        lambda: sc.vmap(fused)(x),
        lambda: looped(x),
        lambda: folded(x),
    ]
    looped = sc.jit(lambda x: sc.scan(lambda carry, item: (carry, sc.exp(item)), 0, x)[1])
    folded = sc.jit(lambda x: sc.exp(sc.asarray([0.5, 1.0], device=device)) + 0 * x)

    def check(expected):
        for way in ways:
            np.testing.assert_allclose(way(), expected, rtol=1e-6)

    check(np.exp(X))
    with replace(device):
        check(X * X)
    check(np.exp(X))


def test_the_shortcut_of_binary_ops_follows():
    x = sc.asarray(X)
    assert (x + x).tolist() == (x + x).tolist() == [1, 2]
    with extend.kernel("add", np.subtract, device="cpu", replace=True):
        assert (x + x).tolist() == (x + x).tolist() == [0, 0]
        assert (x.to_device("reference") + 1).tolist() == [1.5, 2]
    assert (x + x).tolist() == [1, 2]


def test_the_shortcuts_of_indexing_follow():
    x = sc.zeros(3) + 1
    with extend.kernel("update_slice", lambda x, update, **region: x, replace=True):
        x[0] = 5
    with extend.kernel("slice", lambda x, shape, **region: np.zeros(shape, x.dtype), replace=True):
        assert x[0] == 0
    assert x.tolist() == [1, 1, 1]


def test_derivative_graphs_follow(device):
    x, inner = sc.asarray(X, device=device), sc.jit(lambda x: sc.sin(x).sum())
    slopes = [sc.grad(inner), sc.jit(sc.grad(inner)), sc.grad(sc.trace(inner, x))]
    for change, expected in [(None, np.cos(X)), (lambda dx, x, y: dx * 3 / x, 3 / X), (None, np.cos(X))]:
        registration = change and extend.gradient("sin", change, replace=True)
        for slope in slopes:
            np.testing.assert_allclose(slope(x), expected, rtol=1e-6)
        registration and registration.restore()


@pytest.mark.parametrize(
    ("name", "kernel", "f"),
    [
        ("matmul", lambda x, y: 0 * (x @ y), lambda x: x @ x),
        ("softmax", lambda x, axis: 0 * x, sc.nn.softmax),
        ("transpose", lambda x, axes: 0 * x.T, lambda x: x.T),
        ("reduce_sum", lambda x, axes: 0 * x.sum(axes, keepdims=True), sc.sum),
    ],
)
def test_every_family_can_be_replaced(name, kernel, f):
    with extend.kernel(name, kernel, device="cpu", replace=True):
        assert not f(sc.ones((2, 2))).any() and not sc.jit(f)(sc.ones((2, 2))).any()
    assert f(sc.ones((2, 2))).all()


def test_a_replacement_cannot_use_what_it_replaces(device):
    with (
        extend.elementwise("exp", lambda x: sc.exp(x) + 1, replace=True),
        pytest.raises(sc.ArgumentError, match="itself"),
    ):
        sc.exp(sc.ones(2, device=device))


def test_replacements_take_dynamic_dims_in_loops_and_under_grad():
    def f(x):
        return sc.scan(lambda carry, _: (sc.nn.softmax(sc.exp(carry)), None), x, None, length=2)[0][0]

    def plain(x, axis=0):
        return x / sc.sum(x, axis=axis, keepdims=True)

    slope, expected = sc.jit(sc.grad(f)), sc.grad(lambda x: plain(plain(x * x) ** 2)[0])
    extend.elementwise("exp", lambda x: x * x, lambda x, y: 2 * x, replace=True)
    extend.composite("softmax", plain, replace=True)
    for size in (3, 4, 5):
        x = sc.arange(1.0, size + 1)
        np.testing.assert_allclose(slope(x), expected(x), rtol=1e-4)
    assert slope.trace_count == 2


def test_a_devices_own_kernel_serves_inside_loops():
    extend.backend("mine")
    extend.kernel("exp", np.square, device="mine")
    x = sc.asarray([2.0], device="mine")
    assert sc.scan(lambda carry, _: (sc.exp(carry), None), x, None, length=2)[0].tolist() == [16]


def test_a_replacement_keeps_the_built_in_type():
    with extend.composite("exp", lambda x: x[:1], replace=True), pytest.raises(sc.ShapeError, match="must give"):
        sc.exp(X)
    with pytest.raises(sc.ArgumentError, match="rely on the type"):
        extend.primitive("exp", lambda x: x, np.exp, replace=True)


@pytest.mark.parametrize(
    "register",
    [
        lambda: extend.elementwise("tan", abs),
        lambda: extend.composite("softmax", abs),
        lambda: extend.primitive("matmul", abs),
        lambda: extend.kernel("tan", abs),
        lambda: extend.kernel("tan", abs, device="cpu"),
        lambda: extend.gradient("tan", abs),
        lambda: extend.transpose("reshape", abs),
        lambda: extend.batching("reshape", abs),
        lambda: extend.backend("cpu"),
        lambda: extend.importer_op("Relu", abs),
    ],
)
def test_a_name_that_exists_needs_replace(register):
    before = extend.registered()
    with pytest.raises(sc.ArgumentError, match="replace=True"):
        register()
    assert extend.registered() == before


def test_restoring_in_any_order():
    before = extend.registered()
    first = extend.kernel("sin", np.ones_like, replace=True)
    second = extend.kernel("sin", np.zeros_like, replace=True)
    first.restore()
    first.restore()
    assert sc.sin(1.0) == 0
    second.restore()
    assert float(sc.sin(1.0)) == pytest.approx(np.sin(1)) and extend.registered() == before


def test_redefining_an_op_hides_its_rules_and_restoring_takes_them_along():
    before = extend.registered()
    first = extend.primitive("mine", lambda x: x, np.negative)
    extend.gradient(first, lambda dx, x, y: -dx)
    with extend.elementwise("mine", lambda x: 2 * x, replace=True):
        assert first(1.0) == 2 and sc.grad(first)(1.0) == 2
    assert first(1.0) == -1 and sc.grad(first)(1.0) == -1
    assert "mine" in str(extend.registered())
    first.restore()
    assert extend.registered() == before
    with pytest.raises(sc.ArgumentError, match="has been restored"):
        first(1.0)


def test_a_back_end_from_scratch_with_buffers_of_its_own():
    reference = extend.NumpyBackend()

    def boxed(results):
        return [extend.Concrete(x.type, {"array": np.asarray(x.buffer)}, x.device) for x in results]

    class Boxing(extend.Backend):
        def prepare(self, primitive, types, params, device):
            return lambda *operands: boxed([reference.execute(primitive, operands, params, device)])[0]

        def compile(self, graph):
            return lambda inputs, sizes, device: graph.evaluate(inputs, sizes)

        def upload(self, array):
            return {"array": array}

        def read(self, buffer):
            return buffer["array"]

    with extend.backend("boxes", Boxing):
        x = sc.asarray(X, device="boxes")
        assert sc.jit(sc.grad(lambda x: sc.sum(x * x)))(x).to_device("cpu").tolist() == [1, 2]
    with pytest.raises(sc.DeviceError):
        sc.asarray(X, device="boxes")


def test_replacing_the_default_back_end():
    x, ran = sc.asarray(X), []

    class Noting(extend.NumpyBackend):
        def execute(self, primitive, *rest):
            ran.append(primitive.name)
            return super().execute(primitive, *rest)

    with extend.backend("cpu", Noting, replace=True):
        assert x @ x == 1.25
    count = len(ran)
    assert x @ x == 1.25 and len(ran) == count > 0


def test_a_loaded_model_follows_its_importer_ops(tmp_path):
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model = sc.load(tmp_path / "model.onnx")
    assert model(-X)["y"].tolist() == [0, 0]
    with extend.importer_op("Relu", lambda x: abs(x), replace=True):
        assert model(-X)["y"].tolist() == [0.5, 1]
    assert model(-X)["y"].tolist() == [0, 0]
