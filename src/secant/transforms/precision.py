"""The `precision` argument of jit and load: mixed precision, in which float32 matmuls take bfloat16 operands."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from secant.core.tracing import this_thread
from secant.ops._support.arguments import as_choice

PRECISIONS = ("float32", "bfloat16")


def checked_precision(precision: str | None, owner: str) -> str | None:
    return None if precision is None else as_choice(precision, f"{owner}: precision", PRECISIONS)


@contextmanager
def at_precision(precision: str | None) -> Iterator[None]:
    """For the trace in progress. None leaves it as it is."""
    staging = this_thread.staging
    if precision is None or staging is None:
        yield
        return
    before, staging.rounds_matmuls = staging.rounds_matmuls, precision == "bfloat16"
    try:
        yield
    finally:
        staging.rounds_matmuls = before


class AtPrecision:
    """A function that is traced at a precision."""

    def __init__(self, function: Callable[..., Any], precision: str | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._precision = function, precision

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        with at_precision(self._precision):
            return self._function(*positional, **keywords)
