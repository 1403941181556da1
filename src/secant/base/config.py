"""The settings. Each starts from its environment variable and can be changed in code, on `sc.config`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from secant.base.cores import cores_of_this_rank
from secant.base.dtypes import DType, as_dtype, float32, float64
from secant.base.errors import ArgumentError, DTypeError

MAX_THREADS = 256


class Config:
    """secant's settings.

    num_threads:     how many threads compiled code uses in all (SECANT_NUM_THREADS)
    cache_dir:       where machine code is kept between runs (SECANT_CACHE_DIR)
    instruction_set: "host", or a narrower one to compile for (SECANT_INSTRUCTION_SET)
    default_float:   the dtype that Python floats take
    gpu_adapter:     the number, or a part of the name, of the adapter that "webgpu" opens (SECANT_GPU_ADAPTER)
    gpu_limits:      "adapter", or "portable" to open it with the limits that all adapters have (SECANT_GPU_LIMITS)
    gpu_threshold:   the CPU computes a GPU's tensors on the host of up to so many elements (SECANT_GPU_THRESHOLD)
    """

    num_threads: int
    cache_dir: Path
    instruction_set: str
    default_float: DType
    gpu_adapter: str
    gpu_limits: str
    gpu_threshold: int

    def __getattr__(self, name: str) -> Any:
        # A default is computed on first use, so that a bad variable cannot break `import secant`.
        if name not in _SETTINGS:
            raise AttributeError(name)
        default, check = _SETTINGS[name]
        return vars(self).setdefault(name, check(default()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            raise ArgumentError(f"sc.config has no setting {name!r}. It has {', '.join(_SETTINGS)}.")
        vars(self)[name] = _SETTINGS[name][1](value)
        for listener in listeners:
            listener()

    def affecting_results(self) -> list[Any]:
        """The settings that what is traced or compiled may depend on."""
        return [getattr(self, name) for name in _SETTINGS if name not in ("num_threads", "cache_dir")]

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in _SETTINGS)})"


def _default_threads() -> int:
    return min(cores_of_this_rank(), MAX_THREADS)


def _user_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("secant", appauthor=False)


def _folder(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise DTypeError(f"cache_dir must be a string or a Path, not {value!r}.")
    return Path(value).expanduser()


def _thread_count(value: Any) -> int:
    text = str(value).strip()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ArgumentError(f"num_threads (SECANT_NUM_THREADS) must be from 1 to {MAX_THREADS}, not {value!r}.")
    return int(text)


def _wide_float(value: Any) -> DType:
    if as_dtype(value) not in (float32, float64):
        raise ArgumentError(f"default_float must be float32 or float64, not {value}.")
    return as_dtype(value)


def _gpu_limits(value: Any) -> str:
    if value not in ("adapter", "portable"):
        raise ArgumentError(f'gpu_limits (SECANT_GPU_LIMITS) must be "adapter" or "portable", not {value!r}.')
    return value


def _gpu_threshold(value: Any) -> int:
    if not str(value).strip().isdecimal():
        raise ArgumentError(f"gpu_threshold (SECANT_GPU_THRESHOLD) must be a count of elements, not {value!r}.")
    return int(value)


_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "num_threads": (lambda: os.environ.get("SECANT_NUM_THREADS") or _default_threads(), _thread_count),
    "cache_dir": (lambda: os.environ.get("SECANT_CACHE_DIR") or _user_cache(), _folder),
    "instruction_set": (lambda: os.environ.get("SECANT_INSTRUCTION_SET") or "host", str),
    "default_float": (lambda: float32, _wide_float),
    "gpu_adapter": (lambda: os.environ.get("SECANT_GPU_ADAPTER", ""), str),
    "gpu_limits": (lambda: os.environ.get("SECANT_GPU_LIMITS") or "adapter", _gpu_limits),
    "gpu_threshold": (lambda: os.environ.get("SECANT_GPU_THRESHOLD") or 1024, _gpu_threshold),
}

listeners: list[Callable[[], None]] = []  # called after any setting changes
config = Config()
