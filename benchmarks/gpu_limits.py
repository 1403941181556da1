"""What the adapter of "webgpu" can do at best: a plain copy, and its peak of float32 multiply-adds.

python benchmarks/gpu_limits.py
"""

import time
from collections.abc import Callable

from secant.backends.webgpu.device import Device
from secant.backends.webgpu.shader import THREADS, Dispatches, Shader
from secant.base.dtypes import float32
from secant.compiler.views import Buffer
from secant.core.backend import backend_of

COPIED_BYTES = 128 << 20  # more than a GPU's cache holds
CHAINS = 8  # independent vec4 sums, enough to hide the latency of each
UNROLLED, ITERATIONS = 16, 64
LEAST_SECONDS = 0.05  # of one submit, beside which its own cost is small


def _best_seconds(generate: Callable[[Dispatches], None]) -> float:
    """The least time of one kernel, among many in a row."""
    device: Device = backend_of["webgpu"].device
    dispatches = Dispatches(device.target, {})
    generate(dispatches)
    (kernel,), (dispatch,) = device.kernels(dispatches.found), dispatches.found
    with device.recording():
        blocks = [device.pool.take(buffer.nbytes) for buffer, _ in dispatch.bindings]

    def seconds(count: int) -> float:
        start = time.perf_counter()
        with device.recording():
            for _ in range(count):
                device.dispatch(kernel, blocks)
        device.wait()
        return time.perf_counter() - start

    seconds(1)  # which may compile it
    count = 1
    while seconds(count) < LEAST_SECONDS:
        count *= 2
    best = min(seconds(count) for _ in range(5)) / count
    device.pool.given.extend(blocks)
    return best


def copy_bandwidth() -> float:
    """Bytes a second, counting both those read and those written."""

    def copy(dispatches: Dispatches) -> None:
        source, destination = (Buffer(float32, COPIED_BYTES // 4) for _ in range(2))
        shader = Shader(dispatches, COPIED_BYTES // 16 // THREADS)
        place = f"{shader.element(COPIED_BYTES // 16)} * 4u"
        four = shader.load_four(source, place)
        shader.store_four(destination, place, [f"{four}.{lane}" for lane in "xyzw"])
        shader.finish()

    return 2 * COPIED_BYTES / _best_seconds(copy)


def float32_peak() -> float:
    """FLOP a second."""
    threads = THREADS * (64 if backend_of["webgpu"].device.target.is_software else 8192)

    def spin(dispatches: Dispatches) -> None:
        memory, shader = Buffer(float32, threads), Shader(dispatches, threads // THREADS)
        place = shader.element(threads)
        factor = shader.let(f"vec4({shader.load(memory, place)} * 0.0001)")
        totals = [shader.var(f"{factor} + vec4(1.0, 2.0, 3.0, 4.0) / {5 + chain}.5") for chain in range(CHAINS)]
        with shader.loop("0u", shader.number(ITERATIONS)):
            for total in totals * UNROLLED:
                shader.line(f"{total} = fma({total}, {factor}, vec4(0.5));")
        shader.store(memory, place, f"dot({' + '.join(totals)}, vec4(1.0))")
        shader.finish()

    return 2 * 4 * CHAINS * UNROLLED * ITERATIONS * threads / _best_seconds(spin)


if __name__ == "__main__":
    gpu = backend_of["webgpu"].device
    print(gpu.name + " (software)" * gpu.target.is_software)
    print(f"copy {copy_bandwidth() / 1e9:.1f} GB/s, float32 peak {float32_peak() / 1e9:.1f} GFLOP/s")
