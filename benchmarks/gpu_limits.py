"""What a GPU can do at best: a plain copy, and its peak of float32 multiply-adds.

python benchmarks/gpu_limits.py [cuda | webgpu]
"""

import sys
import time

import numpy as np

from secant.backends.gpu.builder import VECTOR, Builder, Index, Variable
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.target import THREADS
from secant.base.dtypes import float32
from secant.compiler.views import Buffer
from secant.core.backend import backend_of

COPIED_BYTES = 256 << 20  # more than a GPU's cache holds
CHAINS = 8  # independent vec4 sums, enough to hide the latency of each
UNROLLED, ITERATIONS = 16, 64
LEAST_SECONDS = 0.05  # of one submit, beside which its own cost is small


def _best_seconds(name: str, dispatches: Dispatches) -> float:
    """The least time of one kernel, among many in a row."""
    backend = backend_of[name]
    device, (dispatch,) = backend.device, dispatches.found
    commands = device.driver.load([dispatch], [range(len(dispatch.pages))])
    with device.recording():
        memories = {x: backend.residence.uploaded(np.ones(x.size, x.dtype)) for x, _ in dispatch.pages}
    blocks = [memories[buffer].blocks[page] for buffer, page in dispatch.pages]

    def seconds(count: int) -> float:
        start = time.perf_counter()
        with device.recording():
            for _ in range(count):
                device.dispatch(commands, range(1), blocks, dispatch.work)
        device.wait()
        return time.perf_counter() - start

    seconds(1)  # which may compile it
    count = 1
    while seconds(count) < LEAST_SECONDS:
        count *= 2
    return min(seconds(count) for _ in range(5)) / count


def copy_kernel(fn: Builder, arguments: tuple[Buffer, Buffer, Index]) -> None:
    source, destination, vectors = arguments
    place = fn.element(vectors) * VECTOR
    fn.store(destination, place, fn.load(source, place, VECTOR))


def copy_bandwidth(device: str, is_toy: bool = False) -> float:
    """Bytes a second, counting both those read and those written."""
    dispatches, size = Dispatches(backend_of[device].device.target), 4096 if is_toy else COPIED_BYTES // 4
    vectors = size // VECTOR
    dispatches.add_for_each(copy_kernel, (Buffer(float32, size), Buffer(float32, size), vectors), vectors)
    return 2 * 4 * size / _best_seconds(device, dispatches)


def multiply_add_kernel(fn: Builder, arguments: tuple[Buffer, Index, Index]) -> None:
    memory, threads, iterations = arguments
    place = fn.element(threads)
    factor = fn.load(memory, place) * 0.0001
    starts = [[factor + (lane + 1) / (5.5 + chain) for lane in range(VECTOR)] for chain in range(CHAINS)]
    totals, factors = [Variable(fn.vector(lanes)) for lanes in starts], factor.splat()
    with fn.loop(0, iterations):
        for total in totals * UNROLLED:
            total.value = factors.like(0.5).plus_product(total.value, factors)
    fn.store(memory, place, sum((lane for total in totals for lane in total.value.split()), factor))


def float32_peak(device: str, is_toy: bool = False) -> float:
    """FLOP a second."""
    dispatches = Dispatches(backend_of[device].device.target)
    threads = THREADS * (1 if is_toy else 64 if dispatches.target.is_software else 8192)
    work = VECTOR * CHAINS * UNROLLED * ITERATIONS
    dispatches.add_for_each(multiply_add_kernel, (Buffer(float32, threads), threads, ITERATIONS), threads, work)
    return 2 * work * threads / _best_seconds(device, dispatches)


if __name__ == "__main__":
    chosen = sys.argv[1] if sys.argv[1:] else "webgpu"
    gpu = backend_of[chosen].device
    print(gpu.driver.name + " (software)" * gpu.target.is_software)
    print(f"copy {copy_bandwidth(chosen) / 1e9:.1f} GB/s, float32 peak {float32_peak(chosen) / 1e9:.1f} GFLOP/s")
