"""Opening an ONNX model that uses an op from a custom domain."""

import tempfile
from pathlib import Path

import onnx
import onnx.parser

import secant as sc

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
gated (float[n] x) => (float[n] y) { y = com.example.Gate<threshold = 1.5>(x) }
"""


def gate(x, *, threshold=0.0):  # the node's inputs by position, its attributes by keyword
    return sc.where(x > threshold, x, 0)


sc.extend.importer_op("com.example.Gate", gate)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "gated.onnx"
    onnx.save(onnx.parser.parse_model(MODEL), path)
    model = sc.load(path)
    print(model(x=[1.0, 2.0, 3.0]))
