"""`secant bench`."""

import statistics
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from secant.base.config import config
from secant.base.errors import ArgumentError, SecantError
from secant.cli import sample_inputs, terminal
from secant.cli.arrays import flattened, read_inputs
from secant.cli.media import MediaReader
from secant.cli.models import load_model
from secant.cli.terminal import Report
from secant.interop import Model
from secant.transforms.spec import Spec

SECONDS = 2.0  # of timed calls, when their number is not given
FEWEST_RUNS, MOST_RUNS = 3, 10_000


def bench(
    path: str,
    sizes: Sequence[str],
    files: Sequence[str],
    runs: int | None,
    values: list[str] | None,
    device: str,
    signature: str | None,
) -> Report:
    chosen = sample_inputs.parsed_sizes(sizes)
    with terminal.working("Loading"):
        start = perf_counter()
        model = load_model(path, device, values, signature)
        loading = perf_counter() - start
    given = read_inputs(files, model.inputs, MediaReader(metadata=model.metadata))
    inputs, dims = sample_inputs.completed(model.inputs, given, chosen)
    try:
        with terminal.working("Compiling and running"):
            first = _timed(model, inputs)
    except SecantError as error:
        if len(inputs) == len(given):
            raise
        raise ArgumentError(f"{error}\n{sample_inputs.advice(dims)}") from error
    times = _later_calls(model, inputs, runs)
    return {
        "model": path,
        "device": device,
        "threads": config.num_threads,
        "sizes": dims,
        "inputs": {name: terminal.described(Spec(x.shape, x.dtype)) for name, x in inputs.items()},
        "load_seconds": loading,
        "first_call_seconds": first,
        "runs": len(times),
        "median_seconds": statistics.median(times),
        "fastest_seconds": min(times),
        "slowest_seconds": max(times),
    }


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
    terminal.print_section("Dynamic dimensions (set them with --size NAME=N)", report["sizes"].items())
    spread = " to ".join(_duration(report[f"{end}_seconds"]) for end in ("fastest", "slowest"))
    rows = [
        ("load", _duration(report["load_seconds"]), ""),
        ("first call", _duration(report["first_call_seconds"]), "with tracing and compiling"),
        ("later calls", _duration(report["median_seconds"]), f"the median of {report['runs']:,}, from {spread}"),
    ]
    terminal.print_section("Time", rows)
