"""What the tests and the examples in docstrings share."""

import numpy as np
import pytest

import secant as sc


def pytest_addoption(parser):
    meaning = 'the cases of "cuda": a sample of them on the simulator, all on the simulator, or all on a real GPU'
    parser.addoption("--cuda", choices=["sample", "all", "hardware"], default="sample", help=meaning)


@pytest.fixture(autouse=True)
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(sc=sc, np=np)


@pytest.fixture
def settings():
    """`settings(num_threads=3)` changes sc.config until the test ends."""
    before = {}

    def change(**new):
        for name, value in new.items():
            before.setdefault(name, getattr(sc.config, name))
            setattr(sc.config, name, value)

    yield change
    for name, value in before.items():
        setattr(sc.config, name, value)
