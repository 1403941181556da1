"""The rules that make up each scheme, and writing the file that they give."""

from pathlib import Path

from secant.base.errors import UnsupportedError
from secant.core.backend import DEFAULT_DEVICE
from secant.interop.formats.onnx.export.embedded_models import is_onnx, opset_of
from secant.interop.formats.onnx.export.files import write_model
from secant.interop.formats.onnx.export.modules import write_module
from secant.interop.formats.onnx.export.nodes import OPSETS
from secant.interop.formats.onnx.patching import inline, patched
from secant.interop.formats.onnx.provenance import record
from secant.interop.formats.onnx.quantizing import dynamic, int4, static, weights
from secant.interop.formats.onnx.quantizing.editor import Editor, File, Rule
from secant.interop.formats.onnx.reader import read
from secant.interop.formats.record import QuantizeOptions
from secant.interop.io.files import ModelFile
from secant.interop.model.model import Model
from secant.nn.module import Module

# In order. Each rule takes the nodes that the earlier ones have left.
RULES: dict[str, list[Rule]] = {
    "int8": [dynamic.linear, dynamic.table, weights.store_as_int8],
    "int4": [int4.linear, int4.table, dynamic.table, weights.store_as_int8],
    "float16": [weights.store_as_float16],
}


def write_quantized(module: Module, path: Path, options: QuantizeOptions) -> None:
    model = _as_onnx(module, path, options.inputs)
    result = patched(model)
    inline(result.proto, model._graph.file)
    file = File(result, model.matching(options.exclude, or_loaded_buffers=True))
    main = Editor(file, result.proto.graph, model._graph)
    if options.calibration is not None:
        static.quantize(main, model, options.calibration)
    for rule in RULES[options.scheme]:
        for editor in [*main.inner(), main]:
            editor.rewrite(rule)
    if not file.rounded:
        raise UnsupportedError(
            f"the model has no float weights that {options.scheme} would make smaller. It may be quantized already."
        )
    file.finish()
    record(result.proto.graph, file.provenance)
    write_model(result.proto, {}, path, placed=result.waiting())


def _as_onnx(module: Module, path: Path, inputs: object) -> Model:
    """A model whose graph is the same as its file's, with any adapters merged, and with ops for per-channel scales."""
    own = opset_of(patched(module).proto) if is_onnx(module) else None
    write_module(module, path, inputs, None, OPSETS.start if own and own < OPSETS.start else None)
    return Model(read(ModelFile(path, path.name)), DEFAULT_DEVICE)
