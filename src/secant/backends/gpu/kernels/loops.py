"""Fused elementwise ops and reductions. A row is what is reduced to one number, and a team of threads shares it:

    for each pass over the row:
        each thread of the team:  for its share of the row:  body
        the team's totals are combined as a tree: by shuffles within a warp, and in shared memory

Neighbouring threads take neighbouring elements, four each where the sizes allow. With nothing to reduce, a row is one
element. A row that is too long for one team is cut into parts, whose totals another dispatch combines.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from secant.backends.gpu.builder import VECTOR, Array, Builder, Index, Value, Variable
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.nest import (
    Axis,
    KernelAxis,
    KernelNest,
    Lanes,
    Nest,
    Point,
    Position,
    kernel_axes,
    nested_loops,
    side_by_side,
)
from secant.backends.gpu.target import THREADS
from secant.base.dtypes import HALVES, INTEGERS, DType, extremes, float32, uint32, uint64
from secant.base.sizes import ceil_divide, hint, hints, product
from secant.compiler.bodies import Body, Step
from secant.compiler.scalar import program_for
from secant.compiler.scalar.program import Scalar
from secant.compiler.views import View
from secant.core.registry import primitives
from secant.core.value import ArrayType
from secant.primitives.reductions import Reduction

WIDE_FROM = 1024  # elements. For fewer, a kernel four times as long is not worth compiling
LONGEST_SHARE = 128  # iterations of one thread in one pass, so that float32 sums do not drift
LONGEST_SHARE_AROUND_LOOPS = 8  # where an op has a loop of its own, which counts towards MOST_ITERATIONS
SHORT_SHARE = 8  # a thread does this many iterations before a row is worth sharing further
FEWEST_PARTS = 8  # fewer would not repay the dispatch that combines them
COALESCED = 32  # neighbouring threads that should read neighbouring elements
BUSY_THREADS = 1 << 17  # enough to occupy a large GPU


class _Schedule(NamedTuple):
    """How the work is divided among threads. `rows` and `length` count a thread's four elements as one."""

    kept: list[Axis]
    reduced: list[Axis]
    is_along: bool  # whether neighbours in memory belong to one row
    is_wide: bool
    rows: int
    length: int  # of a row
    team: int
    parts: int


class _Teams(NamedTuple):
    size: Index
    in_group: Index  # teams, and so rows, in a workgroup
    groups_in_part: Index
    row_length: Index
    part_length: Index
    part_stride: "Index | None"  # each part's totals follow those of the one before


class _Arguments(NamedTuple):
    nest: KernelNest
    kept: list[KernelAxis]
    reduced: list[KernelAxis]
    is_along: bool
    is_wide: bool
    rows: Index
    teams: _Teams | None  # None if each thread has whole rows


def accumulator_dtype(dtype: DType) -> DType:
    return float32 if dtype in HALVES else dtype


def run_nest(dispatches: Dispatches, nest: Nest) -> None:
    if product(nest.row_shape) and nest.body.stores:
        schedule = _schedule(nest)
        if schedule.parts == 1:
            _dispatch(dispatches, nest, schedule)
        else:
            _in_parts(dispatches, nest, schedule.parts)


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _needed(body: Body) -> list[int]:
    """The steps that lead to a store."""
    needed = {number for number, _ in body.stores}
    for number, step in reversed(list(enumerate(body.steps))):
        needed.update(step.operands if number in needed and step.name != "load" else ())
    return sorted(needed)


@functools.cache
def _is_iterative(node: Scalar) -> bool:
    """GPUs divide 64-bit integers in a loop too."""
    is_long_division = node.step in ("divide", "remainder") and node.dtype in INTEGERS and node.dtype.itemsize == 8
    return node.step == "repeat" or is_long_division or any(map(_is_iterative, node.operands))


def _has_loop(body: Body) -> bool:
    ops = [step for step in body.steps if step.name not in ("load", "convert") and not step.is_reduction]
    return any(_is_iterative(program_for(op.name, *(body.steps[i].dtype for i in op.operands))) for op in ops)


def _schedule(nest: Nest, parts: int | None = None) -> _Schedule:
    kept, reduced, steps = nest.axes(nest.kept), nest.axes(nest.reduced), nest.body.steps
    rows, length = (math.prod(axis.size for axis in axes) for axes in (kept, reduced))

    def extent(operand: int) -> int:
        strides = nest.strides(operand) if nest.is_in_memory(operand) else ()
        return math.prod(size for size, stride in zip(hints(nest.shape), strides) if stride)

    largest = max(range(len(nest.views)), key=extent)
    across, along = (abs(axes[-1].strides[largest]) or math.inf for axes in (kept, reduced))
    is_along = length > 1 and (along < across or rows == 1)
    has_loop = _has_loop(nest.body)
    is_wide = (reduced if is_along else kept)[-1].size % VECTOR == 0 and rows * length >= WIDE_FROM and not has_loop
    if is_wide:
        rows, length = (rows, length // VECTOR) if is_along else (rows // VECTOR, length)

    longest = LONGEST_SHARE_AROUND_LOOPS if has_loop else LONGEST_SHARE
    has_enough_rows = length <= 4 * SHORT_SHARE or rows * SHORT_SHARE >= BUSY_THREADS
    if length <= SHORT_SHARE or (not is_along and length <= longest and has_enough_rows):
        team = 1
    elif is_along:
        team = min(_power_of_two(length // 4), THREADS)
    else:
        team = min(_power_of_two(length // 4), THREADS // min(_power_of_two(rows), COALESCED))
    if parts is None:
        parts = ceil_divide(length, team * longest) or 1
        worthwhile = min(length // (team * SHORT_SHARE), BUSY_THREADS // (rows * team))
        if parts > 1 or (worthwhile >= FEWEST_PARTS and all(step.per_row or not step.level for step in steps)):
            parts = max(parts, worthwhile)
    return _Schedule(kept, reduced, is_along, is_wide, rows, length, team, parts)


def _dispatch(dispatches: Dispatches, nest: Nest, schedule: _Schedule) -> None:
    kept, reduced, is_along, is_wide, rows, length, team, parts = schedule
    groups = ceil_divide(rows, THREADS // team)
    part_stride = hint(product(nest.row_shape)) if parts > 1 else None
    teams = _Teams(team, THREADS // team, groups, length, ceil_divide(length, parts), part_stride)
    inside = nest.for_kernel((reduced if is_along else kept)[-1] if is_wide else None, [*kept, *reduced])
    axes = kernel_axes(kept), kernel_axes(reduced if nest.reduced else [])
    arguments = _Arguments(inside, *axes, is_along, is_wide, rows, None if team == parts == 1 else teams)
    elements = ceil_divide(length, team * parts) * (VECTOR if is_wide else 1)
    work = elements * (ACCESS * len(nest.views) + len(nest.body.steps))
    dispatches.add(nest_kernel, arguments, groups * parts, work=work)


def nest_kernel(fn: Builder, arguments: _Arguments) -> None:
    nest, kept, reduced, is_along, is_wide, rows, teams = arguments
    body, team = nest.form.body, _Team(fn, teams, rows, is_along) if teams else None
    index, wide = team.row if team else fn.element(rows), kept[-1] if is_wide and not is_along else None
    row = Point(fn, nest, Position.of(kept, index * VECTOR if wide else index), wide, {})
    if not reduced:
        row.store_all(body.stores)
        return
    needed = _needed(body)
    for level, (reductions, stores) in enumerate(_passes(body)):
        if reductions or stores:
            known = {i: row[i] for i in needed if body.steps[i].per_row and body.steps[i].level <= level}
            _run_pass(arguments, row, team, known, reductions, stores)
    if team and teams and teams.part_stride is not None:
        row.position = row.position.shifted(team.part, teams.part_stride, len(nest.buffers))
    with fn.when(team.is_leader if team else None):
        row.store_all([(i, to) for i, to in body.stores if body.steps[i].per_row])


def _passes(body: Body) -> Iterator[tuple[list[int], list[tuple[int, int]]]]:
    """For each pass over a row, the reductions that it computes and its stores of whole rows."""
    steps, needed = body.steps, _needed(body)
    for level in range(max(steps[number].level for number in needed) + 1):
        reductions = [i for i in needed if steps[i].is_reduction and steps[i].level == level + 1]
        yield reductions, [(i, to) for i, to in body.stores if steps[i].level == level and not steps[i].per_row]


class _Team:
    """A thread's place among those that share a row."""

    def __init__(self, fn: Builder, teams: _Teams, rows: Index, is_along: bool) -> None:
        self.fn, self.size = fn, fn.index(teams.size)
        self.spacing = 1 if is_along else teams.in_group  # between the threads of a team
        if is_along:
            self.member, own = fn.thread % teams.size, fn.thread // teams.size
        else:
            self.member, own = fn.thread // teams.in_group, fn.thread % teams.in_group
        row, self.part = fn.group % teams.groups_in_part * teams.in_group + own, fn.group // teams.groups_in_part
        is_active = row < rows  # the others have no work, but must reach the barriers
        self.row, self.is_leader = fn.select(is_active, row, 0), is_active & self.member.equals(0)
        self.first = self.part * teams.part_length
        self.stop = fn.select(is_active, fn.min(self.first + teams.part_length, teams.row_length), 0)
        self._trees: dict[tuple[DType, int], Array] = {}

    def combined(self, step: Step, lanes: Lanes) -> Lanes:
        """Every member gets the whole team's total."""
        return self._by_warps(step, lanes) if self.fn.warp else self._as_tree(step, lanes)

    def _published(self, lanes: Lanes) -> list[Array]:
        """Each thread's totals in shared memory, as plain words so that all dtypes share the same few arrays."""
        fn, words = self.fn, list(map(_as_word, lanes))
        for lane, word in enumerate(words):
            if (word.dtype, lane) not in self._trees:
                self._trees[word.dtype, lane] = fn.shared(word.dtype, THREADS)
        trees = [self._trees[word.dtype, lane] for lane, word in enumerate(words)]
        fn.barrier()  # the previous total may still be being read
        for tree, word in zip(trees, words):
            tree[fn.thread] = word
        fn.barrier()
        return trees

    def _as_tree(self, step: Step, lanes: Lanes) -> Lanes:
        fn, dtype, trees = self.fn, lanes[0].dtype, self._published(lanes)
        gap = Variable(self.size // 2)
        with fn.repeat_while(lambda: gap.value > 0):
            with fn.when(self.member < gap.value):
                for tree in trees:
                    pair = (_from_word(tree[at], dtype) for at in (fn.thread, fn.thread + gap.value * self.spacing))
                    tree[fn.thread] = _as_word(_combine(step, *pair))
            fn.barrier()
            gap.value //= 2
        return [_from_word(tree[fn.thread - self.member * self.spacing], dtype) for tree in trees]

    def _by_warps(self, step: Step, lanes: Lanes) -> Lanes:
        """A butterfly within each warp. If the team has several, each thread then combines their totals."""
        fn, dtype, totals = self.fn, lanes[0].dtype, list(map(Variable, lanes))
        gap, extent = Variable(fn.index(self.spacing)), self.size * self.spacing
        with fn.repeat_while(lambda: gap.value < fn.min(extent, fn.warp)):
            for total in totals:
                other = _as_word(total.value).shuffle_xor(gap.value)
                total.value = _combine(step, total.value, _from_word(other, dtype))
            gap.value *= 2
        with fn.when(gap.value < extent):
            trees, start = self._published([total.value for total in totals]), fn.thread & ~(extent - 1)
            first = start + (fn.thread & (gap.value - 1))
            for total, tree in zip(totals, trees):
                total.value = _from_word(tree[first], dtype)
            with fn.loop(first + gap.value, start + extent, gap.value) as at:
                for total, tree in zip(totals, trees):
                    total.value = _combine(step, total.value, _from_word(tree[at], dtype))
        return [total.value for total in totals]


def _as_word(x: Value) -> Value:
    return x.cast(uint32) if x.dtype.itemsize < 4 else x.view({4: uint32, 8: uint64}.get(x.dtype.itemsize, x.dtype))


def _from_word(word: Value, dtype: DType) -> Value:
    return word.cast(dtype) if dtype.itemsize < 4 else word.view(dtype)


def _run_pass(
    arguments: _Arguments,
    row: Point,
    team: _Team | None,
    known: dict[int, Lanes],
    reductions: Sequence[int],
    stores: Sequence[tuple[int, int]],
) -> None:
    fn, steps, width = row.fn, row.form.body.steps, VECTOR if arguments.is_wide else 1
    totals = {i: [Variable(_identity(fn, steps[i])) for _ in range(width)] for i in reductions}
    with _sweep(arguments, row, team, known) as point:
        for number, variables in totals.items():
            step = steps[number]
            terms = [fn.convert(term, accumulator_dtype(step.dtype)) for term in point[step.operands[0]]]
            for variable, (total, term) in zip(variables, side_by_side([x.value for x in variables], terms)):
                variable.value = _combine(step, total, term)
        point.store_all(stores)
    for number, variables in totals.items():
        step, lanes = steps[number], [variable.value for variable in variables]
        while arguments.is_along and len(lanes) > 1:
            lanes = [_combine(step, *pair) for pair in zip(lanes[::2], lanes[1::2])]
        lanes = team.combined(step, lanes) if team else lanes
        row.values[number] = [fn.convert(total, step.dtype) for total in lanes]


@contextmanager
def _sweep(arguments: _Arguments, row: Point, team: _Team | None, known: dict[int, Lanes]) -> Iterator[Point]:
    """A loop over the thread's share of its row."""
    fn, reduced = row.fn, arguments.reduced
    wide, step = (reduced[-1], VECTOR) if arguments.is_wide and arguments.is_along else (row.wide, 1)
    if team:
        with fn.loop(team.first + team.member, team.stop, team.size) as index:
            yield Point(fn, row.nest, row.position.then(Position.of(reduced, index * step)), wide, known)
    else:
        with nested_loops(fn, reduced[:-1]) as outer, fn.loop(0, reduced[-1].size, step) as index:
            yield Point(fn, row.nest, row.position.then(outer).then(Position(reduced[-1:], [index])), wide, known)


def _reduction(step: Step) -> Reduction:
    primitive = primitives[step.name]
    assert isinstance(primitive, Reduction)
    return primitive


def _combine(step: Step, first: Value, second: Value) -> Value:
    return first.fn.apply(_reduction(step).combine, first, second)


def _identity(fn: Builder, step: Step) -> Value:
    identity = _reduction(step).identity
    number = extremes(step.dtype)[step.name == "reduce_min"] if identity is None else identity
    return fn.constant(number, accumulator_dtype(step.dtype))


def _in_parts(dispatches: Dispatches, nest: Nest, parts: int) -> None:
    """Each pass is a dispatch that leaves a total for each part. Later passes load the combined totals."""
    steps, views, rows = list(nest.body.steps), list(nest.views), product(nest.row_shape)
    results = [(i, to) for i, to in nest.body.stores if steps[i].per_row]
    loaded = {views[step.operands[0]].buffer for step in steps if step.name == "load"}

    def added(view: View) -> int:
        views.append(view)
        return len(views) - 1

    def with_body(steps: Sequence[Step], stores: Sequence[tuple[int, int]]) -> Nest:
        return nest._replace(body=Body(tuple(steps), tuple(stores)), views=tuple(views))

    for reductions, stores in _passes(nest.body):
        if not reductions:
            run_nest(dispatches, with_body(steps, stores)._replace(reduced=()))
            continue
        partials = {i: View.new(ArrayType((parts, rows), accumulator_dtype(steps[i].dtype))) for i in reductions}
        now = [step._replace(dtype=partials[i].dtype) if i in partials else step for i, step in enumerate(steps)]
        stores += [(i, added(_first_part(partial, nest))) for i, partial in partials.items()]
        one_pass = with_body(now, stores)
        _dispatch(dispatches, one_pass, _schedule(one_pass, parts))
        for number, partial in partials.items():
            step = steps[number]
            # A total goes straight to its result, unless that would overwrite an operand which is still to be read.
            direct = next((to for i, to in results if i == number and views[to].buffer not in loaded), None)
            total = added(View.new(ArrayType(nest.row_shape, step.dtype))) if direct is None else direct
            results = [(i, to) for i, to in results if to != direct]
            combining = Body((Step("load", (0,), partial.dtype), Step(step.name, (0,), step.dtype, 1, True)), ((1, 1),))
            flat = replace(views[total], shape=(1, rows), strides=(0, 1))
            run_nest(dispatches, Nest(combining, (partial, flat), (parts, rows), reduced=(0,)))
            steps[number] = step._replace(name="load", operands=(total,))
    run_nest(dispatches, with_body(steps, results)._replace(shape=nest.row_shape, reduced=()))


def _first_part(partial: View, nest: Nest) -> View:
    return replace(View.new(ArrayType(nest.row_shape, partial.dtype)), buffer=partial.buffer)
