"""What the tests and the examples in docstrings share."""

import numpy as np
import pytest

import secant as sc


@pytest.fixture(autouse=True)
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(sc=sc, np=np)
