"""Each kernel against the reference back end, at odd sizes, for every instruction set."""

import re

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu import backend
from secant.backends.cpu.runtime import launch, linker
from secant.backends.cpu.runtime.entry_point import generate_runtime
from secant.backends.llvm.builder import Module
from secant.backends.llvm.targets import INSTRUCTION_SETS
from secant.transforms.jit import Jitted


def with_gradients(function):
    def both(*arguments):
        result, pull = sc.vjp(function, *arguments)
        return result, *pull(sc.cos(result))

    return both


def conv(**options):
    return with_gradients(lambda x, w: nn.conv(x, w / 8, **options))


def joined(x, w):
    """Parts that are written straight into a concat or a pad, read there, and needed after it is written to."""
    first = nn.relu(nn.conv(x, w, padding=1))
    second = nn.conv(first, w[:, :8], padding=1)
    both = sc.concat([first, second * 2, first], axis=1)
    changed = sc.concat([both, x + 1], axis=1)
    changed[:, ::2] = 0
    return changed * 2, nn.conv(both, w, stride=2, padding=1), first - 1


CASES = {
    "map": (lambda x, y: sc.where(y < x.T, sc.exp(x.T), y)[::-1, ::3], (131, 257), (131,)),
    "rows": (with_gradients(lambda x: nn.layer_norm(nn.softmax(x) * 50, 77)), (301, 77)),
    "columns": (lambda x: (x.sum(axis=0), x.max(axis=(0, 1)), x.argmin(axis=1)), (67, 35, 41)),
    "long rows": (lambda x: (x.max(axis=1), x.argmin(axis=1), x.argmax(), (x > 0).sum(), (x > 0).sum(1)), (71, 301)),
    "short axes": (lambda x: (x.sum(axis=-1), x.prod(axis=-2), nn.softmax(x), x.sum(axis=(0, 1))), (1001, 3, 2)),
    "split": (lambda x: (x.T.sum(), (x * x[:1]).mean(), x.min(), x + 1), (301, 203)),
    "scans": (lambda x: (sc.cumulative_sum(x, axis=0), sc.cumulative_prod(x, axis=1)), (9, 300)),
    "indexing": (with_gradients(lambda x: x[[3, 0, -1, 3]][:, [5, 5, 299, 1]]), (7, 300)),
    "padding": (lambda x: sc.pad(x, ((2, 0), (1, 3), (0, 0)), constant_values=7), (50, 37, 11)),
    "matmul": (with_gradients(lambda x, y: x @ y / 30), (211, 811), (811, 147)),
    "deep": (lambda x, y: (x.T @ y, x[:, :9].T @ y, x.astype(sc.float64).T @ y), (2101, 19), (2101, 67)),
    "few rows": (lambda x, y: sc.stack([(x[:n] @ y).sum(axis=0) for n in range(1, 15)]), (14, 33), (33, 128)),
    "batches": (with_gradients(lambda x, y: x @ y), (2, 1, 13, 5), (3, 5, 7)),
    "conv": (conv(stride=(2, 3), padding=(1, 2), dilation=(1, 2)), (2, 5, 23, 29), (19, 5, 3, 4)),
    "one line": (conv(stride=(2, 3)), (3, 16, 17, 4), (2, 16, 4, 3)),
    "deep conv": (conv(padding=1), (1, 150, 9, 7), (70, 150, 3, 3)),
    "large 3x3": (conv(padding=1), (2, 64, 18, 23), (80, 64, 3, 3)),
    "one filter": (conv(padding=1), (2, 48, 9, 13), (1, 48, 3, 3)),
    "three deep filters": (conv(), (1, 1100, 4, 11), (3, 1100, 3, 3)),
    "few filters on few channels": (conv(stride=(2, 1)), (2, 3, 11, 37), (2, 3, 5, 4)),
    "few dilated filters": (conv(dilation=3), (3, 6, 11, 43), (7, 6, 3, 4)),
    "a long filter": (conv(stride=(1, 3)), (2, 1, 4, 301), (1, 1, 3, 48)),
    "few filters on some channels": (
        lambda x, w: nn.conv(sc.moveaxis(x[..., 1:4], -1, 1), w),
        (2, 6, 29, 5),
        (2, 3, 3, 4),
    ),
    "narrow groups": (conv(padding=1, groups=5), (2, 20, 7, 9), (10, 4, 3, 3)),
    "groups of two": (conv(stride=2, dilation=3, groups=9), (2, 18, 53), (18, 2, 17)),
    "groups of four": (conv(padding=1, groups=67), (1, 268, 5, 15), (268, 4, 3, 3)),
    "groups of eight": (conv(stride=2, groups=3), (2, 24, 9, 33), (24, 8, 2, 5)),
    "woven": (
        lambda x: tuple(sc.moveaxis(planes, 1, -1) for planes in (x, x[:, 1:], x[:, :2, :, 3:], x[:, ::-1, 0, :5])),
        (2, 4, 61, 71),
    ),
    "groups": (conv(stride=2, groups=3), (2, 6, 41), (21, 2, 5)),
    "depthwise": (conv(stride=2, padding=2, groups=37), (2, 37, 15, 14), (37, 1, 5, 5)),
    "dilated depthwise": (conv(dilation=(2, 3), groups=272), (1, 272, 7, 23), (272, 1, 3, 3)),
    "long depthwise": (conv(groups=5), (3, 5, 40), (15, 1, 19)),
    "larger 3x3": (conv(padding=(0, 2)), (1, 259, 5, 4), (261, 259, 3, 3)),
    "narrow 3x3": (conv(padding=1), (3, 17, 30, 31), (24, 17, 3, 3)),
    "short rows": (lambda x, y, b, z: nn.relu(x @ y + b) * z, (701, 9), (9, 23), (23,), (701, 1)),
    "joined": (joined, (2, 24, 9, 11), (8, 24, 3, 3)),
    "turned": (lambda x: (x.mT, sc.permute_dims(x, (2, 0, 1))), (3, 131, 70)),
    "turned, crowded": (lambda x: (x.mT, x.astype(sc.float64).mT, x[:, :, :19].astype(sc.float64).mT), (2, 256, 77)),
    "summed in place": (lambda x, y: (x @ y, sc.concat([x[0] @ y, x[1, :, :7]], axis=1)), (2, 245, 1031), (1031, 211)),
    "wide transposed": (lambda x, w: nn.conv_transpose(x, w, stride=2), (1, 9, 7, 5), (9, 17, 4, 3)),
    "transposed": (lambda x, w: nn.conv_transpose(x, w, stride=2), (2, 9, 13, 11), (9, 3, 2, 2)),
    "pooling": (with_gradients(lambda x: nn.max_pool(x, 3, 2, 1) + nn.avg_pool(x, 3, 2, 1)), (2, 21, 17, 12)),
}


def arguments_of(name, device="cpu"):
    random = np.random.default_rng(0)
    return [sc.asarray(random.standard_normal(shape, np.float32), device=device) for shape in CASES[name][1:]]


def results_of(name, device="cpu", dynamic_dims=None):
    results = Jitted(CASES[name][0], dynamic_dims=dynamic_dims)(*arguments_of(name, device))
    return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]


@pytest.mark.usefixtures("every_instruction_set")
@pytest.mark.parametrize("name", CASES)
def test_kernels_match_the_reference(name):
    for got, want in zip(results_of(name), results_of(name, "reference"), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=3e-5 * np.abs(want).max())


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_the_number_of_threads(name, settings):
    found = []
    for threads in (1, 2, 7):
        settings(num_threads=threads)
        found.append([result.tobytes() for result in results_of(name)])
    assert found[0] == found[1] == found[2]


def test_an_epilogue_has_its_copied_operands_however_many_rows_there_are():
    function = Jitted(lambda x, w, b: x @ w + b.T.reshape(-1), dynamic_dims=lambda _: [["n", None], *[[None] * 2] * 2])
    for rows in (20, 3):
        x, w, b = (np.random.default_rng(rows).random(shape, np.float32) for shape in ((rows, 9), (9, 12), (3, 4)))
        np.testing.assert_allclose(function(x, w, b), x @ w + b.T.reshape(-1), rtol=1e-6)


def test_an_empty_image_that_is_padded_has_an_empty_gradient():
    gradient = sc.grad(lambda x: nn.conv(x, sc.ones((2, 3, 3, 3)), padding=2).sum())
    assert gradient(sc.ones((1, 3, 0, 5))).shape == (1, 3, 0, 5)


def test_an_infinite_filter_leaves_the_bits_of_the_other_channels():
    """Else they would depend on which channels share a task, and so on the number of threads."""
    x, w = map(np.array, arguments_of("narrow 3x3"))
    clean = np.array(nn.conv(x, w))
    w[5, 2, 1, 1] = np.inf
    clean[:, 5] = x[:, 2, 1:-1, 1:-1] * np.inf
    np.testing.assert_array_equal(nn.conv(x, w), clean)


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_whether_sizes_are_free(name):
    free = results_of(name, dynamic_dims=lambda shapes: [["n"] * len(shape) for shape in shapes])
    assert [result.tobytes() for result in free] == [result.tobytes() for result in results_of(name)]


def assembly_of(cases, name, monkeypatch):
    """The runtime and the cases' kernels, for an instruction set that this CPU need not have."""
    (target,) = (target for target in INSTRUCTION_SETS if target.name == name)
    listings = [linker.compile_ir(str(generate_runtime(Module(target))), target, assembly=True)]

    class Listed:
        def __init__(self, module, exports):
            listings.append(linker.compile_ir(str(module), target, assembly=True))
            self.addresses = dict.fromkeys(exports, 0)

    monkeypatch.setattr(launch, "Library", Listed)
    monkeypatch.setattr(launch, "_libraries", launch.Cache(1024))
    for case in cases:
        backend.Program(sc.trace(CASES[case][0], *arguments_of(case)).graph, target)
    return b"".join(listings).decode()


@pytest.mark.parametrize(("name", "instruction"), [("avx512", "zmm"), ("avx2", "ymm"), ("neon", "fmla")])
def test_every_instruction_set_compiles_to_its_vectors(name, instruction, monkeypatch):
    cases = (
        "map",
        "rows",
        "long rows",
        "split",
        "scans",
        "indexing",
        "conv",
        "large 3x3",
        "depthwise",
        "turned, crowded",
    )
    assert instruction in assembly_of(cases, name, monkeypatch)


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_a_tile_stays_in_registers(name, monkeypatch):
    blocks = re.split(r"(?m)^\.?LBB\w+:", assembly_of(["summed in place"], name, monkeypatch))
    tallest = max(blocks, key=lambda block: len(re.findall("vfmadd|fmla", block)))
    turn = re.search(r"(?s).*(vfmadd|fmla)", tallest)[0]
    on_the_stack = [line for line in turn.splitlines() if re.search(r"\(%r[sb]p\)|\[(sp|x29)", line)]
    assert not [line for line in on_the_stack if re.search(r"%[xyz]mm|\b[qds]\d", line)]


@pytest.mark.parametrize("channels", [(17, 9), (260, 257)])
def test_a_convolutions_error_follows_each_pixels_own_window(channels):
    """Beside an outlier, and beside a blank, whose result must be exactly zero."""
    random = np.random.default_rng(0)
    x = random.standard_normal((1, channels[0], 13, 14), np.float32)
    w = random.standard_normal((channels[1], channels[0], 3, 3), np.float32)
    x[0, 3, 2, 5], x[:, :, 7:12, 3:9] = 1e9, 0
    largest_taps = np.broadcast_to(np.abs(w).max(axis=(2, 3), keepdims=True), w.shape)
    want, scale = (
        np.asarray(nn.conv(*(sc.asarray(a, dtype=sc.float64, device="reference") for a in pair), padding=1))
        for pair in ((x, w), (np.abs(x), largest_taps))
    )
    assert (scale == 0).any() and (np.abs(np.asarray(nn.conv(x, w, padding=1)) - want) <= 1e-5 * scale).all()


@pytest.mark.parametrize("lanes", [(), (3,)], ids=["alone", "mapped"])
@pytest.mark.parametrize(
    ("window", "groups", "stride"), [((3,), 1, 1), ((1, 1), 1, 1), ((3, 3), 1, 1), ((3, 3), 2, 1), ((3, 3), 1, 2)]
)
def test_a_convolution_has_the_same_bits_after_calls_with_other_channels(window, groups, stride, lanes):
    def compiled():
        jitted = sc.jit(with_gradients(lambda x, filters: nn.conv(x, filters, stride=stride, groups=groups)))
        return sc.vmap(jitted) if lanes else jitted

    rng, used = np.random.default_rng(0), compiled()
    for inputs, outputs in [(6, 6), (10, 10), (4, 4), (8, 2)]:
        x = rng.standard_normal((*lanes, 2, inputs * groups, *[9] * len(window)), np.float32)
        filters = rng.standard_normal((*lanes, outputs * groups, inputs, *window), np.float32)
        for later, first in zip(used(x, filters), compiled()(x, filters), strict=True):
            np.testing.assert_array_equal(later, first)


def test_a_long_sum_of_a_matmul_is_rounded_in_short_parts():
    """Each error of a sum of positive terms is relative to its part so far. Parts of 384 give 2e-7."""
    x, y = np.random.default_rng(0).random((2, 768, 96), np.float32)
    errors = np.asarray(sc.jit(sc.matmul)(np.ascontiguousarray(x.T), y)) / (x.T.astype(np.float64) @ y) - 1
    assert errors.std() < 1.5e-7


@pytest.mark.parametrize("terms", [1, 9])
def test_a_sum_of_a_costly_body_adds_in_the_order_of_a_plain_one(terms):
    def body(x):
        return sum(sc.exp(x * (i + 1)) for i in range(terms))

    x = sc.asarray(np.random.default_rng(0).uniform(-1, 1, 100_003).astype(np.float32), device="cpu")
    assert sc.jit(lambda x: body(x).sum())(x).item() == sc.jit(body)(x).sum().item()
