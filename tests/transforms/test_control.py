"""cond, while_loop, scan and checkpoint, against the same programs written with Python's `if` and loops."""

import os
import signal
import threading

import numpy as np
import pytest
import scipy.optimize

import secant as sc
from secant.backends.cpu.program import Program
from secant.backends.llvm.targets import current_target
from secant.base.trees import flatten
from secant.transforms.jit import Jitted


class Python:
    """The oracle: control flow that simply runs."""

    checkpoint = staticmethod(lambda function: function)
    cond = staticmethod(lambda pred, yes, no, *operands: yes(*operands) if pred else no(*operands))

    @staticmethod
    def while_loop(condition, body, state):
        while condition(state):
            state = body(state)
        return state

    @staticmethod
    def scan(body, state, xs=None, length=None, reverse=False):
        order, ys = range(length or len(xs))[:: -1 if reverse else 1], {}
        for i in order:
            state, ys[i] = body(state, None if xs is None else xs[i])
        return state, None if ys[0] is None else sc.stack([ys[i] for i in sorted(ys)])


def recurrent(flow, x, w):
    state, ys = flow.scan(lambda h, row: (sc.tanh(h @ (w.T * 0.5) + row), sc.sum(h * row)), sc.zeros_like(x[0]), x)
    return sc.sum(state) + sc.sum(sc.sin(ys))


def swapping(flow, x, w):
    def body(state, row):
        a, b, count = state
        return (b * row, a + w[0], count + 1), a * count

    (a, b, _), ys = flow.scan(body, (x[0], w[1], 0), x, reverse=True)
    return sc.sum(a * b) + sc.sum(ys[1:] * ys[:-1])


def nested(flow, x, w):
    def outer(total, row):
        inner, _ = flow.scan(
            lambda t, v: (flow.cond(v > 0, lambda: t * sc.cos(v), lambda: t + v * w[0, 0]), None), total, row
        )
        return inner * 0.5, inner

    return sc.sum(flow.scan(outer, 1.0, x)[1] ** 2)


def branching(flow, x, w):
    return flow.cond(x[0, 0] > 0, lambda y: sc.sum(sc.sqrt(y[0, 0]) * w), lambda y: sc.sum((y @ w) ** 2), x)


def writing(flow, x, w):
    table, total = sc.zeros_like(x), sc.zeros_like(w[0])

    def body(i, row):
        table[i] = row * total
        total[...] = total + flow.cond(i % 2 == 0, lambda: row @ w, lambda: row)
        return i + 1, None

    flow.scan(body, 0, x)
    return sc.sum(table * table) + sc.sum(total)


def checkpointed(flow, x, w):
    layer = flow.checkpoint(lambda h: sc.tanh(h @ w))
    return sc.sum(layer(layer(x)) * x)


def newton(flow, x, w):
    target = 2 + x * x + sc.sum(w * w)
    return sc.sum(flow.while_loop(lambda r: sc.max(abs(r * r - target)) > 1e-3, lambda r: (r + target / r) / 2, target))


REVERSIBLE = [recurrent, swapping, nested, branching, writing, checkpointed]


def inputs(device, rows=4, lanes=()):
    random = np.random.default_rng(rows)
    return [sc.asarray(random.uniform(-1, 1, (*lanes, *shape)), device=device) for shape in ((rows, 3), (3, 3))]


def assert_same(got, want):
    for one, other in zip(flatten(got)[0], flatten(want)[0], strict=True):
        assert (one.dtype, one.device) == (other.dtype, other.device)
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-11, strict=True)


def forward(f):
    return lambda x, w: sc.jvp(f, (x, w), (sc.cos(x), w))


def gradient(f):
    return sc.grad(f, argnums=(0, 1))


def of_gradient(f):
    return gradient(lambda x, w: sum(sc.sum(g * g) for g in gradient(f)(x, w)))


TRANSFORMS = {
    "value": lambda f: f,
    "jvp": forward,
    "grad": gradient,
    "grad of jit": lambda f: gradient(sc.jit(f)),
    "grad of grad": of_gradient,
    "jvp of grad": lambda f: forward(gradient(f)),
}
CASES = [(f, name) for f in REVERSIBLE for name in TRANSFORMS] + [(newton, "value"), (newton, "jvp")]


def expected(program, name, *arguments):
    return TRANSFORMS[name.removesuffix(" of jit")](lambda x, w: program(Python, x, w))(*arguments)


@pytest.mark.parametrize(("program", "name"), CASES)
def test_control_flow_is_pythons_under_every_transform(program, name, device):
    function = TRANSFORMS[name](lambda x, w: program(sc, x, w))
    assert_same(function(*inputs(device)), expected(program, name, *inputs(device)))
    compiled = Jitted(function, dynamic_dims=lambda _: [["n", None], [None, None]])
    for rows in (4, 5, 7):
        assert_same(compiled(*inputs(device, rows)), expected(program, name, *inputs(device, rows)))
    assert compiled.trace_count == 1


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("program", [*REVERSIBLE, newton])
def test_lanes_go_their_own_ways(program, in_axes):
    many = inputs("cpu", lanes=(5,))
    arguments = [x if axis == 0 else x[0] for x, axis in zip(many, in_axes)]
    name = "jvp" if program is newton else "grad"
    alone = [expected(program, name, *(x[i if axis == 0 else 0] for x, axis in zip(many, in_axes))) for i in range(5)]
    want = tuple(sc.stack(column) for column in zip(*alone))
    function = TRANSFORMS[name](lambda x, w: program(sc, x, w))
    assert_same(sc.jit(sc.vmap(function, in_axes))(*arguments), want)
    if program is not newton:
        summed = gradient(lambda x, w: sc.sum(sc.vmap(lambda x, w: program(sc, x, w), in_axes)(x, w)))(*arguments)
        assert_same(summed, tuple(g if axis == 0 else g.sum(axis=0) for g, axis in zip(want, in_axes)))


def test_a_branch_that_is_not_taken_makes_no_check():
    table = sc.asarray([10.0, 20.0])

    def look_up(i):
        return sc.cond(i < 2, lambda: table[i], lambda: -1.0)

    assert [sc.jit(look_up)(i).item() for i in (1, 5)] == [20, -1]
    for indices, want in [([5, 1, 0], [-1, 20, 10]), ([7, 8], [-1, -1]), ([], [])]:
        assert sc.vmap(look_up)(sc.asarray(indices, dtype=sc.int64)).tolist() == want
    with pytest.raises(IndexError, match="index 2 is out of range"):
        sc.scan(lambda total, i: (total + table[i], None), 0.0, sc.arange(3))


@pytest.mark.parametrize("run", [lambda f: f, sc.jit])
def test_a_scalar_takes_the_dtype_that_it_meets(run):
    def function(xs):
        (total, time), ys = sc.scan(lambda s, x: ((s[0] + x * s[1], s[1] + 0.1), 1), (0, 0.1), xs)
        return total, time, ys, sc.cond(total > 0, lambda: 0.1, lambda: total)

    total, time, ys, chosen = run(function)(np.ones(2))
    assert (total.item(), chosen.item()) == (0.1 + (0.1 + 0.1), 0.1)
    assert (time.dtype, ys.dtype) == (sc.float32, sc.int64)


@pytest.mark.parametrize("length", [0, 1])
def test_very_short_scans(length, device):
    def function(xs):
        return sc.scan(lambda total, x: (total + x.sum(), x * 2), 1.0, xs)

    xs = sc.ones((length, 2), device=device)
    total, ys = function(xs)
    assert (total.item(), ys.shape) == (1 + 2 * length, (length, 2))
    assert sc.grad(lambda xs: function(xs)[0])(xs).tolist() == [[1, 1]] * length


def program_of(function, *specs):
    return Program(sc.trace(function, *specs).graph, current_target())


def test_a_long_scan_is_the_same_program_as_a_short_one():
    function = sc.grad(lambda xs: sc.scan(lambda total, x: (sc.sin(total) + x, total), 0.0, xs)[0])
    short, long = (program_of(function, sc.Spec((n,))).schedule.steps for n in (10, 100_000))
    assert len(short) == len(long)
    assert sc.scan(lambda total, x: (total + x, None), 0, sc.arange(100_000))[0].item() == 4_999_950_000


def test_a_loop_writes_its_state_in_place():
    def fill(x):
        def body(state):
            i, x = state
            x[i] = x[i - 1] + 1
            return i + 1, x

        return sc.while_loop(lambda state: state[0] < x.shape[0], body, (1, x))[1]

    x = sc.zeros(1_000_000, dtype=sc.int32)
    assert sc.jit(fill)(x)[-1].item() == 999_999  # a copy in each turn would move terabytes
    assert x[-1].item() == 0


def test_checkpoint_keeps_less():
    def deep(wrap):
        def block(h, w):
            for _ in range(8):
                h = sc.tanh(h @ w)
            return h

        def loss(w, h):
            for _ in range(8):
                h = wrap(block)(h, w)
            return h.sum()

        return program_of(sc.grad(loss), sc.Spec((16, 16)), sc.Spec((1000, 16))).schedule.plan().arena_bytes

    assert deep(sc.checkpoint) < deep(lambda block: block) / 3


def test_ctrl_c_ends_an_endless_loop_and_nothing_is_written(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    turns = sc.asarray(0)

    @sc.jit
    def spin(limit):
        turns[...] = turns + 1
        return sc.while_loop(lambda x: x < limit, lambda x: x * 1, 0)

    spin(0)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(1)
    assert turns.item() == 1


def test_scipy_fits_an_ode_in_float64():
    def path(rates):
        def euler(state, _):
            prey, hunters = state
            state = state + 0.01 * sc.stack([prey * (rates[0] - hunters), hunters * (prey - rates[1])])
            return state, state

        return sc.scan(euler, np.array([2.0, 1.0]), length=300)[1]

    observed = path(sc.asarray(np.array([1.3, 0.8])))
    loss = sc.jit(sc.value_and_grad(lambda rates: sc.sum((path(rates) - observed) ** 2)))
    fit = scipy.optimize.minimize(loss, np.array([1.0, 1.0]), jac=True, tol=1e-10)
    np.testing.assert_allclose(fit.x, [1.3, 0.8], rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: sc.cond(sc.ones(2) > 0, lambda: 1, lambda: 2), "sc.any"),
        (
            lambda: sc.cond(True, lambda: sc.ones(2), lambda: sc.ones(3)),
            r"float32\[2\] where false_fn gives float32\[3\]",
        ),
        (lambda: sc.cond(True, lambda: sc.asarray(1), lambda: 0.5), "astype"),
        (lambda: sc.cond(True, lambda: (1, 2), lambda: 1), "nested"),
        (lambda: sc.cond(True, 1, 2), "true_fn must be a function"),
        (lambda: sc.scan(lambda s, x: s + x, 0.0, sc.ones(3)), r"pair \(state, y\)"),
        (lambda: sc.scan(lambda s, x: (s + x, None), 0.0, sc.ones((3, 2))), r"the body returns float32\[2\]"),
        (lambda: sc.scan(lambda s, x: (s, None), 0.0, (sc.ones(3), sc.ones(4))), "number of steps"),
        (lambda: sc.scan(lambda s, x: (s, None), 0.0, [1.0, 2.0]), "sc.asarray"),
        (lambda: sc.scan(lambda s, x: (s, None), 0.0), "length"),
        (lambda: sc.scan(lambda s, x: (s if x > 0 else -s, None), 0.0, sc.ones(3)), "sc.cond"),
        (lambda: sc.grad(lambda x: sc.while_loop(lambda y: y < 9, lambda y: y * y, x))(2.0), "sc.scan"),
    ],
)
def test_misuse_says_what_to_do(call, advice):
    with pytest.raises(sc.SecantError, match=advice):
        call()


def test_a_loop_of_no_turns_may_index_an_empty_tensor():
    x = sc.zeros(0)
    assert sc.scan(lambda total, i: (total + x[i], None), 0.0, sc.arange(0))[0].item() == 0
    with pytest.raises(IndexError, match="is empty"):
        sc.scan(lambda total, i: (total + x[i], None), 0.0, sc.arange(1))


def read_before(x, i):
    old = x[0]
    x[i] = i + 1
    return old


def element(x, i):
    x[i, 3] = x[i - 1, 3] + 1
    return x[i]


def in_a_branch(x, i):
    def write():
        x[i] = 7

    sc.cond(i % 2 == 0, write, lambda: None)
    return x[i]


@pytest.mark.parametrize("write", [read_before, element, in_a_branch])
def test_no_step_of_a_loop_copies_the_tensor_that_it_writes_to(write):
    def function(x, flow=sc):
        x = x.copy()
        return flow.scan(lambda i, _: (i + 1, write(x, i).copy()), sc.asarray(0), length=4)[1], x

    assert_same(sc.jit(function)(sc.zeros((50, 4))), function(sc.zeros((50, 4)), Python))
    assert program_of(function, sc.Spec((100_000, 4))).schedule.plan().arena_bytes < 100_000


def test_a_part_of_the_state_that_the_loss_ignores_adds_nothing():
    def loss(w):
        return sc.scan(lambda s, _: ((s[0] * w.sum(), (s[1] * np.inf) @ w), None), (1.0, sc.ones((2, 2))), length=2)[0][
            0
        ]

    assert sc.grad(loss)(sc.ones((2, 2))).tolist() == [[8, 8], [8, 8]]


def test_a_scalar_from_a_branch_is_rounded_once_under_vmap():
    assert sc.vmap(lambda x: sc.cond(x > 0, lambda: 0.1, lambda: 0.2) * x)(np.ones(2)).tolist() == [0.1, 0.1]


@pytest.mark.parametrize("outer", [sc.jit, sc.vmap, lambda f: lambda x: sc.jvp(f, (x,), (x,))[0]])
def test_a_loop_may_pull_back_through_a_vjp_from_outside(outer):
    def function(x):
        _, pull = sc.vjp(sc.sin, x)
        return sc.scan(lambda ct, _: (sc.jit(pull)(ct)[0], None), x, length=2)[0]

    np.testing.assert_allclose(outer(function)(np.ones(2)), np.cos(1) ** 2)


def test_a_long_chain_of_branches_is_differentiated_once_each():
    def chain(x, depth):
        return sc.cond(x > depth, lambda: x * depth, lambda: chain(x, depth - 1)) if depth else x

    assert sc.jit(sc.grad(lambda x: chain(x, 30)))(7.5).item() == 7
