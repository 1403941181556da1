"""Finding NVIDIA's GPUs, and what each can do."""

import ctypes
from typing import NamedTuple

from secant.backends.cuda import library as cu
from secant.base.errors import DeviceError
from secant.base.ranks import launch

# The compute capabilities that PTX is written for. The driver compiles it for any later GPU too.
CAPABILITIES = ((7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0))


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    processors: int  # streaming multiprocessors
    shared_bytes: int  # the most that one workgroup can ask for
    has_pools: bool = True  # for stream-ordered allocation, which some virtual GPUs lack
    ordinal: int = 0

    @property
    def is_supported(self) -> bool:
        return self.capability >= CAPABILITIES[0]

    @property
    def architecture(self) -> str:
        """Only "sm_90a" has `wgmma`, and its code runs on no other GPU."""
        major, minor = max(known for known in CAPABILITIES if known <= self.capability)
        return f"sm_{major}{minor}{'a' * (self.capability == (9, 0))}"

    def __str__(self) -> str:
        return f"{self.name}, compute capability {self.capability[0]}.{self.capability[1]}"


H100 = Gpu("NVIDIA H100", (9, 0), processors=132, shared_bytes=227 << 10)  # code is listed for it if there is no GPU


def all_gpus() -> list[Gpu]:
    """In the driver's order, which is the fastest first unless CUDA_VISIBLE_DEVICES or CUDA_DEVICE_ORDER gives one."""
    library = cu.library()
    return [_described(library, ordinal) for ordinal in range(library.result_of("cuDeviceGetCount"))]


def _described(library: cu.Library, ordinal: int) -> Gpu:
    device, name = library.result_of("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
    library.call("cuDeviceGetName", name, len(name), device)

    def attribute(number: int) -> int:
        return library.result_of("cuDeviceGetAttribute", number, device)

    major, minor = cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    return Gpu(
        name.value.decode(errors="replace"),
        (attribute(major), attribute(minor)),
        attribute(cu.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        attribute(cu.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        bool(attribute(cu.DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)),
        ordinal,
    )


def usable_gpus() -> list[Gpu]:
    """There are none without a driver."""
    try:
        return [gpu for gpu in all_gpus() if gpu.is_supported]
    except DeviceError:
        return []


def own_ordinal() -> int:
    """Of the GPU that "cuda" names. The ranks on a machine take its GPUs in turn."""
    usable = usable_gpus()
    return usable[launch.local_rank % len(usable)].ordinal if usable else 0


def name_of(ordinal: int) -> str:
    return "cuda" if ordinal == own_ordinal() else f"cuda:{ordinal}"


def gpu_numbered(ordinal: int) -> Gpu:
    gpus = all_gpus()
    if ordinal >= len(gpus):
        names = "; ".join(f'"cuda:{gpu.ordinal}" is {gpu.name}' for gpu in gpus) or "the driver finds no GPU"
        raise DeviceError(f'there is no device "cuda:{ordinal}": {names}.')
    if not gpus[ordinal].is_supported:
        raise DeviceError(
            f'the device "cuda" needs compute capability 7.5 or later, and GPU {ordinal} is {gpus[ordinal]}. '
            'Use device="webgpu" or "cpu".'
        )
    return gpus[ordinal]
