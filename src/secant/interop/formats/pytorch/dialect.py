"""The dialect of PyTorch: its table of ATen ops, and what format-neutral code needs to know about them."""

from secant.interop.graph.dialect import Dialect, OpRoles
from secant.interop.graph.op_table import OpTable


def _op_table() -> OpTable:
    from secant.interop.formats.pytorch.ops import TABLE

    return TABLE


def _module_of(node_name: str) -> str:
    return node_name.rpartition("/")[0] or node_name


DIALECT = Dialect(
    name="pytorch",
    title="PyTorch",
    op_table=_op_table,
    roles=OpRoles(softmaxes=("aten.softmax", "aten._softmax")),
    advice={"aten.": "In a .pt2 file, program.run_decompositions() before saving turns many ops into simpler ones."},
    layer_of=_module_of,
    has_outputs_first=True,
)
