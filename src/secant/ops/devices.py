"""The devices that this machine has, and waiting for one."""

import contextlib
import platform
from typing import NamedTuple

from secant.base.errors import MissingPackageError
from secant.core.backend import backend_of, check_device
from secant.core.registry import backends


class DeviceInfo(NamedTuple):
    """`name` is what `device=` takes. `is_software` says that a CPU stands in for a GPU."""

    name: str
    description: str
    is_software: bool = False


def devices() -> list[DeviceInfo]:
    """The devices that can be used here: also each of NVIDIA's GPUs, and a "webgpu" for each adapter, the best first.

    "webgpu" opens the first, unless `sc.config.gpu_adapter` gives another's number or a part of its description.
    The description of a "cuda" device names any kernels that failed the check on its first use.

    >>> [device.name for device in sc.devices()][:3]
    ['cpu', 'reference', 'webgpu']
    """
    from secant.backends.webgpu import adapters

    built_in = {"cpu": f"generated code for {platform.machine()}", "reference": "NumPy"}
    names = [name for name in backends if name not in ("webgpu", "cuda")]
    found = [DeviceInfo(name, built_in.get(name, "from sc.extend")) for name in names]
    with contextlib.suppress(MissingPackageError):
        found += [DeviceInfo("webgpu", adapters.describe(x), adapters.is_software(x)) for x in adapters.all_adapters()]
    return found + _cuda_devices()


def _cuda_devices() -> list[DeviceInfo]:
    from secant.backends.cuda.gpus import name_of, usable_gpus

    found = []
    for gpu in usable_gpus():
        from secant.backends.cuda.backend import verdicts_on

        failed = "; ".join(verdicts_on(gpu).failed)
        note = f". These kernels failed a check and are not used: {failed}" if failed else ""
        found.append(DeviceInfo(name_of(gpu.ordinal), f"{gpu}{note}"))
    return found


def synchronize(device: str) -> None:
    """Wait until the device has done all that was asked of it, and raise if a check failed there.

    Reading a value waits by itself, so this is for timing.

    >>> y = sc.exp(sc.ones(5000, device="webgpu"))
    >>> sc.synchronize("webgpu")
    """
    backend_of[check_device(device)].wait()
