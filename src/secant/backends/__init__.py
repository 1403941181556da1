"""The back ends. Each is imported when its device is first used."""

import importlib

from secant.core.registry import backends

backends["cpu"] = lambda: importlib.import_module("secant.backends.cpu.backend").CpuBackend()
backends["reference"] = lambda: importlib.import_module("secant.backends.reference.backend").ReferenceBackend()
backends["webgpu"] = lambda: importlib.import_module("secant.backends.webgpu.driver").open_backend()
backends["cuda"] = lambda: importlib.import_module("secant.backends.cuda.driver").open_backend()
