"""Ops that other formats have a name for, such as layer_norm.

A landmark is made of primitives like any other op, so the compiler fuses it with its neighbours. Only a trace that is
going to be written to a file asks to see it whole, by setting `keeper`.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# keeper(function, arguments, keywords) is called in place of each landmark.
keeper: ContextVar[Callable[..., Any] | None] = ContextVar("keeper", default=None)


def landmark(function: Function) -> Function:
    """Mark a function that gives one tensor, and reads no tensor but its arguments."""

    @functools.wraps(function)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        keep = keeper.get()
        return function(*arguments, **keywords) if keep is None else keep(function, arguments, keywords)

    return cast(Function, marked)
