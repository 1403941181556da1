"""The GEMMs that read weights as they are stored, against NumPy on the reference back end's dequantized weights."""

import functools

import numpy as np
import pytest

import secant as sc
from secant.compiler.prepacking import prepacked_bytes
from secant.quantization.blocks import BLOCK_SCHEMES
from secant.quantization.conversion import dequantize
from secant.quantization.experts import expert_matmul
from secant.quantization.packing import Packed
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme
from secant.tensor import wrap
from secant.transforms.jit import Jitted
from tests.backends.cpu.guard_pages import guard_programs, guarded_tensor
from tests.backends.cpu.instruction_sets import assembly_of

# (bits, group size, zero point)
PACKED = {
    "4x32": (4, 32, 8),
    "4x16z": (4, 16, None),
    "2x32z": (2, 32, None),
    "8x128": (8, 128, 128),
    "4x96": (4, 96, 8),
}


@functools.cache
def matrix(kind, rows, length=768):
    """Random bytes with scales near 1: the scheme, the arrays and the weights."""
    random = np.random.default_rng(0)
    if kind in PACKED:
        bits, size, zero_point = PACKED[kind]
        scheme, groups = Scheme(bits, "unsigned", size, zero_point, Packed(length)), -(-length // size)
        arrays = [random.integers(0, 256, (rows, groups * size * bits // 8), np.uint8), floats(rows, groups)]
        arrays += [] if zero_point else [random.integers(0, 2**bits, (rows, groups), np.uint8)]
    else:
        scheme = BLOCK_SCHEMES[kind]
        blocks = random.integers(0, 256, (rows, length // scheme.layout.values.length, scheme.layout.size), np.uint8)
        for field in (*scheme.layout.scale, *scheme.layout.minimum):
            top = blocks[..., field.parts[-1].offsets[0] // 8]
            top[...] = {"float16": top & 0x87 | 0x38, "e8m0": top & 3 | 124}.get(field.encoding, top)
        arrays = [blocks.reshape(rows, -1)]
    values = (sc.asarray(array, device="reference").value for array in arrays)
    return scheme, arrays, np.asarray(wrap(dequantize(*values, scheme=scheme, dtype=sc.float32)), float)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(x):
    spans = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).reshape(len(x), -1, 32)
    reach = np.abs(spans).max(-1, keepdims=True)
    return (np.round(spans.astype(float) * (np.float32(127) / reach)) * reach / 127).reshape(len(x), -1)[
        :, : x.shape[1]
    ]


def by_weights(scheme, int8=True):
    def function(x, *arrays):
        weights = Quantized(scheme, tuple(array.value for array in arrays))
        return wrap(weights.times(x.value, transposed=True, int8_activations=int8))

    return Jitted(function, dynamic_dims=lambda shapes: [["n", None], *([None] * len(x) for x in shapes[1:])])


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=4e-6 * np.abs(want).max())


def check_int8(kind, columns=75, length=768):
    (scheme, arrays, weights), x = matrix(kind, columns, length), floats(199, length)
    function = by_weights(scheme)
    together = np.asarray(function(x, *arrays))
    assert_close(together, rounded(x) @ weights.T)
    np.testing.assert_array_equal(function(x[7:10], *arrays), together[7:10])
    np.testing.assert_array_equal(function(x[198:], *arrays), together[198:])


@pytest.mark.parametrize("kind", [*BLOCK_SCHEMES, *PACKED])
@pytest.mark.parametrize("form", ["avx2"], indirect=True)
def test_every_format_multiplies_rounded_activations(form, kind):
    check_int8(kind)


@pytest.mark.parametrize("kind", ["q5_1", "q8_0", "iq4_nl", "4x16z", "8x128"])
def test_every_instruction_set_multiplies_rounded_activations(form, kind):
    check_int8(kind)


@pytest.mark.parametrize(("kind", "columns", "length"), [("q4_0", 3, 32), ("4x32", 33, 50), ("q6_k", 1031, 2304)])
def test_small_odd_and_large_matrices(kind, columns, length, settings):
    settings(num_threads=7)
    check_int8(kind, columns, length)


@pytest.mark.parametrize("kind", ["q4_0", "q5_0", "q8_0", "q6_k"])
@pytest.mark.parametrize("form", ["avx2"], indirect=True)
def test_the_largest_values_do_not_saturate(form, kind):
    scheme, (array,), _ = matrix(kind, 16, 256)
    blocks, x = array.reshape(16, -1, scheme.layout.size).copy(), np.ones((2, 256), np.float32) * [[1], [-1]]
    places = sorted({offset // 8 for part in scheme.layout.values.parts for offset in part.offsets})
    blocks[..., places] = np.array([255, 0, 127, 128] * 4, np.uint8)[:, None, None]
    x, array = x.astype(np.float32), blocks.reshape(16, -1)
    weights = wrap(dequantize(sc.asarray(array, device="reference").value, scheme=scheme, dtype=sc.float32))
    assert_close(by_weights(scheme)(x, array), x @ np.asarray(weights, float).T)


def test_what_is_not_finite_stays_so_and_zeros_stay_zeros():
    (scheme, arrays, weights), x = matrix("q4_0", 75), floats(6, 768)
    x[0, 5], x[1, 700], x[2, 64], x[3], x[4, :32] = np.nan, np.inf, -np.inf, 0, 1e-44
    got = np.asarray(by_weights(scheme)(x, *arrays))
    assert not np.isfinite(got[:3]).any()
    assert not got[3].any()
    assert_close(got[4:], np.nan_to_num(rounded(np.where(np.abs(x[4:]) < 1e-40, 1e-30, x[4:]))) @ weights.T)


@pytest.mark.parametrize(
    ("form", "kind"),
    [("avx2", "q4_0"), ("avx512", "q5_1"), ("sse2", "iq4_nl"), ("avx2", "q3_k"), ("avx512", "2x32z"), ("neon", "q8_0")],
    indirect=["form"],
)
@pytest.mark.parametrize("columns", [3, 259])
def test_float_activations_and_the_backward_pass_are_not_rounded(form, kind, columns):
    (scheme, arrays, weights), x, cotangent = matrix(kind, columns), floats(9, 768), floats(9, columns)
    assert_close(by_weights(scheme, int8=False)(x, *arrays), x @ weights.T)
    with sc.debug.profile() as profile:
        (got,) = sc.vjp(lambda x: by_weights(scheme)(x, *arrays), x)[1](cotangent)
    assert_close(got, cotangent @ weights)
    assert any("widening_gemm" in kernel.name for kernel in profile.kernels)


@pytest.mark.parametrize("kind", ["q4_0", "4x16z", "float16", "float32"])
def test_rows_meet_their_own_experts(kind):
    count, columns = 6, 43
    if kind.startswith("float"):
        scheme, arrays = None, [weights := floats(count * columns, 96).astype(kind)]
    else:
        scheme, arrays, weights = matrix(kind, count * columns, 96)
    arrays, weights = [x.reshape(count, columns, -1) for x in arrays], weights.reshape(count, columns, -1).astype(float)

    @sc.jit
    def function(*operands):
        return wrap(expert_matmul(*(x.value for x in operands), scheme=scheme, transposed=True, int8_activations=True))

    for experts in ([4], [5, 0, 5, 9], [3] * 250 + [1, 3, 0] * 4):
        x, cotangent, chosen = floats(len(experts), 96), floats(len(experts), columns), weights[np.clip(experts, 0, 5)]
        got, backward = sc.vjp(lambda x: function(x, np.array(experts), *arrays), x)  # noqa: B023
        assert_close(got, np.einsum("rk,rnk->rn", rounded(x) if scheme else x, chosen))
        assert_close(backward(cotangent)[0], np.einsum("rn,rnk->rk", cotangent, chosen))


@pytest.mark.parametrize(("kind", "columns"), [("q5_0", 37), ("q6_k", 37), ("4x16z", 37), ("q4_0", 3)])
def test_nothing_is_read_past_the_end_of_an_array(kind, columns, monkeypatch):
    guard_programs(monkeypatch)
    scheme, arrays, weights = matrix(kind, columns, 256)
    arrays, function = [guarded_tensor(array, "cpu") for array in arrays], by_weights(scheme)
    for rows in (1, 7):
        x, cotangent = floats(rows, 256), floats(rows, columns)
        got, backward = sc.vjp(lambda x: function(x, *arrays), guarded_tensor(x, "cpu"))
        assert_close(got, rounded(x) @ weights.T)
        assert_close(backward(guarded_tensor(cotangent, "cpu"))[0], cotangent @ weights)


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("rows", [1, 230])
def test_matmuls_of_one_input_share_a_launch_unless_one_needs_all_of_another(rows, threads, settings):
    (scheme, (array,), weights), x = matrix("q4_0", 1200), floats(rows, 768)
    parts = np.split(array, [500, 1000, 1100])

    def function(x, *parts):
        def times(part):
            return wrap(Quantized(scheme, (part.value,)).times(x.value, transposed=True, int8_activations=True))

        gated, third = times(parts[0]) ** 2 * times(parts[1]), times(parts[2])
        return gated, third[:, ::-1] + times(parts[3])

    settings(num_threads=threads)
    with sc.debug.profile() as profile:
        gated, crossed = sc.jit(function)(x, *parts)
    gate, up, third, fourth = np.split(rounded(x) @ weights.T, [500, 1000, 1100], axis=1)
    assert_close(gated, gate**2 * up)
    assert_close(crossed, third[:, ::-1] + fourth)
    assert sorted(kernel.name.count("block_gemm") for kernel in profile.kernels) == [0, 1, 3]


def test_weights_are_held_once():
    (scheme, arrays, _), before = matrix("q4_0", 75), prepacked_bytes()
    weights = Quantized(scheme, (sc.asarray(arrays[0]).value,))
    step = sc.jit(sc.grad(lambda x: (wrap(weights.times(x.value, transposed=True, int8_activations=True)) ** 2).sum()))
    step(floats(9, 768))
    assert prepacked_bytes() <= before


@pytest.mark.parametrize(("feature", "instruction"), [("dotprod", b"sdot"), ("neon", b"smull")])
def test_it_compiles_for_arm(feature, instruction, monkeypatch):
    scheme, arrays, _ = matrix("iq4_nl", 75)
    assembly = assembly_of(sc.trace(by_weights(scheme), floats(9, 768), *arrays), "neon", feature, monkeypatch)
    assert instruction in assembly
    assert b"tbl" in assembly
