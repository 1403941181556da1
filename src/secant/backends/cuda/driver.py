"""The driver of one of NVIDIA's GPUs."""

from collections.abc import Sequence

from secant.backends.cuda.context import Context
from secant.backends.cuda.gpus import Gpu
from secant.backends.cuda.graphs import CommandList, Graphs, Launch
from secant.backends.cuda.modules import Modules
from secant.backends.cuda.staging import Staging
from secant.backends.gpu.dispatch import Dispatch
from secant.backends.gpu.driver import Address
from secant.backends.gpu.llvm_dialect import WARP
from secant.backends.gpu.target import Target
from secant.compiler.capabilities import Capabilities

# A kernel's arguments have 4 KiB in all. A tensor is one allocation, and a program is never cut into several submits.
PORTABLE = Target(Capabilities(passes_scalars_by_value=True), 64, page_bytes=1 << 48, most_work=1 << 62, warp=WARP)


class CudaDriver:
    def __init__(self, gpu: Gpu) -> None:
        self.name, self.context = gpu.name, Context(gpu)
        self.target = PORTABLE
        # The owners of memory that was shared by DLPack, until any stream's work on it is done. Each has its own key.
        self.released: dict[object, object] = {}
        self._modules, self._graphs, staging = Modules(self.context), Graphs(self.context), Staging(self.context)
        self.check, self.upload, self.download = self.context.check, staging.upload, staging.download
        with self.context:
            self._event = self.context.new_event()

    def allocate(self, nbytes: int) -> Address:
        with (context := self.context):
            if context.gpu.has_pools:
                return Address(context.result_of("cuMemAllocAsync", nbytes, context.stream))
            return Address(context.result_of("cuMemAlloc_v2", nbytes))

    def free(self, addresses: Sequence[Address]) -> None:
        with (context := self.context):
            if context.gpu.has_pools:
                for address in addresses:
                    context.call("cuMemFreeAsync", address, context.stream)
                return
            context.call("cuStreamSynchronize", context.stream)
            for address in addresses:
                context.call("cuMemFree_v2", address)

    def load(self, dispatches: Sequence[Dispatch], bindings: Sequence[Sequence[int]]) -> CommandList:
        launches = [Launch(self._modules.function(x.kernel), x, bound) for x, bound in zip(dispatches, bindings)]
        return CommandList(self._graphs, launches)

    def submit(self) -> None:
        pass

    def wait(self) -> None:
        released = list(self.released)
        with (context := self.context):
            if released:
                context.call("cuCtxSynchronize")
            else:
                context.call("cuStreamSynchronize", context.stream)
        for key in released:
            self.released.pop(key, None)

    def copy(self, source: Address, destination: Address, nbytes: int) -> None:
        with (context := self.context):
            context.call("cuMemcpyDtoDAsync_v2", destination, source, nbytes, context.stream)

    def order_before(self, stream: int) -> None:
        """Have another stream wait for the work that has been enqueued."""
        with (context := self.context):
            context.call("cuEventRecord", self._event, context.stream)
            context.call("cuStreamWaitEvent", stream, self._event, 0)
