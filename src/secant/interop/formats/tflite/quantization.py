"""Quantized tensors, and gradients through them.

In a file, each tensor carries its own scale and zero point, and an op works on whichever kind it is given. In the
source graph the ops are float ops between a `<dequantize>` and a `<quantize>` node, except for those that only move
values. The compiler turns that back into integer matmuls and convolutions.
"""

from dataclasses import dataclass, replace

import numpy as np

from secant.base.dtypes import float32
from secant.core.value import Value, from_host
from secant.interop.formats.tflite.names import DEQUANTIZE, IDENTITY, QUANTIZE, SET_ITEM, SPARSE
from secant.interop.graph.editing import edited
from secant.interop.graph.op_table import OWN_OPS, Carried
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.quantization.quantized import Quantized, quantized
from secant.quantization.scheme import Scheme
from secant.tensor import Tensor, wrap

# These run on the quantized values themselves.
_MOVING = """
    BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DENSIFY DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EXPAND_DIMS GATHER
    GATHER_ND MAX_POOL_2D MIRROR_PAD PACK PAD PADV2 RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2
    SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK
"""
MOVING = frozenset({*_MOVING.split(), IDENTITY, SET_ITEM, SPARSE})


@dataclass(frozen=True, eq=False)
class Quantization:
    scheme: Scheme
    scale: np.ndarray
    zero_point: np.ndarray  # of the values' dtype

    def is_like(self, other: "Quantization") -> bool:
        """Whether both have the same single scale and zero point."""
        pairs = (self.scale, other.scale), (self.zero_point, other.zero_point)
        return self.scheme == other.scheme and all(not x.ndim and not y.ndim and x == y for x, y in pairs)

    def of(self, values: Value, surrogate: Value | None = None) -> Quantized:
        return Quantized(self.scheme, (values, from_host(self.scale), from_host(self.zero_point)), surrogate)

    def rounded(self, x: Value, with_surrogate: bool) -> Quantized:
        """A scale of 0, as a channel of zeros has, gives zero points."""
        parameters = from_host(np.where(self.scale == 0, np.float32(np.inf), self.scale)), from_host(self.zero_point)
        return quantized(x.astype(float32), parameters, self.scheme, self.zero_point.dtype, with_surrogate)


@OWN_OPS.register(DEQUANTIZE, since=1)
def dequantize(x: Carried, surrogate: Tensor | None = None, *, quantization: Quantization) -> Tensor:
    return wrap(quantization.of(x.value, None if surrogate is None else surrogate.value).dequantized(float32))


@OWN_OPS.register(QUANTIZE, since=1, outputs=2)
def quantize(x: Carried, *, quantization: Quantization, output_count: int = 1) -> list[Tensor]:
    """A second output is the surrogate of the values."""
    y = quantization.rounded(x.value, with_surrogate=output_count > 1)
    return [wrap(part) for part in (y.values, y.surrogate) if part is not None]


def with_straight_through(graph: SourceGraph) -> SourceGraph:
    """The graph with gradients as if nothing were rounded.

    Integers carry no tangent. So each `<quantize>` also gives a float surrogate of its values, the moving ops are
    repeated on the surrogates, and `<dequantize>` takes its tangent from one.
    """
    surrogates: dict[str, str] = {}  # a subgraph reads those of the graphs around it too

    def in_place_of(node: SourceNode) -> list[SourceNode]:
        new = {name: f"{name}<surrogate>" for name in node.outputs if name}
        if node.op == QUANTIZE:
            surrogates.update(new)
            return [replace(node, outputs=(*node.outputs, *new.values()))]
        if surrogates.keys().isdisjoint(node.inputs):
            return [node]
        if node.op == DEQUANTIZE:
            return [replace(node, inputs=(node.inputs[0], surrogates[node.inputs[0]]))]
        if node.op not in MOVING:
            return [node]
        surrogates.update(new)
        inputs = tuple(surrogates.get(name, name) for name in node.inputs)
        return [node, replace(node, inputs=inputs, outputs=tuple(new.get(name, "") for name in node.outputs))]

    def edit(part: SourceGraph) -> SourceGraph:
        return replace(part, nodes=tuple(new for node in part.nodes for new in in_place_of(node)))

    return edited(graph, edit) if graph.nodes_matching([QUANTIZE]) else graph
