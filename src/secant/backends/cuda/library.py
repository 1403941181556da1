"""The part of NVIDIA's driver API that secant calls, as cuda.h of CUDA 12 declares it, and its errors."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_ulonglong, c_void_p

from secant.base.errors import DeviceError

FILE_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OLDEST_VERSION = 12_000  # CUDA 12.0, which is release 525 of the driver

# cuda.h has each of these with the prefix CU_, or else CUDA_.
ERROR_OUT_OF_MEMORY, ERROR_NO_DEVICE = 2, 100
ERROR_JIT_COMPILER_NOT_FOUND, ERROR_JIT_COMPILATION_DISABLED = 221, 223
DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 75, 76
DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115
FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6
STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING = 2

Handle, DevicePointer = c_void_p, c_uint64


class KernelNodeParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", Handle),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
        ("kernel", Handle),
        ("context", Handle),
    )


# The symbols are those that cuda.h's macros stand for. The ones without "_v2" take 32-bit addresses or older structs.
PROTOTYPES: dict[str, list[type]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(Handle), c_int],
    "cuCtxPushCurrent_v2": [Handle],
    "cuCtxPopCurrent_v2": [POINTER(Handle)],
    "cuCtxSynchronize": [],
    "cuStreamCreate": [POINTER(Handle), c_uint],
    "cuStreamSynchronize": [Handle],
    "cuStreamWaitEvent": [Handle, Handle, c_uint],
    "cuEventCreate": [POINTER(Handle), c_uint],
    "cuEventRecord": [Handle, Handle],
    "cuEventSynchronize": [Handle],
    "cuMemAlloc_v2": [POINTER(DevicePointer), c_size_t],
    "cuMemFree_v2": [DevicePointer],
    "cuMemAllocAsync": [POINTER(DevicePointer), c_size_t, Handle],
    "cuMemFreeAsync": [DevicePointer, Handle],
    "cuMemHostAlloc": [POINTER(c_void_p), c_size_t, c_uint],
    "cuMemcpyHtoDAsync_v2": [DevicePointer, c_void_p, c_size_t, Handle],
    "cuMemcpyDtoHAsync_v2": [c_void_p, DevicePointer, c_size_t, Handle],
    "cuMemcpyDtoDAsync_v2": [DevicePointer, DevicePointer, c_size_t, Handle],
    "cuModuleLoadDataEx": [POINTER(Handle), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)],
    "cuModuleGetFunction": [POINTER(Handle), Handle, c_char_p],
    "cuFuncSetAttribute": [Handle, c_int, c_int],
    "cuLaunchKernel": [Handle, *[c_uint] * 7, Handle, c_void_p, c_void_p],
    "cuGraphCreate": [POINTER(Handle), c_uint],
    "cuGraphAddKernelNode_v2": [POINTER(Handle), Handle, POINTER(Handle), c_size_t, POINTER(KernelNodeParams)],
    "cuGraphInstantiateWithFlags": [POINTER(Handle), Handle, c_ulonglong],
    "cuGraphExecKernelNodeSetParams_v2": [Handle, Handle, POINTER(KernelNodeParams)],
    "cuGraphLaunch": [Handle, Handle],
    "cuGraphExecDestroy": [Handle],
    "cuGraphDestroy": [Handle],
}


class CallError(DeviceError):
    """A call of the driver has failed."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Library:
    def __init__(self, shared_object: ctypes.CDLL) -> None:
        self._shared_object, self._process = shared_object, os.getpid()
        self._functions: dict[str, Callable[..., int]] = {}
        self.version = self.result_of("cuDriverGetVersion")
        if self.version < OLDEST_VERSION:
            raise DeviceError(
                f'the device "cuda" needs a driver for CUDA 12.0 or later, and this one is for CUDA '
                f"{self.version // 1000}.{self.version % 1000 // 10}. Install release 525 or later of NVIDIA's driver, "
                'or use device="webgpu" or "cpu".'
            )

    def require_same_process(self) -> None:
        if self._process != os.getpid():
            raise DeviceError(
                'the device "cuda" cannot be used in a process that was forked after its parent had used it. Start '
                'workers with multiprocessing.get_context("spawn"), or fork before the first use.'
            )

    def _function(self, name: str) -> Callable[..., int]:
        function = self._shared_object[name]
        function.argtypes, function.restype = PROTOTYPES[name], c_int
        return self._functions.setdefault(name, function)

    def call(self, name: str, *arguments: object) -> None:
        if status := (self._functions.get(name) or self._function(name))(*arguments):
            symbol, meaning = (self._text(getter, status) for getter in ("cuGetErrorName", "cuGetErrorString"))
            raise CallError(f"{name} gave {symbol or status}: {meaning or 'an unknown error'}", status)

    def result_of(self, name: str, *arguments: object) -> int:
        """Call a function whose first parameter points to its result."""
        result = PROTOTYPES[name][0]._type_()  # type: ignore[attr-defined]
        self.call(name, result, *arguments)
        return result.value

    def _text(self, getter: str, status: int) -> str:
        self._function(getter)(status, text := c_char_p())
        return (text.value or b"").decode()


def library() -> Library:
    """The driver, started."""
    started = _started()
    started.require_same_process()
    return started


def open_shared_object() -> ctypes.CDLL:
    return ctypes.CDLL(FILE_NAME)


@functools.cache
def _started() -> Library:
    try:
        started = Library(open_shared_object())
        started.call("cuInit", 0)
    except OSError as error:
        raise DeviceError(
            f'the device "cuda" needs NVIDIA\'s driver, which cannot be loaded ({error}). Install it, or in a '
            'container pass the GPU in, as with `docker run --gpus all`. Or use device="webgpu" or "cpu".'
        ) from None
    except CallError as error:
        advice = "Check CUDA_VISIBLE_DEVICES" if error.status == ERROR_NO_DEVICE else "Check that nvidia-smi works"
        raise DeviceError(
            f'the device "cuda" found no GPU to use ({error}). {advice}, and that this process was not forked from one '
            'that had used CUDA. Or use device="cpu".'
        ) from None
    return started
