"""Each layout's numbers against NumPy, and the straight-through gradient of quantizing."""

import numpy as np
import pytest

import secant as sc
from secant.quantization.blocks import Bits, Blocks, Field, bits_at, half_at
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


def six_bits(byte, shift):
    """Q4_K's eight scales or minimums: four lie whole in their bytes, and the rest are split."""
    low = [8 * (byte + j) for j in range(4)] + [8 * (12 + j) + shift for j in range(4)]
    high = [8 * (byte + j) + 4 for j in range(4)] + [8 * (byte + j) + 6 for j in range(4)]
    return Field((Bits(4, tuple(low)), Bits(2, tuple(high))))


def test_a_format_with_two_levels_of_scales_is_one_row(device):
    values = Field((bits_at(16, 4, 256, run=32),))
    layout = Blocks(144, values, scale=(half_at(0), six_bits(4, 0)), minimum=(half_at(2, -1), six_bits(8, 4)))
    blocks = RANDOM.integers(0, 256, (6, 144), np.uint8)
    blocks[:, :4] &= 0xBF  # finite scales
    (step, offset), (a, b, c) = np.float32(blocks[:, :4].view(np.float16)).T, np.split(blocks[:, 4:16], 3, axis=1)
    scales, minimums = np.hstack([a & 63, c & 15 | a >> 6 << 4]), np.hstack([b & 63, c >> 4 | b >> 6 << 4])
    numbers = (blocks[:, 16:].reshape(6, 4, 1, 32) >> np.uint8([[0], [4]]) & 15).reshape(6, 8, 32)
    want = (step[:, None] * scales)[..., None] * numbers - (offset[:, None] * minimums)[..., None]
    matrix = tensor(Scheme(4, "unsigned", 32, 0, layout, has_minimum=True), blocks.reshape(3, 288), device=device)
    assert_close(wrap(matrix.dequantized(sc.float32)), want.reshape(3, 512))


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
