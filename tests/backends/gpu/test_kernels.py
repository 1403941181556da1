"""Each way of dividing work among threads, at sizes that call for it, against the reference back end in float64."""

import re

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.gpu.kernels import gemm
from tests.backends.gpu import checks
from tests.backends.gpu.checks import floats, integers, with_gradients
from tests.ops.checks import assert_exact


def normalised(x, axis):
    centred = x - sc.mean(x, axis=axis, keepdims=True)
    return centred * sc.rsqrt(sc.mean(centred * centred, axis=axis, keepdims=True)), sc.max(x, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300, 7), 1),
        ((70, 384), 1),
        ((3, 1001), 1),
        ((2, 140_000), 1),
        ((900, 64), 0),
        ((70_001, 3), 0),
        ((5, 40, 8, 12), (1, 3)),
    ],
    ids=str,
)
def test_reductions_and_passes(check, shape, axis):
    check(lambda x: (*normalised(x, axis), sc.sum(x * x, axis=axis)), floats(*shape))


def test_softmax_and_attention_with_their_gradients(check):
    def attend(q, k, v):
        return nn.softmax(q @ k.mT / 4, axis=-1) @ v

    check(with_gradients(attend, 3), *(floats(3, 2, 40, 16) for _ in range(3)))


def test_long_integer_reductions_are_exact(check):
    check(
        lambda x, y: (sc.sum(x // y), sc.max(x), sc.any(x == 5)), integers(2**62, 270_001), integers(2**40, 270_001) | 1
    )


@pytest.mark.parametrize("tile", gemm.TILES, ids=str)
@pytest.mark.parametrize("is_software", [True, False], ids=["looped", "unrolled"])
def test_each_tile_with_ragged_edges_and_an_epilogue(variant, monkeypatch, tile, is_software):
    monkeypatch.setattr(gemm, "TILES", [tile])
    operands = floats(2, 133, 52), floats(52, 140), floats(140)
    checks.check(lambda x, y, bias: nn.relu(x @ y + bias), *operands, device=variant(is_software=is_software))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: x.mT @ y.mT, [(2, 36, 44), (2, 40, 36)]),
        (lambda x, y: x[1:] @ y[:, ::-1], [(38, 35), (35, 33)]),
        (lambda x, y: sc.tanh(x @ y / 100), [(9, 70_001), (70_001, 10)]),
        (lambda x, y: sc.tanh(x @ y / 100), [(2, 70_001), (70_001, 3)]),
        (lambda x, y: x @ y.T, [(1, 512), (300, 512)]),
    ],
    ids=["transposed", "unaligned", "long K", "long K and thin", "one row"],
)
def test_matmuls_of_any_layout(check, function, shapes):
    check(function, *(floats(*shape) for shape in shapes), tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_matmuls_wrap_around(check, dtype):
    check(sc.matmul, *(integers(np.iinfo(dtype).max, 40, 40).astype(dtype) for _ in range(2)))


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 8, 13, 12), (12, 8, 3, 3), {"padding": 1}),
        ((2, 18, 15, 11), (20, 9, 3, 2), {"padding": (2, 1), "stride": (2, 1), "dilation": (1, 2), "groups": 2}),
        ((2, 8, 20, 20), (8, 1, 3, 3), {"padding": 1, "groups": 8}),
    ],
    ids=["plain", "grouped", "depthwise"],
)
def test_convolutions_with_their_gradients(check, image, filters, options):
    check(with_gradients(lambda x, w: nn.conv2d(x, w, **options)), floats(*image), floats(*filters))


@pytest.mark.parametrize(("rows", "count"), [(3, 70_000), (500, 700)])
def test_gathering_and_its_gradient_with_repeated_indices(check, rows, count):
    check(with_gradients(lambda x, i: x[i], 1), floats(rows, 4), integers(rows, count), tolerance=1e-5)


def test_the_last_write_to_an_index_wins(check):
    def written(x, indices, updates):
        x = x.copy()
        x[indices] = updates
        return x

    check(written, floats(50, 3), integers(50, 2000), floats(2000, 3), tolerance=0)


def test_running_sums_and_products_longer_than_a_loop(check):
    x = 1 + floats(2, 70_001) / 1000
    check(lambda x: (sc.cumulative_sum(x, axis=1), sc.cumulative_prod(x, axis=1)), x, tolerance=5e-5)
    check(with_gradients(lambda x: sc.cumulative_sum(x, axis=0), 1), floats(200, 3))


def test_pooling_and_padding_with_their_gradients(check):
    check(with_gradients(lambda x: nn.max_pool2d(sc.pad(x, 1), 3, 2, 1), 1), floats(2, 8, 17, 17))


def test_tensors_that_lie_in_several_buffers(variant):
    def function(x, y, i):
        return sc.tanh(x @ y), sc.sum(x, axis=0), x[i].T, sc.cumulative_sum(x, axis=1), x.astype(sc.int64)

    checks.check(function, floats(90, 64), floats(64, 48), integers(90, 70), device=variant(page_bytes=16384))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: x @ y, [(200, 52), (52, 140)]),
        (lambda x: nn.softmax(x), [(70, 384)]),
        (lambda x: sc.cumulative_sum(x, axis=0), [(20, 700)]),
    ],
    ids=["matmul", "passes", "running sum"],
)
def test_a_long_kernel_is_cut_into_several_submits(variant, function, shapes):
    name, operands = variant(most_work=300_000), [floats(*shape) for shape in shapes]
    checks.check(function, *operands, device=name)
    with sc.debug.gpu_traffic() as traffic:
        np.asarray(sc.jit(function)(*(sc.asarray(x, device=name) for x in operands)))
    assert traffic.submits == traffic.dispatches > 2


def test_reductions_of_many_dtypes_fit_the_portable_workgroup_memory():
    def function(x):
        whole = x.astype(sc.int64)
        pairs = whole.astype(sc.complex64)
        return sc.sum(whole, axis=0), sc.sum(pairs, axis=0), sc.sum(sc.real(pairs * pairs), axis=0)

    x = integers(1000, 900, 64).astype(np.float32)
    checks.check(function, x)
    for shader in sc.debug.generated_code(function, x, language="wgsl").split("struct Uniforms"):
        arrays = re.findall(r"var<workgroup> \w+: array<(.+), (\d+)>", shader)
        assert sum((8 if "vec2" in type else 4) * int(count) for type, count in arrays) <= 16384


def test_a_group_is_cut_to_the_bindings_that_there_are(check):
    def function(x, w, *terms):
        sums = [sum(terms[:count], x @ w) for count in range(len(terms))]
        return *sums[::3], *normalised(sums[-1] * terms[0] + terms[1], -1)

    check(function, *(floats(6, 6) for _ in range(16)))


def test_what_no_kernel_can_bind_runs_on_the_cpu(variant):
    x = floats(90, 64)
    with sc.profile() as profile:
        assert_exact(sc.asarray(x, device=variant(page_bytes=1024)) * 2, x * 2)
    assert [kernel.where for kernel in profile.kernels if kernel.name == "multiply"] == ["cpu"]


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.float16], ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize("shape", [(32, 64), (33, 63)], ids=["vectors", "single elements"])
def test_narrow_dtypes_take_their_own_size(gpu, dtype, shape):
    x, rows = integers(100, *shape).astype(dtype), integers(shape[0], 7)
    with sc.debug.gpu_traffic() as traffic:
        moved = sc.jit(lambda x: (x[::-1], x.T, x[rows]))(sc.asarray(x, device=gpu))
        for found, expected in zip(moved, (x[::-1], x.T, x[rows])):
            assert_exact(found, expected)
    assert traffic.uploaded_bytes == x.nbytes + rows.nbytes
    assert traffic.downloaded_bytes == 2 * x.nbytes + x[rows].nbytes


@pytest.mark.parametrize("k", [64, 35], ids=["vectors", "single elements"])
def test_a_matmul_widens_its_operands_in_registers(gpu, k):
    x, y = floats(40, k).astype(np.float16), floats(k, 36).astype(np.float16)
    with sc.debug.gpu_traffic() as traffic:
        found = np.asarray(sc.asarray(x, device=gpu) @ y)
    assert traffic.dispatches == 1
    np.testing.assert_allclose(found, x.astype(float) @ y.astype(float), rtol=2.0**-11, atol=1e-5)
