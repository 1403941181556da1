"""The table of TensorFlow Lite's ops, and the conventions that many of them share.

An op here takes floats or plain integers: `quantization.py` tells how it gets to run on quantized tensors. An option
that a file leaves out is zero, as in LiteRT.
"""

from collections.abc import Callable
from typing import Literal

from secant import nn, ops
from secant.interop.formats.tensorflow.ops import TABLE as TENSORFLOW
from secant.interop.graph.op_table import Function, OpTable
from secant.tensor import Tensor

Activation = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]
Padding = Literal["SAME", "VALID"]

TABLE = OpTable()

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: nn.relu(x) if x.dtype.kind not in "iu" else ops.maximum(x, 0),
    "RELU_N1_TO_1": lambda x: ops.clip(x, -1, 1),
    "RELU6": lambda x: nn.relu6(x) if x.dtype.kind not in "iu" else ops.clip(x, 0, 6),
    "TANH": lambda x: ops.tanh(x),
}


def lite_op(*names: str, outputs: int | None = 1) -> Callable[[Function], Function]:
    """Registers a function under each name. A newer version of an op only takes more types or more options."""
    return TABLE.register(*names, since=1, outputs=outputs)


def as_in_tensorflow(pairs: str) -> None:
    """Registers ops that have the inputs, options and meaning of one of TensorFlow's. Each is written OURS=Theirs."""
    for pair in pairs.split():
        name, _, theirs = pair.partition("=")
        TABLE[name] = TENSORFLOW[theirs][:1]
