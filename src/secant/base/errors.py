"""The errors that secant raises. Each is a SecantError and also the built-in exception that fits.

Also the ways in which a message gets its op, its place in a model, and a list of names.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

__all__ = [
    "ArgumentError",
    "AxisError",
    "CheckpointError",
    "DTypeError",
    "DeviceError",
    "DistributedError",
    "ExchangeError",
    "IntegerOverflowError",
    "LinAlgError",
    "MissingFileError",
    "MissingPackageError",
    "ModelError",
    "NonFiniteError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "SecantError",
    "ShapeError",
    "TraceError",
    "UnsupportedError",
    "WriteError",
]


class SecantError(Exception):
    """The message gives the cause. The op and the place in a model are filled in as the error travels up."""

    op = ""
    place = ""
    is_deferred = False  # a device reported it asynchronously, so it is about an earlier op than the one that raises it

    def __str__(self) -> str:
        cause = super().__str__()
        return (f"{self.op}: " if self.op else "") + cause + (f"  In {self.place}." if self.place else "")


class ArgumentError(SecantError, ValueError):
    """An argument has a value that the function cannot use."""


class ShapeError(SecantError, ValueError):
    """Shapes do not fit each other or the op."""


class DTypeError(SecantError, TypeError):
    """An argument has the wrong dtype, or is no number at all."""


class OutOfRangeError(SecantError, IndexError):
    """An index or an axis does not exist."""


class AxisError(OutOfRangeError, ValueError):
    """An axis does not exist. As in NumPy, it is both an IndexError and a ValueError."""


class IntegerOverflowError(SecantError, OverflowError, ValueError):
    """An integer does not fit the dtype that it has to take."""


class LinAlgError(SecantError, np.linalg.LinAlgError):
    """A matrix cannot be factorised: it is singular, not positive definite, or not finite."""


class TraceError(SecantError, TypeError):
    """A traced value was used in a way that a transform cannot follow."""


class DeviceError(SecantError, ValueError):
    """A device does not exist, or operands are on different ones."""


class ExchangeError(SecantError, BufferError):
    """An array cannot be handed to or taken from another library by DLPack."""


class OutOfMemoryError(SecantError, MemoryError):
    """A tensor is too large to allocate."""


class ModelError(SecantError, ValueError):
    """A model file is damaged or breaks its format's rules."""


class CheckpointError(SecantError, ValueError):
    """A checkpoint is damaged, or does not fit the model, the optimizer or the data."""


class NonFiniteError(SecantError, FloatingPointError, ValueError):
    """Training gave a loss, a gradient or a weight that is NaN or infinite."""


class DistributedError(SecantError, RuntimeError):
    """The ranks cannot reach each other, or do not make the same calls."""


class MissingPackageError(SecantError, ImportError):
    """A feature needs one of secant's extras, which is not installed."""


class MissingFileError(SecantError, FileNotFoundError):
    """A file is not there."""


class WriteError(SecantError, OSError):
    """A file cannot be written."""


class UnsupportedError(SecantError, NotImplementedError, ValueError):
    """The request is valid, but secant cannot do it."""


Function = TypeVar("Function", bound=Callable[..., Any])

current_place: ContextVar[str] = ContextVar("current_place", default="")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Name the place in a model for errors raised inside, and for checks that compiled code makes later."""
    token = current_place.set(place)
    try:
        yield
    except SecantError as error:
        error.place = error.place or place
        raise
    finally:
        current_place.reset(token)


def raising_as(op: str, function: Function) -> Function:
    """The function, whose errors carry this name and not that of an op inside it."""

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except SecantError as error:
            error.op = op
            raise

    return cast(Function, public)


@contextmanager
def named_by_default(op: str) -> Iterator[None]:
    """Errors raised inside carry this name, unless they have one."""
    try:
        yield
    except SecantError as error:
        error.op = error.op or op
        raise


def abridged(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def some(names: Sequence[str]) -> str:
    """The first few names, quoted, for a message."""
    return abridged(list(map(repr, names)), most=5) or "none"
