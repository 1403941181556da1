"""Indices of every form against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import secant as sc
from secant.transforms.jit import Jitted
from tests.ops.checks import assert_exact

bounds = st.none() | st.integers(-5, 5)
items = st.one_of(
    st.integers(-3, 2),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3])),
    st.sampled_from([None, ..., True, False, slice(None)]),
    arrays(np.int64, st.sampled_from([(), (1,), (2,), (2, 1)]), elements=st.integers(-2, 1)),
    arrays(np.bool_, st.sampled_from([(2,), (3,), (2, 3), (3, 3)])),
)


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(array_shapes(min_dims=0, max_dims=5, min_side=2, max_side=3), st.lists(items, max_size=4).map(tuple))
def test_any_index_means_what_it_does_in_numpy(shape, key):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = sc.asarray(array, device="reference")
    try:
        expected = array[key]
    except IndexError:
        with pytest.raises(sc.OutOfRangeError):
            x[key]
        return
    assert_exact(x[key], expected)
    for value in (-1 - expected, -1):
        array[key] = x[key] = value
        assert_exact(x, array)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_traced_at_one_size_is_right_at_every_other(step):
    for start, stop in itertools.product([None, -4, -1, 0, 2, 5, 2**63], repeat=2):
        part = slice(start, stop, step)
        function = Jitted(lambda x, part=part: x[part], dynamic_dims=lambda shapes: [["n"]])
        for size in (9, 5, 2, 12, 4, 3, 6, 1, 0):
            assert function(sc.arange(size, device="reference")).tolist() == list(range(size))[part]


def test_a_number_passed_to_jit_is_an_index_and_compiles_nothing_new(tensor):
    function, x = sc.jit(lambda x, i: x[i]), tensor([10, 20, 30])
    assert [function(x, i).item() for i in (0, 2, -2)] == [10, 30, 20]
    assert function.trace_count == 1


def test_lists_are_indices(tensor):
    x = tensor([[1, 2], [3, 4]])
    assert x[[]].shape == (0, 2)
    assert x[[False, True]].tolist() == [[3, 4]]
    assert x[[0, 1], (1, 0)].tolist() == [2, 3]


def _write(x, i):
    x[i, 0] = 1


USES = {
    "getitem": lambda x, i: x[i],
    "setitem": _write,
    "take": lambda x, i: sc.take(x, i, 0),
    "take_along_axis": lambda x, i: sc.take_along_axis(x, i[:, None], 0),
    "embedding": lambda x, i: sc.nn.embedding(i, x),
}


@pytest.mark.parametrize("op", USES)
@pytest.mark.parametrize("index", [3, -4, 10**8, -(2**63)])
def test_an_index_out_of_range_raises(tensor, run, op, index):
    with pytest.raises(sc.OutOfRangeError, match=f"^{op}: index {index} is out of range for axis 0, whose size is 3"):
        np.asarray(run(USES[op], tensor(np.ones((3, 2), np.float32)), tensor([0, index])))


def test_each_index_is_checked_against_its_own_axis(tensor, run):
    with pytest.raises(sc.OutOfRangeError, match="axis 1"):
        run(lambda x, i, j: x[i, j], tensor(np.ones((3, 2))), tensor([0]), tensor([2]))


def test_a_huge_unsigned_index_does_not_wrap_round(tensor, run):
    with pytest.raises(sc.OutOfRangeError):
        np.asarray(run(sc.take, tensor([1, 2]), tensor([2**64 - 1], dtype=sc.uint64)))


def test_a_negative_token_is_an_error(tensor, run):
    with pytest.raises(sc.OutOfRangeError, match="index -1"):
        run(sc.nn.embedding, tensor([-1]), tensor([[1.0], [2.0]]))


def test_reading_a_traced_mask_says_what_to_do_instead(tensor):
    with pytest.raises(sc.TraceError, match=r"sc\.where"):
        sc.jit(lambda x: x[x > 0])(tensor([1.0]))
