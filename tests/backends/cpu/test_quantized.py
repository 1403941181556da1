"""The quantized and bfloat16 GEMMs against NumPy, in every form that an instruction set gives them."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.kernels import instructions
from secant.primitives.convolution import Geometry, conv
from secant.quantization import products, ranges
from secant.quantization.packing import Packed
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme
from secant.tensor import wrap
from secant.transforms.jit import Jitted
from tests.backends.cpu.instruction_sets import SETS, assembly_of


def compiled(composite, dynamic=False, **params):
    def function(*operands):
        return wrap(composite(*(x.value for x in operands), **params))

    return Jitted(function, dynamic_dims=(lambda shapes: [["n"] * len(shape) for shape in shapes]) if dynamic else None)


def integers(shape, low=0, high=255, dtype=np.uint8):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def assert_exact(x, y, x_zero, y_zero, dynamic=False):
    x_zero, y_zero = np.asarray(x_zero, x.dtype), np.asarray(y_zero, y.dtype)
    got = compiled(products.integer_matmul, dynamic)(x, y, x_zero, y_zero)
    assert got.dtype == sc.int32
    np.testing.assert_array_equal(got, (x.astype(float) - x_zero) @ (y.astype(float) - y_zero))


@pytest.mark.parametrize("sizes", [(2, 3, 64), (9, 33, 127), (203, 811, 191), (17, 384, 1085)])
@pytest.mark.parametrize(
    ("activations", "weights"),
    [((110, 150), (-30, 30)), ((0, 255), (-64, 64)), ((0, 255), (-128, 127))],
    ids=["short sums", "pairs", "saturating"],
)
def test_int8_gemms_are_exact(form, sizes, activations, weights):
    x, y = integers(sizes[:2], *activations), integers(sizes[1:], *weights, np.int8)
    assert_exact(x, y, 131, integers(sizes[2:], -128, 127, np.int8))


def test_int8_gemms_are_exact_on_both_sides_of_each_bound(form):
    """16 equal products meet in a short sum, and 2 in a pair."""
    for value, zero, pair in [(255, 0, (64, 64)), (255, 0, (64, 65)), (255, 0, (-64, -64)), (255, 0, (-64, -65)),
                              (255, 0, (-128, -128)), (0, 255, (127, 127)), (255, 0, (8, 8)), (255, 0, (8, 9)),
                              (255, 224, (64, 64)), (255, 223, (64, 64)), (223, 255, (-64, -64)),
                              (222, 255, (64, 64))]:  # fmt: skip
        weights = np.tile(np.array(pair, np.int8)[:, None], (200, 64))
        assert_exact(np.full((7, 400), value, np.uint8), weights, zero, np.zeros(64))


def test_one_outlier_is_noticed_wherever_it_lies(form):
    for place in range(0, 400, 13):
        x, y = np.full((7, 400), 250, np.uint8), np.ones((400, 64), np.int8)
        x[place % 7, place & -32 :][:32], y[place & -32 :, place % 64][:32] = 0, 60
        assert_exact(x, y, 250, np.zeros(64))
        y[place & -2 :, 63 - place % 64][:2] = 127
        assert_exact(x, y, 0, np.zeros(64))


@pytest.mark.parametrize("zero", [0, 64, 131, 200, 255])
@pytest.mark.parametrize("share", [0.01, 0.06])
@pytest.mark.parametrize("form", ["avx2", "avx512"], indirect=True)
def test_outliers_beside_saturating_weights(form, zero, share):
    x, y = integers((199, 500), max(zero - 9, 0), min(zero + 9, 255)), integers((500, 64), -128, 127, np.int8)
    x = np.where(np.random.default_rng(0).random(x.shape) < share, integers(x.shape), x)
    assert_exact(x, y, zero, np.zeros(64))
    assert_exact((x ^ 128).view(np.int8), y.view(np.uint8), zero - 128, np.ones(64))


def test_signed_values_and_unsigned_weights(form):
    assert_exact(integers((13, 77), -128, 127, np.int8), integers((77, 61)), -7, integers((61,)))
    assert_exact(integers((13, 77), -9, 9, np.int8), integers((77, 61), 100, 150), 3, integers((61,), 128, 128))


@pytest.mark.parametrize(
    ("left", "right", "left_zero", "right_zero"),
    [
        ((1, 70001), (70001, 1), (), ()),
        ((5, 1), (1, 7), (), (7,)),
        ((2, 0), (0, 3), (), ()),
        ((2, 1, 13, 5), (3, 5, 7), (), (3, 1, 7)),
        ((13, 5), (1, 1, 5, 7), (1,), (7,)),
        ((2, 13, 5), (5, 7), (2, 13, 1), ()),
    ],
)
def test_shapes_and_zero_points_broadcast(left, right, left_zero, right_zero):
    assert_exact(integers(left), integers(right), integers(left_zero, 100, 150), integers(right_zero, 100, 150))


@pytest.mark.parametrize("threads", [2, 7])
def test_dynamic_dims_and_many_threads(threads, settings):
    settings(num_threads=threads)
    assert_exact(integers((3, 101, 500)), integers((500, 301)), 3, integers((301,)), dynamic=True)


@pytest.mark.parametrize(
    ("image", "filters", "geometry"),
    [
        ((2, 13, 11, 3), (3, 4, 3, 19), Geometry((2, 1), (1, 1), ((1, 2), (0, 3)))),
        ((1, 9, 7, 150), (3, 3, 150, 21), Geometry((1, 2), (2, 2), ((2, 2), (1, 1)))),
        ((2, 41, 1), (5, 1, 19), Geometry((1,), (3,), ((0, 0),))),
        ((1, 8, 8, 6), (3, 3, 1, 6), Geometry((1, 1), (1, 1), ((1, 1), (1, 1)), groups=6)),
        ((1, 5, 5, 80), (3, 3, 40, 6), Geometry((1, 1), (1, 1), ((1, 1), (1, 1)), groups=2)),
    ],
)
def test_convolutions_are_exact(image, filters, geometry):
    x, w, x_zero, w_zero = integers(image), integers(filters), np.array(9, np.uint8), integers(filters[-1:], 0, 9)
    got = compiled(products.integer_conv, geometry=geometry)(x, w, x_zero, w_zero)
    centered = (sc.asarray(a.astype(float) - zero, device="reference") for a, zero in ((x, x_zero), (w, w_zero)))
    np.testing.assert_array_equal(got, wrap(conv(*(a.value for a in centered), geometry=geometry)))


@pytest.mark.parametrize(
    ("image", "outputs", "padding"),
    [
        ((2, 13, 11, 40), 19, ((1, 1), (2, 0))),
        ((1, 41, 37, 32), 150, ((0, 3), (-1, 1))),
        ((1, 9, 8, 296), 9, ((0, 0),) * 2),
    ],
)
@pytest.mark.parametrize("form", ["avx2", "avx512", "sse2"], indirect=True)
def test_winograd_in_integers_is_exact(form, image, outputs, padding):
    x, filters = integers(image), integers((3, 3, image[-1], outputs))
    assert_winograd_is_exact(x, filters, np.uint8(7), integers((outputs,)), padding)


@pytest.mark.parametrize("form", ["avx2"], indirect=True)
def test_winograd_in_integers_holds_the_largest_sums(form):
    signs = np.array([1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 1], np.uint8)
    x = np.broadcast_to(np.outer(signs, signs)[None, :, :, None] * 255, (1, 11, 11, 912)).copy()
    filters = np.zeros((3, 3, 912, 8), np.uint8) + np.uint8([0, 255] * 4)
    for x_zero in (0, 255):
        assert_winograd_is_exact(x, filters, np.uint8(x_zero), np.uint8([255, 0] * 4), ((0, 0),) * 2)


@pytest.mark.parametrize(
    ("name", "feature", "instruction"), [("neon", "neon", b"smull"), ("avx512", "fma", b"vpmaddwd")]
)
def test_winograd_in_integers_compiles_for_other_cpus(name, feature, instruction, monkeypatch):
    convolve = compiled(products.integer_conv, geometry=Geometry((1, 1), (1, 1), ((1, 1), (1, 1))))
    traced = sc.trace(convolve, integers((1, 9, 9, 32)), integers((3, 3, 32, 19)), integers(()), integers(()))
    assert instruction in assembly_of(traced, name, feature, monkeypatch)


def assert_winograd_is_exact(x, filters, x_zero, filter_zero, padding):
    convolve, operands = (
        compiled(products.integer_conv, geometry=Geometry((1, 1), (1, 1), padding)),
        (x, filters, x_zero, filter_zero),
    )
    with sc.profile() as profile:
        got = convolve(*map(sc.asarray, operands))
    assert any("winograd" in kernel.name for kernel in profile.kernels)
    np.testing.assert_array_equal(got, convolve(*(sc.asarray(each, device="reference") for each in operands)))


def by_packed(bits, group_size, k_size):
    def function(x, *parts):
        scheme = Scheme(bits, group_size=group_size, layout=Packed(k_size))
        return wrap(Quantized(scheme, tuple(part.value for part in parts)).times(x.value, transposed=True))

    return function


@pytest.mark.parametrize(
    ("form", "bits", "group_size"),
    [*((name, 4, 32) for name in SETS), ("avx2", 2, 16), ("avx2", 8, 256), ("avx2", 4, 24)],
    indirect=["form"],
)
def test_packed_values_multiply_as_their_weights_do(form, bits, group_size, settings):
    k_size, columns, random = 589, 125, np.random.default_rng(0)
    groups = -(-k_size // group_size)
    values, zeros = integers((columns, groups, group_size), 0, 2**bits - 1), integers((columns, groups), 0, 2**bits - 1)
    scales = random.standard_normal((columns, groups), np.float32)
    weights = ((values - zeros[..., None].astype(float)) * scales[..., None]).reshape(columns, -1)[:, :k_size]
    packed = (values.reshape(columns, -1, 8 // bits) << np.arange(0, 8, bits)).sum(axis=-1).astype(np.uint8)
    function = sc.jit(by_packed(bits, group_size, k_size))
    settings(num_threads=7)
    for rows in (1, 3, 4, 5, 201):
        x = random.standard_normal((rows, k_size), np.float32)
        want = x @ weights.T
        np.testing.assert_allclose(function(x, packed, scales, zeros), want, rtol=0, atol=2e-6 * np.abs(want).max())
        cotangent = random.standard_normal(want.shape, np.float32)
        got, want = sc.vjp(lambda x: function(x, packed, scales, zeros), x)[1](cotangent)[0], cotangent @ weights
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("form", ["avx2", "avx512bf16"], indirect=True)
@pytest.mark.parametrize("sizes", [(1, 2, 64), (203, 811, 191)])
def test_bfloat16_matmuls_round_their_operands_alone(form, sizes):
    x, y = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (sizes[:2], sizes[1:]))
    want = x.astype(sc.bfloat16).astype(float) @ y.astype(sc.bfloat16).astype(float)
    with sc.debug.profile() as profile:
        got = sc.jit(sc.matmul, precision="bfloat16")(x, y)
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())
    assert any("bfloat16_gemm" in kernel.name for kernel in profile.kernels) == bool(instructions.DOTS)


@pytest.mark.parametrize("shape", [(), (7,), (301, 333)])
@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_the_range_holds_zero_and_every_number(shape, shift):
    x = np.array(np.random.default_rng(0).standard_normal(shape) + shift, np.float32)
    np.testing.assert_array_equal(compiled(ranges.value_range)(x), [min(x.min(), 0), max(x.max(), 0)])
    for nan in (np.nan, -np.nan):
        x.flat[-1] = nan
        assert np.isnan(compiled(ranges.value_range)(x)).any()


@pytest.mark.parametrize(
    ("name", "feature", "instruction"),
    [
        ("avx512", "avx512vnni", b"vpdpbusd"),
        ("avx2", "avxvnni", b"{vex}\tvpdpbusd"),
        ("avx2", "avx512bw,+avx512vl", b"vpmaddubsw"),  # a CPU with wider instructions than the vectors in use
        ("neon", "dotprod", b"sdot"),
        ("avx512", "avx512bw", b"vpmaddubsw"),
        ("neon", "neon", b"smull"),
        ("avx512", "avx512bf16", b"vdpbf16ps"),
    ],
)
def test_every_form_compiles_to_its_instruction(name, feature, instruction, monkeypatch):
    operands = integers((9, 270)), integers((270, 64)), integers(()), integers(())
    if feature == "avx512bf16":
        traced = sc.trace(sc.jit(sc.matmul, precision="bfloat16"), *(x.astype(np.float32) for x in operands[:2]))
    else:
        traced = sc.trace(compiled(products.integer_matmul), *operands)
    assert instruction in assembly_of(traced, name, feature, monkeypatch)
