"""A few rows by weights that lie along K, and by chosen experts. `test_quantized.py` has one row by each scheme."""

import numpy as np
import pytest

import secant as sc
from secant.base.dtypes import bfloat16, float16, float32
from secant.quantization.experts import expert_matmul
from secant.tensor import wrap
from tests.backends.gpu import test_quantized as quantized
from tests.backends.gpu.checks import floats
from tests.ops.checks import assert_close


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(1, 37, bfloat16), (7, 12, float16), (3, 9, float32)], ids=str)
def test_dense_weights_with_an_epilogue(gpu, rows, columns, dtype, launched):
    x, weight, bias = floats(rows, 201)[:, 1:], floats(columns, 200).astype(dtype), floats(columns)
    layer = sc.jit(lambda x, weight: sc.maximum(sc.matmul(x, weight.mT) + bias, 0))
    found = layer(sc.asarray(x, device=gpu), sc.asarray(weight, device=gpu))
    assert_close(found, np.maximum(x @ weight.astype(float).T + bias, 0), 3e-6)
    assert launched[-1][0] == "gemv_kernel"


@pytest.mark.parametrize("case", ["q5_0", "odd groups", "codebook and minimum"])
def test_several_rows_by_quantized_weights(gpu, case, launched):
    scheme, make = quantized.CASES[case]
    quantized.check(gpu, scheme, make(scheme), 5, transposed=True)
    assert launched[-1][0] == "gemv_kernel"


@pytest.mark.parametrize(
    ("case", "transposed"), [("q4_k", True), ("q8_0", False), ("2 bits", True), (None, True), (None, False)]
)
def test_only_the_chosen_experts_are_read(gpu, case, transposed, launched):
    scheme, make = quantized.CASES[case] if case else (None, lambda _: [floats(20, 72).astype(float16)])
    arrays, experts = [array.reshape(2, 10, -1) for array in make(scheme)], np.array([1, 0, -1, 1, 2**32])
    weights = (quantized.dequantized(scheme, arrays) if scheme else arrays[0]).astype(float)
    chosen = (weights.mT if transposed else weights)[experts.clip(0, 1)]
    x = floats(5, chosen.shape[1])

    def times(*tensors):
        return 2 * wrap(expert_matmul(*(tensor.value for tensor in tensors), scheme=scheme, transposed=transposed))

    with sc.profile() as profile:
        found = sc.jit(times)(*(sc.asarray(array, device=gpu) for array in (x, experts, *arrays)))
    assert_close(found, 2 * np.einsum("rk,rkn->rn", x, chosen), 3e-6)
    assert [kernel.name for kernel in profile.kernels if kernel.where == gpu] == ["expert_matmul, multiply"]
    assert (launched[-1][0] == "gemv_kernel") == (transposed and case != "2 bits")  # whose rows have 130 weights
