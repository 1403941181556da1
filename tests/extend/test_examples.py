"""The examples of sc.extend print what they should."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "backend": ["[[ 7. 11.]", "matmuls: 2"],
    "composite": ["unit(v0, axis=0)", "(the NumPy kernel runs)\nwith a kernel: [ 0. -1.]"],
    "elementwise": ["[-0.75  0.    0.5 ]", "[0.0625 1.     0.25  ]", "-0.25", "divide, exp\n"],
    "importer": ["[0., 2., 3.]"],
    "primitive": ["[5.0, 0.0]", "[[-2.0, -2.0, 4.0], [0.0, 0.0, 0.0]]", "[[2.0, -2.0, 0.0], [-2.0, 4.0, -2.0],"],
    "replacing": ["through:      [0. 4.]", "again:        [0. 0.]", "[0.5 3.5]", "0.4948"],
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("extending_*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path))
    printed = capsys.readouterr().out
    for part in EXPECTED[path.stem.removeprefix("extending_")]:
        assert part in printed
