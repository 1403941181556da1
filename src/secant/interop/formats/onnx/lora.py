"""Where LoRA's adapters go in an ONNX graph, as nodes that call `nn.adapter.LowRank`.

Beside a matmul an adapter is a branch, `x @ Aᵀ @ Bᵀ`, so the full matrix needs no gradient and may stay quantized. Any
other op reads the sum of its weight and `B @ A`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS, DType, float32
from secant.base.errors import UnsupportedError
from secant.interop.formats.onnx.tensors import element_type
from secant.interop.graph.editing import Readers, Reading, with_input
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.model.adapters import is_matrix
from secant.nn.adapter import Adapter, Layout
from secant.tensor import Tensor

QDQ_OPS = ("QuantizeLinear", "DequantizeLinear")
KEEP_SHAPE = ("Identity", "Cast", *QDQ_OPS)
N_BITS = "com.microsoft.MatMulNBits"
PLAIN_VERSION = 13  # of the nodes beside one of another domain. Any from 11 on means the same for them

# The integer ops -> which of their inputs is the weight
TAKE_FLOATS = {N_BITS: 1, "com.microsoft.DynamicQuantizeMatMul": 1}
TAKE_DYNAMIC_INTEGERS = {"MatMulInteger": 1, "ConvInteger": 1, "com.microsoft.MatMulIntegerToFloat": 1}
# These are replaced by a float op. Each -> that op, and the roles of its own inputs
IN_FLOATS = {
    "QLinearMatMul": ("MatMul", "x x_scale x_zero weight scale zero y_scale y_zero"),
    "QLinearConv": ("Conv", "x x_scale x_zero weight scale zero y_scale y_zero integer_bias"),
    "com.microsoft.QGemm": ("Gemm", "x x_scale x_zero weight scale zero integer_bias y_scale y_zero"),
    "com.microsoft.QAttention": ("com.microsoft.Attention", "x weight bias x_scale scale mask x_zero zero past"),
}
INTEGER_OPS = TAKE_FLOATS | TAKE_DYNAMIC_INTEGERS
INTEGER_OPS |= {op: roles.split().index("weight") for op, (_, roles) in IN_FLOATS.items()}

CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv", "DeformConv", "com.microsoft.FusedConv")
RECURRENT = ("RNN", "GRU", "LSTM")


@dataclass
class Splice:
    """The nodes that stand in place of one of the file's, and give its outputs."""

    replaced: SourceNode
    node: SourceNode  # what has become of it
    before: list[SourceNode] = field(default_factory=list)
    after: list[SourceNode] = field(default_factory=list)

    @property
    def nodes(self) -> list[SourceNode]:
        return [*self.before, self.node, *self.after]


def adaptable(readers: Readers, part: SourceGraph, name: str) -> Iterator[tuple[Reading, Layout]]:
    """The uses of a weight that can have an adapter."""
    weight = part.weights[name]
    for reading in readers.final(part, name, QDQ_OPS) if weight.ndim > 1 else ():
        node, (stored, _) = reading.node, _split_path(reading)
        if any(step.op not in KEEP_SHAPE for step in stored):
            continue
        if INTEGER_OPS.get(node.op) == reading.position:
            fits = not reading.path and (node.op not in TAKE_DYNAMIC_INTEGERS or _float_ends(readers, reading))
            fits = fits and (weight.ndim == 2 or node.op in (*CONVOLUTIONS, N_BITS))
        else:
            fits = is_matrix(reading) and (stored[-1].op == "DequantizeLinear" if stored else weight.dtype in FLOATS)
        if fits:
            yield reading, _layout(reading, tuple(map(int, weight.shape)))


def _split_path(reading: Reading) -> tuple[Sequence[SourceNode], Sequence[SourceNode]]:
    """The nodes that make floats of a quantized weight, and those after them."""
    end = max((place + 1 for place, step in enumerate(reading.path) if step.op in QDQ_OPS), default=0)
    return reading.path[:end], reading.path[end:]


def _is_transposed(reading: Reading) -> bool:
    """Whether a stored matrix is transposed before it is multiplied from the right."""
    transposes = sum(step.op == "Transpose" and step.attributes.get("perm") != (0, 1) for step in reading.path)
    return bool((transposes + reading.node.attributes.get("transB", 0)) % 2)


def _layout(reading: Reading, shape: tuple[int, ...]) -> Layout:
    op = reading.node.op
    if op == N_BITS:
        return Layout((reading.node.attributes["N"], reading.node.attributes["K"]), split=1, rows_are_outputs=True)
    if op in (*CONVOLUTIONS, "ConvTranspose", "Gather"):
        return Layout(shape, split=1, rows_are_outputs=op in CONVOLUTIONS)
    return Layout(shape, split=-1, rows_are_outputs=op in RECURRENT or not reading.position or _is_transposed(reading))


def _float_ends(readers: Readers, reading: Reading) -> tuple[str, SourceNode] | None:
    """The floats that a dynamically quantized product starts from, and the node that scales its sums back."""
    part, node = reading.part, reading.node
    source = next((maker for maker in part.nodes if node.inputs[0] in maker.outputs), None)
    if source is None or source.op != "DynamicQuantizeLinear":
        return None
    for op in () if node.op.endswith("ToFloat") else ("Cast", "Mul"):
        following = readers.direct(part, node.outputs[0])
        if len(following) != 1 or following[0].node.op != op or following[0].part is not part:
            return None
        node = following[0].node
    return source.inputs[0], node


class Splicer:
    """The splices of every adapter of a graph whose weight's id is not in `merged`, and the values that they add."""

    def __init__(
        self, graph: SourceGraph, merged: Collection[int] = (), kind: "type[AdaptedUse] | None" = None
    ) -> None:
        self._kind = kind or AdaptedUse
        self.splices: dict[SourceGraph, dict[tuple[str, ...], Splice]] = defaultdict(dict)  # by the node's outputs
        self.weights: dict[SourceGraph, dict[str, Tensor]] = defaultdict(dict)
        self.constants: dict[SourceGraph, dict[str, np.ndarray]] = defaultdict(dict)
        self.readers = Readers(graph)
        self._taken = {name for part in graph.all_graphs() for name in (*part.names, *(n.name for n in part.nodes))}
        self.stored = {name: x for part in graph.all_graphs() for name, x in (part.constants | part.weights).items()}
        for part in graph.all_graphs():
            for name, weight in part.weights.items():
                if weight.adapter and id(weight) not in merged:
                    self._add(part, name, weight.adapter)

    def _add(self, part: SourceGraph, name: str, adapter: Adapter) -> None:
        factors = {self.fresh(f"{name}.{role}"): factor for role, factor in adapter.factors().items()}
        uses = [use for use, _ in adaptable(self.readers, part, name) if use.node.name in adapter.readers]
        for use in self.readers.final(part, name):
            if use.node.name in adapter.readers and use.node.op in INTEGER_OPS and not uses:
                raise UnsupportedError(
                    f"this part of {part.file} begins or ends among the integers of {use.node}, whose LoRA adapter "
                    "works on the floats around them. Cut the model before it quantizes, or after it scales back."
                )
        for use in uses:
            self.weights[part] |= factors
            self._kind(self, use, name, part.weights[name], list(factors)).splice()

    def fresh(self, name: str) -> str:
        """A name that is not in use. A file may have been saved with adapters before."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def at(self, part: SourceGraph, node: SourceNode) -> Splice:
        return self.splices[part].setdefault(node.outputs, Splice(node, node))

    def applied_to(self, part: SourceGraph) -> SourceGraph:
        splices = self.splices[part]
        nodes = [new for old in part.nodes for new in (splices[old.outputs].nodes if old.outputs in splices else [old])]
        weights, constants = part.weights | self.weights[part], part.constants | self.constants[part]
        return replace(part, nodes=tuple(nodes), weights=weights, constants=constants)


class AdaptedUse:
    """Writes the nodes of one adapter at one use of its weight."""

    def __init__(self, splicer: Splicer, reading: Reading, name: str, weight: Tensor, factors: list[str]) -> None:
        self.splicer, self.reading, self.name, self.weight, self.factors = splicer, reading, name, weight, factors
        self.node, self.adapter = reading.node, weight.adapter
        self.version = PLAIN_VERSION if "." in self.node.op else self.node.version
        self.is_transposed = self.node.op == N_BITS or _is_transposed(reading)
        self.written: list[SourceNode] = []

    def splice(self) -> None:
        node, reading = self.node, self.reading
        is_plain_matrix = self.weight.ndim == 2 and all(x.op in (*KEEP_SHAPE, "Transpose") for x in reading.path)
        if node.op in IN_FLOATS:
            self._in_floats()
        elif node.op in TAKE_DYNAMIC_INTEGERS:
            x, end = _float_ends(self.splicer.readers, reading) or ("", node)
            if node.op in CONVOLUTIONS:
                self._join(end, self._op("Conv", x, self._change(float32), **node.attributes))
            else:
                self._join(end, self._branch(x, float32))
        elif node.op in TAKE_FLOATS:
            self._join(node, self._branch(node.inputs[0], self._dtype_of(node.inputs[2])))
        elif is_plain_matrix and node.op in ("MatMul", "Gemm") and reading.position == 1:
            x = self._op("Transpose", node.inputs[0]) if node.attributes.get("transA") else node.inputs[0]
            self._join(node, self._branch(x, self._dtype_after(reading.path), node.attributes.get("alpha", 1.0)))
        elif self.weight.ndim == 2 and node.op == "Gather" and not reading.path and not node.attributes.get("axis"):
            self._join(node, self._rows(node.inputs[1], self.weight.dtype))
        else:
            self._summed()

    def _op(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = self.splicer.fresh(f"{self.node.name}/lora/{op}")
        self.written.append(SourceNode(name, op, self.version, inputs, (name,), attributes))
        return name

    def _dtype_of(self, scale: str) -> DType:
        return self.splicer.stored[scale].dtype if scale in self.splicer.stored else float32

    def _dtype_after(self, path: Sequence[SourceNode]) -> DType:
        for step in reversed(path):
            if step.op in ("Cast", "DequantizeLinear"):
                code = step.attributes.get("to") or step.attributes.get("output_dtype")
                return element_type(code) if code else self._dtype_of(step.inputs[1])
        return self.weight.dtype

    def _join(self, end: SourceNode, branch: str) -> None:
        """Add a branch to the result of a node."""
        splice, base = self.splicer.at(self.reading.part, end), self.splicer.fresh(f"{end.outputs[0]}/lora/base")
        (output,) = splice.node.outputs
        self._op("Add", base, branch)
        splice.node = replace(splice.node, outputs=(base,))
        splice.after[:0] = [*self.written[:-1], replace(self.written[-1], outputs=(output,))]

    def _summed(self) -> None:
        """The node reads the sum, through its own copy of whatever slices or reshapes the weight on its way."""
        stored, onward = _split_path(self.reading)
        floats = stored[-1].outputs[0] if stored else self.name
        names = {floats: self._op("Add", floats, self._change(self._dtype_after(stored)))}
        for step in onward:
            inputs = tuple(names.get(name, name) for name in step.inputs)
            names |= {name: self.splicer.fresh(f"{name}/lora") for name in step.outputs if name}
            outputs = tuple(names.get(name, "") for name in step.outputs)
            own_name = self.splicer.fresh(f"{step.name}/lora")
            self.written.append(replace(step, name=own_name, inputs=inputs, outputs=outputs))
        splice = self.splicer.at(self.reading.part, self.node)
        splice.before += self.written
        splice.node = with_input(splice.node, self.reading.position, names[self.node.inputs[self.reading.position]])

    def _in_floats(self) -> None:
        """The node rounds its result, which would lose a small change added afterwards. So it is split into a float op
        on its dequantized inputs, the change, and QuantizeLinear."""
        node, splice = self.node, self.splicer.at(self.reading.part, self.node)
        op, roles = IN_FLOATS[node.op]
        given = defaultdict(str, zip(roles.split(), node.inputs))
        x = self._op("DequantizeLinear", given["x"], given["x_scale"], given["x_zero"])
        later_axes = self.weight.ndim - 1 if self.adapter.layout.rows_are_outputs else 0
        weight = self._dequantized(self.name, given["scale"], given["zero"], later_axes)
        has_branch, alpha = op in ("MatMul", "Gemm"), node.attributes.get("alpha", 1.0)
        inputs = [x, weight if has_branch else self._op("Add", weight, self._change(float32))]
        if given["integer_bias"]:  # its scale is the product of the other two
            inputs.append(self._dequantized(given["integer_bias"], self._op("Mul", given["x_scale"], given["scale"])))
        inputs += [given[role] for role in ("bias", "mask", "past") if role in given]
        attributes = node.attributes | ({"beta": alpha} if op == "Gemm" else {})
        if has_branch:
            branch = self._branch(self._op("Transpose", x) if attributes.get("transA") else x, float32, alpha)
            op, inputs, attributes = "Add", [self._op(op, *inputs, **attributes), branch], {}
        if given["y_scale"]:
            op, inputs = "QuantizeLinear", [self._op(op, *inputs, **attributes), given["y_scale"], given["y_zero"]]
            attributes = {}
        splice.before += self.written
        splice.node = replace(node, op=op, version=self.version, inputs=tuple(inputs), attributes=attributes)

    # These four compute. `lora_saving.py` has the forms in which a file holds them.

    def _change(self, dtype: DType) -> str:
        return self._low_rank("<low-rank change>", dtype)

    def _branch(self, x: str, dtype: DType, factor: float = 1.0) -> str:
        return self._low_rank("<low-rank matmul>", dtype, x, factor=factor, transposed=self.is_transposed)

    def _rows(self, indices: str, dtype: DType) -> str:
        return self._low_rank("<low-rank rows>", dtype, indices)

    def _dequantized(self, values: str, scale: str, zero_point: str = "", later_axes: int = 0) -> str:
        """The parameters lie along the axis that has so many axes after it."""
        return self._op("DequantizeLinear", values, scale, zero_point, axis=-1 - later_axes)

    def _low_rank(self, op: str, dtype: DType, *inputs: str, factor: float = 1.0, **more: Any) -> str:
        scale, layout = self.adapter.scale * factor, self.adapter.layout
        return self._op(op, *self.factors, *inputs, scale=scale, layout=layout, dtype=dtype, **more)
