"""Whether the Python state that a trace read is still as it was. Every jitted call asks."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from secant.core.cells import Cell, Snapshot, contents_of
from secant.transforms.slots import ATOMS, MISSING, Slot, are_same, is_same

LONG = 64  # a container of at least this many plain values is guarded by one comparison with a saved copy


class StateGuards:
    """The tests are grouped so that most cost no Python call: a training step watches every weight and layer."""

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []  # of which only the versions are tested
        self._versions: list[Any] = []
        self._namespaces: list[dict[str, Any]] = []
        self._slots: list[Slot] = []
        self._reads: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._containers: list[tuple[Any, list[Any], str]] = []
        self._views: list[Any] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._tests: list[Callable[[], bool]] = []
        self._subjects: list[str] = []

    def add_version(self, snapshot: Snapshot) -> None:
        self.snapshots.append(snapshot)
        self._namespaces.append(snapshot.attributes)
        self._versions.append(snapshot.version)

    def add_slot(self, slot: Slot, value: Any) -> None:
        self._slots.append(slot)
        self._reads.append(slot.get)
        self._values.append(value)

    def add_container(self, container: Any, contents: list[Any], name: str) -> None:
        """Its items are those of `contents_of`."""
        self._containers.append((container, contents, name))
        is_long_and_plain = len(contents) >= LONG and all(issubclass(kind, ATOMS) for kind in set(map(type, contents)))
        if is_long_and_plain and type(container) in (list, dict, set):
            saved = dict(items_of(container, contents)) if type(container) is dict else type(container)(contents)
            self.add_test(lambda: _is_equal(container, saved), name)
            return
        views = [container, container.values()] if isinstance(container, dict) else [container]
        self._views += views
        self._lengths += [len(contents) // len(views)] * len(views)
        self._items += contents

    def add_test(self, test: Callable[[], bool], subject: str) -> None:
        self._tests.append(test)
        self._subjects.append(subject)

    def tests(self) -> list[Callable[[], bool]]:
        groups = [
            (self._namespaces, self._versions_hold),
            (self._reads, self._slots_hold),
            (self._views, self._containers_hold),
        ]
        return [*(test for members, test in groups if members), *self._tests]

    def checker(self) -> Callable[[], bool]:
        """One function that makes all the tests."""
        tests = self.tests()
        return tests[0] if len(tests) == 1 else lambda: all(map(operator.call, tests))

    def _versions_hold(self) -> bool:
        return (
            list(map(dict.get, self._namespaces, itertools.repeat("_version"), itertools.repeat(0))) == self._versions
        )

    def _slots_hold(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._reads), self._values)) or are_same(
            list(map(operator.call, self._reads)), self._values
        )

    def _containers_hold(self) -> bool:
        return list(map(len, self._views)) == self._lengths and are_same(
            list(itertools.chain.from_iterable(self._views)), self._items
        )

    def changed_slots(self) -> Iterator[Slot]:
        yield from (slot for slot, value in zip(self._slots, self._values) if not is_same(slot.get(), value))
        for container, contents, name in self._containers:
            yield from (slot for slot, _ in changes_in(container, contents, name))

    def change(self) -> str:
        """What has changed, as a sentence."""
        names = [slot.name for slot in self.changed_slots() if slot.key != "_version"]
        names += [
            name for now, before, name in self._containers if not names and not are_same(contents_of(now), before)
        ]
        names += [subject for test, subject in zip(self._tests, self._subjects) if not names and not test()]
        if names:
            return f"{' and '.join(list(dict.fromkeys(names))[:3])} has changed."
        for snapshot, version in zip(self.snapshots, self._versions):
            if snapshot.attributes.get("_version", 0) != version:
                kind = type(snapshot.subject).__name__
                is_weight = isinstance(snapshot.subject, Cell)
                return f"A {kind} was frozen or unfrozen." if is_weight else f"Something inside a {kind} has changed."
        return "An object that the function reads has changed."  # another thread has changed it back


def _is_equal(container: Any, saved: Any) -> bool:
    try:
        return bool(container == saved)
    except ValueError:  # an item has become an array
        return False


def items_of(container: Any, contents: list[Any]) -> Iterator[tuple[Any, Any]]:
    """The keys or positions, and the items, in the `contents_of` a container."""
    half = len(contents) // 2
    return zip(contents[:half], contents[half:]) if isinstance(container, dict) else enumerate(contents)


def slot_in(container: Any, key: Any, name: str) -> Slot:
    """A name that ends in a dot is that of a namespace."""
    return Slot(container, key, f"{name}{key}" if name.endswith(".") else f"{name}[{key!r:.30}]")


def changes_in(container: Any, contents: list[Any], name: str) -> Iterator[tuple[Slot, Any]]:
    """The items of a dict, or of a list that has kept its length, that are not as they were, with what they were."""
    if not isinstance(container, dict) and not (isinstance(container, list) and len(container) == len(contents)):
        return
    now = contents_of(container)
    if are_same(now, contents):
        return
    before, after = dict(items_of(container, contents)), dict(items_of(container, now))
    for key in before | after:
        if not is_same(before.get(key, MISSING), after.get(key, MISSING)):
            yield slot_in(container, key, name), before.get(key, MISSING)
