"""A stand-in for libcuda. A call that NVIDIA's documentation forbids raises `Fault`, and others give its statuses."""

import ctypes as c
import functools
import itertools
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from secant.base.interrupts import uninterrupted
from tests.simulator import header
from tests.simulator.gpu import Gpu, Launch
from tests.simulator.parsing import Kernel, require
from tests.simulator.streams import Event, Stream

NEED_NO_INIT = ("cuInit", "cuDriverGetVersion", "cuGetError")
NEED_NO_CONTEXT = (*NEED_NO_INIT, "cuDevice", "cuCtxPushCurrent", "cuCtxPopCurrent")
SHARED_BASE = 1040  # a kernel that needs more than 16-byte alignment must see to it


class Status(Exception):
    """The call gives the error of this name."""


class Untyped(c._CFuncPtr):
    _flags_, _restype_ = c._FUNCFLAG_CDECL, c.c_int


class Exported:
    """A function of the library. Its arguments cross a real C call, so a truncated one shows."""

    argtypes: Sequence[type] = ()

    def __init__(self, perform: Callable[[str, Sequence[int]], int], symbol: str) -> None:
        self._perform, (self._name, self._types) = perform, header.function(symbol)
        self._received: dict[int, Sequence[int]] = {}
        self._callback = c.CFUNCTYPE(None, *self._types)(lambda *xs: self._received.update({threading.get_ident(): xs}))

    @functools.cached_property
    def _function(self) -> Untyped:
        require([*map(c.sizeof, self.argtypes)] == [*map(c.sizeof, self._types)], f"wrong argtypes for {self._name}")
        function = Untyped(c.cast(self._callback, c.c_void_p).value)
        function.argtypes = self.argtypes
        return function

    @uninterrupted  # as C is
    def __call__(self, *arguments: Any) -> int:
        require(len(arguments) == len(self._types), f"{self._name} takes {len(self._types)} arguments")
        self._function(*arguments)
        return self._perform(self._name, self._received.pop(threading.get_ident()))


class Module(NamedTuple):
    gpu: Gpu
    ptx: str


class Function(NamedTuple):
    gpu: Gpu
    kernel: Kernel


@dataclass(eq=False)
class Graph:
    gpu: Gpu
    launches: dict[int, Launch] = field(default_factory=dict)  # by node
    after: dict[int, list[int]] = field(default_factory=dict)  # each node's dependencies

    def in_order(self) -> list[Launch]:
        """The newest first, as far as the dependencies allow."""
        order: dict[int, Launch] = {}
        for last in reversed(self.launches):
            pending = [last]
            while pending:
                if missing := [node for node in self.after[pending[-1]] if node not in order]:
                    pending += missing
                else:
                    order.setdefault(node := pending.pop(), self.launches[node])
        return list(order.values())


@dataclass(eq=False)
class Executable:
    gpu: Gpu
    source: int  # its graph's handle
    graph: Graph


class _Thread(threading.local):
    def __init__(self) -> None:
        self.contexts: list[int] = []


def write(pointer: int, value: int, type: Any = c.c_uint64) -> None:
    type.from_address(pointer).value = value


def constant(name: str) -> int:
    return header.constants()[name]


class Library:
    """A method has the name of a function in cuda.h, and takes each of its arguments as an unsigned number."""

    def __init__(self, *gpus: Gpu, version: int = 12_090) -> None:
        self.gpus, self.version, self.calls = list(gpus), version, Counter[str]()
        self._objects: dict[int, Any] = {}
        self._handles, self._lock, self._thread = itertools.count(1 << 44), threading.RLock(), _Thread()
        self._contexts: dict[Gpu, int] = {}
        self._default_streams: dict[Gpu, Stream] = {}
        self._pinned: list[c.Array] = []
        self._started_in = 0

    def __getitem__(self, symbol: str) -> Exported:
        return Exported(self._perform, symbol)

    def _perform(self, name: str, arguments: Sequence[int]) -> int:
        require(self._started_in in (0, os.getpid()), f"{name} after a fork")
        require(self._started_in or name.startswith(NEED_NO_INIT), f"{name} before cuInit")
        with self._lock:
            self.calls[name] += 1
            if not name.startswith(NEED_NO_CONTEXT) and self.gpu.failure:
                return self.gpu.failure
            try:
                getattr(self, name)(*arguments)
            except Status as status:
                return constant(f"CUDA_ERROR_{status}")
        return 0

    @property
    def gpu(self) -> Gpu:
        require(self._thread.contexts, "this thread has no current context")
        return self._objects[self._thread.contexts[-1]]

    @property
    def has_current_context(self) -> bool:
        return bool(self._thread.contexts)

    def handle_for(self, thing: object) -> int:
        self._objects[handle := next(self._handles)] = thing
        return handle

    def find(self, handle: int, kind: type) -> Any:
        found = self._objects.get(handle)
        require(isinstance(found, kind), f"not the handle of a {kind.__name__}")
        require(found.gpu is self.gpu, f"the {kind.__name__} belongs to another context")
        return found

    def stream(self, handle: int) -> Stream:
        """0, 1 and 2 are the default streams."""
        return self._default_streams.setdefault(self.gpu, Stream(self.gpu)) if handle < 3 else self.find(handle, Stream)

    # ---- Devices and contexts ----

    def cuInit(self, flags):
        require(flags == 0, "cuInit takes 0")
        if not self.gpus:
            raise Status("NO_DEVICE")
        self._started_in = os.getpid()

    def cuDriverGetVersion(self, out):
        write(out, self.version, c.c_int)

    def cuGetErrorName(self, status, out):
        name = next(k for k, v in header.constants().items() if v == status and k.startswith("CUDA_ERROR"))
        write(out, c.addressof(self._objects[self.handle_for(c.create_string_buffer(name.encode()))]))

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, out):
        write(out, len(self.gpus), c.c_int)

    def cuDeviceGet(self, out, ordinal):
        require(ordinal < len(self.gpus), "no such ordinal")
        write(out, 100 + ordinal, c.c_int)  # a device is not its ordinal

    def _device(self, device: int) -> Gpu:
        require(device >= 100, "not a device")
        return self.gpus[device - 100]

    def cuDeviceGetName(self, out, length, device):
        name = "Simulated sm_{}{}\0".format(*self._device(device).capability).encode()
        c.memmove(out, name, min(len(name), length))

    def cuDeviceGetAttribute(self, out, attribute, device):
        gpu = self._device(device)
        values = {
            "COMPUTE_CAPABILITY_MAJOR": gpu.capability[0],
            "COMPUTE_CAPABILITY_MINOR": gpu.capability[1],
            "MULTIPROCESSOR_COUNT": gpu.processors,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": gpu.shared_limit,
            "MEMORY_POOLS_SUPPORTED": gpu.has_pools,
        }
        write(out, {constant(f"CU_DEVICE_ATTRIBUTE_{k}"): v for k, v in values.items()}[attribute], c.c_int)

    def cuDevicePrimaryCtxRetain(self, out, device):
        write(out, self._contexts.setdefault(gpu := self._device(device), self.handle_for(gpu)))

    def cuCtxPushCurrent(self, context):
        require(context in self._contexts.values(), "not a context")
        self._thread.contexts.append(context)

    def cuCtxPopCurrent(self, out):
        write(out, self._thread.contexts.pop())

    def cuCtxSynchronize(self):
        for stream in [*self._objects.values(), self.stream(0)]:
            if isinstance(stream, Stream) and stream.gpu is self.gpu:
                stream.finish()

    # ---- Streams and events ----

    def cuStreamCreate(self, out, flags):
        require(flags == constant("CU_STREAM_NON_BLOCKING"), "waiting for the default stream is not simulated")
        write(out, self.handle_for(Stream(self.gpu)))

    def cuStreamSynchronize(self, stream):
        self.stream(stream).finish()

    def cuStreamWaitEvent(self, stream, event, flags):
        require(flags == constant("CU_EVENT_WAIT_DEFAULT"), "bad flags")
        self.stream(stream).queue.append(self.find(event, Event).wait)

    def cuEventCreate(self, out, flags):
        require(flags == constant("CU_EVENT_DISABLE_TIMING"), "time is not simulated")
        write(out, self.handle_for(Event(self.gpu)))

    def cuEventRecord(self, event, stream):
        self.find(event, Event).record(self.stream(stream))

    def cuEventSynchronize(self, event):
        self.find(event, Event).wait()

    # ---- Memory ----

    def cuMemAlloc(self, out, size):
        require(size, "an allocation of no bytes")
        if (address := self.gpu.heap.allocate(size)) is None:
            raise Status("OUT_OF_MEMORY")
        write(out, address)

    def cuMemFree(self, address):
        self.gpu.heap.free(address)

    def cuMemAllocAsync(self, out, size, stream):
        require(self.gpu.has_pools and self.stream(stream), "this GPU has no pools")
        self.cuMemAlloc(out, size)

    def cuMemFreeAsync(self, address, stream):
        require(self.gpu.has_pools, "this GPU has no pools")
        self.stream(stream).queue.append(functools.partial(self.gpu.heap.free, address))

    def cuMemHostAlloc(self, out, size, flags):
        require(flags == 0, "flags of pinned memory are not simulated")
        self._pinned.append(c.create_string_buffer(size))
        write(out, c.addressof(self._pinned[-1]))

    def _transfer(self, stream: int, host: int, size: int, copy: Callable[[], object]) -> None:
        """Only a copy to or from pinned memory is asynchronous."""
        self.stream(stream).queue.append(copy)
        offsets = [(host - c.addressof(pinned), len(pinned)) for pinned in self._pinned]
        room = [length - offset for offset, length in offsets if 0 <= offset < length]
        require(all(size <= left for left in room), "a copy beyond its pinned memory")
        if not room:
            self.stream(stream).finish()

    def cuMemcpyHtoDAsync(self, address, host, size, stream):
        view = functools.partial(self.gpu.heap.view, address, size, is_written=True)
        self._transfer(stream, host, size, lambda: c.memmove(view().ctypes.data, host, size))

    def cuMemcpyDtoHAsync(self, host, address, size, stream):
        view = functools.partial(self.gpu.heap.view, address, size)
        self._transfer(stream, host, size, lambda: c.memmove(host, view().ctypes.data, size))

    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        view = self.gpu.heap.view
        self.stream(stream).queue.append(lambda: view(destination, size, True).__setitem__(..., view(source, size)))

    # ---- Modules and launches ----

    def cuModuleLoadDataEx(self, out, image, count, options, values):
        ptx = c.string_at(image).decode()
        given = dict(zip((c.c_int * count).from_address(options), (c.c_uint64 * count).from_address(values)))
        log, room = (given.pop(constant(f"CU_JIT_ERROR_LOG_BUFFER{name}")) for name in ("", "_SIZE_BYTES"))
        require(not given, "other options of the compiler are not simulated")
        ((major, minor, is_specific),) = re.findall(r"^\.target sm_(\d+)(\d)(a?)", ptx, re.M)
        target = int(major), int(minor)
        if target > self.gpu.capability or (is_specific and target != self.gpu.capability):
            message = b"ptxas fatal: the target is not this GPU\0"[:room]
            c.memmove(log, message, len(message))
            raise Status("INVALID_PTX")
        write(out, self.handle_for(Module(self.gpu, ptx)))

    def cuModuleGetFunction(self, out, module, name):
        kernel = Kernel(self.find(module, Module).ptx, c.string_at(name).decode(), SHARED_BASE)
        write(out, self.handle_for(Function(self.gpu, kernel)))

    def cuFuncSetAttribute(self, function, attribute, size):
        require(attribute == constant("CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"), "not a simulated attribute")
        kernel = self.find(function, Function).kernel
        require(kernel.ends["shared"] - kernel.shared_base + size <= self.gpu.shared_limit, "too much shared memory")
        kernel.dynamic_limit = size

    def _launch(self, function: int, shape: Sequence[int], table: int, extra: int) -> Launch:
        kernel = self.find(function, Function).kernel
        require(table and not extra, "arguments in `extra` are not simulated")
        places = (c.c_uint64 * len(kernel.parameters)).from_address(table)
        arguments = [c.string_at(place, size) for place, (_, size) in zip(places, kernel.parameters)]
        self.gpu.check(launch := Launch(kernel, shape[:3], shape[3:6], shape[6], arguments))
        return launch

    def cuLaunchKernel(self, function, *others):
        *shape, stream, table, extra = others
        self.stream(stream).queue.append(functools.partial(self.gpu.run, self._launch(function, shape, table, extra)))

    # ---- Graphs ----

    def _node(self, params: int) -> Launch:
        x = header.struct("CUDA_KERNEL_NODE_PARAMS_v2").from_address(params)
        shape = x.gridDimX, x.gridDimY, x.gridDimZ, x.blockDimX, x.blockDimY, x.blockDimZ, x.sharedMemBytes
        require(not x.kern and not x.ctx, "a node has a function, or else a kernel and a context")
        return self._launch(x.func, shape, x.kernelParams, x.extra)

    def cuGraphCreate(self, out, flags):
        require(flags == 0, "cuGraphCreate takes 0")
        write(out, self.handle_for(Graph(self.gpu)))

    def cuGraphAddKernelNode(self, out, graph, dependencies, count, params):
        graph, node = self.find(graph, Graph), next(self._handles)
        graph.after[node] = list((c.c_uint64 * count).from_address(dependencies)) if count else []
        require(all(before in graph.launches for before in graph.after[node]), "a dependency is not in the graph")
        graph.launches[node] = self._node(params)
        write(out, node)

    def cuGraphInstantiate(self, out, handle, flags):
        require(flags == 0, "flags of a graph are not simulated")
        graph = self.find(handle, Graph)
        write(out, self.handle_for(Executable(self.gpu, handle, Graph(self.gpu, dict(graph.launches), graph.after))))

    def cuGraphExecKernelNodeSetParams(self, executable, node, params):
        executable = self.find(executable, Executable)
        require(node in self.find(executable.source, Graph).launches, "the node is not in the original graph")
        executable.graph.launches[node] = self._node(params)

    def cuGraphLaunch(self, executable, stream):
        launches = self.find(executable, Executable).graph.in_order()
        self.stream(stream).queue.extend(functools.partial(self.gpu.run, launch) for launch in launches)

    def cuGraphExecDestroy(self, executable):
        self.find(executable, Executable)
        del self._objects[executable]

    def cuGraphDestroy(self, graph):
        self.find(graph, Graph)
        del self._objects[graph]
