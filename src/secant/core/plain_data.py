"""Graphs, programs and other objects of secant's as plain data: JSON, followed by the bytes of their arrays.

Numbers, strings and lists are JSON's own. Anything else is `{tag: [parts]}`, and `_Reader` has a method for each tag.
An instance of one of secant's classes is its attributes, so a new NamedTuple or dataclass needs no code here.

No code is stored. A class, a function or a primitive is a name, which must be one of secant's or in `STANDARD`, and
reading never calls one. So a lambda, a closure or a class of the user's cannot be stored.
"""

import functools
import importlib
import json
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from enum import Enum
from types import FunctionType, NoneType
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from secant.base.caching import collector_paused, compiling
from secant.base.dtypes import DType
from secant.base.sizes import Atom, Guard, Scope, Size, Symbolic
from secant.core.cells import Cell
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Primitive
from secant.core.registry import primitives
from secant.core.tracing import Interpreter

Item = TypeVar("Item")
Json: TypeAlias = Any

LARGEST = 32 << 20  # bytes of arrays in one document
HEADER_BYTES = 8  # which hold the length of the JSON

_OPERATORS = "add sub mul floordiv mod neg and_ or_ not_ getitem eq ne lt le gt ge"
_STANDARD: list[Any] = [bool, int, float, str, tuple, list, dict, NoneType, np.ndarray, abs, divmod, max, min, math.gcd]
STANDARD = {item.__name__: item for item in [*_STANDARD, *(getattr(operator, name) for name in _OPERATORS.split())]}


class NotPlainData(ValueError):
    """An object cannot be written as plain data, or a document names something that it may not."""


class Deferred(Generic[Item]):
    """A part of a document that is read only when it is needed, since it is large or may import modules."""

    _read: Callable[[], Item]

    def __init__(self, item: Item) -> None:
        vars(self)["item"] = item

    @functools.cached_property
    def item(self) -> Item:
        with compiling:  # so that two threads do not each read a copy
            return vars(self)["item"] if "item" in vars(self) else vars(self).setdefault("item", self._read())


def encode(item: object, cells: Sequence[Cell] = ()) -> bytes:
    """Of all cells, it may hold only `cells`, which are stored as their indices."""
    try:
        with collector_paused():
            return _Writer({id(cell): (number, cell) for number, cell in enumerate(cells)}).document(item)
    except RecursionError:
        raise NotPlainData("it contains itself") from None


def decode(document: bytes, cells: Sequence[Cell] = ()) -> Any:
    return _Reader(document, list(cells)).item()


class _Writer:
    def __init__(self, shared: dict[int, tuple[int, object]]) -> None:
        self._shared = shared  # by id, the objects that later parts refer to by number, in the order of reading
        self._bytes = bytearray()

    def document(self, item: object) -> bytes:
        text = json.dumps(self.write(item), separators=(",", ":"), check_circular=False).encode()
        return b"".join([len(text).to_bytes(HEADER_BYTES), text, self._bytes])

    def write(self, item: object) -> Json:
        return self.each([item])[0]

    def each(self, items: Iterable[Any]) -> list[Json]:
        written = []
        for item in items:  # a warm start hashes a model's whole graph, so the common cases make no call
            kind: Any = type(item)
            if kind in _ATOMS:
                written.append(item)
            elif kind is tuple:
                written.append({"tuple": item if _ATOMS.issuperset(map(type, item)) else self.each(item)})
            elif id(item) in self._shared:
                written.append({"shared": [self._shared[id(item)][0]]})
            else:
                written.append(_writer_for(kind)(self, item))
        return written

    def _sharing(self, item: object, written: Json) -> Json:
        self._shared[id(item)] = len(self._shared), item
        return written

    def _refuse(self, item: object) -> Json:
        raise NotPlainData(f"it holds a {type(item).__name__}")

    def _dict(self, item: dict[Any, Any]) -> Json:
        return {"dict": [self.each(item), self.each(item.values())]}

    def _set(self, item: set[Any] | frozenset[Any]) -> Json:
        return {type(item).__name__: self.each(sorted(item, key=repr))}  # the order of strings differs by process

    def _blob(self, item: bytes) -> Json:
        self._bytes += item
        return {"bytes": [len(self._bytes) - len(item), len(self._bytes)]}

    def _dtype(self, dtype: DType) -> Json:
        return {"dtype": [_dtype_name(dtype)]}

    def _array(self, array: np.ndarray) -> Json:
        if len(self._bytes) + array.nbytes > LARGEST:
            raise NotPlainData("it is too large")
        content = self.each(array.ravel().tolist()) if array.dtype.hasobject else self._blob(array.tobytes())
        return self._sharing(array, {"array": [content, self._dtype(array.dtype), list(array.shape)]})

    def _scalar(self, scalar: np.generic) -> Json:
        return {"scalar": [self._array(np.array(scalar))]}

    def _name(self, item: Any) -> Json:
        is_standard = STANDARD.get(getattr(item, "__name__", "")) is item
        name = ["", item.__name__] if is_standard else [item.__module__ or "", getattr(item, "__qualname__", "")]
        if _named(*name) is not item:
            self._refuse(item)
        return self._sharing(item, {"name": name})

    def _primitive(self, primitive: Primitive) -> Json:
        if primitives.get(primitive.name) is not primitive:
            self._refuse(primitive)
        return self._sharing(primitive, {"primitive": [primitive.name]})

    def _partial(self, item: functools.partial[Any]) -> Json:
        return {"partial": self.each([item.func, item.args, item.keywords])}

    def _member(self, member: Enum) -> Json:
        return {"member": self.each([type(member), member.value])}

    def _record(self, record: tuple[Any, ...]) -> Json:
        return {"record": self.each([type(record), *record])}

    def _instance(self, item: Any) -> Json:
        state = item.__getstate__() or {}
        if not isinstance(state, dict):  # it has slots
            self._refuse(item)
        derived = _derived_attributes(item.__class__)
        state = {name: x for name, x in state.items() if name not in derived}
        return self._sharing(item, {"instance": self.each([type(item), " ".join(state), *state.values()])})

    def _scope(self, scope: Scope) -> Json:
        """An atom may be made of the sizes before it, so the scope is filled step by step."""
        steps = [self._sharing(scope, {"empty_scope": []})]
        steps += [{"atom": self.each([scope, *atom])} for atom in scope.atoms]
        return {"scope": [steps, self.each(scope.guards.values()), scope.is_open]}

    def _size(self, size: Symbolic) -> Json:
        return {"size": [self.write(size.scope), [[factor, *term] for term, factor in size.terms.items()]]}

    def _var(self, var: Var) -> Json:
        return self._sharing(var, {"var": self.each([var.type, var.constant, var.invariant])})

    def _node(self, node: Node) -> Json:
        return {"node": self.each([node.primitive, node.inputs, node.outputs, node.params])}

    def _graph(self, graph: Graph) -> Json:
        state = {x.name: getattr(graph, x.name) for x in fields(graph) if x.name not in ("nodes", "derived")}
        if isinstance(graph, Subgraph):
            return self._sharing(graph, {"subgraph": self.each([state, graph.nodes])})
        return self._sharing(graph, {"graph": self.each([state, Deferred(graph.nodes)])})

    def _deferred(self, deferred: Deferred[Any]) -> Json:
        """Its primitives are named outside it, so that one whose module has not been imported shows at once."""
        inner, known = _Writer(dict(self._shared)), len(self._shared)
        document = self._blob(inner.document(deferred.item))
        used = [x for _, x in inner._shared.values() if isinstance(x, Primitive)]
        return {"deferred": [document, known, *self.each(used)]}


_ATOMS = frozenset({int, float, str, bool, NoneType})

_BY_TYPE: dict[type, Callable[[_Writer, Any], Json]] = {
    list: _Writer.each,
    dict: _Writer._dict,
    set: _Writer._set,
    frozenset: _Writer._set,
    bytes: _Writer._blob,
    complex: lambda _, number: {"complex": [number.real, number.imag]},
    functools.partial: _Writer._partial,
    Scope: _Writer._scope,
    Symbolic: _Writer._size,
    Var: _Writer._var,
    Node: _Writer._node,
    Deferred: _Writer._deferred,
}
_BY_BASE: dict[Any, Callable[[_Writer, Any], Json]] = {
    np.dtype: _Writer._dtype,
    np.ndarray: _Writer._array,
    np.generic: _Writer._scalar,
    type | FunctionType | type(max) | type(functools.cache(max)): _Writer._name,
    Primitive: _Writer._primitive,
    Graph: _Writer._graph,
    Enum: _Writer._member,
    tuple: _Writer._record,
    Cell | Interpreter | Scope | dict | list | set | frozenset | int | float | str | Exception: _Writer._refuse,
}


@functools.cache
def _writer_for(kind: type) -> Callable[[_Writer, Any], Json]:
    by_base = (writer for base, writer in _BY_BASE.items() if issubclass(kind, base))
    is_own = kind.__module__.startswith("secant.")
    return _BY_TYPE.get(kind) or next(by_base, _Writer._instance if is_own else _Writer._refuse)


@functools.cache
def _derived_attributes(kind: type) -> frozenset[str]:
    members = (pair for base in kind.__mro__ for pair in vars(base).items())
    return frozenset({"__orig_class__", *(name for name, x in members if isinstance(x, functools.cached_property))})


@functools.cache
def _dtype_name(dtype: DType) -> str:
    if dtype.fields or not dtype.isnative:
        raise NotPlainData(f"it holds an array of {dtype}")
    return dtype.char if dtype.hasobject else dtype.str if dtype.kind in "SU" else dtype.name


def _named(module: str, name: str) -> Any:
    found: Any = None
    if not module:
        found = STANDARD.get(name)
    elif module.startswith("secant.") and "__" not in module:
        found = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        found = found if getattr(found, "__module__", None) == module else None  # not what the module has imported
    if found is None:
        raise NotPlainData(f"{module}.{name} is not a class or a module-level function of secant's")
    return found


class _StoredGraph(Graph):
    """Its nodes are read when they are first needed. A warm start finds the compiled program without them."""

    _nodes: Deferred[list[Node]]

    @functools.cached_property
    def nodes(self) -> list[Node]:  # type: ignore[override]
        return self._nodes.item


class _Reader:
    """JSON's parser calls the method of each tag, innermost first, with parts that have been read already."""

    def __init__(self, document: bytes, shared: list[Any]) -> None:
        end = HEADER_BYTES + int.from_bytes(document[:HEADER_BYTES])
        self._text, self._bytes, self._shared = document[HEADER_BYTES:end], memoryview(document)[end:], shared

    def item(self) -> Any:
        def built(tagged: list[tuple[str, list[Any]]]) -> Any:
            ((tag, parts),) = tagged
            return tuple(parts) if tag == "tuple" else getattr(self, f"_read_{tag}")(*parts)

        try:
            with collector_paused():
                return json.loads(self._text, object_pairs_hook=built)
        except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
            raise NotPlainData(str(error)) from error

    def _sharing(self, item: Item) -> Item:
        self._shared.append(item)
        return item

    def _read_shared(self, number: int) -> object:
        return self._shared[number]

    def _read_dict(self, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
        return dict(zip(keys, values))

    def _read_set(self, *items: object) -> set[object]:
        return set(items)

    def _read_frozenset(self, *items: object) -> frozenset[object]:
        return frozenset(items)

    def _read_complex(self, real: float, imaginary: float) -> complex:
        return complex(real, imaginary)

    def _read_bytes(self, start: int, end: int) -> bytes:
        return bytes(self._bytes[start:end])

    def _read_dtype(self, name: str) -> DType:
        return np.dtype(name)

    def _read_array(self, content: bytes | list[Any], dtype: DType, shape: list[int]) -> np.ndarray:
        flat = np.fromiter(content, object).astype(dtype) if dtype.hasobject else np.frombuffer(bytes(content), dtype)
        return self._sharing(flat.reshape(shape).copy())

    def _read_scalar(self, array: np.ndarray) -> object:
        return array[()]

    def _read_name(self, module: str, name: str) -> object:
        return self._sharing(_named(module, name))

    def _read_primitive(self, name: str) -> Primitive:
        return self._sharing(primitives[name])

    def _read_partial(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Callable[..., Any]:
        return functools.partial(function, *arguments, **keywords)

    def _read_member(self, kind: type[Enum], value: object) -> Enum:
        return Enum.__new__(kind, value)

    def _read_record(self, kind: type[tuple[Any, ...]], *items: object) -> tuple[Any, ...]:
        return tuple.__new__(kind, items)

    def _read_instance(self, kind: type[Any], names: str, *values: object) -> object:
        item, state = object.__new__(kind), dict(zip(names.split(), values))
        item.__setstate__(state) if hasattr(kind, "__setstate__") else vars(item).update(state)
        return self._sharing(item)

    def _read_empty_scope(self) -> Scope:
        return self._sharing(Scope())

    def _read_atom(self, scope: Scope, *parts: Any) -> None:
        scope.add_atom(Atom(*parts))

    def _read_scope(self, steps: list[Any], guards: list[Guard], is_open: bool) -> Scope:
        scope: Scope = steps[0]
        scope.guards, scope.is_open = {(id(guard.size), guard.relation): guard for guard in guards}, is_open
        return scope

    def _read_size(self, scope: Scope, terms: list[list[int]]) -> Size:
        return scope.polynomial({tuple(term): factor for factor, *term in terms})

    def _read_var(self, type: Any, constant: np.ndarray | None, invariant: bool) -> Var:
        return self._sharing(Var(type, constant=constant, invariant=invariant))

    def _read_node(self, primitive: Primitive, inputs: Any, outputs: Any, params: dict[str, Any]) -> Node:
        node = Node(primitive, inputs, outputs, params, origin=None)
        for var in outputs:
            var.node = node
        return node

    def _read_graph(self, state: dict[str, Any], nodes: Deferred[list[Node]]) -> Graph:
        graph = _StoredGraph(nodes=[], **state)
        del graph.nodes
        graph._nodes = nodes
        return self._sharing(graph)

    def _read_subgraph(self, state: dict[str, Any], nodes: list[Node]) -> Subgraph:
        return self._sharing(Subgraph(nodes=nodes, **state))

    def _read_deferred(self, document: bytes, known: int, *used: Primitive) -> Deferred[Any]:
        deferred: Deferred[Any] = object.__new__(Deferred)
        shared = self._shared[:known]
        deferred._read = lambda: _Reader(document, list(shared)).item()
        return deferred
