"""The Markdown tables of docs/performance.md, printed a row at a time."""

from collections.abc import Iterable

from benchmark import Outcome
from workloads import Workload

COLUMNS = ("Work", "Ratio", "Target", "secant, ms", "Peers, ms", "Limit, ms", "Peak MB: secant / peer", "Difference")
MEMORY_PEERS = ("ONNX Runtime", "ONNX Runtime (converted)", "PyTorch")  # whose memory is the baseline, if they ran


def print_head(columns: Iterable[str]) -> None:
    print_row(columns)
    print_row("---" for _ in columns)


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def cells(name: str, workload: Workload, outcome: Outcome, limit: float) -> list[str]:
    peers = ", ".join(f"{peer} {milliseconds(outcome.seconds[peer])}" for peer in outcome.peers)
    baseline = next((peer for peer in (*MEMORY_PEERS, *outcome.peers) if peer in outcome.peaks), None)
    memory = f"{outcome.peaks['secant'] / 1e6:.0f}"
    if baseline:
        memory += f" / {baseline.removesuffix(' (converted)')} {outcome.peaks[baseline] / 1e6:.0f}"
    return [
        name,
        f"**{outcome.ratio:.2f}**" if peers else "",
        f"{workload.target:g}" if peers else "",
        milliseconds(outcome.seconds["secant"]),
        peers or "no peer runs it",
        milliseconds(limit) if limit else "",
        memory,
        f"{outcome.difference:.0e}",
    ]
