"""Data-parallel training over MPI. Start a script with `mpiexec -n 2 python train.py`; without that it is one rank."""

from secant.distributed.collectives import broadcast, mean, sum
from secant.distributed.world import barrier, rank, size

__all__ = ["barrier", "broadcast", "mean", "rank", "size", "sum"]
