"""Comparing secant with the oracle."""

import math
import warnings

import ml_dtypes
import numpy as np

import secant as sc
from secant.transforms.jit import Jitted
from tests.ops import oracle

STEP = 1e-4  # of the finite differences


def is_inexact(x):
    return x.dtype.kind not in "iub"


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def widest(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) if is_inexact(array) else array


def expected_of(sample, arrays):
    """The oracle's results, worked out in float64."""
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(result) for result in as_list(sample.call(oracle, *map(widest, arrays)))]


def assert_exact(actual, expected, dtype=None):
    """The same numbers, with the same NaNs and the same signs on zeros."""
    actual = np.asarray(actual)
    assert dtype is None or actual.dtype == dtype
    expected = np.asarray(expected, actual.dtype)
    np.testing.assert_array_equal(widest(actual), widest(expected), strict=True)
    if actual.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def assert_close(actual, expected, tolerance):
    """Within the tolerance, relative to the largest finite magnitude expected."""
    actual, expected = widest(np.asarray(actual)), np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check_values(sample, function, arrays, dtype, device):
    results = as_list(function(*(sc.asarray(array, device=device) for array in arrays)))
    real = np.dtype(ml_dtypes.finfo(dtype).dtype if dtype.kind not in "iub" else np.float32)
    for result, expected in zip(results, expected_of(sample, arrays), strict=True):
        assert result.device == device
        if not is_inexact(expected):
            assert_exact(result, expected, expected.dtype)
            continue
        assert result.dtype == (sample.gives or (sc.complex64 if expected.dtype.kind == "c" else real))
        # A narrow float is rounded once, or twice with a bias. Float32 is rounded at every step.
        assert_close(result, expected, float(ml_dtypes.finfo(real).eps) * (1 if real.itemsize == 2 else 8))


def _random_like(rng, array):
    noise = rng.uniform(-1, 1, array.shape)
    return noise + 1j * rng.uniform(-1, 1, array.shape) if array.dtype.kind == "c" else noise


def _paired(xp, first, second):
    """JAX's convention: a cotangent meets a tangent with no conjugate, and the real part counts."""
    return sum(xp.sum(xp.real(a * b)) for a, b in zip(first, second, strict=True))


def check_derivatives(sample, dtype, device, compiled):
    """The first and second derivatives along a random direction, in both modes, against the oracle's differences."""
    rng, arrays = np.random.default_rng(0), sample.draw(dtype)
    moving = [i for i, array in enumerate(arrays) if is_inexact(array)]
    direction = [_random_like(rng, arrays[i]) for i in moving]

    def placed(arguments, points):
        return [points[moving.index(i)] if i in moving else argument for i, argument in enumerate(arguments)]

    def along(distance):
        points = [arrays[i] + distance * step for i, step in zip(moving, direction)]
        return list(filter(is_inexact, expected_of(sample, placed(arrays, points))))

    behind, here, ahead = along(-STEP), along(0), along(STEP)
    if not here:
        return
    slopes = [(after - before) / (2 * STEP) for before, after in zip(behind, ahead)]
    bends = [(before - 2 * middle + after) / STEP**2 for before, middle, after in zip(behind, here, ahead)]
    weights = [_random_like(rng, result) for result in here]

    def derivatives(arguments, direction, weights):
        def f(*points):
            return list(filter(is_inexact, as_list(sample.call(sc, *placed(arguments, points)))))

        def forward(*points):
            return sc.jvp(f, points, direction)[1]

        def reverse(*points):
            return _paired(sc, sc.vjp(f, *points)[1](weights), direction)

        points = [arguments[i] for i in moving]
        slope, gradient = sc.value_and_grad(reverse, argnums=range(len(points)))(*points)
        return *sc.jvp(forward, points, direction), slope, _paired(sc, gradient, direction)

    def with_dynamic_dims(*tensors):
        # The direction and the weights come flat and fixed, and are cut to the symbolic shapes.
        arguments, flat = tensors[: len(arrays)], iter(tensors[len(arrays) :])
        shapes = [arguments[i].shape for i in moving]
        shapes += [y.shape for y in filter(is_inexact, as_list(sample.call(sc, *arguments)))]
        shaped = [next(flat)[: math.prod(shape)].reshape(shape) for shape in shapes]
        return derivatives(arguments, shaped[: len(moving)], shaped[len(moving) :])

    def on_device(group):
        return [sc.asarray(array, device=device) for array in group]

    if compiled:
        flat = [np.ravel(array) for array in (*direction, *weights)]
        found = Jitted(with_dynamic_dims, dynamic_dims=sample.dynamic_dims)(*on_device(arrays), *on_device(flat))
    else:
        found = derivatives(*map(on_device, (arrays, direction, weights)))
    forward_slopes, forward_bends, reverse_slope, reverse_bend = found
    for actual, expected in zip(forward_slopes, slopes, strict=True):
        assert_close(actual, expected, 1e-6)
    for actual, expected, value in zip(forward_bends, bends, here, strict=True):
        assert_close(actual, expected, 1e-5 * np.abs(value).max(initial=1))
    assert_close(reverse_slope, _paired(np, weights, map(np.asarray, forward_slopes)), 1e-11)
    assert_close(reverse_bend, _paired(np, weights, map(np.asarray, forward_bends)), 1e-11)
