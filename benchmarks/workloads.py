"""What is timed. For each workload and engine, a function that sets it up and gives the call to time.

Each runs in a process of its own, and imports only its own engine.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np

THREADS = int(os.environ.get("SECANT_NUM_THREADS", "2"))

Call = Callable[[], Any]
Inputs = dict[str, np.ndarray]


@dataclass
class Workload:
    engines: dict[str, Callable[..., Call]]  # secant first
    flops: float = 0  # of the direct algorithm; for the limit
    copied_bytes: int = 0  # the limit of work that is bound by memory
    model: Callable[[], Path] | None = None  # if so, its path is the engines' argument
    tolerance: float = 1e-4  # of the largest value
    start: str = ""  # "warm" or "cold": time a whole process, up to its first result


def uniform(low: float, high: float, *shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def torch_module() -> Any:
    import torch

    torch.set_num_threads(THREADS)
    return torch


def eager(function: Callable[..., Any], *make_inputs: Callable[[], np.ndarray], numpy: bool = True) -> dict[str, Any]:
    """`function(namespace, *arrays)` in each array library."""

    def in_secant() -> Call:
        import secant as sc

        return partial(function, sc, *(sc.asarray(make()) for make in make_inputs))

    def in_torch() -> Call:
        torch = torch_module()
        return partial(function, torch, *(torch.tensor(make()) for make in make_inputs))

    def in_jax() -> Call:
        import jax.numpy as jnp

        arrays = [jnp.asarray(make()) for make in make_inputs]
        return lambda: function(jnp, *arrays).block_until_ready()

    def in_numpy() -> Call:
        return partial(function, np, *(make() for make in make_inputs))

    return {"secant": in_secant, **({"NumPy": in_numpy} if numpy else {}), "PyTorch": in_torch, "JAX": in_jax}


def thousand_adds(_: Any, x: Any, y: Any) -> Any:
    for _ in range(1000):
        x = x + y
    return x


def chain(xp: Any, rsqrt: Any, x: Any) -> Any:
    return xp.sum(xp.tan(x) * rsqrt(1 + x * x) + xp.reciprocal(xp.sqrt(2 + x)))


chain_input = partial(uniform, -1.4, 1.4, 2**22)


def chain_in_secant() -> Call:
    import secant as sc

    return partial(sc.jit(sc.value_and_grad(partial(chain, sc, sc.rsqrt))), sc.asarray(chain_input()))


def chain_in_torch(compiled: bool) -> Call:
    torch = torch_module()
    x = torch.tensor(chain_input(), requires_grad=True)

    def function(x: Any) -> Any:
        return chain(torch, torch.rsqrt, x)

    run = torch.compile(function) if compiled else function

    def call() -> Any:
        value = run(x)
        return value.detach(), torch.autograd.grad(value, x)[0]

    return call


def chain_in_jax() -> Call:
    import jax

    function, x = (
        jax.jit(jax.value_and_grad(partial(chain, jax.numpy, jax.lax.rsqrt))),
        jax.numpy.asarray(chain_input()),
    )
    return lambda: jax.block_until_ready(function(x))


def on_model(make_inputs: Callable[[], Inputs]) -> dict[str, Any]:
    """A model takes NumPy arrays, and its results are read as NumPy arrays, inside the timing."""

    def in_secant(path: str) -> Call:
        import secant as sc

        model, inputs = sc.load(path), make_inputs()
        return lambda: [np.asarray(output) for output in model(inputs).values()]

    def in_onnx_runtime(path: str) -> Call:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        return partial(onnxruntime.InferenceSession(path, options).run, None, make_inputs())

    def in_openvino(path: str) -> Call:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
        request, inputs = openvino.Core().compile_model(path, "CPU", settings).create_infer_request(), make_inputs()
        return lambda: list(request.infer(inputs).values())

    return {"secant": in_secant, "ONNX Runtime": in_onnx_runtime, "OpenVINO": in_openvino}


def tokens() -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def image(name: str, side: int) -> Callable[[], Inputs]:
    """Dark bars on a light page, so that a text detector has something to find."""
    rows, columns = np.ogrid[:side, :side]
    return lambda: {name: uniform(0.8, 1, 1, 3, side, side) - 2 * np.float32((rows % 48 < 16) & (columns % 9 < 4))}


angles = partial(uniform, 0.01, 10, 2**20)
short = partial(uniform, 0, 1, 16)
square = partial(uniform, -1, 1, 1024, 1024)

WORKLOADS = {
    "chain": Workload(
        {
            "secant": chain_in_secant,
            "PyTorch": partial(chain_in_torch, compiled=False),
            "torch.compile": partial(chain_in_torch, compiled=True),
            "JAX": chain_in_jax,
        },
        copied_bytes=4 * 2**22,
    ),
    "tan": Workload(eager(lambda xp, x: xp.tan(x), angles), copied_bytes=4 * 2**20),
    "exp": Workload(eager(lambda xp, x: xp.exp(x), angles), copied_bytes=4 * 2**20),
    "small-ops": Workload(eager(thousand_adds, short, short, numpy=False)),
    "matmul": Workload(eager(lambda _, x, y: x @ y, square, partial(square, seed=1)), flops=2 * 1024**3),
    "minilm": Workload(on_model(tokens), flops=2.87e9, model=models.minilm),
    "resnet50": Workload(on_model(image("pixel_values", 224)), flops=8.18e9, model=models.resnet50),
    "ppocr-det": Workload(on_model(image("x", 640)), model=models.ppocr_det, tolerance=1e-3),
    "start-warm": Workload(on_model(tokens), model=models.minilm, start="warm"),
    "start-cold": Workload(on_model(tokens), model=models.minilm, start="cold"),
}
