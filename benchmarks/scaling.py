"""How secant and its peers speed up with more threads: `run.py --threads`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import benchmark
import measure
import tables
from workloads import Workload

WORKLOADS = ("minilm", "minilm-q8", "resnet50", "ppocr-det")
PEER = "ONNX Runtime"
COLUMNS = ("Work", "Threads", "Ratio", "secant, ms", "Speedup", "Peer", "Peer, ms", "Peer's speedup")


def report(chosen: Mapping[str, Callable[[], Workload]], counts: Sequence[int], rounds: int, cache: Path) -> list[str]:
    """Print the table, and give what failed. A speedup is over the first count."""
    cpus, failures = measure.cpus_by_core(), []
    tables.print_head(COLUMNS)
    for name, make in chosen.items():
        workload, first = make(), None
        peers = {PEER: workload.peers[PEER]} if PEER in workload.peers else workload.peers
        for threads in counts:
            os.sched_setaffinity(0, cpus[:threads])  # every engine gets the same cores
            try:
                outcome = benchmark.run(replace(workload, peers=peers, flat_steps=0), rounds, cache, threads)
            except measure.EngineError as error:
                failures.append(f"{name} on {threads} threads: {error}")
                continue
            failures += [f"{name} on {threads} threads: {failure}" for failure in outcome.failures]
            first = first or outcome
            label = f"{threads} on {len(cpus)} CPUs" if threads > len(cpus) else threads
            cells = [name, label, f"**{outcome.ratio:.2f}**" if outcome.peers else ""]
            for engine in ("secant", *outcome.peers[:1]):
                seconds = outcome.seconds[engine]
                speedup = f"{first.seconds[engine] / seconds:.2f}" if engine in first.seconds else ""
                cells += [*([] if engine == "secant" else [engine]), tables.milliseconds(seconds), speedup]
            tables.print_row(cells)
    return failures
