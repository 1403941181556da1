"""A GPU's primary context, which PyTorch and CuPy use too, and the one stream on which secant's work runs."""

from types import TracebackType

from secant.backends.cuda import library as cu
from secant.backends.cuda.gpus import Gpu
from secant.backends.gpu.driver import NoCompilerError
from secant.base.errors import DeviceError, OutOfMemoryError


class Context:
    """`with context:` makes it this thread's current one, and then restores that of any other library."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self._library, self._failure = gpu, cu.library(), ""
        self.call, self.result_of = self._library.call, self._library.result_of
        try:
            self._handle = self.result_of("cuDevicePrimaryCtxRetain", self.result_of("cuDeviceGet", gpu.ordinal))
        except cu.CallError as error:
            raise self._explained(error) from None
        self._popped = cu.Handle()
        self.stream = 0
        with self:
            self.stream = self.result_of("cuStreamCreate", cu.STREAM_NON_BLOCKING)

    def check(self) -> None:
        self._library.require_same_process()
        if self._failure:
            raise DeviceError(
                f"the GPU {self.gpu.name} has failed ({self._failure}), and every tensor that was there is lost. "
                'Start the program again, or go on with device="cpu".'
            )

    def __enter__(self) -> None:
        self.check()
        self._switch("cuCtxPushCurrent_v2", self._handle)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if isinstance(error, cu.CallError):
                if error.status != cu.ERROR_OUT_OF_MEMORY and not self._still_works():
                    self._failure = str(error)
                self.check()
                raise self._explained(error) from None
        finally:
            self._switch("cuCtxPopCurrent_v2", self._popped)

    def _switch(self, name: str, handle: object) -> None:
        try:
            self.call(name, handle)
        except cu.CallError as error:  # any call may be the one that reports a kernel's fault
            self._failure = self._failure or str(error)
            self.check()

    def _still_works(self) -> bool:
        """After a fault in a kernel, every later call in its context fails."""
        try:
            self.call("cuStreamSynchronize", self.stream)
        except cu.CallError:
            return False
        return True

    def _explained(self, error: cu.CallError) -> Exception:
        if error.status == cu.ERROR_OUT_OF_MEMORY:
            advice = 'Use smaller tensors or batches, or device="cpu". nvidia-smi shows what else is using it.'
            return OutOfMemoryError(f"there is not enough memory on {self.gpu.name}. {advice}")
        if error.status in (cu.ERROR_JIT_COMPILER_NOT_FOUND, cu.ERROR_JIT_COMPILATION_DISABLED):
            return NoCompilerError(
                f"the device \"cuda\" needs the PTX compiler of NVIDIA's driver ({error}). Check that the driver's "
                "libnvidia-ptxjitcompiler is installed, in a container too, and that CUDA_DISABLE_PTX_JIT is not set."
            )
        return DeviceError(f"{self.gpu.name} refused the work: {error}")

    def new_event(self) -> int:
        return self.result_of("cuEventCreate", cu.EVENT_DISABLE_TIMING)
