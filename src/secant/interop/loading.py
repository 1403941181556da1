"""load: from a path to a Model."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from secant.base import source_hash
from secant.base.caching import collector_paused
from secant.base.errors import ArgumentError
from secant.core.backend import DEFAULT_DEVICE, check_device
from secant.interop.graph.op_table import table_of
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Format, format_of
from secant.interop.io.files import opened
from secant.interop.model.model import Inputs, Model, Outputs
from secant.transforms.precision import checked_precision

CPU_BACKEND = "secant.backends.cpu.backend"

# The module of secant.interop whose `read` gives a source graph, and the table of that graph's ops. Each is imported
# when it is first needed.
READERS = {
    Format.ONNX: ("onnx.reader", "onnx"),
    Format.GRAPH_DEF: ("tensorflow.graphdef", "tensorflow"),
    Format.SAVED_MODEL: ("tensorflow.saved_model", "tensorflow"),
    Format.TFJS_GRAPH: ("tfjs.graph", "tensorflow"),
    Format.TFJS_LAYERS: ("tfjs.layers", "keras"),
    Format.KERAS_HDF5: ("keras.h5", "keras"),
    Format.KERAS_ARCHIVE: ("keras.archive", "keras"),
}


def load(
    path: str | os.PathLike[str],
    *,
    device: str = DEFAULT_DEVICE,
    inputs: Inputs = None,
    outputs: Outputs = None,
    signature: str | None = None,
    precision: str | None = None,
) -> Model:
    """Open an ONNX, TensorFlow, TF.js or Keras model as a Module that is compiled, in eval mode, and differentiable.

    `path` is a file, a folder or a zip with one model in it, or `hf://owner/repo/file.onnx`. `outputs` names the
    values to compute. `inputs` names values to start from, or maps names to the Specs that replace the file's.
    `signature` picks one of a SavedModel's. `precision` is as for `jit`.

    >>> import onnx.parser, tempfile
    >>> text = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     onnx.save(onnx.parser.parse_model(text), f"{folder}/model.onnx")
    ...     model = sc.load(folder)
    >>> model(x=[-1.0, 2.0])
    {'y': Tensor([0., 2.], dtype=float32)}
    """
    check_device(device)
    checked_precision(precision, "load")
    with collector_paused():
        graph = read(path, signature)[1]
        return Model(replace(graph, precision=precision), device, inputs, outputs)


@contextmanager
def _getting_ready(ops: str) -> Iterator[None]:
    """Reading weights needs no GIL, so another core can import what running the model will need."""

    def get_ready() -> None:
        with suppress(Exception):  # it is raised again where the module is needed
            importlib.import_module(CPU_BACKEND)
            source_hash.digest()
            table_of(ops)

    thread = threading.Thread(target=get_ready, name="secant importer")
    if CPU_BACKEND not in sys.modules:
        with suppress(RuntimeError):  # the system refuses a thread
            thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()


def read(path: str | os.PathLike[str], signature: str | None = None) -> tuple[Format, SourceGraph]:
    """The format and the graph of a model, supported or not."""
    with opened(path) as file:
        with file.mapped() as content:
            format = format_of(content, file.path, file.label)
        module, ops = READERS[format]
        reader = importlib.import_module(f"secant.interop.formats.{module}").read
        if signature is not None and format is not Format.SAVED_MODEL:
            raise ArgumentError(
                f"load: {file.label} ({format}) has no signatures, so signature={signature!r} selects nothing."
            )
        with _getting_ready(ops):
            return format, reader(file, signature) if format is Format.SAVED_MODEL else reader(file)
