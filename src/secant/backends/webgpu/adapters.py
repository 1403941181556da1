"""Finding the adapters, which are a machine's GPUs and software emulations of one, and choosing one."""

from __future__ import annotations

import contextlib
import functools
import os
from types import ModuleType
from typing import TYPE_CHECKING

from secant.base.config import config
from secant.base.errors import DeviceError
from secant.base.extras import from_extra

if TYPE_CHECKING:
    from wgpu import GPUAdapter

APIS = ("Vulkan", "Metal", "D3D12")  # not OpenGL, to which wgpu would fall back silently
PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")

_started_in: list[int] = []  # the process that loaded the driver


def wgpu() -> ModuleType:
    return from_extra("gpu", "wgpu", 'the device "webgpu"')


def require_same_process() -> None:
    """A driver's threads do not survive a fork, so any call of it would hang."""
    if _started_in and _started_in[0] != os.getpid():
        raise DeviceError(
            'the device "webgpu" cannot be used in a process that was forked after its parent had used it. Start '
            'workers with multiprocessing.get_context("spawn"), or fork before the first use.'
        )


def all_adapters() -> list[GPUAdapter]:
    """The most powerful kind first."""
    require_same_process()
    return _enumerated()


@functools.cache
def _enumerated() -> list[GPUAdapter]:
    gpu = wgpu().gpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    _started_in.append(os.getpid())
    if "XDG_RUNTIME_DIR" not in os.environ:  # Mesa's chooser of a default GPU would complain that there is no desktop
        os.environ.setdefault("NODEVICE_SELECT", "1")
    with contextlib.suppress(RuntimeError):  # the program has started wgpu itself
        set_instance_extras(backends=["Primary"])
    usable = [adapter for adapter in gpu.enumerate_adapters_sync() if adapter.info["backend_type"] in APIS]
    return sorted(usable, key=lambda adapter: PREFERENCE.index(adapter.info["adapter_type"]))


def describe(adapter: GPUAdapter) -> str:
    return f"{adapter.info['device']} on {adapter.info['backend_type']}"


def is_software(adapter: GPUAdapter) -> bool:
    return adapter.info["adapter_type"] == "CPU"


def chosen_adapter() -> GPUAdapter:
    adapters, wanted = all_adapters(), config.gpu_adapter
    if not adapters:
        raise DeviceError(
            'the device "webgpu" found no adapter for Vulkan, Metal or DirectX 12. Install the driver of your GPU or, '
            'to run without one, Debian\'s mesa-vulkan-drivers. Or use device="cpu".'
        )
    if wanted.isdecimal():
        matching = adapters[int(wanted) :]
    else:
        matching = [adapter for adapter in adapters if wanted.lower() in describe(adapter).lower()]
    if not matching:
        names = ", ".join(f"{number}: {describe(adapter)!r}" for number, adapter in enumerate(adapters))
        raise DeviceError(f"gpu_adapter (SECANT_GPU_ADAPTER) is {wanted!r}, but the adapters are {names}.")
    return matching[0]
