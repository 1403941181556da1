"""Stopping at the first NaN."""

import linecache

import numpy as np
import onnx
import onnx.parser
import pytest

import secant as sc


def first_nan(function, *arguments):
    function(*arguments)  # whatever this prepares and compiles must not hide the NaN
    with pytest.raises(sc.debug.NanError) as caught, sc.debug.stop_at_nan():
        function(*arguments)
    function(*arguments)
    error = caught.value
    assert error.file == __file__ and linecache.getline(error.file, error.line).strip() in str(error)
    return error


def bad(x):
    y = x - 2
    z = sc.log(y)  # here
    return sc.sum(z * 3)


def looped(x):
    return sc.scan(lambda total, item: (total + bad(item), None), 0.0, x)[0]


WAYS = {
    "eager": bad,
    "jit": sc.jit(bad),
    "nested jit": sc.jit(lambda x: sc.jit(bad)(x) + 1),
    "grad": sc.grad(bad),
    "grad of jit": sc.grad(sc.jit(lambda x: bad(x) ** 2)),
    "vmap of jit": sc.vmap(sc.jit(bad)),
    "scan": looped,
    "jit of scan": sc.jit(looped),
    "while": sc.jit(lambda x: sc.while_loop(lambda s: s > -5, lambda s: s - 2 + 0 * bad(s), x[0])),
    "cond": sc.jit(lambda x: sc.cond(x[0] > 0, bad, sc.sum, x)),
    "constant": sc.jit(lambda x: x + bad(sc.asarray(1.0, device=x.device))),
}


@pytest.mark.parametrize("function", WAYS.values(), ids=WAYS)
def test_it_names_the_op_and_the_line(function, device):
    error = first_nan(function, sc.asarray([3.0, 1.0], device=device))
    assert error.op == "log" and "# here" in str(error) and "from -1.0" in str(error)
    assert "backward" not in str(error) and isinstance(error, FloatingPointError)


def bad_backward(x):
    z = sc.sqrt(x - x)  # here: the two infinite slopes cancel
    return sc.sum(z)


def bad_product(x):
    y = sc.zeros((2, 2)) @ x  # here: an infinite slope meets a zero
    return sc.sum(sc.sqrt(y))


@pytest.mark.parametrize(
    "transform",
    [
        sc.grad,
        lambda f: sc.jit(sc.grad(f)),
        lambda f: sc.grad(sc.jit(f)),
        lambda f: sc.grad(lambda x: sc.scan(lambda total, _: (total + f(x), None), 0.0, x)[0]),
    ],
)
def test_the_backward_pass_names_the_forward_line(transform):
    for function, op in ((bad_backward, "subtract"), (bad_product, "matmul")):
        error = first_nan(transform(function), sc.ones((2, 2)))
        assert error.op == op and "the backward pass" in str(error) and "# here" in str(error)


def test_it_names_a_models_node(tmp_path):
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { t = Neg(x) [root] y = Sqrt(t) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model = sc.load(tmp_path / "model.onnx")
    error = first_nan(lambda x: model(x), np.float32([1, 2]))
    assert error.op == "sqrt" and "root" in error.place and "model.onnx" in str(error)


def test_a_nan_from_outside_is_told_apart():
    assert "held NaN already" in str(first_nan(lambda x: x + 1, sc.asarray([np.nan])))


def test_what_has_no_nan_gives_the_same_results():
    x, step = sc.asarray([3.0, 4.0]), sc.jit(sc.value_and_grad(looped))
    expected = step(x)
    with sc.debug.stop_at_nan():
        found = step(x)
        assert sc.isinf(1 / (x - x)).all() and sc.isnan(sc.full(3, sc.nan)).all()
        assert sc.jit(lambda x: sc.cond(x[0] < 0, lambda: bad(-x), x.sum))(x) == 7
    for one, other in zip(found, expected):
        np.testing.assert_allclose(one, other, rtol=1e-6)
