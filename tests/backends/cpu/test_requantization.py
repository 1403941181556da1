"""Ops between dequantizing and quantizing, against the same arithmetic in NumPy's float64."""

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.core.value import constant
from secant.quantization.conversion import dequantize, quantize
from secant.quantization.scheme import scheme_of
from secant.tensor import wrap

DTYPES = pytest.mark.parametrize("dtype", [sc.int8, sc.uint8])


def converted(composite, x, scale, zero, dtype, result):
    parameters = constant(scale, sc.float32), constant(zero, dtype)
    return wrap(composite(x.value, *parameters, scheme=scheme_of(dtype), dtype=result))


def integers(dtype, seed):
    return np.random.default_rng(seed).integers(0, 256, (2, 19, 11, 13)).astype(dtype)


def windows(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]


# name -> the op in secant and in NumPy, and whether it needs a division
OPS = {
    "add": (sc.add, np.add, False),
    "add, relu": (lambda x, y: nn.relu(x + y), lambda x, y: np.maximum(x + y, 0), False),
    "relu6, scale": (lambda x, y: nn.relu6(x + y) * 3, lambda x, y: np.clip(x + y, 0, 6) * 3, False),
    "crossed clip": (lambda x, y: sc.minimum(sc.maximum(x, 2), 1), lambda x, y: np.ones_like(x), False),
    "clip, negate": (lambda x, y: sc.maximum(x, 1) * -1, lambda x, y: -np.maximum(x, 1), True),
    "max pool": (lambda x, y: nn.max_pool2d(x, 3, 2, 1), lambda x, y: windows(x).max((-2, -1)), False),
    "concat": (lambda x, y: sc.concat([x, y], axis=1), lambda x, y: np.concatenate([x, y], 1), False),
    "pad": (lambda x, y: sc.pad(x, 2), lambda x, y: np.pad(x, 2), False),
    "multiply": (sc.multiply, np.multiply, False),
}


@DTYPES
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(("scale", "zero"), [(0.0437, 77), (0.0713, 2)], ids=["the same scale", "another scale"])
def test_results_are_the_nearest_values(name, dtype, scale, zero):
    (op, oracle, divides), x, y = OPS[name], integers(dtype, 0), integers(dtype, 1)

    def function(x, y):
        numbers = (
            converted(dequantize, x, 0.0437, 77, dtype, sc.float32),
            converted(dequantize, y, 0.0191, 5, dtype, sc.float32),
        )
        return converted(quantize, op(*numbers), scale, zero, dtype, dtype)

    with sc.profile() as profile:
        got = np.asarray(sc.jit(function)(x, y))
    steps = oracle((x - 77.0) * np.float32(0.0437), (y - 5.0) * np.float32(0.0191)) / np.float32(scale)
    assert np.abs(got - np.clip(steps + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)).max() <= 0.5001
    assert any("divide" in kernel.name for kernel in profile.kernels) == divides


@DTYPES
def test_a_negative_scale_turns_a_max_pool_around(dtype):
    def function(x):
        pooled = nn.max_pool2d(converted(dequantize, x, -0.5, 3, dtype, sc.float32), 3, 2, 1)
        return converted(quantize, pooled, -0.5, 3, dtype, dtype)

    np.testing.assert_array_equal(sc.jit(function)(x := integers(dtype, 0)), -windows(-1.0 * x).max((-2, -1)))


@DTYPES
def test_floats_round_to_even_and_saturate(dtype):
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, 0.25, 0.75, 1.25, -0.25, -0.75, -0.0])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    got = sc.jit(lambda x: converted(quantize, x, 0.5, 7, dtype, dtype))(x)
    np.testing.assert_array_equal(got, [0, high, low, high, 7, 9, 9, 7, 5, 7])
