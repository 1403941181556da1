"""Each op gives what LiteRT gives."""

import pytest

from tests.interop.formats.tflite.building import assert_matches_litert
from tests.interop.formats.tflite.op_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_an_op_matches_litert(name, tmp_path):
    make, comparison = CASES[name]
    assert_matches_litert(make(), tmp_path, "reference", **comparison)
