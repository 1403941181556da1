"""Whole programs and training steps in each engine. `everyday.py` times them:

python benchmarks/everyday.py -g programs -g training
"""

from functools import partial
from typing import Any

import engines
import measure
import numpy as np
from everyday_engines import Job, Timing, summary_of
from measure import Call
from programs_science import PROGRAMS, Library
from programs_training import TRAININGS

COMPARED_STEPS = 3


def _in_secant(name: str) -> Call:
    import secant as sc
    from secant.base.trees import flatten, map_leaves

    def written(x: Any, index: Any, value: Any) -> Any:
        x = x.copy()
        x[index] = value
        return x

    solve = partial(sc.linalg.solve_triangular, lower=True)
    library = Library(sc, sc.grad, sc.vmap, sc.hessian, sc.scan, sc.while_loop, sc.logsumexp, solve, written)
    function, *arrays = PROGRAMS[name](library)
    compiled, tensors = sc.jit(function), map_leaves(sc.asarray, arrays)
    return lambda: dict(enumerate(flatten(compiled(*tensors))[0]))


def _in_jax(name: str) -> Call:
    import jax

    transforms = jax.grad, jax.vmap, jax.hessian, jax.lax.scan, jax.lax.while_loop
    solve = partial(jax.scipy.linalg.solve_triangular, lower=True)
    library = Library(jax.numpy, *transforms, jax.nn.logsumexp, solve, lambda x, index, value: x.at[index].set(value))
    function, *arrays = PROGRAMS[name](library)
    compiled, tensors = jax.jit(function), jax.tree.map(jax.numpy.asarray, arrays)
    return lambda: dict(enumerate(jax.tree.leaves(jax.block_until_ready(compiled(*tensors)))))


def _first_weights(model: Any) -> measure.Arrays:
    return {
        name: x for name, x in engines.first_weights(model).items() if "running" not in name and "tracked" not in name
    }


def _batches(name: str) -> engines.Batches:
    return list(zip(*TRAININGS[name].batches(np.random.default_rng(0))))


def _training_in_secant(name: str) -> Call:
    import secant as sc

    model = TRAININGS[name].network(sc.nn, sc.nn)
    model.load_state_dict(_first_weights(model), strict=False)
    return engines.steps_in_secant(model, lambda model, x, y: model(x, y), _batches(name), 1e-4, "cpu")


def _training_in_torch(name: str) -> Call:
    torch = engines.torch_module()
    model = TRAININGS[name].network(torch.nn, torch.nn.functional)
    model.load_state_dict({key: torch.tensor(x) for key, x in _first_weights(model).items()}, strict=False)
    return engines.steps_in_torch(model, lambda model, x, y: model(x, y), _batches(name), 1e-4, compiled=False)


def call_of(engine: str, name: str) -> Call:
    setups = {"secant": _training_in_secant if name in TRAININGS else _in_secant}
    return (setups | {"jax": _in_jax, "torch": _training_in_torch})[engine](name)


def timed(_: Any, job: Job, seconds: float, engine: str) -> Timing:
    call = call_of(engine, job.source)
    results = measure.results(call, COMPARED_STEPS if job.source in TRAININGS else 1)
    return Timing(measure.median_seconds(call, seconds), summary_of(list(results.values())))
