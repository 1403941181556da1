"""Stopping at the first NaN."""

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from secant.backends.reference.backend import ReferenceBackend
from secant.base.caching import empty_all
from secant.base.dtypes import INEXACT
from secant.base.errors import SecantError
from secant.core.backend import Executable, to_host
from secant.core.graph import Graph
from secant.core.observing import Observer, current_origin, origins_wanted
from secant.core.primitive import Primitive
from secant.core.value import Concrete
from secant.debug.modes import observed_by


class NanError(SecantError, FloatingPointError):
    """An op gave NaN while `stop_at_nan` was on. `op`, `file`, `line` and, in a model, `place` say where."""

    file = ""
    line = 0


@contextmanager
def stop_at_nan() -> Iterator[None]:
    """Raise a `NanError` at the first op that gives NaN, naming the op and the line of yours that called it.

    Inside the `with` block, jitted functions, loops and models are traced again and run op by op, which is slow. For
    the backward pass, the line is that of the forward op.

    >>> f = sc.jit(lambda x: sc.log(x - 2) * 3)
    >>> try:
    ...     with sc.debug.stop_at_nan():
    ...         f(sc.asarray([3.0, 1.0]))
    ... except sc.debug.NanError as error:
    ...     print(str(error).splitlines()[0])
    log: it gave NaN at [1] of float32[2], from -1.0.
    """
    checker = _Checker()
    origins_wanted.append(checker)
    try:
        empty_all()  # what was traced before has no origins
        with observed_by(checker):
            yield
    finally:
        origins_wanted.remove(checker)


class _Checker(Observer):
    def around_op(self, run: Callable[..., Any], primitive: Primitive) -> Callable[..., Any]:
        if primitive.family == "view":  # it computes nothing, and is how a deliberate NaN fills a tensor
            return run

        def checked(*operands: Concrete) -> Any:
            result = run(*operands)
            for value in filter(_has_nan, result if primitive.many_results else [result]):
                raise _error(primitive, operands, value)
            return result

        return checked

    def around_program(self, program: Executable, graph: Graph) -> Executable:
        return _OpByOp().compile(graph)


class _OpByOp(ReferenceBackend):
    """Walks graphs, loops and branches in Python, and leaves each op to its own device, as an eager call."""

    def execute(
        self, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any], device: str | None
    ) -> Any:
        if primitive.family == "control":
            return super().execute(primitive, operands, params, device)
        return primitive.execute(operands, params, device)


def _has_nan(value: Concrete) -> bool:
    with np.errstate(invalid="ignore"):
        return value.dtype in INEXACT and bool(np.isnan(to_host(value)).any())


def _error(primitive: Primitive, operands: Sequence[Concrete], result: Concrete) -> NanError:
    origin = current_origin()
    assert origin is not None
    op = origin.op or primitive.name
    where = np.unravel_index(np.isnan(to_host(result)).argmax(), to_host(result).shape)
    subject = "the backward pass" if origin.is_backward else "it"
    text = f"{subject} gave NaN" + f" at {list(map(int, where))} of {result.type}" * bool(result.ndim)
    text += f", in its step {primitive.name}" * (primitive.name != op)
    if primitive.family == "elementwise":
        numbers = [str(np.broadcast_to(to_host(x), to_host(result).shape)[where]) for x in operands]
        text += f", from {' and '.join(numbers)}"
    text += "." + " An operand held NaN already." * any(map(_has_nan, operands))
    text += f'\n  File "{origin.file}", line {origin.line}, in {origin.function}'
    if source := linecache.getline(origin.file, origin.line).strip():
        text += f"\n    {source}"
    error = NanError(text + "\n" * bool(origin.place))
    error.op, error.place, error.file, error.line = op, origin.place, origin.file, origin.line
    return error
