import pytest

import secant as sc


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    return request.param


@pytest.fixture
def rng():
    return sc.random.Generator(0)
