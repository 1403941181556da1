"""A generator's state under transforms, threads, forks and pickling."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc


def stream(seed, count, shape=3):
    """The first draws from a seed, made eagerly."""
    rng = sc.random.Generator(seed)
    return [rng.uniform(shape).tolist() for _ in range(count)]


def test_the_module_has_every_method_of_a_generator():
    methods = {name for name in vars(sc.random.Generator) if not name.startswith("_")}
    assert methods == set(sc.random.__all__) - {"Generator"}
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


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_the_same_place_by_itself(rng, duplicate):
    rng.uniform(3)
    twin = duplicate(rng)
    assert [twin.uniform(3).tolist(), rng.uniform(3).tolist()] == stream(0, 2)[1:] * 2


def _report(queue, rng):
    queue.put([int(x.bits(dtype=sc.uint64)) for x in (sc.random, rng)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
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
