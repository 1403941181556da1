"""A language model's source graph as generation runs it. A dialect's `decoder` hook gives this."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from secant.core.value import ArrayType
from secant.interop.graph.editing import with_input
from secant.interop.graph.op_table import OWN_OPS
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.tensor import Tensor

IDS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"  # as transformers names them


class DecoderGraphs(NamedTuple):
    """Each graph takes IDS, perhaps MASK and POSITIONS, and any of the pasts. It gives the logits of the last token,
    and then a present for each past."""

    first: SourceGraph  # for a sequence with nothing in its cache
    later: SourceGraph
    pasts: Mapping[str, ArrayType]  # for one sequence of no tokens. The positions are the last axis but one
    batch_axis: int  # of the pasts
    padding: Literal["left", "right"] | None  # of the shorter sequences in a batch. None if it can have none
    shares_buffer: bool  # the pasts and MASK may be longer than the sequences, and each present is as long as its past
    one_at_a_time: bool  # `later` takes only one token
    vocabulary: int | None
    context: int | None
    short_length: int | None  # a longer sequence has other rotary frequencies


@OWN_OPS.register("<last token>", since=1)
def _last_token(x: Tensor) -> Tensor:
    return x[:, -1:]


def with_last_token(graph: SourceGraph, reader: SourceNode) -> SourceGraph:
    """The graph in which this node's first input (batch, tokens, features) has only its last token."""
    name = f"{reader.inputs[0]} (last token)"
    pair = SourceNode(name, "<last token>", 1, reader.inputs[:1], (name,), {}), with_input(reader, 0, name)
    return replace(graph, nodes=tuple(new for node in graph.nodes for new in (pair if node is reader else (node,))))
