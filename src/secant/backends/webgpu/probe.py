"""Finding out how an adapter rounds, which WebGPU leaves to it and does not tell."""

import numpy as np

from secant.backends.webgpu.device import Device
from secant.backends.webgpu.render import Arithmetic
from secant.backends.webgpu.shader import THREADS, Dispatches, Shader, Target
from secant.base.dtypes import float32
from secant.compiler.scalar.floats import product_and_error, sqrt
from secant.compiler.scalar.program import make
from secant.compiler.views import Buffer


def probed_arithmetic(device: Device) -> Arithmetic:
    """Run its own fma, division and square root on some numbers, and compare with the host's."""
    x, y = (make("input", float32, detail=place) for place in range(2))
    programs = product_and_error(x, y)[1], x / y, sqrt(x)
    a, b = numbers = np.sqrt(np.arange(2, 2 + 2 * THREADS, dtype=float32)).reshape(2, THREADS)
    expected = np.stack([a.astype(np.float64) * b - a * b, a / b, np.sqrt(a)])

    dispatches, memory = Dispatches(Target(), {}), Buffer(float32, expected.size)
    shader = Shader(dispatches, 1)
    operands = [shader.load(memory, f"thread + {row * THREADS}u") for row in range(2)]
    for row, program in enumerate(programs):
        shader.store(memory, f"thread + {row * THREADS}u", shader.call(program, operands, [float32] * 2))
    shader.finish()
    (kernel,) = device.kernels(dispatches.found)
    with device.recording():
        blocks = [device.pool.take(4 * expected.size, for_upload=True)]
        device.upload(numbers.reshape(-1).view(np.uint32), blocks)
        device.dispatch(kernel, blocks)
    (found,) = device.download([(blocks, 4 * expected.size)])
    device.pool.given.extend(blocks)
    is_fused, *is_rounded = (found.view(float32).reshape(expected.shape) == expected).all(axis=1).tolist()
    return Arithmetic(is_fused, all(is_rounded))
