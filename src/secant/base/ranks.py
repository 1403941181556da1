"""This process as one of the ranks that a launcher such as mpiexec started. Nothing here loads an MPI library."""

import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from secant.base import system

# The variables with a process's rank and the number of ranks, and then the same among those on this machine.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and its relatives, and Slurm with PMI-2
    ("PMIX_RANK", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),  # Slurm with PMIx
)
PATIENCE_SECONDS = 30  # how long a failed rank waits for its launcher to read its traceback


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1
    local_size: int = 1
    local_rank: int = 0


def _read_launch() -> Launch:
    for names in LAUNCHERS:
        rank, size, local_rank, local_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            place = int(local_rank if local_rank.isdecimal() else rank)
            return Launch(int(rank), int(size), int(local_size) if local_size.isdecimal() else 1, place)
    return Launch()


def _wait_until_output_is_read() -> None:
    """A launcher that is told to abort drops whatever is still in its ranks' pipes, and the traceback with it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for stream in (1, 2):
        while system.has_unread_output(stream) and time.monotonic() < deadline:
            time.sleep(0.01)


def _end_all_ranks(show: Callable[..., Any], *error: Any) -> None:
    """After an uncaught exception. A plain exit would leave the other ranks waiting for this one."""
    try:
        show(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        _wait_until_output_is_read()
    finally:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a launcher ends all the ranks when a signal ends one
        signal.raise_signal(signal.SIGTERM)


launch = _read_launch()
if launch.size > 1:
    sys.excepthook = functools.partial(_end_all_ranks, sys.excepthook)
