"""Direct and depthwise convolutions, alone and joined, against the reference at odd sizes."""

from typing import NamedTuple

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu import backend
from secant.primitives.convolution import Geometry, conv
from secant.primitives.elementwise import maximum
from secant.quantization.products import integer_conv
from secant.quantization.quantized import Quantized, conv_sums, requantized
from secant.quantization.scheme import scheme_of
from secant.tensor import wrap
from secant.transforms.jit import Jitted
from tests.backends.cpu.guard_pages import guard_programs, guarded_tensor
from tests.backends.cpu.instruction_sets import assembly_of


class Block(NamedTuple):
    """A convolution to `inner` channels, a depthwise one, and a pointwise one to `outer`. With 0 they are left out."""

    image: tuple[int, ...]
    inner: int
    outer: int
    window: tuple[int, ...] = (3, 3)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[tuple[int, int], ...] = ((1, 1), (1, 1))
    first_taps: int = 1

    def layers(self):
        rank, channels = len(self.window), self.inner or self.image[-1]
        ones, plain = (1,) * rank, Geometry((1,) * rank, (1,) * rank, ((0, 0),) * rank)
        first = (*(self.first_taps,) * rank, self.image[-1], self.inner), plain
        depthwise = (*self.window, 1, channels), Geometry(self.strides, self.dilations, self.padding, channels)
        return [layer for layer in (first, depthwise, ((*ones, channels, self.outer), plain)) if layer[0][-1]]


BLOCKS = {
    "inverted residual": Block((2, 29, 23, 19), 115, 19),
    "after a stem": Block((1, 39, 141, 3), 21, 33, strides=(2, 2), padding=((0, 1), (0, 1)), first_taps=3),
    "dilated, with a long sum": Block((1, 11, 9, 531), 0, 70, (5, 2), (1, 3), (2, 3), ((9, 3), (0, 5))),
    "small, with no projection": Block((1, 7, 7, 42), 201, 0, (5, 5), padding=((2, 2), (2, 2))),
    "a signal": Block((3, 301, 17), 49, 9, (7,), (2,), (1,), ((3, -1),)),
}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def in_floats(block, device):
    def weights(*shape):
        return sc.asarray(random(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5), device=device)

    layers = [(weights(*shape), weights(shape[-1]), geometry) for shape, geometry in block.layers()]

    def network(x):
        y = x.value
        for filters, bias, geometry in layers:
            y = maximum(conv(y, filters.value, geometry=geometry) + bias.value, y.like(-0.5))
        return wrap(y + x.value if y.shape == x.shape else y)

    return network


def in_bytes(block, device, dtype):
    """uint8 has weights with zero points. The scales are powers of two, so that no way of rounding differs."""

    def known(numbers, own=np.float32):
        return sc.asarray(np.asarray(numbers, own), device=device).value

    scheme, stored = scheme_of(dtype), {}
    for shape, _ in block.layers():
        parts = integers(dtype, *shape), integers(np.int32, shape[-1]), integers(dtype, shape[-1]) // 8 + 112
        stored[shape] = [sc.asarray(part, device=device) for part in parts]

    def network(x):
        y = Quantized(scheme, (x.value, known(1), known(101, dtype)))
        for shape, geometry in block.layers():
            filters, bias, zero = (part.value for part in stored[shape])
            scale = known(2.0 ** -round(7 + np.log2(np.prod(shape[:-1])) / 2))
            weights = Quantized(scheme, (filters, scale, zero if dtype == sc.uint8 else known(0, dtype)))
            y = requantized(
                conv_sums(y, weights, geometry, bias), known(1), known(len(shape) + 33, dtype), scheme, dtype
            )
        return wrap(y.values)

    return network


@pytest.fixture
def guarded(monkeypatch):
    monkeypatch.setattr(backend.compile_cache, "fingerprint_of", lambda graph: None)  # their layout must not be kept
    guard_programs(monkeypatch)


def on_any_threads(function, x, settings):
    """Few threads take whole bands, and many share out the channels."""
    for threads in (1, 2, 7):
        settings(num_threads=threads)
        yield function(guarded_tensor(x, "cpu"))


def assert_floats_agree(block, settings):
    x = random(*block.image)
    want = np.asarray(in_floats(block, "reference")(sc.asarray(x, device="reference")))
    first, *others = on_any_threads(sc.jit(in_floats(block, "cpu")), x, settings)
    np.testing.assert_allclose(first, want, rtol=0, atol=2e-6 * np.abs(want).max())
    np.testing.assert_array_equal(others, [first] * len(others))


def assert_bytes_agree(block, dtype, settings):
    x = integers(dtype, *block.image)
    want = np.asarray(in_bytes(block, "reference", dtype)(sc.asarray(x, device="reference")))
    assert len(np.unique(want)) > 50
    for got in on_any_threads(sc.jit(in_bytes(block, "cpu", dtype)), x, settings):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", BLOCKS)
def test_floats_match_the_reference(name, guarded, settings):
    assert_floats_agree(BLOCKS[name], settings)


@pytest.mark.parametrize("dtype", [sc.int8, sc.uint8])
@pytest.mark.parametrize("name", BLOCKS)
def test_bytes_match_the_reference_exactly(name, dtype, guarded, settings):
    assert_bytes_agree(BLOCKS[name], dtype, settings)


def test_floats_on_every_instruction_set(every_instruction_set, guarded, settings):
    assert_floats_agree(BLOCKS["after a stem"], settings)


def test_bytes_in_every_form(form, guarded, settings):
    assert_bytes_agree(BLOCKS["after a stem"], sc.uint8, settings)


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_products_do_not_saturate(form, weight):
    x, filters = np.full((1, 5, 5, 22), 255, np.uint8), np.full((1, 1, 22, 17), weight, np.int8)

    def sums(*operands):
        image, weights = (Quantized(scheme_of(y.dtype), (y.value, y.value.like(1), y.value.like(0))) for y in operands)
        return wrap(conv_sums(image, weights, Geometry((1, 1), (1, 1), ((0, 0), (0, 0)))).values)

    np.testing.assert_array_equal(sc.jit(sums)(x, filters), np.full((1, 5, 5, 17), 22 * 255 * weight))


@pytest.mark.parametrize("name", ["inverted residual", "after a stem", "dilated, with a long sum"])
def test_joining_changes_no_bit(name):
    network, x = in_floats(BLOCKS[name], "cpu"), sc.asarray(random(*BLOCKS[name].image))
    np.testing.assert_array_equal(sc.jit(network)(x), network(x))


def test_a_block_is_one_kernel_for_any_size():
    block = BLOCKS["after a stem"]
    function = Jitted(in_floats(block, "cpu"), dynamic_dims=lambda shapes: [["batch", "height", "width", None]])
    for shape in (2, 40, 37, 3), (3, 6, 7, 3), (2, 700, 9, 3), (2, 7, 2501, 3):
        with sc.profile() as profile:
            got = function(random(*shape))
        want = in_floats(block, "reference")(sc.asarray(random(*shape), device="reference"))
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5)
        assert any(kernel.name.count("conv") == 3 for kernel in profile.kernels)
    assert function.trace_count == 1


def test_a_tensor_that_is_needed_elsewhere_is_still_stored():
    (first, plain), (second, geometry), (third, _) = BLOCKS["inverted residual"].layers()

    def network(device):
        filters = [sc.asarray(random(*shape) / 4, device=device) for shape in (first, second, third)]

        def run(x):
            wide = conv(x.value, filters[0].value, geometry=plain)
            filtered = conv(wide, filters[1].value, geometry=geometry)
            return [wrap(y) for y in (wide, filtered, conv(filtered, filters[2].value, geometry=plain))]

        return sc.jit(run)(sc.asarray(random(1, 15, 13, 19), device=device))

    for got, want in zip(network("cpu"), network("reference"), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "feature", "instruction"),
    [
        ("neon", "dotprod", b"sdot"),
        ("neon", "neon", b"smull"),
        ("avx512", "avx512vnni", b"vpdpbusd"),
        ("avx512", "fma", b"vpmaddwd"),
    ],
)
def test_a_block_compiles_for_other_cpus(name, feature, instruction, monkeypatch):
    block = BLOCKS["after a stem"]
    traced = sc.trace(in_bytes(block, "cpu", sc.int8), integers(sc.int8, *block.image))
    assert instruction in assembly_of(traced, name, feature, monkeypatch)


GROUPED = [((2, 13, 11, 21), (3, 2, 7, 48), 3, (2, 1)), ((1, 31, 10), (5, 2, 320), 5, (1,))]


def grouped(filters, groups, strides):
    rank = len(filters) - 2
    return Geometry(strides, (1,) * rank, ((1, 2),) * rank, groups)


@pytest.mark.parametrize(("image", "filters", "groups", "strides"), GROUPED)
def test_groups_of_floats(every_instruction_set, image, filters, groups, strides, guarded):
    def convolve(x, weights):
        return wrap(conv(x.value, weights.value, geometry=grouped(filters, groups, strides)))

    operands = random(*image), random(*filters)
    got = sc.jit(convolve)(*(guarded_tensor(x, "cpu") for x in operands))
    np.testing.assert_allclose(got, convolve(*(sc.asarray(x, device="reference") for x in operands)), atol=1e-5)


@pytest.mark.parametrize(("image", "filters", "groups", "strides"), [*GROUPED, ((1, 9, 9, 1), (3, 1, 1, 5), 1, (1, 1))])
@pytest.mark.parametrize("form", ["avx2", "avx512"], indirect=True)
def test_groups_of_bytes_and_a_single_channel(form, image, filters, groups, strides, guarded):
    def convolve(*operands):
        return wrap(integer_conv(*(x.value for x in operands), geometry=grouped(filters, groups, strides)))

    operands = [np.asarray(integers(sc.int8, *shape)) for shape in (image, filters, (1,), filters[-1:])]
    with sc.profile() as profile:
        got = sc.jit(convolve)(*(guarded_tensor(x, "cpu") for x in operands))
    assert any(kernel.name == "int8_gemm" for kernel in profile.kernels)
    np.testing.assert_array_equal(got, convolve(*(sc.asarray(x, device="reference") for x in operands)))


@pytest.mark.parametrize("dtype", [sc.uint8, sc.int16, sc.float16])
def test_narrow_colours_become_the_last_axis(dtype, guarded):
    x = integers(dtype, 2, 3, 19, 37)
    np.testing.assert_array_equal(
        sc.jit(lambda x: sc.moveaxis(x, 1, 3))(guarded_tensor(x, "cpu")), np.moveaxis(x, 1, 3)
    )
