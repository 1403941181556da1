"""save: from a Module to a file, in the format that the path asks for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, NonFiniteError, SecantError, UnsupportedError
from secant.interop.graph.template import Template
from secant.interop.io.detection import Format
from secant.interop.loading import read
from secant.interop.model.adapters import for_saving
from secant.interop.model.model import Model
from secant.nn.divergence import has_nan, has_non_finite, suspect_weights
from secant.nn.module import Module

TFJS = (Format.TFJS_LAYERS, Format.TFJS_GRAPH)

# How a path ends -> the formats that it may stand for
FORMATS: dict[str, tuple[Format, ...]] = {
    ".onnx": (Format.ONNX,),
    ".json": TFJS,
    "/": TFJS,
    ".zip": TFJS,
    ".h5": (Format.KERAS_HDF5,),
    ".hdf5": (Format.KERAS_HDF5,),
    ".keras": (Format.KERAS_ARCHIVE,),
}


def save(
    model: Module,
    path: str | os.PathLike[str],
    inputs: Any = None,
    outputs: str | Sequence[str] | None = None,
    opset: int | None = None,
) -> None:
    """Write any Module as an `.onnx` file, or a loaded model back in its own format with its weights as they are now.

    A TF.js model goes to a `.json`, a folder or a `.zip`, and a Keras model to the `.h5` or `.keras` that it came from.
    `inputs`, `outputs` and `opset` are for ONNX, as in `sc.export`. A Module that starts with a loaded model takes its
    inputs from that. The file computes what `model.eval()` does, and a failure leaves the old file whole.

    >>> import tempfile
    >>> model = sc.nn.Sequential(sc.nn.Linear(3, 2), sc.nn.Dropout())
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sc.save(model, f"{folder}/model.onnx", inputs={"x": sc.Spec(("batch", 3))})
    ...     sorted(sc.load(f"{folder}/model.onnx").parameters())
    ['0.bias', '0.weight']
    """
    try:
        if not isinstance(model, Module):
            raise DTypeError(
                f"model must be a Module, not {type(model).__name__}. It comes before the path, and a function is "
                "written with sc.export."
            )
        formats, target = formats_for(path), Path(path).expanduser()
        require_no_ruin(model, target)
        if Format.ONNX in formats:
            from secant.interop.formats.onnx.export.modules import write_module

            write_module(model, target, inputs, outputs, opset)
        elif not (inputs is outputs is opset is None):
            raise ArgumentError("inputs, outputs and opset apply only to an .onnx file.")
        else:
            _write_back(model, formats, target)
    except SecantError as error:
        error.op = "save"
        raise


def formats_for(path: Any) -> tuple[Format, ...]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ArgumentError(f"path must be a file's name, as a str or a Path, not {path!r:.60}.")
    suffix = Path(path).suffix.lower()
    if os.fspath(path).endswith(("/", os.sep)) or not suffix or (suffix not in FORMATS and os.path.isdir(path)):
        suffix = "/"
    if suffix not in FORMATS:
        raise ArgumentError(
            f"secant does not write {suffix} files. End the path with .onnx, or with the loaded model's own ending: "
            ".json, a folder or .zip for TF.js, and .h5 or .keras for Keras."
        )
    return FORMATS[suffix]


def require_no_ruin(model: Module, path: Path) -> None:
    """Refuse to put weights that are NaN or have overflowed in place of a model that has none such."""
    if not os.path.exists(path) or not (suspects := suspect_weights(model)):
        return
    try:
        parts = read(path)[1].all_graphs()
    except SecantError:  # no good model is there
        return
    stored = [(name, x) for part in parts for name, x in part.constants.items() if isinstance(x, np.ndarray)]
    for name, is_nan in suspects.items():
        # A traced file may have renamed the weight. A scalar there is no weight, but what `where` fills in.
        counterparts = [x for own, x in stored if own == name] or [x for _, x in stored if x.ndim]
        if not any(map(has_nan if is_nan else has_non_finite, counterparts)):
            raise NonFiniteError(
                f"{name!r} is NaN or infinite, so the model at {str(path)!r} was not replaced. If that is meant, "
                "save under another name, or remove the old model first."
            )


def _write_back(model: Module, formats: tuple[Format, ...], path: Path) -> None:
    template = _original(model, formats, path)
    assert isinstance(model, Model)
    numbers = template.numbers(for_saving(model._graph).value)
    if template.format in TFJS:
        from secant.interop.formats.tfjs.writer import write

        write(template.skeleton, numbers, model.metadata, path)
    else:
        from secant.interop.formats.keras.writer import write_archive, write_hdf5

        (write_hdf5 if template.format is Format.KERAS_HDF5 else write_archive)(template.skeleton, numbers, path)


def _original(model: Module, formats: tuple[Format, ...], path: Path) -> Template:
    """What the model keeps of its file, if it can go back into such a one."""
    template = model._graph.template if isinstance(model, Model) else None
    if template is None or template.format not in formats:
        own = next((ending for ending, kinds in FORMATS.items() if template and template.format in kinds), ".onnx")
        raise UnsupportedError(
            f"{path.name!r} stands for a {' or a '.join(formats)}, which only a model loaded from one can be saved as. "
            f"End the path with {' or '.join(dict.fromkeys([own, '.onnx']))}."
        )
    assert isinstance(model, Model)
    if not template.is_whole(model._graph):
        raise UnsupportedError(
            f"this is a part of {model._graph.file}, and a part can be saved only as .onnx. To save its weights in "
            "that format, load the whole model, train `model.cut(...)`, which shares them, and save the whole."
        )
    return template
