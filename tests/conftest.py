"""A test that takes a `device` runs on each."""

import os

import pytest

import secant as sc
from secant.backends.cuda.backend import open_backend
from tests.devices import DEVICES
from tests.simulator.gpu import Gpu
from tests.simulator.installing import install

# Small tensors would otherwise never reach a shader. What holds within the portable limits holds on every adapter.
os.environ.setdefault("SECANT_GPU_THRESHOLD", "0")
os.environ.setdefault("SECANT_GPU_LIMITS", "portable")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


STAND_IN = install(Gpu(), Gpu((8, 0)))


@pytest.fixture
def cuda_variant():
    """`cuda_variant(capability=(8, 0))` names a device on a new simulated GPU."""
    registrations, count = [], len(STAND_IN.gpus)

    def make(**traits):
        name = f"simulated{len(registrations)}"
        STAND_IN.gpus.append(Gpu(**traits))
        backend = open_backend(name, len(STAND_IN.gpus) - 1)
        registrations.append(sc.extend.backend(name, lambda: backend))
        return name

    yield make
    del STAND_IN.gpus[count:]
    for registration in registrations:
        registration.restore()
