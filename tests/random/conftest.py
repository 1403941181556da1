import pytest

import secant as sc


@pytest.fixture
def rng():
    return sc.random.Generator(0)
