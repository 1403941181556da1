"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import secant as sc


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def node(op, inputs, outputs="y", name=None, **attributes):
    """Inputs and outputs are names with commas between."""
    return helper.make_node(op, inputs.split(",") if inputs else [], outputs.split(","), name=name, **attributes)


def build(nodes, inputs, constants=(), outputs="y", opset=17):
    """`inputs` maps each name to an example or to a Spec. The outputs' types are left for the runtime to find."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split(",")]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in dict(constants).items()]
    graph = helper.make_graph(nodes, "graph", declared, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def save(proto, folder, name="model.onnx"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def dense(opset=17):
    """y = relu(x @ w + b) * 2, with the value "hidden" before the relu."""
    nodes = [
        node("MatMul", "x,w", "product", name="/fc1/MatMul"),
        node("Add", "product,b", "hidden", name="/fc1/Add"),
        node("Relu", "hidden", "active", name="/act/Relu"),
        node("Mul", "active,two"),
    ]
    constants = {"w": floats(3, 4), "b": floats(4), "two": np.float32(2)}
    return build(nodes, {"x": sc.Spec(("batch", 3))}, constants, opset=opset)


def dense_result(x):
    return np.maximum(x @ floats(3, 4) + floats(4), 0) * 2


def onnxruntime_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def assert_close(got, want, tolerance=1e-5):
    """Floats within a share of each value, or of the largest one. All else is exact."""
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * largest)
    else:
        np.testing.assert_array_equal(got, want)


def assert_matches(model, session, inputs, tolerance=1e-5):
    for got, want in zip(model(inputs).values(), session.run(None, inputs), strict=True):
        assert_close(got, want, tolerance)
