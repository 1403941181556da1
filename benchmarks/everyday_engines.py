"""What everyday.py runs in each engine's process: set one call up, summarise its result, and time it."""

import ast
import functools
import resource
import statistics
import sys
import time
import timeit
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from everyday_calls import INPUTS, SIZES
from measure import THREADS

SAMPLED_ELEMENTS = {"small": 300, "large": 2_000_000}
SUMMARY_ELEMENTS = 500
MOST_BYTES = 6 << 30  # a sample such as diag's would make a huge result of a large input
SETTLING_CALLS = 12  # secant caches a call once it has repeated

Summary = list[tuple[tuple[int, ...], np.ndarray]]  # each result's shape, and some of its elements


class Library(NamedTuple):
    names: dict[str, Any]  # what a call's source may use
    array: Callable[[np.ndarray, str], Any]  # from NumPy, in the dtype of that name
    jit: Callable[..., Any] | None = None
    wait: Callable[[Any], Any] | None = None


class Job(NamedTuple):
    source: str | int  # the text of a call, or the number of a sample
    size: str
    dtype: str
    is_compiled: bool


class Timing(NamedTuple):
    seconds: float
    summary: Summary


def library(name: str) -> Library:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    if name == "secant":
        import secant as sc

        names = {"xp": sc, "F": sc.nn, "special": sc.special}
        return Library(names, lambda array, dtype: sc.asarray(array).astype(getattr(sc, dtype)), sc.jit)
    if name == "torch":
        import torch

        torch.set_num_threads(THREADS)
        names = {"xp": torch, "F": torch.nn.functional, "special": torch.special}
        return Library(names, lambda array, dtype: torch.tensor(array, dtype=getattr(torch, dtype)))
    if name == "jax":
        import jax.scipy.special

        jax.config.update("jax_enable_x64", True)
        names = {"xp": jax.numpy, "F": jax.nn, "special": jax.scipy.special, "jax": jax}
        return Library(names, jax.numpy.asarray, jax.jit, jax.block_until_ready)
    import scipy.special

    return Library({"xp": np, "special": scipy.special, "rng": np.random.default_rng(0)}, np.array)


@functools.cache
def samples() -> list[Any]:
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.ops.samples import SAMPLES

    return SAMPLES


def timed(own: Library, job: Job, seconds: float) -> Timing | str:
    """The median time of a call, or why this library cannot make it."""
    try:
        statement, names = (_from_source if isinstance(job.source, str) else _from_sample)(own, job)
        is_expression = isinstance(ast.parse(statement).body[0], ast.Expr)
        if own.wait and is_expression:
            statement, names["wait"] = f"wait({statement})", own.wait
        with np.errstate(all="ignore"):
            exec(f"result = {statement}" if is_expression else f"{statement}; result = target", names)
            summary = summary_of(names.pop("result"))
            timer = timeit.Timer(statement, "" if is_expression else "target = globals()['target']", globals=names)
            return Timing(_median_seconds(timer, seconds), summary)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _median_seconds(timer: timeit.Timer, seconds: float) -> float:
    once = timer.timeit(1)
    if once > seconds:
        return min(once, timer.timeit(1))
    calls, spent = 0, 0.0
    while calls < SETTLING_CALLS and (spent < seconds or once < 1e-3):
        once = min(once, timer.timeit(1))
        calls, spent = calls + 1, spent + once
    number, times, deadline = int(seconds / 20 / once) + 1, [], time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 3:
        times.append(timer.timeit(number) / number)
    return statistics.median(times)


@functools.lru_cache(maxsize=len(INPUTS))
def _input(name: str, size: str) -> Any:
    return INPUTS[name](np.random.default_rng(zlib.crc32(name.encode())), SIZES[size])


def _converted(own: Library, array: np.ndarray, dtype: str) -> Any:
    return own.array(array, dtype if array.dtype == np.float32 else array.dtype.name)


def _from_source(own: Library, job: Job) -> tuple[str, dict[str, Any]]:
    used = {node.id for node in ast.walk(ast.parse(job.source)) if isinstance(node, ast.Name)}
    inputs = {name: _input(name, job.size) for name in sorted(used & INPUTS.keys())}
    arrays = {name: _converted(own, x, job.dtype) for name, x in inputs.items() if isinstance(x, np.ndarray)}
    names = own.names | {"np": np} | inputs | arrays
    if not job.is_compiled:
        return job.source, names
    names["compiled"] = own.jit(eval(f"lambda {', '.join(arrays)}: {job.source}", names))
    return f"compiled({', '.join(arrays)})", names


class _Namespace(types.SimpleNamespace):
    """A peer's functions, for a sample to call. A sample that asks for none runs its test oracle, which is no peer."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := self.names["F"] if name == "nn" else getattr(self.names["xp"], name))
        return found


def _from_sample(own: Library, job: Job) -> tuple[str, dict[str, Any]]:
    sample, is_peer = samples()[job.source], own.names["xp"].__name__ != "secant"
    letters = {letter for argument in sample.arguments for letter in argument.shape if letter.isalpha()} - {"k"}
    axes = max(
        [len(letters), 1, *(sum(letter in letters for letter in argument.shape) for argument in sample.arguments)]
    )
    side = max(round(SAMPLED_ELEMENTS[job.size] ** (1 / axes)), 4)
    drawn = sample.draw(sample.dtypes[0], dict.fromkeys(letters, side) | {"k": 3})
    arguments = [_converted(own, np.asarray(array), job.dtype) for array in drawn]
    xp = _Namespace(names=own.names) if is_peer else own.names["xp"]
    function = functools.partial(sample.call, xp)
    if is_peer and sample.op not in ("getitem", "setitem"):
        function(*arguments)
        if len(vars(xp)) == 1:
            raise NotImplementedError("the sample has no spelling for this library")
    return "function(*arguments)", {
        "function": own.jit(function) if job.is_compiled else function,
        "arguments": arguments,
    }


def summary_of(result: Any) -> Summary:
    if isinstance(result, list | tuple):
        return [part for item in result for part in summary_of(item)]
    array = np.asarray(result.float() if str(getattr(result, "dtype", "")) == "torch.bfloat16" else result)
    return [(array.shape, array.flat[:: array.size // SUMMARY_ELEMENTS | 1].astype(complex))]


def agree(ours: Summary, theirs: Summary, tolerance: float) -> bool:
    """Whether the shapes are equal, and the elements are as close as this share of the largest."""
    return len(ours) == len(theirs) and all(
        shape == other_shape and np.allclose(x, y, 0, tolerance * np.abs(y[np.isfinite(y)]).max(initial=1), True)
        for (shape, x), (other_shape, y) in zip(ours, theirs)
    )
