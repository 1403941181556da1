"""Compiled code against the reference device, where the oracle would be slow: large tensors, and chains of ops."""

import numpy as np
import pytest

import secant as sc
from secant.transforms.jit import Jitted
from tests.ops.checks import as_list, assert_close, is_inexact
from tests.ops.samples import INDEXING, LAYERS, MANIPULATION, PRODUCTS, REDUCTIONS

# Each fills whole vectors and tiles, and leaves a tail.
LARGE_SIZES = {"a": 19, "b": 35, "c": 67, "d": 17, "h": 13, "w": 21, "k": 4}


def with_gradient(function):
    """The results, and the gradient by each float argument of a sum that weighs every element differently."""

    def both(*arguments):
        moving = [i for i, x in enumerate(arguments) if is_inexact(x)]

        def loss(*arguments):
            results = as_list(function(*arguments))
            weighted = [y * sc.cos(sc.arange(y.size, dtype=y.dtype, device=y.device)).reshape(y.shape) for y in results]
            return sum(y.sum() for y in weighted), results

        gradients, results = sc.grad(loss, argnums=moving, has_aux=True)(*arguments)
        return [*results, *gradients]

    return both


def assert_devices_agree(compiled, function, arrays, tolerance):
    found = compiled(*map(sc.asarray, arrays))
    for actual, expected in zip(found, function(*(sc.asarray(x, device="reference") for x in arrays)), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize(
    "sample",
    [sample for sample in [*MANIPULATION, *INDEXING, *REDUCTIONS, *PRODUCTS, *LAYERS] if sample.differentiable],
    ids=lambda sample: sample.op,
)
def test_large_tensors(sample):
    dtype = sc.float64 if "prod" in sample.op else sc.float32  # a long product overflows float32
    function = with_gradient(lambda *arguments: sample.call(sc, *arguments))
    assert_devices_agree(sc.jit(function), function, sample.draw(dtype, LARGE_SIZES), 2e-5)


# Each takes two tensors of rank 3 and any sizes above 1, and gives a third.
STEPS = [
    lambda x, y: x.transpose(2, 0, 1),
    lambda x, y: x.mT,
    lambda x, y: x.swapaxes(0, 1),
    lambda x, y: x.reshape(x.shape[2], x.shape[0], -1),
    lambda x, y: x[::-1, :, ::-1],
    lambda x, y: sc.pad(x, ((1, 0), (0, 2), (1, 1)), constant_values=0.5)[:, ::2, 1:],
    lambda x, y: sc.pad(x, 1, mode="reflect")[1:, :-1],
    lambda x, y: sc.roll(x, 1, 1),
    lambda x, y: x[:, [1, 0, 1]],
    lambda x, y: sc.concat([x[:2, :2], y[:2, :2]], axis=2),
    lambda x, y: sc.stack([x.sum(1), x.mean(1)], axis=2),
    lambda x, y: sc.tanh(x) / 2,
    lambda x, y: x[:2, :2, :2] * y[-2:, -2:, -2:],
    lambda x, y: x + y.mean(),
    lambda x, y: x - x.logsumexp((0, 2), keepdims=True),
    lambda x, y: sc.broadcast_to(x.sum(0), (3, *x.shape[1:])) / 3,
    lambda x, y: sc.nn.softmax(x, 1),
    lambda x, y: sc.nn.layer_norm(x, x.shape[-1], eps=0.5),
    lambda x, y: sc.sin(x @ x.mT),
    lambda x, y: sc.sin(x[..., :2] @ y[0, :2]),
    lambda x, y: sc.cos(x.cumulative_sum(1)),
    lambda x, y: sc.tril(x) + 1,
    lambda x, y: sc.nn.silu(sc.nn.conv1d(x[:, :2], y[:, :2, :2], y[:, 0, 0], padding=1)),
    lambda x, y: sc.sin(sc.nn.conv_transpose1d(x[:, :2], y[:2, :, :2], stride=2, padding=1)),
    lambda x, y: sc.nn.avg_pool1d(x, 2, 1, 1, count_include_pad=False),
]


@pytest.mark.parametrize("seed", range(100))
def test_chains_of_ops(seed):
    rng = np.random.default_rng(seed)
    plan = [(rng.choice(STEPS), rng.integers(1, 3), rng.integers(1, count + 3)) for count in range(7)]

    def chain(*values):
        for step, first, second in plan:
            values += (step(values[-first], values[-second]),)
        return values[-2:]

    function = with_gradient(chain)
    compiled = Jitted(function, dynamic_dims=lambda shapes: ["abc", "bca"] if seed % 2 else [[None] * 3] * 2)
    dtype, tolerance = (np.float32, 2e-4) if seed % 4 < 2 else (np.float64, 1e-11)
    for a, b, c in [(3, 4, 5), (9, 3, 18)]:
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in [(a, b, c), (b, c, a)]]
        assert_devices_agree(compiled, function, arrays, tolerance)
