"""State. A Cell holds one Value at a time, and a transform sees and redirects every read and write of one.

A Frame is one transform's private view of the cells that were made outside it. It lives on its thread, so nothing
that other threads can see is patched.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from secant.base.errors import TraceError
from secant.core.backend import deferred, to_host
from secant.core.tracing import running, this_thread
from secant.core.value import Concrete, Value, from_host


class Cell:
    _value: Value  # its shape, dtype and device never change
    _made_in: frozenset[int] = frozenset()  # the frames that were open when it was made
    is_host_state = False  # it belongs to no device, wherever its values are computed
    pin: Callable[[], Value] | None = None  # gives a trace the concrete value, and guards the program on it

    @property
    def value(self) -> Value:
        return _read(self, _open.frame) if running else self._value

    @value.setter
    def value(self, new: Value) -> None:
        frame = _open.frame
        if this_thread.staging is not None and new.interpreter is None:
            new = this_thread.staging.lift(new)
        if frame is not None and frame.is_outside(self):
            frame.values[id(self)] = frame.written[id(self)] = (self, _as_kept_by(self, new))
        else:
            if deferred.settle:
                deferred.settle()
            self._value = _as_kept_by(self, new)


def _as_kept_by(cell: Cell, value: Value) -> Value:
    return from_host(to_host(value)) if cell.is_host_state and isinstance(value, Concrete) else value


def holding(value: Value) -> Cell:
    cell = Cell()
    cell._value, cell._made_in = value, open_frames()
    return cell


def open_frames() -> frozenset[int]:
    return _open.frame.lineage if _open.frame else frozenset()


def is_transforming() -> bool:
    """Whether this thread is inside a transform, whatever other threads do."""
    return _open.frame is not None or this_thread.staging is not None


class Watched:
    """An object whose attributes a trace may bake in. The trace holds only while they are as it saw them."""

    _version: Any = 0  # set on a change that rebinds no attribute. For a Cell, nothing else is watched

    def watch(self) -> None:
        frame = _open.frame if running else None
        while frame is not None:
            if id(self) not in frame.watched:
                frame.watched[id(self)] = Snapshot(self)
            frame = frame.outer


class Snapshot:
    """An object as a trace first saw it: its attributes, and what is in the lists and dicts among them."""

    def __init__(self, subject: Any) -> None:
        self.subject, self.attributes = subject, object.__getattribute__(subject, "__dict__")
        self.version = self.attributes.get("_version", 0)
        self.containers: dict[int, tuple[Any, list[Any]]] = {}  # by id, with their contents
        pending = [] if issubclass(type(subject), Cell) else [self.attributes]
        while pending:
            item = pending.pop()
            if issubclass(type(item), tuple):
                pending += item
            elif issubclass(type(item), list | set | dict) and id(item) not in self.containers:
                self.containers[id(item)] = item, contents_of(item)
                pending += self.containers[id(item)][1]


def contents_of(container: Any) -> list[Any]:
    """Its items. Those of a dict are its keys, and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Trainable(Watched):
    """What `grad` needs of a Module."""

    def parameters(self) -> dict[str, Any]:
        raise NotImplementedError

    def members(self) -> Iterable[tuple[str, Any]]:
        raise NotImplementedError


class Frame:
    """`on_first_read` turns an outside cell's value into one of this transform's. `jit` makes it an input."""

    def __init__(self, on_first_read: Callable[[Cell, Value], Value] | None = None) -> None:
        self.number, self.on_first_read = next(_frame_numbers), on_first_read
        self.lineage = open_frames() | {self.number}
        self.values: dict[int, tuple[Any, Value]] = {}  # by the cell's id, since `==` on tensors is elementwise
        self.written: dict[int, tuple[Any, Value]] = {}
        self.watched: dict[int, Snapshot] = {}
        self.outer: Frame | None = None

    def is_outside(self, cell: Cell) -> bool:
        return self.number not in cell._made_in

    def __enter__(self) -> Self:
        self.outer, _open.frame = _open.frame, self
        return self

    def __exit__(self, *error: object) -> None:
        _open.frame = self.outer


class _OpenFrames(threading.local):
    frame: Frame | None = None


_open = _OpenFrames()
_frame_numbers = itertools.count()


def _read(cell: Cell, frame: Frame | None) -> Value:
    if frame is None or not frame.is_outside(cell):
        return cell._value
    if id(cell) not in frame.values:
        outer = _read(cell, frame.outer)
        if frame.on_first_read is None:
            return outer
        frame.values[id(cell)] = (cell, frame.on_first_read(cell, outer))
    return frame.values[id(cell)][1]


def assign_all(cells: list[Any], values: list[Value]) -> None:
    """Write many cells. Outside a transform this is one step of the interpreter, so Ctrl-C cannot split it."""
    if len(set(map(id, cells))) < len(cells):
        raise TraceError(
            "the function writes to one tensor under two names, such as an argument and a variable from outside, so "
            "one write would be lost. Use one name, or pass a copy."
        )
    if deferred.settle:
        deferred.settle()
    if _open.frame is not None:
        for cell, value in zip(cells, values):
            cell.value = value
        return
    list(itertools.starmap(setattr, [(cell, "_value", _as_kept_by(cell, x)) for cell, x in zip(cells, values)]))
