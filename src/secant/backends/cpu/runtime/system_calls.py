"""What generated code asks of the operating system and its C library, for the system of its target."""

import ctypes
import functools

from secant.backends.llvm.builder import Function, Reg
from secant.base import system
from secant.base.dtypes import int32, int64, uint32

# What kernels may call, by themselves or through LLVM. All three systems have these.
C_FUNCTIONS = (
    *("malloc", "memcpy", "memmove", "memset", "fmod", "fmodf", "fma", "fmaf", "hypot"),
    *("ceil", "ceilf", "floor", "floorf", "rint", "rintf", "trunc", "truncf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "erf", "erfc", "lgamma", "tgamma"),
)

# For `clock_gettime`. The precise clock is that of `time.perf_counter`. The coarse one is several times as quick.
PRECISE_CLOCKS = {"linux": 1, "darwin": 8}  # CLOCK_MONOTONIC, CLOCK_UPTIME_RAW
COARSE_CLOCKS = {"linux": 6, "darwin": 9}  # CLOCK_MONOTONIC_COARSE, CLOCK_UPTIME_RAW_APPROX


@functools.cache
def c_imports() -> dict[str, int]:
    """The addresses that the linker must be told. Several of Windows's libraries have these names, and the older ones
    are less accurate."""
    return addresses_in(system.c_library(), C_FUNCTIONS) if system.IS_WINDOWS else {}


def addresses_in(library: ctypes.CDLL, names: tuple[str, ...]) -> dict[str, int]:
    return {name: ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in names}


def nanoseconds(fn: Function, coarse: bool = False) -> Reg:
    """The time on a monotonic clock."""
    reading, name = fn.scratch(int64, 2), fn.module.target.system
    if name == "win32":
        fn.call("QueryPerformanceCounter", [reading], int32)
        fn.call("QueryPerformanceFrequency", [reading + 1], int32)
        ticks, per_second = reading[0], reading[1]
        return ticks // per_second * 10**9 + ticks % per_second * 10**9 // per_second
    fn.call("clock_gettime", [fn.constant((COARSE_CLOCKS if coarse else PRECISE_CLOCKS)[name], int32), reading], int32)
    return reading[0] * 10**9 + reading[1]


def yield_core(fn: Function) -> None:
    fn.call("SwitchToThread" if fn.module.target.system == "win32" else "sched_yield", [], int32)


def thread_id(fn: Function) -> Reg:
    """As `threading.get_ident`. It is a C long, which has 32 bits on Windows."""
    long = uint32 if fn.module.target.system == "win32" else int64
    return fn.call("PyThread_get_thread_ident", [], long).cast("zext", int64)
