"""Finds out how an adapter rounds, which WebGPU leaves to it and does not report."""

import numpy as np

from secant.backends.gpu.builder import Builder
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.driver import Driver
from secant.backends.gpu.target import THREADS
from secant.backends.webgpu.wgsl_scalars import Arithmetic
from secant.base.dtypes import float32
from secant.compiler.scalar.floats import product_and_error, sqrt
from secant.compiler.scalar.program import make
from secant.compiler.views import Buffer


def probe_kernel(fn: Builder, memory: Buffer) -> None:
    x, y = (make("input", float32, detail=place) for place in range(2))
    operands = [fn.load(memory, fn.thread + row * THREADS) for row in range(2)]
    for row, program in enumerate([product_and_error(x, y)[1], x / y, sqrt(x)]):
        fn.store(memory, fn.thread + row * THREADS, fn.evaluate(program, operands))


def probed_arithmetic(driver: Driver) -> Arithmetic:
    """Run its own fma, division and square root on some numbers, and compare with the host's."""
    a, b = numbers = np.sqrt(np.arange(2, 2 + 2 * THREADS, dtype=float32)).reshape(2, THREADS)
    expected = np.stack([a.astype(np.float64) * b - a * b, a / b, np.sqrt(a)])
    found, dispatches = np.empty(expected.shape, float32), Dispatches(driver.target)
    dispatches.add(probe_kernel, Buffer(float32, found.size), groups=1)
    commands, address = driver.load(dispatches.found, [[0]]), driver.allocate(found.nbytes)
    driver.upload(address, numbers.reshape(-1).view(np.uint8))
    commands.enqueue(range(1), [address])
    driver.download([(address, found.reshape(-1).view(np.uint8))])()
    driver.free([address])
    is_fused, *is_rounded = (found == expected).all(axis=1).tolist()
    return Arithmetic(is_fused, all(is_rounded))
