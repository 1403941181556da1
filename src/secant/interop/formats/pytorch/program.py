"""A PyTorch graph as plain data: what a `.pt2` file and an FX graph both become. It still has views and writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from secant.base.dtypes import DType

# These say where and how a tensor is stored, or which library computes it.
IGNORED_ARGUMENTS = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "cudnn_enable", "cudnn_enabled"}
)
RENAMED_ARGUMENTS = {"self": "x", "input": "x", "A": "x", "from": "from_"}

# The key, in a program's custom metadata, of what the export loses of a live module
NOTES = "secant"


@dataclass(frozen=True)
class Ref:
    """An argument that the graph computes."""

    name: str
    is_number: bool = False  # a SymInt, SymFloat or SymBool


class Meta(NamedTuple):
    """A tensor as PyTorch had it for the example. A symbolic size is the example's, and a data-dependent one None."""

    dtype: DType | None  # None if secant lacks it
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    offset: int | None  # None if it is symbolic


@dataclass(frozen=True)
class Call:
    name: str
    op: str  # such as "aten.add_", without the overload
    arguments: dict[str, Any]  # literals, Refs, Graphs and lists of those. A higher-order op's are under "0", "1"...
    outputs: tuple[str, ...]  # "" for a result that is None


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[Any, ...]  # Refs or literals
    calls: tuple[Call, ...]
    metas: dict[str, Meta]


def op_name(target: str) -> str:
    """From "torch.ops.aten.add.Tensor" to "aten.add", and from "_operator.mul" to "operator.mul"."""
    if target.startswith("torch.ops."):
        return ".".join(target.split(".")[2:4])
    return target.removeprefix("_")


def named_arguments(op: str, given: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Arguments under the names that the op table has for them. A positional one without a name has ""."""
    if op.startswith(("operator.", "math.", "builtins.", "torch.")):
        return {name: value for name, (_, value) in zip("abc", given)}
    named = {name or str(position): value for position, (name, value) in enumerate(given)}
    if named.get("generator", 0) is None:
        del named["generator"]
    return {RENAMED_ARGUMENTS.get(name, name): x for name, x in named.items() if name not in IGNORED_ARGUMENTS}


def memory_order(strides: Sequence[Any]) -> tuple[int, ...]:
    """The axes, from the one with the longest stride to the shortest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def dense_order(shape: Sequence[Any], strides: Sequence[Any]) -> tuple[int, ...] | None:
    """The permutation that makes a tensor contiguous, unless it has gaps or overlaps. Axes of size 1 stay in place."""
    if None in shape or None in strides:
        return None
    moving = iter(axis for axis in memory_order(strides) if shape[axis] != 1)
    order, step = tuple(axis if size == 1 else next(moving) for axis, size in enumerate(shape)), 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step:
            return None
        step *= shape[axis]
    return order
