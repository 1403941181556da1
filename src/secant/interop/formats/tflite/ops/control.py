"""Branches, loops and variables. The reader gives an op the variable's own cell in place of a handle."""

from typing import Any

from secant import ops
from secant.interop.common import control_flow
from secant.interop.formats.tensorflow.ops import control
from secant.interop.formats.tensorflow.ops.counted_loops import CountingOps, counted_loop
from secant.interop.formats.tflite.ops.common import as_in_tensorflow, lite_op
from secant.interop.runtime.interpreter import Routine
from secant.tensor import Tensor

COUNTING = CountingOps(additions=("ADD",), less="LESS", conjunction="LOGICAL_AND")

as_in_tensorflow("ASSIGN_VARIABLE=AssignVariableOp READ_VARIABLE=ReadVariableOp")


def _or_token(results: list[Any]) -> list[Any]:
    """A node that only writes state still has a result, for other nodes to wait for."""
    return results or [ops.asarray(True)]


@lite_op("IF", outputs=None)
def if_(predicate: Tensor, *, then_branch: Routine, else_branch: Routine) -> list[Any]:
    return _or_token(control_flow.branch(ops.reshape(predicate, ()), then_branch, else_branch))


@lite_op("STABLEHLO_CASE", outputs=None)
def case(index: Tensor, *, branches: tuple[Routine, ...]) -> list[Any]:
    return _or_token(control.case(ops.reshape(index, ()), branches=branches))


@lite_op("WHILE", outputs=None)
def while_(*state: Any, cond: Routine, body: Routine) -> list[Any]:
    scanned = control_flow.as_one_scan(lambda: counted_loop(state, cond, body, COUNTING))
    return _or_token(scanned or control_flow.loop(lambda *values: ops.reshape(cond(*values)[0], ()), body, state))
