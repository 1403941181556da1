"""The dialect of TensorFlow Lite: its op table, and what format-neutral code needs to know about its ops."""

from collections.abc import Iterable

from secant.interop.formats.tflite.names import DEQUANTIZE, IDENTITY, SPARSE
from secant.interop.graph.dialect import Dialect, ExportForms, LoraHooks, OpRoles
from secant.interop.graph.editing import Readers, Reading
from secant.interop.graph.op_table import OpTable
from secant.interop.graph.source import SourceGraph
from secant.nn.adapter import Layout


def _op_table() -> OpTable:
    from secant.interop.formats.tflite.ops import TABLE

    return TABLE


def _lora_uses(readers: Readers, part: SourceGraph, name: str) -> Iterable[tuple[Reading, Layout]]:
    from secant.interop.formats.tflite.lora import uses

    return uses(readers, part, name)


def _with_lora(graph: SourceGraph) -> SourceGraph:
    from secant.interop.formats.tflite.lora import spliced

    return spliced(graph)


def _for_gradients(graph: SourceGraph) -> SourceGraph:
    from secant.interop.formats.tflite.quantization import with_straight_through

    return with_straight_through(graph)


def _export_forms() -> ExportForms:
    from secant.interop.formats.tflite.export_forms import FORMS

    return FORMS


DIALECT = Dialect(
    name="tflite",
    title="TensorFlow Lite",
    op_table=_op_table,
    roles=OpRoles(
        identities=(IDENTITY,),
        concats=("CONCATENATION",),
        tiles=("TILE",),
        multiplications=("MUL", "BATCH_MATMUL", "FULLY_CONNECTED"),
        sines=("SIN",),
        cosines=("COS",),
        softmaxes=("SOFTMAX",),
        quantized=(DEQUANTIZE, SPARSE),
        text=("HASHTABLE_FIND", "SKIP_GRAM", "Flex*String*", "Flex*Regex*"),
    ),
    resolved_ops=("CALL_ONCE", "HASHTABLE", "HASHTABLE_IMPORT", "STABLEHLO_COMPOSITE", "VAR_HANDLE"),
    lora=LoraHooks(_lora_uses, _with_lora),
    for_gradients=_for_gradients,
    export_forms=_export_forms,
)
