"""A layer of float16 rounds only its result."""

import numpy as np
import pytest

import secant as sc
from secant import nn


@pytest.mark.parametrize("mode", [lambda f: f, sc.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("layer", "x_shape", "weight_shape"),
    [(nn.linear, (1, 2), (1, 2)), (nn.conv, (1, 2, 1), (1, 2, 1)), (nn.conv_transpose, (1, 2, 1), (2, 1, 1))],
)
def test_a_sum_may_pass_the_largest_float16_before_the_bias_is_added(layer, x_shape, weight_shape, mode, device):
    parts = np.full(x_shape, 40_000), np.ones(weight_shape), np.array([-60_000])
    y = mode(layer)(*(sc.asarray(part.astype(np.float16), device=device) for part in parts))
    assert (y.dtype, y.item()) == (sc.float16, 20_000)
