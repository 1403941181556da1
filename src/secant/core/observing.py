"""Hooks for the tools of sc.debug. While no tool is on, an eager call never meets them."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from secant.base.errors import current_place

if TYPE_CHECKING:
    from secant.core.backend import Executable
    from secant.core.graph import Graph, Node
    from secant.core.primitive import Primitive
    from secant.core.value import ArrayType


class Observer:
    """A tool that stands between a call and what a back end made for it."""

    def around_op(self, run: Callable[..., Any], primitive: Primitive) -> Callable[..., Any]:
        return run

    def around_program(self, program: Executable, graph: Graph) -> Executable:
        return program


observers: list[Observer] = []
origins_wanted: list[Observer] = []  # while this is not empty, each new Node records its Origin


def observed(program: Executable, graph: Graph) -> Executable:
    for observer in observers:
        program = observer.around_program(program, graph)
    return program


# A back end that queues its work times it itself, and says so with `reports_its_work` on what it has made.
# Each timer is given (name, operands' types, results' types, where it ran, start, end).
timers: list[Callable[..., None]] = []
is_timed = ContextVar("is_timed", default=True)  # not while a back end checks its own kernels
gpu_counts: Counter[str] = Counter()  # of dispatches, submits and transfers, since the process began


def now() -> int:
    return time.perf_counter_ns()  # the clock that native code reads too


@contextmanager
def timed(name: str, operands: Sequence[ArrayType], results: Sequence[ArrayType], where: str) -> Iterator[None]:
    start = now()
    yield
    end = now()
    for timer in timers if is_timed.get() else ():
        timer(name, tuple(operands), tuple(results), where, start, end)


class Origin(NamedTuple):
    """Where an op was asked for. The nodes that transforms derive from a node inherit its origin."""

    file: str
    line: int
    function: str
    op: str  # the public one, if there was one
    place: str  # in a model
    is_backward: bool = False


class _Visit(threading.local):
    origin: Origin | None = None


_visit = _Visit()


def current_origin() -> Origin | None:
    return (_visit.origin or _from_stack()) if origins_wanted else None


def _from_stack() -> Origin:
    frame: FrameType = sys._getframe()
    op = function = ""
    while frame.f_back and _is_own(frame):
        if (module := frame.f_globals.get("__name__")) == "secant.ops._support.dispatch_cache":
            op = function
        elif frame.f_code.co_name != "public" and module != "secant.ops._support.synonyms":  # the op's wrappers
            function = frame.f_code.co_name
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, op, current_place.get())


def _is_own(frame: FrameType) -> bool:
    """By its module, since the methods that dataclasses generate have no file."""
    return frame.f_globals.get("__name__", "").startswith("secant.")


def visiting(nodes: Iterable[Node], backward: bool = False) -> Iterable[Node]:
    """Iterate over the nodes. A node that is created while one is being visited inherits that one's origin."""
    return _each_as_origin(nodes, backward) if origins_wanted else nodes


def _each_as_origin(nodes: Iterable[Node], backward: bool) -> Iterator[Node]:
    outer = _visit.origin
    try:
        for node in nodes:
            origin = node.origin or outer
            _visit.origin = origin._replace(is_backward=True) if origin and backward else origin
            yield node
    finally:
        _visit.origin = outer
