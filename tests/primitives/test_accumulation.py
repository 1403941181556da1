"""Matmul and convolution with narrow operands and a wider accumulator."""

import numpy as np
import pytest

import secant as sc
from secant.compiler.passes import accumulation, expansion
from secant.compiler.rewriting import rewrite
from secant.primitives.matmul import is_product, matmul
from secant.tensor import wrap
from tests.interop.building import assert_close, floats, onnxruntime_session

HALVES = [sc.float16, sc.bfloat16]
LAYERS = {
    "matmul": (sc.matmul, (2, 5, 7), (7, 3)),
    "linear": (sc.nn.linear, (5, 7), (3, 7)),
    "conv": (lambda x, w: sc.nn.conv(x, w, stride=2, padding=1), (2, 3, 7), (4, 3, 3)),
}


def operand_dtypes(graph):
    return [(tuple(x.dtype for x in n.inputs), n.outputs[0].dtype) for n in graph.nodes if is_product(n.primitive)]


def in_float64(*arrays):
    return [sc.asarray(np.asarray(x).astype(float), device="reference") for x in arrays]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("half", HALVES)
def test_16_bit_weights_meet_float32_activations_unconverted(layer, half, device):
    function, *shapes = LAYERS[layer]
    x, w = sc.asarray(floats(*shapes[0]), device=device), sc.asarray(floats(*shapes[1]).astype(half), device=device)
    assert operand_dtypes(sc.trace(function, x, w).graph) == [((sc.float32, half), sc.float32)]
    assert_close(function(x, w), np.float32(function(*in_float64(x, w))))


@pytest.mark.parametrize("layer", LAYERS)
def test_each_gradient_has_its_operands_dtype(layer, device):
    function, *shapes = LAYERS[layer]
    x, w = floats(*shapes[0]), floats(*shapes[1]).astype(sc.float16)
    gradients = sc.grad(lambda x, w: (function(x, w) ** 2).sum(), argnums=(0, 1))
    dx, dw = sc.jit(gradients)(sc.asarray(x, device=device), w)
    want = gradients(*in_float64(x, w))
    assert (dx.dtype, dw.dtype) == (sc.float32, sc.float16)
    assert_close(dx, np.float32(want[0]))
    np.testing.assert_allclose(dw, want[1], rtol=1e-3)


def test_it_passes_through_vmap_and_scan():
    x, w = floats(4, 5, 7), floats(7, 3).astype(sc.bfloat16)
    want = x @ w.astype(np.float32)
    assert_close(sc.vmap(lambda x: sc.matmul(x, w))(x), want)
    assert_close(sc.jit(lambda x, w: sc.scan(lambda _, row: (None, row @ w), None, x)[1])(x, w), want)


def test_8_bit_operands_sum_in_int32(device):
    x, y = np.full((3, 300), 255, np.uint8), np.full((300, 2), -128, np.int8)
    got = wrap(matmul(*(sc.asarray(a, device=device).value for a in (x, y)), dtype=sc.int32))
    np.testing.assert_array_equal(got, x.astype(int) @ y)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_target_that_reads_narrow_operands_gets_them(layer):
    function, *shapes = LAYERS[layer]
    gradients = sc.grad(lambda x, w: (function(x, w) ** 2).sum(), argnums=(0, 1))
    graph = sc.trace(gradients, *(floats(*shape).astype(sc.bfloat16) for shape in shapes)).graph
    narrow = accumulation.rules_for(lambda _, x, y, dtype: (x.dtype, y.dtype))
    assert set(operand_dtypes(rewrite(graph, narrow, expansion.rules))) == {((sc.bfloat16,) * 2, sc.float32)}


def test_an_accumulator_that_loses_bits_is_refused():
    with pytest.raises(sc.DTypeError, match="cannot be summed in float32"):
        matmul(*[sc.ones((2, 2), dtype=sc.float64).value] * 2, dtype=sc.float32)


def test_a_users_kernel_gets_operands_of_one_dtype():
    x, w = floats(2, 3), floats(3, 4).astype(sc.float16)
    with sc.extend.kernel("matmul", lambda x, y: 2 * (x @ y), device="cpu", replace=True):
        assert_close(sc.matmul(x, w), 2 * (x @ w))


@pytest.mark.parametrize("layer", LAYERS)
def test_an_exported_file_widens_the_operands(layer, tmp_path):
    function, *shapes = LAYERS[layer]
    x, w = floats(*shapes[0]), floats(*shapes[1]).astype(sc.float16)
    sc.export(lambda x: function(x, w), tmp_path / "model.onnx", x)
    assert_close(onnxruntime_session(tmp_path / "model.onnx").run(None, {"x": x})[0], np.asarray(function(x, w)))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_cpu_keeps_no_float32_copy_of_16_bit_weights(half, is_transposed):
    stored = floats(*((150, 811) if is_transposed else (811, 150))).astype(half)
    weight, wide = sc.asarray(stored), (stored.T if is_transposed else stored).astype(float)
    function = sc.jit(lambda x: x @ (weight.T if is_transposed else weight))
    for x in (floats(1, 811), floats(5, 811), floats(300, 811)):
        with sc.debug.profile() as profile:
            got = function(x)
        np.testing.assert_allclose(got, x @ wide, rtol=0, atol=2e-6 * np.abs(x @ wide).max())
        assert {kernel.name for kernel in profile.kernels} <= {"matmul", "matmul (gemm)", "matmul (gemv)"}  # no copies
    x = floats(811, 70)
    assert_close(sc.jit(lambda x: x.T @ (weight.T if is_transposed else weight))(x), np.float32(x.T @ wide))
