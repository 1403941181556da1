"""LoRA's adapters in a saved ONNX file: merged into their weights, or written as standard nodes beside them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from secant.base.dtypes import FLOATS, DType
from secant.interop.formats.onnx.lora import AdaptedUse, Splice, Splicer
from secant.interop.formats.onnx.tensors import ELEMENT_TYPES, FLOAT
from secant.interop.graph.editing import Readers
from secant.interop.graph.source import SourceGraph
from secant.interop.model.adapters import is_matrix
from secant.tensor import Tensor

TYPE_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}


@dataclass(frozen=True)
class Saved:
    """How a model's adapters go into its file: merged into weights, or as further nodes and arrays in each graph."""

    merged: frozenset[int]  # the ids of the weights
    splices: dict[SourceGraph, list[Splice]]
    arrays: dict[SourceGraph, dict[str, np.ndarray]]

    def value(self, weight: Tensor) -> Tensor:
        """What the file holds for a weight."""
        return weight.adapter.added_to(weight) if id(weight) in self.merged else weight


def for_saving(graph: SourceGraph) -> Saved:
    """An adapter merges if its weight is float and has one use."""
    parts = graph.all_graphs()
    adapted = [(part, name, weight) for part in parts for name, weight in part.weights.items() if weight.adapter]
    if not adapted:
        return Saved(frozenset(), {p: [] for p in parts}, {p: {} for p in parts})
    readers = Readers(graph)
    merged = frozenset(id(weight) for part, name, weight in adapted if _merges(readers, part, name))
    splicer = Splicer(graph, merged, _StandardNodes)
    arrays = {p: splicer.constants[p] | {name: np.asarray(x) for name, x in splicer.weights[p].items()} for p in parts}
    return Saved(merged, {part: list(splicer.splices[part].values()) for part in parts}, arrays)


def _merges(readers: Readers, part: SourceGraph, name: str) -> bool:
    """Whether adding the adapter to the stored weight changes what the adapter changes, and nothing else."""
    uses = list(readers.final(part, name))
    if len(uses) != 1 or not is_matrix(uses[0]) or uses[0].node.name not in part.weights[name].adapter.readers:
        return False
    copies = [name, *(output for step in uses[0].path for output in step.outputs)]
    return part.weights[name].dtype in FLOATS and not any(readers.is_output(part, copy) for copy in copies)


class _StandardNodes(AdaptedUse):
    """Writes an adapter's arithmetic with ops that every runtime and opset has."""

    def _change(self, dtype: DType) -> str:
        return self._reshaped(self._op("MatMul", *self._matrices(dtype)), self.adapter.layout.shape)

    def _branch(self, x: str, dtype: DType, factor: float = 1.0) -> str:
        left, right = self._matrices(dtype, self.is_transposed, factor)
        return self._op("MatMul", self._op("MatMul", x, left), right)

    def _rows(self, indices: str, dtype: DType) -> str:
        left, right = self._matrices(dtype)
        return self._op("MatMul", self._op("Gather", left, indices), right)

    def _dequantized(self, values: str, scale: str, zero_point: str = "", later_axes: int = 0) -> str:
        """DequantizeLinear has a scale for each output only in later opsets."""
        by_output, numbers = (-1, *[1] * later_axes), self._op("Cast", values, to=FLOAT)
        if zero_point:
            numbers = self._op("Sub", numbers, self._reshaped(self._op("Cast", zero_point, to=FLOAT), by_output))
        return self._op("Mul", numbers, self._reshaped(scale, by_output))

    def _matrices(self, dtype: DType, transposed: bool = False, factor: float = 1.0) -> list[str]:
        """Two matrices whose product is the change of the weight as a matrix, or the transpose of that."""
        own, (lora_a, lora_b) = self.adapter.lora_A.dtype, self.factors
        scaled = self._op("Mul", lora_b, self._constant(np.array(self.adapter.scale * factor, own)))
        is_upright = self.adapter.layout.rows_are_outputs != transposed
        pair = [scaled, lora_a] if is_upright else [self._op("Transpose", x) for x in (lora_a, scaled)]
        return pair if dtype == own else [self._op("Cast", x, to=TYPE_CODES[dtype]) for x in pair]

    def _constant(self, array: np.ndarray) -> str:
        name = self.splicer.fresh(f"{self.node.name}/lora/constant")
        self.splicer.constants[self.reading.part][name] = array
        return name

    def _reshaped(self, x: str, shape: Sequence[int]) -> str:
        return self._op("Reshape", x, self._constant(np.array(shape, np.int64)))
