"""What a back end must do, and how one is found by the name of its device."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from secant.base.caching import collector_paused, compiling
from secant.base.dlpack import HOST
from secant.base.errors import DeviceError
from secant.core.registry import aliases, backends, numbered
from secant.core.value import ArrayType, Concrete

if TYPE_CHECKING:
    from secant.core.graph import Graph
    from secant.core.primitive import Primitive

DEFAULT_DEVICE = "cpu"

# (the graph's inputs, the values of its dynamic dimensions, the device to label results with) -> its outputs
Executable: TypeAlias = Callable[[Sequence[Concrete], tuple[int, ...], str | None], list[Concrete]]


@runtime_checkable
class Bindable(Protocol):
    """An Executable that can be bound to its inputs, to be called again with new numbers in only the first few."""

    def bound(
        self, inputs: Sequence[Concrete], sizes: tuple[int, ...], outputs: int
    ) -> Callable[..., list[np.ndarray]]:
        """A function from dense host arrays, which replace the first inputs, to the first so many outputs.

        Its keyword `others` takes pairs of another input's number and the array that replaces it.
        """


class Backend(ABC):
    """Runs primitives. Any operand may be host data, whose device is None and whose buffer is a NumPy array."""

    updates_in_place = False  # whether its programs act on `Graph.updates`
    dlpack_device = HOST  # unless it is the host, the back end has `to_dlpack` and `from_dlpack`

    @abstractmethod
    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Any]:
        """A function that runs one op on Concretes of these types. It is kept, since eager calls are a hot path."""

    @abstractmethod
    def compile(self, graph: Graph) -> Executable:
        """Prepare to run a whole graph many times."""

    def execute_on_views(
        self, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any], device: str | None
    ) -> Any:
        """Run an op of which some operands are lazy views. Unless a back end knows better, they are copied out."""
        return primitive.prepared([x.type for x in operands], params, device)(*operands)

    def upload(self, array: np.ndarray) -> Any:
        """A buffer with the numbers of a dense host array."""
        return array

    def read(self, buffer: Any) -> np.ndarray:
        """The numbers in a buffer, on the host. Only this waits for a device."""
        return buffer

    def copy(self, buffer: Any) -> Any:
        """Another buffer with the same numbers."""
        return self.upload(self.read(buffer).copy())

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        """Copy between two host arrays of one dtype that do not overlap. The source is broadcast."""
        destination[...] = source

    def to_dlpack(self, value: Concrete, stream: Any, max_version: Any, copy: bool | None) -> Any:
        """A capsule of the device's memory."""
        raise NotImplementedError

    def from_dlpack(self, producer: Any, copy: bool | None) -> Concrete | None:
        """Another library's array on this device. None if it has to go through the host."""
        return None

    def overwriting(self, buffer: Any) -> AbstractContextManager[None]:
        """In this block, an op that replaces some elements of the buffer may do so in place. Nothing else needs it."""
        return nullcontext()

    def release_memory(self) -> None:  # noqa: B027  (most back ends keep none of their own)
        """Give back the memory that it keeps for later use."""

    def wait(self) -> None:  # noqa: B027  (most back ends have nothing to wait for)
        """Return once all work that was asked for is done, or raise what it raised."""


class _Deferred(threading.local):
    # Set while a check that this thread queued on a device is pending. It waits for the check, and raises if it failed.
    # Every write to a cell calls it first, so a failed check leaves all state as it was.
    settle: Callable[[], None] | None = None


deferred = _Deferred()


class _Started(dict[str | None, Backend]):
    def __missing__(self, device: str | None) -> Backend:
        if device is None:
            return self.setdefault(None, self[DEFAULT_DEVICE])
        with compiling, collector_paused():
            if device not in self:
                self[device] = self._started(device)
            return self[device]

    def _started(self, device: str) -> Backend:
        if (name := check_device(device)) != device:
            return self[name]
        if device in backends:
            return backends[device]()
        kind, _, number = device.partition(":")
        return numbered[kind].open(device, int(number))


backend_of = _Started()


def check_device(device: Any) -> str:
    """The device's own name, which tensors on it have."""
    if isinstance(device, str):
        if device in backends:
            return device
        if device in aliases:
            return aliases[device]()
        kind, _, number = device.partition(":")
        if kind in numbered and number.isdecimal():
            return numbered[kind].name_of(int(number))
    raise DeviceError(f"there is no device {device!r}. Use {' or '.join(map(repr, [*backends, *aliases]))}.")


def to_host(value: Concrete) -> np.ndarray:
    """The value as a NumPy array. The caller must not write to them."""
    buffer = value.buffer
    return buffer if isinstance(buffer, np.ndarray) else backend_of[value.device].read(buffer)
