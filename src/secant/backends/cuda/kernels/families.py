"""Which of these kernels a GPU can run."""

from secant.backends.cuda.gpus import Gpu
from secant.backends.gpu.families import Family


def own_families(gpu: Gpu) -> list[Family]:
    """A later one is asked first, and leaves what it does not handle to those before it."""
    return []
