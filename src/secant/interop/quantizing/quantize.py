"""quantize: from a model to a new one with smaller weights."""

import itertools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, SecantError, UnsupportedError
from secant.base.trees import map_leaves
from secant.core.backend import DEFAULT_DEVICE
from secant.interop.formats.record import QuantizeOptions
from secant.interop.graph.source import SourceGraph
from secant.interop.loading import read
from secant.interop.model.model import Model
from secant.interop.quantizing.decoders import quantized_decoder
from secant.interop.saving import writers
from secant.language.decoder import Decoder
from secant.nn.module import Module
from secant.ops.creation import asarray
from secant.transforms.spec import Spec

GRAPH_SCHEMES = ("int8", "int4", "float16")
DECODER_SCHEMES = {"int8": "q8_0", "int4": "q4_0", "float16": "float16", "q8_0": "q8_0", "q4_0": "q4_0"}
BATCH_SIZE = 8  # of calibration data that comes as whole arrays


def quantize(
    model: Module,
    scheme: str,
    calibration: object = None,
    *,
    inputs: Any = None,
    exclude: str | Sequence[str] = (),
) -> Model | Decoder:
    """A new model whose weights are in "int8", "int4" or "float16", to be saved as ONNX. The model does not change.

    With `calibration`, some batches of real inputs, int8 activations get fixed scales, and convolutions run in int8
    too. `exclude` has globs of weights that stay as they are. `inputs` is as for `sc.save`.

    A language model stays one, in GGUF's "q8_0" or "q4_0", for which "int8" and "int4" stand, or in "float16". With
    `inputs` it is quantized as a graph, like any other Module.

    >>> model = sc.nn.Sequential(sc.nn.Linear(64, 64), sc.nn.ReLU(), sc.nn.Linear(64, 2))
    >>> small = sc.quantize(model, "int8", inputs={"x": sc.Spec(("batch", 64))})
    >>> x = sc.random.normal((5, 64))
    >>> bool(sc.allclose(small(x)["output"], model(x), atol=0.05))
    True
    """
    try:
        if not isinstance(model, Module):
            raise DTypeError(
                f"model must be a Module, not {type(model).__name__}. Open a file or a torch.nn.Module with sc.load."
            )
        require_scheme(scheme)
        if isinstance(model, Decoder) and inputs is None:
            if calibration is not None or exclude:
                raise ArgumentError("GGUF's types take no calibration and no exclude. For ONNX, pass inputs= too.")
            return quantized_decoder(model, DECODER_SCHEMES[scheme])
        if scheme not in GRAPH_SCHEMES:
            raise UnsupportedError(
                f"{scheme!r} is a type of GGUF's, for a language model, and not for the graph of a "
                f"{type(model).__name__}. Use 'int{scheme[1]}'."
            )
        if calibration is not None and scheme != "int8":
            raise ArgumentError(f"{scheme!r} rounds only weights, so it takes no calibration.")
        return _quantized_graph(model, scheme, calibration, inputs, [exclude] if isinstance(exclude, str) else exclude)
    except SecantError as error:
        error.op = "quantize"
        raise


def require_scheme(scheme: object) -> None:
    if not isinstance(scheme, str) or scheme not in DECODER_SCHEMES:
        raise UnsupportedError(f"the schemes are {', '.join(map(repr, DECODER_SCHEMES))}, not {scheme!r:.60}.")


def _quantized_graph(model: Module, scheme: str, calibration: object, inputs: Any, exclude: Sequence[str]) -> Model:
    loaded = [member for member in model.named_modules().values() if isinstance(member, Model)]
    batches = None if calibration is None else batches_of(calibration, loaded[0].inputs if loaded else {})
    if batches is not None and inputs is None and not loaded:
        first = list(itertools.islice(batches := iter(batches), 1))
        inputs, batches = _specs_of(first), itertools.chain(first, batches)
    writer = next(writer for _, writer in writers() if writer.quantize)
    assert writer.quantize
    with tempfile.TemporaryDirectory(prefix="secant-") as folder:
        path = Path(folder, f"{Path(loaded[0]._graph.file).stem if loaded else 'model'}-{scheme}{writer.endings[0]}")
        writer.quantize(model, path, QuantizeOptions(scheme, batches, inputs, exclude))
        graph = read(path)[1]
    assert isinstance(graph, SourceGraph)
    if isinstance(model, Model):
        graph = replace(graph, side_files=model._graph.side_files, precision=model._graph.precision)
    return Model(graph, next((weight.device for weight in model.named_weights().values()), DEFAULT_DEVICE))


def batches_of(calibration: Any, specs: Mapping[str, Spec]) -> Iterable[Any]:
    """An array or a dict of arrays holds many examples, which are cut into batches of the size that the model takes."""
    if not isinstance(calibration, Mapping) and not hasattr(calibration, "__dlpack__"):  # any library's array has it
        if not isinstance(calibration, Iterable) or isinstance(calibration, str | bytes):
            raise DTypeError(f"calibration must be batches of the model's inputs, not {calibration!r:.60}.")
        return calibration
    arrays = list(calibration.values()) if isinstance(calibration, Mapping) else [calibration]
    counts = {np.shape(x)[0] if np.ndim(x) else None for x in arrays}
    sizes = {spec.shape[0] if spec.shape and isinstance(spec.shape[0], int) else BATCH_SIZE for spec in specs.values()}
    if len(counts) != 1 or len(sizes) > 1 or (count := counts.pop()) is None:
        return [calibration]
    size = sizes.pop() if sizes else BATCH_SIZE
    # The last batch overlaps the one before it, so that all have one size.
    starts = [max(min(start, count - size), 0) for start in range(0, count, size)]
    if isinstance(calibration, Mapping):
        return ({name: x[start : start + size] for name, x in calibration.items()} for start in starts)
    return (calibration[start : start + size] for start in starts)


def _specs_of(batches: Sequence[object]) -> Any:
    """Those of a Module's arguments, from its first batch. Only the batch size is dynamic."""
    if not batches:
        raise ArgumentError("calibration holds no batch. Pass some inputs of the model, or None for dynamic int8.")
    batch = batches[0] if isinstance(batches[0], Mapping | tuple) else (batches[0],)
    tensors = map_leaves(asarray, batch)
    return map_leaves(lambda x: Spec(("batch", *x.shape[1:])[: x.ndim], x.dtype), tensors)
