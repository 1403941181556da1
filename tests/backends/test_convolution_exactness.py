"""Convolutions give what the sum in their definition gives, on whole numbers and on infinities."""

import itertools

import numpy as np
import pytest

import secant as sc
from secant import nn


def direct_sum(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("bcyxij,ocij->boyx", windows.astype(float), w.astype(float), optimize=True)


@pytest.mark.parametrize("channels", [(16, 8), (141, 47), (264, 256)])
def test_whole_filters_give_exact_sums_whenever_they_come(channels):
    rng, (inputs, outputs) = np.random.default_rng(0), channels
    x = rng.integers(0, 256, (2, inputs, 9, 7)).astype("f")
    whole = rng.integers(-127, 128, (outputs, inputs, 3, 3)).astype("f")
    weight = sc.asarray(whole / 1000)
    as_argument = sc.jit(lambda x, w: nn.conv(x, w, padding=1))
    as_weight = sc.jit(lambda x: nn.conv(x, weight, padding=1))
    for found in (as_argument(x, weight), as_weight(x)):
        np.testing.assert_allclose(found, direct_sum(x, whole / 1000), atol=0.02)
    weight[...] = whole
    for found in (as_argument(x, weight), as_weight(x), nn.conv(x, whole, padding=1)):
        np.testing.assert_array_equal(found, direct_sum(x, whole))
    weight[1:] = whole[1:] / 1000
    np.testing.assert_array_equal(as_weight(x)[:, 0], direct_sum(x, whole)[:, 0])


def scattered(x, w, stride, padding, extra, groups, dilation):
    """Each tap times the whole image, added where it lands."""
    sizes = [(n - 1) * stride + (k - 1) * dilation + 1 + extra for n, k in zip(x.shape[2:], w.shape[2:])]
    y = np.zeros((len(x), groups, w.shape[1], *sizes))
    for channel, *tap in itertools.product(range(len(w)), *map(range, w.shape[2:])):
        places = [slice(t * dilation, t * dilation + (n - 1) * stride + 1, stride) for t, n in zip(tap, x.shape[2:])]
        taps = w[channel, :, *tap].reshape(-1, *[1] * len(tap))
        with np.errstate(invalid="ignore"):
            y[:, channel * groups // len(w), :, *places] += x[:, channel, None] * taps
    return y.reshape(len(x), -1, *sizes)[..., *(slice(padding, size - padding) for size in sizes)]


TRANSPOSED = {  # x, weight, stride, padding, output padding, groups, dilation
    "small": ((1, 2, 4, 4), (2, 2, 3, 3), 1, 0, 0, 1, 1),
    "strided": ((1, 2, 4, 4), (2, 2, 3, 3), 2, 0, 0, 1, 1),
    "winograd": ((2, 16, 9, 10), (16, 12, 3, 3), 1, 1, 0, 1, 1),
    "phases side by side": ((2, 9, 11, 12), (9, 3, 4, 4), 2, 1, 0, 1, 1),
    "output padding": ((1, 20, 12, 12), (20, 17, 2, 2), 2, 0, 1, 1, 1),
    "large tiles": ((1, 8, 510), (8, 128, 3), 1, 0, 0, 1, 1),
    "deep": ((1, 800, 14), (800, 8, 3), 1, 0, 0, 1, 1),
    "depthwise": ((2, 6, 7, 5), (6, 1, 3, 3), 1, 0, 0, 6, 1),
    "narrow groups": ((1, 8, 7, 5), (8, 2, 3, 3), 1, 1, 0, 4, 1),
    "dilated groups": ((2, 18, 90), (18, 10, 5), 3, 2, 1, 2, 2),
}


@pytest.mark.parametrize("name", TRANSPOSED)
def test_a_tap_that_is_not_finite_reaches_only_the_outputs_that_it_touches(name, device, settings):
    settings(gpu_threshold=0)
    rng, (image, weight, *options) = np.random.default_rng(0), TRANSPOSED[name]
    x, w = rng.integers(-3, 4, image).astype("f"), rng.normal(size=weight).astype("f")
    x = np.where(x == 0, -x, x)  # a true zero of either sign does make NaN
    for place, tap in (0, np.inf), (-1, -np.inf), (w.size // 2, np.nan):
        w.flat[place] = tap
        found = nn.conv_transpose(sc.asarray(x, device=device), sc.asarray(w, device=device), None, *options)
        np.testing.assert_allclose(found, scattered(x, w, *options), atol=1e-3)


def test_an_infinite_tap_reaches_only_its_own_part_of_a_gradient_at_any_size():
    w = np.ones((2, 2, 3, 3), "f")
    w[0, 0, 0, 0] = np.inf
    gradient = sc.jit(lambda x: 2 * sc.grad(lambda x: nn.conv(x, w).sum())(x))
    for size in (5, 6, 9):
        wanted = 2 * scattered(np.ones((1, 2, size - 2, size - 2)), w, 1, 0, 0, 1, 1)
        np.testing.assert_array_equal(gradient(sc.ones((1, 2, size, size))), wanted)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_an_infinity_in_the_shorter_signal_spreads_as_in_numpy(name, mode, device):
    signal, taps = np.arange(1, 8, dtype="f"), np.array([np.inf, 1, 2, 3], "f")
    found = getattr(sc, name)(sc.asarray(signal, device=device), sc.asarray(taps, device=device), mode)
    np.testing.assert_array_equal(found, getattr(np, name)(signal, taps, mode))
