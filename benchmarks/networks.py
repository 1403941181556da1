"""The networks that race on a GPU, with random weights. The same code serves secant and PyTorch.

A network is a function of a library's functional layers, its weights by name, and an input.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Shapes = dict[str, tuple[int, ...]]


def random_weights(shapes: Shapes, dtype: Any = np.float32) -> dict[str, np.ndarray]:
    """Each layer keeps the size of its input. A norm's weights are near 1."""
    generator, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        spread = math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        numbers = (generator.random(shape, np.float32) - 0.5) * (2 * spread)
        weights[name] = (numbers + 1 if name.endswith("norm.weight") else numbers).astype(dtype, copy=False)
    return weights


def _with_biases(shapes: Shapes) -> Shapes:
    return {
        f"{name}.{part}": shape[:rank] for name, shape in shapes.items() for part, rank in (("weight", 4), ("bias", 1))
    }


def _layer(function: Callable[..., Any], weights: Mapping[str, Any], name: str, x: Any, **options: Any) -> Any:
    return function(x, weight=weights[f"{name}.weight"], bias=weights[f"{name}.bias"], **options)


class Bert(NamedTuple):
    layers: int
    width: int
    heads: int
    words: int = 30522

    def shapes(self) -> Shapes:
        width = self.width
        layer = dict.fromkeys(("query", "key", "value", "out"), (width, width))
        layer |= {"norm": (width,), "up": (4 * width, width), "down": (width, 4 * width), "last_norm": (width,)}
        layers = {f"{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()}
        return {"words": (self.words, width), "places": (512, width)} | _with_biases({"norm": (width,)} | layers)

    def __call__(self, nn: Any, weights: Mapping[str, Any], ids: Any) -> Any:
        def linear(name: str, x: Any) -> Any:
            return _layer(nn.linear, weights, name, x)

        def norm(name: str, x: Any) -> Any:
            return nn.layer_norm(x, (self.width,), weights[f"{name}.weight"], weights[f"{name}.bias"])

        x = norm("norm", nn.embedding(ids, weights["words"]) + weights["places"][: ids.shape[1]])
        for i in range(self.layers):
            heads = (
                linear(f"{i}.{name}", x).reshape((*ids.shape, self.heads, -1)) for name in ("query", "key", "value")
            )
            attended = nn.scaled_dot_product_attention(*(own.swapaxes(1, 2) for own in heads))
            x = norm(f"{i}.norm", x + linear(f"{i}.out", attended.swapaxes(1, 2).reshape(x.shape)))
            x = norm(f"{i}.last_norm", x + linear(f"{i}.down", nn.gelu(linear(f"{i}.up", x))))
        return x


class ResNet(NamedTuple):
    """Of bottleneck blocks, with its batch norms folded into the convolutions."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    width: int = 64

    def shapes(self) -> Shapes:
        shapes, channels = {"stem": (self.width, 3, 7, 7)}, self.width
        for stage, depth in enumerate(self.depths):
            inner = self.width << stage
            shapes[f"{stage}.shortcut"] = (4 * inner, channels, 1, 1)
            for block in range(depth):
                own = {"a": (inner, channels, 1, 1), "b": (inner, inner, 3, 3), "c": (4 * inner, inner, 1, 1)}
                shapes |= {f"{stage}.{block}.{name}": shape for name, shape in own.items()}
                channels = 4 * inner
        return _with_biases(shapes | {"head": (1000, channels)})

    def __call__(self, nn: Any, weights: Mapping[str, Any], x: Any) -> Any:
        def conv(name: str, x: Any, stride: int = 1) -> Any:
            return _layer(nn.conv2d, weights, name, x, stride=stride, padding=weights[f"{name}.weight"].shape[-1] // 2)

        x = nn.max_pool2d(nn.relu(conv("stem", x, 2)), 3, 2, 1)
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                name, stride = f"{stage}.{block}", 2 if stage and not block else 1
                y = conv(f"{name}.c", nn.relu(conv(f"{name}.b", nn.relu(conv(f"{name}.a", x)), stride)))
                x = nn.relu(y + (x if block else conv(f"{stage}.shortcut", x, stride)))
        return _layer(nn.linear, weights, "head", x.mean((2, 3)))


class Matmul(NamedTuple):
    side: int

    def shapes(self) -> Shapes:
        return {"matrix": (self.side, self.side)}

    def __call__(self, _: Any, weights: Mapping[str, Any], x: Any) -> Any:
        return x @ weights["matrix"]


class Llama(NamedTuple):
    """Only its sizes, since secant has the layers. The defaults are those of Llama 3.2 1B."""

    num_hidden_layers: int = 16
    hidden_size: int = 2048
    intermediate_size: int = 8192
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    vocab_size: int = 128256

    def shapes(self) -> Shapes:
        width, inner, table = self.hidden_size, self.intermediate_size, (self.vocab_size, self.hidden_size)
        keys = width // self.num_attention_heads * self.num_key_value_heads
        layer = {f"self_attn.{name}_proj": (keys if name in "kv" else width, width) for name in "qkvo"}
        layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
        layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        shapes = {f"model.layers.{i}.{name}": x for i in range(self.num_hidden_layers) for name, x in layer.items()}
        shapes |= {"model.embed_tokens": table, "model.norm": (width,), "lm_head": table}
        return {f"{name}.weight": shape for name, shape in shapes.items()}
