"""The list of formats. Nothing else outside a format's folder has to change when one is added."""

import functools

from secant.interop.formats.record import Format
from secant.interop.graph.dialect import Dialect
from secant.interop.io.detection import Catalog


@functools.cache
def formats() -> list[Format]:
    """Where two formats would take a file, the earlier one does. They are imported on the first load or save."""
    from secant.interop.formats.gguf.format import GGUF
    from secant.interop.formats.huggingface.format import PEFT_ADAPTER, TRANSFORMERS
    from secant.interop.formats.keras.format import KERAS_ARCHIVE, KERAS_HDF5
    from secant.interop.formats.onnx.format import ONNX
    from secant.interop.formats.pytorch.format import PYTORCH
    from secant.interop.formats.tensorflow.format import GRAPH_DEF, SAVED_MODEL
    from secant.interop.formats.tfjs.format import TFJS_GRAPH, TFJS_LAYERS
    from secant.interop.formats.tflite.format import TFLITE

    return [
        ONNX,
        TFLITE,
        SAVED_MODEL,
        GRAPH_DEF,
        TFJS_LAYERS,
        TFJS_GRAPH,
        KERAS_HDF5,
        KERAS_ARCHIVE,
        PYTORCH,
        GGUF,
        TRANSFORMERS,
        PEFT_ADAPTER,
    ]


def dialects() -> dict[str, Dialect]:
    """By name, in the order of the formats that bring them."""
    return {format.dialect.name: format.dialect for format in formats() if format.dialect}


def catalog() -> Catalog:
    from secant.interop.formats.refused import REFUSED

    detectors = [format.detector for format in formats()]
    return Catalog(detectors, [*REFUSED, *(refusal for detector in detectors for refusal in detector.refusals)])
