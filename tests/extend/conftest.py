import pytest

import secant as sc


@pytest.fixture(autouse=True)
def _restore_everything():
    yield
    for extension in sc.extend.registered().extensions:
        extension.restore()
