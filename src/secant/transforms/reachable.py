"""The Python state that a function can read: what its arguments, its closure and the globals that it names lead to.

The search follows the user's code from function to function, and looks at an attribute only if some of that code names
it. So a trainer's step counter, or a dataset that the function never mentions, costs a compiled call nothing.
Libraries are searched only for the functions that they wrap.
"""

import array
import functools
import gc
import io
import os
import sys
import threading
import weakref
from collections import UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from secant.base.bytecode import Use, names_in
from secant.base.callers import is_library, package_of
from secant.core.cells import Cell, Watched
from secant.transforms.slots import ATOMS, MISSING, Slot
from secant.transforms.stand_ins import original

CONTAINERS = (dict, list, tuple, set, frozenset, deque)

_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_PICKLING = frozenset({"__getstate__", "__setstate__", "__reduce__"})
_BOOKKEEPING = _CONSTRUCTORS | _PICKLING | {"__repr__", "__del__", "__annotate_func__"}
_NAMESPACES = ("SimpleNamespace", "Namespace")  # the library's classes whose attributes are all the user's
_ADVANCING = frozenset({"next", "__next__", "send", "islice"})
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))


class Reachable:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.slots: dict[Slot, Use] = {}  # the variables and attributes that are named
        self.containers: dict[int, tuple[Any, Use, str]] = {}  # by id, with their names. All their items count
        self.measured: dict[int, Any] = {}  # objects of which only the length counts
        self.readings: list[tuple[Callable[[], Any], str]] = []  # of state that is in no slot, with their names
        self.arrays: dict[int, np.ndarray] = {}
        self.foreign_arrays: list[Any] = []  # of other libraries, such as PyTorch
        self.generators: dict[int, Any] = {}  # of Python's and NumPy's random numbers, or those modules themselves
        self.places: dict[int, set[Slot]] = defaultdict(set)  # where each tensor, array and container is held

        self._attributes: dict[str, Use] = defaultdict(lambda: Use.NONE)
        self._is_reflective = False  # whether any code reads attributes by computed names
        self._names: set[str] = set()  # of all variables, built-ins and attributes in the user's code
        self._iterators: list[str] = []  # the names of those whose position cannot be seen
        self._members: dict[type, dict[str, Any]] = {}
        self._packages: set[str] = set()  # installed ones that are built on secant, and so count as the user's
        self._objects: list[Any] = []  # all whose attributes may be named
        self._seen: dict[tuple[int, Any], Any] = {}  # by id and by how it is used
        self._pending: list[tuple[Any, Use, str]] = []
        self._add_items(tuple(roots), Use.READ, "an argument")
        self._search()

    @property
    def advanced_iterators(self) -> list[str]:
        """The names of those from which the function may take items. Computed names reach unused ones too."""
        return self._iterators if self._names & _ADVANCING or not self._is_reflective else []

    def _search(self) -> None:
        """A method that is found may name more attributes of the objects that were found before it."""
        searched: dict[str, Use] = {}
        count, was_reflective = 0, False  # of the objects that have been searched
        while self._pending or searched != self._attributes:
            while self._pending:
                self._visit(*self._pending.pop())
            new = {name: use for name, use in self._attributes.items() if searched.get(name) is not use}
            searched = dict(self._attributes)
            if self._is_reflective and not was_reflective:
                count, was_reflective = 0, True
            for i, subject in enumerate(self._objects):
                self._add_attributes(subject, new if i < count else searched)
            count = len(self._objects)

    def _add(self, value: Any, use: Use, name: str = "", place: Slot | None = None) -> None:
        """With Use.NONE nothing of the value counts, but for the functions and Modules in it."""
        value = original(value)
        kind = type(value)
        if issubclass(kind, ATOMS) or value is MISSING:
            return
        if place and issubclass(kind, (Cell, np.ndarray, *CONTAINERS)):
            self.places[id(value)].add(place)
        if not issubclass(kind, CONTAINERS):
            if not use and not callable(value) and not issubclass(kind, Watched):
                return
            use = use if use is Use.LENGTH else Use.READ
        if not issubclass(kind, Cell) and (id(value), use) not in self._seen:
            self._seen[id(value), use] = value
            self._pending.append((value, use, name))

    def _add_slot(self, slot: Slot, use: Use) -> None:
        use |= self.slots.get(slot, Use.NONE)
        if self.slots.get(slot) == use:
            return
        self.slots[slot] = use
        loads = use & ~Use.STORE
        if loads:
            self._add(slot.get(), loads if loads in (Use.LENGTH, Use.UPDATE) else Use.READ, slot.name, slot)

    def _add_items(self, container: Any, use: Use, name: str) -> None:
        is_dict = isinstance(container, dict)
        items = list(dict.items(container) if is_dict else enumerate(container))
        if use and not isinstance(container, tuple | frozenset):
            known = self.containers.get(id(container), (None, Use.NONE))[1]
            self.containers[id(container)] = container, use | known, name
        for key, item in items:
            if use and not issubclass(type(key), ATOMS):
                self._add(key, use, f"a key of {name}")
            if not issubclass(type(item), ATOMS):
                path = f"{name}[{key!r:.30}]" if use else ""
                self._add(item, use, path, Slot(container, key, path) if use else None)

    def _visit(self, value: Any, use: Use, name: str) -> None:
        kind = type(value)
        if use is Use.LENGTH:
            self.measured[id(value)] = value
        elif issubclass(kind, CONTAINERS):
            self._add_items(value, use, name)
            if kind not in CONTAINERS and use:
                self._visit_instance(value)
        elif issubclass(kind, np.ndarray):
            self.arrays[id(value)] = value
            if value.dtype == object:
                self._add_all(value.flat, name)
        elif issubclass(kind, _VIEWS):
            self._add_all(gc.get_referents(value), name)  # the only way to the dict behind it
        elif read := _reader(value):
            self.readings.append((read, name))
            self._add(read(), Use.READ, name)
        elif kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ModuleType):
            self._visit_module(value)
        elif issubclass(kind, type):
            self._visit_class(value, skipped=_BOOKKEEPING - _CONSTRUCTORS)
        elif kind in (MethodType, BuiltinMethodType):
            self._add_all([value.__self__, getattr(value, "__func__", None)], name)
        elif issubclass(kind, functools.partial):
            self._add_all([value.func, value.args, value.keywords], name)
        elif issubclass(kind, property):
            self._add_all([value.fget, value.fset], name)
        elif issubclass(kind, staticmethod | classmethod):
            self._add(value.__func__, Use.READ)
        elif _is_generator(kind):
            self.generators[id(value)] = value
        elif hasattr(kind, "__dlpack__"):
            self.foreign_arrays.append(value)
        else:
            if hasattr(kind, "__next__") and not issubclass(kind, io.IOBase) and not self._is_users_class(kind):
                self._iterators.append(name or f"A {kind.__name__}")
            self._visit_instance(value)

    def _add_all(self, values: Iterable[Any], name: str) -> None:
        for value in values:
            self._add(value, Use.READ, name)

    def _is_users(self, namespace: Mapping[str, Any]) -> bool:
        package = package_of(namespace.get("__name__"))
        if not is_library(namespace) or package in self._packages:
            return True
        if package != "secant" and _uses_secant(namespace.get("__name__"), len(namespace)):
            self._packages.add(package)
        return package in self._packages

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(getattr(kind, "__module__", None) or "")
        return module is None or self._is_users(vars(module))

    def _visit_function(self, function: FunctionType) -> None:
        cells = {
            name: Slot(cell, "cell_contents", name)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
        }
        if not self._is_users(function.__globals__):
            for slot in cells.values():
                self._add(slot.get(), Use.NONE)
            return
        self._note_attributes(function.__code__)
        names = names_in(function.__code__)
        named = {*names.variables, *names.attributes}
        self._names |= named
        if named & {"environ", "getenv"}:
            self._add(os.environ, Use.READ)
        if "globals" in names.variables:
            for name in names.strings & function.__globals__.keys():
                self._add_slot(Slot(function.__globals__, name, name), Use.READ)
        for owner in map(function.__globals__.get, names.reflected):  # type: ignore[arg-type]
            self._is_reflective |= type(owner) is not ModuleType or self._is_users(vars(owner))
        for name, use in names.variables.items():
            slot = cells.get(name) or Slot(function.__globals__, name, name)
            if name in cells or name in function.__globals__ or Use.STORE in use:  # else it is a built-in
                self._add_slot(slot, use)
            if slot.get() is np and any(
                root == name and steps[:1] == ((True, "random"),) for root, steps in names.paths
            ):
                self._add(np.random, Use.READ)
        self._add_all([function.__defaults__, function.__kwdefaults__], f"the defaults of {function.__name__}")
        self._add_all(map(sys.modules.get, names.imports), "")
        self._objects.append(function)

    def _note_attributes(self, code: CodeType) -> None:
        for name, use in names_in(code).attributes.items():
            self._attributes[name] |= use

    def _visit_module(self, module: ModuleType) -> None:
        if self._is_users(vars(module)):
            self._objects.append(module)
        elif module.__name__ in ("random", "numpy.random"):
            self.generators[id(module)] = module

    def _visit_class(self, kind: type, skipped: frozenset[str]) -> None:
        """Methods that the user's code need not name are those that Python or a library's base class calls."""
        if (id(kind), skipped) in self._seen:
            return
        self._seen[id(kind), skipped] = kind
        own = list(filter(self._is_users_class, kind.__mro__))
        inherited = {name for base in kind.__mro__ if base not in own for name in vars(base)}
        for base in own:
            self._objects.append(base)
            for name, member in list(vars(base).items()):
                is_hook = name in inherited or name.startswith("__")
                if is_hook and name not in skipped and isinstance(member, FunctionType | property):
                    self._add(member, Use.READ)

    def _visit_instance(self, subject: Any) -> None:
        kind, namespace = type(subject), _namespace(subject)
        self._objects.append(subject)
        self._visit_class(kind, skipped=_BOOKKEEPING)
        is_users = self._is_users_class(kind)
        if (
            not is_users
            and not issubclass(kind, Watched)
            and (hasattr(kind, "__getattr__") or issubclass(kind, Mapping | UserList))
        ):
            self._add(namespace, Use.READ, kind.__name__)  # it keeps its entries under names of its own
        elif callable(subject) or any(package_of(base.__module__) == "secant" for base in kind.__mro__):
            self._add(namespace, Use.NONE)
        elif issubclass(kind, functools.cached_property):
            self._add(subject.func, Use.READ)

    def _members_of(self, kind: type) -> dict[str, Any]:
        if kind not in self._members:
            self._members[kind] = {name: x for base in reversed(kind.__mro__[:-1]) for name, x in vars(base).items()}
        return self._members[kind]

    def _add_attributes(self, subject: Any, uses: dict[str, Use]) -> None:
        kind = type(subject)
        if issubclass(kind, type):
            namespace, holder, owner = vars(subject), subject, subject.__name__
        elif issubclass(kind, threading.local):  # each thread has a namespace of its own
            namespace, holder, owner = vars(subject), subject, kind.__name__
        else:
            namespace = holder = _namespace(subject)
            owner = subject.__name__ if kind is FunctionType or issubclass(kind, ModuleType) else kind.__name__
        is_instance = not issubclass(kind, type | ModuleType | FunctionType)
        shared = self._members_of(kind) if is_instance else {}
        inherited = self._members_of(subject) if issubclass(kind, type) else shared
        may_be_patched = not issubclass(kind, Watched) and (not is_instance or self._is_users_class(kind))
        if is_instance and kind.__name__ not in _NAMESPACES and not self._is_users_class(kind):
            if package_of(kind.__module__) == "secant":  # the user's private names are not secant's
                uses = {name: use for name, use in uses.items() if not name.startswith("_")}
        elif self._is_reflective and kind is not FunctionType:
            own = [name for name in (*(namespace or ()), *shared) if not name.startswith("__")]
            uses = {name: uses.get(name, Use.NONE) | Use.READ for name in (*own, *uses)}
        for name, use in uses.items():
            member = shared.get(name, MISSING)
            if isinstance(member, MemberDescriptorType):
                self._add_slot(Slot(subject, name, f"{owner}.{name}"), use)
            elif isinstance(member, property):
                if isinstance(member.fget, FunctionType) and package_of(member.fget.__module__) != "secant":
                    self._note_attributes(member.fget.__code__)  # a library's property reads attributes too
            elif namespace is not None:
                may_be_shadowed = name in inherited and (may_be_patched or not callable(inherited[name]))
                may_appear = use & (Use.STORE | Use.PROBE) or may_be_shadowed
                if name in namespace or (may_appear and kind is not FunctionType):
                    self._add_slot(Slot(holder, name, f"{owner}.{name}"), use)


def _namespace(subject: Any) -> Any:
    """The object's `__dict__` or None, without running any of its code."""
    try:
        namespace = object.__getattribute__(subject, "__dict__")
    except AttributeError:
        return None
    return namespace if isinstance(namespace, dict) else None


def _reader(holder: Any) -> Callable[[], Any] | None:
    """What gives the contents of a built-in holder that has neither attributes nor items to guard."""
    kind = type(holder)
    if kind is ContextVar:
        return functools.partial(holder.get, MISSING)
    if kind in (bytearray, array.array):
        return functools.partial(bytes, holder)
    return holder if kind is weakref.ref else None


def _is_generator(kind: type) -> bool:
    return any(f"{base.__module__}.".startswith(("random.", "numpy.random.")) for base in kind.__mro__)


@functools.lru_cache(maxsize=1024)
def _uses_secant(module_name: str, size: int) -> bool:
    """Whether a module has imported anything of secant's. `size` renews the answer while the module loads."""
    for value in list(vars(sys.modules.get(module_name, sys)).values()):
        if issubclass(type(value), ModuleType | type | FunctionType):
            source = vars(value).get("__name__") if isinstance(value, ModuleType) else value.__module__
            if package_of(source) == "secant":
                return True
    return False
