"""The attention kernels on every instruction set, at the edges of memory and of float32."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu import backend
from secant.backends.cpu.passes.optimize import optimize
from secant.backends.cpu.runtime import launch
from secant.nn.attention import attend
from secant.transforms.jit import Jitted
from tests.backends.cpu.guard_pages import guard_programs, guarded_array, guarded_tensor
from tests.composites.attention_cases import (
    CASES,
    Case,
    assert_close,
    cotangents_of,
    function_of,
    oracle,
    results_of,
    with_gradients,
)

sdpa = nn.scaled_dot_product_attention
LONG = Case((1, 2, 1, 700, 650, 5, 6), {"window": (400, 30), "bias": (1, 650)})  # its backward pass has several parts


def arrays_of(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def run(function, arrays, device="cpu"):
    return np.asarray(sc.jit(function)(*(sc.asarray(x, device=device) for x in arrays)))


def bits_of(results):
    output, lse, gradients = results
    return [np.asarray(x).tobytes() for x in (output, lse, *gradients.values())]


def in_heads(q, k, v):
    y = sdpa(*(sc.swapaxes(x, 1, 2) for x in (q, k, v)))
    return sc.reshape(sc.swapaxes(y, 1, 2), (*q.shape[:2], -1))


@pytest.mark.usefixtures("every_instruction_set")
@pytest.mark.parametrize("case", [LONG, *(CASES[name] for name in ("finite fill", "wide", "decoding a few"))])
def test_every_instruction_set_matches_the_oracle_inside_its_buffers(case, monkeypatch):
    monkeypatch.setattr(
        backend.compile_cache, "fingerprint_of", lambda graph: None
    )  # the guarded layout must not be kept
    guard_programs(monkeypatch)
    arrays, settings = case.arguments()
    guarded = {name: guarded_tensor(x, "cpu") for name, x in arrays.items()}
    cotangents = [guarded_tensor(x, "cpu") for x in cotangents_of(arrays)]
    assert_close(sc.jit(with_gradients(function_of(settings)))(guarded, cotangents), oracle(arrays, settings))


@pytest.mark.parametrize(
    ("heads", "d", "dtype"),
    [(3, 64, sc.float16), (7, 128, sc.bfloat16), (1, 80, sc.float32), (16, 96, sc.float16), (2, 256, sc.float16)],
)
def test_a_decoding_step_at_the_head_sizes_of_real_models(heads, d, dtype):
    case = Case((2, 2 * heads, 2, 1, 600, d, d), {"window": (450, 0), "softcap": 30.0, "kv_lengths": [599, 37]})
    arrays, settings = case.arguments()
    arrays |= {name: arrays[name].astype(dtype) for name in ("key", "value")}
    guarded = {name: guarded_tensor(x, "cpu") for name, x in arrays.items()}
    assert_close(sc.jit(function_of(settings))(guarded), oracle(arrays, settings)[:2])


@pytest.mark.parametrize("queries", [1, 20])
def test_keys_beyond_the_live_length_are_never_read(queries):
    """The cache runs on into a page that cannot be read. Nor does its capacity change a bit."""
    query, live = arrays_of((1, 2, queries, 8), (1, 1, 700, 8))
    (memory := guarded_array(live.shape, np.float32))[...] = live
    cache = np.lib.stride_tricks.as_strided(memory, (1, 1, 2000, 8), (64000, 64000, 32, 4))
    function = sc.jit(lambda query, cache: attend(query, cache, cache, causal=True, kv_lengths=sc.asarray(700)).output)
    assert np.asarray(function(query, cache)).tobytes() == np.asarray(function(query, live)).tobytes()


@pytest.mark.parametrize("queries", [1, 40])
def test_keys_outside_the_window_of_a_traced_start_are_skipped(queries):
    """Were they multiplied by weights of zero, their NaNs would reach the result."""
    query, cache = arrays_of((1, 2, queries, 8), (1, 1, 900, 8))
    function = sc.jit(lambda query, cache, start: attend(query, cache, cache, window=(50, 0), query_start=start).output)
    want = np.asarray(function(query, cache, sc.asarray(400)))
    cache[:, :, :350] = cache[:, :, 400 + queries :] = np.nan
    assert np.asarray(function(query, cache, sc.asarray(400))).tobytes() == want.tobytes()


def test_heads_are_read_and_written_where_the_projections_have_them():
    graph = sc.trace(
        lambda *xs: sc.vjp(in_heads, *xs)[1](sc.tanh(in_heads(*xs))), *arrays_of(*[(2, 9, 3, 4)] * 3)
    ).graph
    optimized = optimize(graph)
    assert {var.node.primitive.name for var in optimized.outputs} == {"flash_attention_backward"}


@pytest.mark.parametrize("case", [LONG, CASES["cache"], CASES["decoding"]])
def test_the_bits_depend_on_neither_threads_nor_dynamic_dimensions(case, settings):
    def dynamic(function):
        return Jitted(function, dynamic_dims=lambda shapes: [["n"] * len(shape) for shape in shapes])

    want = bits_of(results_of(case, "cpu", dynamic))
    for threads in (1, 2, 7):
        settings(num_threads=threads)
        assert bits_of(results_of(case, "cpu", sc.jit)) == want


def test_one_program_serves_few_queries_and_many():
    dynamic = Jitted(sdpa, dynamic_dims=lambda shapes: [["q", None], ["k", None], ["k", None]])
    for queries, keys in [(40, 9), (2, 200), (8, 3), (9, 129), (3, 9000)]:
        arrays = arrays_of((queries, 12), (keys, 12), (keys, 5))
        assert np.asarray(dynamic(*map(sc.asarray, arrays))).tobytes() == run(sdpa, arrays).tobytes()


@pytest.mark.parametrize("queries", [5, 21])
@pytest.mark.parametrize("operand", range(4))
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_goes_where_the_decomposition_takes_it(number, operand, queries):
    arrays = arrays_of((2, queries, 6), (2, 900, 6), (2, 900, 7), (2, queries, 900))
    bias = arrays[3]
    bias[:, 1, :400], bias[:, 2, 100:] = -np.inf, -np.inf
    bias[:, 3, 400], bias[:, 3, 800] = 80, 160  # the first keys' weights vanish only in two steps
    for place in (2, -1):
        arrays[operand][0, place, place] = number
        np.testing.assert_allclose(run(sdpa, arrays), run(sdpa, arrays, "reference"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("queries", [1, 9])
def test_large_values_do_not_overflow_and_long_sums_do_not_drift(queries):
    for keys, value in [(300, 3e38), (1_000_003, 0.7)]:
        arrays = [np.ones((queries, 2), np.float32), np.ones((keys, 2), np.float32), np.full((keys, 2), value, "f")]
        np.testing.assert_allclose(run(sdpa, arrays), value, rtol=3e-6)


@pytest.mark.parametrize("transform", [lambda function: function, sc.jit], ids=["eager", "jit"])
def test_no_buffer_is_as_large_as_the_scores(transform, monkeypatch):
    sizes, initialize = [], launch.Buffer.__init__
    monkeypatch.setattr(backend.compile_cache, "fingerprint_of", lambda graph: None)
    monkeypatch.setattr(launch.Buffer, "__init__", lambda *given: sizes.append(given[2]) or initialize(*given))
    (x,) = arrays_of((1, 2, 1013 + (transform is sc.jit), 4))
    transform(sc.grad(lambda x: sdpa(x, x, x, is_causal=True).sum()))(sc.asarray(x))
    assert 0 < max(sizes) < 1000 * 100


def test_a_batch_of_one_needs_no_kernels_of_its_own(monkeypatch):
    monkeypatch.setattr(launch, "_libraries", launch.Cache(1024))
    generated, generate = [], launch.generate
    monkeypatch.setattr(launch, "generate", lambda kernel, *rest: generated.append(kernel) or generate(kernel, *rest))
    for batch in (2, 1):
        sc.jit(in_heads)(*arrays_of(*[(batch, 37, 3, 16)] * 3))
        assert [kernel.__name__ for kernel in generated].count("attention_kernel") == 1
