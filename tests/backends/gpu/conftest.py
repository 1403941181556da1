"""The helpers of `checks.py`, on each GPU."""

import functools

import pytest

from tests.backends.gpu import checks


@pytest.fixture
def check(gpu):
    return functools.partial(checks.check, device=gpu)


@pytest.fixture
def on_gpu(gpu):
    return functools.partial(checks.on_gpu, device=gpu)
