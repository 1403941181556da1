"""Branches and loops, and the ops that only pass a value through, be it a tensor, a list or a table."""

from typing import Any, NoReturn

import numpy as np

from secant import ops
from secant.base.dtypes import bool_
from secant.base.errors import ModelError
from secant.interop.common import control_flow
from secant.interop.common.checks import require
from secant.interop.formats.tensorflow.ops.common import tf_op
from secant.interop.formats.tensorflow.ops.counted_loops import CountingOps, counted_loop
from secant.interop.graph.op_table import Carried, Measured
from secant.interop.runtime.interpreter import Routine
from secant.tensor import Tensor


def truth(x: Tensor | np.ndarray) -> Tensor:
    """A scalar is true unless it is zero or "". Any other tensor is true unless it is empty."""
    if x.ndim:
        return ops.asarray(bool(x.size != 0))
    if isinstance(x, np.ndarray) and x.dtype.kind in "OUT":
        return ops.asarray(x.item() != "")
    return ops.astype(ops.asarray(x), bool_)


@tf_op("If", "StatelessIf", outputs=None)
def if_(predicate: Tensor, *, then_branch: Routine, else_branch: Routine) -> list[Any]:
    return control_flow.branch(truth(predicate), then_branch, else_branch)


@tf_op("Case", "StatelessCase", outputs=None)
def case(index: Tensor, *, branches: tuple[Routine, ...]) -> list[Any]:
    """An index out of range selects the last branch."""

    def among(low: int, high: int) -> list[Any]:
        if high - low == 1:
            return branches[low]()
        middle = (low + high) // 2
        return control_flow.branch(
            (index >= 0) & (index < middle), lambda: among(low, middle), lambda: among(middle, high)
        )

    if not branches:
        raise ModelError("the node has no branches.")
    return among(0, len(branches))


@tf_op("While", "StatelessWhile", outputs=None)
def while_(*state: Any, cond: Routine, body: Routine) -> list[Any]:
    scanned = control_flow.as_one_scan(lambda: counted_loop(state, cond, body, CountingOps()))
    return scanned or control_flow.loop(lambda *values: truth(cond(*values)[0]), body, state)


@tf_op("Exit", "NextIteration", "LoopCond")
def handed_on(x: Carried) -> list[Any]:
    return [x]


@tf_op("IdentityN", outputs=None)
def identity_n(*values: Carried) -> list[Any]:
    return list(values)


@tf_op("PlaceholderWithDefault")
def placeholder_with_default(x: Carried, *, dtype: Any = None, shape: Any = None) -> list[Any]:
    return [x]


@tf_op("Enter")
def enter(x: Carried, *, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10) -> list[Any]:
    return [x]


@tf_op("Switch", outputs=2)
def switch(x: Carried, predicate: Measured) -> list[Any]:
    """Both outputs get the value: the reader has moved their consumers into an If, which runs only one branch."""
    return [x, x]


@tf_op("Assert")
def assert_(condition: Tensor, *, message: str = "") -> Tensor:
    """Its result is there for other nodes to wait for."""
    require(condition, f"the model's assertion failed: {message or 'it gives no reason'}")
    return condition


@tf_op("Const", "Placeholder", "PlaceholderV2", "NoOp", "Merge", "PartitionedCall", "StatefulPartitionedCall")
@tf_op("PrintV2")
def resolved(*inputs: Any) -> NoReturn:
    """The readers turn these into constants, inputs and subgraphs, or drop them because they give no value."""
    raise ModelError("the op gives no value here.")
