"""A test that takes a `device` runs on each, and one that takes a `gpu` on each of those."""

import gc
import os
import sys
import zlib

import numpy as np
import pytest

import secant as sc
from secant.backends.cuda import library
from secant.backends.cuda.backend import open_backend
from tests.backends.gpu.checks import RNG
from tests.devices import DEVICES, GPUS
from tests.simulator.gpu import Gpu
from tests.simulator.installing import install

# Small tensors would otherwise never reach a shader. What holds within the portable limits holds on every adapter.
os.environ.setdefault("SECANT_GPU_THRESHOLD", "0")
os.environ.setdefault("SECANT_GPU_LIMITS", "portable")

SAMPLED_ONE_IN = 8


def pytest_configure(config):
    # The simulator reads NVIDIA's header, whose wheel is not made for macOS.
    is_simulated = config.option.cuda != "hardware" and sys.platform != "darwin"
    config.stand_in = install(Gpu(), Gpu((8, 0))) if is_simulated else None


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.stand_in is None:
            return "stand_in" not in item.fixturenames
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if not any(isinstance(value, str) and value == "cuda" for value in values):
            return True
        if item.get_closest_marker("too_large_to_simulate"):
            return False
        return config.option.cuda == "all" or zlib.crc32(item.nodeid.encode()) % SAMPLED_ONE_IN == 0

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Caches grow to millions of objects over a run, and each full collection would take seconds to walk them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=GPUS)
def gpu(request):
    return request.param


@pytest.fixture
def stand_in(pytestconfig):
    """The simulator's stand-in for NVIDIA's library."""
    library.library()
    return pytestconfig.stand_in


@pytest.fixture
def cuda_variant(stand_in):
    """`cuda_variant(capability=(8, 0))` names a device on a new simulated GPU."""
    registrations, count = [], len(stand_in.gpus)

    def make(**traits):
        name = f"simulated{len(registrations)}"
        stand_in.gpus.append(Gpu(**traits))
        backend = open_backend(name, len(stand_in.gpus) - 1)
        registrations.append(sc.extend.backend(name, lambda: backend))
        return name

    yield make
    del stand_in.gpus[count:]
    for registration in registrations:
        registration.restore()


@pytest.fixture(autouse=True)
def same_draws(request):
    """A generator that tests share starts afresh in each, so that no test's data depend on which ran before it."""
    for generator in (RNG, getattr(request.module, "RNG", None), getattr(request.module, "rng", None)):
        if generator is not None:
            generator.bit_generator.state = np.random.PCG64(0).state
