"""Refusing a trace that draws from `random` or `numpy.random`, whose numbers the program would repeat forever."""

import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from secant.base.errors import TraceError


@contextmanager
def refusing_draws(transform: str, generators: Iterable[Any]) -> Iterator[None]:
    """Watches the generators that the function names. The global ones, from which a library may draw unnamed, are
    watched too unless another thread could be the one that draws."""
    watched = list(generators)
    if threading.active_count() == 1:
        watched += [sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules]
    before = list(map(_state, watched))
    yield
    for generator, state in zip(watched, before):
        if _state(generator) != state:
            source = getattr(generator, "__name__", None) or f"a {type(generator).__name__}"
            raise TraceError(
                f"{transform}: the function draws from {source}, but it is traced only once, so the same numbers would "
                "come every time. Draw with sc.random, or draw outside the function and pass the numbers in."
            )


def _state(generator: Any) -> bytes:
    get_state = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    try:
        return pickle.dumps(get_state() if get_state else generator)
    except NotImplementedError:  # SystemRandom has no state
        return b""
