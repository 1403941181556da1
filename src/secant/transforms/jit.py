"""jit: trace a function, compile it, and keep the program for calls that it is right for."""

import functools
import inspect
import os
import threading
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from secant.base.caching import Cache
from secant.base.errors import ArgumentError, DTypeError, TraceError
from secant.base.sizes import Shape, Size, Symbolic
from secant.base.trees import flatten, map_leaves, unflatten
from secant.core.backend import DEFAULT_DEVICE
from secant.core.tracing import running, this_thread
from secant.interpreters.reverse import Tape
from secant.ops._support.conversion import value_of
from secant.tensor import Tensor, lost_array_write, new_tensor, wrap
from secant.transforms import recompile_reasons
from secant.transforms.arguments import positions, require_function, with_tensors
from secant.transforms.call_arguments import Arguments, Kind, Static
from secant.transforms.jit_fast_path import MISSED, DirectCalls
from secant.transforms.outside_state import OutsideState
from secant.transforms.precision import AtPrecision, checked_precision
from secant.transforms.precompiling import Sizes, for_each_combination, shape_at
from secant.transforms.recording import DynamicDims, NumbersWanted, Recording, called_with_copies, record
from secant.transforms.slots import Slot
from secant.transforms.spec import Spec

KEPT_RECORDINGS = 32  # for each kind of arguments
KEPT_REASONS = 100
KEPT_STALE = 2  # a Module may come back to an earlier mode, but these may also hold on to its old weights

_AHEAD = "precompiled"  # in the key of a family of such recordings

_Match: TypeAlias = tuple[Recording, tuple[Size, ...]]  # and the values of its dynamic dimensions


class _Family:
    """The recordings for one kind of arguments, which differ in the sizes that they take."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.recordings: tuple[Recording, ...] = ()  # the oldest, and so the most specialized, first
        self._locks: dict[int, Any] = {}  # by process, since a fork may copy one that is held
        self._first = shapes
        self._varied: set[tuple[int, int]] = set()

    def match(self, shapes: Sequence[Shape], is_wanted: Callable[[Recording], bool] = bool) -> _Match | None:
        for recording in self.recordings:
            sizes = recording.sizes_for(shapes)
            if type(sizes) is tuple and recording.is_current() and is_wanted(recording):
                return recording, sizes
        return None

    def tracing(self) -> Any:
        """Its own lock, not that of all compilation: the user's Python may wait for a thread that needs that."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def add(self, recording: Recording) -> None:
        stale = [other for other in self.recordings if not other.is_current()][:-KEPT_STALE]
        self.recordings = (*(other for other in self.recordings if other not in stale), recording)[-KEPT_RECORDINGS:]

    def dynamic_dims(self, shapes: Sequence[Shape]) -> DynamicDims:
        """A dimension is dynamic once it has been seen to vary. Those that began equal share a symbol, unless they are
        axes of one tensor: an image that was square is no sign that the next will be."""
        pairs = [((i, axis), first) for i, shape in enumerate(self._first) for axis, first in enumerate(shape)]
        self._varied.update((i, axis) for (i, axis), first in pairs if shapes[i][axis] != first)
        names: dict[tuple[Size, int], str] = {}

        def name(i: int, axis: int) -> str:
            first = self._first[i]
            earlier = sum(first[other] == first[axis] and (i, other) in self._varied for other in range(axis))
            return names.setdefault((first[axis], earlier), f"n{len(names)}")

        return [
            [name(i, axis) if (i, axis) in self._varied else None for axis in range(len(shape))]
            for i, shape in enumerate(self._first)
        ]


class Store(Protocol):
    """Where recordings outlast the process."""

    def recording(self, arguments: Arguments, dynamic: DynamicDims, record: Callable[[], Recording]) -> Recording:
        """A stored one that holds for these arguments, or else a new one from `record`."""


def _are_plain(positional: Sequence[Any], arguments: Arguments) -> bool:
    """Whether each argument is a tensor or an array, and an input of its own whose numbers select nothing."""
    return arguments.slots == [*range(len(positional))] and all(type(x) in (Tensor, np.ndarray) for x in positional)


def _result_types(recording: Recording) -> list[Any]:
    """The dtype of each tensor in the result, and the type of each other leaf."""
    outputs = iter(recording.graph.outputs)
    return [str(next(outputs).dtype) if leaf is Tensor else type(leaf) for leaf in recording.result_leaves]


def _writes_to_array(recording: Recording, arguments: Arguments) -> bool:
    """The recording may have been made for a tensor in that place."""
    return any(isinstance(x, int) and isinstance(arguments.sources[x], np.ndarray) for x in recording.written)


def _example(leaf: Any, dims: Mapping[str, int]) -> Any:
    """For a Spec or an array, a tensor of host data, which goes with any device. Untouched zeros take no memory."""
    if isinstance(leaf, Spec) and not leaf.is_tensor:
        raise DTypeError(f"precompile: a jitted function takes no tensor of strings, such as {leaf}.")
    if not isinstance(leaf, Spec | np.ndarray):
        return leaf
    array = np.zeros(shape_at(leaf, dims), leaf.dtype) if isinstance(leaf, Spec) else leaf
    tensor = new_tensor(Tensor)
    tensor._value = value_of(array, "precompile: an argument")
    return tensor


def _has_dynamic_dims(recording: Recording, dynamic: DynamicDims) -> bool:
    """Whether each name has a symbol of its own there, unless its size is 0 or 1."""
    names: dict[int, str] = {}
    for own, shape in zip(dynamic, recording.shapes):
        for name, size in zip(own, shape):
            if name and (names.setdefault(id(size), name) != name if isinstance(size, Symbolic) else size > 1):
                return False
    return True


def _holds_tangents(tree: Any) -> bool:
    """Whether a user's derivative rule is calling. Its ops on tangents must be told apart from its others."""
    return any(isinstance(x, Tensor) and isinstance(x._value.interpreter, Tape) for x in flatten(tree)[0])


class Jitted:
    """A function that runs as a compiled program.

    `trace_count` says how often its Python has been traced, and `trace_reasons` why, for the latest of those times.

    `dynamic_dims` names those that are dynamic from the first call. It is given the shapes of the tensors and numbers
    among the arguments, one for each place where one stands. With it, a small integer argument that decides a
    shape in a model selects a program only if `may_guard`. With `keeps_arrays` the caller goes on using the NumPy
    arrays that it passes, so an assignment to an element of one, which would be lost, is an error.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static: Sequence[int | str] = (),
        dynamic_dims: Callable[[Sequence[Shape]], DynamicDims] | None = None,
        store: Store | None = None,
        may_guard: bool = False,
        keeps_arrays: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static, self._dynamic_dims = function, frozenset(static), dynamic_dims
        self._families: Cache[_Family] = Cache(64)
        self._guarded: frozenset[int] = frozenset()  # the leaves among the arguments that decide a shape in a model
        self._store, self._may_guard = store, may_guard or dynamic_dims is None
        self._keeps_arrays = keeps_arrays
        self._last_kind: Kind | None = None  # that was traced
        self._direct = DirectCalls()
        self._varying: set[Slot] = set()  # outside variables and attributes that have changed between calls
        self._may_stand_in = True
        self.latest: Recording | None = None  # that a call has looked up
        self.trace_count = 0
        self.trace_reasons: list[str] = []

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        if not running and not keywords and (result := self._direct.run(positional)) is not MISSED:
            return result
        if self._static:
            positional, keywords = self._with_statics(positional, keywords)
        if this_thread.staging is not None or (running and _holds_tangents((positional, keywords))):
            return self._inlined(positional, keywords)
        arguments, recording, sizes = self._look_up((positional, keywords), self._recording_for)
        self.latest = recording
        if recording.written and self._keeps_arrays and _writes_to_array(recording, arguments):
            raise lost_array_write()
        if not keywords and not recording.has_effects and _are_plain(positional, arguments):
            arrays = [i for i, x in enumerate(positional) if type(x) is np.ndarray] if self._keeps_arrays else []
            self._direct.learn(recording, arrays)
        return recording.replay(arguments, sizes)

    def precompile(self, *positional: Any, sizes: Sizes | None = None, **keywords: Any) -> Self:
        """Compile now for arguments like these, so that no later call waits, not even for a batch of 1.

        A Spec stands for a NumPy array or a tensor on the CPU. Each of its dynamic dimensions is traced at a typical
        size and at 1, or at the `sizes` given for its name. Nothing is computed, and no tensor is written.

        >>> f = sc.jit(lambda x: x.sum(axis=1)).precompile(sc.Spec(("batch", 3)))
        >>> f(sc.ones((1, 3))), f(sc.ones((2, 3))), f.trace_count
        (Tensor([3.], dtype=float32), Tensor([3., 3.], dtype=float32), 2)
        """
        if running or this_thread.staging is not None:
            raise TraceError("precompile cannot be called inside jit, grad or another transform. Call it before them.")
        leaves, structure = flatten(self._with_statics(positional, keywords))
        specs, made = [leaf for leaf in leaves if isinstance(leaf, Spec)], set[Recording]()

        def prepare(dims: Mapping[str, int]) -> None:
            examples = [_example(leaf, dims) for leaf in leaves]
            shapes = {id(x): leaf.shape for x, leaf in zip(examples, leaves) if isinstance(leaf, Spec)}
            find = functools.partial(self._recording_ahead, shapes)
            arguments, recording, own_sizes = self._look_up(unflatten(structure, examples), find)
            if recording not in made:
                made.add(recording)
                recording.prepare(arguments, own_sizes)
            if len(made) > KEPT_RECORDINGS:
                raise ArgumentError(
                    f"precompile: these sizes need more than the {KEPT_RECORDINGS} programs that are kept. "
                    f"{self.trace_reasons[-1]}"
                )

        for_each_combination(specs, sizes, prepare)
        return self

    def _with_statics(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
        count, static = len(positional), self._static
        return (
            tuple(Static(x) if {i, i - count} & static else x for i, x in enumerate(positional)),
            {name: Static(x) if name in static else x for name, x in keywords.items()},
        )

    def _look_up(self, tree: Any, find: Callable[[Arguments], _Match]) -> tuple[Arguments, Recording, Any]:
        """A trace may show that the arguments must be taken apart otherwise, and `find` is then asked again."""
        while True:
            arguments = Arguments(tree, guarded=self._guarded)
            try:
                recording, sizes = find(arguments)
                if shared := recording.shared_with(arguments):
                    arguments = Arguments(tree, by_identity=shared, guarded=self._guarded)
                    recording, sizes = find(arguments)
                return arguments, recording, sizes
            except NumbersWanted as wanted:
                self._guarded |= {place for place, slot in enumerate(arguments.slots) if slot == wanted.number}

    def _call(self, arguments: tuple[Any, Any]) -> Any:
        return self._function(*arguments[0], **arguments[1])

    def _inlined(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """The enclosing trace takes the ops. Arguments still become tensors, and results are still new ones."""
        call = with_tensors((positional, keywords), "jit")
        result = called_with_copies(self._call, map_leaves(lambda x: x.content if isinstance(x, Static) else x, call))
        return map_leaves(
            lambda x: wrap(value_of(x, "jit: a result")) if isinstance(x, Tensor | np.ndarray) else x, result
        )

    def _recording_for(self, arguments: Arguments) -> _Match:
        family = self._families.get(arguments.kind, _Family, arguments.shapes)
        if match := family.match(arguments.shapes):
            return match
        with family.tracing():
            return (
                family.match(arguments.shapes)
                or self._adopt(family, arguments)
                or self._trace(family, arguments, self._dynamic(family, arguments))
            )

    def _adopt(self, family: _Family, arguments: Arguments) -> _Match | None:
        """What was precompiled serves arrays and tensors on the CPU alike. So does a trace for arrays, unless the
        function can tell them apart: `asarray` copies only an array."""
        kind = arguments.kind.on_host()

        def is_wanted(recording: Recording) -> bool:
            suits_device = kind == arguments.kind or recording.graph.device in (None, DEFAULT_DEVICE)
            return suits_device and not _writes_to_array(recording, arguments)

        for key in [(_AHEAD, kind), *([] if self._keeps_arrays else [kind])]:
            if (other := self._families.find(key)) and (match := other.match(arguments.shapes, is_wanted)):
                family.add(match[0])
                return match
        return None

    def _recording_ahead(self, declared: Mapping[int, Any], arguments: Arguments) -> _Match:
        """One in which the dimensions are dynamic that are named in `declared`, which has shapes by a tensor's id."""
        shapes = [declared.get(id(x), shape) for x, shape in zip(arguments.sources, arguments.shapes)]
        dynamic = [[size if isinstance(size, str) else None for size in shape] for shape in shapes]
        family = self._families.get((_AHEAD, arguments.kind.on_host()), _Family, arguments.shapes)
        with family.tracing():
            match = family.match(arguments.shapes, lambda recording: _has_dynamic_dims(recording, dynamic))
            return match or self._trace(family, arguments, dynamic, will_run=False)

    def _trace(self, family: _Family, arguments: Arguments, dynamic: DynamicDims, will_run: bool = True) -> _Match:
        reason = self._reason(family, arguments)
        make = functools.partial(self._record, family, arguments, dynamic, will_run)
        recording = self._store.recording(arguments, dynamic, make) if self._store else make()
        self.trace_count += 1
        self.trace_reasons, self._last_kind = [*self.trace_reasons, reason][-KEPT_REASONS:], arguments.kind
        family.add(recording)
        return recording, recording.sizes_for(arguments.shapes)

    def _record(self, family: _Family, arguments: Arguments, dynamic: DynamicDims, will_run: bool) -> Recording:
        """Trace with stand-ins for outside arrays and changing floats. If those break the function, trace without."""
        latest = family.recordings[-1] if family.recordings else None
        if latest and latest.guards:
            self._varying.update(latest.guards.changed_slots())
        roots = () if self._store else (self._function, *arguments.statics)  # a model's stage has no user's code
        while True:
            outside = OutsideState(roots, self._varying, self._may_stand_in)
            try:
                recording = record(self._call, arguments, dynamic, self._may_guard, self._keeps_arrays, outside)
            except NumbersWanted:
                outside.undo()
                raise
            except Exception:
                if not outside.stand_ins:
                    raise
                outside.undo()
                outside = OutsideState(roots, self._varying, may_stand_in=False)
                recording = record(self._call, arguments, dynamic, self._may_guard, self._keeps_arrays, outside)
                self._may_stand_in = False  # only now is it clear that they were at fault
            if outside.has_number_stand_ins and latest and _result_types(recording) != _result_types(latest):
                outside.undo()  # a traced float makes a tensor of what it meets, which may be a NumPy array
                self._may_stand_in = False
                continue
            if not will_run or recording.shared_with(arguments):  # which is traced again for this call
                outside.undo()
            return recording

    def _reason(self, family: _Family, arguments: Arguments) -> str:
        if self._last_kind is None:
            return recompile_reasons.FIRST_CALL
        names = recompile_reasons.leaf_names(self._function, arguments.structure)
        if not family.recordings:
            return recompile_reasons.other_kind(self._last_kind, arguments.kind, names)
        latest = family.recordings[-1]
        if latest.guards and not latest.is_current():
            return latest.guards.change()
        if type(mismatch := latest.sizes_for(arguments.shapes)) is tuple:
            return recompile_reasons.PRECOMPILED
        return recompile_reasons.other_sizes(mismatch, latest.shapes, arguments, names)

    def _dynamic(self, family: _Family, arguments: Arguments) -> DynamicDims:
        varied = family.dynamic_dims(arguments.shapes)
        if self._dynamic_dims is None:
            return varied
        numbers = [slot for slot in arguments.slots if isinstance(slot, int)]
        named = dict(zip(numbers, self._dynamic_dims([arguments.shapes[number] for number in numbers])))
        return [[name or other for name, other in zip(named.get(i, names), names)] for i, names in enumerate(varied)]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        module = inspect.getmodule(self._function)
        name = getattr(self._function, "__qualname__", "")
        is_global = getattr(module, name, None) is self  # as after @sc.jit, where the plain function has lost its name
        settings = tuple(self._static), self._dynamic_dims, None, self._may_guard, self._keeps_arrays
        return name if is_global else (Jitted, (self._function, *settings))


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    precision: str | None = None,
) -> Any:
    """`fun` as one compiled program, with its ops fused.

    Tensors, arrays and numbers are inputs, so new values compile nothing, and a size that has been seen to vary
    becomes a dynamic dimension. Bools, strings, Modules and static arguments select a program. Tensors, arrays and
    Python state from outside are read afresh on every call, and writes to tensors take effect. The result's
    `trace_reasons` says why it was compiled each time. With `precision="bfloat16"`, float32 matmuls and convolutions
    round their operands to that, and sum in float32.

    >>> f = sc.jit(lambda x, scale: sc.sqrt(x) * scale)
    >>> f(sc.asarray([4.0, 9.0]), 10)
    Tensor([20., 30.], dtype=float32)
    """
    if fun is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames, precision=precision
        )
    require_function("jit", fun=fun)
    static = _static_arguments(fun, static_argnums, static_argnames)
    return Jitted(
        AtPrecision(fun, precision) if checked_precision(precision, "jit") else fun, static, keeps_arrays=True
    )


def _static_arguments(fun: Callable[..., Any], numbers: Any, names: Any) -> list[int | str]:
    """Their positions and their names, since an argument is static whichever way it is passed."""
    listed = (
        [] if names is None else list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )
    if not all(isinstance(name, str) for name in listed):
        raise DTypeError(f"jit: static_argnames must be a name or a tuple of names, not {names!r}.")
    static: list[int | str] = [*([] if numbers is None else positions(numbers, "jit: static_argnums")), *listed]
    if not static:
        return static
    try:
        parameters = inspect.signature(fun).parameters
    except ValueError:  # some built-in functions have none
        return static
    unknown = [name for name in listed if name not in parameters]
    if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        raise ArgumentError(
            f"jit: static_argnames has {unknown[0]!r}, but the function takes ({', '.join(parameters)})."
        )
    pairs = [(i, p.name) for i, p in enumerate(parameters.values()) if p.kind is p.POSITIONAL_OR_KEYWORD]
    return static + [way for pair in pairs if set(pair) & set(static) for way in pair]
