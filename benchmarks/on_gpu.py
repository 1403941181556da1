"""Workloads on a GPU: their times beside PyTorch's and the GPU's own limits, and their dispatches and transfers.

Compiling takes most of the time, so several workloads are set up side by side. They are timed one by one afterwards.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import benchmark
import gpu_limits
import measure
import numpy as np
from measure import Arrays, Call, Engine, EngineError
from tables import milliseconds, print_head, print_row
from workloads import Workload

import secant as sc

COLUMNS = ("Work", "Ratio", "Target", "secant, ms", "Peers, ms", "Of the GPU's limit", "Dispatches", "Submits")
COLUMNS += ("Uploads", "Reads", "Difference")
SECONDS = 0.2  # of calls, in each round
COMPARED = 1 << 18  # numbers at the start of a result


class _Ready(NamedTuple):
    """A workload whose engines have compiled it. Its reference is PyTorch, or else secant on the CPU."""

    workload: Workload
    secant: Engine
    torch: Engine | None
    ours: Arrays
    reference: Arrays | None


def report(
    chosen: dict[str, Callable[[], Workload]], device: str, rounds: int, cache: Path, at_once: int, is_toy: bool
) -> list[str]:
    """Print the table, and give what failed."""
    sc.synchronize(device)  # explains what to do if there is none
    gpu = next(found for found in sc.devices() if found.name == device)
    limits = gpu_limits.copy_bandwidth(device, is_toy), gpu_limits.float32_peak(device, is_toy)
    print(f"{gpu.description}: copy {limits[0] / 1e9:.3g} GB/s, float32 peak {limits[1] / 1e9:.3g} GFLOP/s.")
    print("With a software adapter or toy sizes, the times say nothing of a GPU.\n" * (gpu.is_software or is_toy))
    print_head(COLUMNS)
    names, failures = list(chosen), []
    for first in range(0, len(names), at_once):
        with ExitStack() as stack:
            with ThreadPoolExecutor(at_once) as pool:
                own = {
                    name: pool.submit(_set_up, chosen[name], device, cache, stack) for name in names[first:][:at_once]
                }
            for name, future in own.items():
                try:
                    failures += _timed(name, ready, rounds, *limits) if (ready := future.result()) else []
                except EngineError as error:
                    failures.append(f"{name}: {error}")
    return failures


def _set_up(make: Callable[[], Workload], device: str, cache: Path, stack: ExitStack) -> _Ready | None:
    if (workload := make()).start:
        return None
    secant = stack.enter_context(Engine(partial(workload.secant, device), cache))
    torch = stack.enter_context(Engine(workload.peers["PyTorch"], cache)) if workload.peers else None
    question = measure.results if workload.error else _beginnings, workload.compared_calls
    ours, reference = secant.ask(*question), torch and torch.ask(_in_first_mode, *question)
    if not (torch or workload.error):
        with Engine(partial(workload.secant, "cpu"), cache) as engine:
            reference = engine.ask(*question)
    return _Ready(workload, secant, torch, ours, reference)


def _beginnings(call: Call, calls: int) -> Arrays:
    """As `measure.results`, in float64, and only the start of each."""

    def beginning(x: Any) -> np.ndarray:
        array = x.cpu().float().numpy() if type(x).__module__ == "torch" else np.asarray(x)
        return array.ravel()[:COMPARED].astype(float)

    return measure.results(lambda: {name: beginning(x) for name, x in call().items()}, calls)


def _in_first_mode(modes: dict[str, Call], question: Callable[..., Any], *arguments: Any) -> Any:
    return question(next(iter(modes.values())), *arguments)


def _seconds_of_each(modes: dict[str, Call], seconds: float) -> dict[str, float]:
    return {name: measure.median_seconds(call, seconds) for name, call in modes.items()}


def _timed(name: str, ready: _Ready, rounds: int, bandwidth: float, peak: float) -> list[str]:
    """Print the workload's row, and give what failed."""
    (workload, secant, torch, ours, reference), outcome, failures = ready, benchmark.Outcome(), []
    for _ in range(rounds):
        times = {"secant": secant.ask(measure.median_seconds, SECONDS)}
        for engine, seconds in (times | (torch.ask(_seconds_of_each, SECONDS) if torch else {})).items():
            outcome.seconds[engine] = min(seconds, outcome.seconds.get(engine, seconds))
    seconds, traffic, share = outcome.seconds["secant"], secant.ask(measure.traffic), ""
    if workload.copied_bytes:
        share = f"{2 * workload.copied_bytes / seconds / bandwidth:.0%} of a copy"
        share += f" (target {workload.bandwidth_target:.0%})" if workload.bandwidth_target else ""
    elif workload.flops:
        share = f"{workload.flops / seconds / peak:.0%} of the float32 peak"

    difference = workload.error(ours) if workload.error else benchmark.difference(ours, reference)
    if not difference <= workload.tolerance:
        failures.append(f"{name}: the result is off by {difference:.1e}, over {workload.tolerance}")
    note = ""
    if workload.exact:
        exact = workload.exact()["y"].ravel()[:COMPARED]
        errors = (np.linalg.norm(x["y"][0, : exact.size] - exact) / np.linalg.norm(exact) for x in (ours, reference))
        note = " (error {:.1e}, PyTorch's {:.1e})".format(*errors)

    ratio = [f"**{outcome.ratio:.2f}**", f"{workload.target or ''}"] if outcome.peers else ["", ""]
    peers = ", ".join(f"{peer} {milliseconds(outcome.seconds[peer])}" for peer in outcome.peers)
    moved = [f"{traffic[f'{way}s']} ({traffic[f'{way}ed_bytes'] / 1e3:,.0f} kB)" for way in ("upload", "download")]
    counts = [traffic["dispatches"], traffic["submits"], *moved]
    print_row([name, *ratio, milliseconds(seconds), peers, share, *counts, f"{difference:.0e}{note}"])
    return failures
