"""`secant bench`."""

import math
import statistics
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.config import config
from secant.base.errors import ArgumentError, SecantError
from secant.cli import terminal
from secant.cli.arrays import flattened, read_inputs
from secant.cli.terminal import Report
from secant.interop import Model, load
from secant.interop.source import Contained
from secant.transforms.spec import Spec

SECONDS = 2.0  # of timed calls, when their number is not given
FEWEST_RUNS, MOST_RUNS = 3, 10_000
INNER_SIZE = 64  # for a free length, height or width. Most networks can halve it five times
MOST_ELEMENTS = 2**30  # of a made-up input


def bench(
    path: str,
    sizes: Sequence[str],
    files: Sequence[str],
    runs: int | None,
    values: list[str] | None,
    device: str,
    signature: str | None,
) -> Report:
    chosen = dict(map(_parsed_size, sizes))
    with terminal.working("Loading"):
        start = perf_counter()
        model = load(path, device=device, outputs=values, signature=signature)
        loading = perf_counter() - start
    given = read_inputs(files, list(model.inputs))
    wanted = {name: spec for name, spec in model.inputs.items() if name not in given}
    free = _free_sizes(model.inputs, given, chosen)
    inputs = given | {name: _made_up(name, spec, free) for name, spec in wanted.items()}
    try:
        with terminal.working("Compiling and running"):
            first = _timed(model, inputs)
    except SecantError as error:
        if not wanted:
            raise
        listed = "".join(f" --size {name}={size}" for name, size in free.items())
        advice = f"Try other sizes than{listed}, or pass" if free else "Pass"
        raise ArgumentError(f"{error}\nThe inputs were made up. {advice} real ones with --input.") from error
    times = _later_calls(model, inputs, runs)
    return {
        "model": path,
        "device": device,
        "threads": config.num_threads,
        "sizes": free,
        "inputs": {name: terminal.described(Spec(x.shape, x.dtype)) for name, x in inputs.items()},
        "load_seconds": loading,
        "first_call_seconds": first,
        "runs": len(times),
        "median_seconds": statistics.median(times),
        "fastest_seconds": min(times),
        "slowest_seconds": max(times),
    }


def _parsed_size(argument: str) -> tuple[str, int]:
    name, _, size = argument.rpartition("=")
    if not name or not size.isdecimal() or len(size) > 12:
        raise ArgumentError(f"--size takes a name and a count, such as batch=8, not {argument!r}.")
    return name, int(size)


def _free_sizes(specs: Mapping[str, Spec], given: Mapping[str, np.ndarray], chosen: dict[str, int]) -> dict[str, int]:
    """Each free size: as a real input has it, or as it was chosen, or else 1 if it leads a shape, as a batch does."""
    shapes = [spec.shape for spec in specs.values() if spec.shape]
    leading = {shape[0] for shape in shapes}
    free = {size: 1 if size in leading else INNER_SIZE for shape in shapes for size in shape if isinstance(size, str)}
    if unknown := [name for name in chosen if name not in free]:
        raise ArgumentError(f"the model has no free size {unknown[0]!r}. It has {', '.join(free) or 'none'}.")
    pairs = [pair for name in given.keys() & specs.keys() for pair in zip(specs[name].shape or (), given[name].shape)]
    real = {name: size for name, size in pairs if isinstance(name, str)}
    if clashing := [name for name in chosen if real.get(name, chosen[name]) != chosen[name]]:
        raise ArgumentError(f"--size cannot set {clashing[0]!r}, which is {real[clashing[0]]} in a given input.")
    return free | chosen | real


def _made_up(name: str, spec: Spec, free: Mapping[str, int]) -> np.ndarray:
    """Floats from 0 to 1, and ones for the rest, which suit an index, a count and a mask alike."""
    if isinstance(spec, Contained):
        raise ArgumentError(f"the input {name!r} is a {spec.containers[0]}, which only sc.load's model can be given.")
    if spec.shape is None:
        raise ArgumentError(f"the input {name!r} declares no shape to make up. Pass --input {name}=FILE.npy.")
    shape = [free[size] if isinstance(size, str) else size for size in spec.shape]
    if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise ArgumentError(f"the input {name!r} would have the shape {tuple(shape)}, which is too large to make up.")
    if spec.dtype in dtypes.FLOATS:
        return np.asarray(np.random.default_rng(0).random(shape, np.float32), spec.dtype)
    return np.full(shape, "text") if spec.dtype.kind == "U" else np.ones(shape, spec.dtype)


def _timed(model: Model, inputs: Mapping[str, Any]) -> float:
    start = perf_counter()
    flattened(model(inputs))  # reading the results is what waits for a device
    return perf_counter() - start


def _later_calls(model: Model, inputs: Mapping[str, Any], runs: int | None) -> list[float]:
    with terminal.progress_bar() as bar:
        task = bar.add_task("Timing", total=1)
        times, start, done = [], perf_counter(), 0.0
        while done < 1:
            times.append(_timed(model, inputs))
            by_clock = max((perf_counter() - start) / SECONDS, len(times) / MOST_RUNS)
            done = len(times) / runs if runs else min(by_clock, len(times) / FEWEST_RUNS)
            bar.update(task, completed=done)
    return times


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def show(report: Report) -> None:
    terminal.print_line(f"{report['model']} on {report['device']}, threads: {report['threads']}", "bold")
    terminal.print_section("Inputs", [(name, terminal.type_text(entry)) for name, entry in report["inputs"].items()])
    terminal.print_section("Free sizes (set them with --size NAME=N)", report["sizes"].items())
    spread = " to ".join(_duration(report[f"{end}_seconds"]) for end in ("fastest", "slowest"))
    rows = [
        ("load", _duration(report["load_seconds"]), ""),
        ("first call", _duration(report["first_call_seconds"]), "with tracing and compiling"),
        ("later calls", _duration(report["median_seconds"]), f"the median of {report['runs']:,}, from {spread}"),
    ]
    terminal.print_section("Time", rows)
