"""What a launcher such as mpiexec says about this process. Reading that needs no MPI library."""

import os
from typing import NamedTuple

# The variables with a process's rank, the number of ranks, and the number on this machine.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),  # MPICH and its relatives, and Slurm with PMI-2
    ("PMIX_RANK", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"),  # Slurm with PMIx
)


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1
    local_size: int = 1


def _read_launch() -> Launch:
    for names in LAUNCHERS:
        rank, size, local_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            return Launch(int(rank), int(size), int(local_size) if local_size.isdecimal() else 1)
    return Launch()


launch = _read_launch()
