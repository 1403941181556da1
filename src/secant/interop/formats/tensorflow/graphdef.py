"""From a frozen GraphDef to a source graph. It has no signature, so its outputs are the values that nothing reads."""

from dataclasses import replace
from typing import Any

from secant.interop.formats.tensorflow import schema
from secant.interop.formats.tensorflow.conversion import PLACEHOLDERS, Conversion
from secant.interop.formats.tensorflow.functions import Expander
from secant.interop.formats.tensorflow.nodes import TABLES, VARIABLES, maker, value_name
from secant.interop.formats.tensorflow.state import FROM_FILE, FROM_TENSORS, State
from secant.interop.formats.tensorflow.tensors import Decoder
from secant.interop.graph.source import SourceGraph
from secant.interop.io.files import ModelFile

NEVER_OUTPUTS = {*PLACEHOLDERS, *VARIABLES, *TABLES, "Const", "NoOp", "Assert", "PrintV2", "SaveV2", "Switch", "Exit"}
FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # before this version of the format, the shape [] meant any shape


def read(file: ModelFile) -> SourceGraph:
    with schema.reading(file, "a GraphDef"):
        proto, decoder = schema.parse_file("Graph", file), Decoder()
        free_old_placeholders(proto)
        state = State(proto, decoder, table_initialisers(proto), file)
        expander = Expander(proto, decoder)
        conversion = Conversion(expander, decoder, expander.written, state.stored)
        graph = conversion.graph(file.path.name, {}, unread_values(expander, conversion))
        return replace(graph, metadata={"producer": proto.versions.producer})


def table_initialisers(proto: Any) -> list[str]:
    return [node.name for node in proto.node if node.op in (*FROM_TENSORS, *FROM_FILE)]


def free_old_placeholders(proto: Any) -> None:
    if proto.versions.producer < FIRST_WITH_SCALAR_PLACEHOLDERS:
        for node in proto.node:
            if node.op == "Placeholder" and not node.attr["shape"].shape.dim:
                node.attr["shape"].shape.unknown_rank = True


def unread_values(expander: Expander, conversion: Conversion) -> dict[str, str]:
    read = {maker(name) for node in expander.written.values() for name in node.earlier}
    ends = [node for name, node in conversion.nodes.items() if name in expander.written and name not in read]
    ends = [
        node for node in ends if expander.written[node.name].op not in NEVER_OUTPUTS and not conversion.writes(node)
    ]
    ends = [node for node in ends if not node.name.endswith("/pred_id")]  # which tf.cond makes, needed or not
    values = [value_name(n.name, i) for n in ends for i in range(len(n.inputs) if n.op == "IdentityN" else 1)]
    if not values:
        raise ValueError("it has no node that computes anything")
    return dict(zip(values, values))
