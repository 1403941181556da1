"""The GEMM that dequantizes as it reads, against the reference back end's `dequantize`."""

import gc

import numpy as np
import pytest

import secant as sc
from secant.compiler.prepacking import prepacked_bytes
from secant.quantization.blocks import BLOCK_SCHEMES, NONLINEAR_4
from secant.quantization.packing import Packed
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Plain, Scheme
from secant.tensor import wrap
from tests.backends.gpu.checks import RNG, floats
from tests.ops.checks import assert_close

ROWS = 20


def random_bytes(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(dtype)


def matrix_of(scheme, arrays, device=None):
    return Quantized(scheme, tuple(sc.asarray(array, device=device).value for array in arrays))


def dequantized(scheme, arrays):
    with np.errstate(all="ignore"):
        return np.asarray(wrap(matrix_of(scheme, arrays, "reference").dequantized(sc.float32)))


def blocks(scheme):
    """Rows of 512 weights, from those random blocks whose scales are neither tiny nor huge."""
    candidates = random_bytes(6000, scheme.layout.size)
    largest = abs(dequantized(scheme, [candidates])).max(axis=1)
    count = ROWS * 512 // scheme.layout.values.length
    return [np.resize(candidates[(largest > 1) & (largest < 1000)], (count, scheme.layout.size)).reshape(ROWS, -1)]


CASES = {name: (scheme, blocks) for name, scheme in BLOCK_SCHEMES.items()} | {
    "by tensor": (Scheme(), lambda _: [random_bytes(ROWS, 132), floats(), random_bytes()]),
    "by column": (Scheme(8, "signed", 0, 0), lambda _: [random_bytes(ROWS, 132, dtype=np.int8), floats(132)]),
    "groups of rows": (Scheme(8, "unsigned", 3, 9, Plain(-2)), lambda _: [random_bytes(ROWS, 131), floats(7, 131)]),
    "odd groups": (Scheme(8, "unsigned", 6, 0), lambda _: [random_bytes(ROWS, 128), np.float16(floats(ROWS, 22))]),
    "2 bits": (
        Scheme(2, group_size=16, layout=Packed(130)),
        lambda _: [random_bytes(ROWS, 36), floats(ROWS, 9), random_bytes(ROWS, 9) % 4],
    ),
    "codebook and minimum": (
        Scheme(4, "unsigned", 32, 0, Packed(128), has_minimum=True, codebook=NONLINEAR_4),
        lambda _: [random_bytes(ROWS, 64), floats(ROWS, 4), floats(ROWS, 4)],
    ),
}


def check(device, scheme, arrays, rows, transposed, dtype=np.float32, tolerance=3e-6):
    weights = dequantized(scheme, arrays).astype(float)
    weights = weights.mT if transposed else weights
    x, tensors = floats(rows, weights.shape[-2]).astype(dtype), [sc.asarray(a, device=device) for a in arrays]
    function = sc.jit(lambda x: wrap(matrix_of(scheme, tensors).times(x.value, transposed)))
    gc.collect()
    before = prepacked_bytes()
    with sc.profile() as profile:
        assert_close(function(sc.asarray(x, device=device)), x @ weights, tolerance)
    assert prepacked_bytes() <= before
    return {kernel.name for kernel in profile.kernels if kernel.name not in ("upload", "download")}


@pytest.mark.parametrize("case", CASES)
def test_one_row_by_each_scheme(gpu, case):
    scheme, make = CASES[case]
    assert check(gpu, scheme, make(scheme), 1, transposed=True) == {"quantized_matmul"}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("case", ["q4_0", "by column", "2 bits"])
def test_tiles_in_both_orientations(gpu, case, transposed):
    scheme, make = CASES[case]
    assert check(gpu, scheme, make(scheme), 33, transposed) == {"quantized_matmul"}


def test_half_precision_activations(gpu):
    scheme, make = CASES["by column"]
    assert "quantized_matmul, convert" in check(gpu, scheme, make(scheme), 2, False, np.float16, tolerance=1e-3)


def test_a_batch_of_matrices_keeps_no_float_copy_either(gpu):
    check(gpu, Scheme(zero_point=3), [random_bytes(2, 40, 30), floats(2, 1, 30)], 3, transposed=False)
