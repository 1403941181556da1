"""A loop's body reads a row of a sequence where it lies, and computes a row of a result in its place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.runtime.launch import MOST_ROWS, Launch, Row
from secant.backends.cpu.runtime.steps import Label
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.sizes import product
from secant.compiler.fusion import Group
from secant.compiler.views import View, dense_strides
from secant.core.graph import Graph
from secant.primitives.indexing import scatter
from secant.primitives.movement import replaced, reshape


class Pointing(NamedTuple):
    table: Dense
    position: Dense
    size: Index
    stride: Index
    base: Index


def pointing_kernel(fn: Function, job: Pointing, task: Reg) -> None:
    index, bases = job.position.start[0], fn.parameters[1]
    bases[job.base] = fn.address(job.table.start + fn.select(index < 0, index + job.size, index) * job.stride)


def _row(lowering: Lowering, table: View, index: View, axis: int, is_written: bool) -> View | None:
    """None unless it is dense, since the order of a sum may follow its operand's strides."""
    row = replace(table, shape=replaced(table.shape, axis), strides=replaced(table.strides, axis))
    if index.shape or not index.buffer or not row.is_dense or len(lowering.rows) == MOST_ROWS:
        return None
    lowering.rows.append(buffer := Row(table.dtype, product(row.shape), base=-1 - len(lowering.rows)))
    lowering.rewritten.add(buffer)
    places = Dense(table.buffer, table.offset), Dense(index.buffer, index.offset)
    job = Pointing(*places, table.shape[axis], table.strides[axis], buffer.base)
    lowering.steps.append(Launch(pointing_kernel, job, 1, [buffer, places[0].memory] if is_written else [buffer]))
    return View(buffer, 0, row.shape, dense_strides(row.shape))


def read_in_place(lowering: Lowering, group: Group, table: View, index: View, axis: int) -> bool:
    """Whether this `take` needs no copy."""
    assert group.anchor is not None
    row = _row(lowering, table, index, axis, is_written=False) if table.buffer in lowering.sequences else None
    if row:
        lowering.views[group.anchor.outputs[0]] = row
    return row is not None


def reserve_rows(lowering: Lowering, body: Graph, inputs: Sequence[View], fixed: int) -> None:
    """For each carried array that the body only writes one row of, at an index that it is given."""
    reads = Counter([*body.outputs, *(var for node in body.nodes for var in node.inputs)])
    given, reserved = dict(zip(body.inputs, inputs)), set()
    for before, after in zip(body.inputs[fixed:], body.outputs):
        write = after.node
        if not write or write.primitive is not scatter or write.params["add"] or write.inputs[0] is not before:
            continue
        _, index, value = write.inputs
        while value.node and value.node.primitive is reshape:
            value = value.node.inputs[0]
        is_computed = value.node is not None and value.node.primitive.family != "view"
        if reads[before] > 1 or reads[after] > 1 or index not in given or not is_computed or value in reserved:
            continue
        if row := _row(lowering, given[before], given[index], write.params["axis"], is_written=True):
            reserved.add(value)
            lowering.reserve(value, lowering.reshaped(row, value.shape))
            lowering.reserved_rows[write] = lowering.rows[-1]


def was_written_in_place(lowering: Lowering, group: Group, update: View) -> bool:
    """Whether this `scatter` has nothing left to do."""
    row = lowering.reserved_rows.pop(group.anchor, None)
    if row is None or update.buffer is not row:
        return False
    lowering.in_place(group)
    lowering.steps.append(Label(reads=[row]))  # it stands for the readers of the whole array
    return True
