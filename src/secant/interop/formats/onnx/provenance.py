"""What an ONNX file says of its weights. secant writes its own record, since a cut or a trace loses the exporter's."""

import json
from collections.abc import Mapping
from dataclasses import replace

from secant.interop.formats.onnx import pytorch
from secant.interop.formats.onnx.schema import GraphProto, ModelProto
from secant.interop.graph.source import SourceGraph
from secant.nn.provenance import Provenance, Reason

RECORD = "secant.weights"  # in the graph's metadata, as JSON: a weight's name -> [its Reason's name, its paths...]


def with_provenance(graph: SourceGraph, model: ModelProto) -> SourceGraph:
    return replace(graph, provenance=pytorch.provenance(model, graph) | _recorded(model.graph))


def _recorded(proto: GraphProto) -> dict[str, Provenance]:
    try:
        entries = json.loads(pytorch.entry(proto, RECORD) or "{}").items()
        return {name: Provenance(Reason[reason], tuple(map(str, paths))) for name, (reason, *paths) in entries}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # another tool may have edited it
        return {}


def record(proto: GraphProto, weights: Mapping[str, Provenance]) -> None:
    entries = {name: [x.reason.name, *x.paths] for name, x in weights.items() if x.reason}
    item = next((item for item in proto.metadata_props if item.key == RECORD), None)
    (item or proto.metadata_props.add(key=RECORD)).value = json.dumps(entries, separators=(",", ":"), sort_keys=True)
