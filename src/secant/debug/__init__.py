"""Seeing what happens: memory, the time of each kernel, the first NaN, graphs and generated code."""

from secant.debug.graph_image import Picture, draw
from secant.debug.memory import Memory, memory, release_memory
from secant.debug.nans import NanError, stop_at_nan
from secant.debug.printing import print
from secant.debug.profiler import Kernel, Profile, profile
from secant.debug.stages import generated_code, optimized
from secant.debug.traffic import Traffic, gpu_traffic

__all__ = [
    "Kernel",
    "Memory",
    "NanError",
    "Picture",
    "Profile",
    "Traffic",
    "draw",
    "generated_code",
    "gpu_traffic",
    "memory",
    "optimized",
    "print",
    "profile",
    "release_memory",
    "stop_at_nan",
]
