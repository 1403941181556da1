"""Time everyday calls beside NumPy, PyTorch and JAX, and print the ratios from worst to best.

    python benchmarks/everyday.py -g small -g large         the two eager groups, in about three minutes
    python benchmarks/everyday.py --quick                   the same in one round
    python benchmarks/everyday.py -g large 'sort*' topk     some groups, and the calls that match some patterns
    python benchmarks/everyday.py --dtype float64           the float inputs in another dtype
    python benchmarks/everyday.py --peers FILE              keep the peers' timings there, and reuse them

A ratio is the fastest peer's time divided by secant's. It fails if a result agrees with no peer's.
"""

import argparse
import fnmatch
import os
import pickle
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import everyday_engines as engines
import programs
import tables
from everyday_calls import CALLS
from everyday_engines import Job, Timing
from measure import THREADS, Engine

import secant as sc

TOLERANCES = {"float32": 2e-3, "float64": 2e-3, "float16": 3e-2, "bfloat16": 1e-1}
TOO_LARGE = ("OutOfMemoryError", "MemoryError", "IntegerOverflowError")  # not every sample can be scaled up
SECONDS = {"small": 0.006, "large": 0.04}  # for which each call is timed in a round
ROUNDS = 3  # of which the best counts


class Row(NamedTuple):
    name: str
    seconds: dict[str, float]  # by engine
    failure: str = ""

    @property
    def ratio(self) -> float | None:
        peers = [seconds for engine, seconds in self.seconds.items() if engine != "secant"]
        return min(peers) / self.seconds["secant"] if peers and "secant" in self.seconds else None


class Case(NamedTuple):
    name: str
    sources: dict[str, str | int | None]  # by engine
    is_compared: bool


@dataclass(frozen=True)
class Group:
    title: str
    rows: Callable[[argparse.Namespace], Iterator[Row]]  # times those whose names `is_chosen` accepts
    target: tuple[float, float] | None = None  # the geometric mean, and the worst ratio


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in options.names or ["*"])


def everyday_cases(size: str, is_compiled: bool) -> list[Case]:
    calls = [call for call in CALLS if call.only in ("", size)]
    if is_compiled:  # JAX has no spelling of a write or a draw, and cannot compile a data-dependent shape
        calls = [call for call in calls if call.sources["jax"] and not call.only and call.name not in DATA_DEPENDENT]
    return [Case(call.name, call.sources, call.is_compared) for call in calls]


DATA_DEPENDENT = {"boolean mask", "nonzero", "unique", "bincount"}


def sampled_cases(size: str, is_compiled: bool) -> list[Case]:
    """The tests' samples, which cover every op. A peer runs one only where its spelling is the same."""
    numbered = enumerate(engines.samples())
    return [Case(f"{sample.op} #{n}", dict.fromkeys(ENGINES, n), False) for n, sample in numbered]


ENGINES = ("secant", "numpy", "torch", "jax")


def timed_calls(
    cases: Callable[[str, bool], list[Case]], size: str, peers: list[str], options: argparse.Namespace
) -> Iterator[Row]:
    is_compiled = peers == ["jax"]
    chosen = [case for case in cases(size, is_compiled) if is_chosen(case.name, options)]
    found: dict[str, dict[str, Timing | str]] = {engine: {} for engine in ["secant", *peers]}
    for engine in list(found) * (1 if options.quick else ROUNDS):
        sources = {case.name: case.sources[engine] for case in chosen if case.sources[engine] is not None}
        jobs = {name: Job(source, size, options.dtype, is_compiled) for name, source in sources.items()}
        for name, timing in zip(jobs, _timings(engine, list(jobs.values()), SECONDS[size], options.peers)):
            best = found[engine].setdefault(name, timing)
            if isinstance(best, Timing) and (not isinstance(timing, Timing) or timing.seconds < best.seconds):
                found[engine][name] = timing
    for case in chosen:
        yield _row(case, {engine: own.get(case.name) for engine, own in found.items()}, TOLERANCES[options.dtype])


def timed_programs(names: Iterable[str], peer: str, seconds: float, options: argparse.Namespace) -> Iterator[Row]:
    jobs = [Job(name, "program", "float32", True) for name in names if is_chosen(name, options)]
    seconds /= 4 if options.quick else 1
    found = {x: _timings(x, jobs, seconds, options.peers, partial(programs.timed, engine=x)) for x in ("secant", peer)}
    for job, *timings in zip(jobs, *found.values()):
        yield _row(Case(job.source, {"secant": job.source}, True), dict(zip(found, timings)), TOLERANCES["float32"])


def _timings(
    engine: str, jobs: list[Job], seconds: float, file: Path | None, timed: Callable = engines.timed
) -> list[Timing | str]:
    file = None if engine == "secant" else file
    known = pickle.loads(file.read_bytes()) if file and file.exists() else {}
    if missing := [job for job in jobs if (engine, job) not in known]:
        with Engine(partial(engines.library, engine), sc.config.cache_dir) as process:
            known |= {(engine, job): process.ask(timed, job, seconds) for job in missing}
        if file:
            file.write_bytes(pickle.dumps(known))
    return [known[engine, job] for job in jobs]


def _row(case: Case, found: dict[str, Timing | str | None], tolerance: float) -> Row:
    """A peer that gives another result is left out. For a sample, whose spelling may differ, that is no failure."""
    ours = found.pop("secant")
    if not isinstance(ours, Timing):
        is_too_large = isinstance(case.sources["secant"], int) and str(ours).startswith(TOO_LARGE)
        return Row(case.name, {}, "" if is_too_large else str(ours))
    peers = {engine: timing for engine, timing in found.items() if isinstance(timing, Timing)}
    is_random = not case.is_compared and isinstance(case.sources["secant"], str)
    same = {
        name: x.seconds for name, x in peers.items() if is_random or engines.agree(ours.summary, x.summary, tolerance)
    }
    failure = "the result agrees with no peer's" if case.is_compared and peers and not same else ""
    return Row(case.name, {"secant": ours.seconds} | same, failure)


def _calls(
    title: str, cases: Callable, size: str, peers: list[str], target: tuple[float, float] | None = None
) -> Group:
    return Group(title, partial(timed_calls, cases, size, peers), target)


GROUPS = {
    "small": _calls("Eager calls on a few hundred elements", everyday_cases, "small", ["torch"], (1.3, 0.7)),
    "large": _calls("Eager calls on millions", everyday_cases, "large", ["numpy", "torch"], (1.5, 0.7)),
    "compiled-small": _calls("Compiled calls on a few hundred elements", everyday_cases, "small", ["jax"]),
    "compiled-large": _calls("Compiled calls on millions", everyday_cases, "large", ["jax"]),
    "samples-small": _calls("Every op, eagerly on a few hundred elements", sampled_cases, "small", ["torch"]),
    "samples-large": _calls("Every op, eagerly on millions", sampled_cases, "large", ["numpy", "torch"]),
    "samples-compiled": _calls("Every op, compiled on millions", sampled_cases, "large", ["jax"]),
    "programs": Group(
        "Compiled scientific programs", partial(timed_programs, programs.PROGRAMS, "jax", 0.4), (1.5, 0.7)
    ),
    "training": Group("Training steps", partial(timed_programs, programs.TRAININGS, "torch", 2), (1.6, 1.3)),
}
QUICK_GROUPS = ("small", "large")


def report(group: Group, rows: list[Row]) -> None:
    print(f"\n## {group.title}\n")
    tables.print_head(["Call", "Ratio", "secant, µs", "Peers, µs"])
    for row in sorted((row for row in rows if row.seconds), key=lambda row: (not row.ratio, row.ratio)):
        times = {engine: f"{seconds * 1e6:.{2 if seconds < 1e-4 else 0}f}" for engine, seconds in row.seconds.items()}
        ours = times.pop("secant")
        tables.print_row(
            [row.name, f"{row.ratio:.2f}" if row.ratio else "", ours, ", ".join(map(" ".join, times.items()))]
        )
    if ratios := [row.ratio for row in rows if row.ratio]:
        summary = f"Of {len(ratios)} ratios, the geometric mean is {statistics.geometric_mean(ratios):.2f}"
        print(f"\n{summary} and the worst is {min(ratios):.2f}.", end=" ")
        if group.target:
            mean, worst = group.target
            print(f"The targets are {mean} and {worst}, which {sum(ratio < worst for ratio in ratios)} miss.", end="")
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="patterns of the calls' names, with wildcards")
    parser.add_argument("-g", "--group", action="append", choices=GROUPS, help="may be repeated")
    parser.add_argument("--quick", action="store_true", help="time briefly, and by default only the eager groups")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--peers", type=Path, metavar="FILE")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # every engine gets the same cores
    failures, count = [], 0
    for name in options.group or (QUICK_GROUPS if options.quick else GROUPS):
        if rows := list(GROUPS[name].rows(options)):
            report(GROUPS[name], rows)
        failures += [f"{name}, {row.name}: {row.failure}" for row in rows if row.failure]
        count += len(rows)
    if not count:
        parser.error("no call matches those names")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
