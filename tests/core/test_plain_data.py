"""What the disk cache stores comes back the same, and names nothing but secant's own classes and functions."""

import ast
import functools
import json
import operator
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import secant as sc
from secant.base.formulas import Formula
from secant.base.sizes import ceil_divide
from secant.core.plain_data import HEADER_BYTES, NotPlainData, decode, encode
from secant.core.value import ArrayType, from_host


class Mine(NamedTuple):
    number: int


def document(content):
    text = json.dumps(content).encode()
    return len(text).to_bytes(HEADER_BYTES) + text


@pytest.mark.parametrize(
    "item",
    [
        [1, 1.0, True, None, -0.0, float("inf"), 2**70, 1 + 2j, "é\ud800", b"\0\xff"],
        ((), (1, [2]), {1: "a", "1": "b", (1, 2): {"tuple": 3}}, frozenset({3}), {4}),
        ArrayType((2, 3), sc.bfloat16),
        (np.float32(0.1), np.arange(6, dtype=np.int8).reshape(2, 3).T, np.zeros((0, 2)), np.array(["a", "bc"])),
        np.array([b"a", "b"], object),
        (sc.Spec(("n", 3), str), sc.Tensor, max, operator.ge, ceil_divide, functools.partial(ceil_divide, 7)),
    ],
    ids=["atoms", "containers", "record", "arrays", "objects", "names"],
)
def test_an_item_comes_back_the_same(item):
    assert repr(decode(encode(item))) == repr(item)


def test_a_graph_comes_back_with_its_subgraphs_and_symbolic_sizes():
    def function(x):
        total, _ = sc.scan(lambda total, row: (total + sc.nn.softmax(row), None), sc.zeros(3), x[::2])
        return total * x.shape[0]

    graph = sc.trace(function, sc.Spec(("n", 3))).graph
    copy = decode(encode(graph))
    assert str(copy) == str(graph) and encode(copy) == encode(graph)
    (result,) = copy.evaluate([from_host(np.zeros((9, 3), np.float32))], (9,))
    np.testing.assert_allclose(result.buffer, [15, 15, 15], rtol=1e-6)


@pytest.mark.parametrize("item", [lambda: 0, document, Mine(1), os.system, eval, operator.call, Path(), sc.ones(1)])
def test_code_state_and_foreign_objects_are_refused(item):
    with pytest.raises(NotPlainData):
        encode([item])


@pytest.mark.parametrize(
    "content",
    [
        {"name": ["os", "system"]},
        {"name": ["", "eval"]},
        {"name": ["secant.base.atomic", "os.system"]},
        {"name": ["secant.__main__", "main"]},
        {"instance": [{"name": ["secant.base.sizes", "ceil_divide"]}, ""]},
        {"primitive": ["nothing"]},
        {"call": []},
    ],
    ids=str,
)
def test_a_document_that_names_anything_else_is_refused(content):
    with pytest.raises(NotPlainData):
        decode(document(content))


def test_a_formula_takes_no_text_but_names_of_its_own():
    with pytest.raises(ValueError, match="format code"):
        Formula([], (("+", ("print(1)", 1)),), "v0").bound()


def test_no_launch_computes_a_size_with_a_function_that_has_no_name():
    """Such a program would run, but never be stored."""
    for path in Path(sc.__file__).with_name("backends").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        local = {x.name for f in functions for x in ast.walk(f) if isinstance(x, ast.FunctionDef) and x is not f}
        for call in (x for x in nodes if isinstance(x, ast.Call) and ast.unparse(x.func).startswith("Computed")):
            function = call.args[ast.unparse(call.func).endswith(".parts")]
            assert not isinstance(function, ast.Lambda) and ast.unparse(function) not in local, (path, call.lineno)
