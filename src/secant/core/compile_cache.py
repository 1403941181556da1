"""Traces and compiled programs, kept on disk so that the next process need not make them again.

An entry is found by a fingerprint: a hash of all that it was made from, and of the settings and the very source of
secant that made it. Only what is secant's own can be told by its content, so nothing that holds a user's function or
class is stored, and nothing at all while a registration or a tool of sc.debug is in effect.
"""

import functools
import importlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any, Generic, TypeVar

import ml_dtypes
import numpy as np

from secant.base import disk_cache, dtypes, source_hash
from secant.base.config import config
from secant.base.errors import UnsupportedError
from secant.core.cells import Cell
from secant.core.graph import Graph
from secant.core.observing import observers
from secant.core.primitive import Primitive
from secant.core.registry import primitives, registrations
from secant.core.tracing import Interpreter

Item = TypeVar("Item")

SHELF = "programs"
FEWEST_NODES = 32  # a smaller graph is made again as quickly as it is read
LARGEST_ENTRY = 32 << 20

# The packages whose functions and classes may be named in an entry. Their versions are part of every fingerprint.
KNOWN_PACKAGES = frozenset(
    {"secant", "numpy", "ml_dtypes", "builtins", "collections", "copyreg", "functools", "math", "_operator", "pathlib"}
)


def fingerprint(subject: Any, stand_ins: Mapping[int, Any] | None = None) -> str | None:
    """None if what is made from this cannot be stored. `stand_ins` replace cells, by their ids."""
    if registrations or observers or source_hash.digest() is None:
        return None
    versions = source_hash.digest(), sys.version, np.__version__, ml_dtypes.__version__
    content = _pickled((versions, config.affecting_results(), subject), stand_ins or {})
    return disk_cache.digest(content) if content else None


def fingerprint_of(graph: Graph) -> str | None:
    if len(graph.nodes) < FEWEST_NODES or registrations or observers:
        return None
    return graph.derived.get("fingerprint", lambda: [fingerprint(graph)])[0]


def keep_fingerprint(graph: Graph, known: str | None) -> None:
    """For a graph from disk. Working it out again would take time, and pickle may spell a copy differently."""
    graph.derived.get("fingerprint", lambda: [known])


def store(key: str, item: Any, stand_ins: Mapping[int, Any] | None = None) -> None:
    content = _pickled(item, stand_ins or {})
    # Modules are imported lazily, so a change to the source may have come in since the fingerprint was made.
    if content and source_hash.is_unchanged() and not registrations:
        disk_cache.write(SHELF, key, content)


def fetch(key: str, cell_for: Callable[[Any], Cell] | None = None) -> Any:
    """What was stored, or None. `cell_for` gives the cell that a stand-in stands for."""
    if content := disk_cache.read(SHELF, key):
        unpickler: Any = _Unpickler(io.BytesIO(content))
        unpickler.cell_for = cell_for
        with suppress(UnsupportedError):  # it names a primitive whose module has not been imported
            return unpickler.load()
    return None


class Deferred(Generic[Item]):
    """A part of an entry that is read only when it is needed, since that may import modules."""

    _content: bytes

    def __init__(self, item: Item) -> None:
        vars(self)["item"] = item

    @functools.cached_property
    def item(self) -> Item:
        return pickle.loads(self._content)

    def __getstate__(self) -> dict[str, bytes]:
        if not (content := _pickled(self.item, {})):
            raise pickle.PicklingError("it holds what cannot be stored")
        return {"_content": content}


def _pickled(item: Any, stand_ins: Mapping[int, Any]) -> bytes | None:
    file = io.BytesIO()
    pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.stand_ins = stand_ins
    try:
        pickler.dump(item)
    except (pickle.PicklingError, AttributeError, RecursionError, TypeError, ValueError):
        return None
    return file.getvalue() if file.tell() <= LARGEST_ENTRY else None


class _Pickler(pickle.Pickler):
    stand_ins: Mapping[int, Any]

    def reducer_override(self, item: Any) -> Any:
        kind: Any = type(item)
        return _reducer_for(kind)(self, item)

    def _as_usual(self, item: Any) -> Any:
        return NotImplemented

    def _refuse(self, item: Any) -> Any:
        raise pickle.PicklingError(f"a {type(item).__name__} cannot be told by its content")

    def _cell(self, cell: Cell) -> Any:
        return (_stood_in_for, (self.stand_ins[id(cell)],)) if id(cell) in self.stand_ins else self._refuse(cell)

    def _primitive(self, primitive: Primitive) -> Any:
        is_registered = primitives.get(primitive.name) is primitive
        return (_primitive_named, (primitive.name,)) if is_registered else self._refuse(primitive)

    def _dtype(self, dtype: np.dtype) -> Any:
        return (np.dtype, (dtype.name,)) if dtype in dtypes.ALL else NotImplemented  # the same object, not a copy

    def _array(self, array: np.ndarray) -> Any:
        if array.nbytes > LARGEST_ENTRY:
            return self._refuse(array)
        return (_array, (array.tobytes(), array.shape, array.dtype)) if array.dtype in dtypes.ALL else NotImplemented

    def _code(self, code: CodeType) -> Any:
        return marshal.loads, (marshal.dumps(code, 2),)  # later versions depend on reference counts

    def _named(self, item: Any) -> Any:
        """A class or a function, which pickle stores by its name."""
        is_known = item is marshal.loads or (getattr(item, "__module__", "") or "").partition(".")[0] in KNOWN_PACKAGES
        return NotImplemented if is_known else self._refuse(item)

    def _function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__", "")
        if "<" not in function.__qualname__:
            return self._named(function)
        if not module.startswith("secant.") or function.__kwdefaults__:
            return self._refuse(function)
        enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
        return _local_function, (module, function.__code__, function.__defaults__, enclosed)


@functools.cache
def _reducer_for(kind: type) -> Callable[[_Pickler, Any], Any]:
    reducers: dict[type, Any] = {
        Cell: _Pickler._cell,
        Primitive: _Pickler._primitive,
        Interpreter: _Pickler._refuse,
        np.dtype: _Pickler._dtype,
        np.ndarray: _Pickler._array,
        CodeType: _Pickler._code,
        FunctionType: _Pickler._function,
        type: _Pickler._named,
        type(source_hash.digest): _Pickler._named,  # a function under functools.cache
    }
    return next((reducer for base, reducer in reducers.items() if issubclass(kind, base)), _Pickler._as_usual)


class _Unpickler(pickle.Unpickler):
    cell_for: Callable[[Any], Cell]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.cell_for if found is _stood_in_for else found


def _stood_in_for(stand_in: Any) -> Any:
    """In an entry, this name marks a cell. The unpickler reads it as its `cell_for`."""


def _primitive_named(name: str) -> Primitive:
    return primitives[name]


def _array(content: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _local_function(module: str, code: CodeType, defaults: Any, enclosed: tuple[Any, ...]) -> FunctionType:
    return FunctionType(code, vars(importlib.import_module(module)), None, defaults, tuple(map(CellType, enclosed)))
