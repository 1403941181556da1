"""Random products and random programs against the reference back end, between guard pages.

Each seed is one case. After a change to the compiler, try many more by raising the two counts.
"""

import random

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu import backend
from secant.backends.llvm.targets import INSTRUCTION_SETS, runnable_targets
from secant.base.caching import empty_all
from secant.core.primitive import forget_eager_ops
from secant.transforms.jit import Jitted
from tests.backends.cpu.guard_pages import guard_programs, guarded_tensor

PRODUCTS, PROGRAMS = 16, 24
CHANNELS = 16  # of every value in a program


@pytest.fixture(autouse=True)
def guarded(seed, monkeypatch):
    host, like = runnable_targets()["host"], INSTRUCTION_SETS[seed % len(INSTRUCTION_SETS)]
    target = runnable_targets().get(like.name, host._replace(vector_bytes=like.vector_bytes, registers=like.registers))
    monkeypatch.setattr(backend, "current_target", lambda: target)
    monkeypatch.setattr(backend.compile_cache, "fingerprint_of", lambda graph: None)  # their layout must not be kept
    guard_programs(monkeypatch)
    yield
    forget_eager_ops()
    empty_all()


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=3e-5 * scale, strict=True)


def channels_last(convolve, x, *arguments, **options):
    return sc.moveaxis(convolve(sc.moveaxis(x, -1, 1), *arguments, **options), 1, -1)


def random_matmul(pick):
    rows, depth, columns = (pick([1, 2, 5, 12, 13, 31, 64, 97, 193, 515]) for _ in range(3))
    turns_x, turns_w = pick([False, True]), pick([False, True])
    shapes = (2, *(rows, depth)[:: -1 if turns_x else 1]), (depth, columns)[:: -1 if turns_w else 1]
    return lambda x, w: (x.mT if turns_x else x) @ (w.T if turns_w else w), *shapes


def random_convolution(pick):
    kind = pick(["winograd", "depthwise", "grouped"])
    rank = 2 if kind == "winograd" else pick([1, 2, 3])
    window, stride, dilation = ([pick(sizes) for _ in range(rank)] for sizes in ([1, 2, 3, 5], [1, 1, 2], [1, 1, 2]))
    if kind == "winograd":
        window, stride, dilation = [3, 3], 1, 1
        groups, inputs, outputs = 1, pick([16, 17, 33, 140]), pick([8, 9, 47, 130])
    elif kind == "depthwise":
        groups, inputs, outputs = pick([3, 17, 32, 67]), 1, pick([1, 1, 2])
    else:
        groups, inputs, outputs = pick([1, 2]), pick([3, 8, 20]), pick([1, 9, 33])
    convolve, widths, filters = pick(
        [
            (nn.conv, [0, 1, 2, 4], (groups * outputs, inputs, *window)),
            (nn.conv_transpose, [-2, 0, 1, 3], (groups * inputs, outputs, *window)),
        ]
    )
    padding = [(pick(widths), pick(widths)) for _ in window]
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    image = (2, *(9 + pick(range(2 ** (7 - 2 * rank))) for _ in window), groups * inputs + 3)
    return lambda x, w: channels_last(convolve, x[:, ::-1, ..., 3:], w, **options), image, filters


@pytest.mark.parametrize("seed", range(PRODUCTS))
def test_products_and_their_gradients(seed):
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    product, *shapes = pick([random_matmul, random_convolution, random_convolution])(pick)
    dtype, has_gradients = pick([np.float32] * 5 + [np.float64]), pick([False, True])
    x, w = (numbers.standard_normal(shape, dtype) for shape in shapes)
    x.flat[numbers.integers(x.size, size=pick([0, 3]))] = pick([np.inf, -np.inf, np.nan])

    def function(x, w):
        y, pull = sc.vjp(product, x, w)
        return y, *(pull((sc.arange(y.size) % 7 - 3).reshape(y.shape).astype(dtype)) if has_gradients else ())

    compiled = Jitted(function, dynamic_dims=lambda shapes: [["n"] + [None] * (x.ndim - 1), [None] * w.ndim])
    for batch in (x, pick([x[:0], x[:1], np.concatenate([x, x[:1]])])):
        want = function(*(guarded_tensor(array, "reference") for array in (batch, w)))
        assert_close(compiled(*(guarded_tensor(array, "cpu") for array in (batch, w))), list(map(np.asarray, want)))


class RandomProgram:
    """A function of an image and a running total, which it may write to, as it may to its two matrices. Each of its
    steps makes a value of the image's shape from earlier ones, and may leave its parts for later steps to read."""

    def __init__(self, seed, device):
        numbers, self._seed = np.random.default_rng(seed), seed
        square, shapes = (CHANNELS, CHANNELS), [(CHANNELS, CHANNELS, 3, 3), (CHANNELS, 1, 3, 3)]
        self.filters, self.depthwise, self.weight, *self.matrices = (
            guarded_tensor(numbers.standard_normal(shape, np.float32) / 8, device) for shape in (*shapes, *[square] * 3)
        )

    def __call__(self, x, total):
        self._random, self._total, self._is_positive = random.Random(self._seed), total, x.sum() > 0
        return self._extended([x, sc.asarray(total, copy=True)], steps=6, depth=0)

    def _pick(self, *options):
        return self._random.choice(options)

    def _extended(self, values, steps, depth):
        kinds = [self._product, self._joined, self._joined, self._padded, self._assigned]
        kinds += [self._branched, self._looped] * (depth < 2) + [self._updating] * 3 * (depth == 0)
        for _ in range(self._random.randint(steps // 3, steps)):
            values += self._pick(*kinds)(self._pick(*values[-3:]), self._pick(*values), depth)
        return values[-1], self._pick(*values)

    def _product(self, x, y, depth):
        return self._pick(
            lambda: [x @ self._pick(self.weight, self.matrices[0], self.matrices[1].T) + y / 2],
            lambda: [channels_last(nn.conv, x, self.filters, padding=1)],
            lambda: [channels_last(nn.conv, x, self.depthwise, padding=1, groups=CHANNELS)],
        )()

    def _joined(self, x, y, depth):
        parts = [self._pick(part, part / 2, *self._product(part, y, depth)) for part in (x, y)]
        whole, weights = sc.concat(parts, axis=-1), sc.concat([self.weight / 2, self.matrices[0] / 2])
        inside = sc.asarray(whole[..., 5 : 5 + CHANNELS], copy=True)
        whole[..., self._pick(slice(0), slice(3, 20))] = 2
        return [*parts, inside, self._pick(whole @ weights, whole[..., ::2], sc.concat(parts, axis=1)[:, ::2])]

    def _padded(self, x, y, depth):
        half = x / 2
        whole = sc.pad(half, ((0, 0), (1, 0), (0, 2), (0, 0)), constant_values=1)
        return [half, self._pick(whole, sc.concat([y, x], axis=2).sum() / 999 + whole)[:, :-1, 2:]]

    def _assigned(self, x, y, depth):
        changed = sc.asarray(x, copy=True)
        changed[..., 2:6] = self._pick(x, y)[..., 4:8]
        return [changed]

    def _body(self, depth):
        seed = self._random.random()

        def body(*values):  # the same however often it is traced
            outer, self._random = self._random, random.Random(seed)
            results, self._random = self._extended(list(values), steps=2, depth=depth + 1), outer
            return results

        return body

    def _branched(self, x, y, depth):
        return sc.cond(self._is_positive, self._body(depth), self._body(depth), x, y)

    def _looped(self, x, y, depth):
        body = self._body(depth)
        state, stacked = sc.scan(lambda state, _: (body(*state), state[0] / 2), (x, y), length=2)
        return [stacked[1], *state]

    def _updating(self, x, y, depth):
        (first, second), total = self.matrices, self._total
        cell, new = self._pick(
            lambda: (first, first.T / 2),
            lambda: (first, second),
            lambda: (second, second @ first + second / 2),
            lambda: (second, second / 2 + second[:1] / 3),
            lambda: (total, total[::-1, ::-1] / 2),
            lambda: (total, sc.concat([total[..., 8:] / 2, x @ first[:, :8]], axis=-1)),
            lambda: (total, total / 2 + self._product(self._pick(x, total), y, depth)[0]),
        )()
        before = sc.asarray(total, copy=True)
        cell[...] = new
        return [before, x @ first + total / 4]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_programs_with_parts_in_place_and_state(seed):
    pick, found = random.Random(seed).choice, {}
    shapes = [(2, pick([4, 5]), pick([3, 9]), CHANNELS)] * 2 + [(pick([0, 1, 3]), pick([1, 7]), 2, CHANNELS)]
    for device in ("reference", "cpu"):
        program, numbers, found[device] = RandomProgram(seed, device), np.random.default_rng(seed), []
        function = program if device == "reference" else Jitted(program, (), lambda _: [["n", "h", "w", None]] * 2)
        for shape in shapes:
            x, total = (guarded_tensor(numbers.standard_normal(shape, np.float32), device) for _ in range(2))
            found[device] += map(np.array, (*function(x, total), x, total, *program.matrices))
            program.weight[...] = program.weight.T
    assert_close(found["cpu"], found["reference"])
