"""The Python state that a traced function reads and writes, so that its program does what the plain function would.

| The function                               | Its program                                    |
|--------------------------------------------|------------------------------------------------|
| reads a variable, an attribute or an item  | is guarded on it                               |
| hands an outside NumPy array to an op      | reads the array on each call                   |
| reads a float or a tensor that was rebound | reads the slot on each call                    |
| rebinds a slot to a tensor                 | sets the slot on each call                     |
| changes other state that it reads          | serves one call                                |
| changes state that it never reads          | has no part in that: it happens while tracing  |
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from secant.base.bytecode import Use
from secant.base.errors import TraceError
from secant.base.trees import Structure, flatten, unflatten
from secant.core.cells import Cell, Frame, contents_of
from secant.core.value import ArrayType, Value
from secant.interpreters.forward import Dual
from secant.interpreters.staging import Staging
from secant.ops._support.conversion import TracedScalar, scalar_as, value_of
from secant.tensor import Tensor, wrap
from secant.transforms.python_random import refusing_draws
from secant.transforms.reachable import Reachable
from secant.transforms.slots import MISSING, Slot, are_same, is_same
from secant.transforms.stand_ins import ArrayStandIn, Contents, NumberStandIn, original, stand_in_for
from secant.transforms.state_guards import StateGuards, changes_in, items_of, slot_in


class LiveCell(Cell):
    """An input of a program that is fetched from Python on each call."""

    def __init__(self, fetch: Callable[[], Any], type: ArrayType) -> None:
        self.fetch, self._type = fetch, type

    @property
    def _value(self) -> Value:  # type: ignore[override]
        source = original(self.fetch())
        value = (
            scalar_as(source, self._type.dtype, "") if type(source) is float else value_of(source, "jit: a variable")
        )
        if value.type != self._type:
            raise TraceError(f"jit: another thread changed a {self._type} that the function reads to a {value.type}.")
        return value


class Store(NamedTuple):
    """An assignment that a program makes. Among the leaves, an `_Output` marks where one of its results goes."""

    slot: Slot
    leaves: list[Any]
    structure: Structure

    def filled(self, outputs: Iterator[Value], plain: Callable[[Any], Any]) -> Any:
        leaves = [x.made_of(next(outputs)) if type(x) is _Output else plain(x) for x in self.leaves]
        return unflatten(self.structure, leaves)


@dataclass(frozen=True)
class _Output:
    kind: type[Tensor]

    def made_of(self, value: Value) -> Any:
        return wrap(value).item() if issubclass(self.kind, TracedScalar) else wrap(value, self.kind)


class OutsideState:
    """For one trace. `varying` are the slots that have changed between calls."""

    def __init__(self, roots: Sequence[Any], varying: Collection[Slot] = (), may_stand_in: bool = True) -> None:
        self._found = found = Reachable(roots)
        self._varying, self._may_stand_in = varying, may_stand_in
        self._values = {slot: original(slot.get()) for slot in found.slots}
        self._containers = {
            key: (container, list(map(original, contents_of(container))), name)
            for key, (container, _, name) in found.containers.items()
        }
        lengths: list[tuple[Callable[[], Any], str]] = [
            (functools.partial(operator.length_hint, subject), f"The length of a {type(subject).__name__}")
            for subject in found.measured.values()
        ]
        self._readings = [(read, read(), name) for read, name in (*lengths, *found.readings)]
        self._contents: list[Contents] = []  # of the arrays that nothing stands in for
        self.stand_ins: dict[Slot, Any] = {}
        self._watched: set[int] = set()  # the containers of Modules and the like, of which every item counts as read
        self._changes: dict[Slot, Any] = {}  # what the function has rebound, and the value before
        self._unguarded: set[Slot | int] = set()  # slots, and the ids of containers
        self._serves_once = bool(found.advanced_iterators)  # it has changed state that it reads
        self.stores: list[Store] = []
        self.stored: list[Value] = []

    @property
    def has_number_stand_ins(self) -> bool:
        return any(isinstance(stand_in, NumberStandIn) for stand_in in self.stand_ins.values())

    # While the function runs

    @contextmanager
    def tracing(self, staging: Staging, frame: Frame) -> Iterator[None]:
        try:
            self._stand_in()
            with refusing_draws("jit", self._found.generators.values()):
                yield
        finally:
            for slot, stand_in in self.stand_ins.items():
                if slot.get() is stand_in:
                    slot.set(stand_in.original)
            self._take_changes(staging, frame)

    def _stand_in(self) -> None:
        found = self._found
        for key, array in found.arrays.items():
            places = found.places[key]
            if self._may_stand_in and places and all(_is_writable(slot) and slot.get() is array for slot in places):
                self.stand_ins |= dict.fromkeys(places, ArrayStandIn(array))
            else:
                self._contents.append(Contents(array))
        self._contents += [Contents(view) for view in map(_host_view, found.foreign_arrays) if view is not None]
        for slot in self._varying if self._may_stand_in else ():
            is_float = type(slot.get()) is float or isinstance(slot.get(), np.floating)
            if is_float and self._is_read(slot) and (slot in found.slots or id(slot.holder) in found.containers):
                self.stand_ins[slot] = stand_in_for(slot.get())
        for slot, stand_in in self.stand_ins.items():
            slot.set(stand_in)

    def _use(self, slot: Slot) -> Use:
        return self._found.slots.get(slot, Use.NONE) | self._found.containers.get(id(slot.holder), (0, Use.NONE))[1]

    def _is_read(self, slot: Slot) -> bool:
        return id(slot.holder) in self._watched or bool(self._use(slot) & (Use.READ | Use.LENGTH))

    def _take_changes(self, staging: Staging, frame: Frame) -> None:
        for snapshot in frame.watched.values():
            owner = type(snapshot.subject).__name__
            for key, (container, contents) in snapshot.containers.items():
                name = f"{owner}." if container is snapshot.attributes else f"a {type(container).__name__} in {owner}"
                self._containers.setdefault(key, (container, list(map(original, contents)), name))
                self._watched.add(key)
        for container, contents, name in self._containers.values():
            changes = dict(changes_in(container, contents, name))
            self._changes |= changes
            if not changes and not are_same(contents_of(container), contents):  # it has grown or shrunk
                use = self._found.containers.get(id(container), (0, Use.NONE))[1]
                self._serves_once |= id(container) in self._watched or Use.READ in use
                self._unguarded.add(id(container))
        self._changes |= {slot: before for slot, before in self._values.items() if not is_same(slot.get(), before)}
        for slot, before in self._changes.items():
            self._take_change(slot, before, staging)

    def _take_change(self, slot: Slot, before: Any, staging: Staging) -> None:
        now = slot.get()
        leaves, structure = flatten(now)
        values = [_traced_value(leaf, staging) for leaf in leaves]
        has_tensors = any(isinstance(leaf, Tensor) for leaf in leaves)
        if not has_tensors:
            self._serves_once |= self._is_read(slot)
            self._unguarded.add(slot)
            if slot not in self.stand_ins:
                slot.set(original(now))
                return
        if not any(values):
            leaves, structure, values = [original(now)], None, [None]
        marked = [_Output(type(leaf)) if value else original(leaf) for leaf, value in zip(leaves, values)]
        self.stores.append(Store(slot, marked, structure))
        self.stored += filter(None, values)
        slot.set(before)  # the program assigns it, once it has run without an error
        if self._use(slot) is Use.STORE:
            self._unguarded.add(slot)

    def undo(self) -> None:
        """Put back what the function has changed, if it is to be traced again for the same call."""
        for slot, before in self._changes.items():
            if slot.get() is not before:
                slot.set(before)
        for container, contents, _ in self._containers.values():
            if id(container) in self._unguarded and not isinstance(container, dict):
                container.clear()
                container.update(contents) if isinstance(container, set) else container.extend(contents)

    # Afterwards

    def guards(self, frame: Frame, cells: list[Cell], arguments: Collection[int]) -> StateGuards | None:
        """Also puts a LiveCell in the place of each of `cells` that is to be fetched on each call."""
        guards, live = StateGuards(), dict[int, Cell]()
        for snapshot in frame.watched.values():
            guards.add_version(snapshot)
        for stand_in in {id(stand_in): stand_in for stand_in in self.stand_ins.values()}.values():
            if type(stand_in) is ArrayStandIn:
                self._contents += stand_in.reads
                live |= self._live_array(stand_in, guards)
        for slot, stand_in in self.stand_ins.items():
            if isinstance(stand_in, NumberStandIn) and not stand_in.is_pinned:
                self._guard_form(slot, guards)
                live[id(stand_in)] = LiveCell(slot.get, stand_in._value.type)
        for slot in {*self._varying, *(store.slot for store in self.stores)}:
            live |= self._live_tensors(slot, guards, {*frame.written, *arguments})
        cells[:] = [live.get(id(cell), cell) for cell in cells]
        self._guard_the_rest(guards)
        return guards if guards.tests() else None

    def _guard_form(self, slot: Slot, guards: StateGuards, apart_from: Collection[int] = ()) -> None:
        """Let the slot hold any value of the same form as now."""
        get, form = slot.get, _form(slot.get(), ())
        guards.add_test(lambda: is_same(_form(get(), apart_from), form), f"The type or shape of {slot.name}")
        self._unguarded.add(slot)

    def _live_array(self, stand_in: ArrayStandIn, guards: StateGuards) -> dict[int, Cell]:
        array, (slot, *others) = stand_in.original, self._found.places[id(stand_in.original)]
        fetch: Callable[[], Any] = stand_in.whole.as_array if stand_in.whole else lambda: array
        if stand_in.reads or others or slot in self._changes or self._is_stored(array):
            layout = array.shape, array.dtype
            guards.add_test(lambda: (array.shape, array.dtype) == layout, f"The shape of {slot.name}")
        else:
            self._guard_form(slot, guards)
            fetch = slot.get
        return {id(stand_in.cell): LiveCell(fetch, stand_in.cell._value.type)} if stand_in.cell else {}

    def _live_tensors(self, slot: Slot, guards: StateGuards, fixed: set[int]) -> dict[int, Cell]:
        """The tensors in a slot, or in a tree there, if no other name leads to them and none is written in place."""
        if slot in self._unguarded or not self._use(slot):
            return {}
        parts = list(_parts(slot.get(), ()))
        tensors = [(path, part) for path, part in parts if type(part) is Tensor]
        changed = {id(other.holder) for other in self._changes}
        for _, part in parts:
            is_held = isinstance(part, Tensor | list | dict)
            if is_held and (
                len(self._found.places[id(part)]) > 1 or id(part) in fixed | changed or self._is_stored(part)
            ):
                return {}
        if tensors:
            self._guard_form(slot, guards, apart_from=fixed)
        return {
            id(tensor): LiveCell(functools.partial(_at, slot.get, path), tensor._value.type) for path, tensor in tensors
        }

    def _is_stored(self, value: Any) -> bool:
        """Whether the function has put an outside value in another slot."""
        trees = [
            *(store.leaves for store in self.stores),
            *(slot.get() for slot in self._changes if slot in self._unguarded),
        ]
        return any(original(part) is value for tree in trees for _, part in _parts(tree, ()))

    def _guard_the_rest(self, guards: StateGuards) -> None:
        holders = {id(slot.holder) for slot in self._unguarded if isinstance(slot, Slot)}
        for key, (container, contents, name) in self._containers.items():
            if key in holders:
                self._guard_items(container, contents, name, guards)
            elif key not in self._unguarded:
                guards.add_container(container, contents, name)
        for slot, value in self._values.items():
            is_covered = slot in self._unguarded or id(slot.holder) in self._containers
            if not is_covered and self._found.slots[slot] is not Use.STORE:
                guards.add_slot(slot, value)
        for read, value, name in self._readings:
            self._serves_once |= not _still_reads(read, value)
            guards.add_test(functools.partial(_still_reads, read, value), name)
        for numbers in self._contents:
            self._serves_once |= not numbers.is_current()
            guards.add_test(numbers.is_current, "An array whose numbers the function reads in Python")
        if self._serves_once:
            names = [slot.name for slot in self._changes if self._is_read(slot) and slot.key != "_version"]
            names += self._found.advanced_iterators
            guards.add_test(bool, f"{names[0] if names else 'A list or an array'}, which the function itself sets,")

    def _guard_items(self, container: Any, contents: list[Any], name: str, guards: StateGuards) -> None:
        """One by one, since some are left out."""
        before = dict(items_of(container, contents))
        for key, item in before.items():
            if (slot := slot_in(container, key, name)) not in self._unguarded:
                guards.add_slot(slot, item)
        added = {slot.key for slot in self._changes if slot.holder is container and slot.key not in before}
        for key in added:
            if (slot := slot_in(container, key, name)) not in self._unguarded:
                guards.add_slot(slot, MISSING)
        guards.add_test(
            lambda: len(container) - sum(map(container.__contains__, added)) == len(before), name.rstrip(".")
        )


def _is_writable(slot: Slot) -> bool:
    return isinstance(slot.holder, dict | list) or isinstance(slot.key, str)


def _host_view(array: Any) -> np.ndarray | None:
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError):  # then no op can read it either
        return None


def _still_reads(read: Callable[[], Any], value: Any) -> bool:
    return is_same(read(), value)


def _traced_value(leaf: Any, staging: Staging) -> Value | None:
    """What a tensor holds once the trace is over, if the program computes it. A tangent ends with its transform."""
    if isinstance(leaf, NumberStandIn):
        return leaf.value
    value = leaf._value if isinstance(leaf, Tensor) else None
    while isinstance(value, Dual):
        value = value.primal
    return value if value and value.interpreter is staging else None


def _form(value: Any, apart_from: Collection[int]) -> Any:
    """All of a tree that is not the numbers of its tensors, or of an array or a float but its numbers."""
    kind = type(value)
    if kind is np.ndarray:
        return kind, value.shape, value.dtype
    if kind is float or issubclass(kind, np.floating):
        return kind
    leaves, structure = flatten(value)
    return structure, *(
        (*leaf._value.type, leaf.device) if type(leaf) is Tensor and id(leaf) not in apart_from else leaf
        for leaf in leaves
    )


def _parts(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The tree and all that is in it, each with the keys that lead there."""
    yield path, tree
    if isinstance(tree, dict | list | tuple):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _parts(part, (*path, key))


def _at(get: Callable[[], Any], path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, get())
