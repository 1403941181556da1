"""Launching kernels: one by itself, and several as a CUDA graph.

A graph belongs to a sequence of functions. New sizes and addresses change only the arguments of its nodes, so it is
instantiated once.
"""

from __future__ import annotations

import ctypes
import functools
from collections import deque
from collections.abc import Sequence
from weakref import WeakValueDictionary

from secant.backends.cuda import library as cu
from secant.backends.cuda.context import Context
from secant.backends.gpu.dispatch import Dispatch
from secant.backends.gpu.driver import Address


class Launch:
    """A dispatch as the driver takes it. The driver copies the arguments whenever it is given them."""

    def __init__(self, function: int, dispatch: Dispatch, bindings: Sequence[int]) -> None:
        self.function, self.bindings, kernel = function, bindings, dispatch.kernel
        self.shape = dispatch.groups, 1, 1, kernel.threads, 1, 1, kernel.dynamic_shared_bytes
        self._uniforms = (ctypes.c_uint32 * kernel.uniform_words)(*dispatch.uniforms)
        self._pointers = (cu.DevicePointer * len(bindings))()
        first = ctypes.addressof(self._pointers)
        places = [ctypes.addressof(self._uniforms), *range(first, first + ctypes.sizeof(self._pointers), 8)]
        self._table = (ctypes.c_void_p * len(places))(*places)

    def arguments(self, addresses: Sequence[Address]) -> int:
        self._pointers[:] = [addresses[place] for place in self.bindings]
        return ctypes.addressof(self._table)

    def node(self, addresses: Sequence[Address]) -> cu.KernelNodeParams:
        shape = self.shape
        return cu.KernelNodeParams(self.function, shape[:3], shape[3:6], shape[6], self.arguments(addresses))


class _Graph:
    """A chain of kernels, since temporaries share memory on the promise that they run in order."""

    __slots__ = ("__del__", "__weakref__", "_addresses", "_context", "_executable", "_launches", "_nodes")

    def __init__(self, graphs: Graphs, launches: Sequence[Launch], addresses: Sequence[Address]) -> None:
        self._context = context = graphs.context
        owned: list[tuple[str, int]] = []
        self.__del__ = functools.partial(graphs.retired.extend, owned)  # built-in, as that of a pool's memory is
        graph = context.result_of("cuGraphCreate", 0)
        owned.append(("cuGraphDestroy", graph))
        self._nodes: list[int] = []
        for launch in launches:
            before = [cu.Handle(node) for node in self._nodes[-1:]]
            arguments = before[0] if before else None, len(before), launch.node(addresses)
            self._nodes.append(context.result_of("cuGraphAddKernelNode_v2", graph, *arguments))
        self._executable = context.result_of("cuGraphInstantiateWithFlags", graph, 0)
        owned.insert(0, ("cuGraphExecDestroy", self._executable))
        self._launches: Sequence[Launch] | None = launches
        self._addresses = addresses

    def run(self, launches: Sequence[Launch], addresses: Sequence[Address]) -> None:
        if launches is not self._launches or addresses != self._addresses:
            self._update(launches, addresses)
        self._context.call("cuGraphLaunch", self._executable, self._context.stream)

    def _update(self, launches: Sequence[Launch], addresses: Sequence[Address]) -> None:
        """Launches that are already queued keep their arguments."""
        is_resized, self._launches = launches is not self._launches, None  # in case this is interrupted
        moved = {place for place, (old, new) in enumerate(zip(self._addresses, addresses)) if old != new}
        for node, launch in zip(self._nodes, launches):
            if is_resized or not moved.isdisjoint(launch.bindings):
                self._context.call("cuGraphExecKernelNodeSetParams_v2", self._executable, node, launch.node(addresses))
        self._addresses = addresses
        self._launches = launches


class Graphs:
    """Those of one GPU. Each lives as long as a command list that has used it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.retired: deque[tuple[str, int]] = deque()  # handles, each after the call that destroys it
        self._by_functions: WeakValueDictionary[tuple[int, ...], _Graph] = WeakValueDictionary()

    def graph_for(self, launches: Sequence[Launch], addresses: Sequence[Address]) -> _Graph:
        while self.retired:  # the driver waits for one that is still running
            self.context.call(*self.retired.popleft())
        functions = tuple(launch.function for launch in launches)
        graph = self._by_functions.get(functions) or _Graph(self, launches, addresses)
        return self._by_functions.setdefault(functions, graph)


class CommandList:
    """It starts its work at once, so there is nothing left for a submit to do."""

    def __init__(self, graphs: Graphs, launches: Sequence[Launch]) -> None:
        self._graphs, self._launches = graphs, launches
        self._by_range: dict[range, tuple[_Graph, Sequence[Launch]]] = {}

    def enqueue(self, which: range, addresses: Sequence[Address]) -> None:
        context = self._graphs.context
        with context:
            if len(which) == 1:
                launch = self._launches[which.start]
                arguments = launch.arguments(addresses)
                context.call("cuLaunchKernel", launch.function, *launch.shape, context.stream, arguments, None)
                return
            if which not in self._by_range:
                launches = self._launches[which.start : which.stop]
                self._by_range[which] = self._graphs.graph_for(launches, addresses), launches
            graph, launches = self._by_range[which]
            graph.run(launches, addresses)
