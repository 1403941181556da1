"""A shape that a model works out in floats stays free where that is exact, and is right either way."""

import numpy as np
import pytest

import secant as sc
from tests.interop.building import assert_matches, build, floats, ints, node, onnxruntime_session, save


@pytest.mark.parametrize(
    ("op", "number", "rounding", "is_exact"),
    [
        ("Mul", 2, "Floor", True),
        ("Mul", 1.5, "Identity", True),
        ("Div", 3, "Ceil", True),
        ("Div", 1.5, "Floor", True),
        ("Sub", 0.5, "Ceil", True),
        ("Mul", 0.7, "Floor", False),
        ("Pow", 1.5, "Floor", False),
    ],
)
def test_a_resize_to_computed_sizes(tmp_path, op, number, rounding, is_exact):
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape,zero,two", "kept"),
        node("Slice", "shape,two,four", "sides"),
        node("Cast", "sides", "real", to=1),
        node(op, "real,number", "scaled"),
        node(rounding, "scaled", "rounded"),
        node("Cast", "rounded", "whole", to=7),
        node("Concat", "kept,whole", "sizes", axis=0),
        node("Resize", "x,,,sizes", mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    ]
    constants = {"zero": ints(0), "two": ints(2), "four": ints(4), "number": np.float32(number)}
    path = save(build(nodes, {"x": sc.Spec((1, 2, "height", "width"))}, constants), tmp_path)
    model, session = sc.load(path, device="reference"), onnxruntime_session(path)
    sizes = [(10, 13), (9, 8), (12, 20), (7, 11), (16, 10)]
    for size in sizes:
        inputs = {"x": np.ones((1, 2, *size), np.float32) * floats(1, 2, 1, 1)}
        assert_matches(model, session, inputs)
    assert model.trace_count == (1 if is_exact else len(sizes)), model.trace_reasons
