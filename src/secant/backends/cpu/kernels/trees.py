"""An ensemble of decision trees, with a task for each block of rows.

    for each tree, for each 8 rows:                 so a tree stays in the cache for the whole block
        until all 8 are at leaves, move each to a child
        add the leaves' weights to the rows' results
    for each row that is left, for each 8 trees:    the same

A child is picked by indexing with the comparison, so there is no branch to mispredict, and the 8 walks hide each
other's cache misses. See Asadi et al., "Runtime Optimizations for Tree-Based Machine Learning Models", 2014.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.data import Dense
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import int64
from secant.primitives.trees import ABOVE, FEATURE, IDENTITIES, THRESHOLD

WALKS = 8  # at a time. More would not fit in x86's registers
LONG_TASK = 1 << 20  # walks
AGGREGATES = {"sum": "add", "min": "minimum", "max": "maximum"}


class Ensemble(NamedTuple):
    x: Dense
    nodes: Dense
    trees: Dense
    weights: Dense
    out: Dense
    rows: Index
    task_rows: Index
    tree_count: Index
    leaves: Index
    features: int  # compiled in, so that one register addresses all 8 rows
    node_words: int
    width: int
    targets: Index
    aggregate: str


def _leaves_of(fn: Function, job: Ensemble, roots: Sequence[Reg], rows: Sequence[Pointer]) -> list[Reg]:
    """Walk each row down from its root. One that has arrived stays where it is until the others have."""
    branches = job.nodes.start + job.leaves * job.node_words
    walks = [Variable(root.cast("sext", int64)) for root in roots]
    with fn.repeat_while(lambda: functools.reduce(operator.and_, (walk.value for walk in walks)) >= 0):
        for walk, row in zip(walks, rows):
            node = branches + walk.value * job.node_words
            is_at_most = row[node[FEATURE].cast("sext", int64)] <= (node + THRESHOLD).to(row.dtype)[0]
            walk.value = (node + ABOVE)[is_at_most.cast("zext", int64)].cast("sext", int64)
    return [job.leaves + walk.value for walk in walks]


def _combine(fn: Function, job: Ensemble, row: Reg, tree: Reg, leaf: Reg) -> None:
    weights = job.weights.start + leaf * job.width
    totals = job.out.start + row * job.targets + job.trees.start[2 * tree + 1].cast("sext", int64)

    def combine(at: Index, lanes: int) -> None:
        pair = [(totals + at).load(lanes), (weights + at).load(lanes)]
        (totals + at).store(apply(AGGREGATES[job.aggregate], pair))

    # Whole vectors and then powers of two, since a load cannot be forwarded from a masked store.
    lanes = fn.module.target.lanes(weights.dtype)
    done = job.width // lanes * lanes
    with fn.loop(0, done, lanes) as at:
        combine(at, lanes)
    while done < job.width:
        lanes = 1 << (job.width - done).bit_length() - 1
        combine(done, lanes)
        done += lanes


def ensemble_kernel(fn: Function, job: Ensemble, task: Reg) -> None:
    x, trees = job.x.start, job.trees.start
    first = task * job.task_rows
    last = fn.min(first + job.task_rows, job.rows)
    grouped = last - (last - first) % WALKS
    with fn.loop(first * job.targets, last * job.targets) as at:
        job.out.start[at] = IDENTITIES[job.aggregate]
    with fn.when(first < grouped), fn.loop(0, job.tree_count) as tree:
        leave_if_interrupted(fn, tree * job.task_rows > LONG_TASK)
        with fn.loop(first, grouped, WALKS) as row:
            rows = [x + row * job.features + lane * job.features for lane in range(WALKS)]
            for lane, leaf in enumerate(_leaves_of(fn, job, [trees[2 * tree]] * WALKS, rows)):
                _combine(fn, job, row + lane, tree, leaf)
    with fn.loop(grouped, last) as row, fn.loop(0, job.tree_count, WALKS) as tree:
        roots = [trees[2 * fn.min(tree + lane, job.tree_count - 1)] for lane in range(WALKS)]
        for lane, leaf in enumerate(_leaves_of(fn, job, roots, [x + row * job.features] * WALKS)):
            with fn.when(tree + lane < job.tree_count):
                _combine(fn, job, row, tree + lane, leaf)
