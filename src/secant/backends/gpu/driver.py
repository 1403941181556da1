"""What a GPU's API must provide. `backend.GpuBackend` makes a whole back end out of it.

A driver runs its work in order. It raises `OutOfMemoryError` when work can go on afterwards, and otherwise
`DeviceError`. Its callers hold the device's lock, except in `check`, `load`, `wait` and the wait for a download.
"""

from collections.abc import Callable, Sequence
from typing import NewType, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from secant.backends.gpu.dispatch import Dispatch
from secant.backends.gpu.target import Target
from secant.base.errors import DeviceError

Address = NewType("Address", int)  # of an allocation: a device pointer, or any other number that names it
Bytes: TypeAlias = NDArray[np.uint8]  # contiguous, and a multiple of 4 long


class NoCompilerError(DeviceError):
    """The driver can compile no kernel at all, so no kernel is to blame."""


class CommandList(Protocol):
    """The dispatches of a compiled program at one size, with their kernels compiled. It lacks only its memory."""

    def enqueue(self, which: range, addresses: Sequence[Address]) -> None:
        """Add these dispatches to the next submit.

        A program that is called again gives the same ranges, and the same addresses for its weights, its state and its
        temporaries. So what is derived from them, such as bind groups or a CUDA graph, is worth caching.
        """


class Driver(Protocol):
    name: str  # of the GPU, for messages
    target: Target

    def check(self) -> None:
        """Raise if the device cannot be used: it was lost, or this process was forked from the one that opened it."""

    def allocate(self, nbytes: int) -> Address:
        """At most a page, aligned for any vector."""

    def free(self, addresses: Sequence[Address]) -> None:
        """Once the work that has been enqueued is done."""

    def load(self, dispatches: Sequence[Dispatch], bindings: Sequence[Sequence[int]]) -> CommandList:
        """For each of a dispatch's `pages`, `bindings` has its place among the addresses that `enqueue` is given.

        Dispatches that differ only in their sizes have the same `kernel` object, by which compiled code can be cached.
        """

    def upload(self, address: Address, data: Bytes) -> None:
        """After the work that has been submitted, and before any that is only enqueued. `data` is not kept."""

    def submit(self) -> None:
        """Start the work that has been enqueued."""

    def download(self, regions: Sequence[tuple[Address, Bytes]]) -> Callable[[], None]:
        """Submit, and then copy the start of each allocation. The result waits until the arrays are filled."""

    def wait(self) -> None:
        """Until all the work that has been submitted is done."""
