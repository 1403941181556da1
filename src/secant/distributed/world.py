"""The ranks and the connection between them, which is opened when it is first needed.

MPI waits for ever, or mixes up data, when ranks do different things. So before each exchange they compare what they
are about to do, and a rank that ends its script says so in the same way.
"""

import atexit
import functools
import os
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.base.errors import DistributedError, SecantError
from secant.base.ranks import launch
from secant.core.tracing import this_thread

ENDING = "end its script"


def rank() -> int:
    """This process's number, from 0.

    >>> sc.distributed.rank()
    0
    """
    return _world().rank if launch.size > 1 else 0


def size() -> int:
    """How many ranks there are.

    >>> sc.distributed.size()
    1
    """
    return _world().size if launch.size > 1 else 1


def barrier() -> None:
    """Wait until every rank has got here, such as after one has written a file that the others read.

    >>> sc.distributed.barrier()
    """
    if this_thread.staging is not None:
        raise DistributedError("distributed.barrier: under jit it would wait only while tracing. Call it outside.")
    if size() > 1:
        agreed_to("wait at a barrier")


def from_every_rank(item: Any, what: str) -> list[Any]:
    """Each rank's Python object, in their order."""
    return agreed_to(f"exchange {what}").allgather(item) if size() > 1 else [item]


def on_first_rank(work: Callable[[], Any], action: str) -> Any:
    """Run `work` on rank 0 alone. Every rank gets its result, or its error."""
    if size() == 1:
        return work()
    from mpi4py.util.pkl5 import Intracomm  # it sends arrays without a copy, and past 2 GiB

    outcome = None
    if rank() == 0:
        try:
            outcome = work()
        except SecantError as error:
            outcome = error
    outcome = Intracomm(agreed_to(action)).bcast(outcome)
    if isinstance(outcome, SecantError):
        raise outcome
    return outcome


def agreed_to(action: str) -> Any:
    """The communicator, once every rank is about to do this."""
    if others := _disagreeing(action):
        raise DistributedError(
            f"rank {rank()} is about to {action}, but {others}. Every rank must make the same calls in the same "
            "order, with tensors of the same shapes."
        )
    return _world()


def _disagreeing(action: str) -> str:
    world = _world()
    digests = np.empty(world.size, np.uint32)
    world.Allgather(np.array([zlib.crc32(action.encode())], np.uint32), digests)
    if (digests == digests[0]).all():
        return ""
    other, theirs = next(pair for pair in enumerate(world.allgather(action)) if pair[1] != action)
    return f"rank {other} is about to {theirs}"


@functools.cache
def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second, if mpi4py finds no MPI library
        raise DistributedError(
            f'{launch.size} ranks were started, but MPI cannot be loaded. Run: pip install "secant[distributed]"'
        ) from error
    if MPI.COMM_WORLD.size != launch.size:
        raise DistributedError(
            f"{launch.size} ranks were started, but MPI sees {MPI.COMM_WORLD.size}. Use the mpiexec of the library "
            f"that mpi4py loads, which is {MPI.get_vendor()[0]}."
        )
    atexit.register(_leave, MPI, os.getpid())
    return MPI.COMM_WORLD.Dup()  # so that the script's own messages never meet ours


def _leave(mpi: Any, process: int) -> None:
    """Wait for the others to end. One that still wants an exchange gets an error instead, and may go on after it."""
    while os.getpid() == process and not mpi.Is_finalized() and _disagreeing(ENDING):
        pass
