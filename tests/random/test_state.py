"""A generator's state under transforms, threads, forks and pickling."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from tests.systems import needs_fork


def stream(seed, count, shape=3):
    """The first draws from a seed, made eagerly."""
    rng = sc.random.Generator(seed)
    return [rng.uniform(shape).tolist() for _ in range(count)]


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_the_module_has_every_method_of_a_generator():
    methods = {name for name in dir(sc.random.Generator(0)) if not name.startswith("_")}
    assert methods == {name for name in sc.random.__all__ if hasattr(getattr(sc.random, name), "__self__")}
    assert all(getattr(sc.random, name).__name__ == name for name in methods)


def test_a_compiled_function_draws_afresh_and_follows_the_seed(device):
    draw = sc.jit(lambda: sc.random.uniform(3, device=device))
    draw()
    sc.random.seed(4)
    assert [draw().tolist(), sc.random.uniform(3).tolist(), draw().tolist()] == stream(4, 3)
    assert draw.trace_count == 1


def test_one_generator_serves_every_device(rng):
    draws = [sc.jit(lambda x: x + rng.uniform(3))(sc.zeros(3, device=name)) for name in ("reference", "cpu") * 2]
    assert [x.tolist() for x in draws] == stream(0, 4)


def test_equal_calls_in_one_program_are_not_shared(rng):
    assert [x.tolist() for x in sc.jit(lambda: [rng.uniform(3), rng.uniform(3)])()] == stream(0, 2)


def test_seeding_inside_a_compiled_function_acts_as_in_python(rng):
    def reseeded(seed):
        rng.seed(seed)
        return rng.uniform(3)

    for function in (reseeded, lambda seed: sc.random.Generator(seed).uniform(3)):
        for compiled in (sc.jit(function), sc.jit(function, static_argnums=0)):
            assert [compiled(seed).tolist() for seed in (1, 1, 2)] == stream(1, 1) * 2 + stream(2, 1)


def test_the_number_of_threads_changes_nothing(settings):
    results = []
    for count in (1, 3):
        settings(num_threads=count)
        results.append(np.asarray(sc.random.Generator(0).normal(300_001)))
    np.testing.assert_array_equal(*results)


def test_eager_draws_on_many_threads_never_repeat(rng):
    with ThreadPoolExecutor(8) as pool:
        draws = list(pool.map(lambda _: int(rng.bits(dtype=sc.uint64)), range(4000)))
    assert len(set(draws)) == len(draws)


def test_jitted_and_eager_draws_on_many_threads_never_repeat(rng):
    def draw():
        return rng.bits(20_000, dtype=sc.uint64).sum()

    def in_a_loop():
        return sc.while_loop(lambda state: state[0] < 2, lambda state: (state[0] + 1, draw()), (0, draw()))[1]

    functions = [sc.jit(draw), sc.jit(draw), sc.jit(in_a_loop), draw]
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda i: int(functions[i % 4]()), range(1000)))
    assert len(set(draws)) == len(draws)


def test_a_jitted_call_that_raises_leaves_the_state_as_it_was(rng):
    with pytest.raises(sc.OutOfRangeError):
        sc.jit(lambda i: rng.uniform(3)[i])(sc.asarray(5))
    assert [rng.uniform(3).tolist()] == stream(0, 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_the_same_place_by_itself(rng, duplicate):
    rng.uniform(3)
    twin = duplicate(rng)
    assert [twin.uniform(3).tolist(), rng.uniform(3).tolist()] == stream(0, 2)[1:] * 2


def _report(queue, rng):
    queue.put([int(x.bits(dtype=sc.uint64)) for x in (sc.random, rng)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_forked_children_differ_unless_they_were_seeded(rng):
    sc.random.seed(None)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    for _ in range(2):
        child = context.Process(target=_report, args=(queue, rng))
        child.start()
        child.join()
    _report(queue, rng)
    unseeded, seeded = zip(*(queue.get(timeout=10) for _ in range(3)))
    assert len(set(unseeded)) == 3 and len(set(seeded)) == 1


def test_each_lane_of_vmap_draws_its_own_numbers_and_the_state_moves_on_once(rng, device):
    draw = sc.vmap(sc.vmap(lambda x: x + rng.uniform(3)))
    x = sc.zeros((4, 5), device=device)
    eager = np.asarray(draw(x))
    assert eager.shape == (4, 5, 3) and len(np.unique(eager)) == eager.size
    assert rng.uniform(3).tolist() == stream(0, 2)[1]
    rng.seed(0)
    np.testing.assert_array_equal(sc.jit(draw)(x), eager)


def test_vmap_of_a_compiled_function_draws_for_each_lane(rng):
    draws = np.asarray(sc.vmap(sc.jit(lambda x: x + rng.uniform(3)))(sc.zeros(4)))
    assert len(np.unique(draws)) == draws.size


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, t: rng.normal(6, t),
        lambda rng, t: rng.truncated_normal(6, t),
        lambda rng, t: rng.gamma(6, t),
        lambda rng, t: rng.dirichlet(3, t * sc.ones(2)),
        lambda rng, t: rng.poisson(6, 500 * t),
        lambda rng, t: rng.integers(6, t.astype(sc.int64) * 1000),
        lambda rng, t: rng.categorical(t * sc.ones(50), 6),
        lambda rng, t: rng.permutation(t * sc.arange(9)),
        lambda rng, t: rng.choice(50, 6, p=t * sc.ones(50)),
        lambda rng, t: sc.nn.dropout(t * sc.ones(40), generator=rng),
        lambda rng, t: sc.random.Generator(t.astype(sc.int64)).normal(6),
    ],
)
def test_parameters_may_be_batched(rng, draw):
    draws = np.asarray(sc.vmap(lambda t: draw(rng, t))(sc.full(3, 2.0)))
    assert len(np.unique(draws.reshape(3, -1), axis=0)) == 3


@pytest.mark.parametrize("transform", [lambda f: f, sc.jit], ids=["eager", "compiled"])
class TestControlFlow:
    def test_scan_draws_as_a_python_loop_does(self, rng, transform, device):
        run = transform(lambda xs: sc.scan(lambda carry, x: (carry, x + rng.uniform(3)), xs[0], xs)[1])
        xs = sc.zeros(4, device=device)
        assert [*run(xs).tolist(), *run(xs).tolist(), rng.uniform(3).tolist()] == stream(0, 9)

    def test_while_loop_draws_until_it_is_done(self, rng, transform):
        run = transform(lambda x: sc.while_loop(lambda x: x < 0.9, lambda x: rng.uniform(), x))
        assert float(run(sc.asarray(0.0))) == next(x for x in stream(0, 99, ()) if x >= 0.9)

    def test_only_the_branch_that_runs_moves_the_state(self, rng, transform):
        run = transform(lambda flag: sc.cond(flag, lambda: rng.uniform(3), lambda: sc.zeros(3)))
        first, second = stream(0, 2)
        assert [run(sc.asarray(flag)).tolist() for flag in (True, False, True)] == [first, [0, 0, 0], second]

    def test_checkpoint_replays_its_draws(self, rng, transform):
        noisy = sc.checkpoint(lambda x: x * rng.uniform(3))
        run = transform(sc.grad(lambda x: noisy(x).sum()))
        assert [run(sc.ones(3)).tolist(), run(sc.ones(3)).tolist(), rng.uniform(3).tolist()] == stream(0, 3)

    def test_the_gradient_of_a_scan_sees_the_draws_of_its_steps(self, rng, transform):
        run = transform(sc.grad(lambda xs: sc.scan(lambda c, x: (c + x * rng.uniform(), None), xs[0] * 0, xs)[0]))
        assert run(sc.ones(5)).tolist() == stream(0, 5, ())

    def test_lanes_and_steps_all_differ_however_they_nest(self, rng, transform):
        def scanned(step):
            return lambda xs: sc.scan(lambda carry, x: (carry, step(x)), 0.0, xs)[1]

        def noisy(x):
            return x + rng.uniform()

        for nested in (sc.vmap(scanned(noisy)), scanned(sc.vmap(noisy))):
            assert len(np.unique(np.asarray(transform(nested)(sc.zeros((4, 5)))))) == 20


def _twice(draw):
    return sc.while_loop(lambda state: state[0] < 2, lambda state: (state[0] + 1, draw()), (0, sc.zeros(4)))[1]


@pytest.mark.parametrize(
    "transformed",
    [
        lambda draw: sc.grad(lambda x: (x * draw()).sum())(sc.ones(4)),
        lambda draw: sc.grad(lambda x: (x * sc.jit(draw)()).sum())(sc.ones(4)),
        lambda draw: sc.grad(lambda x: (x * _twice(draw)).sum())(sc.ones(4)),
        lambda draw: sc.vmap(lambda x: x * draw())(sc.ones(2))[0],
    ],
    ids=["grad", "jit in grad", "loop in grad", "vmap"],
)
def test_a_transform_shares_no_numbers_with_a_thread_that_draws_meanwhile(rng, transformed):
    def around(draw):
        return [x.tolist() for x in (transformed(draw), draw(), draw(), draw())]

    meanwhile = []

    def interrupted(x):
        own = transformed(lambda: rng.uniform(4))
        meanwhile.extend(on_another_thread(lambda: around(lambda: rng.uniform(4))))
        return (x * own).sum()

    draws = [sc.grad(interrupted)(sc.ones(4)).tolist(), *meanwhile, *around(lambda: rng.uniform(4))]
    assert len(np.unique(draws, axis=0)) == 9


def test_loops_and_branches_on_many_threads_never_repeat(rng):
    def draw():
        return rng.uniform((500, 4)).mean(axis=0)

    functions = [lambda: _twice(draw), lambda: sc.cond(True, draw, draw), sc.checkpoint(draw), sc.jit(draw), draw]
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda i: functions[i % 5]().tolist(), range(300)))
    assert len(np.unique(draws, axis=0)) == len(draws)


@pytest.mark.parametrize(
    "transform",
    [sc.grad, sc.jacfwd, sc.jacrev, sc.checkpoint, lambda f: lambda x: sc.vmap(f)(x[None])],
)
def test_a_transform_that_raises_leaves_the_state_as_it_was_for_every_thread(rng, transform):
    with pytest.raises(sc.OutOfRangeError):
        transform(lambda x: x * rng.uniform(3)[x.astype(sc.int64)])(sc.asarray(5.0))
    assert [on_another_thread(lambda: rng.uniform(3).tolist())] == stream(0, 1)


def test_a_summary_leaves_the_state_as_it_was_for_every_thread(rng):
    sc.nn.Sequential(lambda x: x + rng.uniform(3)).summary(sc.ones(3))
    assert [on_another_thread(lambda: rng.uniform(3).tolist())] == stream(0, 1)


def test_a_seed_inside_a_gradient_outlasts_another_threads_draws(rng):
    def interrupted(x):
        y = x * rng.uniform()
        on_another_thread(rng.uniform)
        rng.seed(5)
        on_another_thread(rng.uniform)
        return y

    sc.grad(interrupted)(1.0)
    assert [rng.uniform(3).tolist()] == stream(5, 1)


def test_a_seed_from_another_thread_outlasts_a_gradient_that_was_drawing(rng):
    def interrupted(x):
        y = x * rng.uniform()
        on_another_thread(lambda: rng.seed(5))
        return y

    sc.grad(interrupted)(1.0)
    assert [rng.uniform(3).tolist()] == stream(5, 1)


def test_a_thread_that_draws_meanwhile_does_not_move_a_gradients_numbers(rng):
    def interrupted(x):
        first = rng.uniform(3)
        on_another_thread(rng.uniform)
        return (x * sc.stack([first, rng.uniform(3)])).sum()

    assert [*sc.grad(interrupted)(sc.ones((2, 3))).tolist(), rng.uniform(3).tolist()] == stream(0, 3)


def test_threads_that_call_one_jitted_function_share_out_the_seeds_numbers(rng):
    draw = sc.jit(lambda: rng.uniform(3))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: draw().tolist(), range(200))) == sorted(stream(0, 200))
