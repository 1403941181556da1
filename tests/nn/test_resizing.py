"""interpolate gives PyTorch's sizes and reads its elements, where rounding decides them."""

import numpy as np
import pytest

import secant as sc
from secant import nn

# From PyTorch 2.13, for a row of 0, 1, 2…: the shape, the options, the new width, and the sum of a new row
FROM_TORCH = [
    ((1, 1, 90), {"scale_factor": 0.7, "mode": "nearest"}, 62, 2675),
    ((1, 1, 10), {"scale_factor": 0.7, "mode": "nearest"}, 7, 27),
    ((1, 1, 90), {"scale_factor": 1.3, "mode": "nearest-exact"}, 117, 5211),
    ((1, 1, 14), {"size": 46, "mode": "nearest"}, 46, 292),
    ((1, 1, 26), {"size": 22, "mode": "nearest"}, 22, 262),
    ((1, 1, 3), {"scale_factor": 41, "mode": "nearest"}, 123, 121),
    ((1, 1, 3), {"scale_factor": 1.3, "mode": "linear"}, 3, 3),
    ((1, 1, 1, 3), {"scale_factor": 2.3, "mode": "nearest"}, 6, 6),
    ((1, 1, 3), {"scale_factor": 2.3, "mode": "nearest"}, 6, 4),
]


def ramp(shape, device):
    return sc.asarray(np.arange(shape[-1], dtype=np.float32).reshape(shape), device=device)


@pytest.mark.parametrize(("shape", "options", "width", "total"), FROM_TORCH, ids=str)
def test_sizes_and_source_elements_are_pytorchs(shape, options, width, total, device):
    def resized(x):
        return nn.interpolate(x, **options)

    compiled = sc.jit(resized)
    for other in (5, 6):  # so that the width is dynamic
        compiled(ramp((*shape[:-1], other), device))
    for function in (resized, compiled):
        y = np.asarray(function(ramp(shape, device)))
        assert (y.shape[-1], y.reshape(-1, y.shape[-1])[0].sum()) == (width, total)


def test_one_trace_serves_every_width_with_an_inexact_factor():
    inner = sc.jit(lambda x: nn.interpolate(x, scale_factor=0.7))
    outer = sc.jit(lambda x: inner(inner(x)))
    for width in range(80, 135):
        assert outer(sc.ones((1, 1, width))).shape[-1] == int(int(width * 0.7) * 0.7)
    assert outer.trace_count <= 2
