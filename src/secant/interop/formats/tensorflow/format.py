"""The records of TensorFlow's formats: a frozen GraphDef and a SavedModel. secant reads them, but writes neither."""

from secant.interop.formats.record import Format, LoadOptions
from secant.interop.formats.refused import NOT_OPENED
from secant.interop.formats.tensorflow.dialect import DIALECT
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Refusal
from secant.interop.io.files import ModelFile

# A protocol buffer has no magic number, but writers keep the order of fields.
SAVED_MODEL_START = rb"\x08\x01\x12"  # the schema version 1, then a graph
GRAPH_DEF_START = rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n.{2,200}?\x12"  # a node, its name, then its op

TEXT_GRAPH = Refusal(
    lambda sample: sample.begins(rb"\s*(node\s*\{|saved_model_schema_version:|meta_graphs\s*\{)"),
    f"is a graph as text{NOT_OPENED}Save it as binary",
    (".pbtxt",),
)
CHECKPOINT = Refusal(
    lambda sample: bool(sample.start) and sample.name.endswith((".ckpt", ".index", ".meta")),
    f"is part of a TensorFlow checkpoint{NOT_OPENED}Export a SavedModel",
)


def _read_saved_model(file: ModelFile, options: LoadOptions) -> SourceGraph:
    from secant.interop.formats.tensorflow.saved_model import read

    return read(file, options.signature)


def _read_graph_def(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.tensorflow.graphdef import read

    return read(file)


SAVED_MODEL = Format(
    name="TensorFlow SavedModel",
    family="TensorFlow",
    detector=Detector(lambda sample: sample.begins(SAVED_MODEL_START), ("saved_model.pb",)),
    read=_read_saved_model,
    dialect=DIALECT,
    has_signatures=True,
)
GRAPH_DEF = Format(
    name="TensorFlow GraphDef",
    family="TensorFlow",
    detector=Detector(
        lambda sample: sample.begins(GRAPH_DEF_START),
        (".pb",),
        not_models=("fingerprint.pb", "keras_metadata.pb"),  # both belong to a SavedModel
        refusals=(TEXT_GRAPH, CHECKPOINT),
    ),
    read=_read_graph_def,
    dialect=DIALECT,
)
