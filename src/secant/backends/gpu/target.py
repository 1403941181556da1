"""What the compiler and the kernels need to know about a GPU."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide
from secant.compiler.capabilities import Capabilities

# Kernels assume these of every GPU.
THREADS = 256  # the most in one workgroup
SHARED_ELEMENTS = 4096  # the shared memory of one workgroup: 16 KiB, or twice that if the GPU computes in float64
MOST_ITERATIONS = 60_000  # of all the loops in one thread. Mesa's software adapter silently ends them after 65,535
LARGEST_INDEX = 2**31 - 1

# run(dispatches, *arguments) adds the dispatches of one launch, as `kernels.gemm.run_gemm` does.
Launcher: TypeAlias = Callable[..., None]


class Target(NamedTuple):
    capabilities: Capabilities
    bindings: int  # the most pages that one kernel can access
    page_bytes: int  # a power of two. A larger tensor lies in several allocations of this size
    is_software: bool = False  # a CPU that emulates a GPU, and so has few cores
    # Multiply-adds in one submit. A driver resets a GPU that is busy with one for a few seconds, and this many take a
    # small integrated GPU about one.
    most_work: int = 1 << 37
    warp: int = 0  # threads that can exchange registers, if the GPU promises a number
    refused: tuple[str, ...] = ()  # the modules whose kernels gave wrong results on this GPU
    # The driver's own kernels, such as a GEMM on tensor cores, by the portable launcher that each replaces. It gets the
    # same arguments, and calls the portable one for what it does not handle.
    own_launchers: Mapping[Launcher, Launcher] = {}

    def launcher(self, portable: Launcher) -> Launcher:
        return self.own_launchers.get(portable, portable)

    def pages(self, size: int, dtype: DType) -> int:
        return max(ceil_divide(size * dtype.itemsize, self.page_bytes), 1)


class BeyondLimits(Exception):
    """A kernel cannot address its operands at these sizes, or is refused, so the CPU must do the work."""
