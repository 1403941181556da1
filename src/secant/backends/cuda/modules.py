"""From a kernel to a function on the GPU. Its PTX is kept in the disk cache, and its machine code in the driver's."""

import ctypes

from secant.backends.cuda import library as cu
from secant.backends.cuda.context import Context
from secant.backends.gpu import llvm_dialect
from secant.backends.gpu.ir import Kernel
from secant.backends.llvm.codegen import COMPILER, PASSES, compile_ir
from secant.base import disk_cache
from secant.base.caching import Cache

SECTION = "ptx"
KEPT_KERNELS = 4096
LOG_BYTES = 4096


def ptx_of(kernel: Kernel, architecture: str) -> bytes:
    module = llvm_dialect.render(kernel, architecture)
    source = str(module)
    key = disk_cache.digest(repr((COMPILER, PASSES, module.target, source)).encode())
    if (ptx := disk_cache.read(SECTION, key)) is None:
        disk_cache.write(SECTION, key, ptx := compile_ir(source, module.target, assembly=True))
    return ptx


class Modules:
    """None is unloaded, since a graph may still hold its function."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_kernel: Cache[int] = Cache(KEPT_KERNELS)
        self._by_code: dict[tuple[str, int], int] = {}

    def function(self, kernel: Kernel) -> int:
        return self._by_kernel.get(kernel, self._function, kernel)

    def _function(self, kernel: Kernel) -> int:
        ptx = ptx_of(kernel, self._context.gpu.architecture)
        key = disk_cache.digest(ptx), kernel.dynamic_shared_bytes
        if key not in self._by_code:
            self._by_code[key] = self._loaded(ptx, kernel.dynamic_shared_bytes)
        return self._by_code[key]

    def _loaded(self, ptx: bytes, shared_bytes: int) -> int:
        context, log = self._context, ctypes.create_string_buffer(LOG_BYTES)
        options = (ctypes.c_int * 2)(cu.JIT_ERROR_LOG_BUFFER, cu.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (ctypes.c_void_p * 2)(ctypes.addressof(log), LOG_BYTES)
        with context:
            try:
                module = context.result_of("cuModuleLoadDataEx", ptx, len(options), options, values)
            except cu.CallError as error:
                error.args = (f"{error} {log.value.decode(errors='replace')}".strip(),)
                raise
            function = context.result_of("cuModuleGetFunction", module, llvm_dialect.ENTRY_POINT.encode())
            if shared_bytes:  # more than 48 KiB must be asked for
                attribute = cu.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                context.call("cuFuncSetAttribute", function, attribute, shared_bytes)
        return function
