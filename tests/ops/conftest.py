"""Every test of an op runs on each device, and many both op by op and compiled."""

import functools

import pytest

import secant as sc


@pytest.fixture
def tensor(device):
    """`sc.asarray` on the device under test."""
    return functools.partial(sc.asarray, device=device)


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """`run(f, *arguments)` calls f, or its jitted form."""
    return lambda function, *arguments: (sc.jit(function) if request.param == "compiled" else function)(*arguments)
