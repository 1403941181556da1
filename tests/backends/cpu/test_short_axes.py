"""Matmuls by vectors and reductions of short rows, whose vectors lie along another axis."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.lowering import gemv
from secant.backends.cpu.passes import short_axes
from tests.backends.cpu.test_fused_loops import assert_agrees_with_reference, normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, v: x.T @ v[0],
        lambda x, v: x @ v[0, : x.shape[1]],
        lambda x, v: x[::2, ::3].T @ v[0, ::2],
        lambda x, v: x.reshape(17, 59, 13) @ v[0, :13],
        lambda x, v: x.T[None] @ v[:, None, :, None],
    ],
)
def test_a_matrix_times_vectors(product, dtype):
    x, v = normal(1003, 13).astype(dtype), normal(11, 1003, seed=1).astype(dtype)
    expected = product(x.astype(np.float64), v.astype(np.float64))
    np.testing.assert_allclose(sc.jit(product)(x, v), expected, rtol=0, atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("length", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unrolling_short_rows_changes_no_bits(length, dtype, monkeypatch):
    def reduced(x):
        gaps = x[:, None] * x[None]
        return gaps.sum(axis=-1), gaps.max(axis=-1), sc.exp(gaps).min(axis=-1)

    x = (normal(37, length) * 10 ** normal(37, length, seed=1)).astype(dtype)
    x[:5] = np.array([-0.0, 0.0, np.inf, 1, -1])[:, None]
    x[5, :2], x[6, 1] = (0.0, -0.0), np.nan
    unrolled = sc.jit(reduced)(x)
    monkeypatch.setattr(short_axes, "MANY_ROWS", 1 << 30)
    for found, expected in zip(unrolled, sc.jit(lambda x: reduced(x)[::-1])(x)[::-1]):
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(*(np.signbit(np.nan_to_num(y)) for y in map(np.asarray, (found, expected))))


def test_costly_ops_on_the_results_of_many_rows():
    def normalised(x):
        total = (x * x).sum(axis=1, keepdims=True)
        return x * sc.rsqrt(total), total, sc.exp(-total) + sc.sin(x.max(axis=1, keepdims=True))

    assert_agrees_with_reference(normalised, [normal(301, 7)])


@pytest.mark.parametrize("sizes", [(3, 3, 3), (2, 4, 3), (4, 1, 2), (1, 2, 4)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stack_of_tiny_matmuls_has_the_bits_of_the_general_kernels(sizes, dtype, monkeypatch):
    def products(x, y, transposed):
        return x @ y, x @ transposed.mT + 1, (x[:1] @ y)[::2]

    rows, k_size, columns = sizes
    shapes = (rows, k_size), (k_size, columns), (columns, k_size)
    arrays = [normal(3, 101, *shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]
    tiny = sc.jit(products)(*arrays)
    monkeypatch.setattr(gemv, "MANY_MATRICES", 1 << 30)
    general = sc.jit(lambda *arrays: products(*arrays)[::-1])(*arrays)[::-1]
    for found, same, expected in zip(tiny, general, products(*arrays)):
        assert np.asarray(found).tobytes() == np.asarray(same).tobytes()
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 5, 6, 4), (2, 5, 7, 5), (3, 2, 8)])
def test_the_gradient_of_pooling_that_is_flattened(shape):
    def loss(x, weights):
        pooled = sc.nn.max_pool(sc.tanh(x), 2).reshape(shape[0], -1)
        return (pooled * weights[: pooled.shape[1]]).sum()

    assert_agrees_with_reference(sc.grad(loss), [normal(*shape), normal(99, seed=1)])
