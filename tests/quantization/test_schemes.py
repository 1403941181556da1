"""Each layout's numbers against NumPy, and the straight-through gradient of quantizing."""

import gguf
import numpy as np
import pytest

import secant as sc
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.conversion import quantize
from secant.quantization.packing import Packed
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Plain, Scheme
from secant.tensor import wrap
from tests.interop.building import assert_close, floats

RANDOM = np.random.default_rng(0)


def tensor(scheme, *arrays, device="cpu"):
    return Quantized(scheme, tuple(sc.asarray(array, device=device).value for array in arrays))


def test_groups_along_either_axis_may_end_short(device):
    values, scales, zeros = RANDOM.integers(-99, 99, (7, 2), np.int8), floats(3, 2), np.int8(3)
    want = (values - np.float32(3)) * np.repeat(scales, 3, axis=0)[:7]
    by_column = tensor(Scheme(8, "signed", 3, layout=Plain(-2)), values, scales, zeros, device=device)
    assert_close(wrap(by_column.dequantized(sc.float32)), want)
    assert_close(wrap(by_column.permuted((1, 0)).dequantized(sc.float32)), want.T)


def test_packed_values_with_a_codebook_and_minimums(device):
    packed, scales, minimums = RANDOM.integers(0, 256, (3, 4), np.uint8), floats(3, 2), floats(3, 2) + 1
    scheme = Scheme(2, "unsigned", 8, 0, Packed(13), has_minimum=True, codebook=(-4, -1, 1, 5))
    values = np.float32(scheme.codebook)[packed[..., None] >> np.arange(0, 8, 2) & 3].reshape(3, 2, 8)
    want = (values * scales[..., None] + minimums[..., None]).reshape(3, 16)[:, :13]
    matrix = tensor(scheme, packed, scales, minimums, device=device)
    assert_close(wrap(matrix.dequantized(sc.float32)), want)
    assert_close(wrap(matrix.rows(sc.asarray([2, 0], device=device).value).dequantized(sc.float32)), want[[2, 0]])


@pytest.mark.parametrize("name", sorted(BLOCK_SCHEMES.keys() - {"q8_1"}))  # the gguf package does not read Q8_1
def test_blocks_give_the_bits_of_the_gguf_package(name, device):
    scheme, kind = BLOCK_SCHEMES[name], gguf.GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(0).integers(0, 256, (64, scheme.layout.size), np.uint8)
    with np.errstate(all="ignore"):
        numbers = np.abs(gguf.dequantize(blocks, kind))
    is_normal = (np.isfinite(numbers) & ((numbers == 0) | (numbers > 1e-37))).all(axis=1)
    rows = blocks[is_normal][:32].reshape(16, -1)
    got = wrap(tensor(scheme, rows, device=device).dequantized(sc.float32))
    assert np.array_equal(got, gguf.dequantize(rows, kind))


def test_arrays_that_do_not_fit_their_scheme_are_refused():
    with pytest.raises(sc.ShapeError, match="rows of 13 weights in blocks of 8"):
        tensor(Scheme(4, "unsigned", 8, 8, Packed(13)), np.zeros((3, 7), np.uint8), floats(3, 2)).dequantized(
            sc.float32
        )
    with pytest.raises(sc.ShapeError, match=r"\(3, 2\) does not fit the blocks of 4 in \(3, 9\)"):
        tensor(Scheme(8, "unsigned", 4, 0), np.zeros((3, 9), np.uint8), floats(3, 2)).dequantized(sc.float32)


def test_quantizing_to_floats_passes_the_gradient_until_it_saturates(device):
    def values(x, dtype=sc.float32):
        return wrap(quantize(x.value, x.value.like(0.5), x.value.like(1), scheme=Scheme(4, "signed"), dtype=dtype))

    x = sc.asarray([-9.0, -4.6, 0.25, 0.75, 3.1, 3.3], device=device)
    assert values(x, sc.int8).tolist() == values(x).tolist() == [-8, -8, 1, 3, 7, 7]
    assert sc.grad(lambda x: values(x).sum())(x).tolist() == [0, 2, 2, 2, 2, 0]
