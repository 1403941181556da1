"""Training steps of small networks, each written once for secant and PyTorch.

A network takes `nn` and the namespace of its functions, and gives a Module whose `forward(x, y)` is the loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import engines
import numpy as np


class Training(NamedTuple):
    network: Callable[[Any, Any], Any]
    batches: Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]  # several, along the first axis


def classifier(nn: Any, functional: Any, layers: Any, logits: Callable[[Any, Any], Any]) -> Any:
    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = layers

        def forward(self, x: Any, labels: Any) -> Any:
            found = logits(self.layers, x)
            return functional.cross_entropy(found.reshape((-1, found.shape[-1])), labels.reshape((-1,)))

    return Classifier()


def cnn(nn: Any, functional: Any) -> Any:
    def block(before: int, after: int) -> list[Any]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    layers = nn.Sequential(*block(3, 32), *block(32, 64), *block(64, 128), nn.Flatten(), nn.Linear(2048, 10))
    return classifier(nn, functional, layers, lambda layers, x: layers(x))


def lenet(nn: Any, functional: Any) -> Any:
    first, second = ([nn.Conv2d(*channels, 5), nn.ReLU(), nn.MaxPool2d(2)] for channels in ((1, 16), (16, 32)))
    layers = nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10))
    return classifier(nn, functional, layers, lambda layers, x: layers(x))


def lstm(nn: Any, functional: Any) -> Any:
    layers = nn.ModuleList([nn.Embedding(100, 128), nn.LSTM(128, 256, 2, batch_first=True), nn.Linear(256, 100)])
    return classifier(nn, functional, layers, lambda layers, x: layers[2](layers[1](layers[0](x))[0]))


def bag_of_words(nn: Any, functional: Any) -> Any:
    layers = nn.ModuleList([nn.Embedding(50000, 128), nn.Linear(128, 4)])
    return classifier(nn, functional, layers, lambda layers, x: layers[1](layers[0](x).mean(1)))


def images(*shape: int) -> Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]:
    return lambda random: (random.standard_normal((8, *shape), np.float32), random.integers(0, 10, (8, shape[0])))


def text(words: int, batch: int, tokens: int) -> Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]:
    return lambda random: tuple(random.integers(0, words, (2, 8, batch, tokens)))


TRAININGS = {
    "cnn": Training(cnn, images(32, 3, 32, 32)),
    "lenet": Training(lenet, images(64, 1, 28, 28)),
    "lstm": Training(lstm, text(100, 32, 64)),
    "gpt": Training(engines.small_gpt, text(engines.GPT_WORDS, 1, engines.GPT_TOKENS)),
    "bag-of-words": Training(
        bag_of_words, lambda random: (random.integers(0, 50000, (8, 64, 40)), random.integers(0, 4, (8, 64)))
    ),
}
