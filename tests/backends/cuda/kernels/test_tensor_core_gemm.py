"""Matmuls and convolutions on tensor cores, by `wgmma` and by `mma.sync`."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cuda.kernels import gemm
from secant.backends.cuda.kernels.slabs import Way
from secant.base.dtypes import bfloat16, float16, float32, int8, int32, uint8
from secant.primitives.accumulation import accumulated_in
from secant.primitives.matmul import matmul
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.tensor import wrap
from tests.backends.gpu import test_quantized as quantized
from tests.backends.gpu.checks import RNG, check, floats, with_gradients
from tests.ops.checks import assert_close
from tests.simulator import tensor_cores

TILES = {"wgmma": gemm.WARPGROUP_TILES, "mma": gemm.WARP_TILES}
COPIED, TRANSPOSED, FETCHED = Way


@pytest.fixture(params=TILES)
def instruction(request):
    return request.param


@pytest.fixture
def device(instruction, device_with):
    return device_with(instruction)


def used(launched):
    return [arguments for name, arguments in launched if name == "tensor_core_gemm_kernel"]


def prefer(monkeypatch, tile):
    monkeypatch.setitem(vars(tile), "speed", 1e6)


def numbers(dtype, *shape):
    return RNG.integers(0, 256, shape).astype(dtype) if dtype.itemsize == 1 else floats(*shape).astype(dtype)


def times(x, y):
    """With the sums as they are, unrounded."""
    return wrap(matmul(x.value, y.value, **accumulated_in(int32 if x.dtype.itemsize == 1 else float32, x, y)))


def product(device, x, y, layout="NN"):
    """An operand with a "T" lies transposed in memory."""
    stored = [sc.asarray(z.mT.copy() if flag == "T" else z, device=device) for z, flag in zip((x, y), layout)]
    return np.asarray(sc.jit(lambda *zs: times(*(z.mT if f == "T" else z for z, f in zip(zs, layout))))(*stored))


def check_product(device, x, y, layout="NN"):
    found, expected = product(device, x, y, layout), x.astype(float) @ y.astype(float)
    assert abs(found - expected).max() <= (0 if found.dtype == int32 else 5e-7) * abs(expected).max()


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("dtype", [bfloat16, float32, int8], ids=str)
def test_aligned_operands_in_every_layout(device, dtype, layout, launched):
    check_product(device, numbers(dtype, 80, 272), numbers(dtype, 272, 48), layout)
    across = TRANSPOSED if dtype == bfloat16 else FETCHED
    along = FETCHED if dtype == float32 else COPIED
    assert used(launched)[0].ways == (COPIED if layout[0] == "N" else across, across if layout[1] == "N" else along)


@pytest.mark.parametrize(
    ("left", "right", "layout"),
    [(float16, float16, "NN"), (float32, float32, "TT"), (uint8, int8, "NT"), (float32, bfloat16, "TN")],
    ids=str,
)
def test_odd_sizes_with_a_broadcast_batch(device, left, right, layout, launched):
    check_product(device, numbers(left, 2, 1, 19, 131), numbers(right, 2, 131, 67), layout)
    assert used(launched)[0].ways == (FETCHED, FETCHED)


@pytest.mark.parametrize(
    ("number", "dtype", "layout"),
    [(0, bfloat16, "TN"), (0, int8, "NT"), (1, float16, "NT"), (1, int8, "NN"), (1, float32, "NT"), (2, float32, "TN")],
    ids=str,
)
def test_large_tiles(device, instruction, number, dtype, layout, launched, monkeypatch):
    number += dtype == float32 and instruction == "mma"  # whose second tile has too few registers to split
    prefer(monkeypatch, TILES[instruction][number])
    check_product(device, numbers(dtype, 144, 336), numbers(dtype, 336, 208), layout)
    assert used(launched)[0].tile is TILES[instruction][number]


def test_several_bands_of_tiles(device, instruction, launched, monkeypatch):
    prefer(monkeypatch, TILES[instruction][-1])
    check_product(device, numbers(bfloat16, 600, 8), numbers(bfloat16, 8, 72))
    assert used(launched)[0].problem.grid == (1, 1, 10, 2)


@pytest.mark.parametrize("columns", [20, 21])
@pytest.mark.parametrize("k_size", [100, 900])
def test_an_epilogue_with_and_without_split_k(device, k_size, columns, launched):
    def layer(x, weight, bias, residual):
        y = x @ weight + bias
        return sc.tanh(y / 8) + residual, y

    check(layer, floats(37, k_size), floats(k_size, columns), floats(columns), floats(37, columns), device=device)
    assert (used(launched)[0].problem.grid[0], len(launched)) == ((1, 1) if k_size == 100 else (4, 2))


@pytest.mark.parametrize("right", [float32, bfloat16], ids=str)
def test_infinities_nans_and_the_largest_floats(device, right, launched):
    x, y = floats(32, 64), floats(64, 32).astype(right)
    x[0, 0], x[1, 1], x[2, 2], x[3, 3], x[4, 4] = np.inf, -np.inf, np.nan, np.finfo(float32).max, -3.4027e38
    y[0, :3], y[1, 3], y[5, 4], y[6, 5], x[5:7, 5] = (1, 0, np.inf), -np.inf, np.inf, np.nan, (1, 0)
    y[7, 6], x[:, 7] = 3.3895e38 if right == bfloat16 else np.finfo(float32).max, x[:, 7] / 8
    y[3:5], y[:, 6] = y[3:5] / 2, y[:, 6] * (np.arange(64) == 7)  # no two huge terms cancel
    x[3:5, 7] = 0
    with np.errstate(all="ignore"):
        expected = (x.astype(float)[:, :, None] * y.astype(float)).sum(axis=1)
    np.testing.assert_allclose(product(device, x, y), expected, rtol=5e-7, atol=3e-6)
    assert used(launched)


@pytest.mark.usefixtures("stand_in")
def test_float32_does_not_drift_where_sums_are_truncated(device, launched, monkeypatch):
    def truncated(x):
        nearest = x.astype(float32)
        return np.where(abs(nearest) > abs(x), np.nextafter(nearest, float32.type(0)), nearest)

    monkeypatch.setattr(tensor_cores, "rounded", truncated)  # as real tensor cores do
    check_product(device, abs(floats(16, 1024)), abs(floats(1024, 16)))
    assert used(launched)


@pytest.mark.parametrize("channels", [3, 16])
def test_a_convolution_and_its_gradients(device, channels, launched):
    function = with_gradients(lambda x, weight: sc.nn.conv2d(x, weight, stride=(1, 2), padding=(1, 2), dilation=(1, 2)))
    check(function, floats(2, channels, 9, 13), floats(24, channels, 3, 3), device=device)
    assert len(used(launched)) == (2 if channels == 3 else 3)


def test_filters_that_many_pixels_read_are_packed_first(device, launched, monkeypatch):
    monkeypatch.setattr(gemm, "ROWS_TO_PACK", 64)
    check(lambda x, weight: sc.nn.conv2d(x, weight, groups=2), floats(1, 8, 11, 11), floats(18, 4, 3, 3), device=device)
    assert used(launched)[0].problem.right.has_k_vectors


def test_an_infinite_tap_adds_nothing_where_a_transposed_convolution_skips_it(device, launched):
    x, weight = abs(floats(1, 16, 6, 6)), floats(16, 16, 3, 3)
    weight[1, 2, 0, 0], weight[3, 4, 1, 1] = np.inf, np.nan
    found, expected = (sc.nn.conv_transpose2d(sc.asarray(x, device=name), weight) for name in (device, "reference"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.isfinite(expected[0, 2, -1]).all() and used(launched)[0].problem.nest.form.skips_padding


def test_quantized_weights_are_dequantized_on_their_way(device, launched):
    scheme = BLOCK_SCHEMES["q4_k"]
    quantized.check(device, scheme, quantized.blocks(scheme), 33, transposed=True)
    assert used(launched)[0].problem.nest.quantized


def test_mixed_precision_training_multiplies_only_bfloat16(device, launched):
    def gradients(weights, x):
        return sc.grad(lambda weights: sc.sum(sc.tanh(sc.tanh(x @ weights[0]) @ weights[1]) ** 2))(weights)

    weights, x = [floats(40, 48) / 4, floats(48, 32) / 4], floats(56, 40)
    found = sc.jit(gradients, precision="bfloat16")(weights, sc.asarray(x, device=device))
    assert [own.precision.left for own in used(launched)] == [bfloat16] * 5
    for actual, expected in zip(found, gradients(weights, sc.asarray(x, device="reference"))):
        assert actual.dtype == float32
        assert_close(actual, np.asarray(expected), 2e-2)


@pytest.mark.parametrize(("capability", "dtypes"), [((7, 5), []), ((8, 9), [bfloat16]), ((12, 0), [bfloat16])])
def test_only_fast_tf32_is_used_for_float32(cuda_variant, capability, dtypes, launched):
    sc.synchronize(device := cuda_variant(capability=capability))
    launched.clear()
    for dtype in (float32, bfloat16):
        check_product(device, numbers(dtype, 32, 32), numbers(dtype, 32, 32))
    assert [own.precision.left for own in used(launched)] == dtypes
