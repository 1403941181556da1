"""A simulated GPU: its memory, its limits, and the launch of a grid."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tests.simulator import arithmetic, asynchronous, tensor_cores, transfers, warps  # noqa: F401  (the instructions)
from tests.simulator.block import Block
from tests.simulator.memory import HEAP, GlobalMemory
from tests.simulator.parsing import Array, Kernel, require

SHARED_KIB = {(7, 5): 64, (8, 0): 163, (9, 0): 227, (10, 0): 227}  # for one block. The others have 99
LARGEST_GRID, LARGEST_BLOCK, MOST_PARAMETER_BYTES = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 4096
MOST_THREADS = 8192  # that are simulated at once

_numbers = itertools.count()


class Launch(NamedTuple):
    kernel: Kernel
    grid: Sequence[int]
    shape: Sequence[int]  # of a block
    shared_bytes: int
    arguments: Sequence[bytes]


class Gpu:
    def __init__(
        self, capability: tuple[int, int] = (9, 0), capacity: int = 2 << 30, processors: int = 4, has_pools: bool = True
    ) -> None:
        self.capability, self.processors, self.has_pools = capability, processors, has_pools
        self.shared_limit = SHARED_KIB.get(capability, 99) << 10
        self.heap = GlobalMemory(HEAP + (next(_numbers) << 32), capacity)
        self.failure = 0  # the status that every call gives once a kernel has faulted

    def check(self, launch: Launch) -> None:
        kernel, grid, shape, shared_bytes, _ = launch
        threads, limits = math.prod(shape), kernel.limits
        require(
            all(0 < n <= most for n, most in zip([*grid, *shape], LARGEST_GRID + LARGEST_BLOCK)), "bad launch shape"
        )
        require(threads <= limits.get("maxntid", 1024) and limits.get("reqntid", threads) == threads, "bad block size")
        static_bytes = kernel.ends["shared"] - kernel.shared_base
        asked = (48 << 10) - static_bytes if kernel.dynamic_limit is None else kernel.dynamic_limit
        require(shared_bytes <= asked, "more shared memory than the kernel has asked for")
        require(static_bytes + shared_bytes <= self.shared_limit, "more shared memory than the device has")
        require(kernel.ends["param"] <= MOST_PARAMETER_BYTES, "too many bytes of parameters")

    def run(self, launch: Launch) -> None:
        kernel, grid, shape, shared_bytes, arguments = launch
        parameters, threads = np.zeros(kernel.ends["param"] + 128 & -128, np.uint8), math.prod(shape)
        for (start, size), argument in zip(kernel.parameters, arguments, strict=True):
            parameters[start : start + size] = np.frombuffer(argument, np.uint8)
        blocks, padded = math.prod(grid), threads + 31 & -32
        # Blocks that share nothing within themselves run as one, which is several times faster.
        together = min(blocks, MOST_THREADS // padded) if kernel.has_independent_warps and padded % 128 == 0 else 1
        places, ids = np.divmod(np.arange(together * padded, dtype=np.uint32), padded)
        special, literals = {"%laneid": ids % 32, "%warpid": ids // 32}, dict[tuple[str, str], Array]()
        for i, axis in enumerate("xyz"):
            special[f"%tid.{axis}"] = ids // math.prod(shape[:i]) % shape[i]
            special |= {f"%ntid.{axis}": ids * 0 + shape[i], f"%nctaid.{axis}": ids * 0 + grid[i]}
        for first in range(0, blocks, together):
            own = first + places
            registers = special | {f"%ctaid.{x}": own // math.prod(grid[:i]) % grid[i] for i, x in enumerate("xyz")}
            alive = (ids < threads) & (own < blocks)
            with np.errstate(all="ignore"):
                Block(self.heap, kernel, parameters, alive, registers, literals, shared_bytes).run(first)
