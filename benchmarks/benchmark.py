"""One workload in secant and in each peer: their times, their peak memory, and whether their results agree."""

import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import measure
import numpy as np
from measure import Arrays, Engine, EngineError
from workloads import Setup, Workload

FLAT_BYTES = 2**21  # the most that memory may grow and still be called flat


@dataclass
class Outcome:
    seconds: dict[str, float] = field(default_factory=dict)  # by engine: the best round's median
    peaks: dict[str, int] = field(default_factory=dict)  # by engine, in bytes
    difference: float = 0
    growth: tuple[int, int] | None = None  # of secant's memory, in bytes, and over how many steps
    failures: list[str] = field(default_factory=list)

    @property
    def peers(self) -> list[str]:
        """The fastest first."""
        return sorted(self.seconds.keys() - {"secant"}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float | None:
        return self.seconds[self.peers[0]] / self.seconds["secant"] if self.peers else None


def run(workload: Workload, rounds: int, cache: Path, threads: int = measure.THREADS) -> Outcome:
    outcome, setups = Outcome(), {"secant": partial(workload.secant, "cpu")} | workload.peers
    results = (_time_starts if workload.start else _time_calls)(workload, setups, rounds, cache, threads, outcome)
    ours = results.pop("secant")
    if workload.error:
        outcome.difference = workload.error(ours)
    else:  # a peer may be the one that is off, as OpenVINO is on quantized models
        outcome.difference = float(np.min([difference(ours, theirs) for theirs in results.values()]))
    if not outcome.difference <= workload.tolerance:
        outcome.failures.append(f"secant's result is off by {outcome.difference:.1e}, over {workload.tolerance}")
    if outcome.growth and outcome.growth[0] > FLAT_BYTES:
        outcome.failures.append("secant's memory grew by {:,} bytes over {:,} steps".format(*outcome.growth))
    if 0 < workload.most_bytes < outcome.peaks["secant"]:
        outcome.failures.append(f"secant's memory peaked at {outcome.peaks['secant']:,} bytes")
    return outcome


def difference(ours: Arrays, theirs: Arrays) -> float:
    """The largest difference, as a share of the largest value in each result."""
    return float(np.max([np.abs(x - theirs[name]).max() / np.abs(theirs[name]).max() for name, x in ours.items()]))


def _time_calls(
    workload: Workload, setups: dict[str, Setup], rounds: int, cache: Path, threads: int, outcome: Outcome
) -> dict[str, Arrays]:
    """The engines are timed in alternation, so that a slow period of the machine does not hit just one of them."""
    engines, results = {}, {}
    with Engine(setups["secant"], cache, threads) as engine:  # so that the peak is not the compiler's
        engine.ask(measure.results, 1)
    with ExitStack() as stack:

        def enter(name: str, setup: Setup) -> None:
            engine = stack.enter_context(Engine(setup, cache, threads))
            is_optional = workload.error and name != "secant"
            try:
                results[name] = engine.ask(measure.results, workload.compared_calls)
            except EngineError as error:
                if not is_optional:
                    raise
                return print(f"{name} is left out: {str(error).splitlines()[-1]:.200}", file=sys.stderr)
            if is_optional and not (off := workload.error(results[name])) <= workload.tolerance:
                return print(f"{name} is left out: its result is off by {off:.1e}", file=sys.stderr)
            engines[name] = engine

        for name, setup in setups.items():
            enter(name, setup)
        for name in sorted(workload.substitutes.keys() - engines.keys()):
            enter(f"{name} (converted)", workload.substitutes[name])
        for _ in range(rounds):
            for name, engine in engines.items():
                seconds = engine.ask(measure.median_seconds, workload.seconds)
                outcome.seconds[name] = min(seconds, outcome.seconds.get(name, seconds))
        if workload.flat_steps:
            outcome.growth = engines["secant"].ask(measure.growth_bytes, workload.flat_steps), workload.flat_steps
        outcome.peaks = {name: engine.ask(measure.peak_bytes) for name, engine in engines.items()}
    return results


def _time_starts(
    workload: Workload, setups: dict[str, Setup], rounds: int, cache: Path, threads: int, outcome: Outcome
) -> dict[str, Arrays]:
    results, times = {}, {name: [] for name in setups}
    for _ in range(1 + rounds):  # the first fills the caches
        for name, setup in setups.items():
            folder, began = (
                Path(tempfile.mkdtemp(dir=cache)) if workload.start == "cold" else cache,
                time.perf_counter(),
            )
            with Engine(setup, folder, threads) as engine:
                results[name] = engine.ask(measure.results, 1)
                times[name].append(time.perf_counter() - began)
                outcome.peaks[name] = engine.ask(measure.peak_bytes)
    outcome.seconds = {name: min(taken[1:]) for name, taken in times.items()}
    return results
