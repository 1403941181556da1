"""Time secant beside its peers, and print the table that docs/performance.md holds."""

import argparse
import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from workloads import THREADS, WORKLOADS, Workload

PACKAGES = ("numpy", "torch", "jax", "onnxruntime", "openvino", "llvmlite")
WARM_UP_SECONDS, SECONDS = 0.3, 1.5


def measure(name: str, engine: str, result_file: str, *model: str) -> None:
    """In the engine's own process: print its median time and its peak memory, and save its result."""
    workload = WORKLOADS[name]
    call = workload.engines[engine](*model)
    result = call()
    first_result_at, times = time.time(), [0.0]
    for seconds in () if workload.start else (WARM_UP_SECONDS, SECONDS):
        times, deadline = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            call()
            times.append(time.perf_counter() - start)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    np.savez(result_file, *map(np.asarray, result if isinstance(result, tuple | list) else [result]))
    print(json.dumps({"seconds": statistics.median(times), "at": first_result_at, "peak": int(peak[1]) * 1024}))


def run_engine(name: str, engine: str, folder: Path, model: list[str]) -> dict[str, Any]:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    environment["SECANT_NUM_THREADS"] = str(THREADS)
    is_cold = WORKLOADS[name].start == "cold"
    environment["SECANT_CACHE_DIR"] = tempfile.mkdtemp(dir=folder) if is_cold else str(folder / "cache")
    command = [sys.executable, __file__, "--measure", name, engine, str(folder / f"{engine}.npz"), *model]
    began = time.time()
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        sys.exit(f"{engine} failed on {name}:\n{child.stderr}")
    found = json.loads(child.stdout.splitlines()[-1])
    return found | {"seconds": found["at"] - began} if WORKLOADS[name].start else found


def difference(folder: Path, peer: str) -> float:
    """The largest difference from the peer's results, as a share of the largest value in each."""
    ours, theirs = (np.load(folder / f"{engine}.npz") for engine in ("secant", peer))
    return float(np.max([np.abs(ours[key] - theirs[key]).max() / np.abs(theirs[key]).max() for key in theirs]))


def row(name: str, workload: Workload, rounds: int, peak_flops: float) -> str:
    import limits

    model = [str(workload.model())] if workload.model else []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_engine(name, "secant", folder, model)  # fills the cache of machine code
        runs = [{engine: run_engine(name, engine, folder, model) for engine in workload.engines} for _ in range(rounds)]
        best = {engine: min(run[engine]["seconds"] for run in runs) for engine in workload.engines}
        ours = best.pop("secant")
        fastest = min(best, key=best.__getitem__)
        error = difference(folder, fastest)
    if not error <= workload.tolerance:
        sys.exit(f"{name}: secant differs from {fastest} by {error:.1e}, which is over {workload.tolerance}.")
    limit = (
        limits.copy_seconds(workload.copied_bytes, THREADS) if workload.copied_bytes else workload.flops / peak_flops
    )
    peaks = [f"{max(run[engine]['peak'] for run in runs) / 1e6:.0f}" for engine in ("secant", fastest)]
    peers = ", ".join(f"{engine} {milliseconds(seconds)}" for engine, seconds in best.items())
    cells = [name, f"**{best[fastest] / ours:.2f}**", milliseconds(ours), peers, milliseconds(limit) if limit else ""]
    return f"| {' | '.join([*cells, ' / '.join(peaks), f'{error:.0e}'])} |"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(*arguments.names)
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")

    import limits

    import secant
    from secant.backends.cpu.targets import current_target

    compileall.compile_dir(Path(secant.__file__).parent, quiet=1)  # as pip did for the peers
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # every engine gets the same cores
    target, peak_flops = current_target(), limits.peak_flops(THREADS)
    print(f"{target.cpu} ({target.name}), {THREADS} threads, measured peak {peak_flops / 1e9:.0f} GFLOP/s.")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES) + ".\n")
    print("| Work | Ratio | secant, ms | Peers, ms | Limit, ms | Peak MB: secant / fastest peer | Difference |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.names:
        print(row(name, WORKLOADS[name], arguments.rounds, peak_flops), flush=True)


if __name__ == "__main__":
    main()
