"""Why a function is traced again, in words."""

import inspect
import linecache
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from secant.base.sizes import Guard, Shape, Symbolic
from secant.base.trees import Structure
from secant.transforms.call_arguments import Arguments, Kind, Static
from secant.transforms.shape_guards import Axis, Fixed, Mismatch, Tied

PRECOMPILED = "It was precompiled with more dynamic dimensions."
FIRST_CALL = "It was the first call."

_RELATIONS = {
    (operator.eq, True): "==",
    (operator.eq, False): "!=",
    (operator.ge, True): ">=",
    (operator.ge, False): "<",
}


def leaf_names(function: Callable[..., Any], structure: Any) -> list[str]:
    """What the function calls each leaf of `(positional, keywords)`, as in `batch['ids']`."""
    (_, _, positional), (_, keys, keywords) = structure[2]
    parameters = []
    with suppress(TypeError, ValueError):  # some built-in functions have no signature
        parameters = [p.name for p in inspect.signature(function).parameters.values() if p.kind < p.VAR_POSITIONAL]
    names = [*parameters[: len(positional)], *(f"argument {i}" for i in range(len(parameters), len(positional))), *keys]
    return [leaf for name, part in zip(names, (*positional, *keywords)) for leaf in _paths(name, part)]


def _paths(name: str, structure: Structure) -> Iterator[str]:
    if structure is None:
        yield name
        return
    _, keys, children = structure
    for key, child in zip(keys or range(len(children)), children):
        yield from _paths(f"{name}[{key!r}]", child)


def other_kind(before: Kind, now: Kind, names: Sequence[str]) -> str:
    if before == now:
        return "All programs were dropped, as sc.extend and sc.debug do when they change what ops mean."
    if before.structure != now.structure:
        return "The arguments are nested differently, or have other keys."
    for name, old, new in zip(names, before.slots, now.slots):
        if isinstance(old, int) and isinstance(new, int):
            if old != new:
                return f"One tensor is passed twice, as {name} among others, in only one of the two calls."
            if before.inputs[old] != now.inputs[new]:
                return f"{name} is {_described(now, new)}, where it was {_described(before, old)}."
        elif old != new:
            return f"{name} selects the program, and is {_described(now, new)}, where it was {_described(before, old)}."
    return "sc.config.default_float has changed, or an argument is a view of another tensor in only one of the calls."


def _described(kind: Kind, slot: int | Static) -> str:
    if isinstance(slot, Static):
        return f"{slot.content!r:.60}"
    dtype, rank, device, is_number = kind.inputs[slot]
    return f"a Python {dtype} number" if is_number else f"{dtype} of rank {rank} on {device or 'the host'}"


def other_sizes(mismatch: Mismatch, own: Sequence[Shape], arguments: Arguments, names: Sequence[str]) -> str:
    """`own` are the shapes of the trace that does not fit."""

    def named(place: Axis) -> str:
        return f"axis {place.axis} of {names[arguments.slots.index(place.number)]}"

    def told(place: Axis) -> str:
        return f"{named(place)} is {arguments.shapes[place.number][place.axis]}"

    if isinstance(mismatch, Guard):
        dynamic: dict[str, Axis] = {}
        for number, shape in enumerate(own):
            for axis, size in enumerate(shape):
                if isinstance(size, Symbolic) and _mentions(mismatch, size):
                    dynamic.setdefault(repr(size), Axis(number, axis))
        sizes = " and ".join(f"{name}, {told(place).replace(' is ', ', is ', 1)}" for name, place in dynamic.items())
        return (
            f"The trace assumed {_assumption(mismatch)}, but {sizes}. That guard was left by {_source(mismatch.place)}"
        )
    if isinstance(mismatch, Tied):
        text = f"{told(mismatch.place)} and {told(mismatch.other)}. They had been equal."
    elif isinstance(mismatch, Fixed):
        text = f"{told(mismatch.place)}, where it was {mismatch.size}."
    else:
        text = f"{told(mismatch.place)}. Sizes of 0 and 1 have traces of their own."
    return text[0].upper() + text[1:]


def _mentions(guard: Guard, size: Symbolic) -> bool:
    return bool(re.search(rf"\b{re.escape(repr(size))}(?![\w'])", repr(guard.size)))


def _assumption(guard: Guard) -> str:
    constant = guard.size.terms.get((), 0)
    return f"{guard.size - constant!r} {_RELATIONS[guard.relation, guard.outcome]} {-constant}"


def _source(place: str) -> str:
    file, _, line = place.rpartition(", line ")
    text = linecache.getline(file, int(line)).strip() if file and line.isdecimal() else ""
    return f"{place}: {text}" if text else f"{place}."
