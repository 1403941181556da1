"""Scatter, with no atomics and so with a fixed order: sort the indices, then give each run of equal ones to a thread.

The sort is a stable merge sort in which every element finds its own next place. An entry is (index, where it stood).
"""

import itertools
import math
from typing import Any

from secant.backends.webgpu.shader import THREADS, Dispatches, Shader
from secant.base.dtypes import uint64
from secant.base.sizes import ceil_divide
from secant.compiler.views import Buffer, View

FIRST_RUN = 256  # entries that are sorted by counting, before any merge
LONGEST_SUM = 256  # terms that one thread adds. A longer run is summed in levels


def _for_each(dispatches: Dispatches, count: int) -> tuple[Shader, str]:
    shader = Shader(dispatches, ceil_divide(count, THREADS))
    return shader, shader.element(count)


def run_scatter(dispatches: Dispatches, table: View, indices: View, updates: View, add: bool) -> None:
    """`table` is (outer, size, inner) and `updates` is (outer, count, inner). All are dense."""
    shape: Any = updates.shape
    if not math.prod(shape):
        return
    entries = _ranked(dispatches, indices, shape[1], table.shape[1])
    for width in itertools.takewhile(lambda width: width < shape[1], (FIRST_RUN << n for n in itertools.count())):
        entries = _merged(dispatches, entries, width)
    partial, step = Buffer(table.dtype, math.prod(shape)), 1
    while add and step * LONGEST_SUM < shape[1]:
        _apply(dispatches, table, entries, updates, partial, step, add, is_last=False)
        step *= LONGEST_SUM
    _apply(dispatches, table, entries, updates, partial, step, add, is_last=True)


def _ranked(dispatches: Dispatches, indices: View, count: int, size: Any) -> Buffer:
    (shader, own), entries = _for_each(dispatches, count), Buffer(uint64, count)
    start, length = shader.number(indices.offset), shader.number(size)

    def key(place: str) -> str:
        index = shader.load(indices.buffer, f"{start} + {place}")
        return shader.let(f"{index}.x + ({index}.y & {length})")

    mine, first = key(own), shader.let(f"{own} - {own} % {FIRST_RUN}u")
    rank = shader.var(first)
    with shader.loop(first, f"min({first} + {FIRST_RUN}u, {shader.number(count)})") as other:
        theirs = key(other)
        shader.line(f"{rank} += u32(({theirs} < {mine}) | (({theirs} == {mine}) & ({other} < {own})));")
    shader.store(entries, rank, f"vec2({mine}, {own})")
    shader.finish()
    return entries


def _merged(dispatches: Dispatches, entries: Any, width: int) -> Buffer:
    """Sorted runs of this width, as runs of twice that. An entry moves by how many in the other run precede it."""
    (shader, own), merged = _for_each(dispatches, entries.size), Buffer(uint64, entries.size)
    count, length, entry = shader.number(entries.size), shader.number(width), shader.load(entries, own)
    run = shader.let(f"{own} / {length}")
    first = shader.let(f"min(({run} ^ 1u) * {length}, {count})")
    low, high = shader.var(first), shader.var(f"min({first} + {length}, {count})")
    with shader.block(f"while ({low} < {high})"):
        middle = shader.let(f"({low} + {high}) / 2u")
        precedes = f"{shader.load(entries, middle)}.x < {entry}.x + ({run} & 1u)"
        shader.line(f"if ({precedes}) {{ {low} = {middle} + 1u; }} else {{ {high} = {middle}; }}")
    shader.store(merged, f"{own} - ({run} & 1u) * {length} + {low} - {first}", entry)
    shader.finish()
    return merged


def _apply(
    dispatches: Dispatches,
    table: Any,
    entries: Buffer,
    updates: Any,
    partial: Buffer,
    step: int,
    add: bool,
    is_last: bool,
) -> None:
    """Write each run's last update, or add up one level. The sum of a stretch is left in `partial` at its start."""
    shader, element = _for_each(dispatches, math.prod(updates.shape))
    outer, own, column = shader.unravel(element, updates.shape)
    size, count, inner, stride = map(shader.number, (table.shape[1], *updates.shape[1:], step))
    key = f"{shader.load(entries, own)}.x"

    def among_updates(place: str) -> str:
        return f"({outer} * {count} + {place}) * {inner} + {column}"

    def term(place: str) -> str:
        if step > 1:
            return shader.load(partial, among_updates(place))
        origin = f"{shader.load(entries, place)}.y"
        return shader.load(updates.buffer, f"{shader.number(updates.offset)} + {among_updates(origin)}")

    def plus(first: str, second: str) -> str:
        return shader.apply("add", [first, second], [table.dtype] * 2)

    in_table = shader.let(f"{shader.number(table.offset)} + ({outer} * {size} + {key}) * {inner} + {column}")
    if not add:
        with shader.block(f"if ({own} + 1u == {count} || {shader.load(entries, f'{own} + 1u')}.x != {key})"):
            shader.store(table.buffer, in_table, term(own))
    else:
        span = count if is_last else shader.number(step * LONGEST_SUM)
        with shader.block(f"if ({own} % {span} == 0u || {shader.load(entries, f'{own} - 1u')}.x != {key})"):
            total = shader.var(plus(shader.load(table.buffer, in_table), term(own)) if is_last else term(own))
            stop = shader.let(f"min(({own} / {span} + 1u) * {span}, {count})")
            with shader.loop(f"({own} / {stride} + 1u) * {stride}", stop, stride) as other:
                shader.line(f"if ({shader.load(entries, other)}.x != {key}) {{ break; }}")
                shader.line(f"{total} = {plus(total, term(other))};")
            buffer, place = (table.buffer, in_table) if is_last else (partial, among_updates(own))
            shader.store(buffer, place, total)
    shader.finish()
