"""The dialect of TensorFlow: its op table, and what format-neutral code needs to know about its ops."""

from collections.abc import Mapping

from secant.interop.graph.dialect import Dialect, ExportForms, OpRoles
from secant.interop.graph.op_table import OpTable
from secant.interop.graph.source import SourceGraph


def _op_table() -> OpTable:
    from secant.interop.formats.tensorflow.ops import TABLE

    return TABLE


def _nearest_ops() -> Mapping[str, str]:
    from secant.interop.formats.tensorflow.nearest_ops import NEAREST

    return NEAREST


def _for_training(graph: SourceGraph) -> SourceGraph:
    from secant.interop.formats.tensorflow.training_flags import with_training_flags

    return with_training_flags(graph)


def _export_forms() -> ExportForms:
    from secant.interop.formats.tensorflow.to_onnx import forms, lists, ragged, tables  # noqa: F401  (each adds its forms)

    return ExportForms(forms.ALWAYS, forms.WHEN_NEEDED, forms.COUNTS)


def _input_shape(graph: SourceGraph, name: str) -> list[int | str] | None:
    from secant.interop.formats.tensorflow.to_onnx.input_ranks import input_shape

    return input_shape(graph, name)


DIALECT = Dialect(
    name="tensorflow",
    title="TensorFlow",
    op_table=_op_table,
    roles=OpRoles(
        identities=("Identity", "IdentityN", "Enter", "Exit", "NextIteration", "LoopCond"),
        forks=("Switch",),
        reshapes=("Reshape",),
        concats=("Concat", "ConcatV2"),
        tiles=("Tile",),
        multiplications=("Mul", "MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"),
        sines=("Sin",),
        cosines=("Cos",),
        softmaxes=("Softmax",),
        quantized=("*[qQ]uantize*",),
        text=("*String*", "*Regex*", "*LookupTable*", "*Unicode*", "Substr"),
        lookups=("LookupTableFind*", "LookupTableSize*"),
    ),
    resolved_ops=("RefEnter", "RefExit", "RefIdentity", "RefMerge", "RefNextIteration", "RefSwitch"),
    nearest_ops=_nearest_ops,
    for_training=_for_training,
    export_forms=_export_forms,
    input_shape=_input_shape,
)
