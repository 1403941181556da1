"""Dialect: a set of ops, with all that format-neutral code needs to know about them.

Several file formats may share one. Each source graph refers to its own, so no analysis has to ask which format it has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from secant.interop.graph.decoders import DecoderGraphs
    from secant.interop.graph.editing import Readers, Reading
    from secant.interop.graph.op_table import ForeignOp, OpTable
    from secant.interop.graph.source import SourceGraph, SourceNode
    from secant.language.tokenizer import Tokenizer
    from secant.nn.adapter import Layout


class OpRoles(NamedTuple):
    """The names of the ops that the analyses look for."""

    identities: tuple[str, ...] = ()  # each output is the input at the same position
    forks: tuple[str, ...] = ()  # every output is the first input
    reshapes: tuple[str, ...] = ()  # they keep the first input's numbers, although it is not annotated as Carried
    concats: tuple[str, ...] = ()
    tiles: tuple[str, ...] = ()
    multiplications: tuple[str, ...] = ()  # elementwise, or of matrices
    sines: tuple[str, ...] = ()
    cosines: tuple[str, ...] = ()
    softmaxes: tuple[str, ...] = ()
    quantized: tuple[str, ...] = ()  # glob patterns: ops whose integer matrices are weights, however small
    text: tuple[str, ...] = ()  # glob patterns: ops on strings
    lookups: tuple[str, ...] = ()  # glob patterns: those of them that only read a table


class LoraHooks(NamedTuple):
    """For a dialect whose adapters apply to chosen nodes. Without these, an adapter applies to its whole weight."""

    uses: Callable[[Readers, SourceGraph, str], Iterable[tuple[Reading, Layout]]]  # where a named weight can have one
    spliced: Callable[[SourceGraph], SourceGraph]  # the graph with nodes for its adapters


class DecoderHooks(NamedTuple):
    """For a dialect whose language models `sc.generate` can run."""

    graphs: Callable[[SourceGraph], DecoderGraphs]  # it raises for a graph that is no decoder
    tokenizer: Callable[[SourceGraph], Tokenizer | None]
    generation_config: Callable[[SourceGraph], dict[str, object]]  # with transformers' keys


class ExportForms(NamedTuple):
    """What to trace on export in place of ops whose results have data-dependent shapes."""

    always: Mapping[str, list[ForeignOp]]
    when_needed: Mapping[str, list[ForeignOp]]  # only for a node that cannot be traced as it is
    counts: Mapping[str, tuple[int, ...]]  # op -> the inputs that hold counts, which may become data-dependent sizes


@dataclass(frozen=True, eq=False, repr=False)
class Dialect:
    """Only the first three fields are required. The functions import their modules when they are first called."""

    name: str  # as `importer_op(format=...)` takes it
    title: str
    op_table: Callable[[], OpTable]
    roles: OpRoles = OpRoles()  # noqa: RUF009  (it is immutable)
    common_ops: Callable[[], OpTable] | None = None  # a part of the table that is quicker to import

    advice: Mapping[str, str] | None = None  # how some unsupported ops' names begin -> what to do about them

    # For `secant ops` and the manual
    resolved_ops: tuple[str, ...] = ()  # the reader turns these into inputs, weights or subgraphs
    nearest_ops: Callable[[], Mapping[str, str]] | None = None  # secant's functions -> similar ops, space-separated

    # What trains, and by which names it is found
    marks_frozen_layers: bool = False  # a layer's weight that the file does not train is frozen, and not a Buffer
    has_outputs_first: bool = False  # a matrix's or a filter's first axis is that of its outputs, and not its last
    weight_scales: Callable[[SourceGraph], set[str]] | None = None  # the constants that are quantization scales
    layer_of: Callable[[str], str] | None = None  # a node's name -> the name of the layer that it is part of
    logits: Callable[[SourceGraph, str, SourceNode], str] | None = None  # for an output and its softmax node

    # Edits of the graph for a mode
    lora: LoraHooks | None = None
    for_gradients: Callable[[SourceGraph], SourceGraph] | None = None  # adds straight-through estimators
    for_training: Callable[[SourceGraph], SourceGraph] | None = None  # besides what ops do with `learning=True`

    decoder: DecoderHooks | None = None

    # Export
    export_forms: Callable[[], ExportForms] | None = None
    input_shape: Callable[[SourceGraph, str], list[int | str] | None] | None = None  # of one that declares none

    def __repr__(self) -> str:
        return f"Dialect({self.name!r})"

    def first_ops(self) -> OpTable:
        return (self.common_ops or self.op_table)()

    def find(self, node: SourceNode) -> ForeignOp | None:
        return self.first_ops().find(node) or self.op_table().find(node)

    def names_of(self, node: SourceNode) -> tuple[str, ...]:
        """The names by which a user's pattern finds a node."""
        return (node.name, self.layer_of(node.name)) if self.layer_of else (node.name,)
