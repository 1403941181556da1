"""The form of a call: the classes of its arguments, and how they nest.

A form is written out as one Python condition, with the expressions that give the call's key and its operands. For
`x.sum(axis=1)` that is, in short:

    if count == 1 and type(v1 := a1._value) is Concrete and type(a2 := keywords.get("axis")) is int:
        entry = dispatch_cache.get((site, 7, v1.type, a2))
"""

import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CodeType, EllipsisType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from secant.base import dtypes
from secant.base.equivalents import Count
from secant.base.errors import SecantError
from secant.core.backend import DEFAULT_DEVICE
from secant.core.cells import is_transforming
from secant.core.primitive import dispatch_cache
from secant.core.strided import Strided
from secant.core.tracing import running
from secant.core.value import Concrete
from secant.tensor import Buffer, Parameter, Tensor

MOST_TOKENS = 80

TENSORS = frozenset({Tensor, Parameter, Buffer})
FLOATS = frozenset({float, np.float32, np.float64})
# The classes whose objects are a part of the key. They must be hashable, and mean the same whenever they are equal.
SETTINGS: set[type] = {int, Count, bool, str, type, NoneType, EllipsisType, np.int64, *FLOATS, *map(type, dtypes.ALL)}

# A form is a sequence of tokens in prefix order: a class, (a class, its length), a keyword's name, or one of these.
FLOAT_OPERAND, INT_OPERAND = range(2)
Tokens: TypeAlias = tuple[Hashable, ...]


class Delivery(enum.Enum):
    """What an entry does with its result."""

    RETURN = enum.auto()
    REBIND = enum.auto()  # the first argument takes it as its new Value, and is returned
    OVERWRITE = enum.auto()  # it replaces the first operand's elements


class RetryUncached(Exception):
    """An entry cannot serve this call, and has changed nothing."""


class Leaf(NamedTuple):
    """Source text for an argument `a{n}`."""

    condition: str
    key: str = ""
    operands: str = ""


_IS_TENSOR = "type(a{n} := {path}) in TENSORS and type(v{n} := a{n}._value) is "
_LEAVES: dict[Any, Leaf] = {
    Concrete: Leaf(_IS_TENSOR + f"Concrete and v{{n}}.device == {DEFAULT_DEVICE!r}", "v{n}.type", "v{n}"),
    # A view's array is read once, since another thread may copy it out.
    Strided: Leaf(_IS_TENSOR + "Strided", "v{n}.type, (b{n} := v{n}.array).strides", "v{n}, b{n}"),
    np.ndarray: Leaf(
        "type(a{n} := {path}) is ndarray and (v{n} := a{n}.flags).c_contiguous and v{n}.aligned",
        "a{n}.shape, a{n}.dtype",
        "a{n}",
    ),
    FLOAT_OPERAND: Leaf("type(a{n} := {path}) is float", "", "array(a{n})"),
    INT_OPERAND: Leaf("type(a{n} := {path}) is int and -2**63 <= a{n} < 2**63", "", "array(a{n}, int64)"),
    NoneType: Leaf("{path} is None"),
}
_NUMBER_OPERANDS = {float: FLOAT_OPERAND, int: INT_OPERAND}

_namespace: dict[str, Any] = {
    "__name__": __name__,
    "TENSORS": TENSORS,
    "Concrete": Concrete,
    "Strided": Strided,
    "ndarray": np.ndarray,
    "array": np.array,
    "int64": dtypes.int64,
    "missing": object(),
    "running": running,
    "is_transforming": is_transforming,
    "dispatch_cache": dispatch_cache,
    "RETRIED": (SecantError, RetryUncached),
}
_form_numbers = itertools.count()


class Form:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens, self._leaves, self._numbers = tokens, list[Leaf](), itertools.count()
        rest: Iterator[Any] = iter(tokens)
        count, names = next(rest), next(rest)
        self._leaves.append(
            Leaf(f"count == {count} and {f'len(keywords) == {len(names)}' if names else 'not keywords'}")
        )
        for path in [*(f"arguments[{i}]" for i in range(count)), *(f"keywords.get({x!r}, missing)" for x in names)]:
            self._add(path, rest)
        conditions, keys, operands = (filter(None, column) for column in zip(*self._leaves))
        self.condition, self.operands = " and ".join(conditions), "".join(f"{x}, " for x in operands)
        self.key = f"(site, {next(_form_numbers)}, {', '.join(keys)})"
        # The key and the operands of a call, or None if it is not of this form after all.
        self.describe: Callable[[Any, Any, Any], tuple[Any, tuple[Any, ...]] | None] = _defined(
            "def describe(site, arguments, keywords):\n"
            "    count = len(arguments)\n"
            f"    return ({self.key}, ({self.operands})) if {self.condition} else None"
        )

    def _add(self, path: str, tokens: Iterator[Any]) -> None:
        token, n = next(tokens), next(self._numbers)
        if token in _LEAVES:
            self._leaves.append(Leaf(*(text.format(n=n, path=path) for text in _LEAVES[token])))
            return
        kind, length = token if type(token) is tuple else (token, None)
        _namespace[name := f"{kind.__name__}_{id(kind)}".replace("[", "_").replace("]", "")] = kind
        condition = f"type(a{n} := {path}) is {name}"
        if length is None:  # 0.0 and -0.0 are equal, so their text is the key
            self._leaves.append(Leaf(condition, f"a{n} or str(a{n})" if kind in FLOATS else f"a{n}"))
            return
        self._leaves.append(Leaf(condition if kind is slice else f"{condition} and len(a{n}) == {length}"))
        for part in (".start", ".stop", ".step") if kind is slice else (f"[{i}]" for i in range(length)):
            self._add(f"a{n}{part}", tokens)


_form_for = functools.lru_cache(maxsize=1024)(Form)


def form_of(arguments: tuple[Any, ...], keywords: dict[str, Any], takes_numbers: bool) -> Form | None:
    """None if the call cannot be cached. With `takes_numbers`, a Python number is an operand and no part of the key."""
    tokens: list[Any] = [len(arguments), tuple(keywords)]
    is_cacheable = _add_tokens((*arguments, *keywords.values()), tokens, takes_numbers)
    return _form_for(tuple(tokens)) if is_cacheable and len(tokens) <= MOST_TOKENS else None


def _add_tokens(arguments: Iterable[Any], tokens: list[Any], takes_numbers: bool) -> bool:
    for argument in arguments:
        kind = type(argument)
        if kind in TENSORS:
            value = argument._value
            if (type(value) is not Concrete and type(value) is not Strided) or value.device != DEFAULT_DEVICE:
                return False
            tokens.append(type(value))
        elif kind in SETTINGS or kind is np.ndarray:
            tokens.append(_NUMBER_OPERANDS.get(kind, kind) if takes_numbers else kind)
        elif kind is tuple or kind is list or kind is slice:
            parts = parts_of(argument)
            tokens.append((kind, len(parts)))
            if len(tokens) + len(parts) > MOST_TOKENS or not _add_tokens(parts, tokens, False):
                return False
        else:
            return False
    return True


def parts_of(container: Any) -> Any:
    return (container.start, container.stop, container.step) if type(container) is slice else container


def new_dispatcher(site: Any) -> Any:
    """A function that knows no form yet. Its `__code__` may be replaced with that of `dispatching_code`."""
    return _dispatcher_maker(())(site)


def dispatching_code(forms: tuple[Form, ...]) -> CodeType:
    return _dispatcher_maker(forms)(None).__code__


@functools.lru_cache(maxsize=256)
def _dispatcher_maker(forms: tuple[Form, ...]) -> Callable[[Any], Any]:
    tests = "".join(
        f"""
        if {form.condition}:
            if entry := dispatch_cache.get({form.key}):
                try:
                    return entry(arguments, {form.operands})
                except RETRIED:
                    pass
            v0 = None  # or the first argument would not be its Value's only holder
            return (site.missed if entry is None else site.uncached)(arguments, keywords)"""
        for form in forms
    )
    return _defined(f"""def make(site):
    def public(*arguments, **keywords):
        if running and is_transforming():
            return site.uncached(arguments, keywords)
        count = len(arguments){tests}
        return site.missed(arguments, keywords)
    return public""")


def _defined(text: str) -> Any:
    found: dict[str, Any] = {}
    exec(text, _namespace, found)
    return found.popitem()[1]
