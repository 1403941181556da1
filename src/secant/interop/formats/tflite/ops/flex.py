"""Flex ops: TensorFlow's own, which the converter writes with `SELECT_TF_OPS` where it has no builtin."""

from typing import Any

from secant.interop.formats.tensorflow.ops import control, resources
from secant.interop.formats.tflite.ops.common import TABLE, TENSORFLOW, lite_op
from secant.interop.graph.op_table import Measured
from secant.tensor import Tensor

FLEX = "Flex"

# TensorFlow's reader gives these their subgraphs, variables and tables.
_NEED_THE_READER = (control.__name__, resources.__name__)

for _name, (_op, *_) in TENSORFLOW.items():
    if _op.function.__module__ not in _NEED_THE_READER:
        TABLE[f"{FLEX}{_name}"] = [_op]


@lite_op(f"{FLEX}Assert")
def assert_(condition: Tensor, *data: Measured, summarize: int = 3) -> Any:
    return control.assert_(condition)
