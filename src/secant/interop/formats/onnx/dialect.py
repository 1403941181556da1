"""The dialect of ONNX: its op table, and what format-neutral code needs to know about its ops."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from secant.interop.graph.dialect import DecoderHooks, Dialect, LoraHooks, OpRoles
from secant.interop.graph.editing import Readers, Reading, edited
from secant.interop.graph.op_table import OpTable
from secant.interop.graph.source import SourceGraph
from secant.nn.adapter import Layout

if TYPE_CHECKING:
    from secant.interop.graph.decoders import DecoderGraphs
    from secant.language.tokenizer import Tokenizer


def _op_table() -> OpTable:
    from secant.interop.formats.onnx.ops.complete import TABLE

    return TABLE


@functools.cache
def _common_ops() -> OpTable:
    from secant.interop.formats.onnx.ops.common import TABLE

    return TABLE


def _nearest_ops() -> Mapping[str, str]:
    from secant.interop.formats.onnx.nearest_ops import NEAREST

    return NEAREST


def _weight_scales(graph: SourceGraph) -> set[str]:
    """A dynamically quantized matmul multiplies its input's scale by that of its integer weight."""
    nodes = list(graph.all_nodes())
    dynamic = {name for node in nodes if node.op == "DynamicQuantizeLinear" for name in node.outputs[1:2]}
    return {name for node in nodes if node.op == "Mul" and not dynamic.isdisjoint(node.inputs) for name in node.inputs}


def _adaptable_uses(readers: Readers, part: SourceGraph, name: str) -> Iterable[tuple[Reading, Layout]]:
    from secant.interop.formats.onnx.lora import adaptable

    return adaptable(readers, part, name)


def _with_adapters(graph: SourceGraph) -> SourceGraph:
    from secant.interop.formats.onnx.lora import Splicer

    return edited(graph, Splicer(graph).applied_to)


def _for_gradients(graph: SourceGraph) -> SourceGraph:
    from secant.interop.formats.onnx.straight_through import with_straight_through

    return with_straight_through(graph)


def _decoder_graphs(graph: SourceGraph) -> DecoderGraphs:
    from secant.interop.formats.onnx.decoders import decoder_graphs

    return decoder_graphs(graph)


def _tokenizer(graph: SourceGraph) -> Tokenizer | None:
    from secant.interop.formats.onnx.side_files import tokenizer

    return tokenizer(graph)


def _generation_config(graph: SourceGraph) -> dict[str, object]:
    from secant.interop.formats.onnx.side_files import generation_config

    return generation_config(graph)


DIALECT = Dialect(
    name="onnx",
    title="ONNX",
    op_table=_op_table,
    common_ops=_common_ops,
    roles=OpRoles(
        identities=("Identity",),
        reshapes=("Flatten", "Reshape"),
        concats=("Concat",),
        tiles=("Tile",),
        multiplications=("Mul", "MatMul", "Einsum"),
        sines=("Sin",),
        cosines=("Cos",),
        softmaxes=("Softmax",),
        quantized=("*Integer*", "*Q[A-Z]*", "*[qQ]uantize*", "*NBits*"),
        text=("*String*", "*Regex*"),
    ),
    advice={
        "com.microsoft.nchwc.": "The nchwc ops hold weights in a layout of the CPU that they were made on, which "
        "the file does not name. Open the original, or have ONNX Runtime optimize it only up to ORT_ENABLE_EXTENDED."
    },
    resolved_ops=("Constant",),
    nearest_ops=_nearest_ops,
    weight_scales=_weight_scales,
    lora=LoraHooks(_adaptable_uses, _with_adapters),
    for_gradients=_for_gradients,
    decoder=DecoderHooks(_decoder_graphs, _tokenizer, _generation_config),
)
