"""Fused elementwise ops and reductions. A row is what is reduced to one number, and a team of threads shares it:

    for each pass over the row:
        each thread of the team:  for its share of the row:  body
        the team's totals are combined as a tree, in workgroup memory

Neighbouring threads take neighbouring elements, four each where the sizes allow. With nothing to reduce, a row is one
element. A row that is too long for one team is cut into parts, whose totals another dispatch combines.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from secant.backends.webgpu import render
from secant.backends.webgpu.kernels.nest import Axis, Lanes, Nest, Point, Position, nested_loops, side_by_side
from secant.backends.webgpu.shader import ACCESS, THREADS, Dispatches, Shader
from secant.backends.webgpu.wgsl import from_words, literal, stored_type, to_words
from secant.base.dtypes import HALVES, DType, extremes, float32
from secant.base.sizes import ceil_divide
from secant.compiler.bodies import Body, Step
from secant.compiler.scalar import program_for
from secant.compiler.views import View
from secant.core.registry import primitives
from secant.core.value import ArrayType

WIDE_FROM = 1024  # elements. For fewer, a kernel four times as long is not worth compiling
MOST_TURNS = 128  # of one thread in one pass, so that sums do not drift
MOST_TURNS_AROUND_LOOPS = 8  # where an op has a loop of its own, whose turns count towards the adapter's limit
FEW_TURNS = 8  # a thread does this many before a row is worth sharing further
FEWEST_PARTS = 8  # fewer would not repay the dispatch that combines them
COALESCED = 32  # neighbouring threads that should read neighbouring elements
BUSY_THREADS = 1 << 17  # enough to occupy a large GPU


class Sharing(NamedTuple):
    """How the work is dealt to threads. Rows and depth count a thread's four elements as one."""

    kept: list[Axis]
    reduced: list[Axis]
    is_along: bool  # whether neighbours in memory belong to one row
    is_wide: bool
    rows: int
    depth: int
    team: int
    parts: int


def accumulator_dtype(dtype: DType) -> DType:
    return float32 if dtype in HALVES else dtype


def run_nest(dispatches: Dispatches, nest: Nest) -> None:
    if math.prod(nest.row_shape) and nest.body.stores:
        sharing = _sharing(nest)
        if sharing.parts == 1:
            _Kernel(dispatches, nest, sharing).generate()
        else:
            _in_parts(dispatches, nest, sharing.parts)


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _needed(body: Body) -> list[int]:
    """The steps that lead to a store."""
    needed = {number for number, _ in body.stores}
    for number, step in reversed(list(enumerate(body.steps))):
        needed.update(step.operands if number in needed and step.name != "load" else ())
    return sorted(needed)


def _has_loop(body: Body, step: Step) -> bool:
    if step.name in ("load", "convert") or step.is_reduction:
        return False
    dtypes = tuple(body.steps[operand].dtype for operand in step.operands)
    return render.has_loop(program_for(step.name, *dtypes), dtypes)


def _sharing(nest: Nest, parts: int | None = None) -> Sharing:
    kept, reduced, steps = nest.axes(nest.kept), nest.axes(nest.reduced), nest.body.steps
    rows, depth = (math.prod(axis.size for axis in axes) for axes in (kept, reduced))

    def extent(operand: int) -> int:
        strides = nest.strides(operand) if nest.views[operand].buffer else ()
        return math.prod(size for size, stride in zip(nest.shape, strides) if stride)

    largest = max(range(len(nest.views)), key=extent)
    across, along = (abs(axes[-1].strides[largest]) or math.inf for axes in (kept, reduced))
    is_along = depth > 1 and (along < across or rows == 1)
    has_loop = any(_has_loop(nest.body, step) for step in steps)
    is_wide = (reduced if is_along else kept)[-1].size % 4 == 0 and rows * depth >= WIDE_FROM and not has_loop
    rows, depth = (rows, depth) if not is_wide else (rows, depth // 4) if is_along else (rows // 4, depth)

    most_turns = MOST_TURNS_AROUND_LOOPS if has_loop else MOST_TURNS
    has_enough_rows = depth <= 4 * FEW_TURNS or rows * FEW_TURNS >= BUSY_THREADS
    if depth <= FEW_TURNS or (not is_along and depth <= most_turns and has_enough_rows):
        team = 1
    elif is_along:
        team = min(_power_of_two(depth // 4), THREADS)
    else:
        team = min(_power_of_two(depth // 4), THREADS // min(_power_of_two(rows), COALESCED))
    if parts is None:
        parts = ceil_divide(depth, team * most_turns) or 1
        worthwhile = min(depth // (team * FEW_TURNS), BUSY_THREADS // (rows * team))
        if parts > 1 or (worthwhile >= FEWEST_PARTS and all(step.per_row or not step.level for step in steps)):
            parts = max(parts, worthwhile)
    return Sharing(kept, reduced, is_along, is_wide, rows, depth, team, parts)


class _Kernel:
    def __init__(self, dispatches: Dispatches, nest: Nest, sharing: Sharing) -> None:
        self.nest, self.sharing = nest, sharing
        self.rows_in_group = THREADS // sharing.team
        self.groups_in_part = ceil_divide(sharing.rows, self.rows_in_group)
        elements = ceil_divide(sharing.depth, sharing.team * sharing.parts) * (4 if sharing.is_wide else 1)
        work = elements * (ACCESS * len(nest.views) + len(nest.body.steps))
        self.shader = Shader(dispatches, self.groups_in_part * sharing.parts, work=work)
        self.is_alone = sharing.team == sharing.parts == 1
        self._trees: dict[tuple[str, int], str] = {}

    def generate(self) -> None:
        shader, sharing, (steps, stores) = self.shader, self.sharing, (self.nest.body.steps, self.nest.body.stores)
        index = shader.element(sharing.rows) if self.is_alone else self._find_place()
        wide = sharing.kept[-1] if sharing.is_wide and not sharing.is_along else None
        position = Position.of(shader, sharing.kept, f"({index} * 4u)" if wide else index)
        row = Point(shader, self.nest, position, wide, {})
        if not self.nest.reduced:
            row.store_all(stores)
            shader.finish()
            return
        needed = _needed(self.nest.body)
        for level in range(max(steps[number].level for number in needed) + 1):
            known = {i: row[i] for i in needed if steps[i].per_row and steps[i].level <= level}
            reductions = [i for i in needed if steps[i].is_reduction and steps[i].level == level + 1]
            written = [(i, to) for i, to in stores if steps[i].level == level and not steps[i].per_row]
            if reductions or written:
                self._pass(row, known, reductions, written)
        results = [(i, to) for i, to in stores if steps[i].per_row]
        if sharing.parts > 1:  # each part's totals follow those of the one before
            parts = Axis(sharing.parts, [math.prod(self.nest.row_shape)] * len(self.nest.views))
            row.position = position.then(Position([parts], ["part"]))
        with shader.block("" if self.is_alone else "if (is_active && member == 0u)"):
            row.store_all(results)
        shader.finish()

    def _find_place(self) -> str:
        """The thread's row. This also names its `part`, its place in its team, and the stretch that the team has."""
        shader, sharing = self.shader, self.sharing
        team, rows, groups = map(shader.number, (sharing.team, self.rows_in_group, self.groups_in_part))
        member, own = (f"% {team}", f"/ {team}") if sharing.is_along else (f"/ {rows}", f"% {rows}")
        length = shader.number(ceil_divide(sharing.depth, sharing.parts))
        row = shader.let(f"group % {groups} * {rows} + thread {own}")
        shader.line(f"let team = {team};")
        shader.line(f"let member = thread {member};")
        shader.line(f"let spacing = {'1u' if sharing.is_along else rows};")
        shader.line(f"let part = group / {groups};")
        shader.line(f"let is_active = {row} < {shader.number(sharing.rows)};")
        shader.line(f"let first = part * {length};")
        shader.line(f"let stop = select(0u, min(first + {length}, {shader.number(sharing.depth)}), is_active);")
        return row

    @contextmanager
    def _sweep(self, row: Point, known: dict[int, Lanes]) -> Iterator[Point]:
        shader, reduced = self.shader, self.sharing.reduced
        wide = reduced[-1] if self.sharing.is_wide and self.sharing.is_along else row.wide
        is_deep = wide is reduced[-1]
        if self.is_alone:
            with (
                nested_loops(shader, reduced[:-1]) as outer,
                shader.loop("0u", shader.number(reduced[-1].size), "4u" if is_deep else "1u") as index,
            ):
                inside = outer.then(Position(reduced[-1:], [index]))
                yield Point(shader, self.nest, row.position.then(inside), wide, known)
        else:
            with shader.loop("first + member", "stop", "team") as index:
                inside = Position.of(shader, reduced, f"({index} * 4u)" if is_deep else index)
                yield Point(shader, self.nest, row.position.then(inside), wide, known)

    def _pass(self, row: Point, known: dict[int, Lanes], reductions: list[int], written: list[Any]) -> None:
        shader, steps = self.shader, self.nest.body.steps
        width = 4 if self.sharing.is_wide else 1
        totals = {i: [shader.var(_identity(steps[i])) for _ in range(width)] for i in reductions}
        with self._sweep(row, known) as point:
            for number, lanes in totals.items():
                step = steps[number]
                source, dtype = steps[step.operands[0]].dtype, accumulator_dtype(step.dtype)
                for total, term in side_by_side(lanes, point[step.operands[0]]):
                    shader.line(f"{total} = {self._combined(step, total, shader.convert(term, source, dtype))};")
            point.store_all(written)
        for number, lanes in totals.items():
            while self.sharing.is_along and len(lanes) > 1:
                lanes = [self._combined(steps[number], *pair) for pair in zip(lanes[::2], lanes[1::2])]
            lanes = lanes if self.is_alone else self._across_team(steps[number], lanes)
            dtype = steps[number].dtype
            row.values[number] = [shader.convert(total, accumulator_dtype(dtype), dtype) for total in lanes]

    def _combined(self, step: Step, first: str, second: str) -> str:
        return self.shader.apply(primitives[step.name].combine, [first, second], [accumulator_dtype(step.dtype)] * 2)

    def _across_team(self, step: Step, lanes: Lanes) -> Lanes:
        """Every member gets the whole team's total. Trees hold plain words, so that all dtypes share at most 12 KiB."""
        shader, dtype = self.shader, accumulator_dtype(step.dtype)
        type = stored_type(dtype)
        for lane in range(len(lanes)):
            if (type, lane) not in self._trees:
                self._trees[type, lane] = shader.shared(type, THREADS)
        trees = [self._trees[type, lane] for lane in range(len(lanes))]
        shader.line("workgroupBarrier();")  # the last total may still be being read
        for tree, total in zip(trees, lanes):
            shader.line(f"{tree}[thread] = {to_words(total, dtype)};")
        shader.line("workgroupBarrier();")
        with shader.block("for (var gap = team / 2u; gap > 0u; gap /= 2u)"):
            with shader.block("if (member < gap)"):
                for tree in trees:
                    pair = (from_words(f"{tree}[{place}]", dtype) for place in ("thread", "thread + gap * spacing"))
                    shader.line(f"{tree}[thread] = {to_words(self._combined(step, *pair), dtype)};")
            shader.line("workgroupBarrier();")
        return [shader.let(from_words(f"{tree}[thread - member * spacing]", dtype)) for tree in trees]


def _identity(step: Step) -> str:
    identity = primitives[step.name].identity
    number = extremes(step.dtype)[step.name == "reduce_min"] if identity is None else identity
    return literal(number, accumulator_dtype(step.dtype))


def _in_parts(dispatches: Dispatches, nest: Nest, parts: int) -> None:
    """Each pass is a dispatch that leaves a total for each part. Later passes load the combined totals."""
    steps, views, stores = list(nest.body.steps), list(nest.views), list(nest.body.stores)
    rows, needed = math.prod(nest.row_shape), _needed(nest.body)

    def added(view: View) -> int:
        views.append(view)
        return len(views) - 1

    def with_body(steps: Sequence[Step], stores: Sequence[tuple[int, int]]) -> Nest:
        return nest._replace(body=Body(tuple(steps), tuple(stores)), views=tuple(views))

    for level in range(max(steps[number].level for number in needed) + 1):
        reductions = [i for i in needed if steps[i].is_reduction and steps[i].level == level + 1]
        written = [(i, to) for i, to in stores if steps[i].level == level and not steps[i].per_row]
        if not reductions:
            run_nest(dispatches, with_body(steps, written)._replace(reduced=()))
            continue
        partials = {i: View.new(ArrayType((parts, rows), accumulator_dtype(steps[i].dtype))) for i in reductions}
        now = [step._replace(dtype=partials[i].dtype) if i in partials else step for i, step in enumerate(steps)]
        firsts: dict[int, Any] = {i: view.sliced((0, 0), (1, rows), (1, 1)) for i, view in partials.items()}
        written += [(i, added(view.reshaped(nest.row_shape))) for i, view in firsts.items()]
        one_pass = with_body(now, written)
        _Kernel(dispatches, one_pass, _sharing(one_pass, parts)).generate()
        for number, partial in partials.items():
            step = steps[number]
            stored = next((to for i, to in stores if i == number), None)
            total = added(View.new(ArrayType(nest.row_shape, step.dtype))) if stored is None else stored
            stores = [(i, to) for i, to in stores if i != number]
            combining = Body((Step("load", (0,), partial.dtype), Step(step.name, (0,), step.dtype, 1, True)), ((1, 1),))
            flat = replace(views[total], shape=(1, rows), strides=(0, 1))
            run_nest(dispatches, Nest(combining, (partial, flat), (parts, rows), reduced=(0,)))
            steps[number] = step._replace(name="load", operands=(total,))
    last = with_body(steps, [(i, to) for i, to in stores if steps[i].per_row])
    run_nest(dispatches, last._replace(shape=nest.row_shape, reduced=()))
