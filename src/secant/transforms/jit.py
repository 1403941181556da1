"""jit: trace a function, compile it, and keep the program for calls that it is right for."""

import functools
import inspect
import os
import threading
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.base.caching import Cache
from secant.base.sizes import Shape, Size, hints
from secant.base.trees import flatten, map_leaves
from secant.core.tracing import running, this_thread
from secant.interpreters.reverse import Tape
from secant.ops.conversion import value_of
from secant.tensor import Tensor, wrap
from secant.transforms.arguments import positions, require_function
from secant.transforms.recording import Arguments, FreeSizes, NumbersWanted, Recording, Static, record

KEPT_RECORDINGS = 32  # for each kind of arguments
KEPT_STALE = 2  # a Module may come back to an earlier mode, but these may also hold on to its old weights


class _Family:
    """The recordings for one kind of arguments, which differ in the sizes that they take."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.recordings: deque[Recording] = deque(maxlen=KEPT_RECORDINGS)
        self.matches: Cache[list[Any]] = Cache(256)  # shapes -> [recording, its free sizes]
        self.locks: dict[int, Any] = {}  # by process, since a fork may copy one that is held
        self._first = shapes
        self._varied: set[tuple[int, int]] = set()

    def free_sizes(self, shapes: Sequence[Shape]) -> FreeSizes:
        """A size is free once it has been seen to vary. Those that began equal are guessed to stay so."""
        pairs = [((i, axis), first) for i, shape in enumerate(self._first) for axis, first in enumerate(shape)]
        self._varied.update((i, axis) for (i, axis), first in pairs if shapes[i][axis] != first)
        firsts = list(dict.fromkeys(first for place, first in pairs if place in self._varied))
        return [
            [f"n{firsts.index(first)}" if (i, axis) in self._varied else None for axis, first in enumerate(shape)]
            for i, shape in enumerate(self._first)
        ]


def _as_tensor(x: Tensor | np.ndarray) -> Tensor:
    return wrap(value_of(x, "jit: an array"))


def _holds_tangents(tree: Any) -> bool:
    """Whether a user's derivative rule is calling. Its ops on tangents must be told apart from its others."""
    return any(isinstance(x, Tensor) and isinstance(x._value.interpreter, Tape) for x in flatten(tree)[0])


class Jitted:
    """A function that runs as a compiled program. `trace_count` says how often its Python has been traced.

    `free_sizes` names sizes that are free from the first call on. It is given the shapes of the tensors and numbers
    among the arguments, one for each place where one stands.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static: Sequence[int | str] = (),
        free_sizes: Callable[[Sequence[Shape]], FreeSizes] | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static, self._free_sizes = function, frozenset(static), free_sizes
        self._families: Cache[_Family] = Cache(64)
        self._guarded: frozenset[int] = frozenset()  # the leaves among the arguments that decide a shape in a model
        self.trace_count = 0

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        if self._static:
            count = len(positional)
            positional = tuple(Static(x) if {i, i - count} & self._static else x for i, x in enumerate(positional))
            keywords = {name: Static(x) if name in self._static else x for name, x in keywords.items()}
        if this_thread.staging is not None or (running and _holds_tangents((positional, keywords))):
            return self._inlined(positional, keywords)
        while True:
            arguments = Arguments((positional, keywords), guarded=self._guarded)
            try:
                recording, sizes = self._recording_for(arguments)
                if shared := recording.shared_with(arguments):
                    arguments = Arguments((positional, keywords), by_identity=shared, guarded=self._guarded)
                    recording, sizes = self._recording_for(arguments)
            except NumbersWanted as wanted:
                self._guarded |= {place for place, slot in enumerate(arguments.slots) if slot == wanted.number}
            else:
                return recording.replay(arguments, sizes)

    def _inlined(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """The enclosing trace takes the ops. Arguments still become tensors, and results are still new ones."""

        def inner(x: Any) -> Any:
            return x.content if isinstance(x, Static) else _as_tensor(x) if isinstance(x, np.ndarray) else x

        positional, keywords = map_leaves(inner, (positional, keywords))
        result = self._function(*positional, **keywords)
        return map_leaves(lambda x: _as_tensor(x) if isinstance(x, Tensor | np.ndarray) else x, result)

    def _recording_for(self, arguments: Arguments) -> tuple[Recording, tuple[Size, ...]]:
        family = self._families.get(arguments.kind, lambda: _Family(arguments.shapes))
        match = family.matches.get(arguments.shapes, list)
        if not match or not match[0][0].is_current():
            # Not the lock of all compilation, since the user's Python may wait for a thread that needs that.
            with family.locks.setdefault(os.getpid(), threading.RLock()):
                match[:] = [self._find(family, arguments)]
        return match[0]

    def _find(self, family: _Family, arguments: Arguments) -> tuple[Recording, tuple[Size, ...]]:
        for recording in family.recordings:
            if recording.is_current() and (sizes := recording.sizes_for(arguments.shapes)) is not None:
                return recording, sizes
        for stale in [recording for recording in family.recordings if not recording.is_current()][KEPT_STALE:]:
            family.recordings.remove(stale)
        free = self._free(family, arguments)
        recording = record(
            lambda call: self._function(*call[0], **call[1]), arguments, free, may_guard=self._free_sizes is None
        )
        self.trace_count += 1
        family.recordings.appendleft(recording)
        return recording, hints(recording.graph.scope.free_sizes)

    def _free(self, family: _Family, arguments: Arguments) -> FreeSizes:
        varied = family.free_sizes(arguments.shapes)
        if self._free_sizes is None:
            return varied
        numbers = [slot for slot in arguments.slots if isinstance(slot, int)]
        named = dict(zip(numbers, self._free_sizes([arguments.shapes[number] for number in numbers])))
        return [[name or other for name, other in zip(named[i], names)] for i, names in enumerate(varied)]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        module = inspect.getmodule(self._function)
        name = getattr(self._function, "__qualname__", "")
        is_global = getattr(module, name, None) is self  # as after @sc.jit, where the plain function has lost its name
        return name if is_global else (Jitted, (self._function, tuple(self._static), self._free_sizes))


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
) -> Any:
    """`fun` as one compiled program, with its ops fused.

    Tensors, arrays and numbers are inputs, so new values compile nothing, and a size that has been seen to vary
    becomes free. Bools, strings, Modules and static arguments select a program. Tensors from outside are read afresh
    on every call, and writes to them take effect.

    >>> f = sc.jit(lambda x, scale: sc.sqrt(x) * scale)
    >>> f(sc.asarray([4.0, 9.0]), 10)
    Tensor([20., 30.], dtype=float32)
    """
    if fun is None:
        return functools.partial(jit, static_argnums=static_argnums, static_argnames=static_argnames)
    require_function("jit", fun=fun)
    static: list[Any] = [] if static_argnums is None else [*positions(static_argnums, "jit: static_argnums")]
    static += [static_argnames] if isinstance(static_argnames, str) else static_argnames or ()
    if static:  # an argument is static whether it is passed by position or by name
        parameters = inspect.signature(fun).parameters.values()
        pairs = [(i, p.name) for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
        static += [way for pair in pairs if set(pair) & set(static) for way in pair]
    return Jitted(fun, static)
