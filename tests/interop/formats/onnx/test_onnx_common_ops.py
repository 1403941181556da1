"""A model of common ops imports only those, and each means what it does in the whole table."""

import subprocess
import sys

from tests.interop.building import dense, save

PROGRAM = """
import sys, numpy as np, secant as sc
from secant.interop.formats.onnx.dialect import DIALECT

sc.load(sys.argv[1])(np.ones((2, 3), np.float32))
assert "secant.interop.formats.onnx.ops.complete" not in sys.modules
common = dict(DIALECT.first_ops())
whole = DIALECT.op_table()
assert 100 < len(common) < len(whole)
changed = [name for name, versions in common.items() if whole[name][-len(versions) :] != versions]
assert not changed, changed
"""


def test_the_other_ops_are_not_imported_and_replace_none_of_the_common_ones(tmp_path):
    command = [sys.executable, "-c", PROGRAM, save(dense(), tmp_path)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stderr
