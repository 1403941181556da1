"""Tracing one eager call of a public op, to find out whether a program can stand in for it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base import dtypes
from secant.core.backend import DEFAULT_DEVICE
from secant.core.cells import Cell, Frame
from secant.core.graph import Graph, Var
from secant.core.rng_counter import Counter
from secant.core.strided import Strided
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Concrete, Value
from secant.interpreters.staging import Staging
from secant.ops._support.call_forms import FLOAT_OPERAND, INT_OPERAND, Form, parts_of
from secant.ops._support.conversion import TracedScalar
from secant.tensor import Tensor, lane, wrap


class Operand(NamedTuple):
    kind: Any  # its token in the form
    strides: tuple[int, ...] | None


class CallTrace(NamedTuple):
    graph: Graph  # its inputs are the operands, and then the counter's state
    operands: list[Operand]
    container: type | None  # of the results, if there are several
    are_views: list[bool]  # whether each result counts as cut from the first argument
    counter: Counter | None  # of the generator that it draws from
    draws: int


class _NotCacheable(Exception):
    pass


class _CallStaging(Staging):
    pass


def is_tracing_a_call() -> bool:
    """For an op that checks its operands' numbers in Python only where they are known. Here they are not, but an
    eager call must still fail, so the check has to become a part of the program."""
    return type(this_thread.staging) is _CallStaging


def _refuse() -> Value:
    raise _NotCacheable


def trace_call(
    function: Callable[..., Any], form: Form, arguments: Sequence[Any], keywords: dict[str, Any], given: Sequence[Any]
) -> CallTrace | None:
    """None if the call does more than draw random numbers and compute new tensors: if it reads its operands' numbers
    in Python, writes to one, or raises. `given` are the operands, as the form describes them."""
    try:
        with _CallStaging(device=DEFAULT_DEVICE) as staging:
            return _Tracer(staging, iter(form.tokens[2:]), iter(given)).trace(function, arguments, keywords)
    except Exception:  # the uncached call raises it again, if it is the user's
        return None


class _Tracer:
    def __init__(self, staging: Staging, tokens: Iterator[Any], given: Iterator[Any]) -> None:
        self.staging, self.tokens, self.given = staging, tokens, given
        self.operands: list[Operand] = []
        self.stand_ins: list[tuple[Tensor, Value]] = []
        self.counter: Counter | None = None

    def trace(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> CallTrace:
        with Frame(self._state) as frame:
            arguments = list(map(self._stand_in, arguments))
            result = function(*arguments, **{name: self._stand_in(x) for name, x in keywords.items()})
        tensors = list(result) if isinstance(result, tuple | list) else [result]
        is_new = all(type(x) is Tensor and vars(x).keys() <= {"_value", "_viewed", "_made_in"} for x in tensors)
        if not is_new or any(x._value is not value or id(x) in map(id, tensors) for x, value in self.stand_ins):
            raise _NotCacheable
        are_views = [self._is_view(x, arguments) for x in tensors]
        draws = sum(self._draws(cell, self.staging.var_of(value)) for cell, value in frame.written.values())
        container = None if type(result) is Tensor else type(result)
        graph = self.staging.graph([x._value for x in tensors])
        return CallTrace(graph, self.operands, container, are_views, self.counter, draws)

    def _stand_in(self, argument: Any) -> Any:
        token = next(self.tokens)
        if type(token) is tuple:
            parts = list(map(self._stand_in, parts_of(argument)))
            return slice(*parts) if token[0] is slice else token[0](parts)
        if token not in (Concrete, Strided, np.ndarray, FLOAT_OPERAND, INT_OPERAND):
            return argument
        operand = next(self.given)
        if operand.dtype not in dtypes.ALL:
            raise _NotCacheable
        self.operands.append(Operand(token, next(self.given).strides if token is Strided else None))
        value = self.staging.new_input(ArrayType(operand.shape, operand.dtype), pin=_refuse)
        self.stand_ins.append((wrap(value, TracedScalar if type(token) is int else Tensor), value))
        return self.stand_ins[-1][0]

    def _state(self, cell: Cell, value: Value) -> Value:
        if cell is lane:  # only vmap changes it
            return self.staging.lift(value)
        if not isinstance(cell, Counter) or self.counter:
            raise _NotCacheable
        self.counter = cell
        return self.staging.new_input(value.type, pin=_refuse)

    def _draws(self, cell: Cell, state: Var) -> int:
        """Each draw adds one to the counter."""
        if cell is not self.counter or (state.node and state.node.primitive.name != "add"):
            raise _NotCacheable
        return 1 + self._draws(cell, state.node.inputs[0]) if state.node else 0

    def _is_view(self, result: Tensor, arguments: Sequence[Any]) -> bool:
        sources = [source for ref in result._viewed if (source := ref()) is not None]
        if sources and (len(sources) > 1 or sources[0] is not arguments[0] or self.operands[0].kind is np.ndarray):
            raise _NotCacheable
        return bool(sources)
