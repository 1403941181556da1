"""Floats and integers of 8 bits and fewer, in files and at a model's boundary."""

from typing import get_args

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import secant as sc
from secant.interop.formats.onnx.narrow import NARROW
from secant.interop.formats.onnx.ops.blocks import Format
from secant.quantization.blocks import BLOCK_SCHEMES
from tests.interop.building import assert_matches, build, floats, node, onnxruntime_session, save


@pytest.mark.parametrize("dtype", NARROW.values(), ids=str)
def test_stored_numbers_are_unpacked(dtype, tmp_path):
    stored = np.array([[1, 1, 4], [2, 1, 2], [4, 2, 1]], np.float32).astype(dtype)
    nodes = [node("Transpose", "w", "turned"), node("Cast", "turned", to=TensorProto.FLOAT)]
    model = sc.load(save(build(nodes, {}, {"w": stored}, "y,turned", opset=25), tmp_path), device="reference")
    wide, turned = model().values()
    assert np.array_equal(wide, stored.T.astype(np.float32))
    assert turned.dtype == dtype


def test_a_product_with_four_bit_weights_is_one_program(tmp_path):
    weight = (floats(5, 3) * 3).astype(ml_dtypes.int4)
    nodes = [node("DequantizeLinear", "w,scale", "wide", axis=0, block_size=2), node("MatMul", "x,wide")]
    path = save(build(nodes, {"x": sc.Spec(("batch", 5))}, {"w": weight, "scale": floats(3, 3)}, opset=21), tmp_path)
    model = sc.load(path)
    for batch in (2, 3):
        assert_matches(model, onnxruntime_session(path), {"x": floats(batch, 5)})
    assert model.trace_count == 1


def test_an_input_must_have_its_narrow_dtype(tmp_path):
    x = floats(3).astype(ml_dtypes.float8_e5m2)
    model = sc.load(save(build([node("Cast", "x", to=TensorProto.FLOAT)], {"x": x}, opset=21), tmp_path))
    assert model.inputs["x"].dtype == x.dtype
    assert repr(model.outputs["y"]) == "Spec(unknown)"  # the file does not declare it, and such an input is not traced
    assert np.array_equal(model(x)["y"], x.astype(np.float32))
    with pytest.raises(sc.DTypeError, match="NumPy array of float8_e5m2"):
        model(floats(3))


def test_packed_data_of_the_wrong_length_is_refused(tmp_path):
    proto = build([node("Cast", "w", to=TensorProto.FLOAT)], {}, {"w": np.zeros(5, ml_dtypes.uint4)}, opset=21)
    proto.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(sc.ModelError, match="damaged"):
        sc.load(save(proto, tmp_path))


@pytest.mark.parametrize("format", [name.removeprefix("gguf:") for name in get_args(Format)])
def test_gguf_blocks_decode_as_in_the_reference(format, tmp_path):
    packed = np.random.default_rng(0).integers(0, 256, (6, BLOCK_SCHEMES[format].layout.size), np.uint8)
    packed[:, :4] &= 0xBF  # finite scales
    inputs = {"x": packed.ravel()}
    proto = build([node("DequantizePacked", "x", format=f"gguf:{format}", shape=[3, 64])], inputs, opset=29)
    (want,) = ReferenceEvaluator(proto).run(None, inputs)
    assert np.array_equal(sc.load(save(proto, tmp_path), device="reference")(inputs)["y"], want)
