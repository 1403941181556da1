"""The workloads on "webgpu": the time, dispatches and transfers of each, and two against the adapter's limits."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import benchmark
import gpu_limits
import measure
import workloads
from measure import Engine
from tables import milliseconds, print_head, print_row
from workloads import Workload

import secant as sc

DEVICE = "webgpu"
COLUMNS = ("Work", "ms", "Dispatches", "Submits", "Uploads", "Reads", "Difference from the CPU")
SIDE, SOFTWARE_SIDE = 4096, 512  # of the matmul that is compared with the peak FLOP/s
BANDWIDTH_TARGET, PEAK_TARGET = 0.8, 0.5


def report(chosen: dict[str, Callable[[], Workload]], rounds: int, cache: Path) -> list[str]:
    """Print the table, and give what failed."""
    adapter = next((device for device in sc.devices() if device.name == DEVICE), None)
    sc.synchronize(DEVICE)  # explains what to do if there is none
    print(adapter.description + (". A software adapter: these figures say nothing of a GPU.\n" * adapter.is_software))
    side, times, failures = SOFTWARE_SIDE if adapter.is_software else SIDE, {}, []
    gemm = f"matmul-{side}"
    if "matmul" in chosen:
        chosen = chosen | {gemm: partial(workloads.matmul, side)}
    print_head(COLUMNS)
    for name, make in chosen.items():
        if (workload := make()).start:
            continue
        times[name], traffic, difference = run(workload, rounds, cache)
        moved = [f"{traffic[f'{way}s']} ({traffic[f'{way}ed_bytes'] / 1e3:,.0f} kB)" for way in ("upload", "download")]
        counts = [traffic["dispatches"], traffic["submits"], *moved]
        print_row([name, milliseconds(times[name]), *counts, f"{difference:.0e}"])
        if not difference <= workload.tolerance:
            failures.append(f"{name}: the result is off by {difference:.1e}, over {workload.tolerance}")
    label = " (software adapter)" * adapter.is_software
    if "chain" in times:
        rate, limit = 2 * chosen["chain"]().copied_bytes / times["chain"], gpu_limits.copy_bandwidth()
        print(f"\nchain{label}: {share(rate, limit, 'GB/s', BANDWIDTH_TARGET)}")
    if gemm in times:
        rate, limit = 2 * side**3 / times[gemm], gpu_limits.float32_peak()
        print(f"\n{gemm}{label}: {share(rate, limit, 'GFLOP/s', PEAK_TARGET)}")
    return failures


def run(workload: Workload, rounds: int, cache: Path) -> tuple[float, dict[str, int], float]:
    """The time and the traffic of one call, and how far its result is from the CPU's, or the published one."""
    with Engine(partial(workload.secant, DEVICE), cache) as engine:
        ours = engine.ask(measure.results, workload.compared_calls)
        seconds = min(engine.ask(measure.median_seconds, workload.seconds) for _ in range(rounds))
        traffic = engine.ask(measure.traffic)
    if workload.error:
        return seconds, traffic, workload.error(ours)
    with Engine(partial(workload.secant, "cpu"), cache) as engine:
        return seconds, traffic, benchmark.difference(ours, engine.ask(measure.results, workload.compared_calls))


def share(rate: float, limit: float, unit: str, target: float) -> str:
    return f"{rate / 1e9:.3g} {unit}, {rate / limit:.0%} of the measured {limit / 1e9:.3g} (target {target:.0%})"
