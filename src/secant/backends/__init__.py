"""The back ends. Each is imported when its device is first used."""

import importlib
from types import ModuleType

from secant.core.backend import Backend
from secant.core.registry import Numbered, aliases, backends, numbered

backends["cpu"] = lambda: importlib.import_module("secant.backends.cpu.backend").CpuBackend()
backends["reference"] = lambda: importlib.import_module("secant.backends.reference.backend").ReferenceBackend()
backends["webgpu"] = lambda: importlib.import_module("secant.backends.webgpu.driver").open_backend()
backends["cuda"] = lambda: _cuda("cuda")


def _cuda(name: str, ordinal: int | None = None) -> Backend:
    return importlib.import_module("secant.backends.cuda.backend").open_backend(name, ordinal)


def _choosing() -> ModuleType:
    return importlib.import_module("secant.backends.choosing")


aliases["gpu"] = lambda: _choosing().best_device()
numbered["cuda"] = Numbered(name_of=lambda ordinal: _choosing().numbered_gpu(ordinal), open=_cuda)
