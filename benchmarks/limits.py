"""What the machine can do at best: its peak of float32 multiply-adds, a plain read and a plain copy."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from secant.backends.cpu.runtime.linker import Library
from secant.backends.llvm.builder import Module, Variable
from secant.backends.llvm.targets import CACHE_LINE, current_target
from secant.base.dtypes import float32

CHAINS = 12  # independent sums, enough to hide the latency of each
ITERATIONS = 20_000_000
READ_AHEAD = 2048  # floats
TRIES = 40  # enough to outlast a period in which the threads share one core


def best_seconds(work: Callable[[int], object], threads: int, tries: int = TRIES) -> float:
    """The least time that `work(thread)` takes on all the threads at once."""
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(tries):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return min(times)


def peak_flops(threads: int) -> float:
    module = Module(current_target())
    fn, lanes = module.function("spin", ["ptr"]), module.target.vector_bytes // 4
    memory = fn.parameters[0].to(float32)
    factor, totals = memory.load(lanes), [Variable((memory + i).load(lanes)) for i in range(CHAINS)]
    with fn.loop(0, ITERATIONS):
        for total in totals:
            total.value = total.value.intrinsic("fmuladd", factor, factor)
    memory.store(sum(total.value for total in totals))
    library = Library(module, ["spin"])
    spin, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses["spin"]), np.zeros(64, np.float32)
    return 2 * lanes * CHAINS * ITERATIONS * threads / best_seconds(lambda _: spin(zeros.ctypes.data), threads)


def read_bandwidth(threads: int, nbytes: int = 400 << 20) -> float:
    """Bytes a second, from a buffer that no cache holds."""
    module = Module(current_target())
    fn, lanes, share = module.function("read", ["ptr"]), CACHE_LINE // 4, nbytes // 4 // threads
    memory, total = fn.parameters[0].to(float32), Variable(fn.constant(0, float32, lanes))
    with fn.loop(0, share - lanes, lanes) as i:
        (memory + (i + READ_AHEAD)).prefetch(level=1)
        total.value += (memory + i).load(lanes)
    memory.store(total.value * 0)
    library = Library(module, ["read"])
    read, ones = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses["read"]), np.ones((threads, share), float32)
    return ones.nbytes / best_seconds(lambda thread: read(ones[thread].ctypes.data), threads, tries=15)


def copy_seconds(nbytes: int, threads: int, repeats: int = 50) -> float:
    source, destination = np.ones((2, threads, nbytes // threads), np.uint8)

    def copy(thread: int) -> None:
        for _ in range(repeats):
            np.copyto(destination[thread], source[thread])

    return best_seconds(copy, threads) / repeats
