"""Deferring Ctrl-C for a moment, where it would be lost or leave work half done."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that take ten times as long
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def uninterrupted(function: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C is handled when the function has returned, and its locals have been finalized. It must not wait long."""

    @functools.wraps(function)
    def holding_back(*arguments: P.args, **keywords: P.kwargs) -> R:
        handler = _signal.getsignal(_signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return function(*arguments, **keywords)
        arrived: dict[int, Any] = {}
        try:
            _signal.signal(_signal.SIGINT, arrived.__setitem__)
            return function(*arguments, **keywords)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if arrived:
                handler(*arrived.popitem())

    return holding_back
