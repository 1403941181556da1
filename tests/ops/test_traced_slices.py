"""Slices at a traced position give what NumPy's give at that position, or raise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import secant as sc
from tests.interop.formats.onnx.export.running import Exported

X = np.arange(3 * 8 * 5, dtype=np.float32).reshape(3, 8, 5)

KEYS = {
    "plain": lambda at: np.s_[:, at : at + 2],
    "last axis": lambda at: np.s_[..., at : at + 1],
    "ending there": lambda at: np.s_[:, at + 3 - 2 : 3 + at],
    "scaled": lambda at: np.s_[:, 2 * at : (at + 1) * 2],
    "spelled twice": lambda at: np.s_[:, at // 2 : at // 2 + 3],
    "strided": lambda at: np.s_[:, at : at + 5 : 2],
    "backwards": lambda at: np.s_[:, at + 3 : at : -2],
    "empty": lambda at: np.s_[:, at:at],
    "two axes": lambda at: np.s_[:, at : at + 2, at : at + 3],
    "beside an integer": lambda at: np.s_[-1, at : at + 2, 1:3],
    "beside a traced integer": lambda at: np.s_[at - 1, at : at + 2, ::-1],
    "beside an array": lambda at: np.s_[[2, 0], None, at : at + 2, 1],
}


@pytest.mark.parametrize("name", KEYS)
def test_one_trace_reads_and_writes_at_every_position(name, device):
    key = KEYS[name]

    @sc.jit
    def exchange(x, new, at):
        old = x[key(at)].copy()
        x[key(at)] = new
        return old

    for at in range(3):
        want, x = X.copy(), sc.asarray(X, device=device)
        new = -1 - X[key(at)]
        want[key(at)] = new
        assert_array_equal(exchange(x, new, at), X[key(at)], strict=True)
        assert_array_equal(x, want)
    assert exchange.trace_count == 1


@pytest.mark.parametrize("dtype", [sc.int64, sc.int32, sc.uint8])
def test_the_position_may_be_a_tensor_and_the_length_dynamic(dtype, device):
    @sc.jit
    def write(cache, new, at):
        cache[:, at[0] : at[0] + new.shape[1]] = new

    cache, want = sc.zeros((3, 8, 5), device=device), np.zeros_like(X)
    for at, length in [(0, 2), (2, 3), (4, 4), (3, 5), (6, 2)]:
        write(cache, X[:, :length] + at, sc.asarray([at], dtype=dtype, device=device))
        want[:, at : at + length] = X[:, :length] + at
        assert_array_equal(cache, want)
    assert write.trace_count == 2


@pytest.mark.parametrize("dtype", [sc.bool, sc.int8, sc.float16, sc.float64, sc.complex64])
def test_every_dtype_moves(dtype, device):
    def shift(x, at):
        x[:, at : at + 3] = x[:, at + 1 : at + 4]
        return x

    x = (X % 3).astype(dtype)
    assert_array_equal(sc.jit(shift)(sc.asarray(x, device=device), 2), shift(x.copy(), 2), strict=True)


@pytest.mark.parametrize("at", [-3, -1, 7, 2**40])
def test_a_slice_that_leaves_its_axis_raises_and_changes_no_state(at, device):
    cache, calls = sc.asarray(X, device=device), sc.zeros((), device=device)

    @sc.jit
    def write(at):
        calls[...] += 1
        cache[:, :1] = 0
        cache[:, at : at + 2] = 1

    with pytest.raises(sc.OutOfRangeError, match=f"start {at} is out of range for axis 1. .* from 0 to 6"):
        write(at)
    assert_array_equal(cache, X)
    assert calls == 0


def test_a_bound_that_wraps_around_raises():
    with pytest.raises(sc.OutOfRangeError):
        sc.jit(lambda x, at: x[at : at + 10])(sc.zeros(300), sc.asarray(250, dtype=sc.uint8))


@pytest.mark.parametrize(
    "key",
    [lambda at: slice(at), lambda at: slice(at, None), lambda at: slice(at, 2 * at), lambda at: slice(at, at - 1)],
)
def test_a_traced_length_is_refused(key):
    with pytest.raises(sc.TraceError, match=r"x\[at : at \+ n\]"):
        sc.jit(lambda x, at: x[key(at)])(sc.zeros(9), 2)


def test_bad_bounds_are_named():
    with pytest.raises(sc.DTypeError, match="must be an integer"):
        sc.jit(lambda x, at: x[at : at + 1])(sc.zeros(9), 2.0)
    with pytest.raises(sc.OutOfRangeError, match="a slice of 10 does not fit axis 0"):
        sc.jit(lambda x, at: x[at : at + 10])(sc.zeros(9), 0)


def cubed_window(x, new, at):
    x = x.copy()
    x[at : at + 2] = new
    return (x[at + 1 : at + 4] ** 3).sum()


def test_derivatives_to_second_order(device):
    x, new = (sc.asarray(values, device=device) for values in ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [7.0, 8.0]))
    by_x, by_new = sc.jit(sc.grad(cubed_window, argnums=(0, 1)))(x, new, 1)
    assert_allclose(by_x, [0, 0, 0, 48, 75, 0])
    assert_allclose(by_new, [0, 192])
    assert_allclose(sc.hessian(sc.jit(cubed_window))(x, new, 1), np.diag([0, 0, 0, 24, 30, 0]))
    assert_allclose(sc.jvp(lambda x: sc.jit(cubed_window)(x, new, 2), (x,), (sc.ones_like(x),))[1], 75 + 108)


def test_what_the_slice_leaves_out_is_a_structural_zero():
    slope = sc.jit(sc.grad(lambda x, at: sc.sqrt(x)[at : at + 1].sum()))(sc.asarray([0.0, 4.0, 0.0]), 1)
    assert_array_equal(slope, [0, 0.25, 0])


@pytest.mark.parametrize("in_axes", [(0, 0, 0), (None, None, 0), (0, None, None), (None, 0, None), (0, None, 0)])
@pytest.mark.parametrize("compiled", [False, True])
def test_each_lane_has_its_own_position(in_axes, compiled, device):
    def exchange(x, new, at):
        old, x = x[at : at + 2, 1:], x.copy()
        x[at : at + 2] = new
        return old, x

    stacked = X, -X[:, :2], np.array([6, 0, 3])
    given = [x if axis == 0 else x[0] for x, axis in zip(stacked, in_axes)]
    mapped = sc.vmap(exchange, in_axes=in_axes)
    found = (sc.jit(mapped) if compiled else mapped)(*(sc.asarray(x, device=device) for x in given))
    for lane in range(3):
        for got, want in zip(found, exchange(*(x[lane] if axis == 0 else x for x, axis in zip(given, in_axes)))):
            assert_array_equal(got[lane], want)


def test_nested_lanes_and_their_gradient(device):
    starts = np.array([[0, 3, 1], [2, 2, 0]])
    total = sc.vmap(sc.vmap(sc.jit(lambda x, at: x[at : at + 2, at : at + 1].sum())), in_axes=(None, 0))
    want = np.zeros_like(X)
    for (_, lane), at in np.ndenumerate(starts):
        want[lane, at : at + 2, at] += 1
    assert_array_equal(sc.grad(lambda x: total(x, starts).sum())(sc.asarray(X, device=device)), want)


def test_a_scan_fills_a_cache_and_is_differentiated(device):
    def filled(rows):
        def step(state, row):
            cache, at = state
            cache[at : at + 2] = row
            return (cache, at + 2), cache[at - at % 4 : at - at % 4 + 4].sum()

        return sc.scan(step, (sc.zeros(8, device=device), 0), rows)

    rows = sc.asarray(X[0, :4, :2], device=device)
    (cache, _), sums = filled(rows)
    assert_array_equal(cache, X[0, :4, :2].ravel())
    assert_array_equal(sums, [1, 12, 21, 52])
    assert_array_equal(sc.grad(lambda rows: filled(rows)[1].sum())(rows), [[2, 2], [1, 1], [2, 2], [1, 1]])


@pytest.mark.parametrize("in_lanes", [False, True])
def test_the_exported_file_reads_writes_and_checks(in_lanes, tmp_path):
    def exchange(x, new, at):
        old, x = x[..., at : at + new.shape[-2], 1:], x.copy()
        x[..., at : at + new.shape[-2], :] = new
        return old, x

    specs = sc.Spec((3, "size", 5), sc.float32), sc.Spec((3, "n", 5), sc.float32), sc.Spec((3,) * in_lanes, sc.int64)
    exported = Exported(sc.vmap(exchange) if in_lanes else exchange, tmp_path / "slices.onnx", *specs)
    for at, length in [(0, 1), (3, 5)]:
        exported.check(X, -X[:, :length], np.full((3,) * in_lanes, at))
    with pytest.raises(Exception, match="out of"):
        exported(X, -X[:, :2], np.full((3,) * in_lanes, 7))
