"""LoRA (Hu et al., 2021): train a low-rank update of some weights instead of the weights."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import TypeVar

from secant.base.dtypes import FLOATS, float32, float64
from secant.base.errors import ArgumentError, DTypeError, some
from secant.nn.adapter import Adapter, Layout, Site
from secant.nn.building import Weights
from secant.nn.module import Module, is_match, joined
from secant.ops._support.arguments import as_int
from secant.tensor import Parameter

AnyModule = TypeVar("AnyModule", bound=Module)

__all__ = ["lora"]


def lora(model: AnyModule, *patterns: str, rank: int = 8, alpha: float = 16) -> AnyModule:
    """Give an adapter to each matrix or filter that a glob matches, or to all, and freeze the rest of the model.

    The weight W then acts as `W + alpha / rank * B @ A`. B starts at zero, so the model starts as it was. A and B are
    the parameters `NAME.lora_A` and `NAME.lora_B`. The model is changed in place, and a weight that has an adapter
    keeps it. Without a glob, a language model gets adapters in attention and its MLPs, and none on its embeddings.

    >>> model = sc.nn.lora(sc.nn.Sequential(sc.nn.Linear(64, 32)), "0.weight", rank=2)
    >>> {name: weight.shape for name, weight in model.parameters().items()}
    {'0.weight.lora_A': (2, 64), '0.weight.lora_B': (32, 2)}
    """
    if not isinstance(model, Module):
        raise DTypeError(f"lora: model must be an nn.Module, not {type(model).__name__}.")
    rank = as_int(rank, "lora: rank", 1)
    if not isinstance(alpha, Real) or not 0 < float(alpha) < math.inf:
        raise ArgumentError(f"lora: alpha must be a positive number, not {alpha!r}.")
    sites = [site for site in _sites(model) if patterns or site.is_default]
    chosen, scale = _chosen(sites, patterns or ("*",)), float(alpha) / rank
    for site in chosen:
        if (held := site.weight.adapter) and (held.lora_A.shape[0], held.scale) != (rank, scale):
            raise ArgumentError(
                f"lora: {site.names[0]!r} already has an adapter, with rank={held.lora_A.shape[0]} and "
                f"alpha={held.scale * held.lora_A.shape[0]:g}. Pass those, or a pattern that leaves it out."
            )
    for site in chosen:
        site.weight.adapter = site.weight.adapter or _new_adapter(site, rank, scale)
        site.weight.adapter.readers |= {site.reader}
        site.holder._version += 1
    weights = model.named_weights().values()
    factors = {id(factor) for weight in weights if weight.adapter for factor in weight.adapter.factors().values()}
    for weight in weights:
        if isinstance(weight, Parameter) and id(weight) not in factors:
            weight.frozen = True
    for factor in (factor for site in chosen for factor in site.weight.adapter.factors().values()):
        factor.frozen = False
    return model


def _sites(model: Module) -> Iterator[Site]:
    """A Module whose weights are not its attributes, such as a loaded model, lists its own."""
    for prefix, module in model.named_modules().items():
        for site in module.adapter_sites() if hasattr(module, "adapter_sites") else _attribute_sites(module):
            yield site._replace(names=tuple(joined(prefix, name.removeprefix("/")) for name in site.names))


def _attribute_sites(module: Module) -> Iterator[Site]:
    """A layer's matrices and filters, whose first axis is their outputs. The layer's own name finds them too."""
    for name, weight in vars(module).items():
        if isinstance(weight, Parameter) and weight.ndim > 1 and weight.dtype in FLOATS:
            layout = Layout(tuple(map(int, weight.shape)), split=1, rows_are_outputs=True)
            yield Site(weight, layout, (name, ""), module)


def _chosen(sites: list[Site], patterns: tuple[str, ...]) -> list[Site]:
    chosen: dict[int, Site] = {}
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise DTypeError(
                f"lora: a pattern must be a string, not {pattern!r}. Write lora(model, 'a.*', 'b.*', rank=8)."
            )
        found = {n: site for n, site in enumerate(sites) if any(is_match(x, pattern) for x in site.names)}
        if not found:
            names = list(dict.fromkeys(site.reader or site.names[0] for site in sites))
            raise ArgumentError(f"lora: the pattern {pattern!r} matches no matrix or filter. There are {some(names)}.")
        chosen |= found
    return list(chosen.values())


def _new_adapter(site: Site, rank: int, scale: float) -> Adapter:
    make = Weights(site.weight.device, float64 if site.weight.dtype == float64 else float32)
    inputs, outputs = site.layout.features
    return Adapter(make.uniform((rank, inputs), inputs), make.full((outputs, rank), 0), scale, site.layout)
