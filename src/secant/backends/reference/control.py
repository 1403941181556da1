"""Branches and loops, as Python's own."""

from collections.abc import Callable, Sequence

import numpy as np

from secant.core.graph import Subgraph
from secant.core.registry import kernels

Array = np.ndarray
Run = Callable[[Subgraph, Sequence[Array]], list[Array]]  # the back end's way to run a subgraph


@kernels.register(("reference", "cond"))
def cond(predicate: Array, *operands: Array, run: Run, branches: tuple[Subgraph, ...]) -> list[Array]:
    return run(branches[0 if predicate else -1], operands)


@kernels.register(("reference", "while_loop"))
def while_loop(*operands: Array, run: Run, condition: Subgraph, body: Subgraph, fixed: int) -> list[Array]:
    constants, state = list(operands[:fixed]), list(operands[fixed:])
    while run(condition, constants + state)[0]:
        state = run(body, constants + state)
    return state


@kernels.register(("reference", "scan"))
def scan(
    *operands: Array, run: Run, body: Subgraph, fixed: int, carried: int, length: int, reverse: bool
) -> list[Array]:
    constants, state, sequences = operands[:fixed], list(operands[fixed : fixed + carried]), operands[fixed + carried :]
    collected = [np.empty((length, *map(int, var.shape)), var.dtype) for var in body.outputs[carried:]]
    for i in reversed(range(length)) if reverse else range(length):
        results = run(body, [*constants, *state, *(sequence[i, ...] for sequence in sequences)])
        state = results[:carried]
        for whole, element in zip(collected, results[carried:]):
            whole[i] = element
    return state + collected
