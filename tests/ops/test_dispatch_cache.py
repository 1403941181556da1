"""An eager op that is called repeatedly goes through the dispatch cache, which must change nothing but the time."""

import numpy as np
import pytest

import secant as sc
from secant.core.primitive import dispatch_cache
from secant.ops._support.dispatch_cache import CALLS_BEFORE_CACHING, MIN_FUSED_ELEMENTS
from tests.ops.checks import as_list, assert_exact
from tests.ops.samples import SAMPLES


def often(function, *arguments):
    return [function(*arguments) for _ in range(CALLS_BEFORE_CACHING + 2)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.op)
def test_a_cached_call_gives_the_bits_of_an_uncached_one(sample):
    first, second = ([sc.asarray(x) for x in sample.draw(sample.dtypes[0], seed=seed)] for seed in (0, 1))
    dispatch_cache.clear()
    expected = as_list(sample.call(sc, *second))
    often(lambda: sample.call(sc, *first))
    for found, wanted in zip(as_list(sample.call(sc, *second)), expected, strict=True):
        assert_exact(found, wanted, wanted.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clip", {"min": 0, "max": 2}),
        ("argmax", {}),
        ("tril", {"k": 2}),
        ("argmin", {"axis": 1}),
        ("roll", {"shift": (1, -5), "axis": (0, 1)}),
    ],
)
def test_large_ops_that_round_nothing_are_fused(name, settings, dtype, monkeypatch):
    array = np.random.default_rng(0).integers(-9, 9, (MIN_FUSED_ELEMENTS // 100, 101)).astype(dtype)
    if array.dtype.kind == "f":
        array[3, 5:9] = -0.0, np.inf, np.nan, -np.inf
    x, function = sc.asarray(array), getattr(sc, name)
    dispatch_cache.clear()
    monkeypatch.setattr("secant.ops._support.dispatch_cache._replay", None)
    first, *_, last = often(lambda: function(x, **settings))
    assert len(dispatch_cache) == 1
    assert_exact(last, first, first.dtype)
    np.testing.assert_array_equal(last, getattr(np, name)(array, **settings))


def test_equal_settings_of_different_meaning_have_their_own_entries():
    x, flags = sc.asarray([1, 2]), sc.asarray([True, False])
    dispatch_cache.clear()
    for number, dtype in [(1, sc.int64), (1.0, sc.float32), (True, sc.bool)]:
        assert often(sc.where, flags, number, number)[-1].dtype == dtype
    assert len(dispatch_cache) == 3
    for zero in (0.0, -0.0):
        assert_exact(often(sc.multiply, x, zero)[-1], [zero, zero])


def test_views_errors_writes_and_draws_stay_as_they_are():
    x, good = sc.zeros((2, 3)), sc.asarray([1])
    with pytest.raises(sc.ArgumentError, match="cut from another"):
        often(lambda: x[0])[-1][1] = 5
    often(lambda: sc.take(x, good, axis=0))
    with pytest.raises(IndexError, match=r"take.*7"):
        sc.take(x, sc.asarray([7]), axis=0)
    often(lambda: sc.add(x, 1, out=x))
    assert x.max().item() == CALLS_BEFORE_CACHING + 2
    ones = sc.ones(100)
    assert len({np.asarray(y).tobytes() for y in often(lambda: sc.nn.dropout(ones, 0.5))}) == CALLS_BEFORE_CACHING + 2


def test_the_cache_yields_to_settings_and_to_a_users_kernel(settings):
    x = sc.asarray([1, 4])
    often(lambda: sc.sqrt(x))
    settings(default_float=sc.float64)
    assert often(lambda: sc.sqrt(x))[-1].dtype == sc.float64
    with sc.extend.kernel("sqrt", np.negative, replace=True):
        assert sc.sqrt(x).tolist() == [-1, -4]
