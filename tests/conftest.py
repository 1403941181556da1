"""A test that takes a `device` runs on each."""

import os

import pytest

from tests.devices import DEVICES

# Small tensors would otherwise never reach a shader. What holds within the portable limits holds on every adapter.
os.environ.setdefault("SECANT_GPU_THRESHOLD", "0")
os.environ.setdefault("SECANT_GPU_LIMITS", "portable")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param
