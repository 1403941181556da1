"""Loops over operands that are transposed, reversed or stepped, and reductions down long columns."""

import numpy as np
import pytest

import secant as sc
from tests.backends.cpu.comparing import assert_as_reference, assert_same_bits, awkward, on_any_threads, results_on


@pytest.mark.parametrize("shape", [(131, 263), (33, 2101), (2, 1203, 15)])
def test_a_transposed_sum_has_the_bits_of_a_dense_one(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    dense = results_on("cpu", sc.jit(lambda x: (x * x).sum(axis=-1)), np.ascontiguousarray(x.mT))
    assert_same_bits(on_any_threads(sc.jit(lambda x: (x.mT * x.mT).sum(axis=-1)), x), dense)
    np.testing.assert_allclose(dense[0], (x * x).sum(axis=-2), rtol=1e-13)


def test_columns_are_summed_from_top_to_bottom():
    x = np.random.default_rng(0).standard_normal((2, 77, 1301))
    totals, doubled = on_any_threads(sc.jit(lambda x: ((y := x + x).sum(axis=1), y)), x)
    assert_same_bits([totals, doubled], [np.cumsum(x + x, axis=1)[:, -1].copy(), x + x])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_exact_reductions_of_columns_and_of_masks(dtype):
    def reduced(x):
        x = sc.where(x == x, x, 1)
        return x.max(axis=0) + 1, x.T.min(axis=1) + 1, (x > 0).sum(), (x > 0).sum(axis=0), (x > 0).sum(axis=1)

    assert_as_reference(sc.jit(reduced), awkward((67, 301), dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_])
@pytest.mark.parametrize("size", [32767, 40001])
def test_stepped_and_reversed_vectors_read_nothing_outside(size, dtype):
    function = sc.jit(lambda x: x[::2] == x[size // 2 :: -1])
    assert_as_reference(function, awkward(size, dtype))


@pytest.mark.parametrize("shape", [(517, 301), (2, 70, 1901)])
def test_a_large_matrix_by_a_vector(shape):
    rng = np.random.default_rng(0)
    x, row, column = (rng.integers(-9, 9, own).astype(np.float32) for own in (shape, shape[-1], shape[-2]))
    assert_as_reference(lambda x, row, column: (x @ row, x.mT @ column), x, row, column)


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16, sc.uint8])
def test_long_loops_over_narrow_elements(dtype):
    x = awkward((131, 263), np.float32 if dtype != sc.uint8 else dtype)
    x = np.where(np.isnan(x) | (x == 0), 3, x).astype(dtype)
    assert_as_reference(lambda x: (sc.floor(x), x * x, x > x[0], x.max(), x.min(axis=0), x.max(axis=1)), x)
