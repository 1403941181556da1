"""Time secant beside its peers, and print the tables that docs/performance.md holds.

    python benchmarks/run.py                      the main table; or name some workloads, with wildcards
    python benchmarks/run.py --others             other transformers and convolutional networks
    python benchmarks/run.py --corpus FOLDER      the published models of a folder with models.json and check.py
    python benchmarks/run.py --threads 1,2,4,8,16 four models, or the named workloads, on each number of threads
    python benchmarks/run.py --device cuda        the race with PyTorch on a GPU, which may also be webgpu
    python benchmarks/run.py --device cuda NAME   the CPU's workloads there too, as with --others and --corpus

It fails if a result is wrong or memory grows. A missed target is only shown.
"""

import argparse
import compileall
import fnmatch
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import benchmark
import chart
import corpus
import gpu_workloads
import limits
import scaling
import tables
from measure import THREADS, EngineError, cpus_by_core
from workloads import MAIN, OTHERS, Workload

import secant as sc
from secant.backends.llvm.targets import current_target

PACKAGES = ("numpy", "torch", "jax", "onnxruntime", "openvino", "ai-edge-litert", "llvmlite")

Chosen = dict[str, Callable[[], Workload]]


def report(chosen: Chosen, arguments: argparse.Namespace, cache: Path) -> list[str]:
    """Print the table for the CPU, and give what failed."""
    os.sched_setaffinity(0, cpus_by_core()[:THREADS])  # every engine gets the same cores
    target, peak_flops = current_target(), limits.peak_flops(THREADS)
    machine = f"{target.cpu} ({target.name}), {THREADS} threads"
    print(f"{machine}, measured peak {peak_flops / 1e9:.0f} GFLOP/s.")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES) + ".\n")
    tables.print_head(tables.COLUMNS)
    outcomes, failures = {}, []
    for name, make in chosen.items():
        workload = make()
        if workload.flat_steps and arguments.steps:
            workload = replace(workload, flat_steps=arguments.steps)
        try:
            outcomes[name] = benchmark.run(workload, arguments.rounds, cache)
        except EngineError as error:
            failures.append(f"{name}: {error}")
            continue
        copied = workload.copied_bytes
        limit = limits.copy_seconds(copied, THREADS) if copied else workload.flops / peak_flops
        tables.print_row(tables.cells(name, workload, outcomes[name], limit))
    for name, outcome in outcomes.items():
        failures += [f"{name}: {failure}" for failure in outcome.failures]
        if outcome.growth:
            grown, steps = outcome.growth
            print(f"\n{name}: secant's memory changed by {grown / 1e6:+.1f} MB over {steps:,} steps.")
    ratios = {name: (outcome.ratio, outcome.peers[0]) for name, outcome in outcomes.items() if outcome.peers}
    if arguments.corpus and ratios:
        print(f"\nGeometric mean: {statistics.geometric_mean(ratio for ratio, _ in ratios.values()):.2f}")
    if arguments.chart and ratios and not failures:
        arguments.chart.write_text(chart.svg(ratios, machine), encoding="utf-8")
    return failures


def choose(parser: argparse.ArgumentParser, arguments: argparse.Namespace, scratch: Path) -> Chosen:
    if arguments.corpus and not (arguments.corpus / "check.py").exists():
        parser.error(f"{arguments.corpus} has no check.py")
    if arguments.corpus:
        known = corpus.workloads(arguments.corpus, scratch)
    else:
        known = OTHERS if arguments.others else MAIN | OTHERS if arguments.names else MAIN
    if arguments.device != "cpu":  # the CPU's peers stay behind
        known = {name: lambda make=make: replace(make(), peers={}) for name, make in known.items()}
        if not (arguments.corpus or arguments.others):
            known = (known if arguments.names else {}) | gpu_workloads.races(arguments.toy)
    is_scaling = arguments.threads and not (arguments.corpus or arguments.others)
    patterns = arguments.names or (scaling.WORKLOADS if is_scaling else ["*"])
    matches = {pattern: fnmatch.filter(known, pattern) for pattern in patterns}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"there is no workload {unknown[0]!r}. There are {', '.join(known)}.")
    return {name: known[name] for names in matches.values() for name in names}


def counts(text: str) -> list[int]:
    found = [int(part) for part in text.split(",")]
    if min(found) < 1:
        raise ValueError(text)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(MAIN | OTHERS)}")
    suites = parser.add_mutually_exclusive_group()
    suites.add_argument("--others", action="store_true")
    suites.add_argument("--corpus", type=Path, metavar="FOLDER")
    parser.add_argument("--device", choices=["cpu", "cuda", "webgpu"], default="cpu")
    parser.add_argument("--toy", action="store_true", help="race at tiny sizes, to see that everything runs")
    parser.add_argument("--at-once", type=int, default=os.cpu_count(), help="workloads on a GPU at a time")
    parser.add_argument("--threads", type=counts, metavar="1,2,4", help="compare these numbers of threads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="of training, over which memory must stay flat")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.at_once) < 1:
        parser.error("--rounds and --at-once must be at least 1")
    if arguments.device != "cpu" and (arguments.chart or arguments.steps):
        parser.error("--chart and --steps are for the CPU")
    if arguments.threads and (arguments.device != "cpu" or arguments.chart or arguments.steps):
        parser.error("--threads is for the CPU, without --chart or --steps")
    if arguments.device == "cpu" and arguments.toy:
        parser.error("--toy is for a GPU")

    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # as pip did for the peers
    with tempfile.TemporaryDirectory() as scratch:
        chosen, cache = choose(parser, arguments, Path(scratch)), Path(tempfile.mkdtemp(dir=scratch))
        if arguments.threads:
            failures = scaling.report(chosen, arguments.threads, arguments.rounds, cache)
        elif arguments.device == "cpu":
            failures = report(chosen, arguments, cache)
        else:
            import on_gpu

            failures = on_gpu.report(
                chosen, arguments.device, arguments.rounds, cache, arguments.at_once, arguments.toy
            )
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
