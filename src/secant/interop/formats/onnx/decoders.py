"""Language models as optimum and onnxruntime-genai export them, rewritten for generation.

optimum writes a decoder with no cache, one that concatenates its past, or both as the branches of an If.
onnxruntime-genai's GroupQueryAttention keeps each sequence at the front of the cache, however long the others are.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from secant.base.dtypes import FLOATS, INTEGERS, float16, float32
from secant.base.errors import UnsupportedError, some
from secant.core.value import ArrayType
from secant.interop.formats.onnx.side_files import model_settings
from secant.interop.graph.decoders import IDS, LOGITS, MASK, POSITIONS, DecoderGraphs, with_last_token
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.transforms.spec import Spec

GROUPED = "com.microsoft.GroupQueryAttention"
TOTAL_LENGTH = 6  # among its inputs
BRANCH, KEPT_LOGITS = "use_cache_branch", ("num_logits_to_keep", "logits_to_keep")
PAST = re.compile(r"past(_key_values)?")
HEADS = ("MatMul", "com.microsoft.MatMulNBits")
ELEMENTWISE = (
    "Add",
    "Cast",
    "Div",
    "Identity",
    "Mul",
    "Tanh",
)  # that may follow the head: a bias, a scale or a softcap
CARRIERS = ("Cast", "Identity", "Reshape", "Unsqueeze")
# An op -> the input that has a row for each position
POSITION_TABLES = {GROUPED: 7, "com.microsoft.RotaryEmbedding": 2, "com.microsoft.EmbedLayerNormalization": 3}


def decoder_graphs(graph: SourceGraph) -> DecoderGraphs:
    presents = {name: PAST.sub("present", name, count=1) for name in graph.inputs if PAST.match(name)}
    _require_decoder(graph, presents)
    outputs = [LOGITS, *presents.values()]
    later = _for_one_step(graph, outputs, has_past=True)
    is_grouped = bool(presents) and all(later.makers[name].op == GROUPED for name in presents.values())
    settings, short_length = model_settings(graph), _short_length(later)
    pasts = {name: _past_type(later, name, present, settings.head_size) for name, present in presents.items()}
    if is_grouped and any(node.attributes.get("accuracy_level") == 4 for node in later.nodes):
        pasts = {name: ArrayType(x.shape, float16 if x.dtype == float32 else x.dtype) for name, x in pasts.items()}
    batch_axis = int(any(len(past.shape) == 5 for past in pasts.values()))  # keys and values are stacked on axis 0
    # Kernels are quicker for a known head size, which onnxruntime-genai leaves dynamic.
    declared = graph.declared | {name: _spec(past, batch_axis) for name, past in pasts.items()}
    is_free = not any(isinstance(_declared(graph, IDS, axis), int) for axis in (0, 1))
    shares_buffer = is_grouped and is_free and BRANCH not in graph.inputs and _mask_only_counts(later)
    first = later = replace(_with_grouped(later, clears_cache=int(not shares_buffer)), declared=declared)
    if BRANCH in graph.inputs:
        first = replace(_for_one_step(graph, outputs, has_past=False), declared=declared)
    padding: Literal["left", "right"] | None = None
    if pasts and MASK in later.inputs and short_length is None:
        padding = "right" if is_grouped else "left" if POSITIONS in later.inputs else None
    limits = [settings.context, *_position_counts(later)]
    return DecoderGraphs(
        first,
        later,
        pasts,
        batch_axis,
        padding=None if isinstance(_declared(graph, IDS, 0), int) else padding,
        shares_buffer=shares_buffer,
        one_at_a_time=first is not later or _declared(graph, IDS, 1) == 1,
        vocabulary=size if isinstance(size := _declared(graph, LOGITS, -1), int) else settings.vocabulary,
        context=min(filter(None, limits), default=None),
        short_length=short_length,
    )


def _declared(graph: SourceGraph, name: str, axis: int) -> int | str | None:
    shape = graph.declared[name].shape if name in graph.declared else None
    return shape[axis] if shape and axis < len(shape) else None


def _require_decoder(graph: SourceGraph, presents: dict[str, str]) -> None:
    def refuse(reason: str) -> None:
        raise UnsupportedError(f"{graph.file} is no decoder that can generate text: {reason}.")

    if IDS not in graph.inputs or LOGITS not in graph.outputs:
        refuse(
            f"one takes {IDS!r} and gives {LOGITS!r}, but it takes {some(graph.inputs)} and gives {some(graph.outputs)}"
        )
    known = {IDS, MASK, POSITIONS, BRANCH, *KEPT_LOGITS, *(x for x in presents if presents[x] in graph.outputs)}
    if unknown := [name for name in graph.inputs if name not in known]:
        refuse(f"beside ids, a mask, positions and a KV cache that it returns, it needs {some(unknown)}")
    for name, rank in ((IDS, 2), (MASK, 2), (POSITIONS, 2), (LOGITS, 3)):
        if name in graph.declared and (shape := graph.declared[name].shape) is not None and len(shape) != rank:
            refuse(f"{name!r} must have {rank} axes, but has the shape {shape}")
    if isinstance(tokens := _declared(graph, IDS, 1), int) and (tokens != 1 or not presents):
        refuse(f"it takes exactly {tokens} tokens. Export it with dynamic dimensions")


def _for_one_step(graph: SourceGraph, outputs: list[str], has_past: bool) -> SourceGraph:
    """It computes only the last token's logits, and its cache keeps every position, so that it can be rewound."""
    fixed = {BRANCH: np.array([has_past])} | dict.fromkeys(KEPT_LOGITS, np.array(1))
    fixed = {name: array for name, array in fixed.items() if name in graph.inputs}
    graph = replace(
        graph, inputs=tuple(x for x in graph.inputs if x not in fixed), constants=graph.constants | fixed, defaults={}
    )
    for node in graph.nodes:
        if node.op == "If" and graph.origin(node.inputs[0]) == BRANCH:
            graph = _inlined(graph, node, node.attributes["then_branch" if has_past else "else_branch"])
    graph = _with_grouped(graph, sliding_window_cache=0).between((), outputs)
    return with_last_token(graph, head) if (head := _head(graph)) else graph


def _with_grouped(graph: SourceGraph, **attributes: int) -> SourceGraph:
    nodes = (replace(x, attributes=x.attributes | attributes) if x.op == GROUPED else x for x in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _mask_only_counts(graph: SourceGraph) -> bool:
    """Whether the mask is only summed, and its width only tells GroupQueryAttention how much of the cache to see."""
    sizes: set[str] = set()
    for node in graph.nodes:
        if node.subgraphs or (MASK in node.inputs and node.op not in ("ReduceSum", "Shape")):
            return False
        if (MASK in node.inputs and node.op == "Shape") or (
            node.op in ("Gather", *CARRIERS) and node.inputs[0] in sizes
        ):
            sizes.update(node.outputs)
        elif any(
            name in sizes and (node.op, place) != (GROUPED, TOTAL_LENGTH) for place, name in enumerate(node.inputs)
        ):
            return False
    return all(node.inputs[TOTAL_LENGTH] in sizes for node in graph.nodes if node.op == GROUPED)


def _inlined(graph: SourceGraph, choice: SourceNode, branch: SourceGraph) -> SourceGraph:
    renamed = [(old, new) for old, new in zip(branch.outputs, choice.outputs) if new and old != new]
    inner = [*branch.nodes, *(SourceNode(new, "Identity", choice.version, (old,), (new,), {}) for old, new in renamed)]
    return replace(
        graph,
        nodes=tuple(new for node in graph.nodes for new in (inner if node is choice else (node,))),
        constants=graph.constants | branch.constants,
        weights=graph.weights | branch.weights,
    )


def _head(graph: SourceGraph) -> SourceNode | None:
    """The matmul that gives the logits, if all that follows it treats each token alone."""

    def is_stored(name: str) -> bool:
        stored = graph.weights.get(name, graph.constants.get(name))
        return stored is not None and stored.ndim <= 1

    node = graph.makers.get(LOGITS)
    while node and node.op in ELEMENTWISE:
        varying = [name for name in node.inputs if not is_stored(name)]
        node = graph.makers.get(varying[0]) if len(varying) == 1 else None
    return node if node and node.op in HEADS else None


def _past_type(graph: SourceGraph, name: str, present: str, head_size: int | None) -> ArrayType:
    spec, maker = graph.declared.get(name), graph.makers[present]
    shape = list(spec.shape or ()) if spec else []
    if spec and spec.dtype in FLOATS and 3 <= len(shape) <= 5 and not isinstance(shape[-2], int):
        shape[len(shape) == 5], shape[-2] = 1, 0
        if maker.op == GROUPED and isinstance(shape[-1], str):
            width = _declared(graph, maker.outputs[0], -1)
            shape[-1] = width // maker.attributes["num_heads"] if isinstance(width, int) else head_size or shape[-1]
        if all(isinstance(size, int) for size in shape):
            return ArrayType(tuple(map(int, shape)), spec.dtype)
    raise UnsupportedError(
        f"{graph.file} has the KV cache {name!r}: {spec}. To generate, it must be floats (batch, heads, positions, "
        "head size), in which the positions are dynamic, and the heads and their size are not."
    )


def _spec(past: ArrayType, batch_axis: int) -> Spec:
    shape: list[object] = list(past.shape)
    shape[batch_axis], shape[-2] = "batch_size", "past_sequence_length"
    return Spec(shape, past.dtype)


def _short_length(graph: SourceGraph) -> int | None:
    """LongRoPE is an If that picks one of two rotary tables, by comparing the sequence's length with a constant."""
    for node in graph.nodes:
        test = graph.makers.get(node.inputs[0]) if node.op == "If" else None
        limit = graph.constants.get(test.inputs[1]) if test and test.op == "Greater" else None
        if limit is not None and limit.size == 1 and limit.dtype in INTEGERS and limit.item() > 1:
            return limit.item()
    return None


def _position_counts(graph: SourceGraph) -> Iterator[int]:
    """The rows of each table that positions index."""
    positions = {POSITIONS}
    for node in graph.nodes:
        place = POSITION_TABLES.get(node.op)
        if node.op in CARRIERS and node.inputs[0] in positions:
            positions.update(node.outputs)
        elif node.op == "Gather" and node.inputs[1] in positions and not node.attributes.get("axis"):
            place = 0
        name = node.inputs[place] if place is not None and place < len(node.inputs) else ""
        if (table := graph.weights.get(name, graph.constants.get(name))) is not None and table.ndim == 2:
            yield int(table.shape[0])
