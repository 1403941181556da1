"""Which variables and attributes a function's code names, and what it does with them, read from its bytecode.

Every pattern here only ever narrows a use. Code that matches none, as on a new version of Python, counts as a read.
"""

import dis
import enum
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

_PADDING = frozenset({"EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL"})
_CONSTANTS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "STORE_ATTR", "DELETE_ATTR"})
_COLLECTING = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "update"})
_PROBING = frozenset({"getattr", "hasattr"})
_REFLECTING = frozenset({"vars", "__dict__", "asdict", "astuple", "attrgetter", "__getattribute__", "MATCH_CLASS"})


class Use(enum.Flag):
    NONE = 0
    STORE = enum.auto()  # x = ...
    UPDATE = enum.auto()  # x += ..., x.append(...) or x[key] = ..., which bring nothing of x into the result
    LENGTH = enum.auto()  # len(x)
    READ = enum.auto()
    PROBE = enum.auto()  # getattr(obj, "x", default), which also notices that x is absent


class Step(NamedTuple):
    is_attribute: bool  # else a subscript
    key: Any


class Names(NamedTuple):
    variables: dict[str, Use]  # globals and those of enclosing functions
    attributes: dict[str, Use]
    paths: list[tuple[str, tuple[Step, ...]]]  # each read of a variable but by len, with its steps: self.layers[0]
    imports: list[str]
    strings: set[str]  # its constants, which may be names too
    reflected: set[str | None]  # the variables from which it reads attributes by computed names. None: from any object


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Of a function's code, and of the functions and classes that it defines."""
    uses: dict[tuple[bool, str], Use] = defaultdict(lambda: Use.NONE)
    reads: Counter[tuple[bool, str]] = Counter()
    paths, imports, reflected = [], [], set[str | None]()
    for part in _nested(code):
        ops = [op for op in dis.get_instructions(part) if op.opname not in _PADDING]
        for i, op in enumerate(ops):
            if op.opname in _REFLECTING:
                reflected.add(None)
            if op.opname == "IMPORT_NAME":
                imports.append(op.argval)
            if not _is_named(op):
                continue
            name = op.opname in _ATTRIBUTES, op.argval
            if op.opname.startswith(("STORE", "DELETE")):
                is_augmented = _is_augmented(ops[max(i - 2, 0) : i])
                uses[name] |= Use.UPDATE if is_augmented else Use.STORE
                reads[name] -= is_augmented  # it was loaded only to be updated
                continue
            use = _narrow_use(ops, i)
            uses[name] |= use
            reads[name] += not use
            if op.opname not in _ATTRIBUTES:
                steps = _steps(ops, i + 1)
                if not all(step.is_attribute for step in steps) or _narrow_use(ops, i + len(steps)) is not Use.LENGTH:
                    paths.append((op.argval, steps))
            if op.argval in _PROBING and (probed := _probed(ops, i)):
                uses[True, probed] |= Use.READ | Use.PROBE
            elif op.argval in _PROBING | _REFLECTING:
                is_of_global = op.argval in _PROBING and ops[i + 1].opname == "LOAD_GLOBAL"
                reflected.add(ops[i + 1].argval if is_of_global else None)
    for name in +reads:
        uses[name] |= Use.READ
    variables, attributes = ({name: use for (own, name), use in uses.items() if own == kind} for kind in (False, True))
    strings = {x for part in _nested(code) for x in part.co_consts if isinstance(x, str)}
    return Names(variables, attributes, paths, imports, strings, reflected)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_named(op: dis.Instruction) -> bool:
    """Whether it loads, stores or deletes an attribute, or a variable that is not local."""
    return op.opname in _ATTRIBUTES or op.opname.endswith(("_GLOBAL", "_GLOBALS", "DEREF", "LOAD_NAME"))


def _is_augmented(before_store: Sequence[dis.Instruction]) -> bool:
    ops = [op for op in before_store if op.opname != "SWAP"]
    return bool(ops) and ops[-1].opname == "BINARY_OP" and ops[-1].argrepr.endswith("=")


def _is_subscript(op: dis.Instruction) -> bool:
    return op.opname == "BINARY_SUBSCR" or (op.opname == "BINARY_OP" and op.argrepr == "[]")


def _is_simple_load(op: dis.Instruction) -> bool:
    return op.opname.startswith("LOAD_") and op.opname not in _ATTRIBUTES


def _steps(ops: Sequence[dis.Instruction], i: int) -> tuple[Step, ...]:
    """The attributes and constant subscripts from this instruction on. Code never ends with a load."""
    if ops[i].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return Step(True, ops[i].argval), *_steps(ops, i + 1)
    if ops[i].opname in _CONSTANTS and _is_subscript(ops[i + 1]):
        return Step(False, ops[i].argval), *_steps(ops, i + 2)
    return ()


def _narrow_use(ops: Sequence[dis.Instruction], i: int) -> Use:
    """How the value loaded here is used, if only for its length or for an update. Otherwise Use.NONE."""
    start = i
    while ops[start].opname == "LOAD_ATTR":
        start -= 1
    is_whole_argument = _is_simple_load(ops[start]) and ops[i + 1].opname == "CALL" and ops[i + 1].arg == 1
    if is_whole_argument and ops[start - 1].opname == "LOAD_GLOBAL" and ops[start - 1].argval == "len":
        return Use.LENGTH
    while ops[i + 1].opname in _CONSTANTS and _is_subscript(ops[i + 2]):
        i += 2
    following = ops[i + 1]
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _COLLECTING:
        return Use.UPDATE
    if _is_simple_load(following) and (ops[i + 2].opname, ops[i + 2].arg) in (("STORE_SUBSCR", None), ("COPY", 2)):
        return Use.UPDATE
    return Use.NONE


def _probed(ops: Sequence[dis.Instruction], i: int) -> str | None:
    """The name in `getattr(path, "name")` or `getattr(path, "name", default)`, whose function is loaded here."""
    if not _is_simple_load(ops[i + 1]):
        return None
    i += 2 + sum(1 if step.is_attribute else 2 for step in _steps(ops, i + 2))
    if ops[i].opname != "LOAD_CONST" or not isinstance(ops[i].argval, str):
        return None
    has_default = _is_simple_load(ops[i + 1])
    end = ops[i + 1 + has_default]
    return ops[i].argval if end.opname == "CALL" and end.arg == 2 + has_default else None
