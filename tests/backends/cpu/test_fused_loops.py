"""Loops that compile to one kernel, against the reference back end and against the same loops as launches."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu.lowering import control_flow
from secant.backends.cpu.lowering.pipeline import lower
from secant.backends.cpu.runtime.steps import Jump
from secant.backends.llvm.targets import current_target
from secant.base.trees import flatten


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def oscillator(start, forces):
    def step(y, force):
        return y + 0.1 * sc.stack([y[1], force - sc.sin(y[0]) - y[1] / 4]), (y * y).sum()

    return sc.scan(step, start, forces)


def rearranging(x, rows):
    def step(x, row):
        x = sc.concat([x[::-1, 1:], x.T[:1].T], axis=1) + sc.pad(row[1:], ((0, 1),))
        return written(x / 2, np.s_[1:, ::2], x[:-1, ::2]), x[[2, 0]].reshape(-1)

    return sc.scan(step, x, rows, reverse=True)


def reducing(x, rows):
    def step(x, row):
        x = x - x.max(axis=0) + row * x.mean(axis=1, keepdims=True) / 4
        return x / (1 + abs(x).sum()), (sc.logsumexp(x, axis=1), x.argmax(axis=1), (x > 0).any(), (x + 1).prod(axis=0))

    return sc.scan(step, x, rows)


def filling(x):
    def step(table, i):
        table = written(table, i, sc.tanh(x[i] + table[i - 1] / 2 + table[i // 2]))
        return table, table[-1 - i]

    return sc.scan(step, x * 0, sc.arange(x.shape[0]))


def reading_after_writing(x):
    def step(table, i):
        following = written(table, i, table[i] * 2 + 1)
        return following, table[i] + table[i - 1]

    return sc.scan(step, x, sc.arange(x.shape[0]))


def sliding(x):
    def step(out, i):
        return written(out, np.s_[i : i + 3], out[i : i + 3] / 2 + x[i + 1 : i + 4] * x[0]), None

    return sc.scan(step, x, sc.arange(x.shape[0] - 4))[0]


def picking(x):
    def step(table, i):
        at = sc.stack([i, -i, 3 * i % 7, i])
        return written(table, at, sc.sin(table[at] + sc.arange(4) * x[at[::-1]])), None

    return sc.scan(step, x, sc.arange(9))[0]


def bubble_sort(x):
    def swap(x, i):
        def swapped():
            return written(written(x, i, x[i + 1]), i + 1, x[i])

        return sc.cond(x[i] > x[i + 1], swapped, lambda: x), None

    places = sc.arange(x.shape[0] - 1)
    return sc.scan(lambda x, _: sc.scan(swap, x, places), x, None, length=x.shape[0])[0]


def collatz(n):
    return sc.while_loop(lambda s: s[0] > 1, lambda s: (sc.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0))


def chasing(links, start):
    return sc.while_loop(lambda s: s[0] < len(links), lambda s: (links[s[0], 0], s[1] + links[s[0]]), (start, links[0]))


def recurrent(w, xs):
    return sc.scan(lambda h, x: (h := sc.tanh(h @ w / 3 + x), h), xs[0], xs)


def gradient(function):
    def loss(*arguments):
        return sum((x**2).sum() for x in flatten(function(*arguments))[0] if x.dtype.kind == "f")

    return lambda *arguments: sc.grad(loss, tuple(range(len(arguments))))(*arguments)


LOOPS = {
    "oscillator": (oscillator, normal(2), normal(20)),
    "oscillator in float64": (oscillator, normal(2).astype(np.float64), normal(20).astype(np.float64)),
    "no steps": (lambda x, n: sc.while_loop(lambda x: x.sum() < n, sc.exp, x), normal(5), np.float32(-99)),
    "rearranging": (rearranging, normal(3, 7), normal(5, 7)),
    "reducing": (reducing, normal(3, 21), normal(4, 21)),
    "reducing in float64": (reducing, normal(5, 19).astype(np.float64), normal(4, 19).astype(np.float64)),
    "complex": (lambda z: sc.scan(lambda z, _: (z * z / 4 + 0.5j, abs(z)), z, None, length=5), normal(7) * 1j),
    "filling a table": (filling, normal(300)),
    "filling a small table": (filling, normal(7, 3)),
    "reading after writing": (reading_after_writing, normal(300)),
    "sliding": (sliding, normal(300)),
    "picking": (picking, normal(300)),
    "nested, with a branch": (bubble_sort, normal(9)),
    "recurrent": (recurrent, normal(5, 5), normal(6, 3, 5)),
    "mapped": (sc.vmap(oscillator), normal(77, 2), normal(77, 9)),
    "mapped with shared steps": (sc.vmap(oscillator, in_axes=(0, None)), normal(1001, 2), normal(9)),
    "mapped over matrices": (sc.vmap(recurrent), normal(301, 3, 3), normal(301, 4, 2, 3)),
    "mapped while": (sc.vmap(collatz), np.arange(333)),
    "mapped lookups": (sc.vmap(chasing, in_axes=(None, 0)), np.arange(3, 83).reshape(40, 2), np.arange(77)),
    "mapped twice": (sc.vmap(sc.vmap(collatz)), np.arange(21 * 21).reshape(21, 21)),
}
GRADIENTS = ["oscillator", "rearranging", "filling a table", "sliding", "picking", "recurrent", "mapped"]
LOOPS |= {f"gradient of {name}": (gradient(LOOPS[name][0]), *LOOPS[name][1:]) for name in GRADIENTS}

# Each has a batch of the state's size, along which its steps are not independent.
MIXING = {
    "reversed": lambda x: x[::-1] + x,
    "transposed": lambda x: x.reshape(2, -1).T - x,
    "permuted": lambda x: x[np.roll(np.arange(len(x)), 1)],
    "shifted": lambda x: sc.pad(x[1:], ((0, 1), (0, 0))),
    "summed": lambda x: x - x.mean(axis=0),
    "multiplied": lambda x: x @ (x.T @ x) / 100,
    "first": lambda x: x + x[0],
}


def results(function, arrays, device="cpu"):
    return [np.asarray(x) for x in flatten(sc.jit(function)(*(sc.asarray(x, device=device) for x in arrays)))[0]]


def assert_agrees_with_reference(function, arrays):
    for found, expected in zip(results(function, arrays), results(function, arrays, "reference"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


def is_fused(function, arrays):
    steps = lower(sc.trace(function, *arrays).graph, current_target())[1].steps
    return not any(isinstance(step, Jump) for step in steps)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_over_small_arrays_is_one_kernel(name):
    function, *arrays = LOOPS[name]
    assert is_fused(function, arrays)
    assert_agrees_with_reference(function, arrays)


@pytest.mark.parametrize("name", ["reducing in float64", "mapped", "mapped while"])
def test_on_every_instruction_set(name, every_instruction_set):
    assert_agrees_with_reference(LOOPS[name][0], LOOPS[name][1:])


@pytest.mark.parametrize("name", ["oscillator", "reducing", "reducing in float64", "mapped", "gradient of oscillator"])
def test_fusing_changes_no_bits(name, monkeypatch):
    function, *arrays = LOOPS[name]
    fused = flatten(function(*map(sc.asarray, arrays)))[0]
    monkeypatch.setattr(control_flow, "fuse_loop", lambda *_: False)
    for x, y in zip(fused, flatten(function(*map(sc.asarray, arrays)))[0], strict=True):
        assert np.asarray(x).tobytes() == np.asarray(y).tobytes()


@pytest.mark.parametrize("name", MIXING)
@pytest.mark.parametrize("size", [24, 300])
def test_an_axis_whose_entries_meet_is_no_batch(name, size):
    def loop(x):
        return sc.scan(lambda x, _: (MIXING[name](x), None), x, None, length=2)[0]

    assert_agrees_with_reference(loop, [normal(size, 2)])


def test_one_program_serves_every_length_and_batch():
    function = sc.jit(mapped := sc.vmap(oscillator))
    for batch, steps in [(40, 5), (70, 3), (2, 9), (129, 2)]:
        arrays = normal(batch, 2), normal(batch, steps)
        for found, expected in zip(function(*arrays), results(mapped, arrays, "reference")):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_each_index_check_raises_its_own_error_and_leaves_the_state():
    total = sc.zeros(())

    @sc.jit
    def add_up(x, y, places):
        total[...] = sc.scan(lambda total, at: (total + x[at[0]] * y[at[1]], None), total, places)[0]

    x, y = sc.ones(5), sc.ones(400)
    add_up(x, y, sc.asarray([[4, 399], [-5, 0]]))
    for places, message in [([5, 0], "index 5 .* size is 5"), ([0, -401], "index -401 .* size is 400")]:
        with pytest.raises(sc.OutOfRangeError, match=message):
            add_up(x, y, sc.asarray([[0, 0], places]))
    assert total == 2


def test_a_check_fails_for_an_active_entry_of_a_batch_and_not_for_a_finished_one():
    chase, links = sc.jit(sc.vmap(chasing, in_axes=(None, 0))), np.arange(3, 83).reshape(40, 2)
    starts = np.arange(500)
    chase(links, starts)
    starts[333] = -41
    with pytest.raises(sc.OutOfRangeError, match="index -41 "):
        chase(links, starts)
