"""The back end of one of NVIDIA's GPUs: what all GPUs share, with checked kernels and DLPack."""

import functools
from typing import Any

from secant.backends.cuda import exchange
from secant.backends.cuda.driver import PORTABLE, CudaDriver
from secant.backends.cuda.gpus import H100, Gpu, gpu_numbered, own_ordinal, usable_gpus
from secant.backends.cuda.kernels.families import own_families
from secant.backends.cuda.library import library
from secant.backends.gpu import llvm_dialect
from secant.backends.gpu.backend import GpuBackend
from secant.backends.gpu.examples import PORTABLE_FAMILIES
from secant.backends.gpu.families import with_families
from secant.backends.gpu.first_use import Verdicts, use_those_that_pass
from secant.backends.gpu.listing import listing
from secant.backends.gpu.memory.residence import Stored
from secant.base import dlpack
from secant.core.graph import Graph
from secant.core.value import Concrete


class CudaBackend(GpuBackend):
    def __init__(self, name: str, gpu: Gpu) -> None:
        self.driver = CudaDriver(gpu)
        super().__init__(name, self.driver)
        self.dlpack_device = dlpack.CUDA, gpu.ordinal
        use_those_that_pass(self, [*PORTABLE_FAMILIES, *own_families(gpu)], verdicts_on(gpu))

    def copy(self, buffer: Stored) -> Stored:
        with self.device.recording():
            memory = self.residence.allocate(buffer.nbytes)
            self.driver.copy(buffer.memory.blocks[0].address, memory.blocks[0].address, buffer.nbytes)
        return buffer._replace(memory=memory)

    def to_dlpack(self, value: Concrete, stream: Any, max_version: Any, copy: bool | None) -> Any:
        return exchange.export(self, self.driver, value, stream, max_version, is_shared=copy is False)

    def from_dlpack(self, producer: Any, copy: bool | None) -> Concrete | None:
        return exchange.adopt(self, self.driver, producer, is_shared=copy is False)


def open_backend(name: str, ordinal: int | None = None) -> CudaBackend:
    return CudaBackend(name, gpu_numbered(own_ordinal() if ordinal is None else ordinal))


@functools.cache
def verdicts_on(gpu: Gpu) -> Verdicts:
    return Verdicts(f"{gpu}, {gpu.processors} processors, driver {library().version}")


def ptx_listing(graph: Graph, gpu: Gpu | None = None) -> str:
    """By default for the GPU that "cuda" names, or for an H100 if there is none."""
    gpu = gpu or (gpu_numbered(own_ordinal()) if usable_gpus() else H100)
    render = functools.partial(llvm_dialect.ptx, architecture=gpu.architecture)
    return listing(graph, with_families(PORTABLE, own_families(gpu)), render)
