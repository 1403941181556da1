"""Switching a tool on and off."""

from collections.abc import Iterator
from contextlib import contextmanager

from secant.base.caching import compiling
from secant.core.observing import Observer, observers
from secant.core.primitive import forget_eager_ops


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Eager ops are prepared afresh at both ends, since the cached function of each includes the observer."""
    with compiling:
        observers.append(observer)
        forget_eager_ops()
    try:
        yield
    finally:
        with compiling:
            observers.remove(observer)
            forget_eager_ops()
