"""Exporting a function, and comparing what ONNX Runtime makes of the file with what secant computes."""

import numpy as np
import onnx
import onnxruntime

import secant as sc
from tests.ops.checks import as_list, assert_close, widest


class Exported:
    """A file that has passed the checker, called like the function."""

    def __init__(self, function, path, *inputs, **options):
        self.function, self.path = function, path
        sc.export(function, path, inputs=inputs, **options)
        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path).graph
        self.ops = [node.op_type for node in self.graph.node]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(str(path), settings)

    def __call__(self, *arrays):
        return self._session.run(
            None, {port.name: x for port, x in zip(self._session.get_inputs(), arrays, strict=True)}
        )

    def check(self, *arrays, device="reference"):
        assert_same(self(*arrays), self.function(*(sc.asarray(x, device=device) for x in arrays)))


def assert_same(actual, expected):
    for found, wanted in zip(actual, map(np.asarray, as_list(expected)), strict=True):
        assert found.dtype == wanted.dtype
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted, strict=True)
        else:
            assert_close(found, widest(wanted), {2: 4e-3, 4: 1e-5, 8: 1e-12}[wanted.dtype.itemsize])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)
