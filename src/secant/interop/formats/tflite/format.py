"""The record of TensorFlow Lite's format. A MediaPipe bundle counts as one of the models in it."""

from collections.abc import Callable
from pathlib import Path

from secant.interop.formats.record import Format, LoadOptions, TemplateContents, template_writer
from secant.interop.formats.tflite.dialect import DIALECT
from secant.interop.formats.tflite.names import BUNDLE_START
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Sample
from secant.interop.io.files import ModelFile
from secant.tensor import Tensor

NAME, ENDINGS = "TensorFlow Lite model", (".tflite", ".task")


def _sniff(sample: Sample) -> bool:
    is_zip_of_models = sample.name.endswith(".task") and bool(sample.members)
    return is_zip_of_models or sample.begins(rb"....TFL3") or sample.begins(BUNDLE_START)


def _read(file: ModelFile, options: LoadOptions) -> SourceGraph:
    from secant.interop.formats.tflite.reader import read

    return read(file, options)


def _write(contents: TemplateContents, path: Path) -> None:
    from secant.interop.formats.tflite.writer import write

    write(contents, path)


def _merging(graph: SourceGraph) -> Callable[[Tensor], Tensor]:
    from secant.interop.formats.tflite.lora import merging

    return merging(graph)


TFLITE = Format(
    name=NAME,
    family="TensorFlow Lite",
    detector=Detector(_sniff, ENDINGS, is_last_resort=True),
    read=_read,
    dialect=DIALECT,
    writer=template_writer(NAME, ENDINGS, _write, _merging),
    has_signatures=True,
    bundle_endings=(".task",),
)
