"""Branches and loops in a model, the same for every format.

While a model traces a stage of its own, whatever needs concrete values raises TraceError, and that node becomes a graph
break. A user's jit or vmap allows no graph break, so there `sc.cond` and `sc.while_loop` are used.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from secant.base.contexts import set_to
from secant.base.errors import ModelError, SecantError, TraceError
from secant.base.sizes import hints, must_equal
from secant.core.tracing import this_thread
from secant.interpreters.staging import known_elements
from secant.tensor import Tensor
from secant.transforms import cond, while_loop

MOST_SCANNED = 2**24  # iterations. A larger count stands for "no limit"

_in_stage: ContextVar[bool] = ContextVar("in_stage", default=False)
_trying_scan: ContextVar[bool] = ContextVar("trying_scan", default=False)

# While branches on data are traced: for each around this point, whether it is the one that runs
branches_taken: ContextVar[tuple[Tensor, ...]] = ContextVar("branches_taken", default=())


def tracing_stage(allows_breaks: bool = True) -> AbstractContextManager[None]:
    """Mark a trace as a model's own. The body of a traced loop is one that allows no graph break."""
    return set_to(_in_stage, allows_breaks)


def allows_breaks() -> bool:
    return _in_stage.get()


def require_eager() -> None:
    """Make this node a graph break."""
    if allows_breaks():
        raise TraceError("this node runs between compiled stages.")


def _truth(predicate: Tensor) -> bool | None:
    """None if it is not known until the program runs."""
    if predicate.size != 1:
        raise ModelError(f"a condition must be one element, but has the shape {hints(predicate.shape)}.")
    known = known_elements(predicate.value)
    return None if known is None else bool(known.item())


def branch(predicate: Tensor, if_true: Callable[[], Sequence[Any]], if_false: Callable[[], Sequence[Any]]) -> list[Any]:
    truth = _truth(predicate)
    if truth is not None:
        return list(if_true() if truth else if_false())
    require_eager()
    with _may_never_run():
        return cond(predicate, side(if_true, predicate != 0), side(if_false, predicate == 0))


def side(function: Callable[[], Sequence[Any]], is_taken: Tensor) -> Callable[[], list[Any]]:
    """One side of a branch, whose checks fail only if it `is_taken`."""

    def run() -> list[Any]:
        with set_to(branches_taken, (*branches_taken.get(), is_taken.reshape(()))):
            return list(function())

    return run


def as_one_scan(attempt: Callable[[], list[Any] | None]) -> list[Any] | None:
    """In a trace, a loop whose iterations can be counted beforehand is tried as a scan, which is part of the program.

    None if it must run one iteration at a time, which `attempt` says by returning None or raising TraceError. Any other
    error is a fault, in the model or in secant, and is not hidden behind the slower way.
    """
    if this_thread.staging is None:
        return None
    with set_to(_trying_scan, True), suppress(TraceError):
        return attempt()
    return None


def require_scannable(state: Sequence[Tensor], following: Sequence[Tensor]) -> None:
    """A model's loop may change the shapes and dtypes of its state, but a scan may not."""

    def is_like(old: Tensor, new: Tensor) -> bool:
        return old.dtype == new.dtype and old.ndim == new.ndim and all(map(must_equal, old.shape, new.shape))

    if len(state) != len(following) or not all(map(is_like, state, following)):
        raise TraceError("the loop changes the shape or the dtype of its state.")


@contextmanager
def _may_never_run() -> Iterator[None]:
    """Around a branch or an inner loop that depends on data. Tracing demands more of it than running does.

    A side that is never taken may be invalid, and two sides may differ in shape. So inside a scan, an error here means
    only that the outer loop must run one iteration at a time.
    """
    try:
        yield
    except SecantError as error:
        if _trying_scan.get():
            raise TraceError("a branch or a loop that depends on data cannot be traced.") from error
        raise


def loop(condition: Callable[..., Tensor], body: Callable[..., Sequence[Any]], state: Sequence[Any]) -> list[Any]:
    """Each iteration calls the compiled body, so shapes may change, and gradients follow the iterations that ran."""
    require_eager()
    while truth := _truth(condition(*state)):
        state = body(*state)
    return list(state) if truth is not None else _traced_loop(condition, body, state)


def _traced_loop(condition: Callable[..., Tensor], body: Callable[..., Sequence[Any]], state: Sequence[Any]) -> Any:
    def whole(carried: list[Any]) -> list[Any]:
        return [start if tensor is None else tensor for tensor, start in zip(carried, state)]

    def step(carried: list[Any]) -> list[Any]:
        following = body(*whole(carried))
        if any(tensor is None and new is not start for tensor, new, start in zip(carried, following, state)):
            raise TraceError(
                "this loop collects values for a number of iterations that depends on data, so it cannot be part of a "
                "function under jit or vmap. Call the model outside them: it is compiled already."
            )
        return [None if tensor is None else new for tensor, new in zip(carried, following)]

    tensors = [x if isinstance(x, Tensor) else None for x in state]
    with _may_never_run():
        return whole(while_loop(lambda carried: condition(*whole(carried)), step, tensors))
