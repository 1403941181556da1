import pytest

import secant as sc
from secant.backends.webgpu.backend import WebGpuBackend


@pytest.fixture
def variant():
    """`variant(bindings=4)` names a device that has its own connection to the adapter, and takes it for another."""
    registrations = []

    def make(**traits):
        name = f"variant{len(registrations)}"
        backend = WebGpuBackend(name)
        backend.device.target = backend.device.target._replace(**traits)
        registrations.append(sc.extend.backend(name, lambda: backend))
        return name

    yield make
    for registration in registrations:
        registration.restore()
