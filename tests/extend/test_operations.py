"""Users' elementwise ops, composites and primitives, and their rules."""

import numpy as np
import pytest

import secant as sc
from secant import extend
from secant.extend import ArrayType


def weighted():
    return extend.elementwise("weighted", lambda x, w: x * x * w, lambda x, w, y: 2 * x * w, lambda x, w, y: x * x)


def test_elementwise_converts_like_a_built_in_op():
    op = weighted()
    assert op([1, 2], 3).tolist() == [3, 12] and op([1, 2], 3).dtype == sc.float32
    assert op(np.float64([2]), 0.1).tolist() == [4 * 0.1]
    assert op(sc.ones((2, 1), dtype=sc.float16), sc.ones(3, dtype=sc.float16)).dtype == sc.float16
    assert op(sc.ones((0, 2)), 1).shape == (0, 2)
    out = sc.zeros(2)
    assert op([1.0, 2.0], 1.0, out=out) is out and out.tolist() == [1, 4]
    with pytest.raises(sc.ShapeError, match=r"weighted: .*broadcast"):
        op(sc.ones(2), sc.ones(3))
    with pytest.raises(sc.DTypeError, match="x1"):
        op("text", 1)


def test_elementwise_under_every_transform(device):
    op = weighted()
    x, w = sc.asarray([[1.0, 2.0], [3.0, 4.0]], device=device), sc.asarray([5.0, 6.0], device=device)

    def results(f):
        def total(x, w):
            return sc.sum(sc.sin(f(x, w)))

        return [
            *sc.grad(total, argnums=(0, 1))(x, w),
            sc.jit(sc.hessian(total))(x, w),
            sc.jvp(f, (x, w), (x, w))[1],
            sc.vmap(f, in_axes=(None, 0))(x, w),
            sc.grad(lambda w: sc.vmap(sc.jit(total), in_axes=(0, None))(x, w).sum())(w),
            sc.grad(lambda w: sc.scan(lambda c, row: (c + total(row, w), None), 0.0, x)[0])(w),
        ]

    for mine, built_in in zip(results(op), results(lambda x, w: x * x * w), strict=True):
        assert mine.device == device
        np.testing.assert_allclose(mine, built_in, rtol=1e-5, atol=1e-5)


def test_own_derivative_survives_vmap_and_zero_stays_zero():
    through = extend.elementwise("through", sc.floor, lambda x, y: 1)
    assert sc.grad(lambda x: sc.vmap(through)(x).sum())(sc.ones(2)).tolist() == [1, 1]
    root = extend.elementwise("root", sc.sqrt, lambda x, y: 0.5 / y)
    assert sc.grad(lambda x: sc.where(x > 0, root(x), 0).sum())(sc.asarray([-1.0, 0, 4])).tolist() == [0, 0, 0.25]


def test_a_composite_keeps_its_own_gradient_under_vmap():
    floored = extend.composite("floored", lambda x, n: sc.floor(x) * n)
    extend.gradient(floored, lambda dx, x, n, y: dx * n, None)
    lanes = sc.vmap(floored, in_axes=(0, None))
    assert sc.grad(lambda x: lanes(x, 3).sum())(sc.ones(2)).tolist() == [3, 3]
    extend.batching(floored, floored)
    assert sc.grad(lambda x: lanes(x, 3).sum())(sc.ones(2)).tolist() == [3, 3]


def test_without_a_derivative_the_arithmetic_is_differentiated():
    power = extend.elementwise("my_power", lambda x, n: x**n)
    assert sc.grad(lambda x: power(x, n=3))(2.0) == 12


def test_one_trace_serves_every_size():
    op = weighted()
    steps = extend.primitive("steps", lambda x: ArrayType((x.shape[0] - 1,), x.dtype), np.diff)
    centred = extend.composite("centred", lambda x: x - sc.sum(x) / x.shape[0])
    f = sc.jit(lambda x: centred(steps(op(x, 2))))
    for size in range(4, 9):
        expected = np.diff(2.0 * np.arange(size) ** 2)
        np.testing.assert_allclose(f(sc.arange(float(size))), expected - expected.mean(), atol=1e-5)
    assert f.trace_count == 2


def test_several_results(device):
    both = extend.primitive("sincos", lambda x: (x, x), lambda x: (np.sin(x), np.cos(x)), results=2)
    extend.gradient(both, lambda dx, x, y: (dx * y[1], -dx * y[0]))
    extend.batching(both, both)
    halves = extend.composite("halves", lambda x: (x / 2, x * 2), results=2)
    x = sc.asarray([0.5, 1.0], device=device)
    slope = sc.jit(sc.vmap(sc.grad(lambda x: both(halves(x)[1])[1])))(x)
    np.testing.assert_allclose(slope, -2 * np.sin([1, 2]), rtol=1e-6)
    assert halves(x)[0].tolist() == [0.25, 0.5]


def test_a_kernel_for_the_cpu_alone():
    op = extend.primitive("only_here", lambda x: x)
    extend.kernel(op, np.negative, device="cpu")
    assert op([1.0]).tolist() == sc.jit(lambda: op([1.0]))().tolist() == [-1]
    with pytest.raises(sc.UnsupportedError, match="no kernel"):
        op(sc.ones(1, device="reference"))


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda x: x[:1], sc.ShapeError, r"kernel of 'bad' gave the shape \(1,\), but must give \(3,\)"),
        (lambda x: x.astype(np.float64), sc.DTypeError, "gave float64, but must give float32"),
        (lambda x: None, sc.DTypeError, "NumPy arrays, not NoneType"),
        (lambda x: (x, x), sc.ShapeError, "2 results"),
        (lambda x: np.negative(x, out=x), ValueError, "read-only"),
    ],
)
def test_a_wrong_kernel_is_an_error(kernel, error, message, device):
    bad, x = extend.primitive("bad", lambda x: x, kernel), sc.ones(3, device=device)
    for run in (bad, sc.jit(lambda x: bad(x + 1) * 2)):
        with pytest.raises(error, match=message):
            run(x)
    assert x.tolist() == [1, 1, 1]


def test_a_kernel_may_reuse_its_own_array():
    scratch = np.zeros(2, np.float32)
    op = extend.primitive("reusing", lambda x: x, lambda x: np.add(x, 1, out=scratch))
    first, _ = op(sc.zeros(2)), op(sc.ones(2))
    assert first.tolist() == [1, 1]


def test_wrong_rules_are_errors():
    op, x = extend.primitive("same", lambda x: x, np.copy), sc.ones((2, 3))
    slope = sc.grad(lambda x: op(x).sum())
    with pytest.raises(sc.UnsupportedError, match="same"):
        slope(x)
    for rules, message in [
        ([lambda dx, x, y: dx[0]], "gave the shape"),
        ([lambda dx, x, y: x], "does not use its first argument"),
        ([None, None], "2 rules for 1 operands"),
    ]:
        with extend.gradient(op, *rules), pytest.raises(sc.SecantError, match=message):
            slope(x)
    extend.gradient(op, lambda dx, x, y: op(dx))
    with extend.transpose(op, lambda ct, x: ct.T), pytest.raises(sc.ShapeError, match="transpose of 'same'"):
        slope(x)
    with extend.batching(op, lambda x: x[0]), pytest.raises(sc.ShapeError, match="batching rule of 'same'"):
        sc.vmap(op)(x)


def test_wrong_definitions_are_errors():
    outside, x = sc.ones(2), sc.ones(2)
    with pytest.raises(sc.TraceError, match="from outside"):
        extend.composite("stale", lambda x: x + outside)(x)
    with pytest.raises(sc.ShapeError, match="negative"):
        extend.primitive("impossible", lambda x: ArrayType((-1,), x.dtype), np.copy)(x)
    with pytest.raises(sc.DTypeError, match="must return"):
        extend.primitive("untyped", lambda x: x.shape, np.copy)(x)
    with pytest.raises(sc.DTypeError, match="hashable"):
        extend.composite("scaled", lambda x, by: x * by)(x, by=np.ones(2))
    with pytest.raises(sc.ArgumentError, match="no primitive or composite 'mean'"):
        extend.kernel(sc.mean, np.mean)
    for name in ("checked", "call", "place", "scan"):
        with pytest.raises(sc.ArgumentError, match="steers or guards"):
            extend.kernel(name, np.copy, replace=True)


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: extend.importer_op("Gate", lambda x, **options: x), r"\*\*options .* Name the node's inputs"),
        (lambda: extend.importer_op("Gate", max), "does not tell its parameters"),
        (lambda: extend.elementwise("same", abs, dtypes=sc.float32), "dtypes must be a list"),
        (lambda: extend.elementwise("same", abs, dtypes="float32"), "dtypes must be a list"),
        (lambda: extend.primitive("same", lambda x: x, 0), "kernel must be a function"),
    ],
)
def test_a_wrong_argument_is_named_as_it_is_registered(register, message):
    with pytest.raises(sc.SecantError, match=message):
        register()


def test_an_onnx_node_needs_the_type_of_its_result(tmp_path):
    with extend.elementwise("same", lambda x: x) as same:
        extend.onnx_form(same, lambda x: extend.onnx_node("Identity", x, like=x.shape))
        with pytest.raises(sc.DTypeError, match="like must be a tensor"):
            sc.export(same, tmp_path / "same.onnx", [sc.ones(2)])


@pytest.mark.parametrize("name", ["softplus", "hardswish", "layer_norm", "max_pool", "resize"])
def test_the_plain_name_of_a_layer_is_free_for_a_users_op(name):
    with extend.elementwise(name, lambda x: 2 * x) as doubled:
        assert doubled(3.0).item() == 6
