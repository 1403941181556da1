"""The kernels that sort and search give the reference's very bits."""

import numpy as np
import pytest

import secant as sc
from secant.base.dtypes import ORDERED
from secant.composites.searching import order_of_random_keys
from secant.tensor import wrap
from secant.transforms.jit import Jitted
from tests.backends.cpu.comparing import assert_as_reference, assert_same_bits, awkward, on_any_threads, results_on
from tests.backends.cpu.guard_pages import guard_programs


def everything(x):
    k = min(x.shape[-1], 5)
    line = sc.sort(x.reshape(-1))
    return [
        [sc.sort(x, descending=flag) for flag in (False, True)],
        [sc.argsort(x, descending=flag) for flag in (False, True)],
        [sc.topk(x, k, largest=flag) for flag in (False, True)],
        [sc.searchsorted(line, x, side=side) for side in ("left", "right")],
        [x.argmax(-1), x.argmin(-1), x.argmax(), sc.flatnonzero(x, size=x.size // 2)],
    ]


@pytest.mark.parametrize("dtype", sorted(ORDERED, key=str), ids=str)
def test_every_dtype(dtype):
    assert_as_reference(everything, awkward((5, 301), dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_every_instruction_set_stays_inside_its_memory(every_instruction_set, monkeypatch, dtype):
    guard_programs(monkeypatch)
    assert_as_reference(sc.jit(everything), awkward((2, 4501), dtype))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (4, 3)])
def test_an_empty_result_that_a_later_kernel_reads(shape):
    def along_columns(x):
        ids = sc.zeros(0, dtype="int64", device=x.device)
        found = [*sc.topk(x, 0, axis=0), sc.sort(x, axis=0), sc.argsort(x, axis=0), sc.cumsum(x[:0], axis=0)]
        return [sc.concat([each, each]) for each in [*found, sc.segment_sum(x[:0], ids, 0)]]

    assert_as_reference(along_columns, awkward(shape, np.int32))
    assert_as_reference(sc.jit(along_columns), awkward(shape, np.int32))


@pytest.mark.parametrize("traced_at", [7, 333, 9001])
def test_one_program_serves_every_length(traced_at):
    function = Jitted(everything, dynamic_dims=lambda shapes: [["rows", "length"]])
    for shape in [(3, traced_at), (700, 6), (2, 31), (5, 32), (3, 129), (2, 1025), (2, 150_001)]:
        x = awkward(shape, np.float32, seed=shape[1])
        assert_same_bits(results_on("cpu", function, x), results_on("reference", everything, x))
    assert function.trace_count == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_rows_on_any_number_of_threads(dtype):
    x = awkward((1, 200_003), dtype)
    x[np.isnan(x) & (np.arange(x.size) < 170_000)] = 2
    assert_same_bits(on_any_threads(everything, x), results_on("reference", everything, x))


@pytest.mark.parametrize("k", [1, 16, 17, 700])
def test_top_k_of_patterns_that_defeat_its_bound(k):
    places = np.arange(20_011, dtype=np.float32)
    rows = [places, -places, 0 * places, places % 32, np.where(places % 128 == 0, places, -1), places // 5000]
    assert_as_reference(lambda x: [sc.topk(x, k), sc.topk(x, k, largest=False)], np.stack(rows))


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (1, 1), (4, 1)])
def test_empty_and_single_elements(shape):
    def function(x):
        flat = x.reshape(-1)
        return sc.sort(x), sc.argsort(x), sc.topk(x, 0), sc.searchsorted(flat[:0], x), sc.flatnonzero(x, size=3)

    assert_as_reference(function, awkward(shape, np.float32))


@pytest.mark.parametrize("count", [0, 1, 2, 385, 16_383, 16_384, 70_001])
def test_the_order_of_random_keys_with_some_ties(monkeypatch, count):
    guard_programs(monkeypatch)
    keys = np.random.default_rng(count).integers(0, 2**64, count, np.uint64)
    keys[1::50], keys[2::1000], keys[3::1000] = keys[:-1:50], 0, 2**64 - 1
    (order,) = on_any_threads(sc.jit(lambda keys: wrap(order_of_random_keys(keys.value))), keys)
    np.testing.assert_array_equal(order, np.argsort(keys, stable=True))
