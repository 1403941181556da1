"""Jinja's immutable sandbox, with limits on time, memory and output, for templates that come from a file.

Jinja only keeps a template from Python's internals. Here every expression that makes a value also reports it to a
`Budget`, which reads the clock. An operation whose result can be far larger than its operands is estimated beforehand.
"""

import functools
import itertools
import json
import re
import string
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from types import GeneratorType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError, safe_range
from jinja2.visitor import NodeTransformer

LONGEST_SOURCE = 1 << 17
# Each limit has a part that grows with the size of the input. Sizes count characters, and ITEM for each other object.
SECONDS, SECONDS_PER_CHARACTER = 2.0, 4e-6
LARGEST_VALUE, VALUE_PER_CHARACTER = 1 << 21, 16
ALL_VALUES, ALL_PER_CHARACTER = 1 << 26, 256
ITEM = 16
DEEPEST = 100
LARGEST_INTEGER_BITS = 4096


class LimitError(jinja2.TemplateError):
    """The template takes too long, or makes too much."""


class RaisedError(jinja2.TemplateError):
    """The template called `raise_exception`."""


class Budget:
    """What one rendering may still spend. Time is the thread's own, so a busy machine fails no template."""

    def __init__(self, inputs: object) -> None:
        # By id: a container's size and depth, and the container, so that the id stays its own
        self._measured: dict[int, tuple[int, int, object]] = {}
        size, _ = self.measure(inputs)
        self._seconds = SECONDS + SECONDS_PER_CHARACTER * size
        self._deadline = time.thread_time() + self._seconds
        self._largest = LARGEST_VALUE + VALUE_PER_CHARACTER * size
        self._left = ALL_VALUES + ALL_PER_CHARACTER * size

    def measure(self, value: object) -> tuple[int, int]:
        """A value's size and depth as it would print, so a list that it holds twice counts twice."""
        if isinstance(value, str):
            return len(value), 0
        if isinstance(value, int):
            require_short_integer(value.bit_length())
            return value.bit_length() // 3, 0
        if not (_is_container(value) and isinstance(value, Collection)):
            return ITEM, 0
        if id(value) not in self._measured:
            parts = [self.measure(x) for x in ((*value, *value.values()) if isinstance(value, dict) else value)]
            depth = 1 + max((depth for _, depth in parts), default=0)
            if depth > DEEPEST:
                raise LimitError(f"it nests values more than {DEEPEST} deep")
            self._measured[id(value)] = sum(ITEM + size for size, _ in parts), depth, value
        return self._measured[id(value)][:2]

    def allow(self, size: int) -> None:
        if size > self._largest:
            raise LimitError(f"it makes a text or a list of more than {self._largest:,} characters")
        if time.thread_time() > self._deadline:
            raise LimitError(f"it runs for more than {self._seconds:.1f} s")

    def charge(self, value: Any) -> Any:
        """Pay for a value that has just been made, and return it."""
        if isinstance(value, GeneratorType):
            return (self.charge(item) for item in value)
        is_known = id(value) in self._measured
        self.allow(self.measure(value)[0])
        if isinstance(value, str):
            self._left -= len(value)
        elif not is_known and _is_container(value):
            self._left -= ITEM * (len(value) + 8)
        if self._left < 0:
            raise LimitError("it uses too much memory")
        return value


def _is_container(value: object) -> bool:
    return isinstance(value, _CONTAINERS)


def require_short_integer(bits: int) -> None:
    if bits > LARGEST_INTEGER_BITS:
        raise LimitError(f"it makes an integer of more than {LARGEST_INTEGER_BITS} bits")


_CONTAINERS: tuple[type, ...] = (list, tuple, dict, set, type({}.keys()), type({}.values()), type({}.items()))
_budget: ContextVar[Budget] = ContextVar("template_budget")


def _size(value: object) -> int:
    return _budget.get().measure(value)[0]


def _extent(arguments: Collection[object]) -> int:
    """How long some arguments are, where an integer stands for a width or a count."""
    return sum(abs(x) if isinstance(x, int) else _size(x) for x in arguments)


def _formatted(pattern: object, arguments: Collection[object]) -> int:
    """For `%`, `format` and strftime: each field may be as wide as any number in the pattern, or hold any argument."""
    text = str(pattern)
    widest = max((int(digits[:20]) for digits in re.findall(r"(?!0)\d+", text)), default=0)
    return (text.count("%") + text.count("{")) * (widest + (_extent if "*" in text else _size)(arguments))


def _with_braces(pattern: str, arguments: Collection[object]) -> int:
    if any("{" in (spec or "") for _, _, spec, _ in string.Formatter().parse(pattern)):
        raise LimitError("it formats with a width that is itself a field")
    return _formatted(pattern, arguments)


def _replaced(text: object, arguments: tuple[object, ...]) -> int:
    """Keywords may come in any order, so each pair of arguments is tried as the old text and the new."""
    pairs = itertools.permutations(map(str, arguments[:3]), 2)
    return max((str(text).count(old) * len(new) for old, new in pairs), default=0)


def _as_json(value: object, arguments: Collection[object]) -> int:
    size, depth = _budget.get().measure(value)
    return (1 + size // ITEM * depth) * _extent([x for x in arguments if x is not None]) // 4


def _searched(text: object, arguments: Collection[object]) -> int:
    """These take the product of two lengths in time, at many characters a nanosecond."""
    return _size(text) * _size(arguments) // 1024


# A filter or a method -> a bound on what it makes, from its subject and its other arguments
ESTIMATES: dict[str, Callable[[Any, tuple[Any, ...]], int]] = {
    **dict.fromkeys(["center", "ljust", "rjust", "zfill"], lambda _, arguments: _extent(arguments)),
    **dict.fromkeys(["batch", "slice", "round"], lambda _, arguments: ITEM * _extent(arguments)),
    **dict.fromkeys(["trim", "strip", "lstrip", "rstrip", "rfind", "rindex", "rsplit", "rpartition"], _searched),
    "indent": lambda text, arguments: (len(str(text).splitlines()) + 1) * _extent(arguments),
    "replace": _replaced,
    "tojson": _as_json,
}
FILTER_ESTIMATES = ESTIMATES | {
    "format": _formatted,
    "join": lambda items, arguments: len(items) * sum(map(_size, arguments)),
    "sum": lambda items, arguments: len(items) * _size(items) // 1024 if any(map(_is_container, arguments)) else 0,
}
METHOD_ESTIMATES = ESTIMATES | {
    "format": _with_braces,
    "join": lambda separator, arguments: len(separator) * sum(map(len, arguments)),
}
# The other methods of texts, numbers and containers that a template may call. Each is linear in its operands.
LINEAR_METHODS = re.compile(
    r"is[a-z]+|lower|upper|title|capitalize|casefold|swapcase|startswith|endswith|removeprefix|removesuffix"
    r"|find|index|count|split|splitlines|partition|get|items|keys|values|copy"
)
UNBOUNDED_FILTERS = ("pprint", "striptags", "urlize", "wordwrap")


def _listed(items: Any) -> Any:
    return list(items) if isinstance(items, Iterator | jinja2.runtime.LoopContext) else items


def _metered(name: str, function: Callable[..., object]) -> Callable[..., object]:
    """A filter or a test that pays for its result. It raises without a budget, so Jinja cannot fold it."""
    first, estimate = int(hasattr(function, "jinja_pass_arg")), FILTER_ESTIMATES.get(name)

    @functools.wraps(function)
    def metered(*arguments: object, **keywords: object) -> object:
        budget = _budget.get()
        if estimate:
            subject, others = arguments[first], arguments[first + 1 :]
            subject = budget.charge(_listed(subject)) if name in ("join", "sum") else subject
            budget.allow(estimate(subject, (*others, *keywords.values())))
            arguments = (*arguments[:first], subject, *others)
        return budget.charge(function(*arguments, **keywords))

    return metered


class _Metering(NodeTransformer):
    """Passes what a template makes or writes through a filter, which charges for it. Each iteration calls one too."""

    def generic_visit(self, node: nodes.Node, *arguments: object, **keywords: object) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_charged(nodes.Const(None))))
            node.test = node.test and _charged(node.test)
        elif isinstance(node, nodes.Output):
            node.nodes = [_through("string", child) for child in node.nodes]
        elif isinstance(node, nodes.Concat):
            return _through("join", _charged(nodes.List(node.nodes)))
        elif _makes_value(node):
            return _charged(node)
        return node


def _makes_value(node: nodes.Node) -> bool:
    """Of the expressions that the sandbox has no hook for. A comparison makes little, but can take long."""
    if isinstance(node, nodes.Getitem):
        return isinstance(node.arg, nodes.Slice)
    return (
        node.ctx == "load"
        if isinstance(node, nodes.Tuple)
        else isinstance(node, nodes.List | nodes.Dict | nodes.Compare)
    )


def _through(filter: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, filter, [], [], None, None)


def _charged(node: nodes.Node) -> nodes.Filter:
    return _through("charge", node)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training. It changes nothing in the output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Namespace(jinja2.utils.Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # it can change after it is measured, so it must not print what it holds


def _raise_exception(message: object) -> NoReturn:
    raise RaisedError(str(message))


def _strftime_now(pattern: str) -> str:
    _budget.get().allow(_formatted(pattern, [" " * 32]))
    return datetime.now().strftime(pattern)


def _range(*arguments: int) -> range:
    if any(abs(x) >> 48 for x in arguments):  # larger ones can be chosen to have one hash
        raise LimitError("it makes a range of huge numbers")
    return safe_range(*arguments)


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """transformers' filter, which unlike Jinja's does not escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self) -> None:
        extensions = [_GenerationTag, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=extensions)
        filters = {**self.filters, "tojson": _tojson}
        self.filters = {name: _metered(name, own) for name, own in filters.items() if name not in UNBOUNDED_FILTERS}
        self.filters["charge"] = jinja2.pass_context(lambda _, value: _budget.get().charge(value))
        tests: dict[str, Any] = self.tests
        self.tests = {name: _metered("", test) for name, test in tests.items()}
        del self.globals["lipsum"]
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        self.globals.update(range=_range, namespace=_Namespace)

    def unsafe_undefined(self, obj: object, attribute: str) -> jinja2.Undefined:
        if attribute.startswith("_"):  # Jinja would print it as an empty text
            raise SecurityError(f"it reaches for Python's attribute {attribute!r}")
        return super().unsafe_undefined(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> object:
        budget = _budget.get()
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            require_short_integer((abs(left).bit_length() - 1) * right)
        elif operator == "*":
            for repeated, count in ((left, right), (right, left)):
                if isinstance(repeated, str | list | tuple) and isinstance(count, int):
                    budget.allow(_size(repeated) * count)
        elif operator == "%" and isinstance(left, str):
            budget.allow(_formatted(left, right if isinstance(right, tuple) else (right,)))
        return budget.charge(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> object:
        budget = _budget.get()
        own = [value for name, value in keywords.items() if name not in ("_loop_vars", "_block_vars")]
        budget.allow(sum(map(_size, (*arguments, *own))))
        if not isinstance(function, jinja2.Undefined):
            method = getattr(function, "__wrapped__", function)  # Jinja wraps str.format
            subject = getattr(method, "__self__", None)
            if isinstance(subject, (str, int, float, type, *_CONTAINERS)):
                if estimate := METHOD_ESTIMATES.get(method.__name__):
                    arguments = budget.charge(tuple(map(_listed, arguments)))
                    budget.allow(estimate(subject, (*arguments, *own)))
                elif not LINEAR_METHODS.fullmatch(method.__name__):
                    raise SecurityError(f"it calls the method {method.__name__!r}, which a template may not")
        return budget.charge(super().call(context, function, *arguments, **keywords))


@functools.lru_cache(16)
def _compiled(source: str) -> jinja2.Template:
    if len(source) > LONGEST_SOURCE:
        raise LimitError(f"it is longer than {LONGEST_SOURCE:,} characters")
    sandbox = _Sandbox()
    tree = _Metering().visit(sandbox.parse(source))
    return sandbox.from_string(tree.set_lineno(1).set_environment(sandbox))


def render(source: str, variables: Mapping[str, object]) -> str:
    """The template's output. The variables must be plain data, since a template can call the methods of any other."""
    template = _compiled(source)
    token = _budget.set(budget := Budget(dict(variables)))
    try:
        pieces, length = [], 0
        for piece in template.generate(variables):
            pieces.append(piece)
            budget.allow(length := length + len(piece))
        return "".join(pieces)
    finally:
        _budget.reset(token)
