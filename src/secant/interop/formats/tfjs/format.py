"""The records of TF.js's formats. A graph model has TensorFlow's ops, and a layers model has Keras's."""

from collections.abc import Callable
from pathlib import Path

from secant.interop.formats.keras.dialect import DIALECT as KERAS
from secant.interop.formats.record import Format, LoadOptions, TemplateContents, template_writer
from secant.interop.formats.tensorflow.dialect import DIALECT as TENSORFLOW
from secant.interop.graph.dialect import Dialect
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Sample
from secant.interop.io.files import ModelFile


def _read_graph(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.tfjs.graph import read

    return read(file)


def _read_layers(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.tfjs.layers import read

    return read(file)


def _write(contents: TemplateContents, path: Path) -> None:
    from secant.interop.formats.tfjs.writer import write

    write(contents.skeleton, contents.arrays, contents.metadata, path)


def _format(name: str, dialect: Dialect, read: Callable[[ModelFile, LoadOptions], SourceGraph]) -> Format:
    def sniff(sample: Sample) -> bool:
        topology = sample.document.get("modelTopology")
        return isinstance(topology, dict) and ("node" in topology) == (dialect is TENSORFLOW)

    detector = Detector(sniff, (".json",), marker=b'"modelTopology"', usual_name="model.json")
    return Format(name, "TF.js", detector, read, dialect, template_writer(name, (".json", "/", ".zip"), _write))


TFJS_GRAPH = _format("TF.js graph model", TENSORFLOW, _read_graph)
TFJS_LAYERS = _format("TF.js layers model", KERAS, _read_layers)
