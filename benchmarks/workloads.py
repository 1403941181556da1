"""What is timed: the main table, and other networks at other sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import decoding
import engines
import mobile_networks
import models
import numpy as np
from measure import Arrays, Call

Setup = Callable[..., Call]


@dataclass
class Workload:
    secant: Setup  # takes the device
    peers: dict[str, Setup]
    target: float = 1  # for the fastest peer's time over secant's
    flops: float = 0  # of the direct algorithm; for the limit
    copied_bytes: int = 0  # the limit of work that is bound by memory
    bandwidth_target: float = 0  # on a GPU, for its share of the speed of that copy
    exact: Callable[[], Arrays] | None = None  # the start of the result in float64, to show each engine's error
    tolerance: float = 1e-4  # of the largest value
    start: str = ""  # "warm" or "cold": time a whole process, up to its first result
    compared_calls: int = 1  # more than one where each call changes the next
    flat_steps: int = 0  # how many further calls must leave secant's memory as it is
    most_bytes: int = 0  # the peak that secant's whole process must stay under, if any
    seconds: float = 1.5  # of calls, in each round
    # With published results, every engine is checked against them, and a peer that fails is replaced by its substitute.
    error: Callable[[Arrays], float] | None = None
    substitutes: dict[str, Setup] = field(default_factory=dict)


def uniform(low: float, high: float, *shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def token_ids(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, shape)


def page(batch: int, side: int) -> np.ndarray:
    """Dark bars on a light page, so that a text detector has something to find."""
    rows, columns = np.ogrid[:side, :side]
    return uniform(0.8, 1, batch, 3, side, side) - 2 * np.float32((rows % 48 < 16) & (columns % 9 < 4))


def eager(function: Callable[..., Any], *arrays: np.ndarray, with_numpy: bool = True, **facts: Any) -> Workload:
    setups = {"NumPy": engines.eager_in_numpy, "PyTorch": engines.eager_in_torch, "JAX": engines.eager_in_jax}
    peers = {name: partial(setup, function, arrays) for name, setup in setups.items() if with_numpy or name != "NumPy"}
    return Workload(partial(engines.eager_in_secant, function, arrays), peers, **facts)


def of_angles(function: Callable[..., Any], target: float) -> Workload:
    x = uniform(0.01, 10, 2**20)
    return eager(function, x, target=target, copied_bytes=x.nbytes)


def small_ops() -> Workload:
    return eager(engines.thousand_adds, uniform(0, 1, 16), uniform(0, 1, 16), with_numpy=False, target=0.8)


def matmul(side: int) -> Workload:
    return eager(
        engines.matmul, *(uniform(-1, 1, side, side, seed=seed) for seed in range(2)), target=1.05, flops=2 * side**3
    )


def both_torches(setup: Setup, *arguments: Any) -> dict[str, Setup]:
    return {"PyTorch": partial(setup, *arguments, False), "torch.compile": partial(setup, *arguments, True)}


def chain() -> Workload:
    x = uniform(-1.4, 1.4, 2**22)
    peers = both_torches(engines.chain_in_torch, x) | {"JAX": partial(engines.chain_in_jax, x)}
    return Workload(partial(engines.chain_in_secant, x), peers, target=4, copied_bytes=x.nbytes)


def runtimes(path: Path, inputs: Arrays) -> dict[str, Setup]:
    return {
        "ONNX Runtime": partial(engines.model_in_onnx_runtime, path, inputs),
        "OpenVINO": partial(engines.model_in_openvino, path, inputs),
    }


def model(path: Path, inputs: Arrays, **facts: Any) -> Workload:
    return Workload(partial(engines.model_in_secant, path, inputs), runtimes(path, inputs), **facts)


def minilm(file: str = "model", **facts: Any) -> Workload:
    return model(models.minilm(file), engines.sentences(np, token_ids(1, 128)), **facts)


def train_mlp() -> Workload:
    # Enough batches that they are not learnt by heart while they are timed, which would leave subnormal gradients.
    labels = np.random.default_rng(0).integers(0, 10, (32, 128))
    settings = list(zip(uniform(-1, 1, 32, 128, 784), labels)), 1e-4
    secant, peers = partial(engines.mlp_in_secant, *settings), both_torches(engines.mlp_in_torch, *settings)
    return Workload(secant, peers, target=1.5, flops=4.11e8, compared_calls=40, flat_steps=1000)


def train_minilm() -> Workload:
    settings = [(token_ids(8, 64), uniform(-1, 1, 8, 64, 384))], 2e-5
    secant = partial(engines.minilm_in_secant, models.minilm(), *settings)
    peers = both_torches(engines.minilm_in_torch, *settings)
    return Workload(secant, peers, target=1.45, flops=3.35e10, compared_calls=4, flat_steps=30)


def decode(tokens: int, is_shared: bool) -> Workload:
    settings = decoding.model_file(), tokens, is_shared
    peers = {"ONNX Runtime": decoding.bound_in_onnx_runtime, "ONNX Runtime (unbound)": decoding.in_onnx_runtime}
    peers = {name: partial(setup, *settings) for name, setup in peers.items()}
    return Workload(partial(decoding.in_secant, *settings), peers, compared_calls=8, seconds=0.75)


def train_gpt() -> Workload:
    ids = np.random.default_rng(0).integers(0, engines.GPT_WORDS, (8, 2, engines.GPT_TOKENS + 1))
    settings = [(batch[:, :-1], batch[:, 1:]) for batch in ids], 1e-4
    secant, peers = partial(engines.gpt_in_secant, *settings), both_torches(engines.gpt_in_torch, *settings)
    return Workload(secant, peers, target=1.3, flops=5.8e10, compared_calls=4, flat_steps=10)


def train_lora(recomputes: bool) -> Workload:
    settings = "HuggingFaceTB/SmolLM2-135M-Instruct", [(ids, ids) for ids in token_ids(4, 1, 1024)], 1e-4, recomputes
    peers = {"PyTorch": partial(engines.lora_in_torch, *settings)}
    return Workload(partial(engines.lora_in_secant, *settings), peers, flops=6.95e11, compared_calls=2)


def long_attention() -> Workload:
    shape = (1, 4, 16384, 64)
    peers = {"PyTorch": partial(engines.attention_in_torch, shape)}
    return Workload(partial(engines.attention_in_secant, shape), peers, flops=4.81e11, most_bytes=500_000_000)


def on_text(repository: str, *shape: int) -> Workload:
    ids = token_ids(*shape)
    return model(models.text_network(repository), {"input_ids": ids, "attention_mask": np.ones_like(ids)})


def on_images(repository: str, batch: int, **facts: Any) -> Workload:
    return model(models.image_network(repository, batch), {"pixel_values": page(batch, 224)}, **facts)


def classifier(path: Path, side: int, in_int8: bool, **facts: Any) -> Workload:
    inputs = {"pixel_values": page(1, side)}
    if not in_int8:
        return model(path, inputs, **facts)
    path = models.in_int8(path, inputs)
    workload = model(path, inputs, tolerance=0.1, **facts)  # a rounding that flips is amplified
    workload.peers["ONNX Runtime (exact)"] = partial(engines.model_in_onnx_runtime, path, inputs, saturates=False)
    return workload


def mobile(name: str, in_int8: bool) -> Workload:
    return classifier(models.mobile_network(name), mobile_networks.NETWORKS[name][1], in_int8, target=1.3)


# Each is made when it is run, as it may have to fetch a model.
MAIN: dict[str, Callable[[], Workload]] = {
    "chain": chain,
    "tan": partial(of_angles, engines.tan, target=1.2),
    "exp": partial(of_angles, engines.exp, target=1),
    "small-ops": small_ops,
    "matmul": partial(matmul, 1024),
    "minilm": partial(minilm, target=1.25, flops=2.87e9),
    "minilm-q8": partial(minilm, "model_quantized", target=1.5, tolerance=0.05),  # a rounding that flips is amplified
    "resnet50": partial(on_images, "microsoft/resnet-50", 1, target=1.4, flops=8.18e9),
    "resnet50-int8": lambda: classifier(models.image_network("microsoft/resnet-50", 1), 224, True, target=1.3),
    "mobilenet-v2": partial(mobile, "mobilenet-v2", in_int8=False),
    "mobilenet-v2-int8": partial(mobile, "mobilenet-v2", in_int8=True),
    "ppocr-det": lambda: model(models.ppocr_det(), {"x": page(1, 640)}, target=1.8, tolerance=1e-3),
    "decode-1k": partial(decode, 1000, is_shared=False),
    "decode-4k": partial(decode, 4000, is_shared=False),
    "decode-1k-shared": partial(decode, 1000, is_shared=True),
    "decode-4k-shared": partial(decode, 4000, is_shared=True),
    "train-mlp": train_mlp,
    "train-minilm": train_minilm,
    "train-gpt": train_gpt,
    "train-lora": partial(train_lora, recomputes=False),
    "train-lora-recomputed": partial(train_lora, recomputes=True),
    "attention-16k": long_attention,
    "start-warm": partial(minilm, start="warm", target=1.3),
    "start-cold": partial(minilm, start="cold", target=0.7),
}

OTHERS: dict[str, Callable[[], Workload]] = {
    "distilbert-4x64": partial(on_text, "distilbert/distilbert-base-uncased", 4, 64),
    "distilbert-1x384": partial(on_text, "distilbert/distilbert-base-uncased", 1, 384),
    "distilgpt2-1x32": partial(on_text, "distilbert/distilgpt2", 1, 32),
    "vit-base": partial(on_images, "google/vit-base-patch16-224", 1),
    "resnet18-4": partial(on_images, "microsoft/resnet-18", 4),
    **{
        f"{name}{ending}": partial(mobile, name, in_int8=bool(ending))
        for name in mobile_networks.NETWORKS
        for ending in ("", "-int8")
        if name not in MAIN
    },
}
