"""Branches and loops, as Python's own."""

from collections.abc import Sequence

import numpy as np

from secant.core.backend import backend_of, to_host
from secant.core.graph import Subgraph
from secant.core.registry import kernels
from secant.core.value import from_host

Array = np.ndarray


def _run(graph: Subgraph, arrays: Sequence[Array]) -> list[Array]:
    return list(map(to_host, backend_of["reference"].compile(graph)(list(map(from_host, arrays)), (), None)))


@kernels.register(("reference", "cond"))
def cond(predicate: Array, *operands: Array, branches: tuple[Subgraph, ...]) -> list[Array]:
    return _run(branches[0 if predicate else -1], operands)


@kernels.register(("reference", "while_loop"))
def while_loop(*operands: Array, condition: Subgraph, body: Subgraph, fixed: int) -> list[Array]:
    constants, state = list(operands[:fixed]), list(operands[fixed:])
    while _run(condition, constants + state)[0]:
        state = _run(body, constants + state)
    return state


@kernels.register(("reference", "scan"))
def scan(*operands: Array, body: Subgraph, fixed: int, carried: int, length: int, reverse: bool) -> list[Array]:
    constants, state, sequences = operands[:fixed], list(operands[fixed : fixed + carried]), operands[fixed + carried :]
    collected = [np.empty((length, *map(int, var.shape)), var.dtype) for var in body.outputs[carried:]]
    for i in reversed(range(length)) if reverse else range(length):
        results = _run(body, [*constants, *state, *(sequence[i, ...] for sequence in sequences)])
        state = results[:carried]
        for whole, element in zip(collected, results[carried:]):
            whole[i] = element
    return state + collected
