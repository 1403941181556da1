"""The devices whose names depend on the machine."""

import contextlib
import functools

from secant.base.errors import DeviceError, MissingPackageError


@functools.cache
def numbered_gpu(ordinal: int) -> str:
    """A GPU has one name, so the one that "cuda" stands for has no number."""
    from secant.backends.cuda import gpus

    gpus.gpu_numbered(ordinal)
    return gpus.name_of(ordinal)


@functools.cache
def best_device() -> str:
    """The CPU is better than its own emulation of a GPU."""
    from secant.backends.cuda.gpus import usable_gpus
    from secant.backends.webgpu import adapters

    if usable_gpus():
        return "cuda"
    with contextlib.suppress(MissingPackageError, DeviceError):
        if not adapters.is_software(adapters.chosen_adapter()):
            return "webgpu"
    return "cpu"
