import pytest

import secant as sc
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.webgpu.driver import open_backend


@pytest.fixture
def variant():
    """`variant(bindings=4)` names a device that has its own connection to the adapter, and takes it for another."""
    registrations = []

    def make(arithmetic=None, **traits):
        name = f"variant{len(registrations)}"
        backend = open_backend(name)
        driver = backend.device.driver
        driver.target, driver.arithmetic = driver.target._replace(**traits), arithmetic or driver.arithmetic
        registrations.append(sc.extend.backend(name, lambda: backend))
        return name

    yield make
    for registration in registrations:
        registration.restore()


@pytest.fixture
def launched(monkeypatch):
    """The generator's name and the arguments of each dispatch that is made."""
    found, add = [], Dispatches.add

    def recording(self, generator, arguments, *others, **named):
        found.append((generator.__name__, arguments))
        add(self, generator, arguments, *others, **named)

    monkeypatch.setattr(Dispatches, "add", recording)
    return found
