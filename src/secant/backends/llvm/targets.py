"""The instruction sets that code is generated for, and the choice among them."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from secant.base import system
from secant.base.config import config
from secant.base.dtypes import DType
from secant.base.errors import ArgumentError

CACHE_LINE = 64  # bytes


class Target(NamedTuple):
    name: str
    architecture: str
    vector_bytes: int
    registers: int  # vector registers
    cpu: str
    features: str
    system: str = system.NAME

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_gpu(self) -> bool:
        return self.architecture == "nvptx64"


# The widest first. The CPU and the features are the least that a set needs.
INSTRUCTION_SETS = (
    Target("avx512", "x86_64", 64, 32, "x86-64-v4", "+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    Target("avx2", "x86_64", 32, 16, "x86-64-v3", "+avx2,+fma,+f16c"),
    Target("sse2", "x86_64", 16, 16, "x86-64", "+sse2"),
    Target("neon", "aarch64", 16, 32, "generic", "+neon"),
)


def nvptx(architecture: str) -> Target:
    """An NVIDIA GPU, such as "sm_90". Its threads compute on scalars."""
    # CUDA 12.0 reads PTX 8.0. A later GPU needs a later version, which LLVM knows and that GPU's driver reads.
    version = "+ptx80" if int(architecture.removeprefix("sm_").rstrip("a")) <= 90 else ""
    return Target("nvptx", "nvptx64", 4, 255, architecture, version, "cuda")


def host_architecture() -> str:
    return llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")


def _host_features() -> llvm.FeatureMap:
    """On x86 LLVM reports all that the kernels ask about. On Arm it leaves out the dot product, which NumPy detects."""
    features = llvm.get_host_cpu_features()
    if host_architecture() == "aarch64" and _multiarray_umath.__cpu_features__["ASIMDDP"]:
        features["dotprod"] = True
    return features


@functools.cache
def runnable_targets() -> dict[str, Target]:
    """What this machine can run, by name. "host" is the widest set, tuned for this very CPU."""
    features = _host_features()
    runnable = [
        target
        for target in INSTRUCTION_SETS
        if target.architecture == host_architecture()
        and (target.name == "neon" or all(features.get(name[1:]) for name in target.features.split(",")))
    ]
    widest = runnable[0] if runnable else Target("generic", host_architecture(), 16, 16, "", "")
    host = widest._replace(cpu=llvm.get_host_cpu_name(), features=features.flatten())
    return {"host": host} | {target.name: target for target in runnable}


def current_target() -> Target:
    targets = runnable_targets()
    if config.instruction_set not in targets:
        raise ArgumentError(
            f"this CPU cannot run the instruction set {config.instruction_set!r} (SECANT_INSTRUCTION_SET). "
            f"Use one of: {', '.join(targets)}."
        )
    return targets[config.instruction_set]
