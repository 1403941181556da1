"""A recording that is bound to its tensors, as a decoder's step is."""

import numpy as np
import pytest

import secant as sc
from secant.transforms.call_arguments import Arguments
from secant.transforms.recording import record


def bound_step(cache, weight):
    def step(arguments):
        row, at, cache = arguments
        cache[at : at + 1] = row * weight
        return sc.sum(cache, axis=0)

    arguments = Arguments((np.zeros((1, 3), np.float32), np.array(0), cache))
    return record(step, arguments, [[None] * len(shape) for shape in arguments.shapes]).bound(arguments, (), varying=2)


def test_each_call_writes_to_the_bound_tensor_and_to_no_copy_of_it(device):
    cache, weight = sc.zeros((4, 3), device=device), sc.asarray([1.0, 2.0, 3.0], device=device)
    earlier = sc.asarray(cache, copy=True)
    step = bound_step(cache, weight)
    sums = [step(np.full((1, 3), at + 1, np.float32), np.array(at))[0] for at in range(3)]
    np.testing.assert_array_equal(sums, np.outer([1, 3, 6], [1, 2, 3]))
    np.testing.assert_array_equal(cache, np.outer([1, 2, 3, 0], [1, 2, 3]))
    assert not np.asarray(earlier).any()


def test_a_failed_check_raises_and_writes_nothing():
    step = bound_step(cache := sc.zeros((4, 3)), sc.ones(3))
    with pytest.raises(IndexError):
        step(np.ones((1, 3), np.float32), np.array(4))
    assert not np.asarray(cache).any()
