"""The dialect of Keras: its table of layers, and what format-neutral code needs to know about them."""

from secant.interop.graph.dialect import Dialect, OpRoles
from secant.interop.graph.op_table import OpTable
from secant.interop.graph.source import SourceGraph, SourceNode

LINEAR = "/linear"  # a layer with an activation is two nodes, and the name of the first ends with this


def _op_table() -> OpTable:
    from secant.interop.formats.keras.ops import TABLE

    return TABLE


def _layer_of(node_name: str) -> str:
    return node_name.removesuffix(LINEAR)


def _logits(graph: SourceGraph, output: str, softmax: SourceNode) -> str:
    """Inside a TimeDistributed, time is folded into the batch. The reader also gives its logits in their own shape."""
    last = graph.makers[output]
    unfolded = last.name + LINEAR
    return unfolded if last.op == "TimeDistributed" and unfolded in graph.makers else softmax.inputs[0]


DIALECT = Dialect(
    name="keras",
    title="Keras",
    op_table=_op_table,
    roles=OpRoles(
        identities=("Identity",),
        reshapes=("activations.linear", "Flatten", "Reshape", "TimeDistributed"),
        softmaxes=("Softmax", "activations.softmax", "activations.softmax_v2"),
        text=("*String*", "TextVectorization", "Hash*"),
        lookups=("StringLookup",),
    ),
    resolved_ops=(
        *("InputLayer", "Sequential", "Functional", "RNN", "StackedRNNCells"),
        *("SimpleRNNCell", "GRUCell", "LSTMCell", "ConvLSTM2DCell"),
    ),
    marks_frozen_layers=True,
    layer_of=_layer_of,
    logits=_logits,
)
