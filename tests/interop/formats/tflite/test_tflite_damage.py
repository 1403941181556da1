"""A damaged file gets an error that names it, and costs little time and memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from tests.interop.building import floats
from tests.interop.formats.tflite import fuzzing, models
from tests.interop.formats.tflite.building import File, Type, opened


def test_randomly_damaged_files():
    command = [sys.executable, "-W", "error::RuntimeWarning", "-m", fuzzing.__name__, "1500"]
    assert subprocess.check_output(command, text=True, cwd=Path(__file__).parents[4], timeout=300) == ""


def huge_state():
    graph = File().graph()
    return graph.returning(graph.op("NEG", graph.tensor(Type(shape=(2**20, 2**20)), isVariable=True)))


def huge_sparse_tensor():
    graph = File().graph()
    graph.returning(models.sparse(graph, np.eye(2, dtype=np.float32)))
    graph.subgraph.tensors[0].shape = [2**20, 2**20]
    return graph


def composites(depth, is_recursive=False):
    """Each subgraph calls the next twice."""
    file = File()
    graphs = [file.graph() for _ in range(depth)]
    for graph in graphs:
        x, callee = graph.add(floats(2)), 0 if is_recursive else graph.index + 1
        for _ in range(2 * (callee < depth)):
            x = graph.op("STABLEHLO_COMPOSITE", x, decompositionSubgraphIndex=callee)
        graph.returning(x)
    return graphs[0]


@pytest.mark.parametrize("make", [huge_state, huge_sparse_tensor, lambda: composites(1, True), lambda: composites(40)])
def test_a_small_file_cannot_ask_for_much(make, tmp_path):
    with pytest.raises(sc.ModelError, match=r"model\.tflite.*(exceed|too often)"):
        opened(make().file.content(), tmp_path)
