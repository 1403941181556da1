"""The record of the ONNX format."""

from collections.abc import Callable
from pathlib import Path

from secant.interop.formats.onnx.dialect import DIALECT
from secant.interop.formats.record import Format, LoadOptions, QuantizeOptions, SaveOptions, Writer
from secant.interop.formats.refused import NOT_OPENED
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Refusal
from secant.interop.io.files import ModelFile
from secant.nn.module import Module

# A protocol buffer has no magic number, but writers keep the order of fields: the IR version, then another field.
START = rb"\x08[\x02-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]"

ORT_FORMAT = Refusal(
    lambda sample: sample.begins(rb"....ORTM"),
    f"is in ONNX Runtime's own format{NOT_OPENED}Use the .onnx file that it was made from",
    (".ort",),
)


def _read(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.onnx.reader import read

    return read(file)


def _write(module: Module, path: Path, options: SaveOptions) -> None:
    from secant.interop.formats.onnx.export.modules import write_module

    write_module(module, path, options.inputs, options.outputs, options.opset)


def _export(function: Callable[..., object], path: Path, options: SaveOptions) -> None:
    from secant.interop.formats.onnx.export.modules import write_traced

    write_traced(function, path, options.inputs, options.outputs, options.opset)


def _quantize(module: Module, path: Path, options: QuantizeOptions) -> None:
    from secant.interop.formats.onnx.quantizing.schemes import write_quantized

    write_quantized(module, path, options)


ONNX = Format(
    name="ONNX",
    family="ONNX",
    detector=Detector(lambda sample: sample.begins(START), (".onnx",), refusals=(ORT_FORMAT,)),
    read=_read,
    dialect=DIALECT,
    writer=Writer((".onnx",), lambda module: True, _write, ("inputs", "outputs", "opset"), _export, _quantize),
)
