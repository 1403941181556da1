"""Interpreters, which give primitives another meaning, and the record of which are at work on this thread."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from secant.base.errors import TraceError

if TYPE_CHECKING:
    from secant.core.primitive import Primitive
    from secant.core.value import Value

_levels = itertools.count(1)


class _ThisThread(threading.local):
    staging: Any = None  # the interpreter that records every op, even one with no traced operand


this_thread = _ThisThread()
running: set[Interpreter] = set()  # on any thread. While it is empty, eager calls skip the thread-local state


class Interpreter:
    """Handles the ops on its own values. Of several, the newest (the highest level) goes first."""

    def __init__(self) -> None:
        self.level = next(_levels)

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        raise NotImplementedError

    def require_running(self) -> None:
        if self not in running:
            raise TraceError(
                "a traced value was used after its transform (jit, grad, jvp…) had returned. "
                "Return it from the function, or assign it to a tensor made outside with `t[...] = value`."
            )

    def __enter__(self) -> Self:
        running.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        running.discard(self)
