"""Time `torch.compile` with secant's back end beside its default one: `python benchmarks/torch_compile.py [NAME...]`.

Inference is a call under no_grad, and training a forward and a backward pass. With `--freezing` both back ends
prepack the weights for inference. `--prepare` only compiles and compares, which fills both back ends' caches.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from measure import THREADS, median_seconds
from torch import nn


def from_config(kind: str, **settings: Any) -> nn.Module:
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, use_cache=False, **settings))


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 10))


def ids(*shape: int) -> torch.Tensor:
    return torch.randint(1000, shape)


BLOCKS = {"hidden_size": 384, "num_hidden_layers": 2, "num_attention_heads": 6, "intermediate_size": 1536}
STAGES = {"embedding_size": 32, "hidden_sizes": [32, 64, 128, 256], "depths": [1, 1, 1, 1], "layer_type": "basic"}
WORKLOADS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "mlp": lambda: (mlp(), torch.randn(128, 784)),
    "bert": lambda: (from_config("bert", vocab_size=1000, **BLOCKS), ids(4, 128)),
    "llama": lambda: (from_config("llama", vocab_size=1000, num_key_value_heads=2, **BLOCKS), ids(1, 512)),
    "vit": lambda: (from_config("vit", **BLOCKS), torch.randn(2, 3, 224, 224)),
    "resnet": lambda: (from_config("resnet", **STAGES), torch.randn(8, 3, 128, 128)),
    "convnext": lambda: (
        from_config("convnext", num_stages=2, hidden_sizes=[48, 96], depths=[1, 2]),
        torch.randn(4, 3, 128, 128),
    ),
}


def step(module: nn.Module, run: Any, x: torch.Tensor, trains: bool) -> Callable[[], torch.Tensor]:
    def call() -> torch.Tensor:
        with torch.set_grad_enabled(trains):
            found = run(x)
        output = found if isinstance(found, torch.Tensor) else found[0]
        if trains:
            module.zero_grad()
            output.square().mean().backward()
        return output.detach()

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--modes", default="inference,training")
    parser.add_argument("--freezing", action="store_true")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.5)
    options, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    torch._inductor.config.freezing = options.freezing
    for name in options.names:
        for mode in options.modes.split(","):
            torch.compiler.reset()
            torch.manual_seed(0)
            (module, x), trains = WORKLOADS[name](), mode == "training"
            ours = torch.compile(module, backend="secant", options={"freezing": options.freezing})
            calls = [step(module, run, x, trains) for run in (module.train(trains), torch.compile(module), ours)]
            wanted, _, found = (call() for call in calls)
            if not trains:  # in training, dropout differs
                torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)
            if not options.prepare:
                rounds = [[median_seconds(call, options.seconds) for call in calls] for _ in range(2)]
                eager, default, secant = (1000 * min(times) for times in zip(*rounds))
                ratios.append(default / secant)
                print(f"{name:9} {mode:10} eager {eager:7.2f}  default {default:7.2f}  secant {secant:7.2f} ms", end="")
                print(f"  {ratios[-1]:.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios) if ratios else math.nan:.2f}x")


if __name__ == "__main__":
    main()
