"""Attention in one kernel, against the reference back end running the plain graph."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu.passes.optimize import optimize
from secant.backends.cpu.runtime import launch
from secant.transforms.jit import Jitted

attend = nn.scaled_dot_product_attention


def plain(q, k, v):
    return nn.softmax(q @ k.mT / 3) @ v


def in_heads(q, k, v, padding):
    q, k, v = (sc.permute_dims(x, (0, 2, 1, 3)) for x in (q, k, v))
    y = nn.softmax(q @ k.mT / 3 + sc.where(padding > 1, -1e9, 0.0)[:, None, None]) @ v
    return sc.reshape(sc.permute_dims(y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], -1))


def in_groups(q, k, v, bias):
    (batch, heads, length, width), groups = q.shape, k.shape[1]
    scores = sc.reshape(sc.reshape(q, (batch, groups, -1, width)) @ k.mT, (batch, heads, length, k.shape[2]))
    y = sc.reshape(nn.softmax(5 * sc.tanh(scores / 5) + bias), (batch, groups, -1, k.shape[2])) @ v
    return sc.swapaxes(sc.reshape(y, (batch, heads, length, v.shape[3])), 1, 2)


def clearing(q, k, v, bias):
    weights = nn.softmax(q @ k.mT + bias)
    return sc.where(sc.isnan(weights), 0, weights) @ v


def gated(q, k, v, mask):
    return sc.where(mask > 0, nn.softmax(sc.where(mask > -1, q @ k, -1e9)), 0) @ v.mT


CASES = {
    "heads": (in_heads, (2, 37, 3, 13), (2, 141, 3, 13), (2, 141, 3, 21), (2, 141)),
    "one query": (in_heads, (2, 1, 3, 13), (2, 801, 3, 13), (2, 801, 3, 21), (2, 801)),
    "causal": (lambda q, k, v: attend(q, k, v, is_causal=True), (2, 301, 8), (2, 301, 8), (301, 8)),
    "wide": (plain, (35, 150), (19, 150), (19, 531)),
    "wide and few": (plain, (5, 150), (19, 150), (19, 531)),
    "shared keys": (clearing, (3, 4, 6), (9, 6), (3, 9, 7), (2, 1, 1, 9)),
    "turned": (gated, (3, 23, 9), (3, 9, 135), (3, 11, 135), (23, 135)),
    "turned and few": (gated, (3, 2, 9), (3, 9, 135), (3, 11, 135), (2, 135)),
    "turned bias": (lambda q, k, bias: attend(q, k, k, bias.mT), (3, 23, 9), (3, 14, 9), (3, 14, 23)),
    "groups": (in_groups, (2, 6, 7, 10), (2, 2, 33, 10), (2, 2, 33, 5), (6, 7, 33)),
    "groups and few": (in_groups, (2, 6, 1, 10), (2, 2, 33, 10), (2, 2, 33, 5), (6, 1, 33)),
}


def arrays_of(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def run(function, arrays, device="cpu", dynamic_dims=None):
    return np.asarray(Jitted(function, dynamic_dims=dynamic_dims)(*(sc.asarray(x, device=device) for x in arrays)))


def result_of(name, **options):
    return run(CASES[name][0], arrays_of(*CASES[name][1:]), **options)


def nodes_of(function, *shapes):
    return optimize(sc.trace(function, *map(sc.asarray, arrays_of(*shapes))).graph).nodes


def names_in(function, *shapes):
    return [node.primitive.name for node in nodes_of(function, *shapes)]


@pytest.mark.parametrize("name", CASES)
def test_attention_is_found_and_written_as_it_is_read(name):
    names = names_in(*CASES[name])
    assert "matmul" not in names
    assert set(names[names.index("attention") + 1 :]) <= {"reshape"}


def test_scores_that_are_read_elsewhere_are_left_alone():
    def both(q, k):
        weights = nn.softmax(q @ k.mT)
        return weights @ k, weights

    assert "attention" not in names_in(both, (9, 4), (7, 4))
    assert "attention" not in names_in(lambda q, k: nn.softmax(q @ k.mT, 0) @ k, (9, 4), (7, 4))
    assert "attention" not in names_in(lambda q, k: sc.where(q[:, :1] > 0, nn.softmax(q @ k.mT), 1) @ k, (9, 4), (7, 4))


def test_a_causal_mask_is_not_stored():
    (node,) = (node for node in nodes_of(*CASES["causal"]) if node.primitive.name == "attention")
    assert max(var.size for var in node.inputs) < 301 * 301


@pytest.mark.usefixtures("every_instruction_set")
@pytest.mark.parametrize("name", CASES)
def test_attention_matches_the_reference(name):
    want = result_of(name, device="reference")
    np.testing.assert_allclose(result_of(name), want, rtol=0, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("name", CASES)
def test_the_bits_depend_on_neither_threads_nor_dynamic_dims(name, settings):
    want = result_of(name, dynamic_dims=lambda shapes: [["n"] * len(shape) for shape in shapes]).tobytes()
    for threads in (1, 2, 7):
        settings(num_threads=threads)
        assert result_of(name).tobytes() == want


def test_one_program_serves_few_queries_and_many():
    free = Jitted(plain, dynamic_dims=lambda shapes: [["q", None], ["k", None], ["k", None]])
    for queries, keys in [(40, 9), (2, 200), (8, 3), (9, 129)]:
        arrays = arrays_of((queries, 12), (keys, 12), (keys, 5))
        assert np.asarray(free(*map(sc.asarray, arrays))).tobytes() == run(plain, arrays).tobytes()


@pytest.mark.parametrize("queries", [5, 21])
@pytest.mark.parametrize("operand", range(4))
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("function", [attend, clearing, lambda q, k, v, bias: nn.softmax(q @ k.mT + bias) @ v])
def test_what_is_not_finite_goes_where_the_plain_graph_takes_it(function, number, operand, queries):
    arrays = arrays_of((2, queries, 6), (2, 900, 6), (2, 900, 7), (2, queries, 900))
    bias = arrays[3]
    bias[:, 0], bias[:, 1, :400], bias[:, 2, 100:] = -np.inf, -np.inf, -np.inf
    bias[:, 3, 400], bias[:, 3, 800] = 80, 160  # the first keys' weights vanish only in two steps
    for place in (2, -1):
        arrays[operand][0, place, place] = number
        np.testing.assert_allclose(run(function, arrays), run(function, arrays, "reference"), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("operand", "number"), [(1, np.nan), (1, np.inf), (2, np.inf), (2, 1.0)])
def test_keys_that_are_masked_for_every_query_still_count_if_they_are_not_finite(operand, number):
    arrays = [*arrays_of((21, 6), (300, 6), (300, 7)), np.arange(300) < 100]
    arrays[operand][200, 3] = number
    np.testing.assert_allclose(run(attend, arrays), run(attend, arrays, "reference"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("queries", [1, 9])
def test_large_values_do_not_overflow_and_long_sums_do_not_drift(queries):
    for keys, value in [(300, 3e38), (1_000_003, 0.7)]:
        arrays = [np.ones((queries, 2), np.float32), np.ones((keys, 2), np.float32), np.full((keys, 2), value, "f")]
        np.testing.assert_allclose(run(plain, arrays), value, rtol=3e-6)


def test_a_batch_of_one_needs_no_kernels_of_its_own(monkeypatch):
    monkeypatch.setattr(launch, "_libraries", launch.Cache(1024))
    generated, generate = [], launch.generate
    monkeypatch.setattr(launch, "generate", lambda kernel, *rest: generated.append(kernel) or generate(kernel, *rest))
    for batch in (2, 1):
        sc.jit(in_heads)(*arrays_of(*[(batch, 37, 3, 16)] * 3, (batch, 37)))
        assert [kernel.__name__ for kernel in generated].count("attention_kernel") == 1
