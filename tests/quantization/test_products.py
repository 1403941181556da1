"""Floats times quantized weights, under each transform, against the same op on weights that NumPy dequantized."""

import numpy as np
import pytest

import secant as sc
from secant.primitives.convolution import Geometry, conv
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.packing import Packed, pack_bits
from secant.quantization.products import quantized_conv, quantized_matmul
from secant.quantization.scheme import Plain, Scheme
from secant.tensor import wrap
from tests.interop.building import assert_close, floats, onnxruntime_session

GEOMETRY = Geometry((2,), (1,), ((1, 1),))


def integers(shape, low, high, dtype):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def matmul_case(scheme, arrays, weights, transposed):
    def function(x, *arrays):
        values = (sc.asarray(array).value for array in arrays)
        return wrap(quantized_matmul(x.value, *values, scheme=scheme, transposed=transposed, is_backward=False))

    weights = weights.T if transposed else weights
    return function, arrays, lambda x: x @ weights, (3, len(weights))


def packed():
    values, scales = integers((19, 64), 0, 16, np.uint8), floats(19, 2) / 20
    weights = ((values - np.float32(8)) * np.repeat(scales, 32, axis=1))[:, :50]
    return matmul_case(Scheme(4, "unsigned", 32, 8, Packed(50)), (pack_bits(values, 4, 32), scales), weights, True)


def by_column():
    values, scales, zeros = integers((21, 19), -99, 99, np.int8), floats(19) / 200, integers((19,), -9, 9, np.int8)
    return matmul_case(Scheme(8, "signed"), (values, scales, zeros), (np.float32(values) - zeros) * scales, False)


def grouped():
    values, scales = integers((40, 19), -99, 99, np.int8), floats(3, 19) / 200
    weights = values * np.repeat(scales, 16, axis=0)[:40]
    return matmul_case(Scheme(8, "signed", 16, 0, Plain(-2)), (values, scales), weights, False)


def blocks():
    values, scales = integers((5, 32), -99, 99, np.int8), np.float16(floats(5, 1) / 200)
    stored = np.hstack([scales.view(np.uint8), values.view(np.uint8)])
    return matmul_case(BLOCK_SCHEMES["q8_0"], (stored,), values * np.float32(scales), True)


def convolution():
    def function(x, *arrays):
        values, scheme = (sc.asarray(array).value for array in arrays), Scheme(8, "signed", zero_point=0)
        return wrap(quantized_conv(x.value, *values, scheme=scheme, geometry=GEOMETRY, spatial=None))

    values, scales = integers((3, 4, 5), -99, 99, np.int8), floats(5) / 200
    filters = sc.asarray(values * scales, device="reference").value
    return function, (values, scales), lambda x: wrap(conv(x.value, filters, geometry=GEOMETRY)), (3, 7, 4)


def gradient(f):
    return sc.grad(lambda x: sc.sin(f(x)).sum())


TRANSFORMS = {
    "eager": lambda f: f,
    "grad": gradient,
    "compiled second order": lambda f: sc.jit(gradient(gradient(f))),
    "grad of jit": lambda f: gradient(sc.jit(f)),
    "jvp": lambda f: lambda x: sc.jvp(f, (x,), (x * x,))[1],
    "vmap": lambda f: lambda x: sc.vmap(gradient(f))(sc.stack([x, 2 * x])),
    "scan": lambda f: gradient(lambda x: sc.scan(lambda _, one: (None, f(one)), None, sc.stack([x, 2 * x]))[1]),
}


@pytest.fixture(params=[packed, by_column, grouped, blocks, convolution])
def case(request):
    return request.param()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_it_acts_as_its_dequantized_weights_do(case, transform, device):
    function, arrays, plain, shape = case
    x, arrays = floats(*shape), [sc.asarray(array, device=device) for array in arrays]
    got = TRANSFORMS[transform](lambda x: function(x, *arrays))(sc.asarray(x, device=device))
    assert_close(got, np.asarray(TRANSFORMS[transform](plain)(sc.asarray(x, device="reference"))))


def test_one_program_serves_every_batch_and_exports(case, tmp_path):
    function, arrays, plain, shape = case
    compiled = sc.jit(gradient(lambda x: function(x, *arrays)))
    sc.export(compiled, tmp_path / "model.onnx", inputs={"x": sc.Spec(("batch", *shape[1:]))})
    for batch in (2, 9, 30):
        x = floats(batch, *shape[1:])
        want = np.asarray(gradient(plain)(sc.asarray(x, device="reference")))
        assert_close(compiled(x), want)
        assert_close(onnxruntime_session(tmp_path / "model.onnx").run(None, {"x": x})[0], want)


@pytest.mark.parametrize("make", [packed, by_column, convolution])
def test_scales_have_a_gradient_and_a_batch(make):
    function, (values, scales, *rest), _, shape = make()
    x = sc.asarray(floats(*shape))
    y = np.asarray(function(x, values, scales, *rest))
    slope = sc.grad(lambda scales: function(x, values, scales, *rest).sum())(scales)
    np.testing.assert_allclose((slope * scales).sum(), y.sum(), rtol=1e-4)  # since y is linear in the scales
    assert_close(
        sc.vmap(lambda own: function(x, values, own, *rest))(np.stack([scales, 2 * scales])), np.stack([y, 2 * y])
    )
