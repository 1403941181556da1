"""Checking the arguments that are not operands: sizes, shapes, axes and settings.

The primitives trust their params, so everything passes through here first. A symbolic size stays symbolic.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ArgumentError, AxisError, DTypeError, OutOfMemoryError, ShapeError, TraceError
from secant.base.sizes import Shape, Size, Symbolic, hint, hints, must_reach, settled
from secant.core.backend import check_device, to_host
from secant.core.value import Concrete, Value
from secant.interpreters.staging import Staged, known_elements
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.tensor import Tensor

ShapeLike: TypeAlias = Any  # a size, or a sequence of sizes
Axes: TypeAlias = int | Iterable[int] | None

MAX_RANK = 64  # NumPy's, through which tensors are read
MAX_ELEMENTS = 2**56  # far past any memory, and small enough that no offset in bytes overflows


def plain(x: Any) -> Any:
    """A tensor or an array as Python numbers and symbolic sizes, in nested lists. Anything else stays as it is."""
    if isinstance(x, Tensor):
        elements = known_elements(x.value)
        if elements is None:
            raise TraceError(
                f"a size, an axis or a setting was given as a {x.value.type} that is being traced, but it shapes the "
                "program. Read it from a tensor's shape, or list the argument in jit's static_argnums."
            )
        return elements.tolist()
    return x.tolist() if isinstance(x, np.ndarray | np.generic) else x


def listed(x: Any) -> list[Any]:
    """The items of a sequence, or a list of just this one."""
    x = plain(x)
    return list(x) if isinstance(x, tuple | list | range) else [x]


def packed(items: tuple[Any, ...]) -> Any:
    """The sizes or axes of a call that gives them one by one, or as one sequence."""
    return items[0] if len(items) == 1 else items


def as_size(x: Any, name: str, least: int | None = None) -> Size:
    """An integer, which may be symbolic."""
    size = x if type(x) is int else plain(x)
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise DTypeError(f"{name} must be an integer, not {type(size).__name__}: {size!r:.60}")
    if not isinstance(size, Symbolic):
        size = operator.index(size)
    if least is not None and not (size >= least if type(size) is int else must_reach(size, least)):
        raise ArgumentError(f"{name} must be {least} or more, not {hint(size)}.")
    return size


def as_int(x: Any, name: str, least: int | None = None) -> int:
    return int(as_size(x, name, least))


def as_sizes(x: ShapeLike, name: str) -> Shape:
    return tuple(settled(as_size(size, f"each size in {name}")) for size in listed(x))


def as_shape(x: ShapeLike, name: str = "shape") -> Shape:
    shape = as_sizes(x, name)
    if not all(size >= 0 if type(size) is int else must_reach(size, 0) for size in shape):
        raise ShapeError(f"{name} is {hints(shape)}, but a size cannot be negative.")
    return possible(shape)


def possible(shape: Shape) -> Shape:
    """The shape, after checking that its rank and its number of elements are within the limits."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"a tensor can have {MAX_RANK} axes, not {len(shape)}.")
    if math.prod(max(size, 1) for size in hints(shape)) > MAX_ELEMENTS:
        raise OutOfMemoryError(f"a tensor of the shape {hints(shape)} is too large for any memory.")
    return shape


def as_axis(axis: Any, rank: int, name: str = "axis") -> int:
    """An axis counted from the front."""
    axis = as_int(axis, name)
    if not -rank <= axis < rank:
        advice = f"Use one from {-rank} to {rank - 1}." if rank else "A scalar has none."
        raise AxisError(f"{name} {axis} is out of range for a tensor of rank {rank}. {advice}")
    return axis % rank


def as_axes(axes: Axes, rank: int, name: str = "axis") -> tuple[int, ...]:
    """Different axes, in the order given. None is all of them."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(as_axis(axis, rank, name) for axis in listed(axes))
    if len(set(found)) != len(found):
        raise ArgumentError(f"{name} is {axes}, which names an axis twice.")
    return found


def as_flag(x: Any, name: str) -> bool:
    if not isinstance(x, int | np.bool_ | np.integer | Tensor):
        raise DTypeError(f"{name} must be True or False, not {x!r:.60}")
    return bool(x)


def as_choice(x: Any, name: str, choices: Iterable[str]) -> str:
    if not isinstance(x, str) or x not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {x!r:.60}")
    return x


def as_device(device: Any, default: str | None = None) -> str | None:
    return default if device is None else check_device(device)


def dtype_or(dtype: Any, default: DType) -> DType:
    return default if dtype is None else dtypes.as_dtype(dtype)


def number_as(x: TensorLike, name: str, dtype: DType) -> Value:
    """A single number, which may be traced."""
    value = value_of(x, name, dtype)
    if value.ndim:
        raise ShapeError(f"{name} must be a single number, but has the shape {hints(value.shape)}.")
    return value


def constant_number(x: Value) -> Any:
    """The number in a scalar that is the same on every call, else None."""
    if x.ndim:
        return None
    known = x.known if isinstance(x, Staged) else to_host(x) if isinstance(x, Concrete) and x.device is None else None
    return None if known is None or known.dtype == object else known.item()


def promoted_if_given(
    required: dict[str, TensorLike], optional: dict[str, TensorLike], accepts: frozenset[DType]
) -> dict[str, Value]:
    """`promoted`, by name, without the optional operands that are None."""
    given = required | {name: x for name, x in optional.items() if x is not None}
    return dict(zip(given, promoted(given, accepts)))
