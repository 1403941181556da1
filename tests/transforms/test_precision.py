"""precision="bfloat16" rounds the operands of float32 products, and nothing else."""

import pickle

import numpy as np
import pytest

import secant as sc
from tests.interop.building import assert_close, dense, floats, save

X, W = floats(5, 3), floats(3, 4)


def rounded(x):
    return x.astype(sc.bfloat16).astype(np.float32)


def test_products_and_convolutions_round_but_their_neighbours_do_not(device):
    def function(x, w):
        return x @ w + w[0], sc.nn.conv(x[:, :, None], w.T[:, :, None])[..., 0]

    product, convolution = sc.jit(function, precision="bfloat16")(*(sc.asarray(x, device=device) for x in (X, W)))
    assert_close(product, rounded(X) @ rounded(W) + W[0])
    assert_close(convolution, rounded(X) @ rounded(W))


def test_it_reaches_into_loops_and_gradients_but_not_past_an_explicit_float32():
    @sc.jit(precision="bfloat16")
    def function(x, w):
        looped = sc.scan(lambda _, row: (None, row @ w), None, x)[1]
        return looped, sc.grad(lambda w: (x @ w).sum())(w), sc.jit(sc.matmul, precision="float32")(x, w)

    looped, gradient, exact = function(X, W)
    assert_close(looped, rounded(X) @ rounded(W))
    assert_close(gradient, rounded(X).T @ np.ones((5, 4), np.float32))
    assert_close(exact, X @ W)


def test_float64_is_left_alone():
    x, w = X.astype(float), W.astype(float)
    assert_close(sc.jit(sc.matmul, precision="bfloat16")(x, w), x @ w, 1e-14)


def test_a_model_keeps_its_precision_when_cut_copied_or_enclosed(tmp_path):
    path = save(dense(), tmp_path)
    model, want = sc.load(path, precision="bfloat16").cut(outputs="product"), rounded(X) @ rounded(W)
    assert_close(pickle.loads(pickle.dumps(model))(X)["product"], want)
    inside, after = sc.jit(lambda x, w: (model(x)["product"], x @ w))(X, W)
    assert_close(inside, want)
    assert_close(after, X @ W)
    assert_close(sc.load(path, outputs="product")(X)["product"], X @ W)


def test_an_unknown_precision_is_refused():
    with pytest.raises(sc.ArgumentError, match="jit: precision must be one of 'float32', 'bfloat16', not 'half'"):
        sc.jit(sc.matmul, precision="half")
