"""The state of the generators that training draws from, as JSON.

They are secant's default one, those that a model holds, and the global ones of NumPy and Python, which augmentation
tends to use.
"""

import random
from typing import Any

import numpy as np

from secant.core.rng_counter import word
from secant.nn.module import Module
from secant.random import Generator, default_generator


def _generators(model: Module) -> dict[str, Generator]:
    held = {name: member for name, member in model._walk() if isinstance(member, Generator)}
    return {"": default_generator, **held}


def random_state(model: Module) -> dict[str, Any]:
    algorithm, words, *rest = np.random.get_state()
    return {
        "secant": {name: int(generator._state) for name, generator in _generators(model).items()},
        "numpy": [algorithm, np.asarray(words).tolist(), *rest],
        "python": random.getstate(),
    }


def set_random_state(model: Module, state: dict[str, Any]) -> None:
    for name, generator in _generators(model).items():
        if name in state["secant"]:
            generator._state.set(word(state["secant"][name]))
    np.random.set_state(tuple(state["numpy"]))
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
