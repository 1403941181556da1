"""An engine in a process of its own, since idle threads spin and memory is counted by the process.

The parent sends a function that sets the work up and gives the call to time, and then asks things about that call.
"""

import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

THREADS = int(os.environ.get("SECANT_NUM_THREADS", "2"))

Call = Callable[[], Any]
Arrays = dict[str, np.ndarray]


def cpus_by_core() -> list[int]:
    """The CPUs that this process may use. One of each core comes first, and their SMT siblings after them all."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return [cpu for _, cpu in sorted(pair for core in cores.values() for pair in enumerate(core))]


class EngineError(Exception):
    """The engine's process ended. The text is what it wrote."""


class Engine:
    def __init__(self, setup: Callable[[], Call], cache: Path, threads: int = THREADS) -> None:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
        environment |= {"SECANT_NUM_THREADS": str(threads), "SECANT_CACHE_DIR": str(cache)}
        self._setup, self._environment = setup, environment

    def __enter__(self) -> "Engine":
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = subprocess.Popen([sys.executable, __file__], env=self._environment, **pipes)
        _send(self._setup, self._process.stdin)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()  # the end of its input lets it finish, and write its caches
        self._log.close()

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """`question(call, *arguments)`, worked out in the engine's process."""
        try:
            _send((question, arguments), self._process.stdin)
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            self._log.seek(0)
            raise EngineError(self._log.read().strip() or f"exit status {status}") from None


def results(call: Call, calls: int) -> Arrays:
    """What so many calls give, by name, each stacked along a new first axis."""
    found = [call() for _ in range(calls)]
    return {name: np.stack([np.asarray(each[name]) for each in found]) for name in found[0]}


def median_seconds(call: Call, seconds: float) -> float:
    for duration in (seconds / 5, seconds):  # the first warms up, while the previous engine's threads stop spinning
        times, deadline = [], time.perf_counter() + duration
        while (start := time.perf_counter()) < deadline:
            call()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(_: Call) -> int:
    return _memory("VmHWM")


def growth_bytes(call: Call, calls: int) -> int:
    before = _memory("VmRSS")
    for _ in range(calls):
        call()
    return _memory("VmRSS") - before


def traffic(call: Call) -> dict[str, int]:
    import secant as sc

    with sc.debug.gpu_traffic() as counts:
        call()
    return {name: getattr(counts, name) for name in type(counts).__annotations__}


def _memory(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _send(message: Any, pipe: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what an engine prints must not get into the pipe of answers
        call = pickle.load(sys.stdin.buffer)()
        while sys.stdin.buffer.peek(1):
            question, arguments = pickle.load(sys.stdin.buffer)
            _send(question(call, *arguments), answers)


if __name__ == "__main__":
    serve()
